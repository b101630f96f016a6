"""A backend's options are the keywords of its recipes' steps, or of the user's function."""

from __future__ import annotations

import ast
import inspect
import keyword
import re
from collections.abc import Callable, Mapping, Sequence
from inspect import Parameter
from typing import Any

from .._support.errors import IrrunError
from .compiler import Recipe

Function = Callable[..., Any]
_COMMON = ("python", "requires", "timeout", "rtol", "atol")


def check_function(given: Any) -> str:
    """Its name."""
    if not callable(given):
        raise IrrunError(f"A backend is a name, an irrun.backend(...) or a function; not a {type(given).__name__}.")
    inner = getattr(given, "func", given)
    name = getattr(inner, "__name__", type(inner).__name__)
    try:
        inspect.signature(given).bind_partial(None, None)
    except TypeError as error:
        raise IrrunError(f"The backend {name} must take (program, example_inputs): {error}.") from None
    except ValueError:
        pass  # A builtin that has no signature.
    return name


def check_options(label: str, function: Function | None, recipes: Sequence[Recipe], options: Mapping[str, Any]) -> None:
    known = _parameters(function, recipes)
    names = [name for name, each in known.items() if each.kind is not each.VAR_KEYWORD]
    for option, value in options.items():
        is_word = option.isidentifier() and not keyword.iskeyword(option)  # It is written into the steps.
        if option not in names and not (is_word and len(names) < len(known)):
            raise IrrunError(f"The backend {label} has no option {option!r}. It takes {', '.join([*names, *_COMMON])}.")
        try:
            ast.literal_eval(repr(value))
        except (ValueError, SyntaxError):
            raise IrrunError(f"The option {option} must be made of plain numbers, strings, lists and dicts.") from None
    if lacking := missing_options(function, options):
        raise IrrunError(f"The backend {label} must take (program, example_inputs) alone, or be given {lacking[0]}=.")


def missing_options(function: Function | None, options: Mapping[str, Any]) -> list[str]:
    needed = (each for each in _parameters(function, ()).values() if each.kind is not each.VAR_KEYWORD)
    return [each.name for each in needed if each.default is each.empty and each.name not in options]


def list_options(function: Function | None, recipes: Sequence[Recipe]) -> list[str]:
    """Those that are lists, by their default or their annotation."""
    return [
        name
        for name, each in _parameters(function, recipes).items()
        if isinstance(each.default, list | tuple) or re.match(r"(?i)[\w.]*(sequence|list|tuple)", str(each.annotation))
    ]


def _parameters(function: Function | None, recipes: Sequence[Recipe]) -> dict[str, Parameter]:
    if function is None:
        found = [each for recipe in recipes for each in list(inspect.signature(recipe.steps).parameters.values())[1:]]
    else:
        try:
            signature = inspect.signature(function)
        except ValueError:
            return {}
        given = signature.bind_partial(None, None).arguments
        found = [each for each in signature.parameters.values() if each.name not in given]
    return {each.name: each for each in found if each.kind is not each.VAR_POSITIONAL}
