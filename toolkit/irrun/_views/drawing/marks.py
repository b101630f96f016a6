"""How verdicts and culprits are marked. Each mark has a sign and a word, so that colour is never needed."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass

from ..._graph.model import Node

# Worst first.
SIGNS = {
    "culprit": "◆",
    "at fault": "✗",
    "wrong shape": "✗",
    "wrong dtype": "✗",
    "stops here": "■",
    "check failed": "✗",
    "invalid": "⚠",
    "suspect": "?",
    "changed": "~",
    "removed": "-",
    "added": "+",
    "does not run": "⊘",
    "inherited": "↓",
    "not comparable": "?",
    "not aligned": "≠",
    "not observed": "○",
    "delegated": "→",
    "rounding": "≈",
    "check passed": "✓",
    "agrees": "✓",
}
WORTH_A_VISIT: tuple[str, ...] = (
    "culprit", "at fault", "wrong shape", "wrong dtype", "stops here", "check failed", "invalid",
    "suspect", "changed", "removed", "added",
)  # fmt: skip
_RANKS = {mark: rank for rank, mark in enumerate(SIGNS)}


@dataclass(frozen=True)
class Marks:
    verdicts: Mapping[str, str]
    culprit: frozenset[str]

    def of(self, node: Node) -> str:
        """The node's mark, or nothing."""
        if node.name in self.culprit:
            return "culprit"
        return self.verdicts.get(node.name) or ("invalid" if node.problems else "does not run" if node.refusal else "")

    def rank(self, node: Node) -> int:
        return rank_of(self.of(node))


def rank_of(mark: str) -> int:
    """A number to sort marks by. Lower is worse."""
    return _RANKS.get(mark, len(_RANKS))


def spell(mark: str) -> str:
    return f"{SIGNS.get(mark, '•')} {mark}"


def css_class(mark: str) -> str:
    return f"mark-{mark.replace(' ', '-')}" if mark in SIGNS else ""
