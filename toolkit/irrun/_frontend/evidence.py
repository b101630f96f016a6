"""What is known of a program so far: a verdict for each op, the op to look at first, and all that in one sentence."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, Literal

from .._engine.evaluator import Check, Evaluator
from .._engine.executors import engine_for
from .._engine.records import Latest
from .._graph.checks import checks_itself
from .._graph.model import Node, location_and_code
from .._graph.program import Program, arguments_of
from .._graph.types import type_of
from .._judge.outcome import first_line
from .._support.errors import IrrunError
from .._support.text import count, one_line, shorten
from .._verbs.step.breakpoints import Faults, faults_in
from .._views.drawing.marks import WORTH_A_VISIT, Marks, rank_of, spell
from .culprits import CulpritCard
from .rankings import RankingCard, RankingSheet
from .sheet import Sheet
from .subject import Subject
from .values import summarize

if TYPE_CHECKING:
    import pandas as pd

    from .._search.culprit import Culprit
    from .._verbs.compare.comparison import Comparison, Standing
    from .._verbs.numerics.precision import PrecisionRanking
    from .._verbs.numerics.quantized.ranking import QuantizationRanking

_STAGES = {
    "convert": "cannot convert",
    "compile": "cannot compile",
    "load": "cannot load",
    "run": "fails to run",
    "crash": "crashes on",
    "timeout": "times out on",
    "mismatch": "gives wrong results for",
}
_MOST_OPS = 3

_MOST_TYPES = 5


@dataclass(frozen=True)
class Survey:
    """One run of a program that has nothing to be compared with: what each op gave, and how far the engine got.

    `verdicts` and `seconds` go by name. `error` says why the engine stopped, if it did.
    """

    verdicts: dict[str, str]
    seconds: dict[str, float]
    summary: str
    error: str
    rows: list[list[str]]

    @cached_property
    def table(self) -> pd.DataFrame:
        """A row for each op of the entry function."""
        import pandas as pd

        return pd.DataFrame(self.rows, columns=["name", "op", "type", "verdict", "values", "module", "source"])


def survey(program: Program) -> Survey:
    seconds: dict[str, float] = {}
    results: dict[Node, tuple[str, str]] = {}
    verdicts: dict[str, str] = {}
    evaluator, latest, error = None, Latest(), ""
    try:
        evaluator = Evaluator(program, engine_for(program), latest.keep)
        for step in map(latest.attached_to, evaluator.steps(arguments_of(program))):
            results[step.node] = _result(step.outputs)
            for each in step.walk():
                seconds[each.name] = seconds.get(each.name, 0.0) + each.seconds
            verdicts.update((each.name, "delegated") for each in step.walk() if each.delegated)
            if step.checks:
                verdicts[step.name] = _verdict(step.checks)
    except IrrunError as failure:
        error = one_line(failure)
    checks = evaluator.checks if evaluator else []
    verdicts.update((check.node.name, _verdict([check])) for check in sorted(checks, key=lambda c: not c.passed))
    if error and evaluator and evaluator.unfinished:
        stopped = [step.node for step in evaluator.unfinished.walk() if not step.finished]
        verdicts.update((node.name, "stops here") for node in stopped)

    marks = Marks(verdicts, frozenset())
    rows = [_row(node, marks.of(node), results.get(node)) for node in program.nodes]
    summary = f"The engine ran {len(results):,} of {count(len(program.nodes), 'op')}"
    if checks:
        summary += f"; {sum(check.passed for check in checks):,} of {count(len(checks), 'check')} passed"
    return Survey(verdicts, seconds, f"{summary}.", error, rows)


def _verdict(checks: Sequence[Check]) -> str:
    return "check passed" if all(check.passed for check in checks) else "check failed"


def _result(outputs: Sequence[Any]) -> tuple[str, str]:
    if not outputs:
        return "", ""
    summary = summarize(outputs[0])
    values = "; ".join(filter(None, (summary.get("warning"), summary.get("range", summary["first"]))))
    return _types([type_of(output) for output in outputs[:_MOST_TYPES]]), values


def _types(types: Sequence[Any]) -> str:
    return shorten(", ".join(map(str, types)), 80)


def _row(node: Node, mark: str, result: tuple[str, str] | None) -> list[str]:
    types, values = result or (_types([value.type for value in node.outputs[:_MOST_TYPES]]), "")
    source = shorten(location_and_code(node.origin), 120)
    return [node.name, node.op, types, mark, values, node.origin.module, source]


@dataclass(frozen=True)
class Finding:
    """The sentence is `before`, `subject` and `after`. The subject is about the op `name`, and `detail` is evidence."""

    tone: Literal["culprit", "fault", "doubt", "good", "plain"]
    before: str
    subject: str = ""
    after: str = ""
    detail: str = ""
    name: str | None = None

    def __str__(self) -> str:
        return f"{self.before}{self.subject}{self.after} {self.detail}".strip()


@dataclass(frozen=True, eq=False)
class Evidence:
    """A comparison, a ranking by precision, or else one run on the engine. `verdicts` go by name.

    `unjudged` says why there is no comparison, if one was tried.
    """

    comparison: Comparison | None = None
    survey: Survey | None = None
    verdicts: Mapping[str, str] = field(default_factory=dict)
    unjudged: str = ""
    ranking: RankingCard | None = None

    @classmethod
    def of_comparison(cls, comparison: Comparison) -> Evidence:
        verdicts: dict[str, str] = {}
        for table in (comparison.expanded, comparison.table):
            for name, verdict in zip(table["name"], table["verdict"], strict=True):
                verdicts[name] = min(verdict, verdicts.get(name, verdict), key=rank_of)  # A function has many callers.
        node = comparison.first_mismatch
        if node is not None and verdicts.get(node.name) not in WORTH_A_VISIT:  # The table lists the loop that holds it.
            verdicts[node.name] = "at fault"
        return cls(comparison, verdicts=verdicts)

    @classmethod
    def of_run(cls, program: Program, unjudged: str = "") -> Evidence:
        """Run the program on the engine. Whatever goes wrong is part of the evidence."""
        try:
            run = survey(program)
        except Exception as error:
            return cls(unjudged=unjudged or f"The engine failed: {one_line(error)}")
        return cls(None, run, run.verdicts, unjudged)

    @property
    def source(self) -> Comparison | RankingCard | Survey | None:
        """Whichever of the three there is. Each has a `table`."""
        return (self.ranking or self.survey) if self.comparison is None else self.comparison

    def sheet(self) -> Sheet | None:
        """A new one of that table."""
        if (source := self.source) is None:
            return None
        return RankingSheet(source.table) if self.ranking else Sheet(source.table)

    @property
    def summary(self) -> str:
        if self.comparison is not None:
            return self.comparison.summary
        if self.ranking is not None:
            return str(_of_ranking(self.ranking.ranking))
        return f"{self.survey.summary} {self.survey.error}".strip() if self.survey else ""

    @property
    def errors(self) -> dict[str, float]:
        """What each op adds by itself."""
        rows = () if self.comparison is None else self.comparison.table[["name", "error"]].dropna().to_numpy()
        return dict(map(tuple, rows))

    @property
    def seconds(self) -> Mapping[str, float]:
        """Each op's time on the engine. Only a run has them."""
        return self.survey.seconds if self.survey else {}

    @property
    def faults(self) -> list[str]:
        """The names of the ops whose verdict is bad."""
        return [name for name, verdict in self.verdicts.items() if verdict in WORTH_A_VISIT]

    def verdict_on(self, name: str | None) -> dict[str, Any] | None:
        verdict = self.verdicts.get(name or "")
        return {"text": spell(verdict), "bad": verdict in WORTH_A_VISIT} if verdict else None

    def marks(self, blamed: Iterable[str]) -> Marks:
        """For an `Explorer`. `blamed` names the culprits' ops."""
        return Marks(self.verdicts, frozenset(blamed))

    def mismatches(self, program: Program) -> Faults:
        """What a breakpoint on a mismatch stops at."""
        if self.comparison is not None:
            return faults_in(self.comparison)
        if checks_itself(program):
            return {}
        cause = self.unjudged or "Open the debugger with a backend to compare with."
        raise IrrunError(f"The breakpoint on a mismatch has no comparison to go by. {cause}")

    def without_values(self) -> Evidence:
        """The verdicts alone, so that the intermediates can be freed."""
        if self.comparison is None:
            return self
        from .._verbs.compare.comparison import without_values

        return replace(self, comparison=without_values(self.comparison))

    def first_trouble(self, subject: Subject) -> Node | None:
        """The op to open on. Not a call that is only marked for what happens in it."""
        if self.comparison is not None and (node := self.comparison.first_mismatch):
            return node
        if self.ranking is not None:
            return self.ranking.ranking.worst
        marked = [node for node in subject.nodes if node.problems or self.verdicts.get(node.name) in WORTH_A_VISIT]
        names = {node.name for node in marked}
        for node in marked:
            if node.problems or not any(inner.name in names for region in node.regions for inner in region.nodes):
                return node
        return None

    def finding(self, subject: Subject, culprits: Sequence[Culprit], *, searching: bool) -> Finding:
        """The surest news, in a sentence. A culprit was confirmed on the untouched program, and a verdict was not."""
        if culprits:
            return _of_culprit(subject, culprits[0], len(culprits) - 1)
        if self.ranking is not None:
            return _of_ranking(self.ranking.ranking)
        comparison, run = self.comparison, self.survey
        if comparison is not None and _standing(comparison).failed:
            return _of_mismatch(comparison)
        if node := self.first_trouble(subject):
            if node.problems:
                return _about(node, "", " is invalid", node.problems[0])
            if self.verdicts[node.name] == "check failed":
                return _about(node, "", " fails", run.summary if run else "")
            return _about(node, "The engine stops at ", "", run.error if run else "")
        if self.unjudged:
            return Finding("doubt", self.unjudged)
        if comparison is not None:
            return _of_agreement(comparison, searching and subject.backend is not None)
        if run is not None:
            checked = "check passed" in run.verdicts.values()
            return Finding("doubt" if run.error else "good" if checked else "plain", run.summary, detail=run.error)
        program = subject.program
        assert program is not None
        return Finding("plain", f"{program.entry.name}: {count(len(subject.nodes), 'op')} of {program.format}.")


