"""A function written out as source must behave as the function does, with nothing of its module around."""

import dataclasses
import functools
import math as m
import runpy
import threading
from math import floor
from pathlib import Path

import pytest
import torch

import irrun
from irrun._runner.standalone import NotStandalone, definitions, factory

TABLE = {"op": torch.ops.aten.add.Tensor, "types": (torch.float16,), "limit": float("inf"), "path": Path("a b")}
CALLS = 0


def helper(n):
    return n if n < 1 else helper(n - 1) + floor(m.pi)


def uses_globals(x: "Missing" = 2, *, table=TABLE) -> int:  # noqa: F821
    global CALLS
    CALLS += 1
    text = """two
    lines"""
    return helper(x), str(table), text, CALLS > 0


def closure(scale):
    count = 0

    def inner(x=3):
        nonlocal count
        count += 1
        return [x * scale for _ in range(2)], count > 0

    return inner


class Base:
    def value(self):
        return helper(1)


class Instance(Base):
    def __init__(self):
        self.offset = torch.tensor([1.5])

    def __call__(self):
        return super().value() + self.offset.item()


@dataclasses.dataclass(frozen=True)
class Settings:
    factor: int = 2

    def __call__(self):
        return self.factor


SIZE = 4


def class_reads_globals():
    @dataclasses.dataclass
    class Tile:
        Path: Path
        SIZE: int = SIZE
        floor = staticmethod(floor)
        area = SIZE * helper(1)

    return Tile(None).SIZE, Tile.floor(2.5), Tile.area


def class_from_a_factory(SIZE):
    class Tile:
        size = SIZE + 1

        def __call__(self):
            return self.size

    return Tile()


@pytest.mark.parametrize(
    "function",
    [
        uses_globals,
        closure(5),
        lambda: helper(2),
        functools.partial(uses_globals, 1, table={}),
        Instance(),
        Instance().value,
        Settings(7),
        class_reads_globals,
        class_from_a_factory(10),
        functools.partial(m.hypot, 3, 4),
    ],
)
def test_the_source_does_what_the_function_does(function):
    scope = {}
    exec(factory("make", function), scope)
    assert scope["make"]()() == function()


def test_a_custom_op_is_defined_again_with_its_gradient():
    @torch.library.custom_op("standalone::triple", mutates_args=())
    def triple(x: torch.Tensor) -> torch.Tensor:
        return x * 3

    triple.register_fake(lambda x: torch.empty_like(x))
    triple.register_autograd(lambda ctx, gradient: gradient * 5)
    (source,) = definitions(irrun.load(lambda x: triple(x), (torch.ones(1),)))
    exec(source, scope := {"torch": torch})
    x = torch.ones(1, requires_grad=True)
    assert torch.autograd.grad(scope["triple_op"](x), x)[0].item() == 5


def test_what_has_no_source_is_named():
    lock = threading.Lock()
    with pytest.raises(NotStandalone, match="lock"):
        factory("make", lambda: lock)


def test_postponed_annotations_stay_unevaluated(tmp_path):
    (file := tmp_path / "postponed.py").write_text(
        "from __future__ import annotations\n"
        "def backend():\n"
        "    class Tile:\n"
        "        shape: OnlyForTypeCheckers = (2, 2)\n"
        "    def run(x: OnlyForTypeCheckers) -> Tile: return Tile.shape\n"
        "    return run(0)\n"
    )
    scope = {}
    exec(factory("make", runpy.run_path(str(file))["backend"]), scope)
    assert scope["make"]()() == (2, 2)
