"""Find a cure for one culprit: try each on the smallest program that shows it, and apply it at all its places."""

from __future__ import annotations

import textwrap
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import islice
from typing import TYPE_CHECKING

from ..._compilers.backend import Backend, compiler_of, switches_of, takes_option, tolerance_of, with_options
from ..._compilers.compiler import Switch
from ..._graph.counterparts import Counterparts
from ..._graph.model import Node, original_name
from ..._graph.program import Program, format_of
from ..._judge.outcome import Outcome, failure_of, first_line, merged
from ..._search.reduction import Reduction
from ..._search.scope import Candidate, Scope
from ..._support.errors import IrrunError
from ..._support.files import NoRoom
from ..._support.markdown import inline
from ..._support.text import one_line
from .cures import Change, Cure, Rewriter
from .subjects import Subject
from .verify import Against, Inputs, loosened, passes

if TYPE_CHECKING:
    from ..._search.in_source import SourceCulprit

_MOST_COMPILES = 24  # For one kind of place.
_MOST_WHOLE_COMPILES = 8
_LONGEST_QUOTE = 200

Place = tuple[Candidate, tuple[Node, ...]]


@dataclass
class Finding:
    """What came of a trial: a `switch`, or `changes` to the nodes of `program`.

    Unless it `is_cured`, they leave some place as it was; or, if `is_first_step`, failing in another way.
    """

    program: Program
    switch: Switch | None = None
    changes: list[Change] = field(default_factory=list)
    is_cured: bool = True
    is_first_step: bool = False
    tried: list[str] = field(default_factory=list)


