"""A pane that opens a whole debugger inside itself. `_assets/opened.js` is its other half."""

from __future__ import annotations

from irrun._frontend import Subject

from ._pane import Pane, call
from ._workspace import Workspace


class Opener(Pane):
    embeds = ("workspace",)

    def __init__(self, workspace: Workspace) -> None:
        super().__init__(workspace)
        self.push(opened=None)

    def open(self, title: str, subject: Subject) -> None:
        """Open a debugger in place of any other. It has its own workspace, and wants about 640 px of height."""
        from ._frame import Frame  # A frame makes the panes.

        self.back()
        self.push(opened={"id": self.embed(Frame.opened(Workspace(subject))), "title": title})

    @call(lane="open")
    def back(self) -> None:
        if opened := self.state["opened"]:
            self.push(opened=None)
            self.discard(opened["id"])
