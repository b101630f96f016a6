"""The list of panes. The module `<kind>` here defines `<Kind>Pane`, and `_assets/<kind>.js` draws it."""

from __future__ import annotations

import importlib
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from .._pane import Pane

# Where each sits. Beside a side dock, "main" and "side" are each 400 to 700 px by 440; "bottom" is as wide as both, by
# 240. A dock can be dragged or enlarged to the whole. With no other dock, "main" and a pane alone are 560 px high.
DOCKS = {
    "diff": "main",
    "passes": "main",
    "triage": "main",
    "graph": "main",
    "precision": "side",
    "stepper": "side",
    "tensor": "side",
    "search": "side",
    "comparison": "bottom",
    "source": "bottom",
    "workaround": "main",
}
WIDE = ("diff", "passes", "triage", "workaround")  # In front, they take the room of the other docks.


def pane_class(kind: str) -> type[Pane]:
    return getattr(importlib.import_module(f"{__name__}.{kind}"), f"{kind.title()}Pane")


def kinds_within(kind: str) -> list[str]:
    """A kind, and all that it may come to embed."""
    if kind == "workspace":
        return [kind, *DOCKS]
    return list(dict.fromkeys([kind, *(inner for each in pane_class(kind).embeds for inner in kinds_within(each))]))
