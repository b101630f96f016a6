"""A culprit as others get it: with stand-ins for the user's values, and without directories, comments or metadata."""

from __future__ import annotations

import contextlib
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property, partial
from pathlib import Path

from .._compilers.references import sent_for
from .._compilers.session import Session
from .._engine.observer import Observer
from .._formats.hollow import Hollow, IrHollow, Opaque, hollow
from .._graph.program import Program, arguments_of, format_of
from .._graph.roles import holds_code
from .._graph.types import is_integer
from .._judge.failure import Failure
from .._judge.outcome import Outcome, failed, failure_of, showing, wrong_in
from .._judge.reference import Reference, Wrong
from .._runner.diagnostics import from_error_line, headline, mask, of_tool
from .._support.errors import IrrunError, RunError, Unprepared
from .._support.markdown import inline, spans
from .._support.redact import redacted, redacted_log, rounded, without_values
from .._support.scratch import scratch_folder
from .script import Script
from .values import SHORT, Values, fewest, integers_in, with_round_numbers

# Makes a call of the backend, of some kind, about a program.
Call = Callable[[Program, str, Callable[[], Outcome]], Outcome]

MOST_CALLS = 24  # For finding out which real values a failure needs.
_START_SECONDS = 300  # What a script may take beyond the backend's time limit, to start Python and import the compiler.
_CLEAR_OF_ROUNDING = 4  # As a multiple of the tolerance.
_MOST_NAMED = 6


def directly(program: Program, kind: str, ask: Callable[[], Outcome]) -> Outcome:
    """A `Call` outside a search."""
    return ask()


@dataclass(eq=False)
class Reproducer:
    """`seen` is what the backend made of the `values`. It is `confirmed` once its script has failed in that way.

    Unless `has_failed`, no values showed the failure again, and `seen` is the culprit's own outcome.
    """

    session: Session
    values: Values
    seen: Outcome
    reference: Reference
    is_clean: bool
    has_failed: bool
    confirmed: bool = False
    note: str = ""

    @cached_property
    def outcome(self) -> Outcome:
        """What was seen, in words that are safe to pass on."""
        return replace(self.seen, message=self.safe(self.seen.message), log=self.safe(self.seen.log))

    @cached_property
    def script(self) -> Script:
        return Script(self.reference, self.session.backend, self.outcome, self.values)

    @property
    def real_values(self) -> dict[str, int]:
        """How many values of which tensors are the user's own."""
        return {self.values.parts.tensors[number].name: count for number, count in self.values.counts.items()}

    @property
    def is_shareable(self) -> bool:
        """Whether the script's text holds nothing of the user's but the program."""
        return self.is_clean and not self.values.parts.remains and not self.script.names_directories

    @property
    def disclosure(self) -> str:
        """What it holds of the user's, in sentences of Markdown. Nothing, as a rule."""
        values, sentences = self.values, []
        tensors = values.parts.tensors
        if kept := [(tensors[number], count) for number, count in values.counts.items()]:
            named = [f"{count:,} of {each.array.size:,} in {inline(each.name)}" for each, count in kept[:_MOST_NAMED]]
            if len(kept) > len(named):
                named.append(f"and {len(kept) - len(named):,} more tensors")
            listed = ", ".join(named)
            if values.is_whole:
                sentences.append(f"This holds real values, as real_values=True asks: {listed}.")
            else:
                sentences.append(
                    f"This holds real values, since the failure went away with stand-ins for them: {listed}. They are "
                    f"only in {' and '.join(values.files)}, without which the script does not run."
                )
                if self.script.expected_file:
                    sentences.append(f"{self.script.expected_file} has the results that follow from them.")
        if values.parts.remains:
            sentences.append(f"This holds {values.parts.remains}.")
        elif not self.is_clean:
            sentences.append("This holds the source's comments and metadata, since the failure went away without them.")
        if self.script.names_directories:
            sentences.append("The script names directories, since the backend's own code or options do.")
        return " ".join(sentences)

    @property
    def plain_disclosure(self) -> str:
        return "".join(spans(self.disclosure))

    def safe(self, text: str) -> str:
        text = redacted_log(text)
        return without_values(text, self._integers) if self.values.are_hidden else text

    def confirm(self, call: Call) -> None:
        """Run the script in a fresh process, and set `confirmed` or the `note`."""
        if self.script.obstacle:
            self.note = f"The reproducer cannot stand alone: {self.script.obstacle}."
            return
        write = self.script.write if self.script.files else self.script.write_alone
        ending = call(sent_for(self.reference), "reproducer", partial(run_script, self.session, write, self.seen))
        failure = failure_of(ending)
        self.confirmed = failure is not None and failure.same_as(failure_of(self.seen))
        if not self.confirmed:
            said = self.safe(ending.message)
            self.note = f"In a fresh process the reproducer did not fail in the same way. It ended with: {said}"

    @cached_property
    def _integers(self) -> set[int]:
        return integers_in(map(self.values.real_values, self.values.kept))


