"""Where a program is to run. `load` notes it, and `resident` gives the program with its tensors there.

Only a resident program runs on the GPU, so the verbs that do not ask for one never meet a tensor of a GPU's.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

from ..._graph.program import Program, arguments_of, derive, format_of, placement_of, with_placement
from ..._graph.storage import NeedsHost
from ..._support.errors import IrrunError
from ..evaluator import Executor, Step
from .executor import OnDevice
from .transfer import Moved, Transfer


@dataclass(frozen=True)
class Placement:
    """`weights` keeps each weight on the device from its first use, for as long as the program lives."""

    device: Any
    weights: Transfer
    is_resident: bool = False


def placed(device: Any, program: Program) -> Program:
    if placement_of(program) is not None and placement_of(program).device is device:
        return program
    return with_placement(program, Placement(device, Transfer(device, format_of(program).has_views)))


def device_named(name: Any) -> Any:
    from .device import find

    return find(str(name))


def resident(program: Program) -> Program:
    if (placement := placement_of(program)) is None or placement.is_resident:
        return program
    try:
        args = Transfer(placement.device, format_of(program).has_views).to_device(arguments_of(program))
        read = [value.name for value in program.entry.captures]
        placement.weights.to_device([program.constants[name] for name in read])
    except NeedsHost as error:
        raise IrrunError(f"The program's inputs and weights cannot be copied to the GPU. {error}") from error
    constants = Moved(program.constants, placement.weights.to_device)
    return with_placement(derive(program, constants=constants, args=args), replace(placement, is_resident=True))


def on_host(program: Program) -> Program:
    """Undoes `resident`."""
    if not is_resident(program):
        return program
    transfer = Transfer(None, format_of(program).has_views)
    constants = {name: transfer.to_host(value) for name, value in program.constants.items()}
    return with_placement(derive(program, constants=constants, args=transfer.to_host(arguments_of(program))), None)


def is_resident(program: Program) -> bool:
    return placement_of(program) is not None and placement_of(program).is_resident


def executing(program: Program, executor: Executor) -> Executor:
    """`executor`, where the program's tensors are."""
    return (
        OnDevice(executor, placement_of(program).device, format_of(program).has_views)
        if is_resident(program)
        else executor
    )


def fallbacks_of(executor: Any) -> Mapping[int, str]:
    """Those of `OnDevice`, also through a wrapper. They grow as the run goes on."""
    return getattr(getattr(executor, "engine", executor), "fallbacks", {})


def to_device(program: Program, value: Any) -> Any:
    return Transfer(placement_of(program).device, False).to_device(value) if is_resident(program) else value


def to_host(value: Any, whole: bool = False) -> Any:
    """With NumPy arrays for a GPU's tensors. With `whole`, they keep their strides and the sharing of storage."""
    return Transfer(None, whole).to_host(value)


def step_on_host(step: Step) -> Step:
    inputs, outputs = to_host((step.inputs, step.outputs), whole=True)
    return step if inputs is step.inputs and outputs is step.outputs else replace(step, inputs=inputs, outputs=outputs)
