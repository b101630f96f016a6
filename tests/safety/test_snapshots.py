"""Results are those of the weights and inputs at the time of the call, and a call changes nothing of the caller's."""

import collections
import copy
import random
import subprocess
import sys
import types

import numpy as np
import pytest
import torch
from torch import nn

import irrun
from irrun._engine.load import borrow
from irrun._graph import storage
from irrun._search.culprit import reduction_of


def made():
    torch.manual_seed(0)
    return nn.Sequential(nn.Linear(3, 4), nn.BatchNorm1d(4), nn.Tanh(), nn.Linear(4, 2)).eval(), torch.randn(5, 3)


@torch.no_grad()
def spoil(model, x):
    for tensor in (*model.state_dict().values(), x):
        tensor.add_(1)


def wrong_tanh(module, inputs):
    for node in module.graph.find_nodes(op="call_function", target=torch.ops.aten.tanh.default):
        node.target = torch.ops.aten.sigmoid.default
    module.recompile()
    return module


@pytest.mark.parametrize("exported", [False, True])
def test_programs_traces_and_steppers_keep_the_values_of_their_call(exported):
    model, x = made()
    expected, weight = model(x).detach().numpy(), model[0].weight.detach().numpy().copy()
    source = torch.export.export(model, (x,)) if exported else model
    program, trace, stepper = (verb(source, (x,)) for verb in (irrun.load, irrun.run, irrun.step))
    spoil(model, x)
    stepper.resume()
    for outputs in (irrun.run(program).outputs, trace.outputs, stepper.outputs):
        np.testing.assert_allclose(outputs[0], expected, atol=1e-6)
    np.testing.assert_array_equal(trace["p_0_weight"], weight)


def test_a_comparison_and_a_lazy_search_keep_the_values_of_their_call():
    model, x = made()
    hidden = model[:3](x).detach().numpy()
    comparison = irrun.compare(model, (x,))
    search = irrun.find_culprits(model, (x,), backend=wrong_tanh, progress=False)
    spoil(model, x)
    np.testing.assert_allclose(comparison.tensors("tanh")[0].expected, hidden, atol=1e-6)
    culprit = next(search)
    search.close()
    assert culprit.ops == ["aten.tanh.default"]
    np.testing.assert_allclose(irrun.run(reduction_of(culprit).original)["tanh"], hidden, atol=1e-6)


def test_the_inputs_of_ir_and_a_model_proto_are_copied():
    onnx = pytest.importorskip("onnx")
    model = onnx.parser.parse_model(
        '<ir_version: 9, opset_import: ["" : 20]> f (float[2] x) => (float[2] y) <float[2] w = {1, 2}> '
        "{ y = Add(x, w) }"
    )
    x = np.float32([10, 20])
    program = irrun.load(model, (x,))
    x[:], model.graph.initializer[0].float_data[:], model.graph.node[0].op_type = 0, [0, 0], "Mul"
    assert irrun.run(program).outputs[0].tolist() == [11, 22]


class Tied(nn.Module):
    def __init__(self):
        super().__init__()
        whole = torch.arange(24.0).reshape(4, 6)
        self.first, self.second = nn.Parameter(whole[:3].T), nn.Parameter(whole[1:, ::2])
        self.again = nn.Linear(6, 4, bias=False)
        self.again.weight = nn.Parameter(whole)

    def forward(self, x):
        return self.again(x @ self.second @ self.first.T)


def test_shared_storage_is_copied_once_with_its_strides():
    model, x = Tied(), torch.ones(2, 3)
    program = irrun.load(model, (x,))
    first, second, weight = (program.constants[f"p_{name}"] for name in ("first", "second", "again_weight"))
    assert storage.root(first) is storage.root(second) is storage.root(weight)
    assert (storage.strides(first), storage.strides(second), storage.offset(second)) == ((1, 6), (6, 2), 6)
    theirs = np.from_dlpack(model.again.weight.detach())
    assert not np.shares_memory(weight, theirs)
    assert irrun.load(program).constants["p_first"] is first
    assert np.shares_memory(borrow(model, (x,)).constants["p_again_weight"], theirs)