def run_script(session: Session, write: Callable[[Path], None], seen: Outcome) -> Outcome:
    """Run the `repro.py` that `write` puts into a folder, in a fresh process. It may end in the failure `seen`."""
    timeout = session.backend.timeout
    with scratch_folder() as folder:
        write(folder)
        status, output = session.runner.run_script(folder / "repro.py", timeout and timeout + _START_SECONDS)
    if (failure := failure_of(seen)) and _ended_in(failure, status, output) and _has_reason(session, seen, output):
        return failed(replace(failure, wrong=()), seen.message)
    return Outcome("ok" if status == 0 else "run", from_error_line(output).partition("\n")[0])


class Maker:
    """Tries other values in a `program` that fails as `outcome` says, with `calls` to spare for finding fewer."""

    def __init__(self, session: Session, program: Program, outcome: Outcome, call: Call, calls: int) -> None:
        self._session, self._program, self._outcome, self._call, self._calls = session, program, outcome, call, calls
        self._seen: dict[Values, tuple[Outcome, Reference]] = {}  # Only the latest values that failed.

    def with_fewest_real_values(self) -> Reproducer:
        for parts, is_clean in self._hollows():
            values = self._with_settings(Values.of(parts))
            if self._survives(values):
                return self._reproducer(values, is_clean)
            if not values.stand_ins:
                continue
            if self._calls and self._survives(again := self._with_settings(Values.of(parts, round=1))):
                return self._reproducer(again, is_clean)
            if (found := fewest(values, self._survives, self._calls)) is not None:
                return self._reproducer(found, is_clean)
        parts, is_clean = next(self._hollows())
        return self._reproducer(self._with_settings(Values.of(parts)), is_clean)

    def with_all_real_values(self, like: Reproducer) -> Reproducer:
        self._survives(values := like.values.whole())
        return self._reproducer(values, like.is_clean)

    def _hollows(self) -> Iterator[tuple[Hollow, bool]]:
        """The program without its values, and whether without metadata too. The safest comes first."""
        texts = []
        for clean in (True, False):
            with contextlib.suppress(IrrunError):
                parts = hollow(self._program, clean=clean)
                if not isinstance(parts, IrHollow):
                    if safer := with_round_numbers(self._program):
                        yield hollow(safer, clean=clean), clean
                        parts.remains = "exact numbers read from tensors, since the failure went away with round ones"
                    yield parts, clean
                    return
                if (text := parts.pieces({})) not in texts and parts.filled({}):
                    texts.append(text)
                    yield parts, clean
        if not texts:
            yield Opaque(self._program), False

    def _with_settings(self, values: Values) -> Values:
        """Less the stand-ins for those short lists of integers, such as sizes, that the program is invalid without."""
        arrays = {number: values.parts.tensors[number].array for number in values.stand_ins}
        short = [number for number, array in arrays.items() if is_integer(array.dtype) and array.size <= SHORT]
        if not short or self._reference(values.program):
            return values
        settings = [each for each in short if not self._reference(values.parts.filled({each: values.arrays[each]}))]
        return Values(values.parts, {key: each for key, each in values.stand_ins.items() if key not in settings})

    def _reference(self, program: Program) -> Reference | None:
        """The reference for other values. None if it takes them worse than the culprit's, or loops for far longer."""
        try:
            if any(map(holds_code, program.entry.walk())):
                patience = 2 * self._own_run.entries + 100
                if Observer.after_running(program, patience, sees_all=False).entries > patience:
                    return None
            reference = self._session.reference(program)
            return None if reference.failed and len(reference.failed) > len(self._own_run.failed) else reference
        except IrrunError:
            return None

    @cached_property
    def _own_run(self) -> Observer:
        return Observer.after_running(self._program, sees_all=False)

    def _survives(self, values: Values) -> bool:
        program = values.program
        if (reference := self._reference(program)) is None:
            return False
        outcome = self._outcome
        if values.stand_ins or not _is_same_file(program, self._program):
            try:
                outcome = self._call(program, "stand-in", partial(self._session.check, program, is_valid=True))
            except (RunError, Unprepared):
                return False
        if (same := _showing_the_same(self._outcome, outcome)) is None:
            return False
        self._seen = {values: (same, reference)}
        return True

    def _reproducer(self, values: Values, is_clean: bool) -> Reproducer:
        if values in self._seen:
            return Reproducer(self._session, values, *self._seen[values], is_clean, has_failed=True)
        reference = self._session.reference(values.program)
        message = rounded(redacted(self._outcome.message), integers_in(arguments_of(self._program)))
        seen = replace(self._outcome, message=message, log="")
        return Reproducer(self._session, values, seen, reference, is_clean, has_failed=False)


