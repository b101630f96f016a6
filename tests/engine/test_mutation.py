"""Random chains of views and writes, against eager. A chain is built by running it, so every one is valid."""

import torch
from hypothesis import HealthCheck, Phase, given, settings
from hypothesis import strategies as st

import irrun
from engine.movement import assert_equal, assert_same, distinct
from irrun._engine.evaluator import Evaluator
from irrun._engine.executors import engine_for
from irrun._graph.program import arguments_of

aten = torch.ops.aten


def _axis(x, n):
    return n % max(x.dim(), 1)


def _size(x, n):
    return x.shape[_axis(x, n)]


def _ramp(x):
    return torch.arange(x.numel(), dtype=x.dtype).view(x.shape)


# Each takes a tensor and a small number that picks its arguments.
VIEWS = {
    "transpose": lambda x, n: x.transpose(_axis(x, n), -1),
    "transpose_": lambda x, n: aten.alias(x).transpose_(0, _axis(x, n)),
    "slice": lambda x, n: aten.slice(x, _axis(x, n), n % 2, None, 1 + n // 4),
    "select": lambda x, n: x.select(_axis(x, n), -1),
    "chunk": lambda x, n: x.chunk(2, _axis(x, n))[-1],
    "unsqueeze": lambda x, n: x.unsqueeze(_axis(x, n)),
    "squeeze": lambda x, n: x.squeeze(),
    "expand": lambda x, n: x.expand(2, *x.shape),
    "diagonal": lambda x, n: x.diagonal(n % 3 - 1, 0, -1),
    "unfold": lambda x, n: x.unfold(_axis(x, n), 2, 2),
    "flatten": lambda x, n: x.flatten(_axis(x, n)),
    "reshape": lambda x, n: x.reshape(x.shape[::-1]),
    "contiguous": lambda x, n: aten.contiguous(x),
    "to": lambda x, n: x.to(torch.float32 if n % 2 else x.dtype),
    "clone": lambda x, n: x.clone(),
}
WRITES = {
    "add_": lambda x, n: x.add_(n + 1),
    "fill_": lambda x, n: x.fill_(n),
    "copy_": lambda x, n: x.copy_(_ramp(x)),
    "masked_fill_": lambda x, n: x.masked_fill_(x > n, -n),
    "index_put_": lambda x, n: x.index_put_((torch.tensor([0, -1, 0]),), x.new_ones(()), accumulate=True),
    "index_fill_": lambda x, n: x.index_fill_(_axis(x, n), torch.tensor([_size(x, n) - 1]), n),
}
OPS = VIEWS | WRITES


class Chain(torch.nn.Module):
    """Starts from two inputs that overlap, a buffer, and a tensor of its own. Each link adds one more tensor."""

    def __init__(self, links, dtype):
        super().__init__()
        self.links = links
        self.register_buffer("state", distinct((3, 4), dtype))

    def start(self, x, part):
        return [x, part, self.state, x.clone()]

    def forward(self, x, part):
        tensors = self.start(x, part)
        for name, source, n in self.links:
            tensors.append(OPS[name](tensors[source], n))
        return tensors


def inputs(dtype):
    x = distinct((2, 3, 4), dtype)
    return x, x[1, :, 1:]


@st.composite
def chains(draw):
    """The links, the dtype, and what each link gave at the moment that it ran."""
    dtype = draw(st.sampled_from([torch.float32, torch.bfloat16, torch.int64]))
    tensors, links, snapshots = Chain([], dtype).start(*inputs(dtype)), [], []
    for table in [VIEWS, VIEWS, VIEWS, WRITES] * 3:
        name, n = draw(st.sampled_from(list(table))), draw(st.integers(0, 7))
        source = len(tensors) - 1 - draw(st.integers(0, len(tensors) - 1))
        x = tensors[source]
        if name in WRITES and any(stride == 0 and size > 1 for size, stride in zip(x.shape, x.stride(), strict=True)):
            continue  # Torch leaves a write to an expanded tensor undefined.
        try:
            tensors.append(OPS[name](x, n))
        except (IndexError, RuntimeError):
            continue
        links.append((name, source, n))
        snapshots.append(tensors[-1].clone())
    return links, dtype, snapshots


@settings(
    max_examples=40,
    derandomize=True,
    database=None,
    deadline=None,
    phases=[Phase.generate, Phase.shrink],
    suppress_health_check=list(HealthCheck),
)
@given(chains())
def test_chains_of_views_and_writes(chain):
    links, dtype, snapshots = chain
    module, args = Chain(links, dtype), inputs(dtype)
    trace = irrun.run(module, args)
    assert not any(step.delegated for step in trace._steps)

    assert torch.equal(args[0], inputs(dtype)[0])
    assert torch.equal(module.state, Chain([], dtype).state)

    expected = Chain(links, dtype)(*inputs(dtype))
    for ours, theirs in zip(trace.outputs, expected, strict=True):
        assert_equal(ours, theirs)
    # A trace copies the results that are views of the caller's memory, so the evaluator's own show what aliases.
    evaluator = Evaluator(trace.program, engine_for(trace.program))
    assert_same(evaluator.run(arguments_of(trace.program)), expected)

    writes = [step for step in trace._steps if step.node.writes]
    written = [snapshot for (name, _, _), snapshot in zip(links, snapshots, strict=True) if name in WRITES]
    for step, snapshot in zip(writes, written, strict=True):
        assert_equal(trace[step.name], snapshot)
    assert_equal(trace["clone"], inputs(dtype)[0])
    assert_equal(trace[trace.program.entry.inputs[0].name], inputs(dtype)[0])
