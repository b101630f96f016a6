"""From what PyTorch users have (a module, an fx graph, an exported program) to a `Program`."""

from __future__ import annotations

import copy
import inspect
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch.export.graph_signature import ConstantArgument, InputKind, OutputKind
from torch.utils import _pytree

from ..._errors import IrrunError, summarize
from ..._graph import storage
from ..._graph.analysis import Dependencies
from ..._graph.model import Function, Node, Operand, Origin, Value
from ..._graph.program import Program
from .arguments import Signature, as_torch
from .format import ATEN
from .origins import recording_helpers, users_frame
from .reader import Reader
from .tensors import to_numpy

_WRITTEN_BACK = ("BUFFER_MUTATION", "PARAMETER_MUTATION", "USER_INPUT_MUTATION")


def from_module(
    module: torch.nn.Module, args: Any, kwargs: Mapping[str, Any] | None, dynamic_shapes: Any, entry: str | None
) -> Program:
    if isinstance(module, torch.jit.ScriptModule):
        raise IrrunError("torch.export cannot capture a TorchScript module. Pass the nn.Module that it was made from.")
    module = getattr(module, "_orig_mod", module)  # What `torch.compile` wraps.
    name = type(module).__name__
    if entry not in (None, "forward"):
        module = _with_entry(module, entry)
    generated = args is None and not kwargs and isinstance(module, torch.fx.GraphModule)
    positional, keywords = _split_arguments(module, _examples(module) if generated else args, kwargs)
    try:
        with torch.no_grad(), recording_helpers(), torch.random.fork_rng(devices=[]):
            exported = torch.export.export(module, positional, keywords, dynamic_shapes=dynamic_shapes)
    except Exception as error:
        raise _export_error(name, error) from error
    program = from_exported(exported, name)
    return replace(program, _args=None) if generated else program


def from_exported(exported: torch.export.ExportedProgram, name: str = "main") -> Program:
    module, signature = exported.graph_module, exported.graph_signature
    reader = Reader(module)
    state = {**exported.constants, **exported.state_dict}
    bound: list[Any] = []
    leaves: list[Any] = []
    targets: dict[str, Value] = {}
    for node, spec in zip(module.graph.find_nodes(op="placeholder"), signature.input_specs, strict=True):
        if spec.kind == InputKind.USER_INPUT:
            leaves.append(spec.arg.value if isinstance(spec.arg, ConstantArgument) else reader.value(node))
            bound.append(leaves[-1])
        elif isinstance(state.get(spec.target), torch.Tensor):
            bound.append(reader.constant(node.name, state[spec.target]))
        else:
            raise IrrunError(f"Input {node.name} of {name} is a {spec.kind.name.lower()}; irrun handles tensors only.")
        targets[spec.target or node.name] = bound[-1]

    nodes: list[Node] = []
    results = list(zip(signature.output_specs, reader.body(module, bound, nodes, Origin(), False), strict=True))
    nodes += [_write_back(targets[spec.target], value) for spec, value in results if spec.kind.name in _WRITTEN_BACK]
    outputs = reader.results([value for spec, value in results if spec.kind == OutputKind.USER_OUTPUT])
    entry = Function(name, tuple(leaf for leaf in leaves if isinstance(leaf, Value)), tuple(nodes), outputs)

    # Weights are shared with the module, but for those that running the module again would change under us.
    constants = {value.name: reader.constants[value.name] for value in entry.captures}
    written = [key for key in Dependencies(entry).writers if key in constants]
    constants.update(zip(written, storage.copy_all(constants[key] for key in written), strict=True))

    call = Signature(exported.call_spec.in_spec, tuple(leaves), _parameter_names(exported))
    program = Program(entry, constants, ATEN, _native={"signature": call})
    if exported.example_inputs is None:
        return program
    examples = call.flatten(*exported.example_inputs)
    if any(isinstance(value, torch._subclasses.FakeTensor) for value in examples):
        return program
    return replace(program, _args=tuple(storage.copy_all(to_numpy(examples))))


def _with_entry(module: torch.nn.Module, entry: str) -> torch.nn.Module:
    """A shallow copy of the module whose `forward` is another of its methods."""
    method = getattr(type(module), entry, None)
    if not callable(method):
        raise IrrunError(f"{type(module).__name__} has no method {entry!r} to use as the entry.")
    twin = copy.copy(module)
    twin.__class__ = type(type(module).__name__, (type(module),), {"forward": method})
    return twin


def _write_back(target: Value, value: Value) -> Node:
    """A functionalized program returns what it would have written; `ExportedProgram.module()` copies it back."""
    name = f"{target.name}_update"
    attrs = {"self": Operand(0), "src": Operand(1)}
    return Node("aten.copy_.default", name, (target, value), (Value(name, target.type),), attrs, (), (0,), ((0, 0),))


def _parameter_names(exported: torch.export.ExportedProgram) -> tuple[str, ...]:
    calls = exported.module_call_graph
    return tuple(getattr(calls[0].signature, "forward_arg_names", None) or ()) if calls else ()


def _split_arguments(module: torch.nn.Module, args: Any, kwargs: Mapping[str, Any] | None) -> tuple[tuple, dict]:
    name, forward = type(module).__name__, inspect.signature(module.forward)
    if isinstance(args, Mapping):
        positional, keywords = (), {**args, **(kwargs or {})}
    else:
        positional, keywords = tuple(args or ()), dict(kwargs or {})
    try:
        forward.bind(*positional, **keywords)
    except TypeError as error:
        parameters = ", ".join(str(p.replace(annotation=p.empty)) for p in forward.parameters.values())
        hint = " Pass example inputs, as in irrun.load(model, (x,))." if args is None and not kwargs else ""
        raise IrrunError(f"The arguments do not fit {name}.forward({parameters}): {error}.{hint}") from None
    return _pytree.tree_map_only(np.ndarray | torch.Tensor, _own_tensor, (positional, keywords))


def _own_tensor(value: Any) -> torch.Tensor:
    """A distinct object for each argument: given the same tensor twice, export would use one input for both."""
    return as_torch(value).detach()


def _examples(module: torch.fx.GraphModule) -> tuple[Any, ...] | None:
    """Zeros of the types that tracing left on the graph's inputs, if it did."""
    placeholders = module.graph.find_nodes(op="placeholder")
    examples = [node.meta.get("val", node.meta.get("example_value")) for node in placeholders]
    if not all(isinstance(example, torch.Tensor) for example in examples):
        return None
    return tuple(
        torch.zeros([size if isinstance(size, int) else size.node.hint or 2 for size in each.shape], dtype=each.dtype)
        for each in examples
    )


def _export_error(name: str, error: Exception) -> IrrunError:
    text, advice = str(error), ""
    if "data-dependent" in text or "DataDependent" in type(error).__name__:
        advice = "\nThe model branches on the value of a tensor. Write that branch with torch.cond or torch.where."
    elif "Suggested fixes" in text:
        advice = "\n" + text[text.index("Suggested fixes") :].split("\n\n")[0]
    place = users_frame(error)
    return IrrunError(
        f"torch.export cannot capture {name} with these arguments: {summarize(error)}"
        + (f"\n  at {place}" if place else "")
        + advice
    )
