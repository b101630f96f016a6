"""Until its last user has gone."""

from typing import Any

from ..._judge.alignment.structure import Structure


class Alignment:
    def __init__(self, structure: Structure) -> None:
        self.before, self.twin = structure.alignment.before, structure.alignment.twin
        self.counterpart, self.numbers = structure.counterpart, structure.numbers

    @classmethod
    def of_regions(cls, old: Any, new: Any, numbers: Any) -> "Alignment":
        results = list(zip(old.outputs, new.outputs, strict=False))
        return cls(Structure(old, new, numbers, zip(old.inputs, new.inputs, strict=False), results))
