"""`Compiler`: one record of all that irrun knows of a compiler."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import KW_ONLY, dataclass, field, fields, replace
from typing import Any, Literal, NamedTuple

from .._runner.environments import project
from .._support.errors import IrrunError

FORMATS = ("aten", "stablehlo", "hlo", "torch-mlir", "mlir", "onnx", "tflite")
STAGES = ("prepare", "convert", "compile", "load", "run")


class Step(NamedTuple):
    """Lines of Python, and the stage at which an error in them fails: "convert", "compile", "load" or "run".

    Those of stage "prepare" only set things up, so an error there is never the compiler's fault.
    """

    stage: str
    code: str


class Switch:
    """A change of options that may cure a failure, for `explain()` to try.

    `name` says what is then so: "float32 arithmetic", or "fusion off". An option that is a dict is added to the user's.
    """

    def __init__(self, name: str, /, **options: Any) -> None:
        if not isinstance(name, str) or not options:
            raise IrrunError("A Switch takes a name and options of the steps: Switch('fusion off', fuse=False).")
        self.name, self.options = name, options

    def __repr__(self) -> str:
        return f"Switch({self.name!r}, {setting_of(self)})"


def setting_of(switch: Switch) -> str:
    """Its options as the keywords of a call."""
    return ", ".join(f"{key}={value!r}" for key, value in switch.options.items())


@dataclass(frozen=True)
class Passes:
    """How `find_pass` can look into a compiler: by disabling its passes, by reading their dumps, or both.

    `disable` is the option of the steps that takes a list of the `names`, which are in the order of the pipeline.
    `dump` is the option that takes a folder. The steps write the IR there after each pass, as `<number>-<pass>.<ext>`.
    """

    names: Sequence[str] = ()
    _: KW_ONLY
    disable: str = ""
    dump: str = ""

    def __post_init__(self) -> None:
        _require_strings(self, "names")
        if bool(self.names) != bool(self.disable) or not (self.disable or self.dump):
            raise IrrunError("Passes takes names with the option that disables them, an option for dumps, or both.")


@dataclass(frozen=True, eq=False, repr=False)
class Compiler:
    """A compiler, as the few lines of Python that its users would write.

    `steps(program, **options)` gives those lines as `Step`s. A worker executes them and a reproducer quotes them, so
    the two cannot drift apart. They find `model` and `inputs` defined, and leave `outputs`. They catch no exceptions
    and compare no numbers. For PyTorch those are a module and torch tensors; for IR, `model` is its text, or a binary
    file's bytes, and the tensors are NumPy's. A tool is run with `subprocess.run(..., check=True)` and its stderr left
    alone: what it prints there is the failure's message.
    """

    name: str
    steps: Callable[..., Iterable[Step]]
    _: KW_ONLY
    formats: Sequence[str] = ("aten",)
    by_format: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)  # Fields that differ for some formats.

    # The user's own run.
    # Steps for a module or function as its user has it. They also find `kwargs` and `dynamic_shapes`, and their
    # `program` has the call's inputs and outputs alone.
    own_steps: Callable[..., Iterable[Step]] | None = None
    trains: bool = False  # A backward pass can be run through what the steps give.
    recompiles: bool = False  # What they give takes arguments of any size and kind.
    evaluates: Callable[..., bool] | None = None  # Takes the options; whether it switches a module to `eval()`.
    # Takes the rank of each tensor argument and the options; gives the axes of each that those options make dynamic.
    dynamic_axes: Callable[..., Sequence[Sequence[int]]] | None = None
    tracing_mode: Callable[[], AbstractContextManager[Any]] | None = None  # In it, a model can tell it is traced.
    layers: Sequence[Switch] = ()  # Options under which it stops short, each at a later layer than the last.
    same_draws: Switch | None = None  # Options under which it draws the random numbers that eager does.

    # Its environment.
    packages: Sequence[str] = ()  # What has to be installed. Their versions are reported.
    versions: Sequence[str] = ()  # More packages whose versions belong in a bug report.
    imports: str | None = None  # Lines that come first. None imports the module of each package's own name.
    probe: str = ""  # More of them for the worker alone, such as one that the compiler would miss only later.
    lazy_imports: Sequence[str] = ()  # Modules that its first compile imports. A launcher has them ready for all.
    warm_up: str = ""  # Lines that compile nothing and speed up a first compile, run ahead of a reproducer.
    environ: Callable[..., Mapping[str, str]] | None = None  # Takes the options; gives what a worker starts with.
    device: str | Callable[..., str] = "cpu"  # Where the steps run the program. A function takes the options.
    follows_device: bool = False  # They find a PyTorch model on the device that its user has it on, not on the CPU.
    exclusive: bool = False  # It must not run twice at once. That goes without saying off the CPU.
    self_contained: bool = False  # No other package than those named here affects its results.
    makes_files: bool = False  # The steps use `tempfile`, and a crash must not leave their files behind.
    runs_tools: bool = False  # The steps start other processes.
    reruns: bool = False  # The steps from the first "run" on can be repeated with other `inputs`.
    prefers_data_files: bool = False  # An ONNX model's weights come as external data also where they would fit in it.

    # Looking into it.
    switches: Sequence[Switch] | Callable[..., Iterable[Switch]] = ()  # A function takes the program and the options.
    passes: Passes | Callable[..., Any] | None = None  # A built-in compiler has a search of its own.
    lowered: str = ""  # An expression, valid after stage "convert": ONNX or TFLite bytes, or MLIR text.
    rewritten: str = ""  # An expression for IR text that the engine runs. Stage "run" is then for reproducers alone.
    marks: str = ""  # Lines for the worker alone, which make the compiler carry each node's name along.
    traces: str = ""  # Lines for after an `error`: they leave in `clues` the names of the nodes that it is about.

    # Its errors and reports.
    error_stages: Mapping[str, str] = field(default_factory=dict)  # Exception types that tell their own stage.
    not_bugs: Mapping[str, str] = field(default_factory=dict)  # Patterns of errors that mean a bad set-up, with advice.
    # Takes an error's message and the log; gives the line that says what went wrong, if the message starts otherwise.
    reason: Callable[[str, str], str] | None = None
    covers: Callable[..., Iterable[str]] | None = None  # Takes the program and the options; more for `covered`.
    note: str = ""  # What every outcome has to say.
    # Takes the program, its file's name and the options; gives the command line that compiles it. Where there is a
    # `lowered`, the file holds that instead, and `importer` may give the command line that makes one file of the other.
    command: Callable[..., list[str]] | None = None
    importer: Callable[[str, str], list[str]] | None = None
    command_runs: bool = False  # The command line runs the program too, on a plain `inputs.npz`.

    # What its results may be held to.
    may_only_compile: bool = False  # Steps without a run are what the user asked for, and so can be "ok".
    narrows: bool = False  # It turns 64-bit types into 32-bit ones by design.
    # Takes the options; gives lines that leave in `precision` the name of the widest float that it computes in there,
    # which may be "tfloat32"; or no lines, where that is the program's own.
    precision: Callable[..., str] | None = None
    rounds_numbers: bool = False  # It writes the program's plain numbers in float32, whatever they meet.
    numbers: Literal["all", "computed", "none"] = "none"  # Which of a module's outputs that are plain numbers it gives.
    sees_inputs: bool = False  # It works on the caller's tensors: writes reach them, and results can lie in them.
    shares_inputs: bool = False  # A write to one input shows in another that shares its storage.
    keeps_strides: Callable[..., bool] | None = None  # Takes the options; whether results are laid out as eager's.

    def __post_init__(self) -> None:
        if not isinstance(self.name, str) or not re.fullmatch(r"\w[\w-]*", self.name):
            raise IrrunError(f"A Compiler takes a name first, of letters, digits, _ and -; not {self.name!r}.")
        if not callable(self.steps):
            raise IrrunError(
                f"The steps of {self.name} are a function that takes a program and returns a list of Steps."
            )
        for name in ("formats", "packages", "versions", "lazy_imports"):
            _require_strings(self, name)
        if not self.formats or not set(self.formats) <= set(FORMATS):
            raise IrrunError(f"The formats of {self.name} are some of {', '.join(FORMATS)}; not {self.formats!r}.")
        if odd := [each for each in (*self.packages, *self.versions) if not re.fullmatch(r"[\w.-]+", each)]:
            raise IrrunError(
                f"{self.name} names its packages without a release, which requires= picks; not {odd[0]!r}."
            )
        if not callable(self.switches) and not all(isinstance(each, Switch) for each in self.switches):
            raise IrrunError(f"The switches of {self.name} are a list of irrun.Switch, or a function that gives one.")
        if not (self.passes is None or isinstance(self.passes, Passes) or callable(self.passes)):
            raise IrrunError(f"The passes of {self.name} are an irrun.Passes, not {self.passes!r}.")
        known = {each.name for each in fields(self)} - {"name", "formats", "by_format"}
        for format, changes in self.by_format.items():
            if format not in self.formats or not known.issuperset(changes):
                raise IrrunError(
                    f"by_format gives other fields for some of the formats of {self.name}; not {format!r}."
                )

    def __repr__(self) -> str:
        return f"<Compiler {self.name}, for {', '.join(self.formats)}>"


def specialized(compiler: Compiler, format: str) -> Compiler:
    """The compiler as it is for one of its formats, with the defaults filled in."""
    own = replace(compiler, formats=(format,), by_format={}, **compiler.by_format.get(format, {}))
    modules = [project(each).replace("-", "_") for each in own.packages]
    imports = "\n".join(f"import {each}" for each in modules) if own.imports is None else own.imports
    if format == "aten":
        packages = tuple(own.packages) if "torch" in modules else ("torch", *own.packages)
    else:
        packages = tuple(own.packages) or ("numpy",)
    return replace(own, imports=imports, packages=packages)


def _require_strings(record: Any, name: str) -> None:
    given = getattr(record, name)
    if not isinstance(given, list | tuple) or not all(isinstance(each, str) for each in given):
        raise IrrunError(f"{name} is a list of strings, not {given!r}.")
