"""What the calls of a program on a backend have tried, in the phrases of `Outcome.covered`."""

from __future__ import annotations

from collections.abc import Sequence

from .._formats.source import listed
from .._graph.program import Program, arguments_of, format_of, signature_of, trained_in
from .._graph.types import type_of
from .._judge.opinions import tensors_in
from .backend import Backend, compiler_of, is_function
from .devices import whereabouts

_MOST_LISTED = 6


def tried(backend: Backend, calls: Sequence[Program], compiles: int, *, has_run: bool) -> list[str]:
    """The route, the `calls` that so many compiles served, and the gradients."""
    program = calls[-1]
    is_module, trained = format_of(program).is_module, [value.name for value in trained_in(program)]
    source = "the exported graph" if is_module else f"the {program.format} program"
    phrases = [route(source, backend)]
    if covers := compiler_of(backend).covers:
        phrases += covers(program, **backend.options)
    is_joint = is_module and any(node.origin.backward for node in program.nodes)
    kind = "forward and backward" if trained or is_joint else "forward"
    inputs = list(dict.fromkeys(map(inputs_of, calls)))
    if len(inputs) > _MOST_LISTED:
        inputs[_MOST_LISTED:] = [f"{len(inputs) - _MOST_LISTED} more"]
    sizes = " and on ".join(inputs)
    if not has_run:
        phrases.append(f"no call, only a compile for {inputs[0] if compiles == 1 else sizes}")
    elif len(calls) == 1:
        phrases.append(f"one {kind} call on {sizes}")
    elif compiles == 1:
        phrases.append(f"{len(calls)} {kind} calls of one compiled artifact, on {sizes}")
    else:
        artifacts = ", each compiled anew" if compiles == len(calls) else f" of {compiles} compiled artifacts"
        phrases.append(f"{len(calls)} {kind} calls{artifacts}, on {sizes}")
    if trained:
        phrases.append(f"the gradients of {listed(trained, _MOST_LISTED)}" if has_run else "gradients enabled")
    elif is_joint:
        phrases.append("both passes as one graph")
    elif is_module:
        has_grad = backend.options.get("grad") and not is_function(backend)
        is_on = has_grad or signature_of(program).trainable is not None
        phrases.append(f"gradients {'enabled' if is_on else 'off'}, no backward pass")
    return phrases


def route(source: str, backend: Backend) -> str:
    return f"{source} on {backend.name}{whereabouts(backend)}"


def inputs_of(program: Program) -> str:
    """The types of its arguments."""
    sizes = [str(type_of(each)) for each in tensors_in(arguments_of(program)) if hasattr(each, "shape")]
    return f"{'generated ' * program.inputs_generated}{listed(sizes, _MOST_LISTED)}" if sizes else "no inputs"
