"""Writes sections as one self-contained HTML page, with their figures and tables as files."""

from base64 import b64encode
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from jinja2 import Environment, PackageLoader
from matplotlib import rc_context
from matplotlib.figure import Figure

from torchrl_options import files

Row = Mapping[str, Any]


@dataclass
class Section:
    """A part of a page. ``table`` is shown; ``data``, if long, is only saved."""

    name: str
    title: str
    text: str
    figure: Figure | None = None
    table: Sequence[Row] = ()
    data: Sequence[Row] = ()


def write_page(
    path: Path,
    title: str,
    verdict: str,
    sections: Iterable[Section],
    formats: Sequence[str] = (),
) -> Path:
    """Write ``path``, and each section's PNG and CSV into a folder of the same name.

    Each figure is also saved in the further ``formats``, such as ``pdf``.
    """
    folder, shown = files.not_a_link(path.with_suffix("")), []
    folder.mkdir(parents=True, exist_ok=True)
    for section in sections:
        image = None
        if section.figure is not None:
            for suffix in ("png", *formats):
                save_figure(section.figure, folder / f"{section.name}.{suffix}")
            image = b64encode((folder / f"{section.name}.png").read_bytes()).decode()
        if rows := section.data or section.table:
            files.write_csv(folder / f"{section.name}.csv", rows)
        shown.append((section, image))
    templates = Environment(loader=PackageLoader(__package__, "."), autoescape=True)
    templates.filters["cell"] = format_cell
    page = templates.get_template("page.html").render(title=title, verdict=verdict, sections=shown)
    files.write_text(path, page)
    return path


def save_figure(figure: Figure, path: Path) -> None:
    """Write a figure in the format that its file's name ends in."""
    # Publishers refuse the Type 3 fonts that Matplotlib would otherwise put in a PDF.
    with rc_context({"pdf.fonttype": 42}), files.replacing(path) as written:
        figure.savefig(written, dpi=110)


def format_cell(value: Any) -> str:
    """A table entry for people: three significant digits, and a dash for none."""
    if value is None or value != value:
        return "-"
    if isinstance(value, float) and abs(value) < 100:
        return f"{value:.3g}"
    return f"{value:,.0f}" if isinstance(value, int | float) else str(value)
