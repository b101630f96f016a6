"""The ways of proposing a smaller program. Compiles are the cost, so the bold and the cheap come first."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import takewhile

import numpy as np

from .._compilers.references import WrongGradient
from .._engine.observer import Observer
from .._engine.retype import with_static_sizes
from .._graph import roles, storage
from .._graph.analysis import requiring_gradients
from .._graph.bodies import inlined, without_nodes
from .._graph.cutting import Cut
from .._graph.model import Function, Node
from .._graph.program import Program, arguments_of, as_forward, as_only_call, trained_in, with_signature
from .._graph.types import ScalarType, TensorType
from .guesses import from_the_edges
from .narrowing import FEW, MOST_SINGLY, FirstWrong, follow_message, keep_ancestors, narrow
from .problem import Problem
from .shrink import shorten_loop, shrink_shapes, simplify_inputs


def minimize(
    problem: Problem, hunches: Iterable[Cut] = (), first_wrong: FirstWrong | None = None, shares_inputs: bool = True
) -> None:
    """Run the passes until no single op but the `undecided` can be taken out of the best.

    `hunches` are tried first. `first_wrong` helps to guess, and `shares_inputs` is as on a `Compiler`.
    """
    is_module = problem.scope.format.is_module

    def prune() -> None:
        before = None
        while problem.best != before:
            before = problem.best
            if len(problem.kept) > 2 * FEW:  # To try each of so many is dear, and has to be done again after a change.
                trim(problem)
            delete(problem)
            if is_module:
                feed_sizes(problem)
            bypass(problem)
            if shares_inputs or problem.failure.stage != "mismatch":
                feed_views(problem)
        problem.review_deletions()

    problem.first(hunches)
    while True:
        if avoid_long_loops(problem):
            continue
        narrow(problem, first_wrong)
        prune()
        if not (enter_regions(problem) or inline(problem)):
            break
    while shorten_loop(problem):
        prune()
    while (
        delete_inside_regions(problem)
        or simplify_call(problem)
        or (not is_module and problem.rewrite(with_static_sizes(problem.program)))
    ):
        prune()
    remove_everything(problem)
    hide_outputs(problem)
    make_contiguous(problem)
    if problem.kept:
        shrink_shapes(problem)
        if not is_module:  # A module's script makes stand-ins instead, and its calls are dearer.
            simplify_inputs(problem)


def avoid_long_loops(problem: Problem) -> bool:
    """Try the program without its long loops, else each body by itself: the reference runs none of those loops.

    Failing that, the loops alone.
    """
    if not problem.scope.run.long.intersection(problem.cut.keep):
        return False
    follow_message(problem)
    scope, cut = problem.scope, problem.cut
    if not (long := sorted(scope.run.long.intersection(cut.keep))):
        return False
    if problem.keep([scope.without(cut, long).keep]):
        return True
    if any(problem.attempt(inner.whole, inner) for position in long for inner in scope.inside(position)):
        return True
    problem.keep([long])
    return False


def trim(problem: Problem) -> None:
    """Take out ops at the edges, and where that ends, an op that links two others, with all that only it needed."""
    before, needed = None, set[int]()
    while problem.best != before and 2 * FEW < len(problem.kept) <= MOST_SINGLY:
        before = problem.best
        _delete_singly(problem, needed, edges_only=True)
        linked = problem.best
        bypass(problem)
        if problem.best != linked and problem.failure.wrong:
            keep_ancestors(problem)


def delete(problem: Problem) -> None:
    """Take out runs of nodes, from long ones down to single nodes."""
    length = min(len(problem.kept) // 2, problem.max_granularity or len(problem.kept))
    while length > 1 and len(problem.kept) > MOST_SINGLY:
        resume = 0
        while True:
            kept = problem.kept
            starts = range(sum(position < resume for position in kept), len(kept), length)
            if not problem.keep(kept[:start] + kept[start + length :] for start in starts):
                break
            resume = min(set(kept) - problem.cut.keep, default=resume)
        length //= 2
    _delete_singly(problem, set())


def _delete_singly(problem: Problem, needed: set[int], *, edges_only: bool = False) -> None:
    """Try once to take out each op that is not known to be `needed`, and add those that turn out to be."""
    while order := [p for p in from_the_edges(problem.scope, problem.kept, edges_only) if p not in needed]:
        before = problem.cut.keep
        problem.keep(before - {position} for position in order)
        needed.update(takewhile(problem.cut.keep.__contains__, order))


def feed_sizes(problem: Problem) -> None:
    """Make a module's sizes static, unless the failure needs them dynamic. Tracing derives the types that follow."""
    entry = problem.program.entry
    types = [value.type for value in (*entry.inputs, *(value for node in entry.nodes for value in node.inputs))]
    if any(isinstance(each, ScalarType) or (isinstance(each, TensorType) and each.is_dynamic) for each in types):
        problem.attempt(replace(problem.cut, static=True))


