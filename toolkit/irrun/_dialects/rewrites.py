"""Other ways to write an op, for a compiler that lacks it or gets it wrong.

Each dialect keeps its own in a package `rewrites`. A rewrite is a general equivalence: it knows an op's specification,
and nothing of a compiler or a failure.

For PyTorch its function is written like a decomposition. It takes the op's own arguments, after the op itself if its
first parameter is called `op`, and gives the results or `NotImplemented`. Its source is handed to the user, so it
uses only `torch`, the standard library, and other such functions.

For IR its function takes a `Site`. It gives a program in the same format, from the node's operands to its results, as
a `Program` or as anything that `load` reads; or `NotImplemented`.
"""

from __future__ import annotations

import importlib
import importlib.util
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from typing import Any, TypeVar

from .._graph.model import Node
from .._graph.ops import dialect_of
from .._graph.program import Program

_F = TypeVar("_F", bound=Callable[..., Any])


@dataclass(frozen=True, eq=False)
class Site:
    """An op in its `program`. The `node`'s tensors have a dtype and a rank, also where the file declares none.

    `constants` has the value of each operand that does not depend on the program's inputs, and None for the others.
    """

    node: Node
    constants: tuple[Any, ...]
    program: Program


@dataclass(frozen=True, eq=False)
class Rewrite:
    """`title` goes after the op's name and "is": "written as pads and adds". `ops` may be patterns, such as `onnx.*`.

    It is exact if it computes the same function on all values, but for the order of rounding. Otherwise `caveat` says
    where it differs ("spreads infinities"), or it is `lossy`: it is less precise on ordinary values.
    """

    title: str
    function: Callable[..., Any]
    ops: Sequence[str]
    caveat: str = ""
    lossy: bool = False
    one_shape: bool = False  # It holds only for the sizes that it was made for.
    is_barrier: bool = False  # It leaves the op as it is, and keeps a compiler from joining it with its neighbours.
    needs_python: bool = False  # What it gives calls back into Python, and so cannot be converted to a file.


_REWRITES: list[Rewrite] = []


def rewrite(title: str, *ops: str, **facts: Any) -> Callable[[_F], _F]:
    """Declare a function as a rewrite of `ops`. `facts` are the other fields of `Rewrite`."""

    def declare(function: _F) -> _F:
        _REWRITES.append(Rewrite(title, function, ops, **facts))
        return function

    return declare


def rewrites_of(op: str) -> list[Rewrite]:
    """Those that may apply to an op, in the order in which they were declared."""
    dialect = dialect_of(op)
    if dialect and dialect.package and importlib.util.find_spec(package := f"{dialect.package}.rewrites"):
        importlib.import_module(package)
    return [each for each in _REWRITES if any(fnmatchcase(op, pattern) for pattern in each.ops)]
