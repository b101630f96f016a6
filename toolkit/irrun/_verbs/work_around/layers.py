"""Where a change is to a whole layer of `torch.nn`, so that a patch need only swap that layer for another."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping
from typing import Any, NamedTuple

import torch

from ..._dialects.rewrites import Rewrite
from ..._formats.aten import schema
from ..._formats.aten.snapshot import Snapshot
from ..._graph.model import Node, Operand
from ..._graph.program import Program
from ..._judge.eager import copy_of


class Swap(NamedTuple):
    """The layer at `path` calls `op` on its input and on these `arguments`, and does nothing else."""

    path: str
    op: str
    rewrite: Rewrite
    arguments: Mapping[str, Any]


def swaps(snapshot: Snapshot, program: Program, rewrites: Mapping[str, Rewrite]) -> list[Swap]:
    """One for each layer that holds the nodes named in `rewrites`. None at all unless that covers every node."""
    layers: dict[str, list[Node]] = defaultdict(list)
    for node in program.entry.walk():
        layers[node.origin.module].append(node)
    found = []
    for path, nodes in layers.items():
        if any(node.name in rewrites for node in nodes):
            first = nodes[0]
            if not all(
                _is_alike(node, first) and rewrites.get(node.name) is rewrites.get(first.name) for node in nodes
            ):
                return []
            found.append(Swap(path, first.op, rewrites[first.name], dict(list(first.attrs.items())[1:])))
    settings = {each.path: each.arguments for each in found}
    return found if snapshot.call(_are_settings, settings) else []


def _is_alike(node: Node, first: Node) -> bool:
    takes_input_alone = len(node.inputs) == 1 and next(iter(node.attrs.values())) == Operand(0)
    gives_tensor = not node.writes and not schema.is_packed(node)
    return takes_input_alone and gives_tensor and (node.op, node.attrs) == (first.op, first.attrs)


def _are_settings(snapshot: Snapshot, settings: Mapping[str, Mapping[str, Any]]) -> bool:
    """Whether each layer holds the op's arguments under their own names. They then hang on no input."""
    with copy_of(snapshot, share=True) as (model, _, _):
        layers = dict(model.named_modules()) if isinstance(model, torch.nn.Module) else {}
        return all(_holds(layers.get(path), arguments) for path, arguments in settings.items())


def _holds(layer: Any, arguments: Mapping[str, Any]) -> bool:
    if not type(layer).__module__.startswith("torch.nn.") or layer.state_dict() or list(layer.children()):
        return False
    if layer._forward_hooks or layer._forward_pre_hooks or "forward" in vars(layer):
        return False
    for name, wanted in arguments.items():
        held = getattr(layer, name, ...)
        if isinstance(wanted, tuple):
            held = tuple(held) if isinstance(held, list | tuple) else (held,) * len(wanted)
        if held != wanted:
            return False
    return True
