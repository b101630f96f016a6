"""A failure that no graph shows: narrow the user's own run to the fewest calls and the innermost submodule."""

from __future__ import annotations

import contextlib
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property, partial
from pathlib import Path

import numpy as np

from .._compilers.backend import function_of, switched
from .._compilers.compiler import setting_of
from .._compilers.own import dynamo_graphs
from .._compilers.own.first import FirstRun
from .._compilers.own.model import graph_of, submodules, with_calls
from .._compilers.own.run import OwnRun
from .._compilers.own.workload import Workload
from .._compilers.registry import has_backend
from .._compilers.session import Session
from .._formats.aten.snapshot import Snapshot
from .._graph.counterparts import Counterparts
from .._graph.model import Node
from .._graph.program import Program
from .._graph.roles import essential_nodes
from .._judge.outcome import Outcome, call_of, failure_of, first_line, showing, wrong_in
from .._judge.tolerance import Difference, largest_error
from .._support.cancel import Token
from .._support.errors import IrrunError, Unusable
from .._support.files import NoRoom
from .._support.redact import redacted_log
from .._support.text import count
from .._support.threads import Repeater
from .explain.explanation import Explanation, in_words, read_lowered
from .places import Place
from .problem import Flaky
from .proof import CONTROLS, REPEATS
from .reduction import title_of
from .reproducer import Call, directly, run_script
from .source_script import SourceScript

# Gives the op of a converted file that does otherwise than a snapshot's model in one of its calls.
Blame = Callable[[Program, Snapshot, int], Node | None]

_FRAME = re.compile(r'File "(.+)", line (\d+), in \S+(?:\n +(\S.*))?')


@dataclass(eq=False)
class SourceReproducer:
    """The `script` of the user's own source. It is `confirmed` once that has failed as the run did."""

    script: SourceScript
    outcome: Outcome
    confirmed: bool = False
    note: str = ""
    is_shareable = False

    @property
    def real_values(self) -> dict[str, int]:
        return dict(self.script.counts)

    @property
    def disclosure(self) -> str:
        """What it holds of the user's."""
        values = f", and the real values of {count(len(self.real_values), 'tensor')}" * bool(self.real_values)
        return f"This holds the Python source of the part of your model that fails{values}."

    plain_disclosure = disclosure

    def safe(self, text: str) -> str:
        return redacted_log(text)


