"""Watch an eager run, on its own thread only: each op that it dispatches, and each value that Python reads."""

from __future__ import annotations

import contextlib
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any

import torch
from torch.autograd.function import BackwardCFunction
from torch.overrides import TorchFunctionMode

from ..._graph.analysis import Dependencies
from ..._graph.model import Function, Origin, Value
from ..._graph.program import Program, derive
from ..._graph.signature import Call, Signature
from ..._graph.torch_tensors import Bridge
from ..._guest.fx import resolve
from ..._support.cancel import checkpoint
from ..._support.errors import IrrunError
from . import lstm, schema
from .modes import ThreadMode
from .origins import RunOrigins
from .reader import declared_type
from .recorded_format import RecordedFormat
from .run_graph import Operands, RunGraph, is_dense
from .unseen_writes import UnseenWrites

_aten = torch.ops.aten

# These read a tensor's memory without dispatching an op. With each, the position of that tensor.
_READERS: Mapping[Any, int] = {
    **dict.fromkeys((torch.Tensor.tolist, torch.Tensor.numpy, torch.Tensor.__array__, torch.Tensor.__dlpack__), 0),
    **dict.fromkeys((torch.tensor_split, torch.Tensor.tensor_split, torch._pack_padded_sequence), 1),
    torch._pad_packed_sequence: 1,
}
# These hand it to code that may write to it.
_EXPOSERS = (torch.Tensor.numpy, torch.Tensor.__array__, torch.Tensor.__dlpack__, torch.Tensor.data_ptr)
_RESHAPING = {"resize_", "resize_as_"}


