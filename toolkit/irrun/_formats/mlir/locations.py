"""From `loc(...)` to where an op came from."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import NamedTuple

from ..._support.limits import MAX_NESTING
from ..scopes import is_torchs, module_in
from .scanner import STRING, unquote

ALIAS = re.compile(rf"{STRING}|([#!][\w$-]++)(?![.<])")
_PART = re.compile(rf"({STRING})(?:\s*+:\s*+(\d{{1,9}}))?|(#[\w$-]++)")
_TRANSFORM = re.compile(r"p?jit\(.*\)")


class Place(NamedTuple):
    """What a location says. `name` is a path such as JAX's `jit(f)/encoder/dot_general`."""

    name: str = ""
    file: str = ""
    line: int | None = None

    @property
    def module(self) -> str:
        if self.name.startswith("/"):  # The name of an imported ONNX node.
            return module_in(self.name)
        parts = self.name.partition("[")[0].split("/")[:-1]
        return ".".join(part.replace(".", "_") for part in parts if part and not _TRANSFORM.fullmatch(part))


class Locations:
    """Resolves `loc(...)` to a `Place`.

    A location may nest names, call sites and fusions. Its first name and its first file are the innermost. A line of
    PyTorch's own gives way to the user's line that called it.
    """

    def __init__(self, text: str, definitions: Mapping[str, slice]) -> None:
        self._text, self._definitions = text, definitions
        self._known: dict[str, Place] = {}

    def resolve(self, location: str, depth: int = 0) -> Place:
        name, file, line = "", "", None
        for found in _PART.finditer(location):
            if found[3]:
                part = self._alias(found[3], depth)
            else:
                part = Place("", unquote(found[1]), int(found[2])) if found[2] else Place(unquote(found[1]))
            name = name or part.name
            if part.file and not is_torchs(part.file):
                return Place(name, part.file, part.line)
            if part.file and not file:
                file, line = part.file, part.line
        return Place(name, file, line)

    def _alias(self, alias: str, depth: int) -> Place:
        if alias not in self._known and alias in self._definitions and depth < MAX_NESTING:
            self._known[alias] = Place()  # In case it refers to itself.
            self._known[alias] = self.resolve(self._text[self._definitions[alias]].partition("=")[2], depth + 1)
        return self._known.get(alias, Place())
