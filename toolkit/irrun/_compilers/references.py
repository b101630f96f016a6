"""The right results of a call that is more than a program's graph: one with a backward pass, or after another call."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace

import numpy as np

from .._engine.evaluator import Evaluator
from .._engine.executors import reference_for
from .._graph import storage
from .._graph.analysis import Dependencies
from .._graph.program import Program, arguments_of, as_forward, as_only_call, derive, signature_of, trained_in
from .._judge.choices import is_random
from .._judge.reference import Reference, Wrong
from .._judge.tolerance import Difference
from .._runner.payload import written
from .._support.errors import IrrunError, RunError, Unprepared
from .._support.files import NoRoom
from .second_call import first_call


@dataclass(frozen=True)
class WrongGradient(Wrong):
    """`of` names the input or weight, in the forward program, whose gradient it is."""

    of: str = ""


class CallReference(Reference):
    """The reference for `sent`, which is what the backend is given.

    Its own `program` starts from the state that an earlier call left, and gives the gradients as its last outputs.
    """

    def __init__(self, sent: Program, watched: Collection[str]) -> None:
        self.sent, self.trained = sent, trained_in(sent)
        program = as_only_call(sent)
        if signature_of(sent).is_second_call and any(value.name in watched for value in sent.entry.captures):
            program = derive(program, constants=_constants_after(first_call(sent).program))
        super().__init__(as_one_graph(program), watched)

    def label(self, position: int) -> str:
        name = self._gradient_at(position)
        return f"the gradient of {name}" if name else super().label(position)

    def fault(self, position: int, difference: Difference) -> Wrong:
        wrong, name = super().fault(position, difference), self._gradient_at(position)
        return WrongGradient(**vars(wrong), of=name) if name else wrong

    def _gradient_at(self, position: int) -> str:
        index = position - self.output_count + len(self.trained)
        return self.trained[index].name if 0 <= index < len(self.trained) else ""


def reference_of(sent: Program, watched: Collection[str]) -> Reference:
    """The reference for a program as its signature says that it is called."""
    signature = signature_of(sent)
    is_plain = not signature.is_second_call and signature.trainable is None
    return Reference(sent, watched) if is_plain else CallReference(sent, watched)


def sent_for(reference: Reference) -> Program:
    """The program whose results the reference has."""
    return reference.sent if isinstance(reference, CallReference) else reference.program


def as_one_graph(program: Program) -> Program:
    """A training program's forward and backward ops as one plain program. Any other stays as it is.

    Raises `RunError` where eager PyTorch cannot differentiate it.
    """
    if not (names := [value.name for value in trained_in(program)]):
        return as_forward(program)
    from .._formats.aten.recording import with_backward  # It needs torch.

    try:
        return with_backward(as_forward(program), names)
    except (RunError, NoRoom):
        raise
    except IrrunError as error:
        raise RunError(str(error)) from error


def with_state(program: Program, state: Mapping[str, np.ndarray]) -> Program:
    """With other values in the constants that `state` names. They keep their strides, and any storage they share."""
    roots = {id(storage.root(program.constants[name])) for name in state}
    tensors = {name: each for name, each in program.constants.items() if isinstance(each, np.ndarray)}
    moved = [name for name, each in tensors.items() if id(storage.root(each)) in roots]
    copies = dict(zip(moved, storage.copy_all(tensors[name] for name in moved), strict=True))
    for name, content in state.items():
        if (copies[name].shape, copies[name].dtype) == (content.shape, content.dtype):
            copies[name][...] = content
    return derive(program, constants={**program.constants, **copies}) if copies else program


def _constants_after(program: Program) -> Mapping[str, np.ndarray]:
    entry = program.entry
    buffers, dependencies = written(program, entry.captures), Dependencies(entry)
    drawn = dependencies.tainted_from(positions=(at for at, node in enumerate(entry.nodes) if is_random(node)))
    if unknown := [value.name for value in buffers if dependencies.base(value.name) in drawn]:
        raise Unprepared(f"What an earlier call leaves in {unknown[0]} hangs on the backend's own random numbers.")
    showing = derive(program, entry=replace(entry, outputs=tuple(buffers)))
    contents = Evaluator(showing, reference_for(program), record=False).run(arguments_of(program))
    return with_state(program, {value.name: each for value, each in zip(buffers, contents, strict=True)}).constants
