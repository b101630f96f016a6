"""What depends on what in a function, through operands and through writes to shared storage."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Mapping
from functools import cached_property

from .model import Function, Value
from .ops import info
from .types import TensorType, UnrankedType, holds_floats


class Dependencies:
    """The flow of data in one function. Values that may share storage are taken to share it."""

    def __init__(self, function: Function) -> None:
        self.function = function
        self._bases: dict[str, str] = {}
        for node in function.nodes:
            for result, operand in node.aliases:
                ours, theirs = self.base(node.outputs[result].name), self.base(node.inputs[operand].name)
                if ours != theirs:
                    self._bases[ours] = theirs

    def base(self, name: str) -> str:
        """The value that stands for the storage that `name` lives in."""
        found = name
        while found in self._bases:
            found = self._bases[found]
        return found

    @cached_property
    def writers(self) -> Mapping[str, list[int]]:
        """For each storage that is written, the positions of the nodes that write it."""
        writers = defaultdict(list)
        for position, node in enumerate(self.function.nodes):
            for base in {self.base(node.inputs[operand].name) for operand in node.writes}:
                writers[base].append(position)
        return dict(writers)

    def ancestors(self, names: Iterable[str]) -> set[int]:
        """The positions of the nodes that the final contents of `names` may depend on."""
        wanted = set(names)
        storages = {self.base(name) for name in wanted}
        found = set()
        for position in reversed(range(len(self.function.nodes))):
            node = self.function.nodes[position]
            if any(value.name in wanted for value in node.outputs) or any(
                self.base(node.inputs[operand].name) in storages for operand in node.writes
            ):
                found.add(position)
                wanted.update(value.name for value in node.reads)
                storages.update(self.base(value.name) for value in node.reads)
        return found

    def tainted_from(self, names: Iterable[str] = (), positions: Iterable[int] = ()) -> Mapping[str, int]:
        """For each storage that comes to depend on `names` or on the nodes at `positions`, the position where it does.

        The storages of `names` themselves get -1.
        """
        since = {self.base(name): -1 for name in names}
        seeds = set(positions)
        for position, node in enumerate(self.function.nodes):
            if position in seeds or any(self.base(value.name) in since for value in node.reads):
                for value in (*node.outputs, *(node.inputs[operand] for operand in node.writes)):
                    since.setdefault(self.base(value.name), position)
        return since


def requiring_gradients(function: Function, sources: Iterable[Value]) -> set[str]:
    """The names of the floats among `sources` and of those computed from them, in regions too, as autograd sees it."""
    found = {value.name for value in sources if holds_floats(value.type)}
    dependencies = Dependencies(function)
    filled: set[str] = set()  # Storages of the function's own into which such values have been written.
    for node in function.nodes:
        found.update(v.name for v in node.reads if dependencies.base(v.name) in filled and holds_floats(v.type))
        operands = node.reads[: info(node).reads]
        if node.op.startswith("aten.detach") or not any(value.name in found for value in operands):
            continue
        for region in node.regions:  # A region takes its op's last operands.
            pairs = zip(reversed(region.inputs), reversed(node.inputs), strict=False)
            found |= requiring_gradients(region, (inner for inner, outer in pairs if outer.name in found))
        found.update(value.name for value in node.outputs if holds_floats(value.type))
        targets = (node.inputs[operand].name for _, operand in node.aliases if operand in node.writes)
        filled.update(base for base in map(dependencies.base, targets) if base in function.producers)
    return found


def dtypes_in(function: Function) -> list[str]:
    """The dtypes of its tensors, in order of appearance, but for those that are part of a quantized type."""
    values = (*function.inputs, *function.captures, *(value for node in function.walk() for value in node.outputs))
    types = [value.type for value in values if isinstance(value.type, TensorType | UnrankedType)]
    quantized = [
        (each.dtype, each.quantization) for each in types if isinstance(each, TensorType) and each.quantization
    ]
    tied = {dtype for stored, quantization in quantized for dtype in (stored, quantization.expressed)}
    return list(dict.fromkeys(each.dtype for each in types if each.dtype and each.dtype not in tied))
