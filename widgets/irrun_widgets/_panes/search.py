"""The search for a culprit: each attempt, the smallest program so far, and what was found."""

from __future__ import annotations

import itertools
import os
import re
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from irrun import IrrunError
from irrun._compilers.backend import backends_for
from irrun._graph.roles import essential_nodes
from irrun._search import report
from irrun._support.markdown import spans
from irrun._support.text import count, escape, shorten
from irrun._views.drawing import draw

from .._pane import Pane, call
from .._search import BackgroundSearch
from .._static import VERBATIM, image
from .._text import one_line
from .._workspace import Workspace

if TYPE_CHECKING:
    from irrun import Culprit, Node, Program
    from irrun._search.progress import Attempt

_MOST_OPS = 12
_MOST_ATTEMPTS = 500  # The latest.
_LONGEST_MESSAGE = 20_000
_BOXES = 16


class SearchPane(Pane):
    """Listeners run on the search's thread, so they draw nothing: the browser asks for a picture when it has time."""

    kind, title = "search", "Culprit"

    def __init__(self, workspace: Workspace) -> None:
        super().__init__(workspace)
        self._search = workspace.service(BackgroundSearch)
        self.push(choices=backends_for(workspace.program.format) if workspace.backend is None else [])
        self.follow("culprits", self._show_culprits)
        self.follow("search culprits", self._show_progress)

    @call()
    def find(self) -> None:
        self._search.start()

    @call()
    def stop(self) -> None:
        self._search.stop()

    @call()
    def choose(self, backend: str) -> None:
        self._search.choose(backend)

    @call()
    def explain(self, index: int) -> None:
        for culprit in self.workspace.culprits[index : index + 1]:  # Another view may have started over.
            self._search.explain(culprit)

    @call()
    def select(self, position: int) -> None:
        self.workspace.select(self.workspace.nodes[position].name)

    @call(lane="search picture", latest=True)
    def picture(self, index: int | None) -> dict[str, Any]:
        """Of a culprit, or for None of the best so far. `places` gives each op's position in the whole program."""
        culprits = self.workspace.culprits
        culprit = next(iter(culprits[-1:] if index is None else culprits[index:]), None)
        best = self._search.best if index is None and self._search.running else None
        program = best or (culprit.program if culprit else self.workspace.program)
        what = "Smallest so far" if best or (culprit and not culprit._finished) else "Reduced" if culprit else "Whole"
        return {
            "svg": _drawn(program, None if best else culprit),
            "places": self._places(program),
            "caption": f"{what}: {count(len(essential_nodes(program)), 'op')}",
        }

    @call(lane="search files")
    def texts(self, index: int) -> dict[str, str] | None:
        if not (culprit := next(iter(self.workspace.culprits[index:]), None)):
            return None
        return {
            "code": _or_why(lambda: culprit.code),
            "report": _or_why(lambda: report.markdown(culprit, culprit._reproducer, culprit._explanation)),
            "private": _private(culprit),
            "folder": _free_folder(culprit),
            "lowered": "" if culprit._explanation is None else culprit._explanation._drawing,
        }

    @call(lane="search files")
    def save(self, index: int, folder: str) -> dict[str, Any]:
        """Into a folder on the kernel's machine. Files that belong to anything else are never replaced."""
        if not folder.strip():
            return {"saved": False, "text": "Name a folder to save into."}
        try:
            saved = (culprit := self.workspace.culprits[index]).save(folder.strip())
        except (IrrunError, ValueError, RuntimeError) as error:  # The latter two are pathlib's, for a bad name.
            return {"saved": False, "text": one_line(error).replace(", or pass overwrite=True", "")}
        text = f"{_private(culprit)} Saved repro.py, report.md and the program in {saved.absolute()}"
        return {"saved": True, "text": text.strip()}

    def static_html(self, *, whole: bool = False) -> str:
        unfinished = "The search was still running. With --wait or wait=True, its finding is saved here."
        status = unfinished if self._search.running else self._search.status
        parts = [f"<p>{escape(status)}</p>"] * bool(status)
        for culprit in self.workspace.culprits:
            parts += [culprit._repr_html_(), image(_drawn(culprit.program, culprit), "The reduced graph")]
            if whole:
                parts.append(
                    f"<details><summary>Reproducer</summary>{VERBATIM}{escape(_script_of(culprit))}</pre></details>"
                )
        return "".join(parts)

    def _places(self, program: Program) -> list[int | None]:
        whole = self.workspace
        places = [(node, whole.positions.get(node.name)) for node in program.entry.walk()]
        return [at if at is not None and whole.nodes[at].op == node.op else None for node, at in places]

    def _show_progress(self) -> None:
        search, culprits = self._search, self.workspace.culprits
        history = search.history
        if search.running:
            button = {"label": "Stop", "action": "stop", "disabled": search.stopped}
        else:
            label = "Find next culprit" if search.culprits else "Find culprit"
            label = "Search again" if search.starts_over else label
            button = {"label": label, "action": "find", "disabled": search.exhausted or not search.possible}
        progress = {
            "button": button,
            "status": search.status,
            "running": search.running,
            "failed": search.error is not None,
            "backend": _name(search.backend, self.workspace.program) if search.possible else "",
            "round": search.round,
            "explaining": next((at for at, each in enumerate(culprits) if each is search.explaining), None),
            "unexplained": [search.unexplained.get(culprit, "") for culprit in culprits],
        }
        first = max(0, len(history) - _MOST_ATTEMPTS)
        attempts = [_attempt(number, each) for number, each in enumerate(history[first:], first + 1)]
        self.push(progress=progress, attempts=attempts, busy=search.running or search.explaining is not None)

    def _show_culprits(self) -> None:
        culprits = self.workspace.culprits
        self.push(findings=[self._card(culprit) for culprit in culprits], badge=str(len(culprits) or ""))

    def _card(self, culprit: Culprit) -> dict[str, Any]:
        facts = [
            "confirmed in a fresh process" if culprit.confirmed else "not confirmed",
            *([] if culprit.minimal else ["may not be minimal"]),
            count(culprit.attempts - culprit.repeats, "candidate"),
            count(culprit.repeats, "repeat"),
        ]
        explanation = culprit._explanation
        return {
            "key": id(culprit),
            "private": _private(culprit),
            "made": culprit._made is not None,
            "backend": culprit.backend.name,
            "stage": culprit.outcome.stage,
            "finished": culprit._finished,
            "message": culprit.outcome.message.strip()[:_LONGEST_MESSAGE],
            "facts": " · ".join(facts),
            "note": culprit.note,
            "ops": [self._op(node) for node in culprit.nodes[:_MOST_OPS]],
            "more": max(len(culprit.nodes) - _MOST_OPS, 0),
            # Each sentence is plain text and code, by turns.
            "explanation": None if explanation is None else list(map(spans, explanation.splitlines())),
        }

    def _op(self, node: Node) -> dict[str, Any]:
        origin = node.origin
        return {
            "title": node.op,
            "name": " in ".join(filter(None, (node.name, origin._module_and_type))),
            "location": origin.location,
            "code": shorten(origin.code, 300),
            "position": self.workspace.positions.get(node.name),
        }