def _standing(comparison: Comparison) -> Standing:
    from .._verbs.compare.comparison import standing_of  # It loads pandas.

    return standing_of(comparison)


def _about(node: Node, before: str, after: str, detail: str) -> Finding:
    return Finding("fault", before, node.op, f"{_place(node)}{after}.", _line(detail), node.name)


def _of_culprit(subject: Subject, culprit: Culprit, others: int) -> Finding:
    card = CulpritCard(culprit)
    ops = culprit.ops if card.blamed else []
    node = next((each for each in card.blamed if each.op in ops), None)
    what = " + ".join(ops) if len(ops) <= _MOST_OPS else f"{len(ops):,} ops that end in {ops[-1]}"
    what = what or card.source or "a program with no op"
    doubt = "" if culprit.confirmed else " Not confirmed." if card.is_finished else " It may not be minimal."
    more = f" There {'is' if others == 1 else 'are'} {count(others, 'more culprit')}." * bool(others)
    before = f"{culprit.backend.name} {_STAGES.get(culprit.outcome.stage, 'fails on')} "
    after = f"{_place(node) if node and len(ops) == 1 else ''}.{doubt}{more}"
    shown = node and subject.counterparts.of(node)
    return Finding("culprit", before, what, after, first_line(culprit.outcome), shown.name if shown else None)


