"""Gather a workspace's evidence in the background: a comparison, or else one run on the engine."""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING

from irrun._frontend import Cancelled, Evidence, checkpoint, one_line

from ._search import BackgroundSearch
from ._workspace import Workspace

if TYPE_CHECKING:
    from irrun import Culprit


class Judge:
    """A service. Whoever opens a workspace starts it; panes read what it publishes."""

    def __init__(self, workspace: Workspace) -> None:
        self._workspace = workspace
        self._started, self._is_first = False, True
        self.stopped = False
        self._backend = workspace.subject.backend

    @property
    def takes_a_compiler(self) -> bool:
        """Whether it starts a compiler. Then there is no telling how long it takes."""
        return self._workspace.subject.needs_a_compiler(self._backend)

    def start(self) -> None:
        workspace, subject = self._workspace, self._workspace.subject
        if self._started:
            return
        self._started, self.stopped = True, False
        self._go_to_trouble()
        if subject.kind == "Comparison":
            self._finish(Evidence.of_comparison(subject.result))
        elif subject.ranking is not None:
            self._finish(Evidence(ranking=subject.ranking))
        elif subject.has_a_reference(self._backend):
            self._say("Comparing op by op…", unjudged="")
            workspace.submit("judge", self._compare)
        else:
            self._say("Running on the engine…", unjudged="")
            workspace.submit("judge", self._run)

    def compare(self, backend: str) -> None:
        """Compare on a backend, where the debugger was opened without one."""
        with self._workspace.lock:
            if not self._workspace.judging:
                self._backend, self._started = backend, False
                self.start()

    def stop(self) -> None:
        """End what is under way. `start` then begins again."""
        with self._workspace.lock:
            if self._workspace.judging:
                self._started, self._is_first, self.stopped = False, False, True
                self._workspace.cancel("judge")
                self._say("", unjudged="The comparison was stopped.")

    def measure(self) -> None:
        """Have `workspace.seconds` filled in, which may take a run of its own."""
        self._workspace.submit("measure", self._measure, key="measure")

    def close(self) -> None:
        pass

    def _say(self, judging: str, unjudged: str) -> None:
        with (workspace := self._workspace).lock:
            workspace.publish("comparison", judging=judging, evidence=replace(workspace.evidence, unjudged=unjudged))

    def _measure(self) -> None:
        workspace = self._workspace
        if workspace.subject.backend is None:  # Two runs at once would spoil the times.
            workspace.wait("judge")
        if not workspace.seconds:
            run = Evidence.of_run(workspace.program)
            workspace.publish("comparison error", seconds=run.seconds, error=run.unjudged or workspace.error)

    def _compare(self) -> None:
        workspace, subject = self._workspace, self._workspace.subject
        try:
            if subject.is_exclusive(self._backend):
                self._first_culprit()
            comparison = subject.compare(self._backend, self._first_culprit)
        except Exception as error:
            with workspace.lock:
                if self.stopped or workspace.closed:
                    raise Cancelled from None
                self._say(workspace.judging, unjudged=f"No comparison: {one_line(error)}")
            return self._run()
        self._finish(Evidence.of_comparison(comparison))

    def _run(self) -> None:
        self._finish(Evidence.of_run(self._workspace.program, self._workspace.evidence.unjudged))

    def _first_culprit(self) -> Culprit | None:
        """Wait for the first culprit of the workspace's own search, if that is on the same backend."""
        background = self._workspace.service(BackgroundSearch)
        search = background.search
        while background.running and not search.finished:
            checkpoint()
            background.wait(0.1)
        if search.stopped and self._is_first:  # Whoever stopped that would have to stop this too.
            self.stop()
        checkpoint()
        return next(iter(search.culprits[: search.finished]), None) if search.backend is self._backend else None

    def _finish(self, evidence: Evidence) -> None:
        with (workspace := self._workspace).lock:
            self._started, self.stopped = True, False
            seconds = evidence.seconds or workspace.seconds
            workspace.publish("comparison verdicts", judging="", evidence=evidence, seconds=seconds)
            self._go_to_trouble()

    def _go_to_trouble(self) -> None:
        workspace = self._workspace
        if not workspace.culprits and (node := workspace.evidence.first_trouble(workspace.subject)):
            workspace.suggest(node.name)
