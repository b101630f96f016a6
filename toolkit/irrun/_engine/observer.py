"""Run a program on its reference, and note what happens inside its regions."""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from .._dialects.shards import DEVICES, is_collective, on_first_device, splits_over_devices
from .._formats.jit.callbacks import is_callback
from .._graph.bodies import arguments_for
from .._graph.model import Function, Node
from .._graph.ops import info
from .._graph.program import Program, arguments_of, format_of
from .._graph.roles import is_loop, with_inner
from .._support.errors import IrrunError, RunError
from .evaluator import Context, Evaluator, How
from .executors import reference_for
from .witness import Lenient

# How often a branch that is not taken may enter regions. On values that were not meant for it, it may never end.
UNTAKEN_PATIENCE = 1000


class Observer:
    """An executor. `entered` has the arguments of each region's first run, by the entry node's position and its index.

    `failed` has the nodes that the reference went on without, with the cause; eager PyTorch raises instead.
    Those in `unsupported` have no kernel, and so may well be valid.
    With `sees_all`, `first` has the first content of each value, and `shapes` every shape that it took. A run that
    enters regions more than `patience` times fails, as an edited loop may never end. So does one in which
    PyTorch's check of shapes refuses a node named in `vetted`.
    """

    def __init__(
        self, program: Program, *, sees_all: bool = False, patience: float = float("inf"), vetted: Collection[str] = ()
    ) -> None:
        self._reference = reference = reference_for(program)
        self.name = reference.name
        self.failed: dict[Node, str] = reference.failed if isinstance(reference, Lenient) else {}
        self.unsupported: set[Node] = reference.unsupported if isinstance(reference, Lenient) else set()
        self.entered: dict[tuple[int, int], Sequence[Any]] = {}
        self.first: dict[str, Any] = {}
        self.shapes: dict[str, set[Any]] = {}
        self.entries = 0
        self._sees_all, self._patience, self._vetted = sees_all, patience, vetted
        self._runs_every_region = sees_all and format_of(program).regions_take_operands
        self._received: dict[str, Any] = {}  # What the first device got from the others, by the value's name.
        self._seen: set[tuple[Node, int]] = set()

    @classmethod
    def after_running(
        cls, program: Program, patience: float = float("inf"), *, sees_all: bool = True, vetted: Collection[str] = ()
    ) -> Observer:
        """One that has seen a whole run."""
        observer = cls(program, sees_all=sees_all, patience=patience, vetted=vetted)
        args = arguments_of(program)
        observer._note(program.entry.inputs, args)
        observer._note(program.entry.captures, [program.constants[value.name] for value in program.entry.captures])
        Evaluator(program, observer, record=False).run(args)
        return observer

    def __call__(self, node: Node, operands: Sequence[Any], context: Context) -> tuple[Sequence[Any], How]:
        if node.regions:
            regions = (partial(self._enter, node, context, index, run) for index, run in enumerate(context.regions))
            context = replace(context, regions=tuple(regions))
        if node.name in self._vetted and not _admits_shapes(node, operands):
            raise IrrunError("The shapes of its operands do not fit each other.")
        results, how = self._reference(node, operands, context)
        if len(results) != len(node.outputs):  # As when the size that a tensor is split along has been edited.
            raise IrrunError(f"It gives {len(results)} results, not {len(node.outputs)}.")
        if len(context.path) == 2 and DEVICES.get() and _involves_devices(node):
            made = zip(node.outputs, results, strict=True)
            self._received.update((value.name, on_first_device(content)) for value, content in made)
        self._note(node.inputs, operands)
        self._note(node.outputs, results)
        if self._runs_every_region and _is_observed(node):
            self._run_unentered(node, operands, context)
        return results, how

    def alone(self, node: Node, position: int, index: int) -> tuple[Function, Sequence[Any] | None]:
        """A region of the entry's node as it can run by itself, and the arguments of its first run, if it had one.

        That of `shard_map` becomes the first device's part: what that sends is a result, and what it receives an input.
        """
        region, given = node.regions[index], self.entered.get((position, index))
        if not splits_over_devices(node):
            return region, given
        exchanges = list(filter(_involves_devices, region.nodes))
        kept = tuple(each for each in region.nodes if each not in exchanges)
        received = tuple(value for each in exchanges for value in each.outputs)
        made = {value for each in kept for value in each.outputs}
        shown = (*(value for each in exchanges for value in each.reads), *region.outputs)
        part = replace(
            region, inputs=region.inputs + received, nodes=kept, outputs=tuple(v for v in shown if v in made)
        )
        if given is None or any(value.name not in self._received for value in received):
            return part, None
        return part, [*map(on_first_device, given), *(self._received[value.name] for value in received)]

    def _run_unentered(self, node: Node, operands: Sequence[Any], context: Context) -> None:
        """Tracing runs a branch that is not taken too, so an edit must leave that valid."""
        entries, patience = self.entries, self._patience
        self._patience = min(patience, entries + UNTAKEN_PATIENCE)
        for index, region in enumerate(node.regions):
            if (node, index) not in self._seen and (args := arguments_for(region, operands)) is not None:
                try:
                    context.regions[index](*args)
                except RunError as error:
                    self.failed[node] = str(error)
                self.entries = entries
        self._patience = patience

    def _enter(self, node: Node, context: Context, index: int, run: Callable[..., list[Any]], *args: Any) -> list[Any]:
        self.entries += 1
        if self.entries > self._patience:
            raise IrrunError("The loop does not end.")
        self._seen.add((node, index))
        if len(context.path) == 1:
            self.entered.setdefault((context.path[0], index), args)
        self._note(node.regions[index].inputs, args)
        return run(*args)

    def _note(self, values: Sequence[Any], contents: Sequence[Any]) -> None:
        for value, content in zip(values, contents, strict=False) if self._sees_all else ():
            content = on_first_device(content)
            self.first.setdefault(value.name, content)
            self.shapes.setdefault(value.name, set()).add(shape_of(content))


def _involves_devices(node: Node) -> bool:
    return any(is_collective(each) or splits_over_devices(each) or is_callback(each) for each in with_inner(node))


def checkable(program: Program, seen: Observer) -> set[str]:
    """The names of a module's nodes whose shapes PyTorch can check without values. `seen` is a run of it."""
    nodes = (node for node in program.entry.walk() if format_of(program).is_module and not node.regions)
    ran = (node for node in nodes if all(value.name in seen.first for value in node.inputs))
    return {node.name for node in ran if _admits_shapes(node, [seen.first[value.name] for value in node.inputs])}


def _admits_shapes(node: Node, operands: Sequence[Any]) -> bool:
    from .._dialects.aten.meta import admits_shapes  # It needs torch.

    return admits_shapes(node, operands)


def hides_loop(program: Program) -> bool:
    """Whether a framework runs one of the program's loops itself, so that no `patience` can end it."""
    holders = (node for node in program.entry.walk() if node.regions and not _is_observed(node))
    return format_of(program).is_module and any(is_loop(inner) for node in holders for inner in with_inner(node))


def _is_observed(node: Node) -> bool:
    """Whether a module's node has its regions run by the evaluator."""
    return info(node).name in ("cond", "while_loop") and not node.writes


def shape_of(content: Any) -> Any:
    """For a tuple, those of its items."""
    return tuple(map(shape_of, content)) if isinstance(content, tuple) else getattr(content, "shape", None)
