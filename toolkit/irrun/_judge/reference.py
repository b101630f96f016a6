"""The right answer for a whole program, and the judgement of a backend's answer against it."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from .._engine.evaluator import Evaluator, Executor, Step
from .._engine.executors import reference_for, reference_name
from .._engine.observer import Observer
from .._graph.analysis import Dependencies
from .._graph.equality import are_same
from .._graph.model import Node, Value, original_name
from .._graph.program import Program, arguments_of
from .._graph.roles import with_inner
from .._graph.types import ScalarType, is_inexact, is_narrow
from .._support.errors import IrrunError, RunError
from .assess import Assessment, settle
from .budgets import NUMBERS, Maker
from .choices import has_choice, is_random, may_choose
from .exposure import flattened
from .metrics import specials
from .opinions import Opinions, Redrawn, tensors_in
from .replay import Replay
from .rows import Row, isolated
from .subjects import Observed, slots
from .tolerance import Difference, Tolerance, judge

_DRAWS = 16

# Gives the values of a second run in which all are exposed, if there can be one.
Watch = Callable[[], Mapping[str, Any] | None]


@dataclass(frozen=True)
class Wrong:
    """A wrong result. `position` is as in `Reference.result`."""

    position: int
    value: Value
    label: str
    difference: Difference

    def __str__(self) -> str:
        return f"{self.label}: {self.difference}"


@dataclass
class Judgement:
    """What the reference makes of a backend's results.

    `open` has the results that differ, but may do so by an op's free choice. `excuses` go by position.
    """

    wrong: list[Wrong] = field(default_factory=list)
    open: list[Wrong] = field(default_factory=list)
    excuses: dict[int, str] = field(default_factory=dict)


class Reference:
    """The right results of a program, and the judge of a backend's.

    Results are the outputs, then those of the `watched` inputs and buffers that the program writes. A tuple or a
    sequence counts as its tensors. `failed` has the nodes that the engine could not run, with the cause.
    """

    def __init__(self, program: Program, watched: Collection[str]) -> None:
        self.program, entry = program, program.entry
        self.dependencies = dependencies = Dependencies(entry)
        state = (value for value in (*entry.inputs, *entry.captures) if value.name in watched)
        self.state = [value for value in state if dependencies.base(value.name) in dependencies.writers]
        self.name = reference_name(program)
        self.failed: dict[Node, str] = {}
        shown = (*entry.outputs, *self.state)
        self._whole = replace(program, entry=replace(entry, outputs=shown)) if self.state else program
        self.opinions = Opinions(self._whole)
        self._makers: dict[str, Maker] = {}
        self._latest: tuple[Sequence[Any], Tolerance, bool, Judgement] | None = None
        results = self._results()
        self.values = [value for value, result in zip(shown, results, strict=True) for _ in tensors_in(result)]
        self.expected = list(tensors_in(results))
        self.widths = {value.name: len(list(tensors_in(each))) for value, each in zip(shown, results, strict=True)}

    @property
    def output_count(self) -> int:
        return len(self.expected) - len(self.state)

    def label(self, position: int) -> str:
        value = self.result(position)[0]
        if position < self.output_count:
            return f"output {position} ({value.name})"
        kind = "buffer" if value.name in self.program.constants else "input"
        return f"{kind} {value.name}" + ", as written" * (position < len(self.expected))

    def result(self, position: int) -> tuple[Value, np.ndarray]:
        """The value at a position, and its right content. Past `expected` come the program's inputs."""
        if position < len(self.expected):
            return self.values[position], np.asarray(self.expected[position])
        pairs = zip(self.program.entry.inputs, arguments_of(self.program), strict=True)
        given = [(value, np.asarray(each)) for value, content in pairs for each in tensors_in(content)]
        return given[position - len(self.expected)]

    def results_among(self, values: Mapping[str, Any], flat: Program) -> dict[int, Any]:
        """By position, the results that an exposed run of `flat` shows. That is this program with its calls inlined."""
        found: dict[int, Any] = {}
        start = 0
        for ours, theirs in zip(self.program.entry.outputs, flat.entry.outputs, strict=True):
            if len(tensors := list(tensors_in(values.get(theirs.name)))) == self.widths[ours.name]:
                found.update(enumerate(tensors, start))
            start += self.widths[ours.name]
        base = self.dependencies.base
        for position, value in enumerate(self.state, start):  # As its last writer leaves it, if that writes it whole.
            last = self.program.nodes[self.dependencies.writers[base(value.name)][-1]]
            shown = (values.get(key) for key, each in slots(last).items() if base(each.name) == base(value.name))
            shape = np.shape(self.expected[position])
            found.update((position, each) for each in shown if each is not None and each.shape == shape)
        return found

    def same_result(self, wrong: Wrong) -> Wrong | None:
        """A wrong result of another form of the program, as this one has it. It is told by its right value."""
        difference = wrong.difference
        alike = (at for at, each in enumerate(self.expected) if not judge(each, difference.expected))
        position = next(alike, None) if difference.expected.size else None
        return None if position is None else self.fault(position, difference)

    def fault(self, position: int, difference: Difference) -> Wrong:
        return Wrong(position, self.result(position)[0], self.label(position), difference)

    @cached_property
    def unknown(self) -> set[int]:
        """The results that hang on an op that the engine could not run. Nothing of them can be compared."""
        return self._after(position for position, node in enumerate(self.program.nodes) if node in self.failed)

    @cached_property
    def random(self) -> set[int]:
        """The results that hang on random numbers."""
        return self._after(position for position, node in enumerate(self.program.nodes) if is_random(node))

    @cached_property
    def _gradients(self) -> set[int]:
        """The results that a backward pass leads to."""
        return self._after(position for position, node in enumerate(self.program.nodes) if node.origin.backward)

    @cached_property
    def _choosing(self) -> dict[str, int]:
        """The ops to which their operands leave a choice, such as of the order of equal keys, and where they run."""
        choosing: dict[str, int] = {}

        def note(step: Step) -> None:
            if may_choose(step.node) and has_choice(step):
                choosing.setdefault(original_name(step.name), step.path[0])

        if any(map(may_choose, self.program.entry.walk())):
            program = self.opinions.on_host
            for step in Evaluator(program, reference_for(program), record=note).steps(arguments_of(program)):
                note(step)
        return choosing

    @cached_property
    def _chosen(self) -> set[int]:
        """The results that hang on such a choice."""
        return self._after(self._choosing.values())

    def wrong(self, actual: Sequence[Any], tolerance: Tolerance, any_width: bool = False) -> list[Wrong]:
        return self.judge(actual, tolerance, any_width).wrong

    def judge(
        self, actual: Sequence[Any], tolerance: Tolerance, any_width: bool = False, watch: Watch = lambda: None
    ) -> Judgement:
        """The same results again, as in the repeats of a proof, need no second opinions again."""
        if (latest := self._latest) and latest[1:3] == (tolerance, any_width) and are_same(latest[0], actual):
            return latest[3]
        scaled = tolerance.given((*arguments_of(self.program), *self.program.constants.values()))
        meant = [each if at in self.unknown else self._as_meant(at, each) for at, each in enumerate(actual)]
        found = Judgement()
        for position, each in self._assessments(meant, scaled, any_width).items():
            if each.difference:
                wrong = self.fault(position, each.difference)
                (found.open if self._is_open(position, each.difference) else found.wrong).append(wrong)
            elif each.excuse:
                is_step = each.excuse in ("tie", "sensitivity") and self.opinions.quantizes
                found.excuses[position] = "step" if is_step else each.excuse
        if found.open and not found.wrong:
            flat, _ = flattened(self.program)
            if (values := self._showing_choices(flat, actual) or watch()) is not None:
                replay = Replay(flat, Observed(values, narrows=any_width), exacting=False)
                return self._by_own_choices(
                    found, actual, list(isolated(replay, tolerance)), self.results_among(values, flat)
                )
        if (found.wrong or found.excuses) and not found.open:
            self._latest = list(actual), tolerance, any_width, found
        return found

    def _assessments(self, actual: Sequence[Any], tolerance: Tolerance, any_width: bool) -> dict[int, Assessment]:
        pairs = enumerate(zip(actual, self.expected, strict=True))
        return self._settled({at: pair for at, pair in pairs if at not in self.unknown}, tolerance, any_width)

    def _settled(
        self, pairs: Mapping[int, tuple[Any, Any]], tolerance: Tolerance, any_width: bool
    ) -> dict[int, Assessment]:
        """Judge an actual and an expected value for some of the results, by their ops and this program's other runs."""
        found = {}
        for position, pair in pairs.items():
            value = self.values[position]
            if isinstance(value.type, ScalarType):
                found[position] = Assessment(*pair, tolerance, any_width=any_width, width=NUMBERS)
            else:
                maker, is_gradient = self._makers.get(value.name), position in self._gradients
                found[position] = Assessment(*pair, tolerance, maker, any_width=any_width, is_gradient=is_gradient)
        settle([None if at in self.random else found.get(at) for at in range(len(self.expected))], self.opinions)
        return found

    def _is_open(self, position: int, difference: Difference) -> bool:
        if difference.kind in ("shape", "dtype"):
            return False
        if position in self.random:
            return not any(specials(difference.actual)) or position in self._may_be_special
        return position in self._chosen

    def _showing_choices(self, flat: Program, actual: Sequence[Any]) -> dict[str, Any] | None:
        """The outputs by name, if they show what each op has chosen. That saves a second compile."""
        names = {value.name for value in flat.entry.outputs}
        hidden = {value.name for node in flat.nodes for value in node.reads} - names
        inner = (each for node in flat.nodes for each in with_inner(node))
        choosers = [node for node in inner if is_random(node) or original_name(node.name) in self._choosing]
        made = [{value.name for value in node.outputs} for node in choosers]
        if len(actual) != len(flat.entry.outputs) or any(each & hidden or not each & names for each in made):
            return None
        return {value.name: np.asarray(each) for value, each in zip(flat.entry.outputs, actual, strict=True)}

    def _by_own_choices(
        self, found: Judgement, actual: Sequence[Any], rows: Sequence[Row], shown: Mapping[int, Any]
    ) -> Judgement:
        """The verdicts on a run that shows its choices hold for each open result that is the same in that run."""
        fault, is_checked = next((row for row in rows if row.is_fault), None), not any(row.unchecked for row in rows)
        settled = Judgement(excuses=dict(found.excuses))
        for each in found.open:
            is_same = each.position in shown and not judge(actual[each.position], shown[each.position], any_width=True)
            if each.position not in self.random and is_checked and not any(row.chose for row in rows):
                settled.wrong.append(each)  # No choice differs from the reference's, so none is the cause.
            elif is_same and fault:  # The reference chose otherwise, so its values would not show what is wrong.
                detail = f"given the backend's own choices, {fault.node.name} ({fault.node.op}) is wrong: {fault.note}"
                settled.wrong.append(replace(each, difference=replace(each.difference, detail=detail)))
            elif is_same and is_checked:
                settled.excuses[each.position] = "choice"
            else:
                settled.open.append(each)
        return settled

    def _after(self, positions: Iterable[int]) -> set[int]:
        tainted = self.dependencies.tainted_from(positions=positions)
        return {index for index, value in enumerate(self.values) if self.dependencies.base(value.name) in tainted}

    @cached_property
    def _may_be_special(self) -> set[int]:
        """The results in which some draw of the random numbers leaves a NaN or an infinity."""
        found: set[int] = set()
        for draw in range(_DRAWS):
            try:
                results = self._run(Redrawn(reference_for(self.program), draw, len(self.program.nodes)))
            except RunError:
                continue
            found |= {index for index, each in enumerate(tensors_in(results)) if any(specials(np.asarray(each)))}
        return found

    @cached_property
    def _unwritten(self) -> list[Any]:
        """For each result, where it hangs on uninitialised memory: two fillings of that give other values there."""
        if not any(node.unstable == "uninitialised" for node in self.program.entry.walk()):
            return [False] * len(self.expected)
        runs = (map(np.asarray, tensors_in(self._run(reference_for(self.program, seed=seed)))) for seed in (0, 0x7F))
        masks = (a.shape == b.shape and (a != b) & ((a == a) | (b == b)) for a, b in zip(*runs, strict=True))
        return [np.any(mask) and mask for mask in masks]

    def _as_meant(self, position: int, actual: Any) -> Any:
        """A result as it is compared: a plain number has no width, and an element never written may be anything."""
        expected, actual = np.asarray(self.expected[position]), np.asarray(actual)
        if isinstance(self.values[position].type, ScalarType) and actual.size == 1:
            actual = actual.reshape(())
            is_alike = is_inexact(actual.dtype) == is_inexact(expected.dtype) and actual.dtype.kind != "c"
            return actual.astype(expected.dtype) if is_alike else actual
        if np.any(unwritten := self._unwritten[position]) and actual.shape == expected.shape:
            with np.errstate(all="ignore"):
                return np.where(unwritten, expected.astype(actual.dtype), actual)
        return actual

    def _results(self) -> list[Any]:
        executor = Observer(self.program)
        evaluator = Evaluator(self._whole, executor, record=False)
        outputs = {value.name for value in self.program.entry.outputs}
        for step in evaluator.steps(arguments_of(self.program)):
            self._makers.update((x.name, (step.node, step.inputs)) for x in step.node.outputs if x.name in outputs)
        self.failed.update(executor.failed)
        return evaluator.outputs

    def _run(self, executor: Executor) -> list[Any]:
        return Evaluator(self._whole, executor, record=False).run(arguments_of(self.program))