class Recorder(ThreadMode):
    """Records the block of `recording()`. With `keeps_draws`, what random ops draw becomes constants."""

    supports_higher_order_operators = True  # So as to refuse them in plain words.

    def __init__(self, module: torch.nn.Module | None, *, keeps_draws: bool = False) -> None:
        super().__init__()
        self.graph = RunGraph()
        self.origins = RunOrigins(module, sys._getframe(1))
        self.has_accumulated = False  # Whether a backward pass has added to some `.grad`.
        self._keeps_draws, self._is_paused = keeps_draws, False
        self._bridge = Bridge(copy=True)
        self._args: list[Any] = []
        self._reads: list[tuple[Value, Origin]] = []  # The values on which the choice or the sizes of ops may hang.
        self._unseen = UnseenWrites()
        self._before_write: Callable[[torch.Tensor | torch.Generator], None] = lambda _: None
        for path, each in module.named_modules() if module is not None else ():
            for prefix, role, held in (("p", "parameter", each._parameters), ("b", "buffer", each._buffers)):
                self._label(f"{prefix}_{path}", role, held)
            self._label(f"c_{path}", "constant", vars(each))

    def _label(self, prefix: str, role: Any, held: Mapping[str, Any]) -> None:
        for name, tensor in held.items():
            if isinstance(tensor, torch.Tensor) and not torch.nn.parameter.is_lazy(tensor):
                self.graph.label(tensor, f"{prefix.removesuffix('_')}_{name}", role)

    def add_input(self, name: str, tensor: torch.Tensor) -> Value:
        value = Value(self.graph.fresh(name), declared_type(tensor))
        self.add_argument(value, tensor, self._bridge.to_numpy(tensor))
        return value

    def add_argument(self, value: Value, given: Any, content: Any) -> None:
        """An input under a reserved name, whose `content` the run will not change."""
        self._args.append(content)
        if isinstance(given, torch.Tensor):
            self.graph.add_input(Value(value.name, declared_type(given)), given)
        else:  # The ops have a plain number as a literal.
            self.graph.inputs.append(value)
            self._reads.append((value, Origin()))

    def note_reads(self, tensors: Iterable[Any]) -> None:
        with self.paused():
            origin = self.origins.of_current_op()
            for tensor in tensors:
                if isinstance(tensor, torch.Tensor):
                    self._reads.append((self.graph.value_of(_unwrapped(tensor), origin), origin))

    def note_exposure(self, tensor: torch.Tensor) -> None:
        with self.paused():
            if is_dense(tensor := _unwrapped(tensor)) and not tensor.is_meta:
                origin = self.origins.of_current_op()
                self.graph.value_of(tensor, origin)
                self._adopt(self._unseen.changed([tensor]), origin)
                if self.graph.is_outer(tensor):
                    self._before_write(tensor)
                self._unseen.exposed(tensor)

    def note_copy(self, original: torch.Tensor, copy: torch.Tensor) -> None:
        with self.paused():
            origin, clone = self.origins.of_current_op(), _aten.clone.default
            self.graph.add(clone, self.graph.operands(clone, (original,), {}, origin), [copy], origin)

    @contextlib.contextmanager
    def recording(self, before_write: Callable[[Any], None] | None = None) -> Iterator[None]:
        """`before_write` hears of each tensor or generator from outside the run that is about to change."""
        self._before_write = before_write or self._before_write
        with torch.autograd.set_multithreading_enabled(False), _Functions(self), self.active():
            yield
        self._adopt(self._unseen.changed(), Origin())

    @contextlib.contextmanager
    def paused(self) -> Iterator[None]:
        before, self._is_paused = self._is_paused, True
        try:
            yield
        finally:
            self._is_paused = before

    def program(
        self,
        name: str,
        outputs: Sequence[tuple[str | None, Any]],
        arguments: Mapping[str, Any] | None = None,
    ) -> Program:
        """`outputs` come with reserved names, or None. `arguments` are as a `Call` has them."""
        graph = self.graph
        entry = graph.function(name, outputs)
        recorded = RecordedFormat(self._fixed_inputs())
        constants = {value.name: graph.constants[value.name] for value in entry.captures}
        call = Call(entry.inputs, {each.name: each for each in entry.inputs} if arguments is None else arguments)
        program = Program(entry, constants, recorded, notes=recorded.notes)
        return derive(program, args=self._args, signature=Signature(call, dict(graph.weights)))

    def _adopt(self, tensors: Iterable[torch.Tensor], origin: Origin) -> None:
        """Take what no op has written to these tensors as constants. It may have come from any input."""
        for tensor in tensors:
            self._overwrite("written", tensor, origin)
            self._reads += [(value, origin) for value in self.graph.inputs]

    def _overwrite(self, name: str, tensor: torch.Tensor, origin: Origin) -> None:
        graph, copy, content = self.graph, _aten.copy_.default, tensor.detach().clone()
        graph.add_made(name, content)
        graph.add(copy, graph.operands(copy, (tensor, content), {}, origin), [tensor], origin)

    def _fixed_inputs(self) -> dict[str, Origin]:
        """The inputs that reach a value that was read, each with the first place where that was."""
        if not self._reads:
            return {}
        flow = Dependencies(Function("", tuple(self.graph.inputs), tuple(self.graph.nodes), ()))
        fixed: dict[str, Origin] = {}
        for value in self.graph.inputs:
            reached = flow.tainted_from([value.name])
            for read, origin in self._reads:
                if flow.base(read.name) in reached:
                    fixed.setdefault(value.name, origin)
        return fixed

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if isinstance(func, torch._ops.HigherOrderOperator):
            raise IrrunError(f"irrun cannot record {func.name()}, in {self.origins.of_current_op()}")
        if self._is_paused or func.namespace == "profiler" or _is_without_data(args, kwargs):
            return func(*args, **kwargs)
        checkpoint()
        with torch._C.DisableTorchFunction():
            return self._record(func, args, kwargs)

    def _record(self, func: Any, args: Any, kwargs: Mapping[str, Any]) -> Any:
        graph, origin = self.graph, self.origins.of_current_op()
        differentiating = torch._C._current_autograd_node()
        self.has_accumulated |= type(differentiating).__name__ == "AccumulateGrad"
        if func is _aten.lift_fresh.default:
            graph.add_made("tensor", args[0])
            if isinstance(differentiating, BackwardCFunction):  # What a custom `backward` reads cannot be seen.
                self._reads += [(value, origin) for value in graph.inputs]
            return args[0]
        if func._opname in ("detach", "detach_", "set_"):  # The tensor is known by its storage all the same.
            return func(*args, **kwargs)
        operands = graph.operands(func, args, kwargs, origin)
        if changed := self._unseen.changed(operands.tensors):
            self._adopt(changed, origin)
            operands = graph.operands(func, args, kwargs, origin)
        generators = [each for each in (*args, *kwargs.values()) if isinstance(each, torch.Generator)]
        written = [
            operands.tensors[index]
            for name in schema.written_arguments(func, operands.attrs)
            for index in schema.operands_in(operands.attrs[name])
        ]
        for each in (*generators, *filter(graph.is_outer, written)):
            self._before_write(each)
        result = func(*args, **kwargs)
        results = list(result) if isinstance(result, tuple | list) else [result] if func._schema.returns else []
        if any(isinstance(each, tuple | list) for each in results):
            raise IrrunError(f"irrun cannot record {func}, whose results are nested lists.")
        for tensor in written:
            self._unseen.written(tensor)
        if schema.instability(func, operands.attrs) == "uninitialised" and not func._schema.is_mutable:
            self._unseen.allocated(result)
        self._reads += [(value, origin) for value in _deciding(func, operands, results)]
        if generators or (self._keeps_draws and schema.instability(func, operands.attrs) == "random"):
            self._keep_draws(func, operands, written, results, origin)
        elif written or not results or any(isinstance(each, torch.Tensor) for each in results):
            graph.add(_replayable(func), operands, results, origin)
        return result

    def _keep_draws(
        self, func: Any, operands: Operands, written: Sequence[torch.Tensor], results: Sequence[Any], origin: Origin
    ) -> None:
        graph, name = self.graph, func._opname.removesuffix("_") if origin.file or origin.module_type else "grad_output"
        if func is _aten.native_dropout.default:
            graph.add_made("mask", results[1])
            p = operands.attrs["p"]
            given = (operands.tensors[0], results[1], 0.0 if p == 1 else 1 / (1 - p))
            scaling = _aten.native_dropout_backward.default  # It is `x * mask * scale`, as dropout is.
            graph.add(scaling, graph.operands(scaling, given, {}, origin), results[:1], origin)
            return
        for value, tensor in zip(operands.inputs, operands.tensors, strict=True):
            if not func._opname.endswith("_like") and not any(tensor is each for each in written):
                self._reads.append((value, origin))
        for tensor in written:
            target, last = graph.value_of(tensor, origin), graph.nodes[-1] if graph.nodes else None
            if last and last.unstable == "uninitialised" and not last.aliases and last.outputs == (target,):
                graph.nodes.pop()  # Dropout draws into a tensor that it has just made.
                graph.add_made(name, tensor)
            else:
                self._overwrite(name, tensor, origin)
        for result in results:
            if isinstance(result, torch.Tensor) and not any(result is each for each in written):
                graph.add_made(name, result)


