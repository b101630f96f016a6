"""Affine maps, as in `affine_map<(d0, d1)[s0] -> (d0 * 2 + d1, s0)>`."""

from __future__ import annotations

import operator
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

from ..._support.errors import IrrunError
from ..._support.limits import MAX_NESTING

_MAP = re.compile(r"affine_map<\s*\(([^()]*)\)\s*(?:\[([^\[\]]*)\])?\s*->\s*(\(.*\))\s*>", re.DOTALL)
_DIVISIONS: dict[str, Callable[[Any, Any], Any]] = {
    "floordiv": operator.floordiv,
    "ceildiv": lambda x, y: -(-x // y),
    "mod": operator.mod,
}


@dataclass(frozen=True)
class Expression:
    """A sum of multiples of variables, by their numbers, and of `others`: products and quotients of expressions."""

    constant: int = 0
    factors: tuple[tuple[int, int], ...] = ()
    others: tuple[tuple[int, str, Expression, Expression], ...] = ()

    @classmethod
    def sum_of(cls, *factors: tuple[int, int]) -> Expression:
        """Each of `factors` is a variable and what it is multiplied by."""
        return cls(0, factors)

    @property
    def variable(self) -> int | None:
        """Its number, if the expression is no more than one."""
        is_one = not (self.constant or self.others) and len(self.factors) == 1 and self.factors[0][1] == 1
        return self.factors[0][0] if is_one else None

    @property
    def variables(self) -> set[int]:
        inner = (each for *_, left, right in self.others for each in (*left.variables, *right.variables))
        return {*(variable for variable, _ in self.factors), *inner}

    def at(self, values: Sequence[Any]) -> Any:
        """Its value, for numbers or for arrays that broadcast together."""
        total = self.constant + sum(values[variable] * factor for variable, factor in self.factors)
        for factor, name, left, right in self.others:
            total = total + factor * _DIVISIONS.get(name, operator.mul)(left.at(values), right.at(values))
        return total

    def __add__(self, other: Expression) -> Expression:
        factors = dict(self.factors)
        for variable, factor in other.factors:
            factors[variable] = factors.get(variable, 0) + factor
        return Expression(self.constant + other.constant, tuple(factors.items()), self.others + other.others)

    def __mul__(self, other: Expression) -> Expression:
        if other.factors or other.others:
            return other * self if not (self.factors or self.others) else Expression(others=((1, "*", self, other),))
        by = other.constant
        others = tuple((factor * by, name, left, right) for factor, name, left, right in self.others)
        return Expression(self.constant * by, tuple((each, factor * by) for each, factor in self.factors), others)


@dataclass(frozen=True)
class AffineMap:
    """`count` is that of its dimensions and symbols together."""

    count: int
    results: tuple[Expression, ...]

    @classmethod
    def picking(cls, count: int, variables: Sequence[int]) -> AffineMap:
        return cls(count, tuple(Expression.sum_of((each, 1)) for each in variables))


@lru_cache(maxsize=4096)
def affine_map(text: Any) -> AffineMap:
    found = _MAP.fullmatch(text) if isinstance(text, str) else None
    if found is None:
        raise IrrunError(f"{str(text)[:80]} is not an affine map that the text defines.")
    names = re.findall(r"\w+", f"{found[1]} {found[2] or ''}")
    tokens = [*re.findall(r"\w+|\S", found[3]), ""][::-1]

    def take(*wanted: str) -> str:
        return tokens.pop() if tokens[-1] in wanted else ""

    def expect(token: str) -> None:
        if not take(token):
            raise IrrunError(f"In {text[:200]}, expected '{token}' before '{tokens[-1]}'.")

    def atom(depth: int) -> Expression:
        if depth > MAX_NESTING:
            raise IrrunError(f"An affine map nests deeper than irrun's limit of {MAX_NESTING}.")
        if take("-"):
            return atom(depth + 1) * Expression(-1)
        if tokens[-1].isdecimal():
            return Expression(int(tokens.pop()))
        if tokens[-1] in names:
            return Expression.sum_of((names.index(tokens.pop()), 1))
        expect("(")
        inner = total(depth + 1)
        expect(")")
        return inner

    def product(depth: int) -> Expression:
        left = atom(depth)
        while name := take("*", *_DIVISIONS):
            right = atom(depth := depth + 1)
            left = left * right if name == "*" else Expression(others=((1, name, left, right),))
        return left

    def total(depth: int) -> Expression:
        left = product(depth)
        while sign := take("+", "-"):
            left += product(depth) * Expression(int(f"{sign}1"))
        return left

    results = []
    expect("(")
    while not take(")"):
        results.append(total(0))
        take(",")
    return AffineMap(len(names), tuple(results))
