"""`irrun.backend` and `irrun.register_backend`: which compiler, with which options, in which environment."""

from __future__ import annotations

import difflib
import os
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, TypeVar, overload

from .._graph.program import Program
from .._judge.tolerance import Tolerance
from .._runner.environments import find_python
from .._runner.sending import note_adapter
from .._support.errors import IrrunError
from .._support.plugins import DECORATE, Table, calling_package
from . import command, function, inductor, litert, stablehlo_opt
from .compiler import Recipe
from .iree import compiler as iree
from .onnxruntime import compiler as onnxruntime
from .options import check_function, check_options, missing_options
from .xla import compiler as xla

_RECIPES: dict[str, Sequence[Recipe]] = {
    "inductor": [inductor.RECIPE],
    "onnxruntime": onnxruntime.RECIPES,
    "litert": [litert.RECIPE],
    "xla": xla.RECIPES,
    "iree": iree.RECIPES,
    "stablehlo-opt": [stablehlo_opt.RECIPE],
    "command": command.RECIPES,
}
_DEFAULTS = {"aten": "inductor", "onnx": "onnxruntime", "stablehlo": "xla", "hlo": "xla", "torch-mlir": "iree"}


_T = TypeVar("_T", bound="Callable[..., Any] | Backend")
_TIMEOUT = type("Seconds", (int,), {})(600)  # Told from a 600 that was given, which replaces a registered backend's.


@dataclass(frozen=True, eq=False, repr=False)
class Backend:
    """A compiler with its options and environment. Make one with `irrun.backend`."""

    name: str  # As the user knows it. Which compiler it is, `_recipe.name` says.
    _recipe: Recipe  # The one for the program at hand, once `resolve` has seen that.
    _formats: tuple[str, ...]
    _function: Callable[..., Any] | None = None
    python: str | None = None
    requires: tuple[str, ...] = ()
    timeout: float | None = int(_TIMEOUT)
    options: Mapping[str, Any] = field(default_factory=dict)
    _tolerance: Tolerance = field(default_factory=Tolerance)

    @property
    def _is_exclusive(self) -> bool:
        """A function or a command, which must not be run twice at once."""
        return self._function is not None or self._recipe.name == "command"

    def _with_tolerance(self, tolerance: Tolerance) -> Backend:
        given = {name: value for name in ("rtol", "atol") if (value := getattr(tolerance, name)) is not None}
        return replace(self, _tolerance=replace(self._tolerance, **given))

    def __repr__(self) -> str:
        given = {"python": self.python, "requires": list(self.requires) or None, **self.options}
        return f"irrun.backend({self.name!r}{''.join(f', {k}={v!r}' for k, v in given.items() if v is not None)})"


def backend(
    name: str | Callable[..., Any],
    *,
    python: str | os.PathLike[str] | None = None,
    requires: str | Sequence[str] | None = None,
    timeout: float | None = _TIMEOUT,
    rtol: float | None = None,
    atol: float | None = None,
    **options: Any,
) -> Backend:
    """A backend with options.

    `name` is "inductor", "onnxruntime", "litert", "xla", "iree", "stablehlo-opt", "command", a registered name, or a
    function `fn(program, example_inputs, **options)`.
    It runs in the environment of `python`, or in one that irrun builds from the pip requirements `requires` and caches.
    `timeout` is the seconds that one compile and run may take. `rtol` and `atol` replace the tolerances by dtype.
    """
    base = unconfigured(name)
    options = {**base.options, **options}
    check_options(base.name, base._function, recipes_of(base), options)
    if timeout is not None and not (isinstance(timeout, int | float) and timeout > 0):
        raise IrrunError(f"timeout is a positive number of seconds, or None; not {timeout!r}.")
    requirements = (requires,) if isinstance(requires, str) else tuple(requires or ())
    for requirement in requirements:
        if not isinstance(requirement, str) or requirement.lstrip()[:1] in ("", "-"):
            raise IrrunError(f"requires= lists pip requirements such as 'onnxruntime==1.22.0', not {requirement!r}.")
    return replace(
        base._with_tolerance(Tolerance(rtol, atol)),
        python=base.python if python is None else find_python(python),
        requires=base.requires if requires is None else requirements,
        timeout=base.timeout if timeout is _TIMEOUT else timeout,
        options=options,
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

    `backend` is a function `fn(program, example_inputs, **options)` or an `irrun.backend(...)`. `formats` are the
    values of `program.format` that it takes; without them, all that it can be given.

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
    """What a name or a function stands for, before `backend` has added options and checked them."""
    if isinstance(choice, Backend):
        return choice
    if not isinstance(choice, str):
        return Backend(check_function(choice), function.RECIPES[0], _formats_of(function.RECIPES), choice)
    if choice in _RECIPES:
        return Backend(choice, _RECIPES[choice][0], _formats_of(_RECIPES[choice]))
    if found := _ADDED.get(choice, warn=False):
        return found
    names = list(dict.fromkeys([*_RECIPES, *_ADDED.names()]))
    close = "".join(f" Did you mean {match!r}?" for match in difflib.get_close_matches(choice, names, 1))
    unknown = f"There is no backend {choice!r}. Use {', '.join(names)} or a function.{close}"
    raise IrrunError(_ADDED.problem(choice) or unknown)


def has_backend(program: Program) -> bool:
    """Whether `check`, `compare` and `find_culprits` take the program with no backend named."""
    return program.format in _DEFAULTS


def backends_for(format: str) -> list[str]:
    """The compilers that take a format and need no options: its default, the other built-in ones, the registered."""
    own = [name for name, recipes in _RECIPES.items() if format in _formats_of(recipes)]
    own = sorted(set(own) - {"command", "stablehlo-opt"}, key=lambda name: (name != _DEFAULTS.get(format), name))
    added = [each for each in _ADDED.everything().values() if format in each._formats]
    return own + sorted(each.name for each in added if not missing_options(each._function, each.options))


def resolve(choice: Any, program: Program) -> Backend:
    """A `Backend` for the program, from any way that `backend=` may be written."""
    return for_format(choice, program.format)


def for_format(choice: Any, format: str) -> Backend:
    if choice is None and format not in _DEFAULTS:
        raise IrrunError(f"No backend is the default for {format} programs. Name one with backend=.")
    chosen = backend(_DEFAULTS[format] if choice is None else choice)
    if format not in chosen._formats:
        takes = ", ".join(chosen._formats).replace("aten", "PyTorch")
        raise IrrunError(f"The backend {chosen.name} does not take {format} programs, only {takes}.")
    recipe = next(each for each in recipes_of(chosen) if format in each.formats)
    check_options(f"{chosen.name} on {format} programs", chosen._function, [recipe], chosen.options)
    tolerance = replace(chosen._tolerance, rounds_numbers=recipe.rounds_numbers or recipe.narrows)
    return replace(chosen, _recipe=recipe, _tolerance=tolerance)


def _register(name: str, given: Any, owner: str, formats: Any = None, may_replace: bool = False) -> Any:
    _check_name(name)
    if name in _RECIPES:  # A report that names a compiler has to mean that compiler.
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


def recipes_of(chosen: Backend) -> Sequence[Recipe]:
    return function.RECIPES if chosen._function else _RECIPES[chosen._recipe.name]


def _formats_of(recipes: Sequence[Recipe]) -> tuple[str, ...]:
    return tuple(name for recipe in recipes for name in recipe.formats)


_ADDED = Table[Backend]("irrun.backends", _register)