def simplify_call(problem: Problem) -> bool:
    """Do without the earlier call, and without the backward pass or else all gradients but the one that is wrong."""
    program = problem.program
    simpler = [as_only_call(program), as_forward(program)]
    if problem.failure.wrong and isinstance(wrong := problem.failure.wrong[0], WrongGradient):
        needed = [value for value in trained_in(program) if value.name == wrong.of]
        fewer = with_signature(program, trainable=frozenset(requiring_gradients(program.entry, needed)))
        simpler[1:] = [fewer] if needed != trained_in(program) else []
    return any(problem.rewrite(each) for each in simpler if each is not program)


def bypass(problem: Problem) -> None:
    """Take out an op that only links two others, by joining them directly."""

    def shortcuts() -> Iterator[Cut]:
        cut, entry = problem.cut, problem.program.entry
        used = Counter(name for node in entry.nodes for name in {value.name for value in node.inputs})
        for position, node in zip(problem.positions, entry.nodes, strict=True):
            if position not in cut.keep or len(node.outputs) != 1 or node.outputs[0].name not in used:
                continue
            for operand, value in enumerate(node.inputs):
                is_shared = used[value.name] > 1
                if (value.name in entry.producers or is_shared) and str(value.type) == str(node.outputs[0].type):
                    yield replace(cut, keep=cut.keep - {position}, bypassed=cut.bypassed | {(position, operand)})

    while problem.first(shortcuts()):
        pass


def feed_views(problem: Problem) -> None:
    """Take out the views that lead to a write, by passing them in. Few backends honour inputs that share storage."""
    nodes, cut = problem.scope.nodes, replace(problem.cut, aliased=True)
    if any(nodes[position].writes for position in cut.keep):
        views = [position for position in problem.kept if nodes[position].is_view]
        problem.first(cut.only(cut.keep - {position}) for position in views)


def enter_regions(problem: Problem) -> bool:
    """Try each branch and loop body as a program of its own."""
    scopes = [inner for position in problem.kept for inner in problem.scope.inside(position)]
    if any(problem.attempt(scope.whole, scope) for scope in scopes):
        return True
    if not (problem.failure.hangs_on_values and problem.scope.format.regions_take_operands):
        return False
    # A loop may take a branch only in a later round, so that its body passes on the first round's values.
    nested = (inner for scope in scopes for inner in scope.walk() if inner is not scope)
    return any(problem.attempt(scope.whole, scope) for scope in nested)


def inline(problem: Problem) -> bool:
    """Put callees in place of their calls, all at once or else one: a failure may need ops on both sides."""
    program = problem.program
    calls = [position for position, node in enumerate(program.nodes) if roles.is_call(node) and not node.problems]
    choices = [calls, *([position] for position in calls if len(calls) > 1)] if calls else []
    return any(problem.rewrite(inlined(program, choice)) for choice in choices)


