"""Names that are unique in a program, where its format lets them repeat."""

from __future__ import annotations


class Names:
    def __init__(self) -> None:
        self._uses: dict[str, int] = {}

    def fresh(self, wanted: str) -> str:
        """A name that is not yet taken: `x`, then `x~2`, `x~3` and so on."""
        name = wanted
        while name in self._uses:
            self._uses[wanted] += 1
            name = f"{wanted}~{self._uses[wanted]}"
        self._uses[name] = 1
        return name