def _of_ranking(ranking: QuantizationRanking | PrecisionRanking) -> Finding:
    """Its summary's first sentence, with the worst op named briefly, and then the rest."""
    tone: Literal["plain", "fault"] = "plain" if ranking.ok else "fault"
    if ranking.worst is None:
        return Finding(tone, ranking.summary)
    before, _, rest = ranking.summary.partition(ranking.worst.describe())
    after, stop, detail = rest.partition(". ")
    return Finding(
        tone, before, ranking.worst.op, _place(ranking.worst) + after + stop.strip(), detail, ranking.worst.name
    )


def _of_mismatch(comparison: Comparison) -> Finding:
    standing = _standing(comparison)
    node, sides = comparison.first_mismatch, _capital(standing.sides)
    if node is None:
        return Finding("fault", f"{sides}: ", detail=_line(standing.failure or comparison.summary))
    return _about(node, f"{sides}: ", " is at fault", standing.note)


def _of_agreement(comparison: Comparison, searching: bool) -> Finding:
    """The finding where no op is at fault, which is not the same as every op checked."""
    standing = _standing(comparison)
    sides = _capital(standing.sides)
    if standing.unknown:
        return Finding("doubt", f"{sides}: not known whether it is right.", detail=_line(standing.unknown))
    verdicts = Counter(comparison.table["verdict"])
    checked = verdicts["agrees"] + verdicts["rounding"]
    detail = ", ".join(
        f"{number:,} {'agree' if verdict == 'agrees' else verdict}" for verdict, number in verdicts.most_common()
    )
    if searching:
        return Finding("plain", f"{sides}: no op is at fault so far.", detail=f"{detail}.")
    sentence = f"{sides}: no op is at fault."
    return Finding("good" if checked else "doubt", sentence, detail=detail and f"{detail}.")


def _place(node: Node) -> str:
    origin = node.origin
    module = f" in {shorten(origin.module, 60)}" if origin.module else ""
    return module + (f" at {origin.location}" if origin.location else "" if module else f" ({shorten(node.name, 60)})")


def _line(text: str) -> str:
    return shorten(text.strip().partition("\n")[0], 400)


def _capital(text: str) -> str:
    """Start a sentence. A backend's name keeps its case."""
    return f"T{text[1:]}" if text.startswith("the ") else text
