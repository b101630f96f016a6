"""A compiler's own graph as MLIR in generic form, which irrun reads and draws whatever the ops are."""

from __future__ import annotations

import itertools
import json
import re
from collections.abc import Hashable, Iterable, Sequence
from typing import Any

_SHORT = {"float": "f", "bfloat": "bf", "int": "i", "uint": "ui", "u": "ui"}


class Listing:
    """Values go by any keys that the caller has. A type is a dtype's name and sizes, where None is not known."""

    def __init__(self, dialect: str) -> None:
        self._dialect = dialect
        self._values: dict[Hashable, tuple[str, str]] = {}
        self._numbers = itertools.count()
        self._inputs: list[str] = []
        self._lines: list[str] = []

    def input(self, key: Hashable, dtype: Any, sizes: Sequence[Any] | None) -> None:
        self._inputs.append(": ".join(self._defined(key, dtype, sizes)))

    def op(self, name: str, operands: Iterable[Hashable], results: Iterable[tuple[Hashable, Any, Any]]) -> None:
        given, types = self._used(operands)
        made = [self._defined(*each) for each in results]
        names, their_types = (", ".join(each[part] for each in made) for part in (0, 1))
        quoted = json.dumps(name if "." in name else f"{self._dialect}.{name}")
        call = f"{quoted}({given}) : ({types}) -> ({their_types})"
        self._lines.append(f"{names} = {call}" if made else call)

    def text(self, outputs: Iterable[Hashable]) -> str:
        given, types = self._used(outputs)
        body = "".join(f"  {line}\n" for line in [*self._lines, f'"func.return"({given}) : ({types}) -> ()'])
        return f"func.func @main({', '.join(self._inputs)}) -> ({types}) {{\n{body}}}\n"

    def _used(self, keys: Iterable[Hashable]) -> tuple[str, str]:
        found = [self._values[key] for key in keys]
        return ", ".join(name for name, _ in found), ", ".join(type for _, type in found)

    def _defined(self, key: Hashable, dtype: Any, sizes: Sequence[Any] | None) -> tuple[str, str]:
        name = re.sub(r"^bool.*", "i1", str(dtype).removeprefix("torch."))
        element = re.sub(r"^[a-z]+", lambda kind: _SHORT.get(kind[0], kind[0]), name)
        shape = "*x" if sizes is None else "".join(f"{size if isinstance(size, int) else '?'}x" for size in sizes)
        is_number = re.fullmatch(r"(ui|i)\d+|f(16|32|64)|bf16", element)
        type = f"tensor<{shape}{element}>" if is_number else f"!{self._dialect}.value"
        self._values[key] = f"%{next(self._numbers)}", type
        return self._values[key]
