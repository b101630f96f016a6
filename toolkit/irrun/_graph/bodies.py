"""Edits across the boundary of a region: take a body out as a program, or put a callee in place of its call."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from . import roles
from .cutting import Cutter
from .memory import zeros
from .model import ABSENT, COPY, Function, Node, Value
from .program import Program, arguments_of, derive, format_of
from .types import ScalarType, TensorType, UnrankedType


def arguments_for(region: Function, operands: Sequence[Any]) -> Sequence[Any] | None:
    """What a region that takes its node's last `operands` is first run on. None if those do not fit it."""
    if len(operands) < len(region.inputs):
        return None
    given = operands[len(operands) - len(region.inputs) :]
    for value, content in zip(region.inputs, given, strict=True):
        if isinstance(value.type, TensorType) and not (
            isinstance(content, np.ndarray) and value.type.admits(content.shape)
        ):
            return None
    return given


def hoisted(outer: Cutter, position: int, region: Function, given: Sequence[Any] | None) -> Program | None:
    """A region of the node at `position` as a program, on the arguments `given` to it, else on zeros.

    What it captures keeps its nature, and so do the operands that it is handed. What a loop carries is an input.
    """
    node, program, format = outer.nodes[position], outer.program, outer.format
    # Not the flags and tokens that only the holder takes.
    outputs = (
        v for v in region.outputs if not format.declares_types or format.can_hold(v, zeros(v.type), constant=False)
    )
    region = _without_spare_plumbing(replace(region, outputs=tuple(dict.fromkeys(outputs))))
    used = {value.name for value in replace(region, inputs=()).captures}
    contents = [zeros(value.type) for value in region.inputs] if given is None else given
    operands: Sequence[Value | None] = [None] * len(contents)
    if roles.is_call(node):
        operands = [*node.inputs, *[ABSENT] * len(contents)]
    elif format.regions_take_operands:
        operands = node.inputs[len(node.inputs) - len(contents) :]
        carried = len(node.outputs) if roles.is_loop(node) else 0
        operands = [None if index < carried else operand for index, operand in enumerate(operands)]
    inputs, constants, mapping, barred = {}, {}, {}, set[str]()
    for value, content, operand in zip(region.inputs, contents, operands, strict=False):
        if operand is ABSENT or value.name not in used:
            mapping[value.name] = ABSENT
            continue
        if operand and not format.declares_types:  # A function takes whatever types its caller has.
            value = mapping[value.name] = Value(value.name, operand.type)
        is_constant = operand is not None and not outer.varies(operand, position)
        is_shapeless = given is None and isinstance(value.type, UnrankedType)
        can_feed = format.can_hold(value, content, constant=is_constant) or isinstance(value.type, ScalarType)
        if is_shapeless or not can_feed:
            barred.add(value.name)
        elif is_constant:
            constants[value.name] = content
        else:
            inputs[value] = content
    if barred and given is not None:
        return None
    if barred:
        region, fed = _without_readers(region, barred, program)
        inputs.update((value, zeros(value.type)) for value in fed)
    before = outer.providing(position, region.captures)
    inputs.update(zip(before.entry.inputs, arguments_of(before), strict=True))
    captured = [value for value in before.entry.outputs if value.name in before.constants]
    body = substituted(region, mapping | {value.name: value for value in (*inputs, *captured)})
    entry = replace(program.entry, inputs=tuple(inputs), nodes=before.nodes + body.nodes, outputs=body.outputs)
    return _with_entry(derive(before, args=inputs.values()), entry, constants)


def _without_readers(region: Function, barred: set[str], program: Program) -> tuple[Function, list[Value]]:
    """Less the nodes that read what can be no input, such as a loop's untyped index, and the inputs for them."""
    nodes, fed = [], []
    for node in region.nodes:
        if barred.isdisjoint(value.name for value in node.reads):
            nodes.append(node)
            continue
        for value in node.outputs:
            is_ranked = not isinstance(value.type, UnrankedType)
            if is_ranked and format_of(program).can_hold(value, zeros(value.type), constant=False):
                fed.append(value)
            else:
                barred.add(value.name)
    outputs = tuple(value for value in region.outputs if value.name not in barred)
    return replace(region, nodes=tuple(nodes), outputs=outputs), fed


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
        suffix = fresh([*(node.name for node in callee.nodes), *callee.producers])
        for node in callee.nodes:
            copies = tuple(Value(value.name + suffix, value.type) for value in node.outputs)
            nodes.append(replace(_rewired(node, inner), name=node.name + suffix, outputs=copies))
            inner.update(zip((value.name for value in node.outputs), copies, strict=True))
        results = [inner.get(value.name, value) for value in callee.outputs]
        if format_of(program).spreads_result and [value.name for value in call.outputs] != [call.name]:
            outputs = [value for value in outputs if value not in call.outputs] + results
        else:
            mapping.update(zip((value.name for value in call.outputs), results, strict=False))
    entry = replace(program.entry, nodes=tuple(nodes), outputs=tuple(mapping.get(v.name, v) for v in outputs))
    return _with_entry(program, entry, {})


def without_nodes(
    program: Program, body: Function, gone: Collection[int], contents: Mapping[str, Any], *, bypass: bool
) -> Program | None:
    """Take nodes out of a region, and leave its signature. Their users get a constant, from `contents` if it is there.

    With `bypass` they get the nearest ancestor of the same type instead, where there is one. None if that gives
    no valid program.
    """
    lost = {value.name: value for position in gone for value in body.nodes[position].outputs}
    mapping = {name: near for name, value in lost.items() if bypass and (near := _nearest(body, value, lost))}
    kept = tuple(node for position, node in enumerate(body.nodes) if position not in gone)
    edited = _without_spare_plumbing(substituted(replace(body, nodes=kept), mapping))
    constants = {}
    for value in edited.captures:
        if value.name in lost:
            if value.name not in contents and isinstance(value.type, UnrankedType):
                return None
            constants[value.name] = content = contents[value.name] if value.name in contents else zeros(value.type)
            if not format_of(program).can_hold(value, content, constant=True):
                return None
    entry = rebuilt(program.entry, lambda function: edited if function is body else function)
    return format_of(program).with_valid_regions(
        _with_entry(program, _without_spare_plumbing(entry), constants), program
    )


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
    return derive(program, entry=entry, constants=contents)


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
