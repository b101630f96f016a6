"""The search for a culprit: each attempt, the smallest program so far, and what was found."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from irrun._frontend import CulpritCard, Redactor, escape

from .._pane import Pane, call
from .._saving import save_into
from .._search import BackgroundSearch
from .._static import image
from .._workspace import Workspace

if TYPE_CHECKING:
    from irrun import Attempt

_MOST_ATTEMPTS = 500  # The latest.


class SearchPane(Pane):
    """Listeners run on the search's thread, so they draw nothing: the browser asks for a picture when it has time."""

    kind, title = "search", "Culprit"

    def __init__(self, workspace: Workspace) -> None:
        super().__init__(workspace)
        self._background = workspace.service(BackgroundSearch)
        self.push(choices=workspace.subject.backends if workspace.subject.backend is None else [])
        self.follow("culprits", self._show_culprits)
        self.follow("search culprits", self._show_progress)

    @call()
    def find(self) -> None:
        self._background.start()

    @call()
    def stop(self) -> None:
        self._background.stop()

    @call()
    def choose(self, backend: str) -> None:
        self._background.choose(backend)

    @call()
    def explain(self, index: int) -> None:
        for culprit in self.workspace.culprits[index : index + 1]:  # Another view may have started over.
            self._background.explain(culprit)

    @call()
    def work_around(self) -> None:
        """Show the work-around, and start on it unless there is one."""
        if not self._background.has_work_around(settings=self.workspace.work_around.settings):
            self._background.work_around()
        self.workspace.show("workaround")

    @call(lane="search picture", latest=True)
    def picture(self, index: int | None) -> dict[str, Any]:
        """The drawing of a culprit, or for None of the best so far."""
        culprits = self.workspace.culprits
        culprit = next(iter(culprits[-1:] if index is None else culprits[index:]), None)
        return self._background.search.picture(culprit, live=index is None and self._background.running)

    @call(lane="search files")
    def texts(self, index: int) -> dict[str, str] | None:
        return next((CulpritCard(culprit).texts() for culprit in self.workspace.culprits[index:]), None)

    @call(lane="search files")
    def save(self, index: int, folder: str) -> dict[str, Any]:
        """Save into a folder on the kernel's machine. Files that belong to anything else are never replaced."""

        def write(name: str) -> str:
            saved = (culprit := self.workspace.culprits[index]).save(name)
            text = f"{CulpritCard(culprit).disclosure} Saved repro.py, report.md and the program in {saved.absolute()}"
            return text.strip()

        return save_into(folder, write)

    def static_html(self, *, whole: bool = False) -> str:
        unfinished = "The search was still running. With --wait or wait=True, its finding is saved here."
        status = unfinished if self._background.running else self._background.search.status
        parts = [f"<p>{escape(status)}</p>"] * bool(status)
        for culprit in self.workspace.culprits:
            card = CulpritCard(culprit)
            parts += [culprit._repr_html_(), image(card.svg(), "The reduced graph")]
            if whole:
                parts.append(f"<details><summary>Reproducer</summary>{Redactor.verbatim(card.shared_script)}</details>")
        return "".join(parts)

    def _show_progress(self) -> None:
        background, search, culprits = self._background, self._background.search, self.workspace.culprits
        history, working_around = search.history, self.workspace.work_around.running
        if background.running:
            button = {"label": "Stop", "action": "stop", "disabled": search.stopped}
        else:
            label = "Find next culprit" if search.culprits else "Find culprit"
            label = "Search again" if search.starts_over else label
            disabled = search.exhausted or not search.possible or working_around
            button = {"label": label, "action": "find", "disabled": disabled}
        progress = {
            "button": button,
            "status": search.status,
            "running": background.running,
            "working_around": working_around,
            "failed": search.error is not None,
            "backend": search.backend_name,
            "round": search.round,
            "explaining": next((at for at, each in enumerate(culprits) if each is background.explaining), None),
            "unexplained": [background.unexplained.get(culprit, "") for culprit in culprits],
        }
        first = max(0, len(history) - _MOST_ATTEMPTS)
        attempts = [_attempt(number, each) for number, each in enumerate(history[first:], first + 1)]
        self.push(progress=progress, attempts=attempts, busy=background.running or background.explaining is not None)

    def _show_culprits(self) -> None:
        culprits = self.workspace.culprits
        cards = [CulpritCard(culprit).described(self.workspace.subject) for culprit in culprits]
        self.push(findings=cards, badge=str(len(culprits) or ""))


def _attempt(number: int, attempt: Attempt) -> list[Any]:
    message = "" if attempt.stage == "ok" else attempt.message[:160]
    return [number, attempt.ops, attempt.stage, attempt.kind, attempt.kept, round(attempt.seconds, 2), message]
