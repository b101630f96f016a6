"""A pane that opens a whole debugger inside itself. `_assets/opened.js` is its other half."""

from __future__ import annotations

from typing import Any

from irrun import Program

from ._pane import Pane, call
from ._workspace import Workspace


class Opener(Pane):
    embeds = ("workspace",)

    def __init__(self, workspace: Workspace) -> None:
        super().__init__(workspace)
        self.push(opened=None)

    def open(self, title: str, program: Program, backend: Any) -> None:
        """In place of the one that is open. It has a workspace of its own, and wants about 640 px of height."""
        from ._frame import Frame  # A frame makes the panes.

        self.back()
        self.push(opened={"id": self.embed(Frame.opened(Workspace(program, backend))), "title": title})

    @call(lane="open")
    def back(self) -> None:
        if opened := self.state["opened"]:
            self.push(opened=None)
            self.discard(opened["id"])
