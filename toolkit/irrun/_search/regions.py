"""The ways into an IR program's calls, fusions, branches and loops, for a failure that no body shows alone."""

from __future__ import annotations

from collections.abc import Iterator

from .._engine.observer import Observer
from .._graph import roles
from .._graph.bodies import inlined, without_nodes
from .._graph.model import Function, Node
from .search import Search

_FEW = 4


def inline(search: Search) -> bool:
    """A failure may need ops on both sides of a call. All calls at once, or else one that it can do without."""
    program = search.program
    calls = [position for position, node in enumerate(program.nodes) if roles.is_call(node) and not node.problems]
    choices = [calls, *([position] for position in calls if len(calls) > 1)] if calls else []
    return any(search.rewrite(inlined(program, choice)) for choice in choices)


def hollow_out(search: Search) -> bool:
    """Take ops out of the bodies that have to stay: runs of them first, and in the end each single one."""
    before, done = search.best, set[str]()
    while True:
        start = search.best
        while holder := next((each for each in _holders(search) if each.name not in done), None):
            done.add(holder.name)
            for index in range(len(holder.regions)):
                _delete_inside(search, holder.name, index)
        if search.best == start:
            return search.best != before
        done.clear()


def _holders(search: Search) -> Iterator[Node]:
    """A changed combiner may no longer be associative, and then no result is wrong."""
    for node in search.program.entry.walk():
        is_open = not search.outcome._wrong and any(len(_ops(region)) > 1 for region in node.regions)
        if roles.holds_code(node) or is_open:
            yield node


def _delete_inside(search: Search, holder: str, index: int) -> None:
    def body() -> Function:
        return next(node for node in search.program.entry.walk() if node.name == holder).regions[index]

    def deletes(start: int, length: int) -> bool:
        program = search.program
        seen = Observer.after_running(program)
        region = next(node for node in program.entry.walk() if node.name == holder).regions[index]
        gone = _ops(region)[start : start + length]
        ways = [(seen.first, True), *[(seen.first, False)] * (length == 1)]
        if length == 1 and any(getattr(value.type, "dtype", "") == "bool" for value in region.nodes[gone[0]].outputs):
            ways.append(({}, False))  # A loop's test cannot become the constant true, but it can become false.
        edits = (without_nodes(program, region, gone, contents, bypass=bypass) for contents, bypass in ways)
        asked = len(search.asked)
        if any(search.rewrite(each, is_real=not seen.failed) for each in edits):
            return True
        if length == 1 and (tried := search.asked[asked:]) and not any(map(search.is_conclusive, tried)):
            search.undecided.add(region.nodes[gone[0]].name)
        return False

    count = len(_ops(body()))
    length = 1 if count <= _FEW else min(count // 2, search.max_granularity or count)
    while length:
        start = 0
        while start < len(_ops(body())):
            start += 0 if deletes(start, length) else length
        length //= 2


def _ops(body: Function) -> list[int]:
    return [position for position, node in enumerate(body.nodes) if not roles.is_plumbing(node)]
