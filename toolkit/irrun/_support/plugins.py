"""What others have registered under a name: by a call, or by an entry point of an installed package."""

from __future__ import annotations

import sys
import traceback
import warnings
from collections.abc import Callable, Mapping
from types import ModuleType
from typing import TYPE_CHECKING, Any, Generic, TypeVar

from .errors import IrrunError, summarize

if TYPE_CHECKING:
    from importlib.metadata import EntryPoint

T = TypeVar("T")

DECORATE: Any = type("Decorate", (), {"__repr__": lambda _: "..."})()  # Left out; None undoes a registration.


def calling_package() -> str:
    """Whose code called the function that calls this one. Notebook cells and scripts are all `__main__`."""
    return _package(sys._getframe(2).f_globals.get("__name__", "__main__"))


class Table(Generic[T]):
    """An entry point is loaded when a name that it claims is first asked for.

    `adopt(name, object, owner)` registers what an entry point names. `spelled` gives the one spelling of a name, and
    with `by_prefix` the entry point `toy` also claims `toy.add`.
    """

    def __init__(
        self,
        group: str,
        adopt: Callable[[str, Any, str], object],
        spelled: Callable[[str], str] = str,
        by_prefix: bool = False,
    ) -> None:
        self._group, self._adopt, self._spelled, self._by_prefix = group, adopt, spelled, by_prefix
        self._stacks: dict[str, list[tuple[str, T]]] = {}  # Owners and values. Each has replaced the one before.
        self._path: list[str] | None = None
        self._points: list[EntryPoint] = []
        self._problems: dict[EntryPoint, str] = {}  # For each that was loaded: why it is broken, or nothing.

    def __bool__(self) -> bool:
        return bool(self._stacks or self.entry_points())

    def get(self, name: str, warn: bool = True) -> T | None:
        """Without `warn`, it is for the caller to tell of a `problem`."""
        for point in self._claiming(name):
            self._load(point, warn)
        stack = self._stacks.get(name)
        return stack[-1][1] if stack else None

    def everything(self) -> Mapping[str, T]:
        for point in self.entry_points():
            self._load(point)
        return {name: stack[-1][1] for name, stack in list(self._stacks.items())}

    def names(self) -> list[str]:
        """Without loading anything."""
        return sorted({*self._stacks, *(self._spelled(point.name) for point in self.entry_points())})

    def problem(self, name: str) -> str:
        """Why an entry point that claims the name has not provided it."""
        return " ".join(filter(None, map(self._problems.get, self._claiming(name))))

    def add(self, name: str, value: T, owner: str, replace: bool) -> None:
        # A plugin that registers as it is imported is not yet whole, and so cannot be loaded.
        running = {_package(frame.f_globals.get("__name__", "")) for frame, _ in traceback.walk_stack(sys._getframe())}
        for point in self._claiming(name):
            if _home(point) not in {owner, *running}:
                self._load(point)
        stack = self._stacks.get(name, [])
        if stack and stack[-1][0] == owner:
            stack = stack[:-1]
        elif stack and not replace:
            whose = "your script or notebook" if stack[-1][0] == "__main__" else stack[-1][0]
            raise IrrunError(f"{name} is already registered, by {whose}. Pass replace=True to take its place.")
        self._stacks[name] = [*stack, (owner, value)]

    def remove(self, name: str, owner: str, replace: bool) -> None:
        """The owner's own registration, or with `replace` whichever is in force."""
        if replace:
            self.get(name)
        stack = self._stacks.pop(name, [])
        if rest := stack[:-1] if replace else [each for each in stack if each[0] != owner]:
            self._stacks[name] = rest

    def entry_points(self) -> list[EntryPoint]:
        if self._path != sys.path:
            from importlib.metadata import distributions

            path, found = list(sys.path), dict[tuple[str, str], "EntryPoint"]()
            for distribution in distributions():
                try:
                    points = distribution.entry_points.select(group=self._group)
                except Exception:  # Damaged metadata, most likely of a package that has nothing to do with irrun.
                    continue
                for point in points:
                    found.setdefault((point.name, distribution.name), point)  # The first on the path is imported.
            self._points, self._path = [found[key] for key in sorted(found, key=str)], path
        return self._points

    def _claiming(self, name: str) -> list[EntryPoint]:
        claims = ((self._spelled(point.name), point) for point in self.entry_points())
        return [point for own, point in claims if own == name or (self._by_prefix and name.startswith(f"{own}."))]

    def _load(self, point: EntryPoint, warn: bool = True) -> None:
        """With no lock: the import has its own, with which ours could deadlock, and loading twice does no harm."""
        if point in self._problems:
            return
        name, problem = self._spelled(point.name), ""
        try:
            loaded, owner = point.load(), _home(point)
            if not isinstance(loaded, ModuleType) and all(whose != owner for whose, _ in self._stacks.get(name, ())):
                self._adopt(point.name, loaded, owner)
            elif not self._by_prefix and name not in self._stacks:
                raise IrrunError(f"Importing it does not register {name}.")
        except (Exception, SystemExit) as error:
            cause = str(error) if isinstance(error, IrrunError) else f"{summarize(error).rstrip('.')}."
            package = f"{point.dist.name} {point.dist.version}" if point.dist else point.value
            problem = f"The package {package} has a broken entry point in {self._group}, {point.name}: {cause}"
        self._problems[point] = problem
        if problem and (warn or name in self._stacks):
            warnings.warn(problem, stacklevel=2)


def _package(module: str) -> str:
    return module.partition(".")[0]


def _home(point: EntryPoint) -> str:
    """Not from `point.module`, which raises where the entry is malformed."""
    return _package(point.value.partition(":")[0].strip())
