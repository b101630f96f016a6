"""A fault in a backward op is blamed on that op, with the line of the forward op that it differentiates."""

import pytest
import torch
import torch.nn.functional as F
from torch import nn

import irrun
from training import zoo

aten = torch.ops.aten


class Everything(nn.Module):
    """Each line has one kind of layer."""

    def __init__(self):
        super().__init__()
        self.conv, self.batch_norm, self.group_norm = nn.Conv2d(2, 4, 3), nn.BatchNorm2d(4), nn.GroupNorm(2, 4)
        self.table, self.layer_norm, self.head = nn.Embedding(7, 16), nn.LayerNorm(16), nn.Linear(16, 5)

    def forward(self, image, ids, labels):
        h = self.conv(image)
        h = self.batch_norm(h)
        h = F.relu(h)
        h = F.max_pool2d(h, 2)
        h = F.interpolate(h, scale_factor=2, mode="bilinear")
        h = self.group_norm(h)
        h = F.avg_pool2d(h, 2)
        h = h.flatten(2) + self.table(ids)
        h = self.layer_norm(h)
        h = F.gelu(h)[:, None]
        h = F.scaled_dot_product_attention(h, h, h)
        h = h[:, 0, 1:]
        h = h.softmax(1) * h
        h = h.sum(1).tanh()
        return F.cross_entropy(self.head(h), labels)


def made():
    torch.manual_seed(0)
    return Everything(), (zoo.noise(3, 2, 10, 10), torch.arange(12).reshape(3, 4) % 7, torch.tensor([0, 3, 4]))


def changing(position, value):
    return lambda op, *args, **kwargs: op(*args[:position], value, *args[position + 1 :], **kwargs)


def scaling(result, factor):
    def wrong(op, *args, **kwargs):
        right = op(*args, **kwargs)
        if result is None:
            return right * factor
        return [each * factor if index == result else each for index, each in enumerate(right)]

    return wrong


def flipped_weight_gradient(op, *args):
    grad_input, grad_weight, grad_bias = op(*args)
    return grad_input, grad_weight.flip(-1), grad_bias


def last_row_wins(op, grad, indices, rows, *_):
    return grad.new_zeros(rows, grad.shape[-1]).index_put((indices.flatten(),), grad.flatten(0, -2))


# For each op: the fault, and a part of the forward line.
FAULTS = {
    "convolution_backward": (flipped_weight_gradient, "self.conv(image)"),
    "native_batch_norm_backward": (changing(7, False), "self.batch_norm(h)"),
    "threshold_backward": (changing(2, 0.1), "F.relu(h)"),
    "max_pool2d_with_indices_backward": (lambda op, *args: op(*args[:-1], args[-1] // 2 * 2), "F.max_pool2d"),
    "upsample_bilinear2d_backward": (changing(3, True), "F.interpolate"),
    "native_group_norm_backward": (scaling(1, 1.001), "self.group_norm(h)"),
    "avg_pool2d_backward": (lambda op, *args: op(*args[:7], 3), "F.avg_pool2d"),
    "embedding_dense_backward": (last_row_wins, "self.table(ids)"),
    "native_layer_norm_backward": (scaling(0, 1.001), "self.layer_norm(h)"),
    "gelu_backward": (lambda op, *args, **_: op(*args, approximate="tanh"), "F.gelu(h)"),
    "_scaled_dot_product_flash_attention_for_cpu_backward": (scaling(1, 0.99), "scaled_dot_product_attention"),
    "slice_backward": (lambda op, *args: op(*args).roll(-1, 1), "h[:, 0, 1:]"),
    "_softmax_backward_data": (lambda op, grad, output, *_: grad * output, "h.softmax(1)"),
    "tanh_backward": (lambda op, grad, output: grad * (1 - output.abs()), ".tanh()"),
    "_log_softmax_backward_data": (scaling(None, 1.001), "F.cross_entropy"),
    "nll_loss_backward": (lambda op, *args: op(*args[:-1], args[-1] - 1), "F.cross_entropy"),
}


def with_fault(name, wrong):
    def backend(program, example_inputs):
        op = getattr(torch.ops.aten, name).default

        class Faulty(torch.fx.Interpreter):
            def call_function(self, target, args, kwargs):
                return wrong(op, *args, **kwargs) if target is op else target(*args, **kwargs)

        return Faulty(program).run

    return backend


def assert_blames(node, name):
    assert node.op == f"aten.{name}.default"
    assert node.origin.backward and FAULTS[name][1] in node.origin.code
    assert "from the gradient of" in node.describe() and "test_faults.py" in node.describe()


def in_tiers(slow):
    return [pytest.param(name, marks=pytest.mark.slow if name in slow else pytest.mark.full) for name in FAULTS]


@pytest.mark.parametrize("name", in_tiers(list(FAULTS)[:10]))
def test_compare_blames_a_planted_fault_with_its_forward_line(name):
    comparison = irrun.compare(*made(), backend=with_fault(name, FAULTS[name][0]), backward=True)
    assert_blames(comparison.first_mismatch, name)
    assert comparison.table["verdict"].tolist().count("at fault") == 1


@pytest.mark.parametrize("name", in_tiers(["native_batch_norm_backward"]))
def test_the_search_reduces_it_to_that_op(name):
    (culprit,) = irrun.find_culprits(*made(), backend=with_fault(name, FAULTS[name][0]), backward=True)
    assert culprit.confirmed and culprit.outcome.stage == "mismatch"
    (node,) = culprit.nodes
    assert_blames(node, name)


@pytest.mark.slow
def test_a_function_stays_forward_unless_asked():
    model, args = made()
    assert irrun.check(model, args, backend=with_fault("gelu_backward", FAULTS["gelu_backward"][0])).ok
    assert irrun.check(model, args, backend=with_fault("gelu_backward", scaling(None, 1)), backward=True).ok


@pytest.mark.slow
def test_a_fault_in_tiny_gradients_is_seen():
    """The absolute error that an activation may make shrinks with the gradient that it is given."""
    x = zoo.noise(4, 8).requires_grad_()
    backend = with_fault("tanh_backward", scaling(None, 1.01))
    found = irrun.compare(lambda x: x.tanh().sum() * 1e-9, (x,), backend=backend, backward=True)
    assert found.first_mismatch.op == "aten.tanh_backward.default"
