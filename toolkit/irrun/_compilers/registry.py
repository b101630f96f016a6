"""Find the backend that a name, a function or a `Compiler` stands for: `irrun.backend` and `register_backend`."""

from __future__ import annotations

import difflib
import inspect
import os
import re
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, TypeVar, overload

from .._graph.program import Program
from .._judge.tolerance import checked
from .._runner.environments import find_python
from .._runner.sending import note_adapter
from .._support.errors import IrrunError
from .._support.plugins import DECORATE, Table, calling_package
from .backend import TIMEOUT, Backend, check_options, for_format, missing_options, with_tolerance
from .command import COMMAND
from .compiler import Compiler
from .devices import placed_for
from .executorch import EXECUTORCH
from .export import EXPORT
from .function import FUNCTION
from .inductor import INDUCTOR
from .iree import IREE
from .litert import LITERT
from .onnxruntime import ONNXRUNTIME
from .openvino import OPENVINO
from .stablehlo_opt import STABLEHLO_OPT
from .tvm import TVM
from .xla import XLA

BUILT_IN = {
    each.name: each
    for each in (INDUCTOR, ONNXRUNTIME, LITERT, OPENVINO, EXECUTORCH, TVM, EXPORT, XLA, IREE, STABLEHLO_OPT, COMMAND)
}
_DEFAULTS = {"aten": INDUCTOR, "onnx": ONNXRUNTIME, "stablehlo": XLA, "hlo": XLA, "torch-mlir": IREE, "tflite": LITERT}
_NEED_OPTIONS = (STABLEHLO_OPT, COMMAND)

_T = TypeVar("_T", bound="Callable[..., Any] | Compiler | Backend")
_TIMEOUT = type("Seconds", (int,), {})(TIMEOUT)  # Told from one that was given, which replaces a registered backend's.


def backend(
    name: str | Compiler | Callable[..., Any],
    *,
    python: str | os.PathLike[str] | None = None,
    requires: str | Sequence[str] | None = None,
    timeout: float | None = _TIMEOUT,
    rtol: float | None = None,
    atol: float | None = None,
    **options: Any,
) -> Backend:
    """A backend with options.

    `name` is "inductor", "onnxruntime", "litert", "openvino", "executorch", "tvm", "export", "xla", "iree",
    "stablehlo-opt", "command", a registered name, a `Compiler`, or a function `fn(program, example_inputs, **options)`.
    It runs in the environment of `python`, or in one that irrun builds from the pip requirements `requires` and caches.
    `timeout` is the seconds that one compile and run may take. `rtol` and `atol` replace the tolerances by dtype.
    """
    base = unconfigured(name)
    base = replace(base, options={**base.options, **options}, _format="")
    check_options(base, base.name)
    if timeout is not None and not (isinstance(timeout, int | float) and timeout > 0):
        raise IrrunError(f"timeout is a positive number of seconds, or None; not {timeout!r}.")
    requirements = (requires,) if isinstance(requires, str) else tuple(requires or ())
    for requirement in requirements:
        if not isinstance(requirement, str) or requirement.lstrip()[:1] in ("", "-"):
            raise IrrunError(f"requires= lists pip requirements such as 'onnxruntime==1.22.0', not {requirement!r}.")
    return replace(
        with_tolerance(base, checked(rtol, atol)),
        python=base.python if python is None else find_python(python),
        requires=base.requires if requires is None else requirements,
        timeout=base.timeout if timeout is _TIMEOUT else timeout,
    )


@overload
def register_backend(
    name: str, *, formats: str | Sequence[str] | None = None, replace: bool = False
) -> Callable[[_T], _T]: ...
@overload
def register_backend(
    name: str, backend: _T, *, formats: str | Sequence[str] | None = None, replace: bool = False
) -> _T: ...
@overload
def register_backend(name: str, backend: None, *, replace: bool = False) -> None: ...
def register_backend(
    name: str, backend: Any = DECORATE, *, formats: str | Sequence[str] | None = None, replace: bool = False
) -> Any:
    """Make a backend known by `name`, wherever a built-in one's name goes. Without `backend`, a decorator.

    `backend` is a `Compiler`, a function `fn(program, example_inputs, **options)` or an `irrun.backend(...)`.
    `formats` are the values of `program.format` that it takes; without them, all that it can be given.

    Registering again replaces your own backend; to replace another package's takes `replace=True`.
    `register_backend(name, None)` undoes your registration.
    """
    _check_name(name)
    owner = calling_package()
    if backend is None:
        return _ADDED.remove(name, owner, replace)
    if backend is DECORATE:
        return lambda given: _register(name, given, owner, formats, replace)
    return _register(name, backend, owner, formats, replace)


