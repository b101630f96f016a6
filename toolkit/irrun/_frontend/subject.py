"""What a view is opened on: a source with its backend, the result of another verb, or the user's own tensors."""

from __future__ import annotations

import contextlib
import importlib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Any

from .._compilers.backend import compiler_of, with_tolerance
from .._compilers.own.workload import Workload
from .._compilers.registry import backend as configured
from .._compilers.registry import backends_for, resolve
from .._engine.load import is_module, read
from .._engine.trace import UnknownName
from .._formats.reading import needs_export
from .._graph.counterparts import Counterparts
from .._graph.model import Node
from .._graph.program import Program, format_of
from .._judge.tolerance import Tolerance, Tolerances, checked
from .._support.errors import IrrunError
from .._support.text import count, shorten
from .._views.heatmaps.inspection import Inspection
from .culprits import CulpritCard
from .passes import dumps_of, has_dumps
from .rankings import RankingCard

if TYPE_CHECKING:
    from .._search.culprit import Culprit
    from .._verbs.compare.comparison import Comparison
    from .._verbs.compare.findings import Bound

_COMPARING = ("reference", "rtol", "atol", "tolerances")
_RANKINGS = ("PrecisionRanking", "QuantizationRanking")
_RESULTS = ("Comparison", "Trace", "Culprit", "WorkAround", "Diff", "FoundPass", "Triage", "Inspection", *_RANKINGS)
_MOST_NAMES = 5


