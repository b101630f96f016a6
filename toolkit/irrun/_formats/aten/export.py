"""From what PyTorch users have (a module, a function, an fx graph, an exported program) to a `Program`."""

from __future__ import annotations

import contextlib
import re
from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch.export.graph_signature import ConstantArgument, InputKind, OutputKind
from torch.utils import _pytree

from ..._graph.model import Function, Node, Operand, Origin, Value
from ..._graph.program import Program, derive, held_arguments, signature_of
from ..._graph.signature import Role, Signature
from ..._graph.torch_tensors import Bridge, device_of, to_numpy
from ..._graph.types import TensorType
from ..._guest.dynamic_shapes import export, spelled_out
from ..._guest.modules import as_module, containers, with_keywords
from ..._support.errors import IrrunError, NotCaptured, summarize
from ..generate import generate_inputs
from ..inputs import checked_args
from .arguments import call_of, flatten, matched
from .callables import bound_arguments, unwrapped
from .examples import integer_ranges, traced_arguments
from .format import AtenFormat
from .origins import origin_of_error, recording_origins
from .reader import Reader
from .tracing import quietly, restoring

_WRITTEN_BACK = ("BUFFER_MUTATION", "PARAMETER_MUTATION", "USER_INPUT_MUTATION")
_ROLES: dict[InputKind, Role] = {InputKind.PARAMETER: "parameter", InputKind.BUFFER: "buffer"}
_PRODUCTS = {f"aten.{name}.default" for name in ("linear", "matmul", "mm", "bmm", "addmm", "baddbmm", "mv", "dot")}


def from_module(
    source: Any,
    args: Any,
    kwargs: Mapping[str, Any] | None,
    dynamic_shapes: Any,
    entry: str | None,
    copy: bool,
) -> Program:
    """Export a module or a function. Raises `NotCaptured` where the fault is not with the arguments' form."""
    model, _ = unwrapped(source, entry)
    if isinstance(model, torch.jit.ScriptModule | torch.jit.ScriptFunction):
        raise IrrunError("torch.export cannot capture a TorchScript module. Pass the nn.Module that it was made from.")
    traced = None
    if args is None and not kwargs and isinstance(model, torch.fx.GraphModule) and (traced := traced_arguments(model)):
        args, kwargs, dynamic_shapes = traced[0], traced[1], traced[2] if dynamic_shapes is None else dynamic_shapes
    positional, keywords = bound_arguments(model, args, kwargs)
    if any(map(torch.is_autocast_enabled, ("cpu", "cuda"))):
        raise NotCaptured("An autocast block around the call would not be part of the program. Put it inside forward.")
    module = as_module(model, positional, keywords)
    module = with_keywords(module, keywords) if dynamic_shapes else module
    passed = {
        key: each for key, each in (*enumerate(positional), *keywords.items()) if isinstance(each, torch.nn.Module)
    }
    positional, keywords = _replaced(positional, keywords, dict.fromkeys(passed))
    with quietly(), restoring(module), containers(positional, keywords, module), _passing(module, passed):
        try:
            dynamic_shapes = spelled_out(module, positional, keywords, dynamic_shapes)
        except ValueError as error:
            raise IrrunError(f"dynamic_shapes= does not fit the arguments: {error}.") from None
        # A distinct object for each argument: given the same tensor twice, export would use one input for both.
        positional, keywords = _pytree.tree_map_only(torch.Tensor, torch.Tensor.detach, (positional, keywords))
        try:
            with torch.no_grad(), recording_origins(module):
                exported = export(module, positional, keywords, dynamic_shapes)
        except Exception as error:
            raise _export_error(module, error) from error
    free = () if isinstance(model, torch.nn.Module) else module.parameters()
    program = from_exported(exported, type(module).__name__, copy, free)
    if passed and (call := signature_of(program).call):
        names: dict[Any, Any] = dict(enumerate(call.arguments))
        arguments = {**call.arguments, **{names.get(key, key): each for key, each in passed.items()}}
        program = derive(program, signature=replace(signature_of(program), call=replace(call, arguments=arguments)))
    return with_generated_tensors(program) if traced else program


