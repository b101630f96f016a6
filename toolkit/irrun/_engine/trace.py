"""`run` and `load_trace`, and the record of a run that they give."""

from __future__ import annotations

import difflib
import os
import warnings
from collections import ChainMap
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from .._dialects.dispatch import refuse_other_dialects
from .._formats.inputs import spelled
from .._formats.source import listed
from .._graph import storage
from .._graph.constant import Constants
from .._graph.model import ABSENT
from .._graph.program import Program, arguments_of, derive, format_of
from .._graph.types import leaves, map_tensors
from .._support.errors import IrrunError
from .._support.overwriting import saving
from .columns import first_array, identify, statistics_of
from .devices.placement import is_resident, resident, step_on_host, to_host
from .evaluator import Check, Evaluator, Step
from .executors import engine_for
from .load import follow
from .records import Keeper, Latest
from .store import Store, elements_of, restored
from .trace_file import Contents, read_trace, write_trace

if TYPE_CHECKING:
    import pandas as pd


class UnknownName(IrrunError, KeyError):
    """A name that the program does not have."""

    __str__ = Exception.__str__

    @classmethod
    def among(cls, name: object, known: Sequence[str], what: str) -> UnknownName:
        close = difflib.get_close_matches(str(name), known)
        return cls(f"There is no {what} named {name!r}." + (f" Did you mean {', '.join(close)}?" if close else ""))


class Trace(Mapping[str, Any]):
    """Every value of one run, by name, as it was when it was made. Inside a loop or a function, that is the last time.

    After a run on a GPU they stay there, and each is copied to a NumPy array when it is asked for.
    `checks` holds the verdicts of the program's own `check.*` ops, and `missing` names the constants that were made up.
    """

    _fallbacks: Mapping[int, str] | None = None  # After a run on a GPU: why ops went to the host, by position.

    def __init__(
        self,
        program: Program,
        steps: Sequence[Step],
        outputs: Sequence[Any],
        checks: Sequence[Check] = (),
        args: Sequence[Any] | None = None,
    ) -> None:
        self.program = program
        self.inputs_generated = program.inputs_generated
        self.checks = list(checks)
        self.missing = program.missing
        self._steps = steps
        args = arguments_of(program) if args is None else args
        made = dict(zip((value.name for value in program.entry.inputs), args, strict=True))
        # A `Constant` is read-only, which sets it apart without decoding it.
        given = [*made.values(), *(() if isinstance(program.constants, Constants) else program.constants.values())]
        self._foreign = {id(storage.root(value)) for value in leaves(given) if isinstance(value, np.ndarray)}
        self._given = made
        self._results = outputs
        self.outputs: list[np.ndarray] = [as_output(self._own(output)) for output in leaves(self._fetched(outputs))]

    @cached_property
    def _values(self) -> Mapping[str, Any]:
        arguments = {v.name for node in self.program.entry.walk() for region in node.regions for v in region.inputs}
        made, by_node = dict(self._given), {}
        for step in (inner for outer in self._steps for inner in outer.walk()):
            if len(step.path) > 1:  # A region's arguments are seen only by the ops that read them.
                read = zip(step.node.inputs, step.inputs, strict=False)
                made.update((value.name, content) for value, content in read if value.name in arguments)
            made.update(zip((value.name for value in step.node.outputs), step.outputs, strict=True))
            if step.outputs and step.name != step.node.outputs[0].name:
                by_node[step.name] = step.outputs if len(step.outputs) > 1 else step.outputs[0]
        made.pop(ABSENT.name, None)
        return ChainMap(made, self.program.constants, by_node)  # type: ignore[arg-type]

    def __getitem__(self, name: str) -> Any:
        known = spelled(name, self._values)
        if known not in self._values:
            raise UnknownName.among(name, list(self._values), "value in this run")
        return self._own(self._fetched(restored(self._values[known])))

    def __contains__(self, name: Any) -> bool:
        return spelled(name, self._values) in self._values

    def __iter__(self) -> Iterator[str]:
        return iter(self._values)

    def __len__(self) -> int:
        return len(self._values)

    __eq__ = object.__eq__
    __hash__ = object.__hash__

    def _fetched(self, value: Any) -> Any:
        return to_host(value, whole=format_of(self.program).has_strides)

    def _own(self, value: Any) -> Any:
        """Views of weights are copied, so that writing to a result cannot reach the caller's module or the program."""
        return map_tensors(value, lambda array: array.copy("K") if self._is_shared(array) else array)

    def _is_shared(self, array: np.ndarray) -> bool:
        is_frozen = not (array.flags.writeable or format_of(self.program).has_strides)  # Else views are a result too.
        return is_frozen or id(storage.root(array)) in self._foreign

    def to_frame(self) -> pd.DataFrame:
        """A row per op of the entry function. The statistics are those of the op's first result."""
        import pandas as pd

        statistics = ["min", "max", "mean", "std", "nans", "infs"]
        columns = ["name", "op", "shape", "dtype", "delegated", "how", *statistics, "seconds", "module", "source"]
        rows = [
            {
                **identify(step.node, outputs := elements_of(step.outputs)),
                "delegated": step.delegated,
                "how": step.how,
                **statistics_of(first_array(outputs)),
                "seconds": step.seconds,
            }
            for step in self._steps
        ]
        frame = pd.DataFrame(rows, columns=columns).astype({"delegated": bool})
        if self._fallbacks is not None:
            frame.insert(columns.index("how") + 1, "host", [self._fallbacks.get(n, "") for n in range(len(rows))])
        return frame

    def save(self, path: str | os.PathLike[str], *, overwrite: bool = False) -> None:
        """Write every value, the checks and the table to one file, which `irrun.load_trace` opens.

        Without `overwrite`, it replaces only a trace that irrun saved.
        """
        contents = Contents(self._values, self._results, self._steps, self.checks, self.missing, self.inputs_generated)
        with saving(path, "trace", overwrite) as file:
            write_trace(contents, file)

    def __repr__(self) -> str:
        outputs = len(list(leaves(self._results)))
        delegated = sum(step.delegated for step in self._steps)
        note = ", on generated inputs" if self.inputs_generated else ""
        if self.checks:
            note = f", {sum(check.passed for check in self.checks)} of {len(self.checks)} check(s) passed{note}"
        if self._fallbacks is not None:
            note += f", on a GPU but for {len(self._fallbacks)} op(s)" if self._fallbacks else ", on a GPU"
        if self.missing:
            note += f", with made-up values for {len(self.missing)} missing constant(s)"
        return f"<Trace of {len(self._steps)} ops, {delegated} delegated, {outputs} output(s){note}>"