@dataclass(frozen=True, eq=False)
class Subject:
    """`result` is what was opened, if not a plain source; `kind` says what that is. Not all of them have a `program`.

    The other fields are for `compare`. `bound` is the export of a module that was given as the reference.
    """

    program: Program | None = None
    backend: Any = None
    result: Any = None
    reference: Any = None
    tolerance: Tolerance = field(default_factory=Tolerance)
    tolerances: Mapping[str, Any] | None = None
    bound: Bound | None = None
    calls: tuple[Workload, Sequence[Program]] | None = None  # A model as its user runs it, and each call's program.

    @classmethod
    def open(cls, source: Any, args: Any, backend: Any, options: Mapping[str, Any]) -> Subject:
        """From the arguments of `debug`. Any mistake in them is raised here, and all exporting is done here."""
        if isinstance(backend, str):
            backend = configured(backend)  # A misspelt name should not cost an export.
        tolerance, reference = checked(options.get("rtol"), options.get("atol")), options.get("reference")
        if isinstance(reference, str) and reference != "eager":
            reference = configured(reference)
        if kind := _kind_of(source):
            given = {"args": args, "backend": backend, **options}
            if unused := [name for name, value in given.items() if value is not None and value is not False]:
                raise IrrunError(f"A {kind} is shown as it is, so {unused[0]} does not apply to it.")
            return cls._of_result(source, kind)
        if isinstance(source, list | tuple):
            return cls(None, backend, dumps_of(source))
        loading = {name: value for name, value in options.items() if name not in _COMPARING}
        dumps = dumps_of(source) if loading.get("entry") is None and has_dumps(source) else None
        inputs, backward, calls = loading.pop("inputs", None), loading.pop("backward", None), None
        try:
            if inputs is not None or (needs_export(source, args, loading.get("kwargs")) and not is_module(reference)):
                workload = Workload(source, args, inputs, backward, loading)
                backend = workload.own_backend() if backend is None else backend
                calls = workload, workload.shown_on(backend)
                program = calls[1][0]
            else:  # What `load` would say of a damaged text is shown in the view.
                program = read(source, args, backward=bool(backward), **loading)
        except IrrunError:
            if dumps is None or args is not None:
                raise
            return cls(None, backend, dumps)  # Its dumps can be read one by one all the same.
        if backend is not None:
            # It raises if the backend does not take the program. The search goes by the same tolerance as the table.
            backend = with_tolerance(calls[0].backend(backend) if calls else resolve(backend, program), tolerance)
        tolerances, bound = options.get("tolerances"), None
        Tolerances(program, tolerance, tolerances)
        if isinstance(reference, str):
            from .._verbs.compare.verb import loaded_reference

            reference = loaded_reference(reference, source, args, inputs, loading)
        elif is_module(reference):
            from .._verbs.compare.provenance import bind

            bound = bind(program, reference, None, None)  # It exports, which no background job may do.
        return cls(program, backend, dumps, reference, tolerance, tolerances, bound, calls)

    @classmethod
    def of_tensors(cls, actual: Any, expected: Any) -> Subject:
        """It holds copies, so that later writes to the tensors change nothing."""
        given = Inspection(actual, expected)
        copy = None if given.expected is None else given.expected.copy("K")
        return cls(result=Inspection(given.actual.copy("K"), copy))

    @classmethod
    def _of_result(cls, result: Any, kind: str) -> Subject:
        if kind == "Culprit":
            return cls(CulpritCard(result).original, result.backend, result)
        if kind not in ("Comparison", "Trace", *_RANKINGS):
            return cls(result=result)
        if result.program is None:
            raise IrrunError("A saved trace holds values but no program to draw. Open the model that it was made from.")
        return cls(result.program, result=result)

    @property
    def kind(self) -> str:
        """The name of the result's class, such as "Diff"; "dumps" for a list of those; or nothing."""
        return "dumps" if isinstance(self.result, list | tuple) else _kind_of(self.result)

    @cached_property
    def ranking(self) -> RankingCard | None:
        return RankingCard(self.result) if self.kind in _RANKINGS else None

    @cached_property
    def workload(self) -> Workload:
        return self.calls[0] if self.calls else Workload(self.program)

    @cached_property
    def nodes(self) -> list[Node]:
        """Each op, followed by those of its regions."""
        return list(self.program.entry.walk()) if self.program else []

    @cached_property
    def positions(self) -> dict[str, int]:
        return {node.name: position for position, node in enumerate(self.nodes)}

    def node(self, name: str) -> Node:
        if name not in self.positions:
            raise UnknownName.among(name, list(self.positions), "op")
        return self.nodes[self.positions[name]]

    @cached_property
    def counterparts(self) -> Counterparts:
        """A culprit may have been found in another graph of the model than the one that is shown."""
        return Counterparts(self.nodes)

    def blamed_by(self, culprit: Culprit) -> list[Node]:
        return [shown for node in CulpritCard(culprit).blamed if (shown := self.counterparts.of(node))]

    @property
    def notes(self) -> list[str]:
        """What the program says of itself, and where its values come from, if not from the user."""
        if (program := self.program) is None:
            return []
        notes = [program.title, *program.notes]
        if program.inputs_generated:
            notes.append("No inputs were given, so seeded ones are generated.")
        if missing := program.missing:
            names = ", ".join(map(shorten, missing[:_MOST_NAMES])) + ", …" * (len(missing) > _MOST_NAMES)
            notes.append(f"Made-up stand-ins take the place of {count(len(missing), 'missing constant')}: {names}.")
        return list(filter(None, notes))

    @property
    def backends(self) -> list[str]:
        """The names of those that take the program."""
        return backends_for(self.program.format) if self.program else []

    def import_libraries(self) -> None:
        """Import what running and comparing will need. On another thread that would change the warning filters."""
        names = ["pandas", "scipy.special", "scipy.linalg"]
        if any(node.unstable == "random" for node in self.nodes):
            names.append("scipy.stats")
        if any(node.op.startswith("torch.aten.") for node in self.nodes):
            names.append("irrun._dialects.torch_mlir.aten")
        for name in names:
            with contextlib.suppress(ImportError):  # The job that needs it says so.
                importlib.import_module(name)

    def needs_a_compiler(self, backend: Any) -> bool:
        """Whether comparing on `backend`, which may be None, starts a compiler."""
        return backend is not None or self.reference is not None

    def has_a_reference(self, backend: Any) -> bool:
        """Whether there is anything to compare with. A compiler counts only if one was named."""
        has_framework = self.program is not None and format_of(self.program).framework is not None
        return self.needs_a_compiler(backend) or (has_framework and self.kind != "Trace")

    def is_exclusive(self, backend: Any) -> bool:
        """Whether `backend` is the user's own function or command, which may not be safe to run twice at once."""
        return bool(backend and self.program and compiler_of(resolve(backend, self.program)).exclusive)

    def compare(self, backend: Any, sought: Callable[[], Culprit | None] | None = None) -> Comparison:
        """`sought` gives the first culprit of a search that is made anyway, so that it need not be made twice."""
        from .._verbs.compare.verb import compared

        assert self.program is not None
        programs, reference = self.calls[1] if self.calls else [self.program], self.bound or self.reference
        return compared(self.workload, programs, backend, reference, self.tolerance, self.tolerances, sought=sought)


def _kind_of(result: Any) -> str:
    """The name of a result's class. Going by name spares importing those classes, most of which load pandas."""
    ours = (each.__name__ for each in type(result).__mro__ if each.__module__.startswith("irrun."))
    return next((name for name in ours if name in _RESULTS), "")
