"""The pane that holds all others: a header with the finding, and docks with tabs."""

from __future__ import annotations

from ._judge import Judge
from ._pane import Pane
from ._panes import DOCKS, kinds, pane_class
from ._search import BackgroundSearch
from ._survey import caveats
from ._workspace import Workspace


class Frame(Pane):
    kind, title = "workspace", "Debugger"

    def __init__(self, workspace: Workspace) -> None:
        super().__init__(workspace)
        self.panes = {kind: pane_class(kind)(workspace) for kind in kinds() if pane_class(kind).fits(workspace)}
        tabs = [{"id": self.embed(pane), "title": pane.title, "dock": DOCKS[pane.kind]} for pane in self.panes.values()]
        program = workspace.program if workspace.has_program else None
        notes = [note for note in (program.title, *program.notes, *caveats(program)) if note] if program else []
        self.push(tabs=tabs, notes=notes)
        self._requests = 0
        self.follow("shown", self._bring_forward)
        self.follow("error", lambda: self.push(error=workspace.error))

    @classmethod
    def opened(cls, workspace: Workspace) -> Frame:
        """With the background work started."""
        frame = cls(workspace)
        if workspace.has_program:
            workspace.service(Judge).start()
            if workspace.backend is not None:
                workspace.service(BackgroundSearch).start()
        return frame

    def static_html(self, *, whole: bool = False) -> str:
        return "".join(pane.static_html(whole=whole) for pane in self.panes.values())

    def _bring_forward(self) -> None:
        if pane := self.panes.get(self.workspace.shown):
            self._requests += 1  # The user may have gone to another tab since the same was last asked for.
            self.push(front={"id": pane.id, "request": self._requests})
