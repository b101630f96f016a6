"""Edits across the boundary of a region: take a body out as a program, or put a callee in place of its call."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import replace
from typing import Any

from . import roles
from .cutting import IrCutter
from .edit import Cut
from .model import ABSENT, COPY, Function, Node, Value
from .program import Program
from .room import zeros
from .types import ScalarType


def hoisted(outer: IrCutter, position: int, region: Function, given: Sequence[Any] | None) -> Program | None:
    """A region of the node at `position` as a program, on the arguments `given` to it, else on zeros.

    What it captures keeps its nature, and so do the operands of a call. What a loop carries is an input.
    """
    node, program = outer.nodes[position], outer.program
    contents = [zeros(value.type) for value in region.inputs] if given is None else given
    inputs, constants, absent = {}, {}, {}
    for index, (value, content) in enumerate(zip(region.inputs, contents, strict=True)):
        operand = (*node.inputs, *[ABSENT] * len(contents))[index] if roles.is_call(node) else None
        if operand is ABSENT:
            absent[value.name] = ABSENT
            continue
        if operand and program.format == "onnx":  # A function takes whatever types its caller has.
            value = Value(value.name, operand.type)
        if operand and not outer._varies(operand, position):
            if not program._format.can_hold(value, content, constant=True):
                return None
            constants[value.name] = content
        elif program._format.can_hold(value, content, constant=False) or isinstance(value.type, ScalarType):
            inputs[value] = content
        else:
            return None

    # The rest is a cut of the outer function that ends in the body's nodes.
    captured = {value.name for value in region.captures}
    sources = [(v, content) for v, content in zip(node.reads, outer.reads[position], strict=True) if v.name in captured]
    sources = list({value.name: (value, content) for value, content in sources}.values())
    nodes = (*outer.nodes[:position], Node("", "", tuple(value for value, _ in sources)), node)
    reads = [*outer.reads[:position], [content for _, content in sources], outer.reads[position]]
    cutter = IrCutter(
        replace(program, entry=replace(program.entry, nodes=nodes)), reads, [*outer.results[:position], (), ()]
    )
    cutter._varying = outer._varying
    before = cutter.apply(cutter.closed(Cut(frozenset({position}))), ())
    inputs.update(zip(before.entry.inputs, before._args or (), strict=True))
    body = substituted(region, absent | {value.name: value for value in inputs})
    entry = replace(program.entry, inputs=tuple(inputs), nodes=before.nodes[:-1] + body.nodes, outputs=body.outputs)
    return _with_entry(replace(before, _args=tuple(inputs.values())), entry, constants)


def inlined(program: Program, positions: Collection[int]) -> Program:
    """With the callee's nodes in place of each call at `positions`."""
    taken = {value.name for node in program.nodes for value in node.outputs} | {node.name for node in program.nodes}
    mapping: dict[str, Value] = {}
    nodes, outputs = [], list(program.entry.outputs)

    def fresh(names: Sequence[str]) -> str:
        suffixes = (f"{COPY}{count}" * (count > 1) for count in range(1, len(taken) + 2))
        suffix = next(each for each in suffixes if taken.isdisjoint(name + each for name in names))
        taken.update(name + suffix for name in names)
        return suffix

    for position, call in enumerate(program.nodes):
        call = _rewired(call, mapping)
        if position not in positions:
            nodes.append(call)
            continue
        (callee,) = call.regions
        inner = dict(
            zip((value.name for value in callee.inputs), (*call.inputs, *[ABSENT] * len(callee.inputs)), strict=False)
        )
        suffix = fresh([each.name for node in callee.nodes for each in (node, *node.outputs)])
        for node in callee.nodes:
            copies = tuple(Value(value.name + suffix, value.type) for value in node.outputs)
            nodes.append(replace(_rewired(node, inner), name=node.name + suffix, outputs=copies))
            inner.update(zip((value.name for value in node.outputs), copies, strict=True))
        results = [inner.get(value.name, value) for value in callee.outputs]
        if program.format == "hlo" and [value.name for value in call.outputs] != [call.name]:  # The ROOT's parts.
            outputs = [value for value in outputs if value not in call.outputs] + results
        else:
            mapping.update(zip((value.name for value in call.outputs), results, strict=False))
    entry = replace(program.entry, nodes=tuple(nodes), outputs=tuple(mapping.get(v.name, v) for v in outputs))
    return _with_entry(program, entry, {})


