"""Small models, and their conversions by the real quantizers of ONNX Runtime and torchao."""

import copy
import logging
import tempfile
import warnings
from pathlib import Path

import numpy as np
import onnx
import torch
from onnx import numpy_helper

SCHEMES = ("dynamic", "qdq", "qdq per channel", "qoperator", "4-bit", "float16")


class Images(torch.nn.Module):
    shape = (2, 3, 12, 12)

    def __init__(self):
        super().__init__()
        self.stem, self.inner, self.outer = (torch.nn.Conv2d(size, 8, 3, padding=1) for size in (3, 8, 8))
        self.hidden, self.head = torch.nn.Linear(8, 32), torch.nn.Linear(32, 10)

    def forward(self, x):
        x = torch.nn.functional.max_pool2d(self.stem(x).relu(), 2)
        x = (x + self.outer(self.inner(x).relu())).relu()
        x = torch.nn.functional.adaptive_avg_pool2d(x, 1).flatten(1)
        return self.head(self.hidden(x).relu())


class Tokens(torch.nn.Module):
    shape = (2, 12, 32)

    def __init__(self):
        super().__init__()
        self.query, self.key, self.value, self.up, self.down = (torch.nn.Linear(32, 32) for _ in range(5))
        self.norm = torch.nn.LayerNorm(32)

    def forward(self, x):
        weights = (self.query(x) @ self.key(x).transpose(1, 2) * 0.3).softmax(-1)
        x = self.norm(x + weights @ self.value(x))
        return x + self.down(torch.nn.functional.gelu(self.up(x)))


def built(kind, seed=0):
    """The module, an input to calibrate on, and another."""
    with torch.random.fork_rng():
        torch.manual_seed(seed)
        return kind().eval(), torch.randn(kind.shape), torch.randn(kind.shape)


def exported(module, *args, **options):
    with warnings.catch_warnings(action="ignore"):
        return torch.onnx.export(module, args, verbose=False, **options).model_proto


class _Samples:
    def __init__(self, feeds):
        self._feeds = iter(feeds)

    def get_next(self):
        return next(self._feeds, None)


def converted(model, scheme, feeds, **options):
    """An ONNX model after one of the `SCHEMES`. `feeds` are the inputs to calibrate on."""
    from onnxruntime import quantization
    from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer
    from onnxruntime.transformers.float16 import convert_float_to_float16

    model = copy.deepcopy(model)
    if scheme == "float16":
        with warnings.catch_warnings(action="ignore"):
            return convert_float_to_float16(model, keep_io_types=True, **options)
    logging.disable(logging.WARNING)
    try:
        if scheme == "4-bit":
            quantizer = MatMulNBitsQuantizer(model, block_size=32, **options)
            quantizer.process()
            return quantizer.model.model
        del model.graph.value_info[:]  # The quantizer transposes weights, and then trips over their old shapes.
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder) / "quantized.onnx"
            if scheme == "dynamic":
                quantization.quantize_dynamic(model, path, **options)
            elif scheme == "qoperator":
                options = {"activation_type": quantization.QuantType.QUInt8, **options}
                form = quantization.QuantFormat.QOperator
                quantization.quantize_static(model, path, _Samples(feeds), quant_format=form, **options)
            else:
                quantization.quantize_static(model, path, _Samples(feeds), per_channel="channel" in scheme, **options)
            return onnx.load(path)
    finally:
        logging.disable(logging.NOTSET)


def in_float16_with_fewer_casts(model, blocked):
    """By the converter that leaves no casts between two blocked nodes."""
    from onnxruntime.transformers.onnx_model import OnnxModel

    holder = OnnxModel(copy.deepcopy(model))
    holder.convert_float_to_float16(use_symbolic_shape_infer=False, node_block_list=blocked)
    holder.topological_sort()
    return holder.model


def with_constant(model, name, change):
    """A copy of an ONNX model in which `change` has been applied to one initializer."""
    model = copy.deepcopy(model)
    (tensor,) = (each for each in model.graph.initializer if each.name == name)
    old = numpy_helper.to_array(tensor)
    tensor.CopyFrom(numpy_helper.from_array(np.asarray(change(old)).astype(old.dtype), name))
    return model


def pt2e(module, *args, skip=(), **config):
    """The module after PyTorch's export-based quantization, calibrated on `args`. `skip` names nodes to leave alone."""
    with warnings.catch_warnings(action="ignore"):
        from torchao.quantization.pt2e.quantize_pt2e import convert_pt2e, prepare_pt2e
        from torchao.testing.pt2e._xnnpack_quantizer import XNNPACKQuantizer, get_symmetric_quantization_config

        class Skipping(XNNPACKQuantizer):
            def _annotate_all_static_patterns(self, model, config, filter_fn=None):
                return super()._annotate_all_static_patterns(model, config, lambda node: node.name not in skip)

            def _annotate_all_dynamic_patterns(self, model, config, filter_fn=None):
                return super()._annotate_all_dynamic_patterns(model, config, lambda node: node.name not in skip)

        quantizer = Skipping().set_global(get_symmetric_quantization_config(**config))
        prepared = prepare_pt2e(torch.export.export(copy.deepcopy(module), args).module(), quantizer)
        prepared(*args)
        return convert_pt2e(prepared)
