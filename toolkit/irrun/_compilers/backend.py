"""`Backend`, which is a compiler with its options and environment, and what irrun itself asks of one."""

from __future__ import annotations

import ast
import inspect
import keyword
import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from inspect import Parameter
from typing import Any

from .._graph.program import Program, as_forward, as_only_call, signature_of, trained_in, with_signature
from .._judge.tolerance import Tolerance
from .._runner.payload import compilable
from .._runner.sending import Shipped, ship
from .._support.errors import IrrunError, Unprepared, Unusable, summarize
from .compiler import STAGES, Compiler, Step, Switch, specialized
from .second_call import at_first_sizes, with_first_call
from .steps import varying_axes
from .training import before_another_call, with_backward_pass, with_leaves_unwritten

TIMEOUT = 600
_GLOBALS = ("ml_program.", "util.global", "torch.global")  # The dialects of state that outlives a call.
COMMON_OPTIONS = ("python", "requires", "timeout", "rtol", "atol")


@dataclass(frozen=True, eq=False, repr=False)
class Backend:
    """A compiler with its options and environment. Make one with `irrun.backend`."""

    name: str  # As the user knows it, which may not be its compiler's.
    _compiler: Compiler
    _function: Callable[..., Any] | Shipped | None = None  # The user's, if that is what the steps call.
    python: str | None = None
    requires: tuple[str, ...] = ()
    timeout: float | None = TIMEOUT
    options: Mapping[str, Any] = field(default_factory=dict)
    _tolerance: Tolerance = field(default_factory=Tolerance)
    _formats: tuple[str, ...] = ()  # Those of the compiler's that it takes.
    _format: str = ""  # That of the program at hand, once `for_format` has seen it.
    _device: str = "cpu"  # Where the user's PyTorch model is.

    @cached_property
    def _specialized(self) -> Compiler:
        own = specialized(self._compiler, self._format or self._compiler.formats[0])
        device = own.device(**self.options) if callable(own.device) else own.device
        if own.device == "cpu":
            device = _followed(self, own)
        return replace(own, device=device, exclusive=own.exclusive or device != "cpu")

    def __repr__(self) -> str:
        given = {"python": self.python, "requires": list(self.requires) or None, **self.options}
        return f"irrun.backend({self.name!r}{''.join(f', {k}={v!r}' for k, v in given.items() if v is not None)})"


def compiler_of(backend: Backend) -> Compiler:
    """Its compiler, as that is for the format that the backend was resolved for."""
    return backend._specialized


def torch_device(backend: Backend) -> str:
    """Where its steps find a PyTorch model and its inputs, and where eager PyTorch runs them."""
    return _followed(backend, compiler_of(backend))


def _followed(backend: Backend, compiler: Compiler) -> str:
    chosen = None if backend._function else backend.options.get("device")  # A function's options are its own affair.
    return str(chosen or backend._device) if compiler.follows_device else "cpu"


def function_of(backend: Backend) -> Callable[..., Any] | None:
    """The user's function, if the backend is one."""
    return backend._function if callable(backend._function) else None


def is_function(backend: Backend) -> bool:
    """Whether the steps call a function of the user's."""
    return backend._function is not None


def shipped_function(backend: Backend) -> Shipped | None:
    """The user's function as a worker gets it, if the backend is one."""
    return ship(backend._function, backend.name) if callable(backend._function) else backend._function


def tolerance_of(backend: Backend) -> Tolerance:
    return backend._tolerance


def with_tolerance(backend: Backend, tolerance: Tolerance) -> Backend:
    """With `rtol` and `atol` replaced, where `tolerance` has them."""
    given = {name: value for name in ("rtol", "atol") if (value := getattr(tolerance, name)) is not None}
    return replace(backend, _tolerance=replace(backend._tolerance, **given))


def with_options(backend: Backend, /, **options: Any) -> Backend:
    return replace(backend, options={**backend.options, **options})


def without_options(backend: Backend, *names: str) -> Backend:
    return replace(backend, options={name: value for name, value in backend.options.items() if name not in names})


def for_format(backend: Backend, format: str) -> Backend:
    """The backend for programs of one format. Raises if it does not take them, or not with its options."""
    if format not in backend._formats:
        takes = ", ".join(backend._formats).replace("aten", "PyTorch")
        raise IrrunError(f"The backend {backend.name} does not take {format} programs, only {takes}.")
    compiler = specialized(backend._compiler, format)
    tolerance = replace(backend._tolerance, rounds_numbers=compiler.rounds_numbers or compiler.narrows)
    resolved = replace(backend, _format=format, _tolerance=tolerance)
    check_options(resolved, f"{backend.name} on {format} programs")
    return resolved


def sent_to(backend: Backend, program: Program) -> Program:
    """The program as the backend is given it: a training program or a second call only where it can make one."""
    compiler = compiler_of(backend)
    program = with_leaves_unwritten(program) if compiler.trains else as_forward(program)
    program = compilable(program, "none" if trained_in(program) else compiler.numbers)
    program = with_signature(program, device=torch_device(backend))
    if signature_of(program).is_second_call and not _can_call_twice(backend, program):
        return as_only_call(program)
    return program


