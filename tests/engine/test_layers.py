"""Norms, attention, dropout, recurrent layers, embedding bags and losses."""

import copy
from functools import partial

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch import nn

import irrun
from engine.differential import arrays, difference, run
from engine.layers import WIDE, assert_agrees, aten, table

IMAGES, CHANNELS, VARIANCE = (3, 4, 2, 5), (4,), torch.tensor([0.5, 1.0, 2.0, 0.25])
NORM = IMAGES, CHANNELS, CHANNELS, CHANNELS, VARIANCE
EXTREMES = torch.tensor([[1e4, 0, -1e4], [-torch.inf] * 3, [torch.inf, 0, 1], [torch.nan, 0, 1], [-torch.inf, 0, 1]])
HEADS = (2, 4, 3, 8), (2, 4, 5, 8), (2, 4, 5, 8)
MASK = torch.tensor([[1, 0, 1, 1, 0], [0, 0, 0, 0, 0], [1, 1, 1, 1, 1]], dtype=torch.bool)
ADDITIVE = torch.where(MASK, torch.arange(5.0), -torch.inf)
CLASSES = torch.tensor([[0, 3], [-100, 2], [1, 1]])
PROBABILITIES = torch.tensor([0.0, 0.25, 0.5, 1.0])
attend = F.scaled_dot_product_attention


@table({
    "batch norm": (lambda x, w, b, m, v: F.batch_norm(x, m, v, w, b), *NORM),
    "batch norm updates statistics": (lambda x, w, b, m, v: F.batch_norm(x, m, v, w, b, True, 0.3), *NORM),
    "batch norm without statistics": (lambda x: F.batch_norm(x, None, None, training=True), (5, 3)),
    "native batch norm": (lambda *args: aten.native_batch_norm(*args, True, 0.3, 1e-3), *NORM),
    "no training": (lambda *args: aten._native_batch_norm_legit_no_training(*args, 0.3, 1e-3), *NORM),
    "no update": (lambda *args: aten._batch_norm_no_update(*args, 0.3, 1e-3), *NORM),
    "instance norm updates statistics": (lambda x, w, b, m, v: F.instance_norm(x, m, v, w, b, True, 0.3), *NORM),
    "instance norm with statistics": (lambda x, w, b, m, v: F.instance_norm(x, m, v, w, b, False), *NORM),
    "layer norm": (lambda x, w, b: F.layer_norm(x, (2, 5), w, b), IMAGES, (2, 5), (2, 5)),
    "native layer norm": (lambda x: aten.native_layer_norm(x, [5], None, None, 0.1), IMAGES),
    "group norm": (lambda x, w, b: F.group_norm(x, 2, w, b), *NORM[:3]),
    "rms norm": (lambda x, w: F.rms_norm(x, (5,), w, 0.1), IMAGES, (5,)),
    "the default epsilon of rms norm": (lambda x: F.rms_norm(x, (2,)), torch.tensor([1e-4, 3e-4])),
    "weight norm": (torch._weight_norm, IMAGES, (3, 1, 1, 1)),
    "softmax": (lambda x: (x.softmax(1), x.log_softmax(0)), IMAGES),
    "softmax of extremes": (lambda x: (x.softmax(1), x.log_softmax(1), aten._safe_softmax(x, 1)), EXTREMES),
    "softmax of a scalar": (lambda x: x.softmax(0), ()),
    "softmax in another dtype": (lambda x: (x.softmax(1, torch.float64), x.softmax(1, torch.float16)), (2, 3)),
    "attention": (attend, *HEADS),
    "causal attention with more keys": (partial(attend, is_causal=True, scale=0.7), *HEADS),
    "attention with a row masked": (attend, *HEADS, MASK),
    "attention with an additive mask": (attend, *HEADS, ADDITIVE),
    "grouped-query attention": (partial(attend, enable_gqa=True), (2, 6, 3, 8), (2, 2, 5, 8), (2, 3, 5, 4)),
    "flash attention": (
        lambda *args: aten._scaled_dot_product_flash_attention_for_cpu(*args[:3], attn_mask=args[3]), *HEADS, ADDITIVE
    ),
    "lstm cell": (lambda x, h, c, *w: torch.lstm_cell(x, (h, c), *w), (2, 3), (2, 4), (2, 4), (16, 3), (16, 4)),
    "gru cell": (torch.gru_cell, (2, 3), (2, 4), (12, 3), (12, 4), (12,), (12,)),
})  # fmt: skip
def test_layers(row):
    assert_agrees(*row)


def layer_norm_backward(gradient, x, weight, bias):
    _, mean, rstd = aten.native_layer_norm(x, [2, 5], weight, bias, 1e-5)
    return aten.native_layer_norm_backward(gradient, x, [2, 5], mean, rstd, weight, bias, [True] * 3)


def group_norm_backward(gradient, x, weight):
    _, mean, rstd = aten.native_group_norm(x, weight, None, 3, 4, 10, 2, 1e-5)
    return aten.native_group_norm_backward(gradient, x, mean, rstd, weight, 3, 4, 10, 2, [True, True, False])[:2]


@table({
    "layer norm backward": (layer_norm_backward, IMAGES, IMAGES, (2, 5), (2, 5)),
    "group norm backward": (group_norm_backward, IMAGES, IMAGES, CHANNELS),
    "softmax backward": (lambda g, y: aten._softmax_backward_data(g, y, 1, y.dtype), IMAGES, IMAGES),
    "log softmax backward": (lambda g, y: aten._log_softmax_backward_data(g, y, 1, y.dtype), IMAGES, IMAGES),
    "functional batch norm": (lambda *args: aten._native_batch_norm_legit_functional(*args, True, 0.3, 1e-3), *NORM),
    "with update": (lambda *args: aten._batch_norm_with_update_functional(*args, 0.3, 1e-3), *NORM),
})  # fmt: skip
def test_training_graphs(row):
    assert_agrees(*row, dtypes=WIDE)


