"""The pane that holds all others: a header with the finding, and docks with tabs."""

from __future__ import annotations

import difflib
from dataclasses import asdict

from irrun import IrrunError
from irrun._frontend import Finding, Subject, escape, one_line

from ._judge import Judge
from ._pane import Pane, call
from ._panes import DOCKS, WIDE, pane_class
from ._search import BackgroundSearch
from ._workspace import Workspace

_UNFINISHED = "The {} was still running. With --wait or wait=True, its finding is saved here."
_STATIC_ORDER = ("search", "workaround", "passes", "graph", "precision", "comparison")


class Frame(Pane):
    """With `only`, it holds that one pane, and of the header keeps what is under way and what went wrong."""

    kind, title = "workspace", "Debugger"

    def __init__(self, workspace: Workspace, only: str | None = None) -> None:
        fitting = [kind for kind in DOCKS if pane_class(kind).fits(workspace)]
        if only is not None and only not in fitting:
            raise _no_pane(only, fitting)
        super().__init__(workspace)
        self.panes = {kind: pane_class(kind)(workspace) for kind in ([only] if only else fitting)}
        tabs = [
            {"id": self.embed(pane), "title": pane.title, "dock": "main" if only else DOCKS[kind], "wide": kind in WIDE}
            for kind, pane in self.panes.items()
        ]
        self._requests, self._only = 0, only
        self.push(tabs=tabs, notes=[] if only else workspace.subject.notes)
        self.follow("shown", self._bring_forward)
        self.follow("error", lambda: self.push(error=workspace.error))
        if workspace.has_program:
            self._judge, self._search = workspace.service(Judge), workspace.service(BackgroundSearch)
            self._searching = self._search.running
            self.follow("comparison verdicts culprits", self._show_finding)
            self.follow("search", self._on_search)

    @classmethod
    def opened(cls, workspace: Workspace, only: str | None = None) -> Frame:
        """A frame whose background work has started."""
        frame = cls(workspace, only)
        if workspace.has_program:
            if workspace.subject.backend is not None and not workspace.culprits and "search" in frame.panes:
                frame._search.start()
            frame._judge.start()
        return frame

    @call()
    def judge(self, on: bool) -> None:
        (self._judge.start if on else self._judge.stop)()

    def finding(self) -> Finding:
        """What is known so far, in one sentence."""
        with (workspace := self.workspace).lock:
            workspace.require_program()
            searching = workspace.service(BackgroundSearch).running
            return workspace.evidence.finding(workspace.subject, workspace.culprits, searching=searching)

    def static_html(self, *, whole: bool = False) -> str:
        """The finding first, then what it rests on."""
        workspace, parts = self.workspace, []
        if workspace.has_program and not self._only:
            with workspace.lock:
                found = self.finding()
                running = ["search"] * self._search.running + ["comparison"] * bool(workspace.judging)
            notes = [*(_UNFINISHED.format(each) for each in running[:1]), *workspace.subject.notes]
            sentence = f"<b>{escape(found.before + found.subject + found.after)}</b> {escape(found.detail)}"
            parts += [f'<p class="irrun-summary">{sentence}</p>', *(f"<p>{escape(note)}</p>" for note in notes)]
        for kind in dict.fromkeys([*_STATIC_ORDER, *self.panes]):
            if kind in self.panes and (html := _static(self.panes[kind], whole)):
                heading = f"<h2>{escape(self.panes[kind].title)}</h2>" * whole
                parts.append(f'{heading}<div data-pane="{kind}">{html}</div>' if whole else html)
        return "".join(parts)

    def close(self) -> None:
        super().close()
        self.panes = {}
        vars(self).pop("_search", None)

    def _on_search(self) -> None:
        """Show the finding when the search starts or ends, but not at each of its attempts."""
        if self._searching != self._search.running:
            self._searching = self._search.running
            self._show_finding()

    def _show_finding(self) -> None:
        workspace, shown = self.workspace, None
        if not self._only:
            found = self.finding()
            shown = {**asdict(found), "position": workspace.positions.get(found.name or "")}
        searching = self._search.running and not self._only
        self.push(finding=shown, judging=workspace.judging, stopped=self._judge.stopped, searching=searching)

    def _bring_forward(self) -> None:
        if pane := self.panes.get(self.workspace.shown):
            self._requests += 1  # The user may have gone to another tab since the same was last asked for.
            self.push(front={"id": pane.id, "request": self._requests})


def _static(pane: Pane, whole: bool) -> str:
    try:
        return pane.static_html(whole=whole)
    except IrrunError as error:  # The other panes are still worth having.
        return f"<p>{escape(pane.title)}: {escape(one_line(error))}</p>"


def _no_pane(kind: object, fitting: list[str]) -> IrrunError:
    close = difflib.get_close_matches(str(kind), fitting, 1)
    advice = f"Did you mean {close[0]!r}?" if close else f"There {'are' if fitting[1:] else 'is'} {', '.join(fitting)}."
    return IrrunError(f"There is no pane {kind!r} for this source. {advice}")


class Opener(Pane):
    """A pane that opens a whole debugger inside itself. `_assets/opened.js` is its other half."""

    embeds = ("workspace",)

    def __init__(self, workspace: Workspace) -> None:
        super().__init__(workspace)
        self.push(opened=None)

    def open(self, title: str, subject: Subject) -> None:
        """Open a debugger in place of any other. It has its own workspace, and wants about 640 px of height."""
        self.back()
        self.push(opened={"id": self.embed(Frame.opened(Workspace(subject))), "title": title})

    @call(lane="open")
    def back(self) -> None:
        if opened := self.state["opened"]:
            self.push(opened=None)
            self.discard(opened["id"])
