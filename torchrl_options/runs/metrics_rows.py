"""Reads the rows of ``metrics.csv``, also after an editor or a spreadsheet has saved it."""

import csv
import io
import re
from codecs import BOM_UTF16_BE, BOM_UTF16_LE
from pathlib import Path
from typing import NamedTuple

from torchrl_options.errors import UsageError
from torchrl_options.files import inert

_GROUPED_COUNT = re.compile(r"[1-9]\d{0,2}([.,'\s]\d{3})+")
_GROUPED_VALUE = re.compile(r"-?[1-9]\d{0,2}(,\d{3})+(\.\d*)?")


class Row(NamedTuple):
    """One logged number."""

    frames: int
    metric: str
    value: float


def read_rows(path: Path, *, rewriting: bool = False) -> list[Row]:
    """The file's rows in order of frames. Half a last line, as a kill leaves it, is dropped.

    Args:
        path: the file.
        rewriting: refuse columns that a user has added, since they would be lost.
    """
    text = re.sub(r"\Asep=.\s*", "", _decoded(path.read_bytes()).rstrip("\0"))
    delimiter = max(",;\t", key=re.split(r"[\r\n]", text.lstrip(), maxsplit=1)[0].count)
    try:
        table = list(csv.reader(io.StringIO(text, newline=""), delimiter=delimiter))
    except csv.Error as error:
        raise UsageError(f"{path} is damaged ({error}). Restore it, or delete it.") from error
    lines = [(number, cells) for number, cells in enumerate(table, 1) if "".join(cells).strip()]
    if not lines:
        return []
    columns = _columns(path, lines.pop(0)[1], rewriting)
    points = delimiter == "," and "." in text
    rows = []
    for number, cells in lines:
        try:
            frames, name, value = (cells[column].strip() for column in columns)
            plain = name[1:] if name == inert(name[1:]) else name
            rows.append(Row(_count(frames), plain, _value(value, points)))
        except (ValueError, IndexError) as error:
            if number < len(table) or text.endswith(("\n", "\r")):
                reason = error if isinstance(error, ValueError) else "a cell is missing"
                raise UsageError(
                    f"Line {number} of {path} is not frames, a metric and a value: {reason}. "
                    "Correct or delete that line."
                ) from error
    return sorted(rows, key=lambda row: row.frames)


def _decoded(content: bytes) -> str:
    if content.startswith((BOM_UTF16_LE, BOM_UTF16_BE)):
        return content.decode("utf-16", errors="replace")
    try:
        return content.decode("utf-8-sig")
    except UnicodeDecodeError:  # what Excel writes unless it is asked for UTF-8
        return content.decode("cp1252", errors="replace")


def _columns(path: Path, header: list[str], rewriting: bool) -> list[int]:
    names = [name.strip().lower() for name in header]
    if not set(Row._fields) <= set(names):
        raise UsageError(
            f"{path} does not start with the line 'frames,metric,value'. Restore that line, and "
            "save the file as CSV."
        )
    if rewriting and (added := [name for name in names if name not in ("", *Row._fields)]):
        raise UsageError(
            f"{path} has a column {added[0]!r} that the run cannot continue. Keep a copy of the "
            "file, and remove that column."
        )
    return [names.index(name) for name in Row._fields]


def _count(text: str) -> int:
    if _GROUPED_COUNT.fullmatch(text):
        return int(re.sub(r"\D", "", text))
    if whole := re.fullmatch(r"(\d+)([.,]0*)?", text):
        return int(whole[1])
    if re.fullmatch(r"[\d.,]+[eE]\+?\d+", text):
        raise ValueError(f"a spreadsheet has rounded its frames to {text}")
    raise ValueError(f"{text[:40]!r} is not a number of frames")


def _value(text: str, points: bool) -> float:
    """Only in a file with decimal ``points`` can a comma separate thousands."""
    grouped = _GROUPED_VALUE.fullmatch(text) and (points or "." in text)
    try:
        return float(text.replace(",", "" if grouped else "."))
    except ValueError:
        raise ValueError(f"{text[:40]!r} is not a number") from None
