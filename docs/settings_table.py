"""Rebuilds the table of reference/settings.md from the config: python docs/settings_table.py"""

import inspect
import re
from collections.abc import Iterator
from pathlib import Path

import yaml

from torchrl_options import algorithms
from torchrl_options.runs.config import Config, TaskConfig

PAGE = Path(__file__).parent / "reference" / "settings.md"


def fill(page: str) -> str:
    """The page with its table rebuilt."""
    defaults = Config().to_plain()
    rows = [*_rows(Config, defaults, ""), *_rows(TaskConfig, defaults["task"], "task.")]
    table = "\n".join(["| Setting | Default | Meaning |", "|---|---|---|", *rows])
    block = f"<!-- settings -->\n\n{table}\n\n<!-- end -->"
    return re.sub(r"<!-- settings -->.*?<!-- end -->", lambda _: block, page, flags=re.DOTALL)


def _rows(kind: type, defaults: dict, prefix: str) -> Iterator[str]:
    entries = re.findall(r"^    (\w+): (.*(?:\n {8}.*)*)", inspect.getdoc(kind), re.MULTILINE)
    meanings = {name: " ".join(text.split()).replace("``", "`") for name, text in entries}
    files = Path(algorithms.__file__).parent.rglob("*.yaml")
    presets = "".join(yaml.safe_dump(yaml.safe_load(file.read_text())) for file in files)
    for name, value in defaults.items():
        shown = "" if value in (None, [], {}) or isinstance(value, dict) else f"`{value}`"
        if re.search(rf"^ *{name}:", presets, re.MULTILINE):
            shown = f"by preset, else {shown}" if shown and name != "algorithm" else "by preset"
        section = ".*" * isinstance(value, dict)
        if name != "task":
            yield f"| `{prefix}{name}{section}` | {shown} | {meanings[name]} |"


if __name__ == "__main__":
    PAGE.write_text(fill(PAGE.read_text(encoding="utf-8")), encoding="utf-8")
