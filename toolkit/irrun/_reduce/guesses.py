"""Which nodes does an error point to? A guess only orders the candidates: each is still put to the backend."""

from __future__ import annotations

import re
from collections.abc import Collection

from .._backends.fingerprint import headline
from .._backends.outcome import Outcome
from .scope import Scope


def suspects(scope: Scope, among: Collection[int], outcome: Outcome) -> list[list[int]]:
    """Groups of positions, likeliest first: nodes that the message quotes, then nodes of an op that it names."""
    if outcome.stage == "mismatch":
        return []
    positions = sorted(among)
    quoted = set(re.findall(r"(?:While executing|translating node) %(\w+)", outcome.message))
    text = f"{headline(outcome.message)} {' '.join(re.findall(r'target: (.*)', outcome.message))}"
    words = {word.removeprefix("node_") for word in re.findall(r"\w+", text)}
    lines = set(re.findall(r'File "(.+)", line (\d+)', outcome.message))
    spelled = {_letters(word) for word in words}

    def kind(position: int) -> str:
        return scope.nodes[position].op.split(".")[1]

    # A bare `add` or `to` may be the op's name or plain English; `add_7` can only be a node.
    by_name = [p for p in positions if (name := scope.nodes[p].name) in quoted or (name in words and name != kind(p))]
    by_op = [p for p in positions if _letters(kind(p)) in spelled and (len(kind(p)) > 2 or f".{kind(p)}" in text)]
    by_line = [p for p in positions if (scope.nodes[p].origin.file, str(scope.nodes[p].origin.line)) in lines]
    return [group for group in (by_name, by_op, by_line) if group]


def _letters(word: str) -> str:
    """`Erf`, `erf` and `erf_` are one op in different dialects."""
    return word.replace("_", "").lower()
