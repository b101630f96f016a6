"""The verdicts of a workspace: a comparison, or else one run on the engine, made in the background."""

from __future__ import annotations

import irrun
from irrun._draw.marks import WORTH_A_VISIT

from ._survey import survey
from ._text import one_line
from ._workspace import Workspace


class Judge:
    """A service. Whoever opens a workspace starts it; panes read what it publishes."""

    def __init__(self, workspace: Workspace) -> None:
        self._workspace = workspace
        self._started = self._measuring = False

    def start(self) -> None:
        workspace = self._workspace
        if self._started:
            return
        self._started = True
        self._go_to_trouble()
        if workspace.backend is None and workspace.program.format != "aten":  # A compiler is started only if named.
            workspace.publish("comparison", judging="Running on the engine…")
            workspace.submit("judge", self._survey)
        else:
            workspace.publish("comparison", judging="Comparing…")
            workspace.submit("judge", self._compare)

    def measure(self) -> None:
        """Have `workspace.seconds` filled in, which may take a run of its own."""
        if not self._measuring:
            self._measuring = True
            self._workspace.submit("judge", self._measure)

    def close(self) -> None:
        pass

    def _measure(self) -> None:
        if not self._workspace.seconds:
            self._workspace.publish("comparison", seconds=survey(self._workspace.program).seconds)

    def _compare(self) -> None:
        workspace = self._workspace
        try:
            comparison = irrun.compare(workspace.program, backend=workspace.backend)
        except Exception as error:
            workspace.publish("comparison", unjudged=f"No comparison: {one_line(error)}")
            return self._survey()
        verdicts = dict(zip(comparison.table["name"], comparison.table["verdict"], strict=True))
        workspace.publish("comparison verdicts", comparison=comparison, verdicts=verdicts, judging="")
        self._go_to_trouble()

    def _survey(self) -> None:
        run = survey(self._workspace.program)
        self._workspace.publish(
            "comparison verdicts", survey=run, verdicts=run.verdicts, seconds=run.seconds, judging=""
        )
        self._go_to_trouble()

    def _go_to_trouble(self) -> None:
        """Not to a call that is only marked for what happens in it."""
        workspace = self._workspace
        marked = [
            node for node in workspace.nodes if node.problems or workspace.verdicts.get(node.name) in WORTH_A_VISIT
        ]
        names = {node.name for node in marked}
        for node in marked:
            if node.problems or not any(inner.name in names for region in node.regions for inner in region.nodes):
                return workspace.suggest(node.name)