def test_batch_statistics_of_many_rows_stay_accurate():
    x = torch.randn(200_000, 2, generator=torch.Generator().manual_seed(0)) + 100
    [actual] = run(lambda x: F.batch_norm(x, None, None, training=True), x).outputs
    np.testing.assert_allclose(actual, F.batch_norm(x.double(), None, None, training=True), atol=1e-5)


@pytest.mark.parametrize("dropout", [F.dropout, F.dropout2d, F.alpha_dropout, F.feature_alpha_dropout])
def test_dropout_that_is_off_returns_its_operand(dropout):
    assert_agrees(lambda x: dropout(x, 0.5, False).add_(1), IMAGES)


@pytest.mark.parametrize("dropout", [F.dropout, F.dropout2d, F.alpha_dropout, F.feature_alpha_dropout])
def test_dropout_drops_as_eager_does(dropout):
    x = torch.full((100, 100, 1, 2), 3.0)
    [actual], expected = run(lambda x: dropout(x, 0.25, True), x).outputs, dropout(x, 0.25, True).numpy()
    np.testing.assert_allclose(np.unique(actual), np.unique(expected), rtol=1e-6)
    assert (actual == actual.min()).mean() == pytest.approx(0.25, abs=0.02)
    assert (actual[..., 0] == actual[..., 1]).all() == (expected[..., 0] == expected[..., 1]).all()


def test_native_dropout_returns_its_mask():
    result, mask = run(lambda x: torch.native_dropout(x, 0.5, True), torch.ones(100)).outputs
    assert 0 < mask.sum() < 100
    np.testing.assert_array_equal(result, 2 * mask)


@table({
    "lstm": partial(nn.LSTM, 3, 4, 2, batch_first=True, bidirectional=True),
    "lstm with a projection": partial(nn.LSTM, 3, 4, 2, bias=False, proj_size=2),
    "gru": partial(nn.GRU, 3, 4, 2, bidirectional=True, dropout=0.5),
    "tanh": partial(nn.RNN, 3, 4, bias=False),
    "relu": partial(nn.RNN, 3, 4, 2, "relu", batch_first=True),
    "encoder layer": partial(nn.TransformerEncoderLayer, 3, 1, 8),
})  # fmt: skip
@pytest.mark.filterwarnings("ignore:.*_flat_weights", "ignore:LSTM with projections")
def test_sequence_modules(row):
    torch.manual_seed(0)
    module, x = row().eval(), torch.randn(5, 2, 3)
    expected = arrays(copy.deepcopy(module)(x))
    trace = irrun.run(module, (x,))
    assert difference(trace.outputs, expected) == ""
    assert not trace.to_frame().delegated.any()


@pytest.mark.parametrize("mode", range(3))
@pytest.mark.parametrize("padding", [None, -3])
def test_embedding_bag(mode, padding):
    def bags(weight, indices, offsets, scales):
        return aten.embedding_bag(
            weight, indices, offsets, False, mode, False, None if mode else scales, False, padding
        )

    operands = (6, 2), torch.tensor([1, 2, 3, 3, 5, 0]), torch.tensor([0, 2, 2, 4]), (6,)
    assert_agrees(bags, *operands, dtypes=(*WIDE, torch.float16))


def test_embedding_bag_module_with_a_last_offset():
    module, args = nn.EmbeddingBag(6, 2, include_last_offset=True), (torch.tensor([1, 2, 5]), torch.tensor([0, 2, 3]))
    assert difference(irrun.run(module, args).outputs, arrays(module(*args))) == ""


@table({
    "mse": (F.mse_loss, (3, 4), (3, 4)),
    "smooth l1": (partial(F.smooth_l1_loss, beta=0.7), (3, 4), (3, 4)),
    "huber": (partial(F.huber_loss, delta=0.7), (3, 4), (3, 4)),
    "bce at the ends": (F.binary_cross_entropy, PROBABILITIES, PROBABILITIES.flip(0), VARIANCE),
    "bce with logits": (
        lambda x, y, w, **k: F.binary_cross_entropy_with_logits(x, y, w, pos_weight=w, **k),
        torch.tensor([-200.0, -1, 2, 200]), PROBABILITIES, VARIANCE,
    ),
    "kl": (F.kl_div, (4,), PROBABILITIES),
    "nll": (F.nll_loss, (3, 4, 2), CLASSES, VARIANCE),
    "nll of one sample": (F.nll_loss, (4,), torch.tensor(2), VARIANCE),
    "nll with everything ignored": (F.nll_loss, (2, 4), torch.tensor([-100, -100])),
    "smoothed cross entropy": (partial(F.cross_entropy, label_smoothing=0.2), (3, 4, 2), CLASSES, VARIANCE),
    "cross entropy of probabilities": (partial(F.cross_entropy, label_smoothing=0.2), (3, 4), (3, 4), VARIANCE),
})  # fmt: skip
def test_losses(row):
    loss, *operands = row
    assert_agrees(lambda *args: [loss(*args, reduction=each) for each in ("none", "mean", "sum")], *operands)


def test_a_negative_class_is_an_error_and_not_the_last_class():
    with pytest.raises(irrun.IrrunError, match="target -1 is out of bounds"):
        run(F.cross_entropy, torch.zeros(2, 3), torch.tensor([0, -1]))
