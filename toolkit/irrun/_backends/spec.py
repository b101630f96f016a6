"""`irrun.backend`: which compiler, with which options, in which environment."""

from __future__ import annotations

import ast
import difflib
import inspect
import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from .._errors import IrrunError
from .._graph.program import Program
from .._judge.tolerance import Tolerance
from . import command, function, inductor, iree, litert, onnxruntime, stablehlo_opt, xla
from .environments import find_python
from .recipe import Recipe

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


@dataclass(frozen=True, eq=False, repr=False)
class Backend:
    """A compiler with its options and environment. Make one with `irrun.backend`."""

    name: str
    python: str | None
    requires: tuple[str, ...]
    timeout: float | None
    options: Mapping[str, Any]
    _recipe: Recipe  # The one for the program at hand, once `resolve` has seen that.
    _function: Callable[..., Any] | None
    _tolerance: Tolerance

    @property
    def _is_exclusive(self) -> bool:
        """A function or a command, which must not be run twice at once."""
        return self._function is not None or self._recipe.name == "command"

    def _with_tolerance(self, tolerance: Tolerance) -> Backend:
        given = {name: value for name, value in vars(tolerance).items() if value is not None}
        return replace(self, _tolerance=replace(self._tolerance, **given))

    def __repr__(self) -> str:
        given = {"python": self.python, "requires": list(self.requires) or None, **self.options}
        return f"irrun.backend({self.name!r}{''.join(f', {k}={v!r}' for k, v in given.items() if v is not None)})"


def backend(
    name: str | Callable[..., Any],
    *,
    python: str | os.PathLike[str] | None = None,
    requires: str | Sequence[str] | None = None,
    timeout: float | None = 600,
    rtol: float | None = None,
    atol: float | None = None,
    **options: Any,
) -> Backend:
    """A backend with options.

    `name` is "inductor", "onnxruntime", "litert", "xla", "iree", "stablehlo-opt", "command", or a function
    `fn(program, example_inputs)`.
    It runs in the environment of `python`, or in one that irrun builds from the pip requirements `requires` and caches.
    `timeout` is the seconds that one compile and run may take. `rtol` and `atol` replace the tolerances by dtype.
    """
    if isinstance(name, str):
        if name not in _RECIPES:
            close = "".join(f" Did you mean {match!r}?" for match in difflib.get_close_matches(name, _RECIPES, 1))
            raise IrrunError(f"There is no backend {name!r}. Use {', '.join(_RECIPES)} or a function.{close}")
        recipes, label, given = _RECIPES[name], name, None
    else:
        recipes, label, given = function.RECIPES, _checked_name(name), name
    _check_options(label, recipes, options)
    if timeout is not None and not (isinstance(timeout, int | float) and timeout > 0):
        raise IrrunError(f"timeout is a positive number of seconds, or None; not {timeout!r}.")
    requirements = (requires,) if isinstance(requires, str) else tuple(requires or ())
    for requirement in requirements:
        if not isinstance(requirement, str) or requirement.lstrip()[:1] in ("", "-"):
            raise IrrunError(f"requires= lists pip requirements such as 'onnxruntime==1.22.0', not {requirement!r}.")
    interpreter = None if python is None else find_python(python)
    return Backend(label, interpreter, requirements, timeout, options, recipes[0], given, Tolerance(rtol, atol))


def has_backend(program: Program) -> bool:
    """Whether `check`, `compare` and `find_culprits` take the program with no backend named."""
    return program.format in _DEFAULTS


def backends_for(format: str) -> list[str]:
    """The built-in compilers that take a format and need no options, its default first."""
    names = [name for name, recipes in _RECIPES.items() if any(format in each.formats for each in recipes)]
    return sorted(set(names) - {"command", "stablehlo-opt"}, key=lambda name: (name != _DEFAULTS.get(format), name))


def resolve(choice: Any, program: Program) -> Backend:
    """A `Backend` for the program, from any way that `backend=` may be written."""
    return for_format(choice, program.format)


def for_format(choice: Any, format: str) -> Backend:
    if choice is None and format not in _DEFAULTS:
        raise IrrunError(f"No backend is the default for {format} programs. Name one with backend=.")
    chosen = choice if isinstance(choice, Backend) else backend(_DEFAULTS[format] if choice is None else choice)
    recipes = function.RECIPES if chosen._function else _RECIPES[chosen.name]
    recipe = next((each for each in recipes if format in each.formats), None)
    if recipe is None:
        takes = ", ".join(name for each in recipes for name in each.formats).replace("aten", "PyTorch")
        raise IrrunError(f"The backend {chosen.name} does not take {format} programs, only {takes}.")
    _check_options(f"{chosen.name} on {format} programs", [recipe], chosen.options)
    return replace(chosen, _recipe=recipe)


def _checked_name(given: Any) -> str:
    if not callable(given):
        raise IrrunError(f"A backend is a name, an irrun.backend(...) or a function; not a {type(given).__name__}.")
    inner = getattr(given, "func", given)
    name = getattr(inner, "__name__", type(inner).__name__)
    try:
        inspect.signature(given).bind(None, None)
    except TypeError as error:
        raise IrrunError(f"The backend {name} must take (program, example_inputs): {error}.") from None
    except ValueError:
        pass  # A builtin that has no signature.
    return name


def _check_options(label: str, recipes: Sequence[Recipe], options: Mapping[str, Any]) -> None:
    known = list({name: None for recipe in recipes for name in list(inspect.signature(recipe.steps).parameters)[1:]})
    for option, value in options.items():
        if option not in known:
            takes = ", ".join([*known, "python", "requires", "timeout", "rtol", "atol"])
            raise IrrunError(f"The backend {label} has no option {option!r}. It takes {takes}.")
        try:
            ast.literal_eval(repr(value))
        except (ValueError, SyntaxError):
            raise IrrunError(f"The option {option} must be made of plain numbers, strings, lists and dicts.") from None