def delete_inside_regions(problem: Problem) -> bool:
    """Take ops out of the bodies that have to stay: runs of them first, and in the end each single one."""
    before, done = problem.best, set[str]()
    while True:
        start = problem.best
        while holder := next((each for each in _holders(problem) if each.name not in done), None):
            done.add(holder.name)
            for index in range(len(holder.regions)):
                _delete_inside(problem, holder.name, index)
        if problem.best == start:
            return problem.best != before
        done.clear()


def _holders(problem: Problem) -> Iterator[Node]:
    """The nodes whose regions may be edited. Not a combiner in a mismatch: it might no longer be associative."""
    for node in problem.program.entry.walk():
        is_open = not problem.failure.wrong and any(len(_ops(region)) > 1 for region in node.regions)
        if roles.holds_code(node) or is_open:
            yield node


def _delete_inside(problem: Problem, holder: str, index: int) -> None:
    def body() -> Function:
        return next(node for node in problem.program.entry.walk() if node.name == holder).regions[index]

    def deletes(start: int, length: int) -> bool:
        program = problem.program
        seen = Observer.after_running(program)
        region = next(node for node in program.entry.walk() if node.name == holder).regions[index]
        gone = _ops(region)[start : start + length]
        ways = [(seen.first, True)]  # The constants that may replace their results, and whether to bypass them first.
        if length == 1:
            ways.append((seen.first, False))
            if any(getattr(value.type, "dtype", "") == "bool" for value in region.nodes[gone[0]].outputs):
                ways.append(({}, False))  # A loop's test cannot become the constant true, but it can become false.
        edits = (without_nodes(program, region, gone, contents, bypass=bypass) for contents, bypass in ways)
        if length == 1:
            return problem.delete_inner(region.nodes[gone[0]], edits, is_real=not seen.failed)
        return any(problem.rewrite(each, is_real=not seen.failed) for each in edits)

    count = len(_ops(body()))
    length = 1 if count <= FEW else min(count // 2, problem.max_granularity or count)
    while length:
        start = 0
        while start < len(_ops(body())):
            if not deletes(start, length):
                start += length
        length //= 2


def _ops(body: Function) -> list[int]:
    return [position for position, node in enumerate(body.nodes) if not roles.is_plumbing(node)]


def remove_everything(problem: Problem) -> None:
    """Try no op at all: a backend that fails on the bare inputs, or on anything, must not get one blamed."""
    if len(problem.kept) != 1:
        return

    def readings(program: Program, positions: Iterable[int]) -> list[tuple[int, int]]:
        inputs, nodes = {value.name for value in program.entry.inputs}, problem.scope.nodes
        literals = (value for node in program.nodes if node.role == "constant" for value in node.outputs)
        inputs.update(value.name for value in literals if isinstance(value.type, TensorType))
        found = {value.name: (p, operand) for p in positions for operand, value in enumerate(nodes[p].reads)}
        return [place for name, place in found.items() if name in inputs]

    own = readings(problem.program, problem.positions)
    passed = own or readings(problem.scope.program, problem.scope.whole.keep)[:1]  # An op of constants has no inputs.
    problem.attempt(replace(problem.cut, keep=frozenset(), passed=tuple(passed)))


def hide_outputs(problem: Problem) -> None:
    """Stop returning the values that other ops read anyway."""

    def fewer() -> Iterator[Cut]:
        entry = problem.program.entry
        used = {value.name for node in entry.nodes for value in node.reads}
        for value in entry.outputs:
            if value.name in used and value.name in entry.producers:
                yield replace(problem.cut, hidden=problem.cut.hidden | {value.name})

    while problem.first(fewer()):
        pass


def make_contiguous(problem: Problem) -> None:
    """Make the inputs and weights contiguous, unless the failure needs their strides."""
    if not problem.scope.format.has_strides:
        return
    program = problem.program
    tensors = [each for each in (*arguments_of(program), *program.constants.values()) if isinstance(each, np.ndarray)]
    if not problem.cut.aliased and not all(map(storage.is_plain, tensors)):
        problem.attempt(replace(problem.cut, compact=True))