class Expected(Reference):
    """A test case's own expected outputs as the reference.

    The engine runs only once a result is in doubt. Where it bears the case out, it lends its budgets and second
    opinions. Elsewhere nothing is known of how the case was rounded, so the plain tolerance applies.
    `engine_dissents` is whether the engine sides with a backend that was judged wrong.
    """

    def __init__(self, program: Program, outputs: Sequence[Any]) -> None:
        if len(outputs) != len(program.entry.outputs):
            raise IrrunError(
                f"The case expects {len(outputs)} output(s), but its model has {len(program.entry.outputs)}."
            )
        self._outputs = list(outputs)
        super().__init__(program, ())
        self.name = "the expected outputs"
        self.engine_dissents = False

    def _assessments(self, actual: Sequence[Any], tolerance: Tolerance, any_width: bool) -> dict[int, Assessment]:
        pairs = dict(enumerate(zip(actual, self.expected, strict=True)))
        found = {at: Assessment(*pair, tolerance, any_width=any_width) for at, pair in pairs.items()}
        # No op has a smaller budget than that, but for a cast to narrow floats.
        doubtful = {
            at: pairs[at]
            for at, each in found.items()
            if each.difference or (is_narrow(each.actual.dtype) and not np.array_equal(*pairs[at]))
        }
        found |= {at: Assessment(*pair, tolerance, any_width=any_width, plain=True) for at, pair in doubtful.items()}
        if doubtful and (engine := self._engine):
            found |= engine._settled(
                {at: doubtful[at] for at in doubtful if self._is_borne_out(at)}, tolerance, any_width
            )
            if any(each.difference for each in found.values()) and not (engine.unknown or engine.random):
                self.engine_dissents = not engine.wrong(actual, tolerance, any_width)
        return found

    def _is_borne_out(self, position: int) -> bool:
        """Whether the engine gives the expected value. If not, its distance from the case would excuse anything."""
        if (engine := self._engine) is None or position in engine.unknown | engine.random:
            return False
        exact = engine.opinions.exact
        return not judge(self.expected[position], engine.expected[position], exact and exact[position])

    def _results(self) -> list[Any]:
        return self._outputs

    @cached_property
    def _engine(self) -> Reference | None:
        try:
            engine = Reference(self.program, ())
        except IrrunError:
            return None
        return engine if len(engine.expected) == len(self.expected) else None
