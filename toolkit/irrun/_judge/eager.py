"""Real eager calls of a copy of the user's model as the reference, and the judgement of a compiler's calls by them."""

from __future__ import annotations

import contextlib
import io
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np
import torch

from .._formats.aten.onnx_mode import NO_VALUES, noting_symbolic
from .._formats.aten.recording import record
from .._formats.aten.snapshot import Snapshot
from .._formats.aten.tracing import quietly
from .._graph.model import Value
from .._graph.program import Program
from .._graph.torch_tensors import Bridge
from .._graph.types import is_narrow, type_of
from .._guest import calls
from .._guest.modules import as_module, leaves, name_of
from .._guest.own import checksums, dense, is_numeric, plain
from .._support.cancel import checkpoint
from .._support.errors import IrrunError, RunError, summarize
from .._support.files import NoRoom
from .assess import Assessment
from .budgets import NUMBERS
from .reference import Reference, Wrong
from .tolerance import Difference, Tolerance, judge

NAME = "eager PyTorch"
COUNT, OUTPUT, GRADIENT = "the number of outputs", "output ", "the gradient of "
STRIDES, MEMORY = "the strides of ", "the memory of "  # These begin the labels that `calls.results` gives.

Mode = Callable[[], contextlib.AbstractContextManager[Any]]  # Gives a block to make the calls in.

_GROSS = 100  # Times the plain tolerance. No rounding is taken to explain that, where nothing can tell for sure.


@dataclass
class Call:
    """What one eager call gave, as arrays and plain values by label. Of the state it has only what has `changed`."""

    results: dict[str, Any] = field(default_factory=dict)
    changed: list[str] = field(default_factory=list)
    numbers: set[str] = field(default_factory=set)  # The labels of Python's own floats, which have no width.
    arguments: list[Value] = field(default_factory=list)  # One for each leaf.

    def labels(self, start: str) -> list[str]:
        return [label for label in self.results if label.startswith(start)]

    def kind_of(self, label: str) -> Literal["gradient", "plain", "tensor"]:
        """What a label stands for. A plain value is one of the Python state."""
        if label.startswith(GRADIENT):
            return "gradient"
        is_plain = label in self.numbers or not isinstance(self.results.get(label, np.empty(0)), np.ndarray)
        return "plain" if is_plain and label in self.changed else "tensor"


