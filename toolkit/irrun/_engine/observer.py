"""Run a program on its reference, and note what happens inside its regions."""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from .._dialects.shards import DEVICES, is_collective, on_first_device, splits_over_devices
from .._formats.jit.callbacks import is_callback
from .._graph import storage
from .._graph.bodies import arguments_for
from .._graph.checks import is_check
from .._graph.model import Function, Node
from .._graph.ops import info
from .._graph.program import Program, arguments_of, format_of
from .._graph.roles import is_loop, with_inner
from .._support.errors import IrrunError, RunError
from .devices.placement import is_resident
from .evaluator import Context, Evaluator, How
from .executors import reference_for
from .loops import LONG, LOOPS, Notes, Run
from .witness import Lenient

# How often a branch that is not taken may enter regions. On values that were not meant for it, it may never end.
UNTAKEN_PATIENCE = 1000


class Observer:
    """An executor. `entered` has the arguments of each region's first run, by the entry node's position and its index.

    `failed` has the nodes that the reference went on without, with the cause; eager PyTorch raises instead.
    Those in `unsupported` have no kernel, and so may well be valid. `long` has the positions of the entry's nodes that
    entered regions many times. Such a node is not run again on the same values while `Loops` are active.
    With `sees_all`, `first` has the first content of each value, and `shapes` every shape that it took. A run that
    enters regions more than `patience` times fails, as an edited loop may never end. So does one in which
    PyTorch's check of shapes refuses a node named in `vetted`.
    """

    def __init__(
        self, program: Program, *, sees_all: bool = False, patience: float = float("inf"), vetted: Collection[str] = ()
    ) -> None:
        self.reference = reference = reference_for(program)
        self.name = reference.name
        self.failed: dict[Node, str] = reference.failed if isinstance(reference, Lenient) else {}
        self.unsupported: set[Node] = reference.unsupported if isinstance(reference, Lenient) else set()
        self.entered: dict[tuple[int, int], Sequence[Any]] = {}
        self.long: set[int] = set()
        self._notes = notes = Notes()  # While a node with regions runs, that node's own.
        self.first, self.shapes, self.rounds = notes.first, notes.shapes, notes.rounds
        self._sees_all, self._patience, self._vetted = sees_all, patience, vetted
        self._runs_every_region = sees_all and format_of(program).regions_take_operands
        self._has_views = format_of(program).has_strides
        self._received: dict[str, Any] = {}  # What the first device got from the others, by the value's name.
        self._seen: set[Function] = set()
        self._loops = None if vetted or is_resident(program) else LOOPS.get()

    @property
    def entries(self) -> int:
        return self._notes.entries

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
        if node.name in self._vetted and not _admits_shapes(node, operands):
            raise IrrunError("The shapes of its operands do not fit each other.")
        results, how = (self._with_regions if node.regions else self.reference)(node, operands, context)
        if len(results) != len(node.outputs):  # As when the size that a tensor is split along has been edited.
            raise IrrunError(f"It gives {len(results)} results, not {len(node.outputs)}.")
        if len(context.path) == 2 and DEVICES.get() and _involves_devices(node):
            made = zip(node.outputs, results, strict=True)
            self._received.update((value.name, on_first_device(content)) for value, content in made)
        if self._sees_all:
            self._note(node.inputs, operands)
            self._note(node.outputs, results)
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

    def _with_regions(self, node: Node, operands: Sequence[Any], context: Context) -> tuple[Sequence[Any], How]:
        reads = [*operands, *(context.scope[value.name] for value in node.reads[len(operands) :])]
        if (run := self._earlier(node, reads)) is None:
            run = self._run(node, reads, context)
        else:
            self._notes.add(run.notes)
            self._seen.update(run.notes.arguments)
            if run.failure is not None:
                self.failed[node] = run.failure
            if run.is_unsupported:
                self.unsupported.add(node)
            if self._has_views:  # Two nodes' results must not share storage.
                run = replace(run, results=storage.copy_all(run.results))
        if len(context.path) == 1:
            for index, region in enumerate(node.regions):
                if region in run.notes.arguments:
                    self.entered[context.path[0], index] = run.notes.arguments[region]
            if run.notes.entries >= LONG:
                self.long.add(context.path[0])
        return run.results, run.how

    def _earlier(self, node: Node, reads: Sequence[Any]) -> Run | None:
        for run in tuple(self._loops.runs) if self._loops else ():
            is_enough = run.sees_all >= self._sees_all and self.entries + run.notes.entries <= self._patience
            if is_enough and run.answers(node, reads):
                return run
        return None

    def _run(self, node: Node, reads: Sequence[Any], context: Context) -> Run:
        operands, counts = reads[: len(node.inputs)], [0] * len(node.regions)
        regions = (partial(self._enter, node, counts, index, run) for index, run in enumerate(context.regions))
        context = replace(context, regions=tuple(regions))
        outer, patience, notes, failures = self._notes, self._patience, Notes(), len(self.failed)
        self._notes, self._patience = notes, patience - outer.entries
        if self._loops and is_loop(node):
            self._loops.are_met = True
        try:
            results, how = self.reference(node, operands, context)
            if is_loop(node):
                notes.rounds.add(min(counts))
            if self._runs_every_region and _is_observed(node):
                self._run_unentered(node, operands, context)
        finally:
            self._notes, self._patience = outer, patience
            outer.add(notes)
        failure = self.failed.get(node)
        run = Run(node, reads, results, how, notes, self._sees_all, failure, node in self.unsupported)
        is_whole = outer.entries <= patience and len(self.failed) - failures == (failure is not None)
        is_long = notes.entries >= LONG or (is_loop(node) and not _is_observed(node) and self._has_views)
        if self._loops and is_whole and is_long and _is_repeatable(node):
            self._loops.runs.append(run)
        return run

    def _run_unentered(self, node: Node, operands: Sequence[Any], context: Context) -> None:
        """Tracing runs a branch that is not taken too, so an edit must leave that valid."""
        entries, patience = self.entries, self._patience
        self._patience = min(patience, entries + UNTAKEN_PATIENCE)
        for index, region in enumerate(node.regions):
            if region not in self._seen and (args := arguments_for(region, operands)) is not None:
                try:
                    context.regions[index](*args)
                except RunError as error:
                    self.failed[node] = str(error)
                self._notes.entries = entries
        self._patience = patience

    def _enter(self, node: Node, counts: list[int], index: int, run: Callable[..., list[Any]], *args: Any) -> list[Any]:
        notes, region = self._notes, node.regions[index]
        notes.entries += 1
        if notes.entries > self._patience:
            raise IrrunError("The loop does not end.")
        if not counts[index]:
            self._seen.add(region)
            notes.arguments.setdefault(region, args)
        counts[index] += 1
        if self._sees_all:
            self._note(region.inputs, args)
        return run(*args)

    def _note(self, values: Sequence[Any], contents: Sequence[Any]) -> None:
        first, shapes = self._notes.first, self._notes.shapes
        for value, content in zip(values, contents, strict=False) if self._sees_all else ():
            content = on_first_device(content)
            first.setdefault(value.name, content)
            shapes.setdefault(value.name, set()).add(shape_of(content))


def _is_repeatable(node: Node) -> bool:
    """Whether its results hang on nothing but what it reads, and are all that it does."""
    has_effects = node.writes or any(each.unstable or is_check(each) for each in with_inner(node))
    return not (has_effects or DEVICES.get() or _involves_devices(node))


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