class Cache:
    def __init__(self):
        self.layers = [types.SimpleNamespace(length=0)]


class Meddling(nn.Module):
    """Its `forward` changes all that it can reach."""

    def __init__(self):
        super().__init__()
        self.linear, self.norm, self.count = nn.Linear(3, 3), nn.BatchNorm1d(3), nn.Buffer(torch.zeros(()))
        self.plain, self.cache, self.calls = torch.zeros(3), Cache(), 0
        self.queue, self.seen, self.nested = collections.deque([1], 1), set(), collections.OrderedDict(a=([],))

    def forward(self, x):
        self.calls += 1
        self.count += 1
        self.plain[0] += 1
        self.cache.layers[0].length += 1
        self.queue.append(2), self.seen.add(1), self.nested["a"][0].append(1)
        self.linear.eval().register_forward_hook(lambda *_: None)
        self.linear.bias.requires_grad_(False)
        y = nn.functional.dropout(self.norm(self.linear(x.mul_(2) + self.plain)))
        return y * random.random() * np.random.rand()


def state(model, x):
    tensors = (*model.state_dict().values(), model.plain, x, model.linear.weight.grad, torch.get_rng_state())
    return copy.deepcopy(
        [
            [tensor.tolist() for tensor in tensors],
            [(each.requires_grad, each._version, each.grad is None) for each in model.parameters()],
            [(each.training, list(each._forward_hooks), list(vars(each))) for each in model.modules()],
            (model.calls, model.cache.layers[0].length, model.queue, model.seen, model.nested),
            (random.getstate(), np.random.get_state()[1].tolist(), np.random.get_state()[2:], torch.is_grad_enabled()),
        ]
    )


@pytest.mark.parametrize(
    "verb",
    [irrun.load, irrun.run, irrun.compare, irrun.find_nan, lambda *args: irrun.check(*args, backend=lambda m, _: m)],
    ids=["load", "run", "compare", "find_nan", "check"],
)
def test_a_verb_leaves_the_module_the_inputs_and_the_generators_as_they_were(verb):
    model, x = Meddling(), torch.randn(4, 3)
    model.linear.weight.grad = torch.ones(3, 3)
    before = state(model, x)
    verb(model, (x,))
    assert state(model, x) == before


SETTINGS = """
import os, torch, irrun
from torch import backends

def read():
    "Each setting as it is, and as it follows the one above it."
    found = [dict(os.environ), backends.mkldnn.enabled, backends.cudnn.enabled]
    found.append(torch.distributions.Distribution._validate_args)
    own = backends.fp32_precision
    for backends.fp32_precision in ("ieee", "tf32", own):
        leaves = backends.cuda.matmul, backends.cudnn.conv, backends.cudnn.rnn, backends.mkldnn.matmul
        found.append([each.fp32_precision for each in leaves])
    return found

class Branching(torch.nn.Conv1d):
    def forward(self, x):
        return torch.cond(x.sum() > 0, lambda y: y.sin(), lambda y: y.cos(), (super().forward(x),))

for setting in (
    "pass",
    "backends.fp32_precision = 'tf32'",
    "backends.cudnn.fp32_precision = 'ieee'",
    "backends.cudnn.conv.fp32_precision = 'ieee'",
    "torch.set_float32_matmul_precision('high'); backends.cudnn.allow_tf32 = False",
):
    exec(setting)
    before = read()
    irrun.compare(Branching(2, 2, 1), (torch.ones(1, 2, 3),))
    assert read() == before, setting
"""


@pytest.mark.slow
def test_export_leaves_the_settings_of_a_fresh_process():
    subprocess.run([sys.executable, "-c", SETTINGS], check=True)
