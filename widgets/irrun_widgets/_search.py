"""`find_culprits` on a thread of its own, one culprit at a time; and between culprits, their explanations."""

from __future__ import annotations

import threading
from typing import TYPE_CHECKING, Any

import irrun
from irrun._backends.spec import has_backend
from irrun._reduce.trials import Stopped

from ._text import one_line
from ._workspace import Workspace

if TYPE_CHECKING:
    from irrun import Culprit


class BackgroundSearch:
    """A service of the workspace. It publishes the topics "search" and "culprits".

    `Debugger` and the header use `possible`, `running`, `finished`, `exhausted`, `stopped`, `error`, `status`,
    `culprits`, `start`, `stop` and `wait`. The header reads them in a listener, so reading takes no lock.
    """

    def __init__(self, workspace: Workspace) -> None:
        self._workspace = workspace
        program, backend = workspace.program, workspace.backend
        self.culprits: list[Culprit] = []
        self.status = ""
        self.error: Exception | None = None
        self.stopped = False
        self.exhausted = False
        self.possible = backend is not None or has_backend(program)
        self._program, self._backend = program, backend
        self._found: Any = None
        self._give_up: threading.Event | None = None  # While a culprit is being explained.
        self._lock = threading.RLock()
        self._idle = threading.Event()
        self._idle.set()

    @property
    def running(self) -> bool:
        return not self._idle.is_set()

    @property
    def finished(self) -> int:
        """How many culprits are more than a best result so far."""
        return sum(culprit.minimal for culprit in self.culprits)

    @property
    def starts_over(self) -> bool:
        """A search that was stopped or that failed cannot go on."""
        return self.stopped or self.error is not None

    def start(self) -> None:
        """Look for the next culprit, unless that is under way or there are no more."""
        with self._lock:
            if self.running or self.exhausted:
                return
            if self._found is None or self.starts_over:
                self._found = irrun.find_culprits(self._program, backend=self._backend, progress=self._report)
                self.culprits, self.error, self.stopped = [], None, False
                self._on_culprit()
            self.status = "Starting the search…"
            self._idle.clear()
            self._on_status()
            threading.Thread(target=self._run, name="irrun search", daemon=True).start()

    def explain(self, culprit: Culprit) -> None:
        """Unless the search, or another explanation, is under way."""
        with self._lock:
            if self.running:
                return
            before, self.status, self._give_up = self.status, "Trying the culprit's neighbours…", threading.Event()
            self._idle.clear()
            self._on_status()
            threading.Thread(target=self._explain, args=(culprit, before), name="irrun explain", daemon=True).start()

    @property
    def stopping(self) -> bool:
        return self.stopped if self._give_up is None else self._give_up.is_set()

    def stop(self) -> None:
        """A running search hands over its best result so far, and ends."""
        with self._lock:
            if self._give_up is not None:
                self._give_up.set()
            elif self.running and not self.stopped:
                self.stopped, self.status = True, "Stopping…"
                self._found.stop()
                self._on_status()

    def close(self) -> None:
        with self._lock:
            if self._give_up is not None:
                self._give_up.set()
            if self._found is not None:
                self.stopped = True
                self._found.stop()
                if self._give_up is not None or not self.running:  # One that is running ends its own workers.
                    self._found.close()

    def wait(self, seconds: float | None = None) -> bool:
        """Whether the search is at rest. If it is, the callbacks have been made."""
        if not self._idle.wait(seconds):
            return False
        with self._lock:
            return True

    def _on_status(self) -> None:
        self._workspace.publish("search")

    def _on_culprit(self) -> None:
        workspace = self._workspace
        is_new = self.culprits and self.culprits[-1] not in workspace.culprits
        workspace.publish("culprits", culprits=list(self.culprits))
        if is_new and self.culprits[-1].nodes and not workspace.closed:
            workspace.select(self.culprits[-1].nodes[0].name)
            workspace.show("search")

    def _report(self, progress: object) -> None:
        if not self.stopped:
            self.status = str(progress)
            self._on_status()

    def _run(self) -> None:
        status, exhausted = "", False
        try:
            culprit = next(self._found, None)
            if culprit is not None:
                self.culprits.append(culprit)
                self._on_culprit()
            if self.stopped:
                status = (
                    "Stopped." if culprit is None or culprit.minimal else "Stopped; this is the best result so far."
                )
            elif culprit is None:
                status, exhausted = self._found.summary, True
        except Exception as error:  # Nobody is there to catch it on this thread.
            self.error, status = error, one_line(error)
        finally:
            with self._lock:
                self.status, self.exhausted = status, exhausted
                self._idle.set()
                self._on_status()

    def _explain(self, culprit: Culprit, status: str) -> None:
        def poll() -> None:
            if self.stopping:
                raise Stopped

        try:
            culprit._explain(poll)
            self._on_culprit()
        except Stopped:
            status = "Stopped before the culprit was explained."
        except Exception as error:
            status = f"No explanation: {one_line(error)}"
        finally:
            with self._lock:
                self.status, self._give_up = status, None
                self._idle.set()
                self._on_status()