def _replaced(args: tuple, kwargs: Mapping[str, Any], new: Mapping[Any, Any]) -> tuple[tuple, dict]:
    """The arguments, with those in `new` by their positions or names."""
    return tuple(new.get(at, each) for at, each in enumerate(args)), {key: new.get(key, kwargs[key]) for key in kwargs}


def _passing(module: torch.nn.Module, passed: Mapping[Any, torch.nn.Module]) -> contextlib.AbstractContextManager[Any]:
    """Export takes no module as an argument. It is given None, and in this block the call gets the module back."""
    if not passed:
        return contextlib.nullcontext()
    return module.register_forward_pre_hook(lambda _, args, kwargs: _replaced(args, kwargs, passed), with_kwargs=True)


def from_run(source: Any, args: Any, kwargs: Mapping[str, Any] | None, entry: str | None, *, backward: bool) -> Program:
    """The ops that eager PyTorch runs in this call. Unlike an export, they include hooks and custom gradients."""
    from .recording import from_call

    model, _ = unwrapped(source, entry)
    call = bound_arguments(model, args, kwargs)
    return from_call(as_module(model, *call), *call, backward=backward)


def differentiated(program: Program, source: Any, args: Any, kwargs: Mapping[str, Any] | None) -> Program:
    """The program read from `source` with a backward pass, to its parameters and the arguments that ask for one."""
    from .recording import with_backward

    trainable = {name for name, role in signature_of(program).weights.items() if role == "parameter"}
    if isinstance(source, torch.export.ExportedProgram):
        paths = source.graph_signature.inputs_to_parameters
        trainable -= {name for name, path in paths.items() if not source.state_dict[path].requires_grad}
        if args is None and not kwargs:
            args, kwargs = source.example_inputs or (None, None)
    if args is not None or kwargs:
        given = zip(program.entry.inputs, matched(program, () if args is None else args, kwargs), strict=True)
        trainable |= {value.name for value, each in given if getattr(each, "requires_grad", False)}
    return with_backward(program, trainable)


def from_exported(
    exported: torch.export.ExportedProgram, name: str = "main", copy: bool = False, free: Iterable[torch.Tensor] = ()
) -> Program:
    """Read an exported program. Without `copy`, the result shares the weights that are on the CPU.

    `free` are parameters that a function has in its variables, which export takes for constants.
    """
    trainable = {each.data_ptr() for each in free if each.layout == torch.strided and each.numel()}
    if _has_transforms(exported):
        with quietly():
            exported = _without_transforms(exported, name)
    module, signature = exported.graph_module, exported.graph_signature
    reader = Reader(module, Bridge(copy=copy))
    state = {**exported.constants, **exported.state_dict}
    bound: list[Any] = []
    leaves: list[Any] = []
    weights: dict[str, Role] = {}
    targets: dict[tuple[bool, str], Value] = {}  # A buffer may have the name of an input.
    written = {spec.target for spec in signature.output_specs if spec.kind.name in _WRITTEN_BACK}
    for node, spec in zip(module.graph.find_nodes(op="placeholder"), signature.input_specs, strict=True):
        if spec.kind == InputKind.USER_INPUT:
            leaves.append(spec.arg.value if isinstance(spec.arg, ConstantArgument) else reader.value(node))
            bound.append(leaves[-1])
        elif isinstance(state.get(spec.target), torch.Tensor):
            is_used = node.users or spec.target in written
            bound.append(reader.constant(node.name, state[spec.target]) if is_used else None)
            if is_used and spec.kind in _ROLES:
                weights[bound[-1].name] = _ROLES[spec.kind]
            elif is_used and state[spec.target].data_ptr() in trainable:
                weights[bound[-1].name] = "parameter"
        else:
            raise NotCaptured(f"Input {node.name} of {name} is a {spec.kind.name.lower()}; irrun handles tensors only.")
        targets[spec.kind == InputKind.USER_INPUT, spec.target or node.name] = bound[-1]

    nodes: list[Node] = []
    results = list(zip(signature.output_specs, reader.body(module, bound, nodes, Origin()), strict=True))
    for spec, value in results:
        if spec.kind.name in _WRITTEN_BACK:
            nodes.append(_write_back(targets[spec.kind == OutputKind.USER_INPUT_MUTATION, spec.target], value))
    outputs = reader.results([value for spec, value in results if spec.kind.name not in _WRITTEN_BACK])
    entry = Function(name, tuple(leaf for leaf in leaves if isinstance(leaf, Value)), tuple(nodes), outputs)
    _check_products(entry)

    constants = {value.name: reader.constants[value.name] for value in entry.captures}
    call = call_of(exported, leaves)
    device = device_of(node.meta.get("val") for node in module.graph.nodes)
    program = derive(
        Program(entry, constants, AtenFormat()),
        signature=Signature(call, _with_inner_weights(entry, weights), device=device),
    )
    examples = flatten(call, *exported.example_inputs) if exported.example_inputs else None
    if examples is None or any(isinstance(value, torch._subclasses.FakeTensor) for value in examples):
        return with_generated_tensors(program)
    return derive(program, args=checked_args(program, to_numpy(examples)))