class Trial:
    """`tell` is given a phrase before each compile."""

    def __init__(
        self, culprit: Reduction | SourceCulprit, subject: Subject, backend: Backend, tell: Callable[[str], None]
    ) -> None:
        self._culprit, self._subject, self._backend, self._tell = culprit, subject, backend, tell
        self._has_cuts = isinstance(culprit, Reduction) and _is_graph_of(culprit, subject.workload.program)
        self._finding = Finding(culprit.original if self._has_cuts else subject.workload.program)

    def run(self, *, settings: bool) -> Finding:
        finding = self._finding
        if settings and (switch := next(filter(self._is_cure, self._switches()), None)):
            return replace(finding, switch=switch)
        if not self._has_cuts and self._is_right_when_exported():
            return finding
        finding.is_cured, last = bool(self._groups), None
        for group in self._groups:
            if (cure := self._cure(group, last)) is None:
                finding.is_cured = False
                break
            last = cure
        finding.tried += self._rewriter.problems if self._groups else ()
        return finding

    # The places.

    @cached_property
    def _groups(self) -> list[list[Place]]:
        """Those that differ only in their values go together."""
        groups: dict[object, list[Place]] = {}
        for candidate, nodes in self._places():
            scope = candidate.scope
            if nodes:
                groups.setdefault((scope, *map(scope.signature, sorted(candidate.cut.keep))), []).append(
                    (candidate, nodes)
                )
        return list(groups.values())

    def _places(self) -> list[Place]:
        culprit = self._culprit
        if self._has_cuts and isinstance(culprit, Reduction):
            with culprit.session:
                return culprit.places.cuts()
        program = self._finding.program
        twins = set(map(Counterparts(program.nodes).of, culprit.nodes)) if culprit.is_located else set()
        scope, positions = Scope(program), [at for at, node in enumerate(program.nodes) if node in twins]
        cut = scope.closed(scope.whole.only(positions))
        return [(Candidate(scope, cut), tuple(program.nodes[at] for at in positions))]

    @cached_property
    def _rewriter(self) -> Rewriter:
        nodes = [node for group in self._groups for _, nodes in group for node in nodes]
        return Rewriter(self._groups[0][0][0].scope.root, nodes)

    def _inputs(self, place: Place) -> Inputs:
        """The search may have fixed the cut's sizes and dropped its strides, but a cure has to hold with them."""
        scope, watched = place[0].scope, self._culprit.session.watched
        cut = scope.closed(replace(place[0].cut, static=False, compact=False))
        return Inputs(scope.apply(cut, watched), watched)

    # Settings.

    def _switches(self) -> Iterator[Switch]:
        for switch in switches_of(self._backend, self._culprit.program):
            if all(takes_option(self._backend, name) for name in switch.options):
                yield switch

    def _is_cure(self, switch: Switch) -> bool:
        if not (self._has_cuts and self._groups):
            backend = with_options(self._backend, **switch.options)
            return self._works(switch.name, lambda: [self._subject.check(backend)])
        inputs = self._first_inputs
        return self._works(switch.name, lambda: self._on_cut(inputs.programs[0], inputs, switch=switch))

    @cached_property
    def _first_inputs(self) -> Inputs:
        return self._inputs(self._groups[0][0])

    def _is_right_when_exported(self) -> bool:
        """No graph shows the failure, so the graph may serve in place of the Python."""
        if isinstance(self._culprit, Reduction):
            return False
        return self._works("the exported graph in place of the model's Python", lambda: self._on_whole([]))

    # Rewrites.

    def _cure(self, group: Sequence[Place], likely: Cure | None) -> Cure | None:
        """Find one for the first place, and make its change at them all."""
        place, rewriter = group[0][1], self._rewriter
        inputs = self._first_inputs if group is self._groups[0] else self._inputs(group[0])
        self._first_step: tuple[Cure, Change] | None = None
        most = _MOST_COMPILES if self._has_cuts else _MOST_WHOLE_COMPILES
        for cure, change, changed in islice(self._equivalents(place, inputs, likely), most):
            if self._works(change.title, self._compile(cure, change, changed, inputs)):
                break
        else:
            if self._first_step is None:
                return None
            (cure, change), self._finding.is_first_step = self._first_step, True
        others = (rewriter.change(cure, nodes) for _, nodes in group[1:])
        self._finding.changes += [change, *(replace(each, is_identical=change.is_identical) for each in others if each)]
        return cure

    def _equivalents(
        self, place: Sequence[Node], inputs: Inputs, likely: Cure | None
    ) -> Iterator[tuple[Cure, Change, Program]]:
        """The cures that give the original's results with no compiler, each with its change and the changed cut."""
        cut, seen = inputs.programs[0], set[str]()
        for cure in self._candidates(place, likely):
            if (change := self._rewriter.change(cure, place)) is None:
                continue
            copies = {node.name: original_name(node.name) for node in cut.entry.walk()}
            names = {name: change.replacements[own] for name, own in copies.items() if own in change.replacements}
            try:
                changed = format_of(cut).spliced(cut, names)
                tolerance = loosened(tolerance_of(self._backend), is_lossy=change.rewrite.lossy)
                difference, is_identical = inputs.difference(changed, tolerance)
            except NoRoom:
                raise
            except IrrunError as error:
                difference, is_identical = one_line(error), False
            if difference:
                self._finding.tried.append(
                    f"With {change.title}, it differs even with no compiler: {_quoted(difference)}"
                )
            elif (outline := repr([(node.op, node.attrs) for node in changed.entry.walk()])) not in seen:
                seen.add(outline)
                yield cure, replace(change, is_identical=is_identical), changed

    def _candidates(self, place: Sequence[Node], likely: Cure | None) -> Iterator[Cure]:
        if likely is not None:
            yield likely
        compiler = compiler_of(self._backend)
        runs_python = format_of(self._finding.program).is_module and not compiler.lowered
        yield from (cure for cure in self._rewriter.cures(place, runs_python=runs_python) if cure != likely)

    def _compile(self, cure: Cure, change: Change, changed: Program, inputs: Inputs) -> Callable[[], list[Outcome]]:
        def run() -> list[Outcome]:
            if not self._has_cuts:
                return self._on_whole([change])
            outcomes = self._on_cut(changed, inputs, is_lossy=change.rewrite.lossy)
            if self._first_step is None and _is_step(change, outcomes[0], self._culprit.outcome):
                self._first_step = cure, change
            return outcomes

        return run

    # The compiler.

    def _works(self, title: str, compile: Callable[[], list[Outcome]]) -> bool:
        self._tell(f"Trying {title}".replace("`", ""))
        try:
            outcomes = compile()
        except NoRoom:
            raise
        except IrrunError as error:
            self._finding.tried.append(f"It could not be tried with {title}: {_quoted(one_line(error))}")
            return False
        if not (works := passes(outcomes)):
            self._finding.tried.append(f"With {title}, {_ending(merged(outcomes), self._culprit.outcome)}")
        return works

    def _on_cut(
        self, changed: Program, inputs: Inputs, *, switch: Switch | None = None, is_lossy: bool = False
    ) -> list[Outcome]:
        """With the options of the route on which the search saw it fail."""
        backend = with_options(self._culprit.backend, **(switch.options if switch else {}))
        session = Against(backend, changed, inputs.programs, is_lossy=is_lossy)
        session.watched = inputs.watched
        return session.outcomes()

    def _on_whole(self, changes: Sequence[Change]) -> list[Outcome]:
        subject = next(self._subject.with_changes(self._finding.program, changes))
        return [subject.check(self._backend)]


def _is_graph_of(culprit: Reduction, program: Program) -> bool:
    """Whether it was found in a graph like `program`, and not in one of other ops, as a backward pass has."""
    is_alike = type(format_of(culprit.original)) is type(format_of(program))
    return is_alike and not any(node.origin.backward for node in culprit.nodes)


def _is_step(change: Change, outcome: Outcome, before: Outcome) -> bool:
    """Whether the op is gone, and one of those in its place is refused. That one may have a cure of its own."""
    ours, ops = failure_of(outcome), {node.op for each in change.replacements.values() for node in each.entry.walk()}
    if ours is None or ours.same_as(failure_of(before)) or outcome.stage in ("mismatch", "timeout"):
        return False
    return not any(node.op in ops for node in change.nodes)


def _ending(outcome: Outcome, before: Outcome) -> str:
    said = _quoted(first_line(outcome))
    if (failure := failure_of(outcome)) is None:
        return f"it is not known whether it is right: {said}"
    if failure.same_as(failure_of(before)):
        return "it fails in the same way."
    return f"it fails at stage {outcome.stage}: {said}"


def _quoted(text: str) -> str:
    return inline(textwrap.shorten(text, _LONGEST_QUOTE, placeholder=" ..."))