class _SavedTrace(Trace):
    def __init__(self, contents: Contents) -> None:
        self.program = None  # type: ignore[assignment]
        self.inputs_generated, self.missing = contents.inputs_generated, contents.missing
        self._values, self._results = contents.values, contents.outputs
        self._steps, self._checks = contents.steps, contents.checks

    @cached_property
    def outputs(self) -> list[np.ndarray]:  # type: ignore[override]
        return [as_output(restored(output)) for output in leaves(self._results)]

    @cached_property
    def checks(self) -> list[Check]:  # type: ignore[override]
        return [replace(each, actual=restored(each.actual), expected=restored(each.expected)) for each in self._checks]

    def _fetched(self, value: Any) -> Any:
        return value

    def _own(self, value: Any) -> Any:
        return value


def load_trace(path: str | os.PathLike[str]) -> Trace:
    """Open what `trace.save` wrote. It needs neither the model nor torch, and its `program` is None."""
    if not isinstance(path, str | os.PathLike):
        raise IrrunError(f"load_trace takes the path of a saved trace, not a {type(path).__name__}.")
    return _SavedTrace(read_trace(Path(path).expanduser()))


def steps_of(trace: Trace) -> Sequence[Step]:
    """The record of each op of the entry function."""
    return trace._steps


def fallbacks_in(trace: Trace) -> Mapping[int, str] | None:
    """After a run on a GPU, why ops went to the host, by their positions. None after any other run."""
    return trace._fallbacks


def run(
    source: Any, args: Any = None, *, device: str = "cpu", memory: int | str | None = None, **options: Any
) -> Trace:
    """Run `source` on irrun's own engine, keeping every intermediate. `options` are those of `load`.

    Intermediates past `memory`, in bytes or as in "2GB", wait on disk, and each is read when it is asked for.
    With `device="cuda"` they stay on the GPU, unless `memory` is given.
    """
    store = Store(memory)
    program = follow(source, args, device=device, **options)
    refuse_other_dialects(program)
    warn_of_stand_ins(program)
    inputs = arguments_of(program)  # Generating them can take many trial runs.
    running = resident(derive(program, args=inputs))
    latest, keeper, engine = Latest(), Keeper(store, program, inputs, only_latest=True), engine_for(running)
    kept = keeper if memory is None or not is_resident(running) else lambda step: keeper(_results_on_host(step))
    evaluator = Evaluator(running, engine, lambda step: latest.keep(kept(step)))
    steps = [latest.attached_to(kept(step)) for step in evaluator.steps(arguments_of(running))]
    trace = Trace(program, steps, evaluator.outputs, evaluator.checks, inputs)
    trace._fallbacks = getattr(engine, "fallbacks", None)
    store.exempt(evaluator.outputs)
    trace._results = store.put(evaluator.outputs)  # So that a file holds their storages once.
    return trace


def _results_on_host(step: Step) -> Step:
    """Of an entry function's op a trace never shows the operands, which are mostly weights."""
    return step_on_host(step if step.path[1:] else replace(step, inputs=(None,) * len(step.inputs)))


def warn_of_stand_ins(program: Program, stacklevel: int = 3) -> None:
    if missing := program.missing:
        names = listed(missing, 5)
        warnings.warn(f"The values of {names} are missing, so this run uses made-up stand-ins.", stacklevel=stacklevel)


def as_output(value: Any) -> Any:
    """An ONNX sequence stays a list, and an empty optional or a token is None."""
    return value if isinstance(value, list | dict | None) else np.asarray(value)
