"""A PyTorch program apart from its tensors. Views of one storage are one tensor here, so that they stay views."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from ..._graph import storage
from ..._graph.bodies import rebuilt
from ..._graph.model import Function, Origin
from ..._graph.program import Program, arguments_of, derive
from ..hollow import Arrays, Hollow, Tensor


class AtenHollow(Hollow):
    """A PyTorch program apart from its tensors. `numbers` gives each input's and constant's, by name."""

    def __init__(self, program: Program) -> None:
        super().__init__(program)
        entry = program.entry
        self._entry = rebuilt(entry, _without_origins)
        self._constants = {value.name: program.constants[value.name] for value in entry.captures}
        self._inputs = dict(zip((value.name for value in entry.inputs), arguments_of(program), strict=True))
        self.tensors, self.numbers = [], dict[str, int]()
        for group in (self._constants, self._inputs):
            views: dict[int, dict[str, np.ndarray]] = {}
            for name, array in group.items():
                if isinstance(array, np.ndarray) and array.size:
                    views.setdefault(id(storage.root(array)), {})[name] = array
            for sharing in views.values():
                self.numbers.update(dict.fromkeys(sharing, len(self.tensors)))
                self.tensors.append(_tensor(sharing, group is self._inputs))

    def filled(self, arrays: Arrays) -> Program:
        def content(name: str, old: np.ndarray) -> np.ndarray:
            if (number := self.numbers.get(name, -1)) not in arrays:
                return old
            return storage.relocate(old, storage.storage(arrays[number]))

        constants = {name: content(name, old) for name, old in self._constants.items()}
        args = tuple(content(name, old) for name, old in self._inputs.items())
        return derive(self.program, entry=self._entry, constants=constants, args=args)


def _without_origins(function: Function) -> Function:
    return replace(function, nodes=tuple(replace(node, origin=Origin()) for node in function.nodes))


def _tensor(views: dict[str, np.ndarray], is_input: bool) -> Tensor:
    name, first = next(iter(views.items()))
    if len(views) == 1 and storage.is_plain(first):
        return Tensor(name, first, is_input)
    memory = storage.storage(first)
    shown = np.zeros(memory.size, np.uint8)
    for view in views.values():
        storage.relocate(view, shown)[...] = np.full(view.itemsize, 1, np.uint8).view(view.dtype)[0]
    visible = np.flatnonzero(shown.reshape(-1, first.itemsize).any(1))
    return Tensor(name, memory.view(first.dtype), is_input, visible)