@dataclass
class Eager:
    """The calls of a snapshot, made in order on one copy of its model."""

    snapshot: Snapshot
    grad: bool
    backward: bool
    name: str = ""
    calls: list[Call] = field(default_factory=list)
    writes: list[str] = field(default_factory=list)  # The model's own tensors whose values the calls change.
    has_drawn: bool = False  # Whether they drew from torch's generator.
    is_symbolic: bool = False  # Whether they met an op that stands for one of ONNX's, and gives only zeros.
    is_open: bool = False  # Whether a result has been met that hangs on draws or choices of the compiler's own.
    _recordings: dict[Any, Reference] = field(default_factory=dict)

    @classmethod
    def of(cls, snapshot: Snapshot, grad: bool, backward: bool, mode: Mode = contextlib.nullcontext) -> Eager:
        """Raises `RunError` if eager PyTorch does not take the calls."""
        return cls(snapshot, grad, backward, *snapshot.call(_results, grad, backward, mode))

    def judge(
        self,
        number: int,
        actual: Mapping[str, Any],
        tolerance: Tolerance,
        any_width: bool,
        *,
        same_draws: bool = False,
    ) -> tuple[list[Wrong], dict[str, str]]:
        """The wrong ones among the `actual` results of a call; and by label, why others cannot be judged.

        With `same_draws`, the compiler has drawn the random numbers that eager did.
        """
        call, wrong, doubtful = self.calls[number], dict[str, Difference](), dict[str, Any]()
        for label, theirs in actual.items():
            checkpoint()
            ours = call.results[label]
            if not (isinstance(ours, np.ndarray) and isinstance(theirs, np.ndarray)):
                found = _plain_difference(label, ours, theirs)
            elif label in call.numbers:
                found = judge(theirs.astype(NUMBERS), ours.astype(NUMBERS), tolerance=tolerance)
            else:
                found = Assessment(theirs, ours, tolerance.given([ours]), any_width=any_width).difference
                # No op has a smaller budget than that, but for a cast to narrow floats.
                is_close = found is None and is_narrow(theirs.dtype) and not np.array_equal(theirs, ours)
                if (found and found.kind not in ("shape", "dtype")) or (not found and (is_close or self.is_symbolic)):
                    doubtful[label] = theirs
                    continue
            if found:
                wrong[label] = found
        unjudged: dict[str, str] = {}
        if doubtful:
            settled, unjudged = self._settled(number, doubtful, tolerance, any_width, same_draws)
            wrong |= settled
        return [fault(call, label, wrong[label]) for label in call.results if label in wrong], unjudged

    def _settled(
        self, number: int, actual: Mapping[str, Any], tolerance: Tolerance, any_width: bool, same_draws: bool
    ) -> tuple[dict[str, Difference], dict[str, str]]:
        """Judge results that differ from eager's by a recording of its ops, which shows what rounding can do."""
        labels = list(actual)
        ours = [self.calls[number].results[label] for label in labels]
        try:
            reference = self._recording(number, tuple(labels), same_draws)
            found = reference.judge(list(actual.values()), tolerance, any_width)
            is_same = all(np.array_equal(*pair) for pair in zip(ours, reference.expected, strict=True))
            of_eager = Tolerance(narrow=tolerance.narrow if self.snapshot.device != "cpu" else None)
            unlike = [] if is_same else [labels[each.position] for each in reference.wrong(ours, of_eager)]
        except NoRoom:
            raise
        except IrrunError as error:
            return self._by_tolerance(number, actual, tolerance, any_width, summarize(error))
        self.is_open |= bool(found.open)
        unjudged = {
            labels[each.position]: "it hangs on random numbers"
            if each.position in reference.random
            else "it hangs on an op that leaves its result open"
            for each in found.open
        }
        unjudged |= dict.fromkeys((labels[position] for position in reference.unknown), NO_VALUES.removesuffix("."))
        wrong = {labels[each.position]: each.difference for each in found.wrong}
        # A fast path of eager's may differ by design, as a transformer's does where it is padded.
        unjudged |= {label: f"{NAME} gives other values than its own ops do" for label in unlike if label not in wrong}
        if neither := {label: actual[label] for label in unlike if wrong.pop(label, None)}:
            gross, others = self._by_tolerance(number, neither, tolerance, any_width, "they give other results")
            wrong, unjudged = wrong | gross, unjudged | others
        return wrong, unjudged

    def _recording(self, number: int, labels: tuple[str, ...], keeps_draws: bool) -> Reference:
        if (key := (number, labels, keeps_draws)) not in self._recordings:
            first = 0 if any(call.changed for call in self.calls[:number]) else number
            self._recordings.clear()
            numbers = range(first, number + 1)
            on_host = self.snapshot.on("cpu")  # The reference has none of the ops that only a GPU runs.
            program = on_host.call(_recorded, self.grad, self.backward, numbers, labels, keeps_draws)
            self._recordings[key] = Reference(program, ())
        return self._recordings[key]

    def _by_tolerance(
        self, number: int, actual: Mapping[str, Any], tolerance: Tolerance, any_width: bool, obstacle: str
    ) -> tuple[dict[str, Difference], dict[str, str]]:
        """Without a recording only a gross difference is a fault, and only if eager gives the same again."""
        ours, again = (
            self.calls[number].results,
            Eager.of(self.snapshot, self.grad, self.backward).calls[number].results,
        )
        wrong, unjudged = {}, {}
        for label, theirs in actual.items():
            if self.is_symbolic:
                unjudged[label] = NO_VALUES.removesuffix(".")
            elif found := judge(theirs, ours[label], tolerance=tolerance, any_width=any_width):
                if self.has_drawn or label not in again or judge(again[label], ours[label]):
                    unjudged[label] = f"{NAME} gives other values from run to run"
                elif found.excess > _GROSS or tolerance.is_own:
                    wrong[label] = found
                else:
                    unjudged[label] = f"it differs a little, and the call's ops cannot be recorded ({obstacle})"
        return wrong, unjudged


def fault(call: Call, label: str, difference: Difference) -> Wrong:
    position = list(call.results).index(label) if label in call.results else len(call.results)
    return Wrong(position, Value(label, type_of(call.results.get(label))), label, difference)


def described(kind: Any, detail: str) -> Difference:
    """A difference that is not one of numbers."""
    return Difference(kind, np.empty(0), np.empty(0), detail=detail)


