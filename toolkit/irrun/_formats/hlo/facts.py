"""What HLO text says beside its graph, for comparing two files: layouts, attributes and unused computations."""

from __future__ import annotations

from collections.abc import Collection, Iterator
from typing import Any

from ..._graph.model import native
from ..._graph.program import Program
from .syntax import CALLEES, Computation
from .writer import Transcript

_NAMES = ("metadata", "origin", "original_value", *CALLEES)


def file_facts(program: Program, transcript: Transcript, uncalled: Collection[str]) -> dict[str, Any]:
    module = transcript.module
    facts = {name: "".join(each.text.split()) for name, each in module.attributes.items()}
    for each in native(program.entry).instructions:
        if each.number >= 0:
            facts |= {f"{name} of parameter {each.number}": text for name, text in _attributes(each).items()}
    idle = sorted(_listing(each, transcript.text) for each in module.computations if each.name in uncalled)
    return facts | {f"unused function {index}": each for index, each in enumerate(idle)}


def spelled_types(shape: Any) -> Iterator[str]:
    """The text of each array in a shape, without a layout that is the default."""
    if shape.items:
        yield from (text for item in shape.items for text in spelled_types(item))
    elif getattr(shape.type, "layout", None) or ":" in shape.text:
        yield "".join(shape.text.split())
    else:
        yield "".join(shape.text.partition("{")[0].split())


def _attributes(written: Any) -> dict[str, str]:
    return {name: "".join(each.text.split()) for name, each in written.attributes.items() if name not in _NAMES}


def _listing(computation: Computation, text: str) -> str:
    """A computation in one line, with its values numbered."""
    numbers = {each.name: str(index) for index, each in enumerate(computation.instructions)}
    return "; ".join(
        f"{each.shape.text if each.shape else ''} {each.opcode}"
        f"({', '.join(numbers.get(use.name, '') for use in each.operands) or text[slice(*each.arguments)]})"
        f"{_attributes(each) or ''}"
        for each in computation.instructions
    )
