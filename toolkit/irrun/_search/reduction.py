"""All that a search knows of one culprit, and the caveats for its note. `Culprit` is its public face."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import TYPE_CHECKING

from .._compilers.session import Session
from .._formats.source import listed
from .._graph import storage
from .._graph.model import Node, Value, original_name
from .._graph.program import Program, derive, format_of
from .._graph.roles import essential_ops
from .._graph.types import UnrankedType
from .._support.cancel import Token
from .explain.explanation import Explanation, explained, named_node, read_lowered
from .explain.neighbours import Probe
from .places import Place, Places, nodes_of
from .problem import Problem
from .reproducer import MOST_CALLS, Call, Maker, Reproducer, directly

if TYPE_CHECKING:
    from .in_source import SourceCulprit


class Reduction:
    """The best of `problem`, cut from `original`. One whose search `is_finished` may yet not be `minimal`.

    `explanation` and the reproducer `made` are None until they have been asked for.
    """

    is_located, source = True, ""  # Unlike a `SourceCulprit`, it is its ops and nothing else.

    def __init__(self, problem: Problem, session: Session, *, is_finished: bool, note: str = "") -> None:
        program = problem.program
        if format_of(program).is_module:  # So that it no longer shares weights with the user's own.
            copies = storage.copy_all(program.constants.values())
            program = derive(program, constants=dict(zip(program.constants, copies, strict=True)))
        self.program, self.original = program, problem.scope.root.program
        self.session, self.backend = session, session.backend
        self.outcome, self.failure = problem.outcome, problem.failure
        self.nodes, self.places = nodes_of(problem.best), Places(problem, is_finished=is_finished)
        self.is_finished = is_finished
        self.minimal = is_finished and not (problem.undecided and problem.kept)
        self.confirmed, self.note = False, note
        self.attempts = self.repeats = 0
        self.explanation: Explanation | None = None
        self.made: Reproducer | None = None
        self._lowerings: dict[Program, bytes | None] = {}

    @property
    def ops(self) -> list[str]:
        return essential_ops(self.program)

    @property
    def title(self) -> str:
        return title_of(self, "a failure that needs no op")

    def occurrences(self) -> list[Place]:
        with self.session:
            return self.places.all()

    @property
    def has_made_up_inputs(self) -> bool:
        return self.places.found.scope.is_made_up(self.places.found.cut)

    def explain(self) -> Explanation:
        if self.explanation is None:
            probe = Probe(self.session, self.program, self.outcome)
            self.explanation = explained(probe, self.lowered, self.lowered_node)
            self.explanation.attempts += self.is_lowered
        return self.explanation

    @property
    def is_lowered(self) -> bool:
        """Whether the backend turns the program into another before it fails."""
        return bool(self.session.compiler.lowered) and self.outcome.stage != "convert"

    @cached_property
    def lowered(self) -> Program | None:
        return read_lowered(self.lower(self.program))

    @property
    def lowered_node(self) -> Node | None:
        return None if self.lowered is None else named_node(self.lowered, self.outcome)

    def lower(self, program: Program) -> bytes | None:
        """The file that the backend turns a version of the culprit into."""
        if self.is_lowered and program not in self._lowerings:
            with self._own_session() as session:
                self._lowerings[program] = session.lowered(program)
        return self._lowerings.get(program)

    def make_reproducer(self, session: Session, call: Call) -> Reproducer:
        """One with few real values. Calls are slow for a timeout, and for the large program of a stopped search."""
        calls = 0 if not self.is_finished else 2 if self.outcome.stage == "timeout" else MOST_CALLS
        self.made = Maker(session, self.program, self.outcome, call, calls).with_fewest_real_values()
        return self.made

    @property
    def reproducer(self) -> Reproducer:
        """The usual one, which a search that ran to its end has made already."""
        if self.made is None:
            with self._own_session() as session:
                return self.make_reproducer(session, directly)
        return self.made

    @cached_property
    def reproducer_with_real_values(self) -> Reproducer:
        """One that keeps all values. Its script is another, and so is confirmed anew."""
        if not (usual := self.reproducer).values.stand_ins:
            return usual
        with self._own_session() as session:
            whole = Maker(session, self.program, self.outcome, directly, 0).with_all_real_values(usual)
            if self.is_finished:
                whole.confirm(directly)
        return whole

    @contextlib.contextmanager
    def _own_session(self) -> Iterator[Session]:
        """One like the search's, which may have been told to stop. Such a search leaves no worker behind."""
        with self.session.variant(original=self.original, token=Token(), here=True) as session:
            yield session
            if not self.is_finished:
                session.kill()


def title_of(culprit: Reduction | SourceCulprit, otherwise: str) -> str:
    """Its ops, or `otherwise` if it has none, with its stage and what has not been shown."""
    ops = culprit.ops
    names = ", ".join(ops) if len(ops) <= 6 else f"{len(ops)} ops that end in {ops[-1]}"
    facts = [f"stage {culprit.outcome.stage}"]
    if culprit.is_finished and not culprit.confirmed:
        facts.append("not confirmed")
    if not culprit.minimal:
        facts.append("not minimal")
    return f"{names or otherwise} ({', '.join(facts)})"


def invalidity(problem: Problem, name: str) -> str:
    """A sentence if the best may be no valid program, so that the backend `name` may be right to fail on it."""
    program = problem.program
    if program.problems:
        return f"The program fails verification, so {name} may be right to refuse it. {program.problems[0]}"
    kept = {original_name(node.name) for node in program.nodes}
    for node, cause in problem.scope.failed.items():
        is_unsupported = node in problem.scope.run.unsupported
        if original_name(node.name) in kept and not is_unsupported and not problem.scope.is_made_up(problem.cut):
            return f"irrun's engine cannot run {node.name} either, so the program or its inputs may be invalid: {cause}"
        is_upstream = any(value in user.reads for user in program.nodes for value in node.outputs)
        if is_upstream and (problem.outcome.stage == "run" or isinstance(node.outputs[0].type, UnrankedType)):
            return f"{node.name} may be here only because irrun's engine cannot run it, and so cannot stand in for it."
    return ""


def undecided(problem: Problem) -> str:
    """A sentence if the search ended without having shown that the culprit is minimal."""
    if not (problem.undecided and problem.kept):
        return ""
    names = listed(sorted(set(map(original_name, problem.undecided))))
    return f"It may not be minimal: deleting {names} gave no program that is known to be valid and could be judged."


def relation(problem: Problem, name: str, weight: Value | None, alike: Sequence[str] | None) -> str:
    """A sentence where the cause may lie elsewhere: in a `weight`, or in an earlier culprit, whose ops are `alike`."""
    if weight is not None:
        return f"The op only reads the cause: {name} fails alike on the constant {weight.name}, {weight.type}, alone."
    if alike is not None and problem.outcome.stage not in ("mismatch", "timeout"):
        return f"It fails just as {', '.join(alike[:8])} does, and may be the same bug."
    return ""
