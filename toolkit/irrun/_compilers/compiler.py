"""What a backend is made of: the few lines of Python that its users would write, stage by stage.

The worker executes those lines and a reproducer quotes them, so the two cannot drift apart. They find `model` and
`inputs` defined, and leave `outputs`. They catch no exceptions and compare no numbers. For PyTorch those are a module
and torch tensors; for IR, `model` is its text, or an ONNX file's bytes, and the tensors are NumPy's. A tool is run
with `subprocess.run(..., check=True)` and its stderr left alone: what it prints there is the failure's message.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

from .._graph.program import Program
from .._graph.types import ScalarType, TensorType
from .._support.errors import IrrunError

# A stage and its code.
Steps = list[tuple[str, str]]


class Unprepared(IrrunError):
    """This program cannot be brought as far as the compiler."""


@dataclass(frozen=True)
class Recipe:
    name: str
    steps: Callable[..., Steps]  # Takes the program, and the backend's options as keywords.
    formats: Sequence[str] = ("aten",)  # The programs that it takes. A backend has a recipe for each way in.
    imports: str = ""
    probe: str = ""  # Imports for the worker alone, such as one that the compiler would miss only later.
    packages: Sequence[str] = ("torch",)  # What an environment needs.
    reported: Sequence[str] = ()  # More packages whose versions belong in a bug report.
    install: str = "pip install torch"
    # Whether it works on the caller's tensors: writes reach them, and a result can lie in their memory.
    sees_inputs: bool = False
    keeps_strides: Callable[..., bool] | None = None  # Takes the options; whether results are laid out as eager's.
    numbers: Literal["all", "computed", "none"] = "none"  # Which of a module's outputs that are plain numbers it gives.
    rounds_numbers: bool = False  # Whether it writes the program's plain numbers in float32, whatever they meet.
    shares_inputs: bool = False  # Whether a write to one input shows in another that shares its storage.
    may_only_compile: bool = False  # Whether steps without a run are what the user asked for, and so can be "ok".
    narrows: bool = False  # Whether it turns 64-bit types into 32-bit ones by design.
    stages: Mapping[str, str] = field(default_factory=dict)  # Exception types that tell their own stage.
    not_bugs: Mapping[str, str] = field(default_factory=dict)  # Patterns of errors that mean a bad set-up, with advice.
    # Takes the program, its file's name and the options; gives the command line that compiles it. Where there is a
    # `lowered`, the file holds that instead.
    command: Callable[..., list[str]] | None = None
    lowered: str = ""  # An expression, valid after stage `convert`: ONNX or TFLite bytes, or MLIR text.
    rewritten: str = ""  # An expression for IR text that the engine runs. Stage `run` is then for reproducers alone.
    marks: str = ""  # Lines for the worker alone, which make the compiler carry each node's name along.
    traces: str = ""  # Lines for after an `error`: they leave in `clues` the names of the nodes that it is about.
    environ: Callable[..., dict[str, str]] | None = None  # Takes the options; gives what a worker must start with.
    note: str = ""  # What every outcome has to say.


def strings(option: str, given: Any, example: str) -> list[str]:
    if not isinstance(given, list | tuple) or not all(isinstance(each, str) and "\0" not in each for each in given):
        raise IrrunError(f"{option} is a list of strings such as {example!r}, not {given!r}.")
    return list(given)


def listed(items: Sequence[str]) -> str:
    """A list as source text, an item to a line where it is long."""
    return repr(items) if len(repr(items)) < 100 else "[\n" + "".join(f"    {item!r},\n" for item in items) + "]"


def keywords(options: Mapping[str, Any]) -> str:
    """Arguments to append to a call, without those that are None."""
    return "".join(f", {name}={value!r}" for name, value in options.items() if value is not None)


def dynamic_axes(program: Program) -> list[list[int]]:
    types = [value.type for value in program.entry.inputs]
    shapes = [each.shape if isinstance(each, TensorType) else () for each in types]
    return [[axis for axis, size in enumerate(shape) if not isinstance(size, int)] for shape in shapes]


def dynamic_shapes(program: Program) -> str:
    """The `dynamic_shapes=` to append to an export of the program, if it has any."""
    auto = "torch.export.Dim.AUTO"
    specs = []
    for value, axes in zip(program.entry.inputs, dynamic_axes(program), strict=True):
        if value.type == ScalarType("int"):
            specs.append(auto)
        else:
            specs.append(f"{{{', '.join(f'{axis}: {auto}' for axis in axes)}}}" if axes else "None")
    return f", dynamic_shapes=({', '.join(specs)},)" if set(specs) - {"None"} else ""
