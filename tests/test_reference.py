"""The reference pages cover every public name, argument and setting."""

import inspect
import re
from dataclasses import fields
from pathlib import Path

import pytest

import torchrl_options as tro
from torchrl_options.algorithms.preset_files import ALGORITHMS
from torchrl_options.runs.config import Config, TaskConfig

REFERENCE = Path(__file__).parent.parent / "docs" / "reference"
PUBLIC = {name: getattr(tro, name) for name in tro.__all__ if name != "functional"}
FUNCTIONS = {name: getattr(tro.functional, name) for name in tro.functional.__all__}
# The library builds the first two itself, and the keys have a page of their own.
NOT_BUILT_BY_ARGUMENTS = ("Batch", "Run", "Keys", "BatchKeys", "ActionDistribution")


def test_the_api_page_lists_every_public_name():
    page = (REFERENCE / "api.md").read_text(encoding="utf-8")
    assert set(re.findall(r"auto(?:class|function|exception):: (\w+)", page)) == set(PUBLIC)


@pytest.mark.parametrize("name", sorted({*PUBLIC, *FUNCTIONS} - {*NOT_BUILT_BY_ARGUMENTS}))
def test_every_argument_and_result_is_described(name):
    public = (PUBLIC | FUNCTIONS)[name]
    function = public.__init__ if inspect.isclass(public) else public
    if not inspect.isfunction(function):
        assert public.__doc__
        return
    text, signature = inspect.cleandoc(public.__doc__), inspect.signature(function)
    section = re.search(r"^Args:\n((?:    .*\n?)+)", text, re.MULTILINE)
    described = re.findall(r"^    (\w+):", section[1] if section else "", re.MULTILINE)
    assert set(described) == set(signature.parameters) - {"self"}
    assert ("Returns:" in text) == (signature.return_annotation is not None)


def test_the_settings_page_names_every_setting_and_algorithm():
    page = (REFERENCE / "settings.md").read_text(encoding="utf-8")
    named = set(re.findall(r"`(?:task\.)?(\w+)", page))
    assert {*Config().to_plain(), *(each.name for each in fields(TaskConfig)), *ALGORITHMS} <= named
