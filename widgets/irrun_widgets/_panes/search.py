"""The search for a culprit, and what it found."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from irrun import IrrunError
from irrun._draw.text import count
from irrun._markdown import spans

from .._pane import Pane, call
from .._search import BackgroundSearch
from .._stepping import describe
from .._text import one_line
from .._workspace import Workspace

if TYPE_CHECKING:
    from irrun import Culprit, Explanation

_MOST_OPS = 12


class SearchPane(Pane):
    kind, title = "search", "Culprit"

    def __init__(self, workspace: Workspace) -> None:
        super().__init__(workspace)
        search = self._search = workspace.service(BackgroundSearch)
        self.follow("search", lambda: self.push(progress=search_pane(search), busy=search.running))
        self.follow("culprits", self._show_culprits)

    @call()
    def find(self) -> None:
        self._search.start()

    @call()
    def stop(self) -> None:
        self._search.stop()

    @call()
    def explain(self, index: int) -> None:
        self._search.explain(self.workspace.culprits[index])

    @call()
    def select(self, position: int) -> None:
        self.workspace.select(self.workspace.nodes[position].name, by=self)

    def static_html(self, *, whole: bool = False) -> str:
        return "".join(culprit._repr_html_() for culprit in self.workspace.culprits)

    def _show_culprits(self) -> None:
        self.push(findings=[culprit_pane(culprit, self.workspace.positions) for culprit in self.workspace.culprits])


def search_pane(search: BackgroundSearch) -> dict[str, Any]:
    if not search.possible:
        button = {"label": "Find culprit", "action": "find", "disabled": True, "hidden": True}
    elif search.running:
        button = {"label": "Stop", "action": "stop", "disabled": search.stopping}
    else:
        label = "Search again" if search.starts_over else "Find next culprit" if search.culprits else "Find culprit"
        button = {"label": label, "action": "find", "disabled": search.exhausted}
    return {"button": button, "status": search.status, "running": search.running, "failed": search.error is not None}


def culprit_pane(culprit: Culprit, positions: Mapping[str, int]) -> dict[str, Any]:
    facts = [
        "confirmed in a fresh process" if culprit.confirmed else "not confirmed",
        *([] if culprit.minimal else ["may not be minimal"]),
        count(culprit.attempts, "attempt"),
        culprit.note,
    ]
    try:
        code = culprit.code
    except IrrunError as error:
        code = f"# {one_line(error)}"
    return {
        "backend": culprit.backend.name,
        "stage": culprit.outcome.stage,
        "message": culprit.outcome.message,
        "facts": " · ".join(filter(None, facts)),
        "ops": [{**describe(node), "position": positions.get(node.name)} for node in culprit.nodes[:_MOST_OPS]],
        "more": max(len(culprit.nodes) - _MOST_OPS, 0),
        "code": code,
        "explanation": None if culprit._explanation is None else _explanation_pane(culprit._explanation),
    }


def _explanation_pane(explanation: Explanation) -> dict[str, Any]:
    """Each sentence is plain text and code, by turns."""
    return {"sentences": list(map(spans, explanation.splitlines())), "lowered": explanation._drawing}
