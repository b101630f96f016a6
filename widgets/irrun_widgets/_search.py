"""Run a workspace's search on a thread of its own, one culprit at a time; and between culprits, explain them."""

from __future__ import annotations

import threading
from functools import partial
from typing import TYPE_CHECKING, Any

from irrun import IrrunError
from irrun._frontend import Cancelled, CulpritCard, Search, Token, one_line

from ._workspace import Workspace

if TYPE_CHECKING:
    from irrun import Culprit


class BackgroundSearch:
    """A service of the workspace. It publishes the topics "search" and "culprits".

    Listeners read it and its `search`, so reading takes no lock. An explanation is no part of `running`, and gives way
    to the search. `unexplained` says why a culprit got none.
    """

    def __init__(self, workspace: Workspace) -> None:
        self._workspace = workspace
        self.search = Search(workspace.subject)
        self.running = False
        self.explaining: Culprit | None = None
        self.unexplained: dict[Culprit, str] = {}
        self._explanation = Token()
        self._changed = threading.Condition()

    def choose(self, backend: Any) -> None:
        with self._changed:
            if self.running:
                raise IrrunError("Stop the search before choosing another backend.")
            self.search.choose(backend)
            self._workspace.publish("search")

    def start(self) -> None:
        """Look for the next culprit, unless that is under way or there are no more."""
        workspace = self._workspace
        with self._changed:
            if self.running or self.search.exhausted or workspace.closed:
                return
            if self.search.prepare(partial(workspace.publish, "search")):
                self.unexplained = {}
                workspace.publish("culprits", culprits=[])
            self._explanation.cancel()
            self.running = True
            workspace.publish("search")
            threading.Thread(target=self._run, args=[workspace.selected], name="irrun search", daemon=True).start()

    def explain(self, culprit: Culprit) -> None:
        """Start on its explanation, unless the search or another explanation is under way."""
        with self._changed:
            if self.running or self.explaining is not None or CulpritCard(culprit).is_explained:
                return
            self.explaining, self._explanation = culprit, Token(background=True)
            self.unexplained.pop(culprit, None)
            self._workspace.publish("search")
            threading.Thread(target=self._explain, args=[culprit], name="irrun explain", daemon=True).start()

    def stop(self) -> None:
        """End an explanation, and have a running search hand over its best result so far."""
        with self._changed:
            self._explanation.cancel()
            if self.running and not self.search.stopped:
                self.search.stop()
                self._workspace.publish("search")

    def close(self) -> None:
        with self._changed:
            self._explanation.cancel()
            self.unexplained = {}
            self.search.stop()
            if not self.running:  # One that is running is released by its own thread.
                self.search.release()

    def wait(self, seconds: float | None = None) -> bool:
        """Whether the search is at rest, and no explanation under way. If so, the news has been published."""
        with self._changed:
            return self._changed.wait_for(lambda: not self.running and self.explaining is None, seconds)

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
            why = "" if self.running else "Stopped before the culprit was explained."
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
