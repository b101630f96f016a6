"""The ways of proposing a smaller program. Compiles are the cost, so the bold and the cheap come first."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import islice

import numpy as np

from .._compare.exposure import exposed
from .._compare.replay import Replay
from .._compare.rows import faults
from .._compare.subjects import Observed
from .._engine.retype import with_static_sizes
from .._formats.inputs import arguments_of
from .._graph import storage
from .._graph.analysis import Dependencies
from .._graph.edit import Cut
from .._graph.program import Program
from .._graph.types import ScalarType, TensorType
from .guesses import suspects
from .regions import hollow_out, inline
from .search import Search
from .shrink import shrink_shapes, simplify_inputs

_FEW = 4


def minimize(search: Search, hunches: Iterable[Cut] = ()) -> None:
    """Afterwards no single node can be taken out of `search.best`. `hunches` are cuts to try before all else."""
    search.first(hunches)
    for propose in (follow_message, watch_everything, keep_ancestors, keep_one_of_each, halve):
        propose(search)
    if len(search.kept) > _FEW:
        search.insist_once()
        trim_end(search)
        keep_neighbours(search)
    prune(search)
    is_ir = search.scope.program.format != "aten"
    if enter_regions(search) or (is_ir and inline(search)):
        minimize(search)
        return
    while is_ir and (hollow_out(search) or search.rewrite(with_static_sizes(search.program))):
        prune(search)
    for propose in (remove_everything, hide_outputs):
        propose(search)
    for propose in (shrink_shapes, simplify_inputs) if is_ir else (make_contiguous,):
        if search.kept or not is_ir:
            propose(search)


def prune(search: Search) -> None:
    before = None
    while search.best != before:
        before = search.best
        for propose in (delete, fix_sizes, bypass, feed_views):
            propose(search)


def follow_message(search: Search) -> None:
    for group in suspects(search.scope, search.cut.keep, search.outcome, search.program):
        distinct = _distinct(search, group)
        singles = [[position] for position in distinct] if len(distinct) <= 2 else [distinct]
        if _first(search, [*singles, group]):
            search.foretold = True
            return


def watch_everything(search: Search) -> None:
    """One run with every value made an output shows where numbers first go wrong, unless watching hides the bug."""
    if not search.outcome._wrong or len(search.kept) <= 2:
        return
    program, session = search.program, search.trials.session
    exposure = exposed(program)
    if (results := search.trials.results(exposure.program)) is None or (values := exposure.values(results)) is None:
        return
    replay = Replay(program, Observed(values, narrows=session.backend._recipe.narrows))
    positions = dict(zip(program.nodes, search.positions, strict=True))
    # No value is too small here: an error in tiny ones may be what a later op amplifies.
    wrong = faults(replay, replace(session.backend._tolerance, scale=0))
    sources = (positions[node] for node in wrong if positions[node] in search.cut.keep and search.is_suspect(node))
    search.foretold |= _first(search, ([position] for position in islice(sources, 2)))


def keep_ancestors(search: Search) -> None:
    """A wrong output is usually the work of what it was computed from."""
    if search.outcome._wrong:
        ancestors = Dependencies(search.program.entry).ancestors([search.outcome._wrong[0].value.name])
        positions = search.positions
        _first(search, [search.cut.keep.intersection(positions[index] for index in ancestors)])


def keep_one_of_each(search: Search) -> None:
    """Layers repeat, and a compiler that fails on one mostly fails on all."""
    distinct = _distinct(search, search.kept)
    if 2 * len(distinct) <= len(search.kept):
        _first(search, [distinct])


def halve(search: Search) -> None:
    """Bet on a single op: where one half passes, take the other to fail without asking."""
    window = search.kept
    while len(window) > 1:
        half = len(window) // 2
        window = window[:half] if _first(search, [window[:half]]) else window[half:]
    _first(search, [window])


def trim_end(search: Search) -> None:
    """Bisect for the shortest beginning that fails, so that its last node is part of the culprit."""
    kept = search.kept
    passes, fails = 0, len(kept)
    while fails - passes > 1:
        middle = (passes + fails) // 2
        passes, fails = (passes, middle) if _first(search, [kept[:middle]]) else (middle, fails)


def keep_neighbours(search: Search) -> None:
    """Ops that fail together are mostly adjacent: try the last node with its ancestors, 1, 2, 4, ... steps up."""

    def neighbourhoods() -> Iterator[set[int]]:
        producers, nodes = search.scope.program.entry.producers, search.scope.nodes
        found, edge, steps = set(search.kept[-1:]), set(search.kept[-1:]), 0
        while edge := {producers.get(v.name, -1) for p in edge for v in nodes[p].reads} & search.cut.keep - found:
            found |= edge
            steps += 1
            if steps.bit_count() == 1:
                yield set(found)
        yield found

    _first(search, neighbourhoods())


def delete(search: Search) -> None:
    """Take out runs of nodes, from long ones down to single nodes."""
    length = max(1, min(len(search.kept) // 2, search.max_granularity or len(search.kept)))
    length = 1 if len(search.kept) <= 2 * _FEW else length
    while length:
        resume = 0
        while True:
            kept = search.kept
            starts = range(sum(position < resume for position in kept), len(kept), length)
            if not _first(search, (kept[:start] + kept[start + length :] for start in starts)):
                break
            resume = min(set(kept) - search.cut.keep, default=resume)
        length //= 2


def fix_sizes(search: Search) -> None:
    """Dynamic sizes stay dynamic unless the failure is shown not to need them."""
    if search.program.format != "aten":  # IR has types inside its regions too, so there this is a rewrite.
        return
    entry = search.program.entry
    types = [value.type for value in (*entry.inputs, *(value for node in entry.nodes for value in node.inputs))]
    if any(isinstance(each, ScalarType) or (isinstance(each, TensorType) and each.is_dynamic) for each in types):
        search.attempt(replace(search.cut, static=True))


def bypass(search: Search) -> None:
    """Take out an op that only links two others, by joining them directly."""

    def shortcuts() -> Iterator[Cut]:
        cut, entry = search.cut, search.program.entry
        used = {value.name for node in entry.nodes for value in node.inputs}
        for position, node in zip(search.positions, entry.nodes, strict=True):
            if position not in cut.keep or len(node.outputs) != 1 or node.outputs[0].name not in used:
                continue
            for operand, value in enumerate(node.inputs):
                is_shared = sum(value in other.inputs for other in entry.nodes) > 1
                if (value.name in entry.producers or is_shared) and str(value.type) == str(node.outputs[0].type):
                    yield replace(cut, keep=cut.keep - {position}, bypassed=cut.bypassed | {(position, operand)})

    while search.first(shortcuts()):
        pass


def feed_views(search: Search) -> None:
    """Take out the views that lead to a write, by passing them in. Few backends honour inputs that share storage."""
    if search.outcome.stage == "mismatch" and not search.trials.session.backend._recipe.shares_inputs:
        return
    nodes, cut = search.scope.nodes, replace(search.cut, aliased=True)
    if any(nodes[position].writes for position in cut.keep):
        views = [position for position in search.kept if nodes[position].is_view]
        search.first(cut.only(cut.keep - {position}) for position in views)


def enter_regions(search: Search) -> bool:
    """Try each branch and loop body as a program of its own."""
    scopes = [inner for position in search.kept for inner in search.scope.inside(position)]
    return any(search.attempt(scope.whole, scope) for scope in scopes)


def remove_everything(search: Search) -> None:
    """A backend that fails on the bare inputs, or on anything, must not get an op blamed for it."""
    if len(search.kept) != 1:
        return

    def readings(program: Program, positions: Iterable[int]) -> list[tuple[int, int]]:
        inputs, nodes = {value.name for value in program.entry.inputs}, search.scope.nodes
        literals = (value for node in program.nodes if node.role == "constant" for value in node.outputs)
        inputs.update(value.name for value in literals if isinstance(value.type, TensorType))
        found = {value.name: (p, operand) for p in positions for operand, value in enumerate(nodes[p].reads)}
        return [place for name, place in found.items() if name in inputs]

    own = readings(search.program, search.positions)
    passed = own or readings(search.scope.program, search.scope.whole.keep)[:1]  # An op of constants has no inputs.
    search.attempt(replace(search.cut, keep=frozenset(), passed=tuple(passed)))


def hide_outputs(search: Search) -> None:
    def fewer() -> Iterator[Cut]:
        entry = search.program.entry
        used = {value.name for node in entry.nodes for value in node.reads}
        for value in entry.outputs:
            if value.name in used and value.name in entry.producers:
                yield replace(search.cut, hidden=search.cut.hidden | {value.name})

    while search.first(fewer()):
        pass


def make_contiguous(search: Search) -> None:
    """Strides survive unless the failure is shown not to need them."""
    program = search.program
    tensors = [each for each in (*arguments_of(program), *program.constants.values()) if isinstance(each, np.ndarray)]
    if not search.cut.aliased and not all(map(storage.is_plain, tensors)):
        search.attempt(replace(search.cut, compact=True))


def _first(search: Search, subsets: Iterable[Iterable[int]]) -> bool:
    cut = search.cut
    return search.first(each for each in map(cut.only, subsets) if each.keep)


def _distinct(search: Search, positions: Sequence[int]) -> list[int]:
    return sorted({search.scope.signature(position): position for position in reversed(positions)}.values())