class _Functions(TorchFunctionMode):
    """Sees what dispatches no op, and steers round the fused kernels that could not be run again one at a time."""

    def __init__(self, recorder: Recorder) -> None:
        super().__init__()
        self._recorder = recorder

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        recorder, kwargs = self._recorder, kwargs or {}
        if func in (torch.Tensor.__repr__, torch.Tensor.__deepcopy__):  # Their own ops are no part of the model.
            with recorder.paused():
                result = func(*args, **kwargs)
            if isinstance(result, torch.Tensor):
                recorder.note_copy(args[0], result)
            return result
        if func in _READERS:
            recorder.note_reads(args[_READERS[func] :][:1])
        if func in _EXPOSERS:
            recorder.note_exposure(args[0])
        if func in (torch.lstm, _aten.lstm.input) and not kwargs:
            func = lstm.unrolled
        elif isinstance(func, torch._ops.HigherOrderOperator):
            func = _CONTROL.get(func.name(), func)
        result = func(*args, **kwargs)
        recorder.origins.note_autograd_nodes()  # A write through a view makes its node after its op.
        return result


def _cond(predicate: Any, if_true: Callable[..., Any], if_false: Callable[..., Any], operands: Sequence[Any]) -> Any:
    return (if_true if predicate else if_false)(*operands)


def _while_loop(condition: Callable[..., Any], body: Callable[..., Any], state: Any, others: Sequence[Any]) -> Any:
    while condition(*state, *others):
        state = body(*state, *others)
    return state


_CONTROL: Mapping[str, Callable[..., Any]] = {"cond": _cond, "while_loop": _while_loop}


def _deciding(func: Any, operands: Operands, results: Sequence[Any]) -> Sequence[Value]:
    """The operands whose values come back as Python's numbers, or as the sizes of the results."""
    if func is _aten.index.Tensor:
        pairs = zip(operands.inputs[1:], operands.tensors[1:], strict=True)
        return [value for value, tensor in pairs if tensor.dtype in (torch.bool, torch.uint8)]
    if torch.Tag.data_dependent_output in func.tags or torch.Tag.dynamic_output_shape in func.tags:
        return operands.inputs
    is_custom = func.namespace != "aten"
    return operands.inputs if is_custom and any(isinstance(each, int | float) for each in results) else ()


def _replayable(func: Any) -> Any:
    """`t` for `t_`, and the like: one value may stand for several tensors, of which only this one has changed."""
    if func is _aten._efficientzerotensor.default:  # It has no memory to read.
        return _aten.zeros.default
    if torch.Tag.inplace_view in func.tags and func._opname not in _RESHAPING:
        twins = schema.functional_twins(str(func))
        if twins:
            return resolve(twins[0])
    return func


def _is_without_data(args: Sequence[Any], kwargs: Mapping[str, Any]) -> bool:
    first = args[0] if args else None
    return (isinstance(first, torch.Tensor) and first.is_meta) or str(kwargs.get("device")) == "meta"


def _unwrapped(tensor: torch.Tensor) -> torch.Tensor:
    """The real tensor inside the wrappers of `torch.func`."""
    while torch._C._functorch.is_functorch_wrapped_tensor(tensor):
        tensor = torch._C._functorch.get_unwrapped(tensor)
    return tensor
