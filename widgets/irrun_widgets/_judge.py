"""The verdicts of a workspace: a comparison, or else one run on the engine, made in the background."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from irrun._compilers.backend import resolve
from irrun._engine.trace import Trace
from irrun._support.cancel import Abandoned, checkpoint
from irrun._views.drawing.marks import WORTH_A_VISIT, rank_of

from ._search import BackgroundSearch
from ._survey import survey
from ._text import one_line
from ._workspace import Workspace

if TYPE_CHECKING:
    from irrun import Comparison, Culprit


class Judge:
    """A service. Whoever opens a workspace starts it; panes read what it publishes."""

    def __init__(self, workspace: Workspace) -> None:
        self._workspace = workspace
        self._started, self._is_first = False, True
        self.stopped = False
        self._backend = workspace.backend

    @property
    def takes_a_compiler(self) -> bool:
        """Then there is no telling how long it takes."""
        return self._backend is not None or self._workspace.comparing.get("reference") is not None

    def start(self) -> None:
        workspace = self._workspace
        if self._started:
            return
        self._started, self.stopped = True, False
        self._go_to_trouble()
        if hasattr(workspace.result, "assert_ok"):  # Naming the class would load pandas.
            self._adopt(workspace.result)
        elif self.takes_a_compiler or (workspace.program.format == "aten" and not isinstance(workspace.result, Trace)):
            workspace.publish("comparison", judging="Comparing op by op…", unjudged="")
            workspace.submit("judge", self._compare)
        else:  # A compiler is started only if one is named.
            workspace.publish("comparison", judging="Running on the engine…", unjudged="")
            workspace.submit("judge", self._survey)

    def compare(self, backend: str) -> None:
        """Compare on a backend, where the debugger was opened without one."""
        with self._workspace.lock:
            if not self._workspace.judging:
                self._backend, self._started = backend, False
                self.start()

    def stop(self) -> None:
        """`start` then begins again."""
        with self._workspace.lock:
            if self._workspace.judging:
                self._started, self._is_first, self.stopped = False, False, True
                self._workspace.abandon("judge")
                self._workspace.publish("comparison", judging="", unjudged="The comparison was stopped.")

    def measure(self) -> None:
        """Have `workspace.seconds` filled in, which may take a run of its own."""
        self._workspace.submit("measure", self._measure, key="measure")

    def close(self) -> None:
        pass

    def _measure(self) -> None:
        if self._workspace.backend is None:  # Two runs at once would spoil the times.
            self._workspace.wait("judge")
        if not self._workspace.seconds:
            self._workspace.publish("comparison", seconds=survey(self._workspace.program).seconds)

    def _compare(self) -> None:
        workspace = self._workspace
        try:
            self._give_way()
            comparison = self._compared(**workspace.comparing)
        except Exception as error:
            if self.stopped or workspace.closed:
                raise Abandoned from None
            workspace.publish("comparison", unjudged=f"No comparison: {one_line(error)}")
            return self._survey()
        self._adopt(comparison)

    def _compared(self, **options: Any) -> Comparison:
        from irrun._verbs.compare.verb import Comparison, compared

        if (bound := self._workspace.bound) is None:
            return compared([self._workspace.program], self._backend, poll=checkpoint, sought=self._sought, **options)
        from irrun._verbs.compare.provenance import compare_with_module

        overall, tolerances = options["overall"], options["tolerances"]
        return Comparison._of([compare_with_module(bound, self._backend, overall, tolerances, None, checkpoint)])

    def _give_way(self) -> None:
        """To a search on the user's own function or command, which may not be safe to run twice at once."""
        backend = self._backend and resolve(self._backend, self._workspace.program)
        if backend and backend._is_exclusive:
            self._sought()

    def _sought(self) -> Culprit | None:
        """The first culprit of the workspace's own search, so that the comparison need not make the same search."""
        search = self._workspace.service(BackgroundSearch)
        while search.running and not search.finished:
            checkpoint()
            search.wait(0.1)
        if search.stopped and self._is_first:  # Whoever stopped that would have to stop this too.
            self.stop()
        checkpoint()
        return next(iter(search.culprits[: search.finished]), None) if search.backend is self._backend else None

    def _adopt(self, comparison: Comparison) -> None:
        verdicts: dict[str, str] = {}
        for table in (comparison.expanded, comparison.table):
            for name, verdict in zip(table["name"], table["verdict"], strict=True):
                verdicts[name] = min(verdict, verdicts.get(name, verdict), key=rank_of)  # A function has many callers.
        node = comparison.first_mismatch
        if node is not None and verdicts.get(node.name) not in WORTH_A_VISIT:  # The table lists the loop that holds it.
            verdicts[node.name] = "at fault"
        self._finish(comparison=comparison, verdicts=verdicts, unjudged="")

    def _survey(self) -> None:
        try:
            run = survey(self._workspace.program)
        except Exception as error:
            return self._finish(unjudged=self._workspace.unjudged or f"The engine failed: {one_line(error)}")
        self._finish(survey=run, verdicts=run.verdicts, seconds=run.seconds)

    def _finish(self, **findings: object) -> None:
        with self._workspace.lock:
            self._started, self.stopped = True, False
            self._workspace.publish("comparison verdicts", judging="", **findings)
            self._go_to_trouble()

    def _go_to_trouble(self) -> None:
        if not self._workspace.culprits and (name := first_trouble(self._workspace)):
            self._workspace.suggest(name)


def first_trouble(workspace: Workspace) -> str | None:
    """The op to open on. Not a call that is only marked for what happens in it."""
    if workspace.comparison is not None and (node := workspace.comparison.first_mismatch):
        return node.name
    marked = [node for node in workspace.nodes if node.problems or workspace.verdicts.get(node.name) in WORTH_A_VISIT]
    names = {node.name for node in marked}
    for node in marked:
        if node.problems or not any(inner.name in names for region in node.regions for inner in region.nodes):
            return node.name
    return None
