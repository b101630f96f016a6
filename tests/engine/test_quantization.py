"""The `quantized_decomposed` kernels against torch's own implementations."""

import numpy as np
import pytest
import torch
import torch.ao.quantization.fx._decomposed  # It defines the ops.

import irrun
from engine.differential import disagreements
from quantizers import Tokens, built, pt2e

ops = torch.ops.quantized_decomposed


def there_and_back(name, x, *arguments, last=()):
    integers = getattr(ops, f"quantize_{name}")(x, *arguments)
    return integers, getattr(ops, f"dequantize_{name}")(integers, *arguments, *last)


@pytest.mark.parametrize(
    ("dtype", "low", "high"), [(torch.int8, -127, 127), (torch.uint8, 0, 255), (torch.int16, -8, 7)]
)
def test_kernels_agree_with_torch(dtype, low, high):
    generator = torch.Generator().manual_seed(high)
    x = torch.randn(4, 6, generator=generator) * 3
    x[0, :4] = torch.tensor([0.25, 0.75, -0.25, 1e4])
    scales, zeros = torch.rand(12, generator=generator) / 10 + 0.01, torch.randint(1, 6, (12,), generator=generator)
    limits = low, high, dtype

    def chosen(choose, x):
        parameters = choose(x, low, high, 1e-6, dtype)
        integers = ops.quantize_per_tensor.tensor(x, *parameters, *limits)
        return *parameters, integers, ops.dequantize_per_tensor.tensor(integers, *parameters, *limits)

    def by_token(x):
        parameters = ops.choose_qparams_per_token_asymmetric(x, torch.int8)
        return *parameters, *there_and_back("per_token", x, *parameters, -128, 127, torch.int8, last=[torch.float32])

    calls = {
        "ties": lambda x, s, z: there_and_back("per_tensor", x, 0.5, 3, *limits),
        "half": lambda x, s, z: there_and_back("per_tensor", x.half(), 0.07, 1, *limits),
        "rows": lambda x, s, z: there_and_back("per_channel", x, s[:4].double(), z[:4], 0, *limits),
        "columns": lambda x, s, z: there_and_back("per_channel", x, s[:6], z[:6], 1, *limits),
        "groups": lambda x, s, z: there_and_back(
            "per_channel_group", x, s.reshape(4, 3), z.reshape(4, 3), *limits, 2, last=[torch.float32]
        ),
        "chosen": lambda x, s, z: chosen(ops.choose_qparams.tensor, x[1:]),
        "chosen symmetric": lambda x, s, z: chosen(ops.choose_qparams_symmetric.tensor, x[1:]),
        "tokens": lambda x, s, z: by_token(x),
        "fake": lambda x, s, z: ops.fake_quant_per_channel(x, s[:6], z[:6].int(), 1, low, high),
        "cast": lambda x, s, z: ops.convert_element_type.no_fuse(x, torch.float16),
    }
    for call in calls.values():  # One that torch refused would be left out.
        call(x, scales, zeros)
    assert not disagreements(calls, x, scales, zeros)


@pytest.mark.parametrize("config", [{}, {"is_per_channel": True, "is_dynamic": True}])
def test_a_converted_module_runs_on_kernels(config):
    pytest.importorskip("torchao")
    module, x, _ = built(Tokens)
    quantized = pt2e(module, x, **config)
    trace = irrun.run(quantized, (x,))
    assert any(step.op.startswith("quantized_decomposed") for step in trace._steps)
    assert not any(step.delegated for step in trace._steps)
    np.testing.assert_allclose(trace.outputs[0], quantized(x).detach(), atol=1e-5)
