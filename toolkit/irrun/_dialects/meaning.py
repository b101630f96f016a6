"""What a dialect tells the judge about its ops: how to compare two of them, and what they leave open.

A dialect's folder may have a module `meaning` with its `MEANING`. Ops of any other are compared as they are written.
"""

from __future__ import annotations

import importlib.util
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any, Literal

import numpy as np

from .._graph.dataflow import Op
from .._graph.model import Node, Token
from .._graph.ops import dialect_of
from .._graph.types import TensorType


@dataclass(frozen=True)
class Meaning:
    """It holds for the ops under `namespaces`. Dialects of one `family` have the same ops, with the same attributes.

    `restate` puts an op's `kind` and `attrs` into the family's words, without defaults. Its second argument says that
    the other program is in another language.
    """

    family: str = ""
    namespaces: tuple[str, ...] = ()
    restate: Callable[[Op, bool], None] = lambda op, translate: None
    # The type of a result says what the op does, and is always written.
    has_typed_results: bool = False
    # A tensor's rank may be left out, although it has one.
    omits_ranks: bool = False
    # Its exporters write a module's plain numbers in float32, and fold batch norms into the convolutions before them.
    is_export_lossy: bool = False
    # Which of equal elements an op such as `topk` takes, where it leaves anything open.
    picks: Literal["", "any", "first"] = ""
    # The scatters that may keep any of several writes to one place, each with what its indices are.
    overwrites: Mapping[str, Literal["by_axis", "points", "slices", "elements"]] = field(default_factory=dict)


def meaning_of(node: Node) -> Meaning:
    return _meaning_of("onnx" if node.opset else node.op.partition(".")[0])  # An ONNX domain may have any name.


@lru_cache
def _meaning_of(namespace: str) -> Meaning:
    dialect = dialect_of(namespace)
    if not (dialect and dialect.package and importlib.util.find_spec(name := f"{dialect.package}.meaning")):
        return Meaning()
    meaning: Meaning = importlib.import_module(name).MEANING
    return meaning if namespace in meaning.namespaces else Meaning()


def plain(value: Any) -> Any:
    """An attribute as it is compared: a token by its name, and a float with the 32 bits that files give it."""
    if isinstance(value, float) and 1e-37 < abs(value) < 1e38:
        return float(str(np.float32(value)))
    return value.name if isinstance(value, Token) else value


def without_defaults(attrs: Mapping[str, Any], neutral: Mapping[str, Any]) -> dict[str, Any]:
    """Without the attributes that are false or empty, or all of whose items are what `neutral` has for them."""

    def is_neutral(name: str, value: Any) -> bool:
        if isinstance(value, tuple):
            return all(is_neutral(name, item) for item in value)
        return isinstance(value, int | str) and value == neutral.get(name)

    return {name: value for name, value in attrs.items() if value is not False and not is_neutral(name, value)}


def count_from_front(op: Op, name: str) -> None:
    """Restate an axis that is counted from the end, if the rank of the first operand is known."""
    type = op.inputs[0].type if op.inputs else None
    if isinstance(op.attrs.get(name), int) and op.attrs[name] < 0 and isinstance(type, TensorType):
        op.attrs[name] += len(type.shape)
