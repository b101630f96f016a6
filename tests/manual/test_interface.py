"""docs/interface.md is the promise: it has all that is public, and nothing else."""

import ast
import inspect
import os
import re
import textwrap

import anywidget
import pytest

import irrun
import irrun_widgets
from manual.pages import ROOT

TEXT = (ROOT / "docs" / "interface.md").read_text(encoding="utf-8")
SECTIONS = dict(re.findall(r"^### (\w+)\n((?:(?!#).*\n)*)", TEXT, re.MULTILINE))
EXPORTS = {f"{each.__name__}.{name}": getattr(each, name) for each in (irrun, irrun_widgets) for name in each.__all__}
FUNCTIONS = {name: value for name, value in EXPORTS.items() if not inspect.isclass(value)}
CODE = [*(ROOT / "toolkit").rglob("*.py"), *(ROOT / "widgets").rglob("*.py")]
CLASSES = {value.__name__: value for value in EXPORTS.values() if inspect.isclass(value)}
PROMISE = "Do not remove or change a name on docs/interface.md. List a new one there, or begin it with an underscore."


def spelled(name, function):
    """As the page writes it: without annotations, and without `self`."""
    parameters = inspect.signature(function).parameters.values()
    bare = [each.replace(annotation=each.empty) for each in parameters if each.name != "self"]
    return f"{name}{inspect.Signature(bare)}"


def listed(text):
    """The code in the first column of each table."""
    return [name for cell in re.findall(r"^\| (.*?) \|", text, re.MULTILINE) for name in re.findall(r"`(.*?)`", cell)]


def members(cls):
    """Those that our own code defines, in the class or on `self`, but for a listed base's and a widget's own."""
    bases = [base for base in cls.__mro__ if base.__module__.startswith("irrun")]
    inherited = {each for base in bases[1:] if base.__name__ in SECTIONS for each in base.__mro__}
    names = set()
    for base in set(bases) - inherited:
        names |= {*vars(base), *inspect.get_annotations(base)}
        for method in filter(inspect.isfunction, vars(base).values()):
            names |= assigned(method)
    if issubclass(cls, anywidget.AnyWidget):
        names -= set(dir(anywidget.AnyWidget)) - {"close"}
    found = {name: inspect.getattr_static(cls, name, None) for name in names if not name.startswith("_")}
    return {spelled(name, value) if inspect.isfunction(value) else name for name, value in found.items()}


def assigned(method):
    if not os.path.isfile(inspect.unwrap(method).__code__.co_filename):  # A dataclass or a named tuple made it.
        return set()
    nodes = ast.walk(ast.parse(textwrap.dedent(inspect.getsource(method))))
    stores = (node for node in nodes if isinstance(node, ast.Attribute) and isinstance(node.ctx, ast.Store))
    return {node.attr for node in stores if ast.unparse(node.value) == "self"}


def test_the_functions_and_their_signatures():
    on_page = [name for name in listed(TEXT) if re.match(r"irrun\w*\.", name)]
    assert sorted(on_page) == sorted(spelled(name, function) for name, function in FUNCTIONS.items()), PROMISE


def test_the_classes():
    assert set(SECTIONS) == set(CLASSES), PROMISE


@pytest.mark.parametrize("name", CLASSES)
def test_the_attributes_of_a_class(name):
    assert sorted(listed(SECTIONS[name])) == sorted(members(CLASSES[name])), PROMISE


def test_each_class_that_a_function_or_method_returns_has_a_section():
    ours = {name for path in CODE for name in re.findall(r"^class (\w+)", path.read_text(), re.MULTILINE)}
    public = [value for name in CLASSES for key, value in vars(CLASSES[name]).items() if key[0] != "_"]
    functions = [*FUNCTIONS.values(), *(getattr(each, "fget", getattr(each, "func", each)) for each in public)]
    results = " ".join(
        str(inspect.get_annotations(each).get("return")) for each in filter(inspect.isfunction, functions)
    )
    assert ours & set(re.findall(r"\w+", results)) - set(SECTIONS) == set()


def test_the_environment_variables():
    read = {name for path in CODE for name in re.findall(r"""["'](IRRUN_[A-Z_]+)["']""", path.read_text())}
    assert {name for name in listed(TEXT) if name.startswith("IRRUN_")} == read, PROMISE
