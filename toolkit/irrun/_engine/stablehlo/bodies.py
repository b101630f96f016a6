"""A region, as a kernel sees it."""

from __future__ import annotations

from typing import Any

from ..._graph.model import Function
from ..evaluator import Context


class Body:
    def __init__(self, function: Function, index: int, context: Context) -> None:
        self.function, self._run = function, context.regions[index]

    def __call__(self, *args: Any) -> list[Any]:
        return self._run(*args)
