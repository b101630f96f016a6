"""`find_culprits` on a thread of its own, one culprit at a time; and between culprits, their explanations."""

from __future__ import annotations

import threading
from typing import TYPE_CHECKING, Any

import irrun
from irrun._compilers.backend import has_backend, resolve
from irrun._search.trials import Stopped
from irrun._support.cancel import SIGNAL

from ._text import one_line
from ._workspace import Workspace

if TYPE_CHECKING:
    from irrun import Culprit, Program
    from irrun._search.progress import Attempt


class BackgroundSearch:
    """A service of the workspace. It publishes the topics "search" and "culprits".

    `Debugger` and the header use `possible`, `running`, `finished`, `exhausted`, `stopped`, `error`, `status`,
    `culprits`, `start`, `stop` and `wait`. The header reads them in a listener, so reading takes no lock.

    An explanation is no part of `running`, and gives way to a search. `unexplained` says why a culprit got none.
    """

    def __init__(self, workspace: Workspace) -> None:
        self._workspace = workspace
        self.backend = workspace.backend
        self.possible = self.backend is not None or has_backend(workspace.program)
        self.culprits: list[Culprit] = []
        self.status = ""
        self.error: Exception | None = None
        self.running = self.stopped = self.exhausted = False
        self.round = 0  # How often it has started from the beginning.
        self.explaining: Culprit | None = None
        self.unexplained: dict[Culprit, str] = {}
        self._found: Any = None
        self._has_other_backend = False
        self._give_up = threading.Event()
        self._changed = threading.Condition()

    @property
    def finished(self) -> int:
        """How many culprits are more than a best result so far."""
        return 0 if self._has_other_backend else sum(culprit._finished for culprit in self.culprits)

    @property
    def starts_over(self) -> bool:
        """A search that was stopped or that failed cannot go on, and nor can another's."""
        is_adopted = self._found is None and bool(self.culprits)
        return self.stopped or self.error is not None or self._has_other_backend or is_adopted

    @property
    def history(self) -> list[Attempt]:
        return [] if (found := self._found) is None else found.history

    @property
    def best(self) -> Program | None:
        """The smallest program so far, while a failure is being minimized."""
        return None if (found := self._found) is None else found.best

    def choose(self, backend: Any) -> None:
        """Use another backend from the next start on. What was found stays until then."""
        with self._changed:
            if self.running:
                raise irrun.IrrunError("Stop the search before choosing another backend.")
            self.backend = resolve(backend, self._workspace.program)
            self._has_other_backend = self._found is not None
            self.possible, self.exhausted = True, False
            self._workspace.publish("search")

    def start(self) -> None:
        """Look for the next culprit, unless that is under way or there are no more."""
        with self._changed:
            if self.running or self.exhausted:
                return
            if self._found is None or self.starts_over:
                self._found = irrun.find_culprits(self._workspace.program, backend=self.backend, progress=self._report)
                self.culprits, self.unexplained, self.round = [], {}, self.round + 1
                self.error, self.stopped, self._has_other_backend = None, False, False
                self._publish_culprits()
            self._give_up.set()
            self.running, self.status = True, "Starting the search…"
            self._workspace.publish("search")
            arguments = self._found, self._workspace.selected
            threading.Thread(target=self._run, args=arguments, name="irrun search", daemon=True).start()

    def explain(self, culprit: Culprit) -> None:
        """Unless the search, or another explanation, is under way."""
        with self._changed:
            if self.running or self.explaining is not None or culprit._explanation is not None:
                return
            self.explaining = culprit
            self.unexplained.pop(culprit, None)
            self._give_up.clear()
            self._workspace.publish("search")
            threading.Thread(target=self._explain, args=[culprit], name="irrun explain", daemon=True).start()

    def stop(self) -> None:
        """A running search hands over its best result so far, and ends."""
        with self._changed:
            self._give_up.set()
            if self.running and not self.stopped:
                self.stopped, self.status = True, "Stopping…"
                self._found.stop()
                self._workspace.publish("search")

    def close(self) -> None:
        with self._changed:
            self._give_up.set()
            found, self._found, self.culprits, self.unexplained, self.stopped = self._found, None, [], {}, True
            if found is not None:
                found.stop()
                if not self.running:  # One that is running is closed by its own thread.
                    found.close()

    def wait(self, seconds: float | None = None) -> bool:
        """Whether the search is at rest, and no explanation under way. If so, the news has been published."""
        with self._changed:
            return self._changed.wait_for(lambda: not self.running and self.explaining is None, seconds)

    def _publish_culprits(self) -> None:
        self._workspace.publish("culprits", culprits=list(self.culprits))

    def _report(self, progress: object) -> None:
        if not self.stopped:
            self.status = str(progress)
            self._workspace.publish("search")

    def _take(self, culprit: Culprit, selected: str | None) -> None:
        """It comes to the front, unless the user has gone to another op since the search began."""
        workspace = self._workspace
        with workspace.lock:
            if not workspace.closed:
                self.culprits.append(culprit)
                self._publish_culprits()
                if workspace.touched and workspace.selected != selected:
                    return
                if culprit.nodes and culprit.nodes[0].name in workspace.positions:
                    workspace.select(culprit.nodes[0].name)
                workspace.show("search")

    def _run(self, found: Any, selected: str | None) -> None:
        status, exhausted = "", False
        SIGNAL.set(threading.Event())  # It marks a background job. A search is stopped in its own way.
        try:
            with self._changed:
                self._changed.wait_for(lambda: self.explaining is None)
            if (culprit := next(found, None)) is not None:
                self._take(culprit, selected)
                if not culprit._finished and not self.stopped:
                    next(found, None)  # This was what could be saved from an error, which comes now.
            if self.stopped:
                is_partial = culprit is not None and not culprit._finished
                status = "Stopped; this is the best result so far." if is_partial else "Stopped."
            elif culprit is None:
                status, exhausted = found.summary, True
        except Exception as error:  # Nobody is there to catch it on this thread.
            self.error, status = error, one_line(error)
        finally:
            with self._changed:
                if self._found is None:
                    found.close()
                self.running, self.status, self.exhausted = False, status, exhausted
                self._workspace.publish("search")
                self._changed.notify_all()

    def _explain(self, culprit: Culprit) -> None:
        def poll() -> None:
            if self._give_up.is_set():
                raise Stopped

        why = ""
        SIGNAL.set(threading.Event())
        try:
            culprit._explain(poll)
        except Stopped:
            why = "" if self.running else "Stopped before the culprit was explained."
        except Exception as error:
            why = f"No explanation: {one_line(error)}"
        finally:
            with self._changed:
                if self._workspace.closed:
                    culprit._trials.session.kill()
                elif why:
                    self.unexplained[culprit] = why
                self.explaining = None
                self._workspace.publish("culprits search")
                self._changed.notify_all()
