"""The options that choose a backend."""

from __future__ import annotations

import argparse
import ast
import contextlib
import json
import os
import pkgutil
import sys
from typing import TYPE_CHECKING, Any

import irrun

from .._support.errors import IrrunError, summarize
from .sources import loading

if TYPE_CHECKING:
    from .._compilers.backend import Backend


def add_backend(parser: argparse.ArgumentParser, *, several: bool = False) -> None:
    group = parser.add_argument_group("backend", "After --, the rest is the argv of the command backend.")
    names = "built in, registered, or module:function; by default the format's own"
    if several:
        names += "; repeat it, or use commas, for a table"
        group.add_argument("-b", "--backend", metavar="NAME", action="extend", type=_split, help=names)
    else:
        group.add_argument("-b", "--backend", metavar="NAME", help=names)
    group.add_argument(
        "--option",
        action="append",
        default=[],
        metavar="KEY=VALUE",
        help="an option of the backend: a Python or JSON literal, or plain text; repeat it to add to a list",
    )
    group.add_argument("--python", metavar="PATH", help="run the backend with this interpreter or environment")
    group.add_argument("--requires", action="append", metavar="SPEC", help="build an environment with this package")
    group.add_argument("--timeout", type=float, metavar="SECONDS", help="for one compile and run")


def source_and_backend(options: argparse.Namespace) -> dict[str, Any]:
    """The keywords for a verb that compiles. If it reads the source itself, the compiler can start meanwhile."""
    if options.backend or options.tool or not (options.option or _common(options)):
        return {**loading(options), "backend": backend_of(options)}
    program = irrun.load(**loading(options))
    return {"source": program, "backend": backend_of(options, program.format)}


def backend_of(options: argparse.Namespace, format: str | None = None) -> Backend | None:
    """None if nothing was said of the backend. Settings without a name are for the default backend of `format`."""
    from .._compilers.backend import list_options
    from .._compilers.registry import default_for, unconfigured

    name, common = options.backend, _common(options)
    if options.tool:
        if name not in (None, "command"):
            raise IrrunError(f"What follows -- is the argv of the command backend, but the backend is {name}.")
        name, common["argv"] = "command", options.tool
    if name is None and (common or options.option):
        if format is None:
            raise IrrunError("Say with --backend which backend these options are for.")
        name = default_for(format)
    if name is None:
        return None
    chosen = _imported(name) if ":" in name else name
    settings = _settings(options.option, list_options(unconfigured(chosen)))
    if twice := [key for key in common if key in settings]:
        raise IrrunError(f"The backend's {twice[0]} is given twice, once with --option.")
    return irrun.backend(chosen, **settings, **common)


def each_backend(options: argparse.Namespace) -> list[argparse.Namespace]:
    """Where `several` may be named: the options as they would be for each alone."""
    return [argparse.Namespace(**{**vars(options), "backend": name}) for name in options.backend or [None]]


def _split(names: str) -> list[str]:
    return [each.strip() for each in names.split(",")]


def _imported(name: str) -> Any:
    """As with `python -m`, the module may be in the working folder. Workers look for it there too."""
    if os.getcwd() not in sys.path:
        sys.path.append(os.getcwd())
    try:
        return pkgutil.resolve_name(name)
    except Exception as error:
        raise IrrunError(f"--backend {name} is to be a module:function, but gives {summarize(error)}") from error


def _common(options: argparse.Namespace) -> dict[str, Any]:
    return {key: value for key in ("python", "requires", "timeout") if (value := getattr(options, key)) is not None}


def _settings(given: list[str], lists: list[str]) -> dict[str, Any]:
    settings: dict[str, Any] = {}
    for each in given:
        key, equals, text = each.partition("=")
        if not equals or not key or key == "name":
            raise IrrunError(f"--option takes one of the backend's options as key=value, not {each!r}.")
        value = _literal(text)
        if key in lists:
            value = [*settings.get(key, ()), *(value if isinstance(value, list | tuple) else [text])]
        elif settings.get(key, value) != value:
            raise IrrunError(f"--option {key} takes one value, but was given {settings[key]!r} and {value!r}.")
        settings[key] = value
    return settings


def _literal(text: str) -> Any:
    for parse in (json.loads, ast.literal_eval):
        with contextlib.suppress(ValueError, SyntaxError, TypeError, RecursionError):
            return parse(text)
    return text
