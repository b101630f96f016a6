"""A quantized file against the float module that it came from."""

from __future__ import annotations

from typing import Any

from ...._engine.columns import identify
from ...._engine.executors import reference_for
from ...._engine.store import Store
from ...._graph.dataflow import Op, Slot, downstream, flatten
from ...._graph.program import Program, arguments_of
from ...._judge.quantized.flow import Flow
from ...._judge.quantized.layers import Layers
from ...._judge.rows import Row
from ...diff.values import Run
from ..findings import Bound, Findings, Sides, unobserved


def against_floats(bound: Bound, flat: Program, owners: list[str], sides: Sides, memory: Any) -> Findings:
    """The findings on `flat`, which is the bound file with its calls inlined, on the engine."""
    findings = Findings(bound.file, sides, [unobserved(node, "not aligned") for node in flat.nodes], owners)
    store = Store(memory)
    module = Run(bound.module, flatten(bound.module), store)
    module.execute(arguments_of(bound.module), reference_for(bound.module))
    file = Run(flat, flatten(flat), store).execute(arguments_of(flat))
    if failed := module.failed or file.failed:
        findings.unknown = f"The two could not be compared, as an op cannot be run: {failed[0]}"
        return findings
    ours, theirs = file.graph.named, module.graph.named
    inputs = [
        (slot, ours[name]) for name in bound.inputs for slot in module.graph.inputs if slot.name == bound.inputs[name]
    ]
    results = [(theirs[old], ours[new]) for new, old in bound.outputs]
    floats, quantized = (Flow(run.program, run.graph, run.values) for run in (module, file))
    layers = Layers(floats, quantized, inputs, results)

    spoiled = downstream(file.graph, [fault.pair[1] for fault in layers.faults])
    for new, old in layers.pairs.items():
        if new.op and new.op.path:
            findings.rows[new.op.path[0]] = _row(new.op, layers, old, new, new in spoiled)
    for fault in layers.faults:
        against = " and ".join(map(str, fault.suspects)) or fault.pair[0].name
        if fault.op and fault.op.path:
            row = findings.rows[fault.op.path[0]]
            row.verdict, row.note = "at fault", f"{fault.cause}, against the module's {against}"
        else:
            findings.failure = f"{fault.pair[1].name} is not the module's {against}: {fault.cause}"
    findings.unknown = " ".join(layers.gaps)
    if not layers.faults and not layers.gaps:
        findings.remarks.append(layers.summary)
    return findings


def _row(op: Op, layers: Layers, old: Slot, new: Slot, is_spoiled: bool) -> Row:
    errors = layers.errors(old, new)
    cells = identify(op.node, [layers.quantized.values[new]]) | {"reference": old.name, "accumulated": errors.error}
    cells |= {f"accumulated_{name}": getattr(errors, name) for name in ("relative", "snr", "worst")}
    if is_spoiled:
        return Row(op.node, "inherited", cells=cells)
    if errors.error:
        return Row(op.node, "rounding", "it is within the steps of quantization", cells)
    return Row(op.node, "agrees", cells=cells)
