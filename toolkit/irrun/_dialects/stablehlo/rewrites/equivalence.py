"""Declare a formula once, as a rewrite of an op in both StableHLO and HLO.

A formula is written like a kernel: operands by position, and attributes by keyword with the specification's defaults.
The keyword `op` is the `Original`. It gives its results, which are converted to the op's dtypes, or raises `Declined`.
"""

from __future__ import annotations

import inspect
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeVar

from ...._support.errors import IrrunError
from ...rewrites import Site, rewrite
from .language import Language
from .original import Original
from .tensor import Body, Declined, as_list, only_if, packed

_F = TypeVar("_F", bound=Callable[..., Any])


@dataclass(frozen=True, eq=False)
class Equivalence:
    """It is for the ops with these `names`, where the first operand is of one of NumPy's `kinds`."""

    title: str
    formula: Callable[..., Any]
    names: Collection[str]
    kinds: str
    facts: Mapping[str, Any]


EQUIVALENCES: list[Equivalence] = []


def equivalence(title: str, *names: str, kinds: str = "", **facts: Any) -> Callable[[_F], _F]:
    """`names` are StableHLO's or CHLO's, or `custom_call.` and a target, or `*`. `facts` are those of a `Rewrite`."""

    def declare(formula: _F) -> _F:
        EQUIVALENCES.append(Equivalence(title, formula, names, kinds, facts))
        return formula

    return declare


def declare_all(language: Language) -> None:
    for each in EQUIVALENCES:
        if ops := dict.fromkeys(op for name in each.names for op in language.ops_named(name)):
            rewrite(each.title, *ops, **each.facts)(partial(_text, each, language))


def _text(equivalence: Equivalence, language: Language, site: Site) -> Any:
    node = site.node
    if node.role != "op" or node.refusal or node.problems or not language.can_spell(site.program, node):
        return NotImplemented
    try:
        op = Original(site, language, *language.restated(node))
        only_if(node.outputs and (op.name in equivalence.names or "*" in equivalence.names))
        only_if(not equivalence.kinds or op.operands[0].kind in equivalence.kinds)
        results = as_list(equivalence.formula(*op.operands, **_keywords(equivalence.formula, op)))
        pairs = zip(results, op.results, strict=True)
        results = [made if made.type == old.type else made.astype(old.dtype) for made, old in pairs]
        only_if([each.type for each in results] == [each.type for each in op.results])
        outputs = [packed(results)] if language.tuple_of(node) else results
        return language.text(Body(tuple(op.operands), tuple(outputs)), site.program)
    except (Declined, IrrunError):  # The latter is for attributes and types that break the specification.
        return NotImplemented


def _keywords(formula: Callable[..., Any], op: Original) -> dict[str, Any]:
    given = {**op.attrs, "op": op}
    wanted = [each for each in inspect.signature(formula).parameters.values() if each.kind is each.KEYWORD_ONLY]
    only_if(all(each.name in given or each.default is not each.empty for each in wanted))
    return {each.name: given[each.name] for each in wanted if each.name in given}
