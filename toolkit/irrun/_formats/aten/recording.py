"""Programs that are recorded from a real eager run, and so hold what export leaves out: the backward pass, hooks,
custom `autograd.Function`s, an optimizer's step, autocast's casts and the branches that were taken.
"""

from __future__ import annotations

import contextlib
import inspect
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import torch
from torch.utils import _pytree

from ..._graph import storage
from ..._graph.analysis import Dependencies
from ..._graph.model import Origin
from ..._graph.program import Program, arguments_of, in_place_of, role_of, signature_of, with_signature
from ..._graph.torch_tensors import Bridge, device_of
from ..._guest import gradients
from ..._guest.modules import Layout, is_object, leaves, taken_apart
from ..._support.errors import IrrunError, RunError, summarize
from .interpreter import Interpreter
from .modes import Seeded
from .origins import origin_of_error
from .run_modes import Recorder
from .tracing import quietly, restoring
from .undo import Undo

Named = list[tuple[str, torch.Tensor]]
Outputs = list[tuple[str | None, Any]]


class NoGradient(IrrunError):
    """A backward pass was asked for, but no output depends on anything that requires a gradient."""


def record(
    run: Callable[[], Mapping[str, torch.Tensor]],
    inputs: Mapping[str, torch.Tensor],
    module: torch.nn.Module | None = None,
    *,
    name: str = "main",
    keeps_draws: bool = False,
) -> Program:
    """Call `run` for real, and give the ops that it ran. What it raises is passed on, and what it changes stays so.

    The outputs are its tensors, in order and named after their keys. Other tensors than `inputs` become constants, with
    the names and roles that they have in `module`. `keeps_draws` makes constants of what random ops drew, too.
    """
    recorder = Recorder(module, keeps_draws=keeps_draws)
    for key, tensor in inputs.items():
        recorder.add_input(key, tensor)
    with _uncompiled(), recorder.recording():
        results = run()
    return recorder.program(name, [(recorder.graph.fresh(key), tensor) for key, tensor in results.items()])


def from_call(module: torch.nn.Module, args: tuple, kwargs: dict, *, backward: bool) -> Program:
    """One call of the module, which is left as it was. The outputs are the call's, and then the gradients."""
    return from_calls(module, [(args, kwargs)], backward=backward)


def from_calls(module: torch.nn.Module, calls: Sequence[tuple[tuple, dict]], *, backward: bool) -> Program:
    """Successive calls of the module as one program, each with its own backward pass if `backward` is set."""
    if any(map(torch.nn.parameter.is_lazy, (*module.parameters(), *module.buffers()))):
        raise IrrunError(
            f"{type(module).__name__} has lazy weights, which a call would set for good. Call it once first."
        )
    with quietly(), _uncompiled(), restoring(module), Undo(module) as undo, _uncached_casts(), _gradients_on(backward):
        recorder = Recorder(module)
        outputs: Outputs = []
        arguments = _Arguments(recorder)
        for number, (args, kwargs) in enumerate(calls, 1):
            suffix = f"_call{number}" if number > 1 else ""
            recorder.origins.call = number if len(calls) > 1 else 0
            call = arguments.of_call(module, args, kwargs, suffix)
            try:
                outputs += _run_call(recorder, undo, module, call, arguments.roots if backward else None, suffix)
            except IrrunError:
                raise
            except Exception as error:
                place = origin_of_error(error, module)
                raise IrrunError(
                    f"{type(module).__name__} fails in eager PyTorch: {summarize(error)}{place}"
                ) from error
        program = recorder.program(type(module).__name__, outputs, arguments.declared)
        return with_signature(program, device=device_of([*leaves(calls), *(each for _, each in outputs)]))


