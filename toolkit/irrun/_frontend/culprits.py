"""A search that gives one culprit at a time and can start over, and what there is to show of a culprit."""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from .._compilers.registry import has_backend, resolve
from .._graph.model import Node, module_and_type
from .._graph.program import Program
from .._graph.roles import essential_nodes
from .._search.explain.explanation import drawing_of
from .._support.errors import IrrunError
from .._support.files import free_name
from .._support.markdown import spans
from .._support.text import count, one_line, shorten
from .._views.drawing import draw

if TYPE_CHECKING:
    from .._search.culprit import Culprit
    from .._search.culprits import Culprits
    from .._search.progress import Attempt, Progress
    from .subject import Subject
    from .work_arounds import WorkAroundState

_MOST_OPS = 12
_LONGEST_MESSAGE = 20_000
_BOXES = 16


class Search:
    """`find_culprits` on a subject. `prepare` is quick, and `advance` blocks until the next culprit.

    `stop` and all reading may be done from any thread. `round` counts how often it has started from the beginning.
    """

    def __init__(self, subject: Subject) -> None:
        assert subject.program is not None
        self._subject, self._program = subject, subject.program
        self.backend = subject.backend
        self.possible = self.backend is not None or has_backend(self._program)
        self.culprits: list[Culprit] = [subject.result] if subject.kind == "Culprit" else []
        self.status = ""
        self.error: Exception | None = None
        self.stopped = self.exhausted = False
        self.round = 0
        self._found: Culprits | None = None
        self._has_other_backend = False

    @property
    def finished(self) -> int:
        """How many culprits are more than a best result so far."""
        return 0 if self._has_other_backend else sum(CulpritCard(each).is_finished for each in self.culprits)

    @property
    def starts_over(self) -> bool:
        """Whether it cannot go on: it was stopped, it failed, it has a new backend, or its culprit was another's."""
        is_adopted = self._found is None and bool(self.culprits)
        return self.stopped or self.error is not None or self._has_other_backend or is_adopted

    @property
    def history(self) -> list[Attempt]:
        return [] if (found := self._found) is None else found.history

    @property
    def backend_name(self) -> str:
        if self.backend is None:
            return self._subject.backends[0] if self.possible else ""
        if isinstance(self.backend, str):
            return self.backend
        return getattr(self.backend, "name", getattr(self.backend, "__name__", "a function"))

    def choose(self, backend: Any) -> None:
        """Use another backend from the next start on. What was found stays until then."""
        self.backend = resolve(backend, self._program)
        self._has_other_backend = self._found is not None
        self.possible, self.exhausted = True, False

    def prepare(self, on_progress: Callable[[], None]) -> bool:
        """Get ready to `advance`, and say whether that is from the beginning. `on_progress` tells of a new `status`."""
        from .._verbs.culprits import find_culprits

        def report(progress: Progress) -> None:
            if not self.stopped:
                self.status = str(progress)
                on_progress()

        is_new = self._found is None or self.starts_over
        if is_new:
            self._found = find_culprits(self._subject.workload, backend=self.backend, progress=report)
            self.culprits, self.round = [], self.round + 1
            self.error, self.stopped, self._has_other_backend = None, False, False
        self.status = "Starting the search…"
        return is_new

    def advance(self, on_culprit: Callable[[Culprit], None]) -> tuple[str, bool]:
        """Look for one more culprit. Return what `status` and `exhausted` should be once the search is at rest.

        It raises nothing, but keeps any `error`.
        """
        found = self._found
        assert found is not None
        try:
            if (culprit := next(found, None)) is not None:
                self.culprits.append(culprit)
                on_culprit(culprit)
                if not CulpritCard(culprit).is_finished and not self.stopped:
                    next(found, None)  # This was what could be saved from an error, which comes now.
        except Exception as error:
            self.error = error
            return one_line(error), False
        if self.stopped:
            is_partial = culprit is not None and not CulpritCard(culprit).is_finished
            return "Stopped; this is the best result so far." if is_partial else "Stopped.", False
        return (found.summary, True) if culprit is None else ("", False)

    def work_around(self, asked: WorkAroundState, report: Callable[[Progress], None]) -> WorkAroundState:
        """Block until there is a result, using the culprits so far if they are sound. Not while it advances."""
        from .._verbs.work_around.result import has_setting
        from .._verbs.work_around.verb import work_around

        if self._found is None or self.starts_over:
            workload = self._subject.workload
            fixed = work_around(workload, backend=self.backend, settings=asked.settings, progress=report)
        else:
            fixed = work_around(self._found, settings=asked.settings, progress=report)
        return replace(asked, result=fixed, status="", has_setting=has_setting(fixed))

    def stop(self) -> None:
        """Have `advance` hand over its best result so far, and end."""
        self.stopped, self.status = True, "Stopping…"
        if self._found is not None:
            self._found.stop()

    def release(self) -> None:
        """Let go of the workers and the culprits. Not while it advances."""
        found, self._found, self.culprits = self._found, None, []
        if found is not None:
            found.close()

    def picture(self, culprit: Culprit | None, *, live: bool) -> dict[str, Any]:
        """The drawing of a culprit, or else of the whole program; with `live`, of any smaller program so far.

        `places` gives each op's position in the whole program.
        """
        best = found.best if live and (found := self._found) is not None else None
        program = best or (culprit.program if culprit else self._program)
        what = (
            "Smallest so far"
            if best or (culprit and not CulpritCard(culprit).is_finished)
            else "Reduced"
            if culprit
            else "Whole"
        )
        places = [self._subject.counterparts.of(node) for node in program.entry.walk()]
        return {
            "svg": CulpritCard(culprit).svg() if culprit and not best else draw(program, limit=_BOXES),
            "places": [self._subject.positions[node.name] if node else None for node in places],
            "caption": f"{what}: {count(len(essential_nodes(program)), 'op')}",
        }


