"""From the results of a run to its `Outcome`: right, wrong or not known, and what that covers."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from .._engine.evaluator import Check, Evaluator, Path
from .._engine.executors import engine_for
from .._engine.witness import Lenient
from .._formats.source import listed
from .._graph.analysis import Dependencies
from .._graph.checks import checks_inlined, checks_itself, is_check
from .._graph.model import Node
from .._graph.program import Program, arguments_of
from .._graph.roles import with_inner
from .._support.text import count
from .effects import Effects, wrong_effects
from .failure import Failure
from .outcome import Outcome, failed, failed_checks, noted, unknown
from .reference import Judgement, Reference, Watch
from .tolerance import Tolerance

_MOST_LISTED = 6
_EXCUSES = {
    "choice": "Where there are random numbers or several right results, its own were followed: {}.",
    "tie": "Rounding let a tie fall the other way in {}.",
    "step": "It differs in {}, by no more than follows from quantized values that round a step the other way.",
    "nearer": "It differs from {reference} in {}, but is nearer to a run in float64.",
    "noise": "It differs from {reference} in {}, but is about as near to a run in float64.",
}


@dataclass(frozen=True)
class Verdict:
    """Judges the results that the backend `name` gave.

    `program` is as the user has it, with its checks, and `reference` is for what the backend was given.
    `watch` gives the values of a second run with all of them exposed, if there can be one. `unseen` are sentences on
    the results that this backend does not give.
    """

    program: Program
    reference: Reference
    name: str
    tolerance: Tolerance
    narrows: bool
    watch: Watch
    unseen: Sequence[str] = ()

    def on(self, results: Sequence[Any], effects: Effects) -> Outcome:
        reference = self.reference
        if len(results) != len(reference.expected):
            if reference.failed:
                return unknown(f"{self.name} ran the program. {not_compared(reference, 'Its results')}")
            actual = len(results) - len(reference.state)
            return failed(Failure("mismatch", "count"), f"expected {reference.output_count} output(s), actual {actual}")
        found = reference.judge(results, self.tolerance, self.narrows, self.watch)
        wrong = (*found.wrong, *wrong_effects(effects, results, reference))
        unjudged = reference.unknown | {each.position for each in found.open}
        if wrong:
            outcome = failed(Failure.of_wrong(*wrong))
        else:
            outcome, unjudged = self._without_wrong(found, results, unjudged)
        doubted = {reference.result(position)[0].name for position in (*unjudged, *(each.position for each in wrong))}
        return replace(
            outcome,
            covered=tuple(self._compared(effects, unjudged)),
            _right=frozenset(value.name for value in reference.values) - doubted,
            # A result that was left open gets None: no other backend can vouch for it either.
            _unjudged={at: results[at] if at in reference.unknown else None for at in unjudged},
        )

    def _without_wrong(self, found: Judgement, results: Sequence[Any], unjudged: set[int]) -> tuple[Outcome, set[int]]:
        """The outcome where no result is seen to differ, and those that the program's own checks leave unjudged too."""
        reference, name, gaps = self.reference, self.name, list(self.unseen)
        if checks_itself(self.program):
            own = _own_checks(self.program, self._by_name(results))
            if own.failed:
                return self._failed_checks(own.failed), unjudged
            unjudged = {position for position in unjudged if reference.values[position].name not in own.passed}
            gaps += [
                f"Its own check {node.describe()} could not be put to {name}'s values." for node in own.untried[:1]
            ]
        if positions := unjudged & reference.unknown:
            gaps.insert(0, not_compared(reference, self._labels(positions)))
        if positions := unjudged - reference.unknown:
            gaps.append(f"{self._labels(positions)} could not be compared, {_why_open(reference, positions)}.")
        if gaps:
            rest = [f"The rest agrees with {reference.name}."] * (len(unjudged) < len(results))
            return unknown(" ".join([f"{name} ran the program.", *gaps, *rest])), unjudged
        right = "the program's own checks" if reference.unknown else reference.name
        sentences = [f"{name} agrees with {right}."]
        for excuse, sentence in _EXCUSES.items():
            if positions := {position for position, each in found.excuses.items() if each == excuse}:
                sentences.append(sentence.format(self._labels(positions), reference=reference.name))
        return Outcome("ok", " ".join(sentences)), unjudged

    def _failed_checks(self, checks: Sequence[Check]) -> Outcome:
        if self.reference.unknown:
            return failed_checks(checks)
        failing = {check.node.name for check in _own_checks(self.program, {}).failed}
        if all(check.node.name in failing for check in checks):
            return noted(failed_checks(checks), "It fails on irrun's engine too, so the check may be at fault.")
        return noted(
            failed_checks(checks), "The result is within rounding of irrun's engine, so the check may be too strict."
        )

    def _by_name(self, results: Sequence[Any]) -> dict[str, Any]:
        """The results by name, in the program's own dtypes where the backend narrows them."""
        reference = self.reference
        found = zip(reference.values, reference.expected, results, strict=True)
        return {
            value.name: actual.astype(ours.dtype) for value, ours, actual in found if reference.widths[value.name] == 1
        }

    def _compared(self, effects: Effects, unjudged: set[int]) -> Iterator[str]:
        reference = self.reference
        judged = sum(position not in unjudged for position in range(reference.output_count))
        share = f"{judged} of " * (judged < reference.output_count)
        yield f"{share}{count(reference.output_count, 'output')} against {reference.name}"
        if reference.state:
            yield f"the writes to {listed([value.name for value in reference.state], _MOST_LISTED)}"
        if effects.shared:
            yield "shared memory" + " and strides" * bool(effects.strides)
        if checks_itself(self.program):
            yield "the program's own checks"

    def _labels(self, positions: set[int]) -> str:
        return listed([self.reference.label(position) for position in sorted(positions)], _MOST_LISTED)


def not_compared(reference: Reference, what: str) -> str:
    node, cause = next(iter(reference.failed.items()))
    return f"{what} could not be compared, since {reference.name} cannot run {node.name} ({node.op}): {cause}"


def _why_open(reference: Reference, positions: set[int]) -> str:
    if positions & reference.random:
        return "as it hangs on random numbers"
    return "as it hangs on an op that leaves its result open"


@dataclass(frozen=True)
class _OwnChecks:
    """What a program's own checks made of a backend's results.

    `passed` names the values that a check has found right. `untried` are checks that a backend cannot be put to.
    """

    failed: list[Check]
    passed: set[str]
    untried: list[Node]


def _own_checks(program: Program, results: Mapping[str, Any]) -> _OwnChecks:
    """Run the program on the engine, with `results`, by name, in place of the engine's own."""
    program = checks_inlined(program)
    overrides: dict[Path, dict[str, Any]] = defaultdict(dict)
    for name in results.keys() & program.entry.producers.keys():
        overrides[(program.entry.producers[name],)][name] = results[name]
    engine = Lenient(engine_for(program))
    evaluator = Evaluator(program, engine, record=False, overrides=dict(overrides))
    evaluator.run(arguments_of(program))
    failing = (position for position, node in enumerate(program.nodes) if node in engine.failed)
    unknown = Dependencies(program.entry).tainted_from(positions=failing).keys() - results.keys()
    tried = {
        node
        for node in program.nodes
        if is_check(node) and node not in engine.failed and unknown.isdisjoint(value.name for value in node.inputs)
    }
    verdicts = [check for check in evaluator.checks if check.node in tried]
    return _OwnChecks(
        [check for check in verdicts if not check.passed],
        {value.name for check in verdicts if check.passed for value in check.node.inputs},
        [each for node in program.nodes for each in with_inner(node) if is_check(each) and each not in tried],
    )