def _run_call(
    recorder: Recorder, undo: Undo, module: torch.nn.Module, call: tuple[list, dict], roots: Named | None, suffix: str
) -> Outputs:
    """The call's outputs. With `roots`, the inputs that gradients may go to, those are followed by the gradients."""
    recorder.has_accumulated = False
    with recorder.recording(undo.keep):
        result = module(*call[0], **call[1])
    tensors = [leaf for leaf in leaves(result) if isinstance(leaf, torch.Tensor)]
    outputs: Outputs = [(None, tensor) for tensor in tensors]
    if roots is None:
        return outputs
    named = {id(leaf): (name, leaf) for name, leaf in (*roots, *module.named_parameters())}
    for leaf in _graph_leaves(tensors):
        named.setdefault(id(leaf), ("tensor", leaf))
    if not recorder.has_accumulated:  # Or else the call is a training step, which has made its own backward pass.
        for _, leaf in named.values():
            undo.keep_gradient(leaf)
            leaf.grad = None
        with recorder.recording(undo.keep):
            if not gradients.backward(tensors):
                raise NoGradient(
                    f"No output of {type(module).__name__} requires a gradient, so it has no backward pass. "
                    "Call requires_grad_() on an input or a parameter."
                )
    found = [(name, leaf.grad) for name, leaf in named.values() if leaf.grad is not None]
    return outputs + [(recorder.graph.fresh(f"grad_{name}{suffix}"), gradient) for name, gradient in found]


class _Arguments:
    """Makes the calls' arguments anew, so that each tensor is an input and is no part of the user's autograd graph.

    `declared` has them as a `Call` does, and `roots` has the tensors that their gradients go to.
    """

    def __init__(self, recorder: Recorder) -> None:
        self.roots: Named = []
        self.declared: dict[str, Any] = {}
        self._recorder = recorder
        self._made: dict[int, Any] = {}  # What is given twice stays one thing, also from call to call.

    def of_call(self, module: torch.nn.Module, args: tuple, kwargs: dict, suffix: str) -> tuple[list, dict]:
        names = _positional_names(module, len(args))
        given = {}
        for name, argument in (*zip(names, args, strict=True), *kwargs.items()):
            given[name], self.declared[name + suffix] = self._anew(argument, name, suffix)
        return [given[name] for name in names], {name: given[name] for name in kwargs}

    def _anew(self, value: Any, name: str, suffix: str) -> tuple[Any, Any]:
        """What to pass for a value, and what to declare."""
        if isinstance(value, torch.Tensor):
            if id(value) not in self._made:
                root, self._made[id(value)] = _detached(value)
                self.roots.append((name, root))
            return self._made[id(value)], self._recorder.add_input(name + suffix, self._made[id(value)])
        if is_object(value):
            if id(value) in self._made:
                return self._made[id(value)], None
            parts, layout = taken_apart(value)
            pairs = {key: self._anew(part, f"{name}_{key}", suffix) for key, part in parts.items()}
            self._made[id(value)] = layout.filled([given for given, _ in pairs.values()])
            return self._made[id(value)], {**{key: declared for key, (_, declared) in pairs.items()}, Layout: layout}
        if _pytree.tree_is_leaf(value):
            return value, value
        items, structure = _pytree.tree_flatten(value, lambda item: item is not value)
        keys = list(value) if isinstance(value, Mapping) else getattr(value, "_fields", range(len(items)))
        anew = [self._anew(item, f"{name}_{key}", suffix) for key, item in zip(keys, items, strict=True)]
        declared = [each for _, each in anew]
        nested = dict(zip(keys, declared, strict=True)) if isinstance(value, Mapping) else declared
        return structure.unflatten([given for given, _ in anew]), nested


def _positional_names(module: torch.nn.Module, count: int) -> list[str]:
    names: list[str] = []
    for parameter in inspect.signature(module.forward).parameters.values():
        if parameter.kind is parameter.VAR_POSITIONAL:
            names += [f"{parameter.name}_{index}" for index in range(count)]
        names.append(parameter.name)
    return names[:count]