class SourceCulprit:
    """A culprit that is a part of the user's source: the module at `path`, through the calls of `run`.

    If it `is_located`, its `nodes` are the ops that the failure points to; otherwise they are all of that module's.
    """

    minimal = False  # No op has been taken out.

    def __init__(self, workload: Workload, first: FirstRun, session: Session) -> None:
        failure = failure_of(first.outcome)
        assert first.own is not None and failure is not None
        self.run, self.outcome, self.failure, self.path = first.own, first.outcome, failure, ""
        self.session, self.backend = session, session.backend
        self.original = self.program = workload.program
        self.nodes = tuple(essential_nodes(self.program))
        self.is_finished = self.confirmed = self.is_located = False
        self.note, self.attempts, self.repeats = "", 0, 0
        self.explanation: Explanation | None = None
        self.made: SourceReproducer | None = None
        self.lowered_node: Node | None = None
        self._findings: list[str] = []

    @property
    def ops(self) -> list[str]:
        return [node.op for node in self.nodes]

    @property
    def source(self) -> str:
        return f"the source of {self.run.eager.name}"

    @property
    def title(self) -> str:
        return title_of(self, self.source)

    def occurrences(self) -> list[Place]:
        return [Place(self.nodes)] if self.nodes else []

    def explain(self) -> Explanation:
        self.explanation = self.explanation or in_words(self._findings or [self.note], self.lowered, self.lowered_node)
        return self.explanation

    @cached_property
    def lowered(self) -> Program | None:
        if self.outcome.stage == "convert":
            return None
        with self._own_session() as session:
            return read_lowered(self.run.lowered(session))

    @property
    def reproducer(self) -> SourceReproducer:
        """One that has not been run holds the real values, without which it may not fail."""
        self.made = self.made or self._reproducer(real_values=True)
        return self.made

    @cached_property
    def reproducer_with_real_values(self) -> SourceReproducer:
        if self.reproducer.real_values:
            return self.reproducer
        with self._own_session() as session:
            return self._confirmed(session, directly, real_values=True)

    def settle(self, call: Call, blame: Blame | None, repeater: Repeater) -> None:
        """Narrow it, name the layer, prove it and confirm it. Raises `Flaky` if it does not repeat."""
        self._call = call
        self._drop_calls()
        if self.run.backward:
            self._attempt(lambda: replace(self.run, backward=False))
        while self._enter_submodule():
            self._drop_calls()
        extent, source = self._extent(), (self.run, self.outcome)
        is_in_graph = self._enter_graph()
        self._prove(repeater)
        self._findings = [self._layer(), extent, *self._locate(blame, is_in_graph)]
        self.is_finished = True
        self.made = self._with_fewest_real_values()
        if is_in_graph and not self.made.confirmed:  # Not every graph of Dynamo's can be written as Python.
            self.run, self.outcome = source
            self.made = self._with_fewest_real_values()
        self.confirmed, self.note = self.made.confirmed, " ".join([*self._findings, self.made.note]).strip()
        if not self.confirmed and not self._shows(self._ask("repeat", self.run.check, fresh=True)):
            raise Flaky

    # Narrowing.

    def _ask(self, kind: str, check: Callable[..., Outcome], **options: object) -> Outcome:
        return self._call(self.program, kind, partial(check, self.session, **options))

    def _shows(self, outcome: Outcome) -> bool:
        return showing(outcome, self.failure) is not None

    def _attempt(self, make: Callable[[], OwnRun]) -> bool:
        """Keep a run if it is valid and fails in the same way."""
        try:
            run = make()
            outcome = showing(self._ask("candidate", run.check), self.failure)
        except (NoRoom, Unusable):
            raise
        except IrrunError:
            return False
        if outcome is not None:
            self.run, self.outcome = run, outcome
        return outcome is not None

    def _drop_calls(self) -> None:
        """Those after the one that fails, then all before it but one, and then single ones."""

        def keeps(*numbers: int) -> bool:
            is_fewer = len(numbers) < len(self.run.eager.calls)
            return is_fewer and self._attempt(
                lambda: replace(self.run, snapshot=with_calls(self.run.snapshot, numbers))
            )

        last = call_of(self.outcome)
        for numbers in dict.fromkeys([(last,), (0, last)[-last - 1 :], tuple(range(last + 1))]):
            if keeps(*numbers):
                break
        for gone in reversed(range(len(self.run.eager.calls) - 1)):
            if len(self.run.eager.calls) > 2:
                keeps(*(number for number in range(len(self.run.eager.calls)) if number != gone))

    def _enter_submodule(self) -> bool:
        def alone(make: Callable[[], tuple]) -> OwnRun:
            snapshot, axes = make()
            return replace(self.run, snapshot=snapshot, axes=() if self.session.compiler.recompiles else axes)

        for path, make in submodules(self.run.snapshot, self.run.grad):
            if self._attempt(partial(alone, make)):
                self.path = f"{self.path}.{path}".removeprefix(".")
                return True
        return False

    def _enter_graph(self) -> bool:
        """Go on with one of Dynamo's graphs that fails alike, and take out of it all the nodes that can go."""
        run = self.run
        if not self.session.compiler.recompiles or len(run.eager.calls) > 1 or self._is_of_python:
            return False
        try:
            found = dynamo_graphs.graphs(run.snapshot, run.grad)
        except IrrunError:
            return False
        if not any(self._attempt(partial(replace, run, snapshot=each, axes=())) for each in found):
            return False
        whole, kept = self.run, dynamo_graphs.calls_in(self.run.snapshot)

        def part(names: list[str]) -> OwnRun:
            return replace(whole, snapshot=dynamo_graphs.part_of(whole.snapshot, run.grad, names))

        length = max(len(kept) // 2, 1)
        while length:
            before, start = len(kept), 0
            while start < len(kept):
                if (rest := kept[:start] + kept[start + length :]) and self._attempt(partial(part, rest)):
                    kept = rest
                else:
                    start += length
            length = length // 2 or int(len(kept) < before)
        return True

    @property
    def _is_of_python(self) -> bool:
        """Whether only Python's values are wrong."""
        call = self.run.eager.calls[call_of(self.outcome)]
        return {call.kind_of(each.label) for each in wrong_in(self.outcome)} == {"plain"}

    def _prove(self, repeater: Repeater) -> None:
        """By the usual standard. The control is the same run with no compiler."""

        def fail() -> None:
            if not self._shows(self._ask("repeat", self.run.check)):
                raise Flaky

        def control() -> None:
            if failure_of(self._ask("repeat", self.run.check_eagerly)):
                raise Flaky

        repeater.repeat(fail, REPEATS)
        repeater.repeat(control, CONTROLS)

    # What it comes to.

    def _layer(self) -> str:
        """A sentence on the first of the compiler's layers that has the failure."""
        name, right = self.backend.name, ""
        mode = self.session.compiler.tracing_mode
        if mode and self.outcome.stage == "mismatch" and self.run.differs_in(mode):
            return f"The model's own code does otherwise while {name} traces it, as under is_in_onnx_export()."
        for layer in self.session.compiler.layers:
            options = switched(self.backend, layer)
            setting = setting_of(layer)
            outcome = self._ask("candidate", self.run.check, **options)
            if self._shows(outcome):
                return f"The fault is in {layer.name}: it fails with {setting} too{right}."
            if not outcome.ok:
                return f"With {setting} it ends otherwise, so the layer is not known: {first_line(outcome)}"
            right = f", and is right with {setting}"
        if right:
            return f"The fault is in {name} itself: it fails on what the earlier layers give it{right}."
        return f"The fault is in how the model is captured for {name}."

    def _extent(self) -> str:
        eager, stage = self.run.eager, " and a backward pass" * self.run.differentiates
        module = f"model.{self.path} ({eager.name})" if self.path else eager.name
        return f"It takes {count(len(eager.calls), 'call')}{stage} of {module}, and no graph of its ATen ops shows it."

    def _locate(self, blame: Blame | None, is_in_graph: bool) -> Iterator[str]:
        """Set `program` and `nodes`, and say how those were chosen."""
        number = call_of(self.outcome)
        with contextlib.suppress(IrrunError):
            self.program = graph_of(self.run.snapshot, number)
        nodes = essential_nodes(self.program)
        files = {node.origin.file for node in nodes}
        frames = [each for each in _FRAME.findall(f"{self.outcome.log}\n{self.outcome.message}") if each[0] in files]
        self.is_located = True
        if is_in_graph:
            yield "It shows in a graph of Dynamo's, of which no other node can be taken out."
        elif self._is_of_python:
            nodes = []
            yield "Every tensor is right, so no op is blamed."
        elif frames and not self.failure.wrong:
            file, line, code = frames[-1]
            nodes = [node for node in nodes if (node.origin.file, node.origin.line) == (file, int(line))]
            nodes = _deciding(nodes, self.program)
            yield f"It comes at {nodes[0].origin.location if nodes else f'{Path(file).name}:{line}'}: {code}"
        elif blame and (node := self._in_file(blame, number)):
            assert self.lowered is not None
            nodes, self.lowered_node = [node], next(x for x in self.lowered.entry.walk() if x.name == node.name)
            yield f"In the converted file, {node.name} ({node.op}) is the first op to differ from the model."
        else:
            self.is_located, nodes = False, [node for node in nodes if not node.is_view] or nodes
            yield "The ops are all of that module's: no single one has been shown to be at fault."
        self.nodes = tuple(map(partial(self._as_in, Counterparts(self.original.entry.walk())), nodes))

    def _in_file(self, blame: Blame, number: int) -> Node | None:
        with contextlib.suppress(IrrunError):
            if self.failure.hangs_on_values and self.lowered is not None and has_backend(self.lowered):
                return blame(self.lowered, self.run.snapshot, number)
        return None

    def _as_in(self, original: Counterparts, node: Node) -> Node:
        node = replace(node, origin=replace(node.origin, module=f"{self.path}.{node.origin.module}".strip(".")))
        twin = original.of(node)
        return twin if twin is not None and twin.op == node.op else node

    # The reproducer.

    def _reproducer(self, *, real_values: bool) -> SourceReproducer:
        run, compiler = self.run, self.session.compiler
        outcome = replace(self.outcome, message=redacted_log(self.outcome.message), log=redacted_log(self.outcome.log))
        wrong = [
            (call_of(outcome), each.label, each.difference.rtol, _clear_of_rounding(each.difference))
            for each in wrong_in(outcome)
        ]
        script = SourceScript(
            run.snapshot,
            imports=compiler.imports or "",
            steps=run.steps(self.session),
            grad=run.grad,
            backward=run.backward,
            exports=not compiler.recompiles,
            backend=function_of(self.backend),
            outcome=outcome,
            wrong=wrong,
            timeout=self.backend.timeout,
            backend_name=self.backend.name,
            real_values=real_values,
        )
        return SourceReproducer(script, outcome)

    def _with_fewest_real_values(self) -> SourceReproducer:
        made = self._confirmed(self.session, self._call, real_values=False)
        if made.confirmed or made.script.obstacle:
            return made
        return self._confirmed(self.session, self._call, real_values=True)

    def _confirmed(self, session: Session, call: Call, *, real_values: bool) -> SourceReproducer:
        made = self._reproducer(real_values=real_values)
        if made.script.obstacle:
            made.note = f"The reproducer cannot stand alone: {made.script.obstacle}."
            return made
        ending = call(self.program, "reproducer", partial(run_script, session, made.script.write, self.outcome))
        made.confirmed = self.failure.same_as(failure_of(ending))
        if not made.confirmed:
            said = redacted_log(ending.message)
            made.note = f"In a fresh process the reproducer did not fail in the same way. It ended with: {said}"
        return made

    def _own_session(self) -> Session:
        """One like the search's, which may have been told to stop."""
        self.session.release()
        return self.session.variant(token=Token(), here=True)


def _clear_of_rounding(found: Difference) -> float:
    """An absolute tolerance that the error seen exceeds by far, so that mere rounding on other values does not."""
    error = largest_error(found.actual, found.expected) if found.kind == "values" else 0
    return max(found.atol, error / 8 if np.isfinite(error) else 0)


def _deciding(nodes: list[Node], program: Program) -> list[Node]:
    """Of the ops of one line, those whose results only Python reads, as for a branch; or else all."""
    used = {value.name for value in (*program.entry.outputs, *(each for node in program.nodes for each in node.reads))}
    return [node for node in nodes if not node.writes and used.isdisjoint(each.name for each in node.outputs)] or nodes
