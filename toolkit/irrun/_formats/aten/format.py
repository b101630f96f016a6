"""The `aten` format, as a `Program` sees it."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

import torch

from ..._graph.format import Located
from ..._graph.model import Function, Node, Operand, Value
from ..._graph.ops import info
from ..._graph.program import Program, arguments_of, derive, signature_of
from ..._graph.signature import Signature
from ..._graph.torch_tensors import dtype_name, to_numpy
from ..._guest import settings
from ..._support.errors import IrrunError, summarize
from ..._support.files import replacing
from ..base import BaseFormat
from ..hollow import Hollow
from ..inputs import checked_args
from . import edits, helper
from .arguments import broken_guard, matched
from .describe import describe, kinds_of, to_exported
from .edits import with_dtype
from .hollow import AtenHollow
from .modes import allows_tf32, tf32_kinds
from .schema import operands_in
from .source import module_source
from .tracing import quietly


class AtenFormat(BaseFormat):
    name = "aten"
    title = "ATen"
    suffix = second_suffix = ".pt2"
    language = "python"
    framework = "eager PyTorch"
    is_module = True
    has_strides = True
    has_views = True
    regions_take_operands = True
    names_inputs = True

    def __init__(self) -> None:
        # Ops such as `arange` and integer division take the default dtype without naming it.
        self._default_dtype = dtype_name(torch.get_default_dtype())
        self._switches = settings.changed_switches(settings.OF_CUDA)
        self._tf32 = tf32_kinds()

    def to_text(self, program: Program) -> str:
        return module_source(self.describe(program))

    def describe(self, program: Program) -> dict[str, Any]:
        device = signature_of(program).device
        return {
            **describe(program.entry, program.constants, kinds_of(program), device=device),
            "default_dtype": self._default_dtype,
            **({} if device == "cpu" else {"device": device, "switches": self._switches}),
        }

    def may_use_tf32(self, program: Program) -> bool:
        """CUDA's defaults allow it in cuDNN's convolutions and RNNs, and not in other products."""
        return any(allows_tf32(node.op, self._tf32) for node in program.entry.walk() if _may_be_product(node))

    def save(self, program: Program, path: Path) -> None:
        roles = Signature(None, signature_of(program).weights)  # The call may hold objects that cannot be pickled.
        alone = derive(
            Program(program.entry, dict(program.constants), self), args=arguments_of(program), signature=roles
        )
        helper.call(_save, alone, path)

    def read_back(self, program: Program) -> Program:
        return program

    def locate(self, program: Program) -> Located:
        def written(function: Function) -> Iterator[Node]:
            for node in function.nodes:
                for region in node.regions:
                    yield from written(region)
                yield node

        lines = self.to_text(program).split("\n")
        start = next(row for row, line in enumerate(lines) if line.startswith("    def forward("))
        rows = [row for row in range(start, len(lines)) if not re.match(r" *(?:#|def |return |$)", lines[row])]
        nodes = dict(zip(rows, written(program.entry), strict=True))
        return Located.of_lines((line, nodes.get(row)) for row, line in enumerate(lines))

    def operand_names(self, node: Node) -> list[str]:
        """A node keeps its operands under their schema's names. Those of a Python function have none."""
        names = {index: name for name, value in node.attrs.items() for index in operands_in(value) if name != "args"}
        return [names.get(index, "") for index in range(len(node.inputs))]

    def hollow(self, program: Program, *, clean: bool) -> Hollow:
        return AtenHollow(program)

    def with_dtype(self, program: Program, old: str, new: str) -> Program:
        return with_dtype(program, old, new)

    def base_name(self, name: str) -> str:
        return re.sub(r"\A([pbc]_)+", "", name)

    def can_hold(self, value: Value, content: Any, *, constant: bool) -> bool:
        """A number is written in place. One that varies is a size, and stays tied to its dimension."""
        if isinstance(content, bool | int | float | complex | None):
            return constant
        return super().can_hold(value, content, constant=constant)

    def with_sizes(self, node: Node, size: Callable[[int], int]) -> Node:
        return edits.with_sizes(node, size)

    def with_valid_regions(self, edited: Program, before: Program) -> Program | None:
        return edits.with_valid_regions(edited, before)

    def copy_of(self, value: Value, name: str) -> Node:
        return Node("aten.clone.default", name, (value,), (Value(name, value.type),), {"self": Operand(0)})

    def flatten_args(self, program: Program, args: Any, kwargs: Mapping[str, Any] | None) -> list[Any]:
        call, flat = signature_of(program).call, to_numpy(matched(program, args, kwargs))
        if call is not None and (guard := broken_guard(call, flat)):
            checked_args(program, flat)  # Its complaint, if it has one, is the plainer.
            raise IrrunError(f"The program was exported for inputs with {guard}. Load the module with these ones.")
        return flat


def _may_be_product(node: Node) -> bool:
    """Whether it takes 32-bit floats, and is a product or may have one inside, as attention does."""
    is_single = any(getattr(value.type, "dtype", "") in ("float32", "complex64") for value in node.inputs)
    return is_single and info(node).family in ("product", "other")


def _save(program: Program, path: Path) -> None:
    try:
        with quietly(), replacing(path.expanduser()) as file:
            torch.export.save(to_exported(program, arguments_of(program)), file)
    except IrrunError:
        raise
    except Exception as error:
        raise IrrunError(f"Cannot write {path}: torch.export refuses the program: {summarize(error)}") from error
