"""Judge a changed program by the results of the original, and never by its own."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from ..._compilers.backend import Backend
from ..._compilers.references import reference_of
from ..._compilers.session import Session
from ..._graph import storage
from ..._graph.equality import are_same
from ..._graph.program import Program, arguments_of, derive, format_of, signature_of, with_signature
from ..._graph.sizes import repeated
from ..._graph.types import Dim, TensorType, finfo, is_inexact, ordinary
from ..._judge.metrics import specials
from ..._judge.outcome import Outcome, failure_of, merged
from ..._judge.reference import Reference
from ..._judge.tolerance import Tolerance
from ..._support.errors import IrrunError
from ..._support.files import NoRoom


def loosened(tolerance: Tolerance, *, is_lossy: bool) -> Tolerance:
    """After a lossy change, float64 is held to the precision of float32."""
    return replace(tolerance, rounds_numbers=tolerance.rounds_numbers or is_lossy)


class Against(Session):
    """Puts `changed` to a backend, on the arguments of each of `originals`, and holds it to their results."""

    def __init__(self, backend: Backend, changed: Program, originals: Sequence[Program], *, is_lossy: bool) -> None:
        super().__init__(backend, changed)
        self.tolerance = loosened(self.tolerance, is_lossy=is_lossy)
        self._changed, self._originals = changed, originals
        self._twins: tuple[Program, Program] | None = None

    def outcomes(self) -> list[Outcome]:
        """One for each call, up to the first that fails to run."""
        with self:
            return self.check_calls([derive(self._changed, args=arguments_of(each)) for each in self._originals])

    def outcome(self) -> Outcome:
        return merged(self.outcomes())

    def reference(self, program: Program) -> Reference:
        if self._twins is None or self._twins[0] is not program:
            original = self._originals[0]
            weights = {name: program.constants.get(name, original.constants[name]) for name in self._state_names}
            constants = {**original.constants, **weights} if weights else None
            self._twins = program, derive(original, constants=constants, args=arguments_of(program))
        return super().reference(self._twins[1])

    @property
    def _state_names(self) -> list[str]:
        """The buffers that one call leaves changed for the next."""
        original = self._originals[0]
        return [value.name for value in self._state(original) if value.name in original.constants]

    def _sent(self, program: Program, reference: Reference | None) -> Program:
        return self.compilable(program)


class Inputs:
    """The `programs` are a cut on its real inputs, and then on others for which it is valid."""

    def __init__(self, cut: Program, watched: set[str]) -> None:
        self.watched = watched
        self._references = [first := self._reference(cut)]
        self.programs = [cut]
        for other in (*_other_values(cut), *other_sizes(cut)):
            with _unless_invalid():
                if _is_as_valid(reference := self._reference(other), first):
                    self._references.append(reference)
                    self.programs.append(other)

    def difference(self, changed: Program, tolerance: Tolerance) -> tuple[str, bool]:
        """With no compiler: how `changed` differs from the cut, if it does; and whether it is the same to the bit."""
        is_identical = True
        for program, right in zip(self.programs, self._references, strict=True):
            ours = self._reference(derive(changed, args=arguments_of(program)))
            if ours.unknown - right.unknown:
                return f"{ours.name} cannot run it: {next(iter(ours.failed.values()))}", False
            if len(ours.expected) != len(right.expected):
                return "another number of results", False
            if not all(map(are_same, ours.expected, right.expected)):
                is_identical = False
                if wrong := right.wrong(ours.expected, tolerance):
                    return str(wrong[0]), False
        return "", is_identical

    def _reference(self, program: Program) -> Reference:
        return reference_of(with_signature(program, is_second_call=False), self.watched)


def other_sizes(program: Program) -> Iterator[Program]:
    """The program on other sizes of its dynamic axes, for which it may or may not be valid."""
    if format_of(program).is_module:
        from ..._formats.aten import sizes

        yield from () if signature_of(program).is_second_call else sizes.other_sizes(program)
        return
    pairs = list(zip(program.entry.inputs, arguments_of(program), strict=True))
    if any(isinstance(value.type, TensorType) and value.type.is_dynamic for value, _ in pairs):
        yield derive(program, args=[_grown(value.type, content) for value, content in pairs])


def valid_sizes(program: Program) -> Iterator[Program]:
    """Those of `other_sizes` that the reference can run."""
    for other in other_sizes(program):
        with _unless_invalid():
            if not Reference(other, ()).failed:
                yield other


def passes(outcomes: Sequence[Outcome]) -> bool:
    """Whether the real inputs are judged right, and no others wrong. A tie may leave those open."""
    return outcomes[0].ok and not any(map(failure_of, outcomes))


def _grown(type: Any, content: Any) -> Any:
    if not isinstance(type, TensorType) or not isinstance(content, np.ndarray) or not content.size:
        return content
    pairs = zip(type.shape, content.shape, strict=True)
    return repeated(
        content, [min(size + 3, dim.upper or size + 3) if isinstance(dim, Dim) else size for dim, size in pairs]
    )


def _other_values(program: Program) -> Iterator[Program]:
    """Real values may hide a fault, as zeros or a symmetry do. These lie near them, and then spread more widely."""
    args = arguments_of(program)
    for seed, is_near in enumerate((True, False)):
        random, copies = np.random.default_rng(seed), storage.copy_all(args)
        for array in (each for each in copies if isinstance(each, np.ndarray) and each.size):
            if is_inexact(array.dtype):
                array[...] = _drawn(array, random, is_near=is_near)
            elif array.ndim and not is_near:
                array[...] = random.permutation(array)
        if not are_same(copies, list(args)):
            yield derive(program, args=copies)


def _drawn(array: np.ndarray, random: np.random.Generator, *, is_near: bool) -> np.ndarray:
    """Infinities and NaN stay where they are, and so do the huge numbers of a mask."""
    values = ordinary(array)
    with np.errstate(all="ignore"):
        is_plain = np.abs(values) < float(finfo(array.dtype).max) / 2
        noise = random.standard_normal(values.shape, np.float32)
        if is_near:
            return np.where(is_plain, values * (1 + noise / 16), values)
        scale = np.abs(values[is_plain]).mean(dtype=np.float64) if is_plain.any() else 0
        return np.where(is_plain, noise * (scale or 1), values)


def _is_as_valid(other: Reference, first: Reference) -> bool:
    """Outside an op's domain a specification seldom says what it gives, so no new NaN or infinity may appear."""

    def has_specials(reference: Reference) -> bool:
        return any(any(specials(np.asarray(each))) for each in reference.expected)

    return len(other.failed) <= len(first.failed) and has_specials(other) <= has_specials(first)


@contextlib.contextmanager
def _unless_invalid() -> Iterator[None]:
    try:
        yield
    except NoRoom:
        raise
    except IrrunError:
        pass
