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
import inspect
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from functools import partial
from typing import Any, TypeVar

from .._graph.model import Node
from .._graph.ops import dialect_of
from .._graph.program import Program
from .._support.errors import IrrunError
from .._support.markdown import inline
from .._support.plugins import DECORATE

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
    setup: Callable[[], None] | None = None  # Defines a custom op that it calls, which no converted file can hold.


_REWRITES: list[Rewrite] = []
_REGISTERED: dict[str, dict[str, Rewrite]] = {}  # By the op, and by the name of the function.


def rewrite(title: str, *ops: str, **facts: Any) -> Callable[[_F], _F]:
    """Declare a function as a rewrite of `ops`. `facts` are the other fields of `Rewrite`."""

    def declare(function: _F) -> _F:
        _REWRITES.append(Rewrite(title, function, ops, **facts))
        return function

    return declare


def register_rewrite(
    op: str, function: Any = DECORATE, *, caveat: str = "", lossy: bool = False, one_shape: bool = False
) -> Any:
    """Have `work_around` try `function` in place of `op`, before its own rewrites. Without `function`, a decorator.

    For PyTorch it takes the op's arguments and gives its results. For IR it takes a site, with the `node` and its
    `constants`, and gives the text of a program from the node's operands to its results. Where it does not apply, it
    gives `NotImplemented`. `caveat` says where it differs from the op, as in "spreads infinities". One that is `lossy`
    computes float64 in float32, and one for `one_shape` is not tried on dynamic sizes.

    Registering a function of the same name again replaces it. `register_rewrite(op, None)` removes those of the op.
    """
    if not isinstance(op, str) or "." not in op:
        raise IrrunError(f"register_rewrite takes an op's full name first, such as 'aten.erf.default'; not {op!r}.")
    if function is DECORATE:
        return partial(register_rewrite, op, caveat=caveat, lossy=lossy, one_shape=one_shape)
    if function is None:
        _REGISTERED.pop(op, None)
    elif inspect.isfunction(function):
        name = function.__name__
        made = Rewrite(f"written as your {inline(name)}", function, (op,), caveat, lossy, one_shape)
        _REGISTERED.setdefault(op, {})[name] = made
    else:
        raise IrrunError(f"A rewrite of {op} is a Python function, not {repr(function)[:80]}.")
    return function


def registered(op: str) -> list[Rewrite]:
    """The user's own rewrites of an op."""
    every = (each for named in _REGISTERED.values() for each in named.values())
    return [each for each in every if fnmatchcase(op, each.ops[0])]


def rewrites_of(op: str) -> list[Rewrite]:
    """irrun's own that may apply to an op, in the order in which they were declared."""
    dialect = dialect_of(op)
    if dialect and dialect.package and importlib.util.find_spec(package := f"{dialect.package}.rewrites"):
        importlib.import_module(package)
    return [each for each in _REWRITES if any(fnmatchcase(op, pattern) for pattern in each.ops)]
