"""The ways of proposing a smaller program. Compiles are the cost, so the bold and the cheap come first."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import replace

import numpy as np

from .._engine.retype import with_static_sizes
from .._formats.inputs import arguments_of
from .._graph import storage
from .._graph.edit import Cut
from .._graph.program import Program
from .._graph.types import ScalarType, TensorType
from .narrowing import FEW, narrow
from .regions import hollow_out, inline
from .search import Search
from .shrink import shrink_shapes, simplify_inputs


def minimize(search: Search, hunches: Iterable[Cut] = ()) -> None:
    """Afterwards no single node but the `undecided` can be taken out of `search.best`. `hunches` are tried first."""
    search.first(hunches)
    narrow(search)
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
    search.undecided = {search.scope.nodes[each].name for each in search.kept if not _is_needed(search, each)}


def _is_needed(search: Search, position: int) -> bool:
    """Whether `delete` has shown that the op must stay, be it only to compute what cannot be an input."""
    if len(search.kept) == 1:
        return True
    deletion = next(search.simpler([search.cut.only(search.cut.keep - {position})], search.scope), None)
    if deletion is None:  # Unless the engine ran it, irrun may only be lacking the type of its result.
        return search.scope.nodes[position] not in search.scope.failed
    return search.is_conclusive(deletion)


def delete(search: Search) -> None:
    """Take out runs of nodes, from long ones down to single nodes."""
    length = max(1, min(len(search.kept) // 2, search.max_granularity or len(search.kept)))
    length = 1 if len(search.kept) <= 2 * FEW else length
    while length:
        resume = 0
        while True:
            kept = search.kept
            starts = range(sum(position < resume for position in kept), len(kept), length)
            if not search.keep(kept[:start] + kept[start + length :] for start in starts):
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
        used = Counter(name for node in entry.nodes for name in {value.name for value in node.inputs})
        for position, node in zip(search.positions, entry.nodes, strict=True):
            if position not in cut.keep or len(node.outputs) != 1 or node.outputs[0].name not in used:
                continue
            for operand, value in enumerate(node.inputs):
                is_shared = used[value.name] > 1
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
