"""The graphs that Dynamo makes of a model, and parts of them, each as a snapshot that can be run like the model.

They hold PyTorch's Python functions, checkpoints and custom gradients, which no graph of ATen ops does.
"""

from __future__ import annotations

import copy
from collections.abc import Callable, Collection, Sequence
from typing import Any

import torch
from torch.fx import GraphModule, Node

from ..._formats.aten.dynamo_graph import standalone
from ..._formats.aten.snapshot import Snapshot
from ..._judge.eager import copy_of
from ..._support.cancel import Token
from ..._support.errors import RunError, summarize


def graphs(snapshot: Snapshot, grad: bool) -> list[Snapshot]:
    """Those of its first call, on the inputs that first reach them. Dynamo never runs in the user's process."""
    with Token(background=True).active():
        return snapshot.call(_graphs, grad)


def calls_in(graph: Snapshot) -> list[str]:
    """The names of the nodes that call something, in order."""
    return graph.call(_calls_in)


def part_of(graph: Snapshot, grad: bool, names: Collection[str]) -> Snapshot:
    """Those nodes, and the ones that they cannot do without, fed with what the others gave in an eager call."""
    return graph.call(_part_of, grad, names)


def _graphs(snapshot: Snapshot, grad: bool) -> list[Snapshot]:
    found: list[Snapshot] = []

    def keeping(graph: GraphModule, _: Sequence[Any]) -> Callable[..., Any]:
        pending = [graph]

        def run(*args: Any) -> Any:
            if pending:
                call = standalone(pending.pop(), args)
                found.append(Snapshot.of((call.module, [(call.args, {})], None)))
            return graph(*args)

        return run

    torch._dynamo.reset()
    with copy_of(snapshot, grad) as (model, ((args, kwargs), *_), _):
        try:
            torch.compile(model, backend=keeping)(*args, **kwargs)
        except Exception as error:
            raise RunError(f"Dynamo gives no graph: {summarize(error)}") from error
    return found


def _calls_in(graph: Snapshot) -> list[str]:
    with copy_of(graph, share=True) as (module, _, _):
        return [node.name for node in module.graph.nodes if node.op.startswith("call_")]


class _Recorder(torch.fx.Interpreter):
    """Keeps each value that the `kept` nodes read, as it is when the first of them does."""

    def __init__(self, module: GraphModule, kept: Collection[str]) -> None:
        super().__init__(module, garbage_collect_values=False)
        self._kept, self.read = kept, dict[Node, Any]()

    def run_node(self, node: Node) -> Any:
        for each in node.all_input_nodes if node.name in self._kept else ():
            value = self.env[each]
            if each not in self.read and isinstance(value, torch.Tensor):
                self.read[each] = copy.deepcopy(value.detach()).requires_grad_(value.requires_grad)
        return super().run_node(node)


def _part_of(graph: Snapshot, grad: bool, names: Collection[str]) -> Snapshot:
    with copy_of(graph, grad) as (module, ((args, _),), _):
        nodes, kept = list(module.graph.nodes), set(names)
        while True:  # What is no tensor cannot be fed in, so the node that gives it stays.
            recorder = _Recorder(module, kept)
            with torch.set_grad_enabled(grad):
                recorder.run(*copy.deepcopy(args))
            reads = [each for node in nodes if node.name in kept for each in node.all_input_nodes]
            needed = {each.name for each in reads if each.op.startswith("call_") and each not in recorder.read}
            if needed <= kept:
                break
            kept |= needed
        part, made = torch.fx.Graph(), dict[Node, Node]()
        fed = [each for each in nodes if each in reads and each.name not in kept and each.op != "get_attr"]
        made.update((each, part.placeholder(each.name)) for each in fed)
        for node in nodes:
            if node.name in kept or (node.op == "get_attr" and node in reads):
                made[node] = part.node_copy(node, made.__getitem__)
        is_wanted = (node for node in nodes if node.name in kept and any(user.name not in kept for user in node.users))
        part.output(tuple(made[node] for node in is_wanted))
        given = tuple(recorder.read.get(each, recorder.env[each]) for each in fed)
        return Snapshot.of((GraphModule(module, part, "Graph"), [(given, {})], None))
