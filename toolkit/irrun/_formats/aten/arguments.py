"""Match the nested arguments of a PyTorch call to a program's flat inputs."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch.utils import _pytree

from ..._errors import IrrunError
from ..._graph import storage
from ..._graph.model import Value
from .tensors import Bridge


def as_torch(value: Any) -> Any:
    return Bridge().to_torch(storage.adopt(value)) if isinstance(value, np.ndarray) else value


@dataclass(frozen=True)
class Signature:
    """How the module was called at export. A leaf is an input, or the constant that export fixed it to."""

    structure: Any
    leaves: tuple[Any, ...]
    parameters: tuple[str, ...]

    def flatten(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> list[Any]:
        positional, keywords = _pytree.tree_unflatten(self.leaves, self.structure)
        names = [*self.parameters[: len(positional)], *keywords]
        if len(names) != len(positional) + len(keywords):
            names = [*(f"argument {i}" for i in range(len(positional))), *keywords]
        if len(args) > len(names):
            raise IrrunError(f"The program takes {len(names)} argument(s) ({', '.join(names)}), not {len(args)}.")
        given = {**dict(zip(names, args, strict=False)), **kwargs}
        found: list[Any] = []
        _match(dict(zip(names, (*positional, *keywords.values()), strict=True)), given, "", found)
        return found


def _match(expected: Any, given: Any, place: str, found: list[Any]) -> None:
    if isinstance(expected, Value):
        found.append(given)
    elif isinstance(expected, Mapping):
        if not isinstance(given, Mapping) or set(given) != set(expected):
            got = list(given) if isinstance(given, Mapping) else type(given).__name__
            raise IrrunError(f"{place or 'The program'} takes {list(expected)}, but was given {got}.")
        for key in expected:
            _match(expected[key], given[key], f"{place}[{key!r}]" if place else f"Argument {key}", found)
    elif _pytree.tree_is_leaf(expected):
        if isinstance(given, torch.Tensor | np.ndarray) or given != expected:
            raise IrrunError(f"{place} was fixed to {expected!r} at export. To change it, load the module again.")
    else:
        ours, theirs = (_pytree.tree_leaves(tree, lambda x, top=tree: x is not top) for tree in (expected, given))
        if _pytree.tree_is_leaf(given) or len(ours) != len(theirs):
            raise IrrunError(f"{place} must be a {type(expected).__name__} of {len(ours)} items, as it was at export.")
        for index, pair in enumerate(zip(ours, theirs, strict=True)):
            _match(*pair, f"{place}[{index}]", found)
