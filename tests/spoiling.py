"""Float models with their real quantizers: spoil one layer, quantize again, and measure on the real runtime."""

import copy
import hashlib
import io
import warnings
from functools import lru_cache, partial

import numpy as np
import onnx
import onnxruntime
import pytest
import torch

import quantizers
from quantizers import Images, Tokens

PT2E = {
    "PT2E": {},
    "PT2E per channel": {"is_per_channel": True},
    "PT2E dynamic": {"is_per_channel": True, "is_dynamic": True},
}
SMALL = [
    *(
        (kind, scheme)
        for kind in (Images, Tokens)
        for scheme in quantizers.SCHEMES
        if (kind, scheme) != (Images, "4-bit")
    ),
    *(
        pytest.param(kind, scheme, marks=pytest.mark.slow if scheme == "PT2E" else pytest.mark.full)
        for kind in (Images, Tokens)
        for scheme in PT2E
    ),
]
PRETRAINED = [
    pytest.param(name, scheme, marks=pytest.mark.slow if (name, scheme) == ("MiniLM", "dynamic") else pytest.mark.full)
    for name in ("MiniLM", "ResNet-50")
    for scheme in (*quantizers.SCHEMES, "PT2E")
]


def snr(actual, exact):
    """In dB, at the worst output."""
    pairs = [(np.asarray(a, np.float64), np.asarray(b, np.float64)) for a, b in zip(actual, exact, strict=True)]
    with np.errstate(divide="ignore"):
        return min(10 * np.log10((b**2).sum() / ((a - b) ** 2).sum()) for a, b in pairs)


def on_onnxruntime(model, feed):
    options = onnxruntime.SessionOptions()
    options.log_severity_level, options.intra_op_num_threads = 3, 1
    options.add_session_config_entry("session.x64quantprecision", "1")  # Without VNNI, 8-bit products would saturate.
    return onnxruntime.InferenceSession(model.SerializeToString(), options).run(None, feed)


def constants(model):
    return {each.name: onnx.numpy_helper.to_array(each) for each in model.graph.initializer}


def _cached(folder, key, make):
    """The ONNX model that `make` gives, which is kept in `folder` if there is one."""
    if folder is None:
        return make()
    path = folder / f"{hashlib.sha256(repr(key).encode()).hexdigest()[:16]}.onnx"
    if not path.exists():
        folder.mkdir(parents=True, exist_ok=True)
        onnx.save(make(), path.with_suffix(".part"), "protobuf")
        path.with_suffix(".part").rename(path)
    return onnx.load(path)


class OnnxCase:
    """`layers` are the nodes that have weights, and that the scheme quantizes. `cache` is a folder for this model."""

    def __init__(self, model, feed, scheme, cache=None, **options):
        self._cache = cache
        self.source, self.args, self.scheme, self._options = model, feed, scheme, options
        self.faults = ("weights", "activations") if scheme.startswith("q") else ("weights",)
        weights = {each.name for each in model.graph.initializer}
        kinds = ("MatMul",) if scheme == "4-bit" else ("MatMul", "Gemm", "Conv")
        self._nodes = {n.name: n for n in model.graph.node if n.op_type in kinds and n.input[1] in weights}
        self.layers = list(self._nodes)

    def quantized(self, keep=()):
        skipping = {"node_block_list" if self.scheme == "float16" else "nodes_to_exclude": list(keep)}
        options = self._options | skipping
        convert = partial(quantizers.converted, self.source, self.scheme, [self.args], **options)
        return _cached(self._cache, (self.scheme, options), convert)

    def tensors(self, layer, fault):
        """The layer's weights, or its result before and after any activation."""
        node = self._nodes[layer]
        if fault == "weights":
            return [node.input[1]]
        activations = [each for each in self.source.graph.node if each.op_type in ("Relu", "Clip")]
        return [node.output[0], *(each.output[0] for each in activations if each.input[0] == node.output[0])]

    def spoiled(self, quantized, layer, fault, factor):
        """With the scale of the layer's weights, or that of its result, multiplied by `factor`."""
        tensors, names = self.tensors(layer, fault), [each.name for each in quantized.graph.initializer]
        if fault == "activations":
            name = next(f"{value}_scale" for value in tensors if f"{value}_scale" in names)
        elif self.scheme == "float16":
            name = tensors[0]
        else:
            name = next(each for each in names if each.startswith(f"{tensors[0]}_") and "scale" in each)
        return quantizers.with_constant(quantized, name, lambda scale: scale * factor)

    def snr(self, quantized):
        return snr(on_onnxruntime(quantized, self.args), on_onnxruntime(self.source, self.args))


