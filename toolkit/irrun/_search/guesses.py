"""Which ops to try first: those that an error points to, or a few that stand for the rest, since layers repeat.

A guess only orders the candidates: each is still put to the backend.
"""

from __future__ import annotations

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Hashable, Iterable, Iterator, Sequence
from itertools import chain
from pathlib import PurePath
from typing import Any

import numpy as np

from .._graph import roles
from .._graph.model import Node, Value
from .._graph.ops import declared, info
from .._graph.program import Program, format_of
from .._judge.outcome import Outcome, failure_of
from .._runner.diagnostics import headline
from .scope import Scope

_POSITION = re.compile(r"""([^\s"'(\[]{0,300})"?:(\d{1,9}):\d+""")
_QUOTED = re.compile(r"""["']([^"'\n]{1,300})["']""")
_DEFINED = re.compile(r"\s*(?:ROOT\s+)?%?([\w.$-]+)(?::\d+)?\s*[=,]")
_MOST_CHARACTERS = 20_000

Weights = Callable[[int], float]  # How likely the node at a position is to be the culprit, up to a factor.

_WITH_WEIGHTS = 2
_MOST_FEEDERS = 4  # Of one op. A concatenation may have hundreds.
_MOST_ODD = 8
_ODD = 4  # In typical deviations.
_LEAST_DEVIATION = 0.25  # In powers of two.
_FLAG = 10.0  # How many powers of two a yes counts as, against a no.


def suspects(scope: Scope, among: Collection[int], outcome: Outcome, program: Program) -> list[list[int]]:
    """Groups of positions, likeliest first. `program` is the candidate that `outcome` is about."""
    if outcome.stage == "mismatch":
        return []

    def nodes_at(position: int) -> Iterable[Node]:
        node = scope.nodes[position]
        return roles.with_inner(node) if roles.holds_code(node) else [node]

    tests = _in_module(outcome, program) if scope.format.is_module else _in_file(outcome, program)
    groups = ([position for position in sorted(among) if any(map(test, nodes_at(position)))] for test in tests)
    return [group for group in groups if group]


def quotes_shape(scope: Scope, outcome: Outcome) -> Callable[[int], bool]:
    """Whether the message has the shape of something that the node at a position reads or gives."""
    lists = re.findall(r"(?<![\w.])\d{1,12}(?:(?:, ?|x)\d{1,12})+", headline(outcome.message))
    shapes = {tuple(map(int, re.findall(r"\d+", each))) for each in lists}

    def is_quoted(position: int) -> bool:
        contents = (*scope.stored_reads[position], *scope.stored_results[position])
        return any(getattr(content, "shape", None) in shapes for content in contents)

    return is_quoted


def quotes_attribute(scope: Scope, outcome: Outcome) -> Callable[[int], bool]:
    """Whether the message prints one of the node's lists of numbers under its name, as in `perm = [1 : si64, 0]`."""
    text = re.sub(r" ?: ?[su]?i\d+", "", outcome.message[:_MOST_CHARACTERS])
    lists = re.findall(r"(?<![\w-])(\w+) ?= ?(?:[\[{(]|array<i64: )(-?\d{1,12}(?:, ?-?\d{1,12})+)", text)
    quoted = [(name, tuple(map(int, numbers.split(",")))) for name, numbers in lists]

    def is_quoted(position: int) -> bool:
        attrs = scope.nodes[position].attrs
        return any(isinstance(attrs.get(name), tuple) and attrs[name] == numbers for name, numbers in quoted)

    return is_quoted


def is_named(outcome: Outcome, program: Program) -> Callable[[Value], bool]:
    """Whether a value is a constant that the message names."""
    base_name = format_of(program).base_name
    words = set(map(base_name, re.findall(r"[%'\"]([\w./:]+)", outcome.message[:2000])))
    return lambda value: value.name in program.constants and base_name(value.name) in words


def _in_module(outcome: Outcome, program: Program) -> Iterator[Callable[[Node], bool]]:
    """Nodes that the message leads to, then those of a weight or an op that it names, then of a line it traces."""
    message, failure = outcome.message, failure_of(outcome)
    quoted = {*(failure.clues if failure else ()), *re.findall(r"(?:While executing|translating node) %(\w+)", message)}
    text = f"{headline(message)} {' '.join(re.findall(r'target: (.*)', message))}"
    words = {word.removeprefix("node_") for word in re.findall(r"\w+", text)}
    lines = set(re.findall(r'File "(.+)", line (\d+)', message))
    spelled = {roles.letters(word) for word in words}
    # A bare `add` or `to` may be the op's name or plain English; `add_7` can only be a node.
    yield lambda node: node.name in quoted or (node.name in words and node.name != roles.kind(node))
    named = is_named(outcome, program)
    yield lambda node: any(map(named, node.inputs))
    yield lambda node: roles.letters(kind := roles.kind(node)) in spelled and (len(kind) > 2 or f".{kind}" in text)
    # An op that the program lacks came of a decomposition, often of one with a longer name: `prod` of `cumprod`.
    kinds = {roles.letters(roles.kind(node)) for node in program.nodes}
    lacking = set(map(roles.letters, re.findall(r"\b(?:aten|prims)[.:]+(\w{3,})", text))) - kinds
    yield lambda node: any(word in roles.letters(roles.kind(node)) for word in lacking)
    yield lambda node: (node.origin.file, str(node.origin.line)) in lines


