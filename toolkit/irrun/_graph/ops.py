"""What an op is, whatever its dialect calls it. Each dialect declares that for its own ops; nothing here guesses."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache
from typing import TYPE_CHECKING, Literal

if TYPE_CHECKING:
    from .model import Node

# How an op rounds. "exact" not at all; "steps" jumps, so that an operand's last bit can change it altogether;
# "divides" rounds a quotient and then jumps.
Family = Literal["exact", "steps", "divides", "casts", "arithmetic", "function", "product", "sum", "norm", "other"]
# What an op does for the program's structure. The regions of one that "combines" only say what to do with single
# elements, as in a `reduce`; those of a call, a branch, a loop or a block are parts of the program.
Structure = Literal["", "packs", "unpacks", "annotates", "measures", "combines", "call", "branch", "loop", "block"]

# The attribute in which a custom call names what it calls.
CALL_TARGETS = {
    "stablehlo.custom_call": "call_target_name",
    "mhlo.custom_call": "call_target_name",
    "hlo.custom-call": "custom_call_target",
}


@dataclass(frozen=True, slots=True)
class OpInfo:
    """An op's canonical name, its family and its traits.

    Ops share a name if they differ only in spelling, rank or attributes: `aten.view`, `onnx.Flatten` and
    `stablehlo.reshape` are all `reshape`.
    """

    name: str
    family: Family = "other"
    structure: Structure = ""
    reads: int | None = None  # How many operands' values matter, if not all. The others give a shape or a dtype.
    moves_data: bool = False  # Each element of its results is one that it was given.
    mixes: bool = False  # An element of its result has no one counterpart in each operand.
    selects: bool = False  # It chooses among numbers, or ignores them, so it can drop a NaN without computing with it.
    commutes: bool = False
    approximates: bool = False  # A compiler may take a reciprocal or iterate, even where the result could be exact.
    saturates: bool = False  # It levels off, so it is good only to an absolute error, however small its result.
    cancels: bool = False  # Its very definition adds or subtracts one, as in `exp(x) - 1`.
    carries_gradient: bool = False  # It is linear in its first operand, a gradient, so its errors scale with that.
    solves: bool = False  # It factors, inverts or solves, so its error grows with the condition of its operand.
    takes_masks: bool = False  # To it, `-inf` means "leave this element out".
    takes_indices: bool = False
    minds_ties: bool = False  # Among equal elements it leaves the order, or the choice, open.
    sized_by_data: bool = False
    quantizes: bool = False  # To integers or back.
    tied_to_type: bool = False  # It would mean something else in another dtype.


@dataclass(frozen=True, eq=False)
class Dialect:
    """The ops under some `namespaces`, such as `onnx` and `com.microsoft`.

    `info` says what one of them is, given its full name. `package` holds the module `executor` that runs them.
    """

    namespaces: tuple[str, ...]
    info: Callable[[str], OpInfo | None]
    package: str | None = None


_DIALECTS: dict[str, Dialect] = {}


def declare(dialect: Dialect) -> None:
    _DIALECTS.update(dict.fromkeys(dialect.namespaces, dialect))


@lru_cache(maxsize=4096)
def dialect_of(op: str) -> Dialect | None:
    """The dialect with the longest namespace that `op` lies in."""
    parts = op.split(".", 3)
    namespaces = (".".join(parts[:length]) for length in (3, 2, 1))
    return next((_DIALECTS[each] for each in namespaces if each in _DIALECTS), None)


def declared(op: str) -> OpInfo | None:
    """What its dialect says of the op, if anything."""
    dialect = dialect_of(op)
    return dialect.info(op) if dialect else None


@lru_cache(maxsize=4096)
def info_named(op: str) -> OpInfo:
    """What an op is, by its full name. One that nobody declared keeps its namespace in its name, and has no traits."""
    return declared(op) or OpInfo(op.removeprefix("torch.").removesuffix(".default"))


def info(node: Node) -> OpInfo:
    """What a node's op is. A custom call is what its target is, where that is known."""
    if node.op in CALL_TARGETS and (known := declared(f"custom_call.{call_target(node)}")):
        return known
    return info_named(node.op)


def call_target(node: Node) -> str:
    """What a custom call calls. Any other op has no target."""
    return str(node.attrs.get(CALL_TARGETS.get(node.op, ""), "")).removeprefix("@")
