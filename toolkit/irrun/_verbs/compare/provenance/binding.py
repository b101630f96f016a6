"""Give a file and the module that it was exported from the same inputs, and say so if they do not fit each other."""

from __future__ import annotations

import contextlib
import inspect
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import torch
from torch.utils import _pytree

from ...._engine.load import follow, load
from ...._formats.aten.callables import unwrapped
from ...._formats.aten.onnx_mode import in_onnx_export
from ...._formats.inputs import normalize_args, with_args
from ...._formats.reading import needs_export
from ...._graph.analysis import Dependencies
from ...._graph.model import Value
from ...._graph.ops import info, info_named
from ...._graph.program import Program, arguments_of, format_of, signature_of
from ...._graph.types import OpaqueType, ScalarType, TensorType, UnrankedType
from ...._guest.modules import as_module
from ...._support.errors import IrrunError
from ..findings import Bound

_DROPOUTS = ("dropout", "random_dropout")
_NOT_A_FILE = (
    "A module is the reference only for ONNX or MLIR that was exported from it. "
    "A PyTorch source has eager PyTorch as its reference; to compare two of them, use irrun.diff."
)


class _Misfit(IrrunError):
    """The file has other outputs than the reference."""


def bind_each(
    source: Any, reference: Any, args: Any, inputs: Sequence[Any] | None, options: Mapping[str, Any]
) -> Iterator[Bound]:
    """`bind`, for each set of arguments. `options` are those of `load`."""
    if isinstance(source, torch.export.ExportedProgram) or needs_export(source, args, options.get("kwargs")):
        raise IrrunError(_NOT_A_FILE)
    file = load(source, **{key: value for key, value in options.items() if key not in ("kwargs", "dynamic_shapes")})
    for index, each in enumerate(inputs or [args]):
        try:
            yield bind(file, reference, each, options.get("kwargs"))
        except IrrunError as error:
            if inputs is None:
                raise
            raise IrrunError(f"inputs[{index}]: {error}") from error


def bind(file: Program, reference: Any, args: Any, kwargs: Mapping[str, Any] | None) -> Bound:
    """The reference as it runs eagerly; or, if that does not fit the file, as it runs for the ONNX exporter."""
    if format_of(file).is_module:
        raise IrrunError(_NOT_A_FILE)
    file = format_of(file).with_real_ends(file)
    try:
        return _bind(file, reference, args, kwargs)
    except _Misfit:
        if file.format != "onnx":
            raise
        with contextlib.suppress(IrrunError), in_onnx_export():
            return _bind(file, reference, args, kwargs)
        raise


def _bind(file: Program, reference: Any, args: Any, kwargs: Mapping[str, Any] | None) -> Bound:
    is_exported = isinstance(reference, torch.export.ExportedProgram)
    module = reference.module() if is_exported else as_module(unwrapped(reference)[0])
    args, weights, generated = normalize_args(args), _weights(file, module), False
    if _are_for_file(file, module, args, kwargs):
        file = with_args(file, args, kwargs)
        generated = file.inputs_generated
        given = dict(zip((value.name for value in file.entry.inputs), arguments_of(file), strict=True))
        weights = weights if generated else {name: given[name] for name in weights}
        given = {name: value for name, value in given.items() if name not in weights}
        args, kwargs = ((), given) if given.keys() <= _parameters(module).keys() else (tuple(given.values()), None)
    try:
        program = follow(reference, args, kwargs=kwargs)
    except IrrunError as error:
        raise IrrunError(f"The reference cannot run on these arguments. {error}") from error
    keywords = [*(args if isinstance(args, Mapping) else ()), *(kwargs or ())]
    offers = _offers(file, program, [] if format_of(file).names_inputs else keywords, set(weights))
    held = dict(zip((value.name for value in program.entry.inputs), arguments_of(program), strict=True))
    values = {name: held[offer.name] if isinstance(offer, Value) else offer for name, offer in offers.items()}
    file = replace(with_args(file, weights | values, None), inputs_generated=generated)
    _check_mode(file, program, module)
    inputs = {name: offer.name for name, offer in offers.items() if isinstance(offer, Value)}
    return Bound(file, program, inputs, _outputs(file, program))


def _parameters(module: torch.nn.Module) -> Mapping[str, inspect.Parameter]:
    return inspect.signature(module.forward).parameters


def _are_for_file(file: Program, module: torch.nn.Module, args: Any, kwargs: Mapping[str, Any] | None) -> bool:
    """Whether the arguments are missing, or written as the file takes them: by its names, or with its weights."""
    if args is None and not kwargs:
        return True
    names = {value.name.removeprefix("%") for value in file.entry.inputs}
    keywords = {**(args if isinstance(args, Mapping) else {}), **(kwargs or {})}
    if keywords.keys() - _parameters(module).keys():
        return {str(key).removeprefix("%") for key in keywords} <= names
    try:
        inspect.signature(module.forward).bind_partial(*(() if isinstance(args, Mapping) else args or ()))
    except TypeError:
        return len(args) == len(names) and bool(_weights(file, module))
    return False


def _weights(file: Program, module: torch.nn.Module) -> dict[str, Any]:
    """The file's inputs that are the module's weights: by their names, or else in front, as export puts them."""
    named: dict[str, Any] = {}
    for prefix, state in (("p", module.named_parameters), ("b", module.named_buffers)):
        for path, tensor in state(remove_duplicate=False):
            named[path] = named[f"{prefix}_{re.sub(r'[^a-z0-9]', '_', path.lower())}"] = tensor.detach()
    inputs = [value for value in file.entry.inputs if value.name not in _parameters(module)]
    if found := {value.name: named[value.name] for value in inputs if value.name in named}:
        return found
    tensors = [tensor.detach() for tensor in (*module.parameters(), *module.buffers())]
    types = [TensorType(str(tensor.dtype).removeprefix("torch."), tuple(tensor.shape)) for tensor in tensors]
    if len(inputs) > len(tensors) and all(map(_fits, inputs, (Value("", type) for type in types))):
        has_own = format_of(file).names_inputs or any(node.op == "torch.vtensor.literal" for node in file.nodes)
        return {} if has_own else {value.name: tensor for value, tensor in zip(inputs, tensors, strict=False)}
    return {}


