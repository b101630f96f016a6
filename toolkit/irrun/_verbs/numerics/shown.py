"""`find_nan` on a backend's values. The engine computes each op from them, and so tells what the backend added."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from ..._compilers.session import Session
from ..._engine.evaluator import Context, Executor, How
from ..._graph.analysis import Dependencies
from ..._graph.checks import observable
from ..._graph.model import Node, original_name
from ..._graph.program import Program, arguments_of
from ..._graph.roles import is_call
from ..._judge.exposure import exposed, flattened
from ..._judge.subjects import slots
from ..._support.errors import IrrunError
from . import causes, ops
from .labels import place
from .tracker import Tracker, by_kind
from .watcher import before_writes, made_by


class BackendTracker(Tracker):
    """`program` is the one to run, with its calls inlined, and `originals` leads back from its nodes."""

    def __init__(self, engine: Executor, original: Program, session: Session) -> None:
        super().__init__(engine)
        self._session, self._whole = session, observable(original)
        self.program, self._owners = flattened(self._whole)
        named = {node.name: node for node in original.entry.walk()}
        self.originals = {node: named.get(original_name(node.name), node) for node in self.program.entry.walk()}
        exposure = exposed(self.program, plain=True)
        values = exposure.values(self._results(exposure.program))
        if values is None:
            raise IrrunError(f"{session.backend.name} does not return as many results as the program has.")
        self._shown: Mapping[str, Any] = values
        self._dependencies = Dependencies(self.program.entry)
        unwritten = (at for at, node in enumerate(self.program.nodes) if node.unstable == "uninitialised")
        self._may_be_unwritten = self._dependencies.tainted_from(positions=unwritten)

    def __call__(self, node: Node, operands: Sequence[Any], context: Context) -> tuple[Sequence[Any], How]:
        if len(context.path) > 1:
            return super().__call__(node, operands, context)
        owner = self._whole.nodes[self._owners[context.path[0]]]
        self.within = ((owner, None),) if is_call(owner) and owner.name != node.name else ()
        known, given = len(self.events), before_writes(node, operands)
        results, how = super().__call__(node, operands, context)
        places = {each.name: operand for each, operand in zip(node.inputs, operands, strict=True)}
        places |= {value.name: result for value, result in zip(node.outputs, results, strict=True)}
        with np.errstate(all="ignore"):
            expected = self.labels.within(ops.floats(made_by(node, operands, results)))
            for key, value in slots(node).items():
                if (shown := self._shown.get(key)) is not None:
                    places[value.name] = self._adopted(node, given, operands, places[value.name], shown)
            results = [places[value.name] for value in node.outputs]
            for event in expected - self.labels.within(ops.floats(made_by(node, operands, results))):
                event.quiet |= event.order >= known  # Only the engine makes it.
        self.labels.remember(context.scope if node.writes else {})
        self.labels.remember({value.name: places[value.name] for value in node.outputs})
        return results, how

    def check_untouched(self, outputs: Sequence[Any]) -> None:
        """Returning an intermediate keeps it from being fused, which may be all that kept the NaN away."""
        pairs = zip(ops.arrays(outputs), self._results(self._whole), strict=False)
        for position, (watched, alone) in enumerate(pairs):
            if ops.floats([watched]) and ops.floats([alone]) and watched.shape == alone.shape:
                for where in by_kind(alone, ~np.isfinite(alone) & np.isfinite(watched)):
                    event = self.add(None, alone, where, name=str(position), op="output")
                    event.reaches = True
                    event.cause = "a fusion: it is finite once intermediates are returned. find_culprits finds the ops"

    def _adopted(self, node: Node, given: Sequence[Any], operands: Sequence[Any], ours: Any, theirs: Any) -> Any:
        if isinstance(ours, tuple) and isinstance(theirs, tuple) and len(ours) == len(theirs):
            return tuple(self._adopted(node, given, operands, *pair) for pair in zip(ours, theirs, strict=True))
        if not isinstance(ours, np.ndarray) or not ops.floats([ours]) or np.shape(theirs) != ours.shape:
            return ours
        theirs = np.asarray(theirs).astype(ours.dtype)
        foreign = (~np.isfinite(theirs) & np.isfinite(ours)) | (np.isnan(theirs) & ~np.isnan(ours))
        if ops.moves_data(node, given) and any(map(self._holds_garbage, node.inputs)):
            theirs, foreign = np.where(foreign, ours, theirs), np.zeros_like(foreign)
        is_shared = place(ours) in map(place, ops.floats(operands))
        if is_shared and not node.writes and not foreign.any():
            return ours
        labels = np.where(np.isfinite(ours), 0, self.labels.of(ours))
        for where in by_kind(theirs, foreign):
            event = self.add(node, theirs, where)
            event.operands = causes.operands_at(node, given, ours.shape, event.index)
            event.cause = (
                f"the backend's own, for irrun's engine gets {ours[event.index].item():.6g} from these operands"
            )
            event.parents = (
                frozenset() if np.isfinite(ours[where]).any() else self.labels.events(np.unique(labels[where]))
            )
            labels[where] = self.labels.label(event.parents | {event})
        adopted = ours if is_shared and node.writes else np.empty_like(ours)
        adopted[...] = theirs
        self.labels.set(adopted, labels)
        return adopted

    def _holds_garbage(self, value: Any) -> bool:
        return self._dependencies.base(value.name) in self._may_be_unwritten

    def _results(self, program: Program) -> Sequence[np.ndarray]:
        outcome, runs = self._session.outputs(program, [arguments_of(program)])
        if not runs:
            reason = (
                "it only compiles" if outcome.ok else f"it fails at stage {outcome.stage}: {outcome.message.strip()}"
            )
            raise IrrunError(f"{self._session.backend.name} gives no values to look at, as {reason}")
        return runs[0]
