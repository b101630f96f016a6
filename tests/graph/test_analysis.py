"""Dependencies run through writes to shared storage, as well as through operands."""

import pytest

from irrun._graph.analysis import Dependencies
from irrun._graph.model import Function, Node, Value
from irrun._graph.types import TensorType


def value(name):
    return Value(name, TensorType("float32", (2,)))


def node(name, *inputs, **effects):
    return Node("test.op", name, tuple(map(value, inputs)), (value(name),), **effects)


@pytest.fixture
def function():
    region = Function("body", (), (node("inner", "early"),), (value("inner"),))
    nodes = (
        node("base", "x"),
        node("view", "base", aliases=((0, 0),)),
        node("early", "base"),
        node("write", "view", "y", aliases=((0, 0),), writes=(0,)),
        node("late", "base"),
        node("branch", regions=(region,)),
    )
    return Function("main", (value("x"), value("y")), nodes, (value("late"), value("branch")))


@pytest.mark.parametrize(
    ("name", "expected"),
    [("late", "base view write late"), ("early", "base early"), ("branch", "base early branch")],
)
def test_ancestors(function, name, expected):
    assert [function.nodes[i].name for i in sorted(Dependencies(function).ancestors([name]))] == expected.split()


def test_a_write_taints_its_storage_from_then_on(function):
    assert Dependencies(function).tainted_from(["y"]) == {"y": -1, "base": 3, "late": 4}
    assert Dependencies(function).writers == {"base": [3]}
