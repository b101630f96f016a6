"""Backends with a planted fault. Every tool calls these same functions, and they do the counting.

They import nothing from this package, because a reproducer must be able to hold their source.
"""

from __future__ import annotations

import json
import os
import signal
import time
from collections.abc import Callable, Sequence
from typing import Any

# For each fault, the ops that set it off and what then happens. "outlier" is a linear op with one large weight.
FAULTS = {
    "named": (("erf",), "names"),
    "unnamed": (("erf",), "raises"),
    "crash": (("erf",), "dies"),
    "wrong": (("erf",), "negates"),
    "pair": (("tanh", "relu"), "raises"),
    "triple": (("sigmoid", "tanh", "relu"), "raises"),
    "apart": (("erf", "sin"), "raises"),
    "layer": (("outlier",), "raises"),
    "layer-wrong": (("outlier",), "negates"),
}
OUTLIER = 7.0
LOG = "CULPRIT_BENCH_LOG"

Ops = dict[str, tuple[str, Sequence[str]]]  # The kind and the operands of each op, by the name of its result.


def log(event: str, **facts: Any) -> None:
    """To a file, since the calls come from many processes, and some of those die."""
    with open(os.environ[LOG], "a") as file:
        file.write(json.dumps({"event": event, "time": time.time(), **facts}) + "\n")


def matched(fault: str, ops: Ops) -> list[str]:
    """The ops that set the fault off, or none. Each must feed the next, except in "apart"."""
    kinds = FAULTS[fault][0]
    if fault == "apart":
        found = {kind: name for name, (kind, _) in ops.items() if kind in kinds}
        return list(found.values()) if len(found) == len(kinds) else []
    chains = [[name] for name, (kind, _) in ops.items() if kind == kinds[-1]]
    for kind in kinds[-2::-1]:
        chains = [[name, *chain] for chain in chains for name in ops[chain[0]][1] if ops.get(name, ("",))[0] == kind]
    return chains[0] if chains else []


def torch_ops(program: Any, inputs: Sequence[Any]) -> Ops:
    """A weight is an attribute under irrun, and an input under `fx_minifier`."""
    given = dict(zip(program.graph.find_nodes(op="placeholder", sort=False), inputs, strict=True))
    ops = {}
    for node in program.graph.nodes:
        if node.op == "call_function":
            kind = node.target.__name__.partition(".")[0]
            if kind == "linear":
                weight = node.args[1]
                tensor = given[weight] if weight in given else getattr(program, weight.target)
                kind = "outlier" if tensor.max() == OUTLIER else kind
            ops[node.name] = kind, [each.name for each in node.all_input_nodes]
    return ops


def onnx_ops(model: Any) -> Ops:
    from onnx.numpy_helper import to_array

    large = {each.name for each in model.graph.initializer if (to_array(each) == OUTLIER).any()}
    return {
        node.output[0]: ("outlier" if large.intersection(node.input) else node.op_type.lower(), node.input)
        for node in model.graph.node
        if node.op_type != "Constant"
    }


def strike(fault: str, ops: Ops, spelling: str) -> str | None:
    """Count the call, and fail as the fault says. Returns the result to be negated, if any."""
    log("call", nodes=len(ops))
    found, effect = matched(fault, ops), FAULTS[fault][1]
    if not found:
        return None
    if effect == "names":
        raise NotImplementedError(f"planted: no lowering for {spelling}")
    if effect == "raises":
        raise RuntimeError("planted: internal error")
    if effect == "dies":
        log("verdict", failed=True)
        os.kill(os.getpid(), signal.SIGSEGV)
    return found[0]


def torch_backend(fault: str, program: Any, inputs: Sequence[Any]) -> Callable[..., Any]:
    import torch

    negated = strike(fault, torch_ops(program, inputs), "aten.erf.default")

    class Faulty(torch.fx.Interpreter):
        def run_node(self, node: Any) -> Any:
            value = super().run_node(node)
            return -value if node.name == negated else value

    return program if negated is None else Faulty(program).run


def onnx_backend(fault: str, model: Any, inputs: Sequence[Any]) -> Callable[..., Any]:
    import onnx

    negated = strike(fault, onnx_ops(model), "Erf")
    if negated is not None:
        model = onnx.load_from_string(model.SerializeToString())
        index = next(index for index, node in enumerate(model.graph.node) if node.output[0] == negated)
        model.graph.node[index].output[0] = "unharmed"
        model.graph.node.insert(index + 1, onnx.helper.make_node("Neg", ["unharmed"], [negated]))
    return onnx_runner(model)


def onnx_runner(model: Any) -> Callable[..., Any]:
    def run(*inputs: Any) -> Any:
        import onnxruntime

        options = onnxruntime.SessionOptions()
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
        session = onnxruntime.InferenceSession(model.SerializeToString(), options)
        return session.run(None, dict(zip((each.name for each in session.get_inputs()), inputs, strict=True)))

    return run