def can_rerun(backend: Backend, program: Program) -> bool:
    """Whether one artifact can be judged on several calls. The engine knows only the first of an IR that has state."""
    return compiler_of(backend).reruns and not any(node.op.startswith(_GLOBALS) for node in program.entry.walk())


def _can_call_twice(backend: Backend, program: Program) -> bool:
    if not can_rerun(backend, program) or compiler_of(backend).rewritten:
        return False
    steps = _compilers_steps(backend, as_only_call(program))
    if varying_axes(program) and steps != _compilers_steps(backend, as_only_call(at_first_sizes(program))):
        return False  # It compiles for each size.
    return any(step.stage == "run" for step in steps)


def steps_of(backend: Backend, program: Program, *, own: bool = False) -> list[Step]:
    """The lines that compile and run `program`, which is as `sent_to` gives it, in the way that its signature says.

    With `own`, those for the user's own module instead, of which the program is an outline.
    """
    if own:
        return _compilers_steps(backend, program, compiler_of(backend).own_steps)
    steps, signature, again = _compilers_steps(backend, program), signature_of(program), ""
    if signature.trainable is not None:
        steps, again = with_backward_pass(program, steps), before_another_call(program)
    if signature.is_second_call:
        steps = with_first_call(program, steps, again, carries_state=compiler_of(backend).sees_inputs)
    return steps


def _compilers_steps(backend: Backend, program: Program, make: Callable[..., Any] | None = None) -> list[Step]:
    try:
        steps = [Step(*each) for each in (make or compiler_of(backend).steps)(program, **backend.options)]
    except Unprepared:
        raise
    except IrrunError as error:  # An option is wrong.
        raise Unusable(str(error)) from error
    except Exception as error:
        raise IrrunError(f"The steps of {backend.name} cannot be made: {summarize(error)}") from error
    for step in steps:
        if step.stage not in STAGES or not isinstance(step.code, str):
            raise Unusable(f"A step of {backend.name} has one of the stages {', '.join(STAGES)}, and code; not {step}.")
    return steps


def switches_of(backend: Backend, program: Program) -> Iterator[Switch]:
    """Those that are not set already, with the user's own dicts merged in."""
    declared, given = compiler_of(backend).switches, backend.options
    for switch in declared(program, given) if callable(declared) else declared:
        options = switched(backend, switch)
        if any(name not in given or given[name] != value for name, value in options.items()):
            yield Switch(switch.name, **options)


def switched(backend: Backend, switch: Switch) -> dict[str, Any]:
    """The options of a switch, with the user's own dicts merged in."""
    return {
        name: {**(backend.options.get(name) or {}), **value} if isinstance(value, dict) else value
        for name, value in switch.options.items()
    }


def takes_option(backend: Backend, name: str) -> bool:
    """The options are the keywords of the compiler's steps, or of the user's function."""
    known = _parameters(backend)
    if name in known and known[name].kind is not Parameter.VAR_KEYWORD:
        return True
    is_word = name.isidentifier() and not keyword.iskeyword(name)  # It is written into the steps.
    return is_word and any(each.kind is each.VAR_KEYWORD for each in known.values())


def check_options(backend: Backend, label: str) -> None:
    for option, value in backend.options.items():
        if not takes_option(backend, option):
            names = [name for name, each in _parameters(backend).items() if each.kind is not each.VAR_KEYWORD]
            raise IrrunError(
                f"The backend {label} has no option {option!r}. It takes {', '.join([*names, *COMMON_OPTIONS])}."
            )
        try:
            ast.literal_eval(repr(value))
        except (ValueError, SyntaxError):
            raise IrrunError(f"The option {option} must be made of plain numbers, strings, lists and dicts.") from None
    if lacking := missing_options(backend):
        alone = "take (program, example_inputs) alone, or " if backend._function else ""
        raise IrrunError(f"The backend {label} must {alone}be given {lacking[0]}=.")


def missing_options(backend: Backend) -> list[str]:
    """Those that have no default, and were not given."""
    needed = (each for each in _parameters(backend).values() if each.kind is not each.VAR_KEYWORD)
    return [each.name for each in needed if each.default is each.empty and each.name not in backend.options]


def list_options(backend: Backend) -> list[str]:
    """Those that are lists, by their default or their annotation."""
    return [
        name
        for name, each in _parameters(backend).items()
        if isinstance(each.default, list | tuple) or re.match(r"(?i)[\w.]*(sequence|list|tuple)", str(each.annotation))
    ]


def _parameters(backend: Backend) -> dict[str, Parameter]:
    """Before a format is chosen, those for any."""
    if function := function_of(backend):
        return _keywords(function, 2)
    formats = [backend._format] if backend._format else backend._compiler.formats
    every = (backend._compiler.by_format.get(format, {}).get("steps", backend._compiler.steps) for format in formats)
    return {name: each for steps in every for name, each in _keywords(steps, 1).items()}


def _keywords(function: Callable[..., Any], positional: int) -> dict[str, Parameter]:
    try:
        signature = inspect.signature(function)
        given = signature.bind_partial(*[None] * positional).arguments
    except (ValueError, TypeError):  # A builtin that has no signature, or steps whose call will say what is wrong.
        return {}
    found = (each for each in signature.parameters.values() if each.name not in given)
    return {each.name: each for each in found if each.kind is not each.VAR_POSITIONAL}