class CulpritCard:
    """A culprit in words and pictures. Only `explain` and `texts` may call the backend."""

    def __init__(self, culprit: Culprit) -> None:
        from .._search.culprit import reduction_of  # The search is not loaded until there is one.

        self._culprit, self._reduction = culprit, reduction_of(culprit)

    @property
    def original(self) -> Program:
        """The program that was searched."""
        return self._reduction.original

    @property
    def is_finished(self) -> bool:
        """Whether it is more than the best result so far."""
        return self._reduction.is_finished

    @property
    def blamed(self) -> Sequence[Node]:
        """Its ops, unless those are merely all the ops of a part of the source."""
        return self._culprit.nodes if self._reduction.is_located else ()

    @property
    def source(self) -> str:
        """The part of the source that it is, if no graph shows it."""
        return self._reduction.source

    @property
    def is_explained(self) -> bool:
        return self._reduction.explanation is not None

    @property
    def disclosure(self) -> str:
        """What the reproducer holds of the user's, once that is known."""
        return self._reduction.made.plain_disclosure if self._reduction.made else ""

    @property
    def shared_script(self) -> str:
        """The reproducer for a shared page, on which nothing of the user's may hide in Base64."""
        if (made := self._reduction.made) is None:
            return "# The search was stopped before it had made a reproducer. culprit.save(folder) makes one."
        if not made.is_shareable:
            return f"# Left out. {made.plain_disclosure} culprit.save(folder) writes it."
        return self._culprit.code

    def explain(self) -> None:
        self._culprit.explain()

    def release(self) -> None:
        """End the worker that `explain` left."""
        self._reduction.session.kill()

    def svg(self) -> str:
        """Its graph. A best result so far may be most of the model, and is no reason to mark or unfold all that."""
        blamed = [node.name for node in self.blamed] if self.is_finished else []
        return draw(self._culprit.program, culprit=blamed[:_BOXES], limit=_BOXES)

    def described(self, subject: Subject) -> dict[str, Any]:
        culprit = self._culprit
        facts = [
            "confirmed in a fresh process" if culprit.confirmed else "not confirmed",
            *([] if culprit.minimal else ["may not be minimal"]),
            count(culprit.attempts - culprit.repeats, "candidate"),
            count(culprit.repeats, "repeat"),
        ]
        explanation = self._reduction.explanation
        return {
            "key": id(culprit),
            "private": self.disclosure,
            "made": self._reduction.made is not None,
            "backend": culprit.backend.name,
            "stage": culprit.outcome.stage,
            "finished": self.is_finished,
            "message": culprit.outcome.message.strip()[:_LONGEST_MESSAGE],
            "facts": " · ".join(facts),
            "note": culprit.note,
            "ops": [_op(node, subject) for node in culprit.nodes[:_MOST_OPS]],
            "more": max(len(culprit.nodes) - _MOST_OPS, 0),
            # Each sentence is plain text and code, by turns.
            "explanation": None if explanation is None else list(map(spans, explanation.splitlines())),
        }

    def texts(self) -> dict[str, str]:
        """The reproducer, the report, the drawing of what it was lowered to, and a free name for its folder."""
        from .._search import report

        culprit = self._culprit
        stem = re.sub(r"[^\w.-]+", "-", "-".join(["culprit", *culprit.ops[:1]]))[:60]
        return {
            "code": _or_why(lambda: culprit.code),
            "report": _or_why(lambda: report.markdown(self._reduction)),
            "private": self.disclosure,
            "folder": free_name(stem),
            "lowered": "" if self._reduction.explanation is None else drawing_of(self._reduction.explanation),
        }


def _op(node: Node, subject: Subject) -> dict[str, Any]:
    origin, shown = node.origin, subject.counterparts.of(node)
    return {
        "title": node.op,
        "name": (" in the gradient of " if origin.backward else " in ").join(
            filter(None, (node.name, module_and_type(origin)))
        ),
        "location": origin.location,
        "code": shorten(origin.code, 300),
        "position": subject.positions[shown.name] if shown else None,
    }


def _or_why(make: Callable[[], str]) -> str:
    try:
        return make()
    except IrrunError as error:
        return f"# {one_line(error)}"