def _plain_difference(label: str, ours: Any, theirs: Any) -> Difference | None:
    if label.startswith(MEMORY):
        is_wrong = theirs and not ours
        detail = f"it must be a tensor of its own, but shares its memory with {theirs}"
        return described("alias", detail) if is_wrong else None
    is_array = isinstance(ours, np.ndarray) or isinstance(theirs, np.ndarray)
    if (not is_array and ours == theirs) or (label.startswith(STRIDES) and theirs is None):
        return None
    if is_array and ours is not None and theirs is not None and np.array_equal(ours, theirs):
        return None
    kind = "count" if label == COUNT else "strides" if label.startswith(STRIDES) else "values"
    ours, theirs = (f"a tensor {type_of(x)}" if isinstance(x, np.ndarray) else x for x in (ours, theirs))
    return described(kind, f"expected {ours}, actual {theirs}")


@contextlib.contextmanager
def copy_of(snapshot: Snapshot, grad: bool = False, *, share: bool = False) -> Iterator[Any]:
    """A copy of a snapshot's model, calls and dynamic shapes, to be run with no trace on the process or the screen."""
    with (
        quietly(),
        contextlib.redirect_stdout(io.StringIO()),
        torch.inference_mode(False),
        snapshot.opened(share=share) as copy,
        torch.set_grad_enabled(grad),
    ):
        yield copy


def _results(
    snapshot: Snapshot, grad: bool, backward: bool, mode: Mode
) -> tuple[str, list[Call], list[str], bool, bool]:
    with copy_of(snapshot, grad) as (model, given, _), mode(), noting_symbolic() as symbolic:
        made, has_drawn, writes = [], False, dict[str, None]()
        initial = _marks(calls.state(model, (), {}))
        for number, (inputs, kwargs) in enumerate(given):
            checkpoint()
            before = _marks(calls.state(None, inputs, kwargs)) | initial
            flat = leaves((inputs, kwargs))
            call = Call(arguments=[Value(f"input_{at}", _type(each)) for at, each in enumerate(flat)])
            calls.seed(number)
            seeded = _draws()
            try:
                found = calls.results(model, inputs, kwargs, model(*inputs, **kwargs), backward)
            except Exception as error:
                raise RunError(
                    f"Eager PyTorch cannot make call {number} of {name_of(model)}: {summarize(error)}"
                ) from error
            has_drawn |= not torch.equal(seeded, _draws())
            after = _marks(calls.state(model, inputs, kwargs))
            call.changed = [label for label, mark in after.items() if mark != before.get(label, ())]
            writes.update(
                (label, None)
                for label in call.changed
                if initial.get(label, (None,))[0] is not None and initial[label][1] != after[label][1]
            )
            for label in (*(each for each in found if each not in after), *call.changed):
                call.results[label] = _kept(found[label])
                if isinstance(found[label], float):
                    call.numbers.add(label)
            made.append(call)
        return name_of(model), made, list(writes), has_drawn, bool(symbolic)


def _draws() -> torch.Tensor:
    """The state of all generators."""
    return torch.cat([each.get_state() for each in (torch.default_generator, *torch.cuda.default_generators)])


def _marks(state: Mapping[str, Any]) -> dict[str, tuple[int | None, Any]]:
    """For each label, a tensor's count of writes, and its checksum: a write may leave a value as it was."""
    versions = {label: each._version for label, each in state.items() if _counts_writes(each)}
    return {label: (versions.get(label), checksum) for label, checksum in checksums(state).items()}


def _counts_writes(value: Any) -> bool:
    return isinstance(value, torch.Tensor) and not (torch.nn.parameter.is_lazy(value) or value.is_inference())


def _type(leaf: Any) -> Any:
    return type_of(_kept(leaf) if isinstance(leaf, torch.Tensor) else None)


def _kept(value: Any) -> Any:
    if not is_numeric(value):
        return plain(value)
    return Bridge().to_numpy(dense(value).clone(memory_format=torch.contiguous_format))


def _recorded(
    snapshot: Snapshot, grad: bool, backward: bool, numbers: range, labels: Sequence[str], keeps_draws: bool
) -> Program:
    """The ops of these calls, with those results of the last as outputs."""
    with copy_of(snapshot, grad) as (model, given, _):

        def run() -> dict[str, Any]:
            for number in numbers:
                inputs, kwargs = given[number]
                calls.seed(number)
                found = calls.results(model, inputs, kwargs, model(*inputs, **kwargs), backward)
            return {f"result_{at}": torch.as_tensor(found[label]) for at, label in enumerate(labels)}

        try:
            return record(run, {}, as_module(model, *given[0]), keeps_draws=keeps_draws)
        except IrrunError:
            raise
        except Exception as error:
            raise RunError(summarize(error)) from error
