"""Whether a model's graph does what the model does. A backend that is given only the graph is right no further."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from ..._formats.aten.snapshot import Snapshot
from ..._graph.program import Program
from ..._judge.eager import NAME, OUTPUT, Eager
from ..._judge.reference import Reference
from ..._judge.tolerance import Tolerance
from ..._runner.payload import compilable, written
from ..._support.errors import IrrunError
from .model import with_calls


def difference(snapshot: Snapshot, programs: Sequence[Program], carries_state: bool) -> str:
    """The end of a sentence on how real eager calls differ from `programs`, or nothing.

    A single call is made twice where the backend `carries_state`. Once a graph has written its own buffers, the later
    calls are not compared.
    """
    numbers = list(range(len(programs))) + [0] * (len(programs) == 1 and carries_state)
    numbers = numbers[:1] if written(programs[0], programs[0].entry.captures) else numbers
    references: dict[int, Reference] = {}
    try:
        eager = Eager.of(with_calls(snapshot.on("cpu"), numbers), False, False)
    except IrrunError:  # It may need gradients, or what a copy lacks.
        return ""
    for position, (number, call) in enumerate(zip(numbers, eager.calls, strict=True)):
        if number not in references:
            references = {number: Reference(compilable(programs[number]), ())}
        reference, real = references[number], [np.asarray(call.results[label]) for label in call.labels(OUTPUT)]
        if len(real) != len(reference.expected):
            found = f"it has {len(reference.expected)} output(s), and the model {len(real)}"
        elif not (found := "".join(map(str, reference.wrong(real, Tolerance())[:1]))):
            continue
        when = f", in call {position + 1}" * bool(position)
        return f'that does not do what {eager.name} does in {NAME}{when}. The backend "export" finds where.\n{found}'
    return ""
