"""A work-around: the progress of finding one, and then its changes, its code, and the ops before and after."""

from __future__ import annotations

from typing import Any

from irrun._frontend import WorkAroundCard, escape

from .._pane import Pane, call
from .._saving import save_into
from .._search import BackgroundSearch
from .._static import before_and_after
from .._workspace import Workspace

_STATIC_PLACES = 8  # In the shared file. A saved notebook has the first.


class WorkaroundPane(Pane):
    """Its tab is absent until a work-around has been asked for."""

    kind, title, shows = "workaround", "Work-around", ("program", "WorkAround")

    def __init__(self, workspace: Workspace) -> None:
        super().__init__(workspace)
        self._card: WorkAroundCard | None = None
        self.follow("work-around", self._show)

    @call()
    def start(self, settings: bool) -> None:
        self.workspace.service(BackgroundSearch).work_around(settings=settings)

    @call()
    def stop(self) -> None:
        self.workspace.service(BackgroundSearch).stop()

    @call(lane="work-around", latest=True)
    def pictures(self, place: int) -> list[dict[str, str]] | None:
        return card.pictures(place) if (card := self._card) else None

    @call(lane="work-around")
    def texts(self) -> dict[str, str] | None:
        return card.texts() if (card := self._card) else None

    @call(lane="work-around")
    def save(self, folder: str) -> dict[str, Any] | None:
        if (fixed := self.workspace.work_around.result) is None:
            return None
        return save_into(folder, lambda name: f"Saved in {fixed.save(name).absolute()}")

    def static_html(self, *, whole: bool = False) -> str:
        if (card := self._card) is None:
            status = self.workspace.work_around.status
            return f"<p>{escape(status)}</p>" if status else ""
        parts = [card.html()]
        for place in range(min(len(card.places), _STATIC_PLACES if whole else 1)):
            parts.append(before_and_after(*(side["svg"] for side in card.pictures(place))))
        return "".join(parts)

    def close(self) -> None:
        super().close()
        self._card = None

    def _show(self) -> None:
        job = self.workspace.work_around
        if job.result is None:
            self._card = None
        elif self._card is None or self._card.fixed is not job.result:
            self._card = WorkAroundCard(job.result)
        progress = {
            "status": job.status,
            "running": job.running,
            "failed": job.error is not None,
            "settings": job.settings,
            "has_setting": job.has_setting,
        }
        self.push(progress=progress, result=self._card and self._card.described())
        self.push(busy=job.running, absent=not job.status and job.result is None)