def _in_file(outcome: Outcome, program: Program) -> Iterator[Callable[[Node], bool]]:
    """Nodes at the place that the error gives, then those that it names, then those of an op that it names."""
    message = outcome.message[:_MOST_CHARACTERS]
    text = " ".join(
        [headline(message), *re.findall(r".*\berror\b.*", f"{message}\n{outcome.log[:_MOST_CHARACTERS]}")[:2]]
    )
    places = {(PurePath(file).name, int(line)) for file, line in _POSITION.findall(text)}
    if places and not format_of(program).is_binary:
        # A location that the text itself carries is a line of the user's source; any other is a line of that text.
        written = format_of(program).for_compiler(program).decode(errors="replace")
        lines = written.split("\n")
        carried = {place for place in places if re.search(rf'{re.escape(place[0])}":{place[1]}:', written)}
        named = [lines[line - 1][:1000] for _, line in places - carried if 0 < line <= len(lines)]
        yield lambda node: any(_is_at(node, line) for line in named)
        yield lambda node: (PurePath(node.origin.file).name, node.origin.line) in carried
    names = {*_QUOTED.findall(text), *re.findall(r"[\w./:-]*[\d_/][\w./:-]*\w|%[\w.-]*\w", text)}
    yield lambda node: any(name in names and not name.isdigit() for name in _names(node, program))
    words = {roles.letters(word) for pattern in (r"[\w-]+", r"\w+") for word in re.findall(pattern, text)}
    yield (
        lambda node: (
            roles.letters(kind := roles.kind(node)) in words
            and (len(kind) > 3 or not kind.islower() or f".{kind}" in text)
        )
    )
    # It may name what the op was lowered to, which is the same op in another dialect.
    lowered = {known.name for op in re.findall(r"[a-z]\w*(?:\.\w+)+", text) if (known := declared(op))}
    yield lambda node: info(node).name in lowered


def _is_at(node: Node, line: str) -> bool:
    defined = _DEFINED.match(line)
    is_same_op = roles.kind(node) in line
    return is_same_op and (defined[1] == _plain(node.name) if defined else not node.outputs)


def _names(node: Node, program: Program) -> Iterator[str]:
    """What a message may call a node: by its own name, its results', or that in its location."""
    yield from (node.name, _plain(node.name), f"%{_plain(node.name)}", *(value.name for value in node.outputs))
    if name := format_of(program).location_name(node):
        yield name


def _plain(name: str) -> str:
    return name.rpartition("%")[2].partition("~")[0]


def one_of_each(positions: Sequence[int], key: Callable[[int], Hashable]) -> list[int]:
    """The first of each group."""
    return sorted({key(position): position for position in reversed(positions)}.values())


def by_rarity(scope: Scope) -> Weights:
    """Favour what a model has only once: its compiler's authors are least likely to have tried that."""
    uses = Counter(map(scope.signature, scope.whole.keep))
    variants = Counter(scope.nodes[p].op for p in one_of_each(sorted(scope.whole.keep), scope.signature))
    return lambda p: (1 if uses[scope.signature(p)] <= 1 else 0.4) / max(variants[scope.nodes[p].op], 1) ** 0.5


def by_constants(scope: Scope) -> Weights:
    """Favour ops with weights: where one layer fails and its twins do not, it is mostly those that differ."""
    return lambda position: _WITH_WEIGHTS if scope.reads_constant(position) else 1


def feeders_of(scope: Scope, positions: Sequence[int]) -> dict[int, list[int]]:
    """For each op, those among them whose results it reads, also through lists and tuples."""
    producers, among = scope.program.entry.producers, set(positions)
    found: dict[int, list[int]] = {}
    for position, node in enumerate(scope.nodes):
        if position in among or position not in scope.whole.keep:
            makers = (producers.get(value.name, -1) for value in node.reads)
            ops = chain(*([maker] if maker in among else found.get(maker, ()) for maker in makers))
            found[position] = list(dict.fromkeys(ops))[:_MOST_FEEDERS]
    return found


def from_the_edges(scope: Scope, positions: Sequence[int], edges_only: bool) -> list[int]:
    """The likeliest to be spare first: ops that link no others, since those that fail together are mostly joined."""
    feeders = feeders_of(scope, positions)
    readers = Counter(each for position in positions for each in feeders[position])
    links = {position: bool(feeders[position]) + bool(readers[position]) for position in positions}
    return sorted((position for position in positions if not edges_only or links[position] < 2), key=links.__getitem__)


def odd_ones(scope: Scope, positions: Sequence[int]) -> list[int]:
    """Those whose constants or results stand out from their twins' as huge, tiny, NaN or all alike. Oddest first."""
    twins = defaultdict(list)
    for position in positions:
        twins[scope.signature(position)].append(position)
    scores: dict[int, float] = {}
    for group in (each for each in twins.values() if len(each) > 3):
        rows = [_traits((*scope.constants_read(position), *scope.results[position])) for position in group]
        if len(set(map(len, rows))) == 1 and rows[0]:
            off = np.abs(rows - np.median(rows, 0))
            off /= np.maximum(np.median(off, 0), _LEAST_DEVIATION)
            scores.update(zip(group, np.where(off > _ODD, off, 0).sum(1).tolist(), strict=True))
    return sorted((position for position in scores if scores[position]), key=lambda p: (-scores[p], p))[:_MOST_ODD]


def _traits(contents: Iterable[Any]) -> list[float]:
    traits = []
    for content in contents:
        if isinstance(content, np.ndarray) and content.size and content.dtype.kind not in "OSUT":
            with np.errstate(all="ignore"):
                sizes = np.abs(content)
                low, high = float(sizes.min()), float(sizes.max())
            scale = float(np.log2(max(high, 1e-300))) if np.isfinite(high) else 2000.0
            traits += [scale, _FLAG * (low == high), _FLAG * (low == 0)]
    return traits