def _with_inner_weights(entry: Function, weights: dict[str, Role]) -> dict[str, Role]:
    """The roles, also under the names that weights have inside regions. A region takes its op's last operands."""
    for node in entry.walk():
        for region in node.regions:
            pairs = zip(reversed(region.inputs), reversed(node.inputs), strict=False)
            weights |= {inner.name: weights[outer.name] for inner, outer in pairs if outer.name in weights}
    return weights


def with_generated_tensors(program: Program) -> Program:
    """Numbers that the program was traced with are kept: they are often sizes, which its tensors have to match."""
    args = generate_inputs(program, integer_ranges(program.entry))
    if (traced := held_arguments(program)) is not None:
        args = tuple(new if isinstance(new, np.ndarray) else old for new, old in zip(args, traced, strict=True))
    return replace(derive(program, args=args), inputs_generated=bool(args))


def _has_transforms(exported: torch.export.ExportedProgram) -> bool:
    """`vmap` and `grad` leave calls that switch torch into another mode, so the ops after them cannot run alone."""
    graphs = [each.graph for each in exported.graph_module.modules() if isinstance(each, torch.fx.GraphModule)]
    homes = {getattr(node.target, "__module__", None) or "" for graph in graphs for node in graph.nodes}
    return any("_functorch" in home for home in homes)


def _without_transforms(exported: torch.export.ExportedProgram, name: str) -> torch.export.ExportedProgram:
    try:
        return exported.run_decompositions({})
    except Exception as error:
        raise NotCaptured(
            f"torch.export cannot turn the torch.func calls of {name} into ops: {_cause(error)}"
        ) from error


def _check_products(function: Function) -> None:
    """Export lets through a product of float64 and float32, as NumPy arguments make it, which PyTorch will not run."""
    for node in function.nodes:
        if node.op in _PRODUCTS:
            dtypes = dict.fromkeys(value.type.dtype for value in node.inputs if isinstance(value.type, TensorType))
            if len(dtypes) > 1:
                raise IrrunError(
                    f"PyTorch cannot multiply {' and '.join(dtypes)}, as {node.describe()} would have to. "
                    "Give the arguments the dtype of the weights."
                )


def _write_back(target: Value, value: Value) -> Node:
    """A functionalized program returns what it would have written; `ExportedProgram.module()` copies it back."""
    name = f"{target.name}_update"
    attrs = {"self": Operand(0), "src": Operand(1)}
    return Node("aten.copy_.default", name, (target, value), (Value(name, target.type),), attrs, (), (0,), ((0, 0),))


def _export_error(module: torch.nn.Module, error: Exception) -> IrrunError:
    text, advice = str(error), ""
    if "data-dependent" in text or "DataDependent" in type(error).__name__:
        advice = "\nThe model branches on the value of a tensor. Write that branch with torch.cond or torch.where."
    elif "Constraints violated" in text:
        advice = "\n" + text.split("\n\n")[0].partition("\n")[2][:2000]
    name, place = type(module).__name__, origin_of_error(error, module)
    kind = IrrunError if "dynamic-shapes-validation" in text else NotCaptured
    return kind(f"torch.export cannot capture {name} with these arguments: {_cause(error)}{place}{advice}")


def _cause(error: Exception) -> str:
    """Dynamo's first line gives only the kind of failure."""
    explanation = re.search(r"Explanation: (?:.*: got )?(.+)", str(error))
    return summarize(error) + (f": {explanation[1][:500]}" if explanation else "")