def unconfigured(choice: Any) -> Backend:
    """What a name, a compiler or a function stands for, before `backend` has added options and checked them."""
    if isinstance(choice, Backend):
        return choice
    if isinstance(choice, Compiler):
        return Backend(choice.name, choice, _formats=tuple(choice.formats))
    if not isinstance(choice, str):
        return Backend(_function_name(choice), FUNCTION, choice, _formats=tuple(FUNCTION.formats))
    if choice in BUILT_IN:
        return unconfigured(BUILT_IN[choice])
    if found := _ADDED.get(choice, warn=False):
        return found
    names = list(dict.fromkeys([*BUILT_IN, *_ADDED.names()]))
    close = "".join(f" Did you mean {match!r}?" for match in difflib.get_close_matches(choice, names, 1))
    unknown = f"There is no backend {choice!r}. Use {', '.join(names)} or a function.{close}"
    raise IrrunError(_ADDED.problem(choice) or unknown)


def has_backend(program: Program) -> bool:
    """Whether `check`, `compare` and `find_culprits` take the program with no backend named."""
    return program.format in _DEFAULTS


def backends_for(format: str) -> list[str]:
    """The compilers that take a format and need no options: its default, the other built-in ones, the registered."""
    own = [each for each in BUILT_IN.values() if format in each.formats and each not in _NEED_OPTIONS]
    own.sort(key=lambda each: (each is not _DEFAULTS.get(format), each.name))
    added = [each for each in _ADDED.everything().values() if format in each._formats and not missing_options(each)]
    return [each.name for each in own] + sorted(each.name for each in added)


def default_for(format: str) -> str:
    if format not in _DEFAULTS:
        raise IrrunError(f"No backend is the default for {format} programs. Name one with backend=.")
    return _DEFAULTS[format].name


def resolve(choice: Any, program: Program) -> Backend:
    """A `Backend` for the program, from any way that `backend=` may be written."""
    chosen = backend(default_for(program.format) if choice is None else choice)
    return placed_for(for_format(chosen, program.format), program)


def _register(name: str, given: Any, owner: str, formats: Any = None, may_replace: bool = False) -> Any:
    _check_name(name)
    if name in BUILT_IN:  # A report that names a compiler has to mean that compiler.
        raise IrrunError(f"{name} is the name of a built-in backend. Register yours under another.")
    base = unconfigured(given)
    taken = base._formats if formats is None else tuple(formats) if isinstance(formats, list | tuple) else (formats,)
    if not taken or not all(each in base._formats for each in taken):
        raise IrrunError(f"The formats of {name} are some of {', '.join(base._formats)}; not {formats!r}.")
    _ADDED.add(name, replace(base, name=name, _formats=taken), owner, may_replace)
    note_adapter(base._function, owner)
    return given


def _check_name(name: Any) -> None:
    if not isinstance(name, str) or not re.fullmatch(r"\w[\w-]*", name):
        raise IrrunError(f"register_backend takes a name first, of letters, digits, _ and -; not {name!r}.")


def _function_name(given: Any) -> str:
    """Raises unless it is a function that can be a backend."""
    if not callable(given):
        kinds = "a name, an irrun.backend(...), an irrun.Compiler or a function"
        raise IrrunError(f"A backend is {kinds}; not a {type(given).__name__}.")
    inner = getattr(given, "func", given)
    name = getattr(inner, "__name__", type(inner).__name__)
    try:
        inspect.signature(given).bind_partial(None, None)
    except TypeError as error:
        raise IrrunError(f"The backend {name} must take (program, example_inputs): {error}.") from None
    except ValueError:
        pass  # A builtin that has no signature.
    return name


_ADDED = Table[Backend]("irrun.backends", _register)