def _is_same_file(one: Program, other: Program) -> bool:
    return not format_of(one).is_module and format_of(one).for_compiler(one) == format_of(other).for_compiler(other)


def _showing_the_same(before: Outcome, after: Outcome) -> Outcome | None:
    """`after`, if it shows the failure of `before`. A mismatch must be in the same result, and as clear of rounding."""

    def is_as_plain(wrong: Wrong) -> bool:
        first = wrong_in(before)[0]
        floor = min(first.difference.excess / 2, _CLEAR_OF_ROUNDING)
        return wrong.position == first.position and not wrong.difference.excess < floor

    failure = failure_of(before)
    return None if failure is None else showing(after, failure, is_as_plain)


def _ended_in(failure: Failure, status: int | None, output: str) -> bool:
    """Whether a script's exit status and output show the failure."""
    if failure.stage == "crash":
        return status == (failure.status or 1) or _tool_died(failure.status, output)
    if failure.stage == "timeout":
        return status != 0 and "Timeout (" in output
    if failure.stage == "mismatch":
        return status == 1 and "MISMATCH" in output
    if failure.cause is None:  # A tool failed. Its own words come before the script's traceback.
        said, _, rest = output.rpartition("Traceback (most recent call last)")
        ending = re.search(r"^subprocess.CalledProcessError: .* (exit status \d+)", rest, re.MULTILINE)
        printed = said.splitlines()  # Imports may have printed something first.
        tails = ("\n".join(printed[start:]) for start in range(min(len(printed), 50) + 1))
        return ending is not None and failure in (of_tool(failure.stage, ending[1], each) for each in tails)
    first = headline(failure.cause.message.strip().partition("\n")[0])
    lines = [line for line in output.splitlines() if failure.cause.types[0] in line]
    return status == 1 and bool(lines) and any(mask(first) in mask(line) for line in output.splitlines())


def _has_reason(session: Session, seen: Outcome, output: str) -> bool:
    """Whether an error whose first line says nothing has the same reason in a script's output."""
    reason, cause = session.compiler.reason, (failure := failure_of(seen)) and failure.cause
    if not (reason and cause and (ours := reason(cause.message, seen.log))):
        return True
    return mask(ours) == mask(reason(output.rpartition(f"{cause.types[0]}: ")[2], output))


def _tool_died(status: int | None, output: str) -> bool:
    """Whether a tool that the script ran was killed by the signal that `status` stands for."""
    found = re.search(r"^subprocess.CalledProcessError: .* died with \D*(\d+)", output, re.MULTILINE)
    return found is not None and -int(found[1]) == status
