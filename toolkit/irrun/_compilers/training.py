"""A training program: the steps that compile it with gradients on, and then run its backward pass."""

from __future__ import annotations

import inspect
from collections.abc import Sequence
from dataclasses import replace

from .._formats.aten.source import attribute_of, comment
from .._graph.bodies import substituted
from .._graph.program import Program, derive, format_of, trained_in
from .._runner.payload import written
from .compiler import Step

REQUIRE = "require_gradients({model}, {inputs})"
GRADIENTS = "with_gradients({outputs}, {model}, {inputs})"

_FUNCTIONS = '''
{backward}
def trained(model, inputs):
    return [{tensors}]

def require_gradients(model, inputs):
    torch.set_grad_enabled(True)
    for tensor in trained(model, inputs):
        tensor.requires_grad_().grad = None

def with_gradients(outputs, model, inputs):
    """The outputs, and then the gradients that a backward pass from them leaves."""
    backward([each for each in outputs if torch.is_tensor(each)])
    return [*outputs, *(torch.zeros_like(each) if each.grad is None else each.grad for each in trained(model, inputs))]
'''


def with_backward_pass(program: Program, steps: Sequence[Step]) -> list[Step]:
    """A compiler's `steps`, with gradients on. They leave the gradients in `outputs`, after the program's own."""
    from .._guest.gradients import backward  # It needs torch.

    inputs = program.entry.inputs
    tensors = "".join(
        f"\n        inputs[{inputs.index(value)}],  # {comment(value.name)}"
        if value in inputs
        else f"\n        model.{attribute_of(value)},"
        for value in trained_in(program)
    )
    functions = _FUNCTIONS.format(backward=inspect.getsource(backward), tensors=tensors and f"{tensors}\n    ")
    differentiate = f"outputs = {GRADIENTS.format(outputs='outputs', model='model', inputs='inputs')}"
    return [
        Step("prepare", f"{functions}\n{REQUIRE.format(model='model', inputs='inputs')}"),
        *steps,
        *([Step("run", differentiate)] if any(step.stage == "run" for step in steps) else []),
    ]


def before_another_call(program: Program) -> str:
    """The lines that prepare new inputs. A buffer that was written with gradients on holds on to the last graph."""
    buffers = written(program, program.entry.captures)
    detach = (f"model.{attribute_of(value)}.detach_()" for value in buffers)
    return "\n".join([*detach, REQUIRE.format(model="model", inputs="inputs")])


def repeatable(program: Program, steps: Sequence[Step]) -> list[Step]:
    """Steps that a worker can repeat for new inputs, as it does from the first of stage "run" on."""
    stages = [step.stage for step in steps]
    if not trained_in(program) or "run" not in stages:
        return list(steps)
    start = stages.index("run")
    return [*steps[:start], Step("run", before_another_call(program)), *steps[start:]]


def with_leaves_unwritten(program: Program) -> Program:
    """With a copy in place of each trained tensor that it writes. A cut is fed leaves, which autograd guards."""
    leaves = written(program, trained_in(program))
    copies = [node for value in leaves if (node := format_of(program).copy_of(value, f"{value.name}_copied"))]
    if not copies:
        return program
    entry = substituted(program.entry, {node.inputs[0].name: node.outputs[0] for node in copies})
    return derive(program, entry=replace(entry, nodes=(*copies, *entry.nodes)))