class TorchCase:
    def __init__(self, module, args, **config):
        self.source, self.args, self.scheme, self._config = module, args, "PT2E", config
        self.faults = ("weights",) if config.get("is_dynamic") else ("weights", "activations")
        kinds = (torch.ops.aten.linear.default, *[torch.ops.aten.conv2d.default] * (not config.get("is_dynamic")))
        self.layers = [node.name for node in torch.export.export(module, args).graph.nodes if node.target in kinds]

    def quantized(self, keep=()):
        return quantizers.pt2e(self.source, *self.args, skip=keep, **self._config)

    def spoiled(self, quantized, layer, fault, factor):
        index = [node.name for node in quantized.graph.nodes].index(layer)
        quantized = copy.deepcopy(quantized)
        node = list(quantized.graph.nodes)[index]
        if fault == "weights":
            scaled = [node.args[1]]
        else:
            while "quantize" not in str(node.target):
                (node,) = node.users
            scaled = [node, *node.users]
        for each in scaled:
            if isinstance(scale := each.args[1], float):
                each.update_arg(1, scale * factor)
            else:
                getattr(quantized, scale.target).mul_(factor)
        quantized.recompile()
        return quantized

    def snr(self, quantized):
        with torch.no_grad():
            return snr([quantized(*self.args)], [self.source(*self.args)])


@lru_cache
def small(kind, scheme):
    """The case, and its quantized form."""
    module, x, _ = quantizers.built(kind)
    if scheme in PT2E:
        case = TorchCase(module, (x,), **PT2E[scheme])
    else:
        case = OnnxCase(traced(module, x), {"x": x.numpy()}, scheme)
    return case, case.quantized()


def keep(case, ranking, target):
    """The names to keep, and a function that quantizes again without those, by the converter that it asks for."""
    with warnings.catch_warnings(record=True, action="always") as caught:
        kept = ranking.keep(snr=target)
    if any("removes the casts" in str(each.message) for each in caught):
        return kept, partial(quantizers.in_float16_with_fewer_casts, case.source, kept)
    return kept, partial(case.quantized, kept)


class _FirstOutput(torch.nn.Module):
    def __init__(self, model):
        super().__init__()
        self.model = model

    def forward(self, x):
        return self.model(x)[0]


def pretrained_case(name, scheme, cache=None):
    """MiniLM or ResNet-50, in one of `quantizers.SCHEMES` or in "PT2E". `cache` is a folder for their ONNX files."""
    return {"MiniLM": _minilm, "ResNet-50": _resnet}[name](scheme, cache and cache / name)


def _minilm(scheme, cache):
    import transformers
    from huggingface_hub import hf_hub_download

    import pretrained

    repository = "sentence-transformers/all-MiniLM-L6-v2"
    tokens = transformers.AutoTokenizer.from_pretrained(repository)(pretrained.SENTENCES[0], return_tensors="np")
    if scheme == "PT2E":
        module = _FirstOutput(transformers.AutoModel.from_pretrained(repository)).eval()
        return TorchCase(module, (torch.from_numpy(tokens["input_ids"]),), is_per_channel=True)
    model = onnx.load(hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"))
    if scheme == "qdq per channel":
        model = onnx.version_converter.convert_version(model, 13)  # The first in which a scale may be a vector.
    return OnnxCase(model, dict(tokens), scheme, cache)


def _resnet(scheme, cache):
    import pretrained

    model, kwargs = pretrained.resnet()
    module, x = _FirstOutput(model).eval(), kwargs["pixel_values"]
    if scheme == "PT2E":
        return TorchCase(module, (x,), is_per_channel=True)
    if scheme == "4-bit":  # That quantizer takes only MatMul, which a linear layer becomes on an input of rank 3.
        flatten, linear = model.classifier
        model.classifier = torch.nn.Sequential(flatten, torch.nn.Unflatten(1, (1, -1)), linear)
    return OnnxCase(_cached(cache, scheme == "4-bit", partial(traced, module, x)), {"x": x.numpy()}, scheme, cache)


def traced(module, x):
    """By the TorchScript exporter, which is the quicker."""
    file = io.BytesIO()
    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(module, (x,), file, dynamo=False, input_names=["x"], opset_version=17)
    return onnx.load_from_string(file.getvalue())
