"""Run a workspace's search on a thread of its own, one culprit at a time; and between culprits, explain them or work
around them. One of these has the backend at a time.
"""

from __future__ import annotations

import threading
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any

from irrun import IrrunError
from irrun._frontend import Cancelled, CulpritCard, Search, Token, WorkAroundState, checkpoint, one_line

from ._workspace import Workspace

if TYPE_CHECKING:
    from irrun import Culprit, Progress


class BackgroundSearch:
    """A service of the workspace. It publishes the topics "search", "culprits" and "work-around".

    Listeners read it and its `search`, so reading takes no lock. An explanation is no part of `running`, and gives way
    to the search and to a work-around. `unexplained` says why a culprit got none.
    """

    def __init__(self, workspace: Workspace) -> None:
        self._workspace = workspace
        self.search = Search(workspace.subject)
        self.running = False
        self.explaining: Culprit | None = None
        self.unexplained: dict[Culprit, str] = {}
        self._explanation, self._cure = Token(), Token()
        self._is_working_around = False
        self._changed = threading.Condition()

    def choose(self, backend: Any) -> None:
        with self._changed:
            if self.running or self._is_working_around:
                raise IrrunError("Stop the search before choosing another backend.")
            self.search.choose(backend)
            self._workspace.publish("search")

    def start(self) -> None:
        """Look for the next culprit, unless that or a work-around is under way, or there are no more."""
        workspace = self._workspace
        with self._changed:
            if self.running or self._is_working_around or self.search.exhausted or workspace.closed:
                return
            if self.search.prepare(partial(workspace.publish, "search")):
                self.unexplained = {}
                workspace.publish("culprits", culprits=[])
            self._explanation.cancel()
            self.running = True
            workspace.publish("search")
            threading.Thread(target=self._run, args=[workspace.selected], name="irrun search", daemon=True).start()

    def explain(self, culprit: Culprit) -> None:
        """Start on its explanation, unless any job is under way."""
        with self._changed:
            if not self._is_at_rest() or CulpritCard(culprit).is_explained:
                return
            self.explaining, self._explanation = culprit, Token(background=True)
            self.unexplained.pop(culprit, None)
            self._workspace.publish("search")
            threading.Thread(target=self._explain, args=[culprit], name="irrun explain", daemon=True).start()

    def has_work_around(self, *, settings: bool) -> bool:
        """Whether the workspace's is finished, and was sought in this way and on the present backend."""
        state = self._workspace.work_around
        return state.result is not None and state.settings == settings and state.backend is self.search.backend

    def work_around(self, *, settings: bool = True) -> None:
        """Start on a work-around in place of any earlier one, unless that or the search is under way."""
        workspace = self._workspace
        with self._changed:
            if self.running or self._is_working_around or workspace.closed:
                return
            self._explanation.cancel()
            self._is_working_around, self._cure = True, Token(background=True)
            state = WorkAroundState(None, self.search.backend, settings, status="Starting…", running=True)
            workspace.publish("work-around search", work_around=state)
            threading.Thread(target=self._work_around, args=[state], name="irrun work-around", daemon=True).start()

    def stop(self) -> None:
        """End an explanation or a work-around, and have a running search hand over its best result so far."""
        with self._changed:
            self._explanation.cancel()
            self._cure.cancel()
            if self.running and not self.search.stopped:
                self.search.stop()
                self._workspace.publish("search")

    def close(self) -> None:
        with self._changed:
            self._explanation.cancel()
            self._cure.cancel()
            self.unexplained = {}
            self.search.stop()
            if not self.running and not self._is_working_around:  # Otherwise the thread that uses it releases it.
                self.search.release()

    def wait(self, seconds: float | None = None) -> bool:
        """Whether no job is under way. If so, the news has been published."""
        with self._changed:
            return self._changed.wait_for(self._is_at_rest, seconds)

    def _is_at_rest(self) -> bool:
        return not self.running and not self._is_working_around and self.explaining is None

    def _show(self, selected: str | None, culprit: Culprit) -> None:
        """Bring a culprit to the front, unless the user has gone to another op since the search began."""
        with (workspace := self._workspace).lock:
            workspace.publish("culprits", culprits=list(self.search.culprits))
            if workspace.closed or (workspace.touched and workspace.selected != selected):
                return
            if blamed := workspace.subject.blamed_by(culprit):
                workspace.select(blamed[0].name)
            workspace.show("search")

    def _run(self, selected: str | None) -> None:
        result = "", False
        try:
            with self._changed:
                self._changed.wait_for(lambda: self.explaining is None)
            with Token(background=True).active():  # A search is stopped in its own way, which keeps its best result.
                result = self.search.advance(partial(self._show, selected))
        finally:
            with self._changed:
                if self._workspace.closed:
                    self.search.release()
                self.search.status, self.search.exhausted = result
                self.running = False
                self._workspace.publish("search")
                self._changed.notify_all()

    def _explain(self, culprit: Culprit) -> None:
        card, why = CulpritCard(culprit), ""
        try:
            with self._explanation.active():
                card.explain()
        except Cancelled:
            why = "" if self.running or self._is_working_around else "Stopped before the culprit was explained."
        except Exception as error:  # Nobody is there to catch it on this thread.
            why = f"No explanation: {one_line(error)}"
        finally:
            with self._changed:
                if self._workspace.closed:
                    card.release()
                elif why:
                    self.unexplained[culprit] = why
                self.explaining = None
                self._workspace.publish("culprits search")
                self._changed.notify_all()

    def _work_around(self, state: WorkAroundState) -> None:
        workspace = self._workspace

        def report(progress: Progress | str) -> None:
            workspace.publish("work-around", work_around=replace(state, status=str(progress)))

        try:
            with self._changed:
                self._changed.wait_for(lambda: self.explaining is None)
            with self._cure.active():
                while workspace.subject.is_exclusive(state.backend) and not workspace.wait("judge", 0.1):
                    report("Waiting for the comparison to end…")
                    checkpoint()
                state = self.search.work_around(state, report)
        except Cancelled:
            state = replace(state, status="Stopped.")
        except Exception as error:  # Nobody is there to catch it on this thread.
            state = replace(state, status=one_line(error), error=error)
        finally:
            with self._changed:
                if workspace.closed:
                    self.search.release()
                self._is_working_around = False
                workspace.publish("work-around search", work_around=replace(state, running=False))
                self._changed.notify_all()