def _offers(file: Program, module: Program, keywords: Sequence[str], weights: set[str]) -> dict[str, Any]:
    """For each of the file's inputs, the module's input or the number that it was called with.

    Exporters may drop numbers and unused inputs. `torch.export` keeps keyword arguments in the order given.
    """
    wanted = [value for value in file.entry.inputs if value.name not in weights]
    call = signature_of(module).call
    trees = call.arguments if call else {value.name: value for value in module.entry.inputs}
    trees = {key: trees[key] for key in (*(key for key in trees if key not in keywords), *keywords)}
    leaves = [leaf for leaf in _pytree.tree_leaves(trees) if isinstance(leaf, Value | int | float)]
    named: dict[str, Any] = {key: tree for key, tree in trees.items() if isinstance(tree, int | float)}
    named |= {value.name: value for value in module.entry.inputs}
    used = {value.name for node in module.nodes for value in node.reads} | {v.name for v in module.entry.outputs}

    def fits(value: Value, offer: Any) -> bool:
        return _fits(value, offer) or (format_of(file).narrows and _fits(value, _narrowed(offer)))

    choices = [[named[value.name] for value in wanted]] if all(value.name in named for value in wanted) else []
    for numbers, unused in ((True, True), (False, True), (False, False), (True, False)):
        choices.append([x for x in leaves if ((unused or x.name in used) if isinstance(x, Value) else numbers)])
    for choice in choices:
        is_whole = all(value in choice for value in module.entry.inputs if value.name in used)
        if is_whole and len(choice) == len(wanted) and all(map(fits, wanted, choice)):
            return {value.name: offer for value, offer in zip(wanted, choice, strict=True)}
    raise IrrunError(
        f"The file takes {_listed(wanted)}, but with these arguments {module.entry.name} takes "
        f"{_listed(module.entry.inputs)}. Pass the module that the file was exported from, and arguments like those "
        "of the export."
    )


def _narrowed(offer: Any) -> Any:
    if isinstance(offer, Value) and isinstance(offer.type, TensorType):
        return Value(offer.name, replace(offer.type, dtype=offer.type.dtype.replace("int64", "int32")))
    return offer


def _fits(value: Value, offer: Any) -> bool:
    ours = value.type
    if not isinstance(offer, Value):
        return isinstance(ours, ScalarType | OpaqueType) or getattr(ours, "shape", None) == ()
    if not isinstance(offer.type, TensorType):
        return True
    if isinstance(ours, UnrankedType):
        return ours.dtype in (None, offer.type.dtype)
    shape: Any = offer.type.shape
    return isinstance(ours, TensorType) and ours.dtype == offer.type.dtype and ours.admits(shape)


def _outputs(file: Program, module: Program) -> list[tuple[str, str]]:
    ours = [each for each in file.entry.outputs if not _is_none(each)]
    theirs = list(module.entry.outputs)
    if len(ours) > len(theirs) and any(node.writes for node in module.nodes):
        # A functionalized program first returns the new contents of what it would have written to.
        outside = {*module.constants, *(value.name for value in module.entry.inputs)}
        if len(ours) - len(theirs) <= len(outside & Dependencies(module.entry).writers.keys()):
            ours = ours[len(ours) - len(theirs) :]
    if len(ours) < len(theirs):
        theirs = [value for value in theirs if isinstance(value.type, TensorType)]
    if len(ours) != len(theirs):
        raise _Misfit(
            f"The file returns {_listed(ours)}, but {module.entry.name} returns {_listed(module.entry.outputs)}. "
            "Pass the module that the file was exported from, with any wrapper that the export had."
        )
    return [(one.name, other.name) for one, other in zip(ours, theirs, strict=True)]


def _is_none(value: Value) -> bool:
    return isinstance(value.type, OpaqueType) and "none" in value.type.text.lower()


def _check_mode(file: Program, program: Program, module: torch.nn.Module) -> None:
    """Raise if the module is training and the file is not, as when an exporter switched to evaluation by itself."""
    training = [node for node in program.nodes if True in (node.attrs.get("train"), node.attrs.get("training"))]
    if not any(each.training for each in module.modules()):
        return
    for node in training:
        is_random = node.unstable == "random"
        if is_random and not any(
            each.unstable == "random" or info(each).name in _DROPOUTS for each in file.entry.walk()
        ):
            raise _training(node.describe())
        if node.writes and not is_random and format_of(file).exports_for_inference and not _trains_norms(file):
            raise _training(node.describe())


def _trains_norms(file: Program) -> bool:
    ops = (made_for[0] for made_for in map(format_of(file).exported_from, file.nodes) if made_for and made_for[1])
    return any(node.attrs.get("training_mode") for node in file.nodes) or any(
        info_named(op).name == "batch_norm" and "no_training" not in op for op in ops
    )


def _training(place: str) -> IrrunError:
    return IrrunError(f"The reference is in training mode at {place}, and the file is not. Call .eval() on it.")


def _listed(values: Sequence[Value]) -> str:
    shown = [f"{value.name}: {value.type}" for value in values[:8]] + ["..."] * (len(values) > 8)
    return f"({', '.join(shown)})"