def _attempt(number: int, attempt: Attempt) -> list[Any]:
    message = "" if attempt.stage == "ok" else attempt.message[:160]
    return [number, attempt.ops, attempt.stage, attempt.kind, attempt.kept, round(attempt.seconds, 2), message]


def _name(backend: Any, program: Program) -> str:
    if backend is None:
        return backends_for(program.format)[0]
    return backend if isinstance(backend, str) else getattr(backend, "name", getattr(backend, "__name__", "a function"))


def _drawn(program: Program, culprit: Culprit | None) -> str:
    """A best result so far may be most of the model, and is no reason to mark or unfold all that."""
    blamed = [node.name for node in culprit.nodes] if culprit and culprit._finished else []
    return draw(program, culprit=blamed[:_BOXES], limit=_BOXES)


def _private(culprit: Culprit) -> str:
    """What the reproducer holds of the user's, once that is known."""
    return culprit._made.plain_disclosure if culprit._made else ""


def _script_of(culprit: Culprit) -> str:
    """For a page, on which nothing of the user's may hide in Base64."""
    if culprit._made is None:
        return "# The search was stopped before it had made a reproducer. culprit.save(folder) makes one."
    if not culprit._made.is_clean or culprit._made.values.parts.remains or culprit._made.script.names_directories:
        return f"# Left out. {culprit._made.plain_disclosure} culprit.save(folder) writes it."
    return culprit.code


def _or_why(make: Callable[[], str]) -> str:
    try:
        return make()
    except IrrunError as error:
        return f"# {one_line(error)}"


def _free_folder(culprit: Culprit) -> str:
    stem = re.sub(r"[^\w.-]+", "-", "-".join(["culprit", *culprit.ops[:1]]))[:60]
    names = (stem + f"-{number}" * (number > 1) for number in itertools.count(1))
    return next(name for name in names if not os.path.lexists(name))
