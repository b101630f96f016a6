"""`load`: read a source into a program that is ready for the engine, on the device that it is to run on."""

from __future__ import annotations

import sys
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

from .._formats.reading import read_program, read_programs
from .._formats.source import Partial
from .._graph.model import Node
from .._graph.program import Program, format_of, with_dry_run, with_placement
from .._support.errors import RunError


def load(
    source: Any,
    args: Any = None,
    *,
    entry: str | int | None = None,
    device: str = "cpu",
    kwargs: Mapping[str, Any] | None = None,
    dynamic_shapes: Any = None,
    trusted: bool = False,
    backward: bool = False,
) -> Program:
    """Read `source` into a `Program` that holds its own copy of the weights and inputs.

    `source` is an `nn.Module`, a function of tensors or JAX arrays, what `torch.compile` returned, an
    `ExportedProgram`, `fx.GraphModule`, `onnx.ModelProto`, `Program`, IR text, or the path of a model, a log or a
    test-case folder. `args` is a tuple of tensors or arrays, a dict by input name, or files of inputs (`.npz`, `.npy`,
    `.pb`, `.safetensors`, `.pt`, Polygraphy's JSON, IREE's flags and values); without it, the source's own example
    inputs are used, or else seeded ones.
    `kwargs` and `dynamic_shapes` are those of `torch.export`. `entry` names a method or submodule to use in place of
    `forward`, or one of the programs in a file: by function, by pass, or by its position in `load_all`.
    `trusted=True` opens a `.pt2` file even if that may run code in it. `device` is "cpu", "cuda" or "cuda:N".
    With `backward=True` the program also holds the backward pass, and its last outputs are the gradients.
    """
    options = {"kwargs": kwargs, "dynamic_shapes": dynamic_shapes, "trusted": trusted, "backward": backward}
    return _with_warning(source, read(source, args, entry=entry, device=device, **options))


def follow(source: Any, args: Any = None, **options: Any) -> Program:
    """`load`, but where export refuses a model, the ops that eager PyTorch runs on these arguments."""
    return _with_warning(source, read(source, args, or_recorded=True, **options))


def borrow(source: Any, args: Any = None, **options: Any) -> Program:
    """`load` with no copy of a module's weights, for a verb that keeps nothing of the program once it returns."""
    return _with_warning(source, read(source, args, copy=False, **options))


def read(source: Any, args: Any = None, *, device: str = "cpu", **options: Any) -> Program:
    """`load` with no warning of a damaged text, which the program's `notes` describe."""
    prepare = _preparing(device)
    return prepare(read_program(source, args, **options))


def load_all(source: Any, args: Any = None, **options: Any) -> list[Program]:
    """Every program in `source`, in order: its `// -----` sections, its pass dumps, and the functions of each.

    A section that cannot be read is left out with a warning. `args` go to the programs that they fit.
    """
    if options.get("entry") is not None:
        return [load(source, args, **options)]
    prepare = _preparing(options.pop("device", "cpu"))
    return list(map(prepare, read_programs(source, args, **options)))


def is_module(value: Any) -> bool:
    """Whether it is an `nn.Module` or an `ExportedProgram`. Whoever holds one has imported torch."""
    torch = sys.modules.get("torch")
    return torch is not None and isinstance(value, torch.nn.Module | torch.export.ExportedProgram)


def _with_warning(source: Any, program: Program) -> Program:
    damage = [note for note in program.notes if isinstance(note, Partial)]
    if damage and not isinstance(source, Program):
        warnings.warn(" ".join(damage), stacklevel=3)
    return program


def _preparing(device: Any) -> Callable[[Program], Program]:
    """What gives a program its engine and its device. A missing GPU is reported now: an export can take minutes."""
    if str(device) == "cpu":
        return lambda program: with_dry_run(with_placement(program, None), _dry_run)
    from .devices import placement

    found = placement.device_named(device)
    return lambda program: placement.placed(found, with_dry_run(program, _dry_run))


def _dry_run(program: Program, args: Sequence[Any]) -> Iterator[tuple[Node, Sequence[Any]]]:
    from .evaluator import Evaluator
    from .observer import Observer

    reference = Observer(program)
    for step in Evaluator(program, reference, record=False).steps(args):
        if step.node in reference.failed and not format_of(program).framework:
            raise RunError(f"{reference.name} cannot run {step.node.describe()}\n{reference.failed[step.node]}")
        yield step.node, step.outputs
