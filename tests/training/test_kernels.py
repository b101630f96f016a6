"""The engine's kernels for a backward pass and an optimizer's step, against eager PyTorch."""

import numpy as np
import pytest
import torch

import irrun
from engine.differential import awkward, disagreements
from irrun._formats.aten.recording import from_calls
from irrun._graph.ops import declared
from irrun._guest.gradients import backward
from irrun._guest.modules import as_module
from training import layers, zoo

aten = torch.ops.aten


def outputs_by_kernels(program):
    trace = irrun.run(program)
    frame = trace.to_frame()
    assert not set(frame["op"][frame["how"] != "kernel"])
    assert all(declared(op) for op in frame["op"])
    return trace.outputs


def assert_close(actual, expected, rtol):
    assert len(actual) == len(expected)
    largest = max(float(each.detach().abs().max()) for each in expected)
    for got, want in zip(actual, expected, strict=True):
        np.testing.assert_allclose(got, want.detach().numpy(), rtol=rtol, atol=rtol * largest)


@pytest.mark.parametrize("name", layers.LAYERS)
def test_the_gradient_of_a_layer(name):
    function, *shapes = layers.LAYERS[name]
    args = tuple(zoo.noise(*shape, seed=seed).requires_grad_() for seed, shape in enumerate(shapes))
    outputs = outputs_by_kernels(irrun.load(function, args, backward=True))
    backward([result := function(*args)])
    assert_close(outputs, [result, *(each.grad for each in args if each.grad is not None)], 1e-5)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float64])
def test_layers_in_other_dtypes_match_op_by_op(dtype):
    names = ["conv2d grouped", "max_pool2d", "layer_norm", "group_norm", "embedding", "attention masked", "softmax"]
    names += ["mse_loss", "bilinear", "nearest2d", "reflection_pad", "gelu", "silu", "tanh", "relu6", "weight_norm"]
    for name in names:
        function, *shapes = layers.LAYERS[name]
        args = tuple(zoo.noise(*shape, seed=seed).to(dtype).requires_grad_() for seed, shape in enumerate(shapes))
        irrun.compare(function, args, backward=True).assert_ok()


@pytest.mark.slow
@pytest.mark.parametrize("autocast", [False, True])
@pytest.mark.parametrize("name", zoo.MODELS)
def test_a_training_step_of_a_real_model(name, autocast):
    model, kwargs = zoo.made(name, dropout=0.1 * autocast)
    with torch.autocast("cpu", enabled=autocast):
        program = irrun.load(model, kwargs=kwargs, backward=True)
    outputs = outputs_by_kernels(program)
    irrun.compare(program).assert_ok()
    if not autocast:
        result = model(**kwargs)
        (result if name == "lstm" else result.loss).backward()
        gradients = [each.grad for each in model.parameters()]
        assert_close(outputs[-len(gradients) :], gradients, 1e-2 if name == "mobilenet" else 1e-4)


GRADIENTS = {
    "threshold": lambda g, x: aten.threshold_backward(g, x, 0.5),
    "hardtanh": lambda g, x: aten.hardtanh_backward(g, x.nan_to_num(), -1, 2),
    "shrink": lambda g, x: aten.softshrink_backward(g, x.nan_to_num(), 0.5),
    "leaky_relu": lambda g, x: aten.leaky_relu_backward(g, x, 0.1, False),
    "elu": lambda g, x: aten.elu_backward(g, 1.5, 2, 0.5, True, x.nan_to_num()),
    "sigmoid": aten.sigmoid_backward,
    "tanh": aten.tanh_backward,
    "logit": lambda g, x: aten.logit_backward(g, x.nan_to_num(), 0.2),
    "hardsigmoid": aten.hardsigmoid_backward,
    "hardswish": lambda g, x: aten.hardswish_backward(g, x.nan_to_num()),
    "softplus": lambda g, x: aten.softplus_backward(g, x, 1, 5),
    "dropout": lambda g, x: aten.native_dropout_backward(g, x > 0, 2),
    "huber": lambda g, x: aten.huber_loss_backward(g, x, x * 0.5, 0, 1),
}


def test_gradients_at_corners_and_of_nan():
    """Torch's scalar and vector loops differ among themselves on a NaN operand of those that get none here."""
    values = awkward(torch.float32)
    assert not disagreements(GRADIENTS, *(each.contiguous() for each in torch.meshgrid(values, values, indexing="ij")))


FUSED = ("SGD", "Adam", "AdamW", "Adagrad")


@pytest.mark.parametrize(
    ("name", "way"), [*((name, "foreach") for name in layers.OPTIMIZERS), *((name, "fused") for name in FUSED)]
)
def test_the_steps_of_an_optimizer(name, way):
    weights = [zoo.noise(3, 4).requires_grad_(), zoo.noise(4, seed=1).requires_grad_()]
    optimizer = getattr(torch.optim, name)(weights, lr=0.1, **layers.OPTIMIZERS[name], **{way: True})

    def step(x):
        optimizer.zero_grad()
        (x @ weights[0] + weights[1]).sin().sum().backward()
        torch.nn.utils.clip_grad_norm_(weights, 1.0, foreach=True)
        optimizer.step()
        return [each.detach().clone() for each in weights]

    batches = [zoo.noise(2, 3, seed=seed) for seed in range(3)]
    program = from_calls(as_module(step), [((x,), {}) for x in batches], backward=False)
    assert_close(outputs_by_kernels(program), [each for x in batches for each in step(x)], 1e-5)
    irrun.compare(program).assert_ok()