def without_nodes(
    program: Program, body: Function, gone: Collection[int], contents: Mapping[str, Any], *, bypass: bool
) -> Program | None:
    """Take nodes out of a region, and leave its signature. Their users get a constant, from `contents` if it is there.

    With `bypass` they get the nearest ancestor of the same type instead, where there is one.
    """
    lost = {value.name: value for position in gone for value in body.nodes[position].outputs}
    mapping = {name: near for name, value in lost.items() if bypass and (near := _nearest(body, value, lost))}
    kept = tuple(node for position, node in enumerate(body.nodes) if position not in gone)
    edited = _without_spare_plumbing(substituted(replace(body, nodes=kept), mapping))
    constants = {}
    for value in edited.captures:
        if value.name in lost:
            constants[value.name] = content = contents[value.name] if value.name in contents else zeros(value.type)
            if not program._format.can_hold(value, content, constant=True):
                return None
    entry = rebuilt(program.entry, lambda function: edited if function is body else function)
    return _with_entry(program, _without_spare_plumbing(entry), constants)


def rebuilt(function: Function, edit: Callable[[Function], Function]) -> Function:
    """Apply `edit` to a function and then to its regions, once to each. What it leaves alone stays the same object."""
    done: dict[Function, Function] = {}

    def visit(each: Function) -> Function:
        if each not in done:
            edited = edit(each)
            done[each] = _with_nodes(edited, [_with_regions(node, map(visit, node.regions)) for node in edited.nodes])
        return done[each]

    return visit(function)


def substituted(function: Function, mapping: Mapping[str, Value]) -> Function:
    """With other values read in place of those named, in regions too."""
    outputs = tuple(mapping.get(value.name, value) for value in function.outputs)
    edited = _with_nodes(function, [_rewired(node, mapping) for node in function.nodes])
    return edited if outputs == function.outputs else replace(edited, outputs=outputs)


def _rewired(node: Node, mapping: Mapping[str, Value]) -> Node:
    if not any(mapping.get(value.name, value) != value for value in node.reads):
        return node
    regions = (substituted(each, {v.name: mapping.get(v.name, v) for v in each.captures}) for each in node.regions)
    return replace(node, inputs=tuple(mapping.get(value.name, value) for value in node.inputs), regions=tuple(regions))


def _with_nodes(function: Function, nodes: Sequence[Node]) -> Function:
    return function if tuple(nodes) == function.nodes else replace(function, nodes=tuple(nodes))


def _with_regions(node: Node, regions: Any) -> Node:
    return node if (regions := tuple(regions)) == node.regions else replace(node, regions=regions)


def _with_entry(program: Program, entry: Function, constants: Mapping[str, Any]) -> Program:
    contents = {v.name: (constants if v.name in constants else program.constants)[v.name] for v in entry.captures}
    return replace(program, entry=entry, constants=contents, _native={})


def _nearest(body: Function, value: Value, lost: Collection[str]) -> Value | None:
    pending, seen = [value], {value.name}
    for each in pending:
        if each.name not in lost and each.type == value.type:
            return each
        reads = body.nodes[body.producers[each.name]].reads if each.name in body.producers else ()
        pending += [read for read in reads if read.name not in seen]
        seen.update(read.name for read in reads)
    return None


def _without_spare_plumbing(function: Function) -> Function:
    used, nodes = {value.name for value in function.outputs}, []
    for node in reversed(function.nodes):
        if not roles.is_plumbing(node) or any(value.name in used for value in node.outputs):
            nodes.append(node)
            used.update(value.name for value in node.reads)
    return _with_nodes(function, nodes[::-1])
