"""Writes files so that a kill leaves the old one or the new one, and no link is followed."""

import csv
import json
import os
import shutil
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from torchrl_options.errors import UsageError

PARTIAL = ".partial-"  # starts the name of a folder in which something is still being written


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """A place to write a file or a new folder, which then takes the name ``path`` in one step.

    A link of that name is replaced, and what it points to is left alone.
    """
    path.parent.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(dir=path.parent, prefix=PARTIAL) as staging:
        written = Path(staging, path.name)
        yield written
        for each in [written, *written.rglob("*")]:
            if each.is_file() and not each.is_symlink():
                with each.open("rb" if os.name == "posix" else "r+b") as file:
                    os.fsync(file.fileno())
        written.replace(path)


def not_a_link(path: Path) -> Path:
    """``path``, to write in. A run's folder may be a stranger's, and a link could lead anywhere."""
    if path.is_symlink():
        raise UsageError(
            f"{path} is a link to {path.readlink()}, and nothing is written through a link. "
            "Remove it, or put what it points to in its place."
        )
    return path


def remove(path: Path) -> None:
    """Delete a file, a folder or a link."""
    shutil.rmtree(path) if path.is_dir() and not path.is_symlink() else path.unlink()


def remove_partial(folder: Path) -> None:
    """Delete what a kill left half written in ``folder``."""
    for path in folder.glob(f"{PARTIAL}*"):
        remove(path)


def write_text(path: Path, text: str) -> None:
    """Replace ``path`` with ``text`` in UTF-8."""
    with replacing(path) as written:
        written.write_text(text, encoding="utf-8")


def write_json(path: Path, data: Mapping[str, Any]) -> None:
    """Replace ``path`` with ``data``."""
    write_text(path, json.dumps(data, indent=2) + "\n")


def read_json(path: Path, advice: str) -> dict[str, Any]:
    """The entries of a JSON file in any Unicode encoding. If it is damaged, give the ``advice``."""
    try:
        content = json.loads(path.read_bytes())
    except ValueError as error:
        raise UsageError(f"{path} is damaged or not in UTF-8 ({error}). {advice}") from error
    if not isinstance(content, dict):
        raise UsageError(f"{path} is damaged: it must hold entries by name. {advice}")
    return content


def write_csv(path: Path, rows: Sequence[Mapping[str, Any]]) -> None:
    """Replace ``path`` with a table that has a column for every name in the ``rows``."""
    names = list(dict.fromkeys(name for row in rows for name in row))
    with replacing(path) as written, written.open("w", newline="", encoding="utf-8") as file:
        writer = csv.writer(file)
        writer.writerow(map(inert, names))
        writer.writerows([inert(row.get(name)) for name in names] for row in rows)


def inert(value: Any) -> Any:
    """Keep a spreadsheet from reading text as a formula."""
    return f"'{value}" if isinstance(value, str) and value.lstrip()[:1] in tuple("=+-@") else value
