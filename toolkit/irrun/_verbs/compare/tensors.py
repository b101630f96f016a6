"""The values behind a row of a comparison. They are not kept, so the program is replayed up to there."""

from __future__ import annotations

from dataclasses import replace
from typing import Any, NamedTuple

from ..._engine.devices.placement import to_host
from ..._engine.evaluator import Evaluator
from ..._engine.executors import reference_for
from ..._engine.trace import UnknownName
from ..._formats.inputs import spelled
from ..._graph import storage
from ..._graph.checks import observable
from ..._graph.model import Node, original_name
from ..._graph.program import Program, arguments_of
from ..._judge.exposure import flattened
from ..._judge.opinions import tensors_in
from ..._judge.replay import Replay, pairs
from ..._judge.subjects import slots
from ..._support.errors import IrrunError
from .findings import Findings


class Tensors(NamedTuple):
    """One result of an op: the subject's, the reference's from the same inputs, and that of the reference's own run."""

    actual: Any
    expected: Any
    accumulated: Any


def tensors_of(findings: Findings, name: str) -> list[Tensors]:
    if (replay := findings.replay) is None:
        raise IrrunError("This comparison has no intermediate values.")
    judged = {original_name(row.node.name): row.node for row in reversed(findings.rows)}
    nodes = {node.name: node for node in findings.program.nodes} | judged
    if (known := spelled(name, nodes)) not in nodes:
        raise UnknownName.among(name, list(nodes), "op in this comparison")
    node = nodes[known]
    if findings.counterparts is not None:
        counterpart = findings.counterparts.get(node.name)
        keys = [key for each in replay.program.nodes if each.name == counterpart for key in slots(each)]
    else:
        keys = list(slots(node)) if known in judged else _returned_by(node, findings.program)
    found = _replayed(replace(replay), set(keys))  # A replay has state, and several threads may ask.
    return [each for key in keys for each in found.get(key, [Tensors(None, None, None)])]


def _returned_by(call: Node, program: Program) -> list[str]:
    """The names that a call's results have once it is inlined."""
    visible = observable(program)
    if not call.regions or call.name not in {node.name for node in visible.nodes}:
        return []
    flat, _ = flattened(replace(visible, entry=replace(visible.entry, outputs=call.outputs)))
    return [value.name for value in flat.entry.outputs]


def _replayed(replay: Replay, keys: set[str]) -> dict[str, list[Tensors]]:
    found: dict[str, list[Tensors]] = {}
    wanted = {key for node in replay.program.nodes for key in slots(node)} & keys
    own = Evaluator(replay.program, reference_for(replay.program), record=False)
    for op, _ in zip(replay, own.steps(arguments_of(replay.program)), strict=False) if wanted else ():
        for (key, value), theirs, ours in zip(slots(op.step.node).items(), op.actual, op.expected, strict=True):
            if key in wanted:
                tensors = pairs(replace(op, actual=[theirs], expected=[ours]))
                drifted = tensors_in(own.frame.values[value.name])
                found[key] = [
                    Tensors(*storage.copy_all(to_host((*x, y)))) for x, y in zip(tensors, drifted, strict=False)
                ]
        if found.keys() == wanted:
            break
    return found
