"""The stepper's buttons, and the op that it stands on."""

from __future__ import annotations

from .._pane import Pane, call
from .._stepping import Stepping
from .._workspace import Workspace


class StepperPane(Pane):
    kind, title = "stepper", "Op"

    def __init__(self, workspace: Workspace) -> None:
        super().__init__(workspace)
        self._stepping = workspace.service(Stepping)
        self.follow("stop", self._show)

    @call(lane="engine")
    def move(self, move: str) -> None:
        if move in ("back", "next", "into", "out"):
            self._stepping.move(move)

    def _show(self) -> None:
        if self.workspace.stop is not None:
            self.push(op=self._stepping.details)
