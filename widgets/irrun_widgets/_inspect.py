"""`inspect`: the tensor inspector, on tensors of the user's own."""

from __future__ import annotations

from typing import Any

from irrun._views.heatmaps.inspection import Inspection

from ._frame import Frame
from ._view import View
from ._workspace import Workspace


def inspect(actual: Any, expected: Any = None) -> View:
    """Show a NumPy, torch, JAX or CuPy tensor as a heatmap; with `expected`, beside that and their difference.

    The tensors are copied, so that what a later cell writes to them does not change the view.
    """
    given = Inspection(actual, expected)
    copies = Inspection(given.actual.copy("K"), None if given.expected is None else given.expected.copy("K"))
    return View(Frame(Workspace(result=copies), "tensor"))