def _detached(tensor: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    """A new leaf with the tensor's values, and what to pass for it: only a tensor that is no leaf may be written."""
    leaf = (tensor.clone() if tensor.is_inference() else tensor.data).requires_grad_(tensor.requires_grad)
    return leaf, leaf if tensor.is_leaf else leaf.clone()


def _graph_leaves(tensors: Iterable[torch.Tensor]) -> Iterator[torch.Tensor]:
    """The tensors to whose `.grad` a backward pass from these would add."""
    pending, seen = [tensor.grad_fn for tensor in tensors], set()
    while pending:
        node: Any = pending.pop()
        if node is not None and node not in seen:
            seen.add(node)
            pending += [following for following, _ in node.next_functions]
            if hasattr(node, "variable"):
                yield node.variable


@contextlib.contextmanager
def _uncached_casts() -> Iterator[None]:
    """Autocast keeps the casts of weights until its block ends. A recording must make its own, and leave none."""
    before = torch.is_autocast_cache_enabled()
    torch.set_autocast_cache_enabled(False)
    try:
        yield
    finally:
        torch.set_autocast_cache_enabled(before)


def _uncompiled() -> contextlib.AbstractContextManager[Any]:
    """Dynamo skips compiled parts under any mode too, but then never compiles them again."""
    return torch.compiler.set_stance("force_eager")


def _gradients_on(enabled: bool) -> contextlib.AbstractContextManager[Any]:
    return torch.inference_mode(False) if enabled else contextlib.nullcontext()  # That also enables gradients.


def with_backward(program: Program, trainable: Collection[str]) -> Program:
    """A forward program with its backward pass, for the sizes of its arguments.

    The outputs are the program's, and then the gradient of each of `trainable`: inputs first, then constants.
    """
    entry, recorder = program.entry, Recorder(None)
    given = {value.name: content for value, content in zip(entry.inputs, arguments_of(program), strict=True)}
    given |= {value.name: program.constants[value.name] for value in entry.captures}
    recorder.graph.reserve([*given, *(value.name for value in entry.outputs)])
    flow = Dependencies(entry)
    written = [name for name in given if flow.base(name) in flow.writers]
    with torch.inference_mode(False), torch.autocast("cpu", enabled=False):
        contents = storage.copy_all(given.values()) if written else given.values()
        values = dict(zip(given, map(Bridge().to_torch, contents), strict=True))
        roots = {name: tensor.requires_grad_() for name, tensor in values.items() if name in trainable}
        values |= {name: roots[name].clone() for name in written if name in roots}  # A leaf may not be written.
        for value in entry.inputs:
            recorder.add_argument(value, values[value.name], given[value.name])
        for value in entry.captures:
            recorder.graph.add_constant(value.name, values[value.name], given[value.name], role_of(program, value))
        try:
            with Seeded(0).active(), recorder.recording():
                results = Interpreter(recorder.origins, values).run(entry, [values[x.name] for x in entry.inputs])
                recorder.origins.given = Origin()
                gradients.backward([each for each in results if isinstance(each, torch.Tensor)])
                recorder.origins.given = Origin(backward=True)
                found = {name: torch.zeros_like(x) if x.grad is None else x.grad for name, x in roots.items()}
        except IrrunError:
            raise
        except Exception as error:
            raise RunError(f"PyTorch cannot differentiate {entry.name}: {summarize(error)}") from error
    outputs: Outputs = [
        (None if value.name in given else value.name, result)
        for value, result in zip(entry.outputs, results, strict=True)
    ]
    for name, gradient in found.items():
        path = name.removeprefix("p_") if name in program.constants else name
        outputs.append((recorder.graph.fresh(f"grad_{path}"), gradient))
    call = signature_of(program).call
    joint = recorder.program(entry.name, outputs, call.arguments if call else None)
    return in_place_of(program, replace(joint, inputs_generated=program.inputs_generated))
