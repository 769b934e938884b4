"""The reference pages cover every public name, argument and setting."""

import inspect
import re
from dataclasses import fields
from pathlib import Path

import pytest

import torchrl_options as tro
from docs import settings_table
from torchrl_options.algorithms.preset_files import ALGORITHMS
from torchrl_options.analysis import figures, statistics
from torchrl_options.runs.config import Config, TaskConfig

REFERENCE = Path(__file__).parent.parent / "docs" / "reference"
PUBLIC = {name: getattr(tro, name) for name in tro.__all__ if name != "functional"}
PAGE = (REFERENCE / "api.md").read_text(encoding="utf-8")
FUNCTIONS = {name: getattr(tro.functional, name) for name in tro.functional.__all__} | {
    f"{module.__name__.removeprefix('torchrl_options.')}.{name}": function
    for module in (figures, statistics)
    for name, function in inspect.getmembers(module, inspect.isfunction)
    if function.__module__ == module.__name__ and not name.startswith("_")
}
# The library builds the first two itself, and the keys have a page of their own.
NOT_BUILT_BY_ARGUMENTS = ("Batch", "Run", "Keys", "BatchKeys", "ActionDistribution")


def documented_methods(owner):
    """The public methods with a docstring that this package defines in the class itself."""
    members = {name: getattr(each, "__func__", each) for name, each in vars(owner).items()}
    return {
        name: each
        for name, each in members.items()
        if inspect.isfunction(each) and each.__doc__ and not name.startswith("_")
        if each.__module__.startswith("torchrl_options.")
    }


def rendered_methods():
    """The methods on the API page that take arguments, other than overrides of documented ones."""
    for name, options in re.findall(r"autoclass:: (\w+)\n((?:   :.*\n)*)", PAGE):
        if ":no-members:" in options:
            continue
        listed, owners = re.search(r":members: (.+)", options), PUBLIC[name].__mro__
        for owner in owners if ":inherited-members:" in options else owners[:1]:
            inherited = {key for base in owner.__mro__[1:] for key in documented_methods(base)}
            for key, method in documented_methods(owner).items():
                shown = listed is None or key in listed[1].split(", ")
                if shown and key not in inherited and arguments_of(method):
                    yield pytest.param(method, id=f"{name}.{key}")


def arguments_of(function):
    return set(inspect.signature(function).parameters) - {"self", "cls"}


def check_described(function, docstring):
    text = inspect.cleandoc(docstring)
    section = re.search(r"^Args:\n((?:    .*\n?)+)", text, re.MULTILINE)
    described = re.findall(r"^    (\w+):", section[1] if section else "", re.MULTILINE)
    assert set(described) == arguments_of(function)
    assert ("Returns:" in text) == (inspect.signature(function).return_annotation is not None)


def test_the_api_page_lists_every_public_name():
    assert set(re.findall(r"auto(?:class|function|exception):: (\w+)", PAGE)) == set(PUBLIC)
    modules = {module.__name__ for module in (tro.functional, figures, statistics)}
    assert set(re.findall(r"automodule:: (\S+)", PAGE)) == modules


@pytest.mark.parametrize("name", sorted({*PUBLIC, *FUNCTIONS} - {*NOT_BUILT_BY_ARGUMENTS}))
def test_every_argument_and_result_is_described(name):
    public = (PUBLIC | FUNCTIONS)[name]
    function = public.__init__ if inspect.isclass(public) else public
    assert public.__doc__
    if inspect.isfunction(function):
        check_described(function, public.__doc__)


@pytest.mark.parametrize("method", list(rendered_methods()))
def test_every_method_describes_its_arguments_and_result(method):
    check_described(method, method.__doc__)


def test_the_settings_page_is_that_of_the_config_and_names_every_algorithm():
    page = (REFERENCE / "settings.md").read_text(encoding="utf-8")
    assert settings_table.fill(page) == page
    named = set(re.findall(r"`(?:task\.)?(\w+)", page))
    settings = {*Config().to_plain(), *(each.name for each in fields(TaskConfig))} - {"task"}
    assert {*settings, *ALGORITHMS} <= named
