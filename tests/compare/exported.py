"""Small modules, and what real exporters make of them."""

import functools
import io
import warnings

import onnx
import torch
import torch.nn.functional as F
from torch import nn


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv1, self.bn1 = nn.Conv2d(4, 4, 3, padding=1, bias=False), nn.BatchNorm2d(4)
        self.conv2, self.bn2 = nn.Conv2d(4, 4, 3, padding=1, bias=False), nn.BatchNorm2d(4)
        self.relu = nn.ReLU(inplace=True)
        for norm in (self.bn1, self.bn2):
            for tensor in (norm.running_mean, norm.running_var, norm.weight.data, norm.bias.data):
                tensor.uniform_(0.5, 1.5)

    def forward(self, x):
        y = self.relu(self.bn1(self.conv1(x)))
        y = self.bn2(self.conv2(y))
        y += x
        return self.relu(y)


class Cnn(nn.Module):
    def __init__(self):
        super().__init__()
        self.blocks, self.fc = nn.Sequential(Block(), Block()), nn.Linear(4, 3)

    def forward(self, x):
        return self.fc(F.avg_pool2d(self.blocks(x), 2).mean((2, 3)))


class Transformer(nn.Module):
    """As many tokens as a head has features, so that shapes do not tell the keys from their transpose."""

    def __init__(self):
        super().__init__()
        self.qkv = nn.ModuleList(nn.Linear(8, 8) for _ in range(3))
        self.layer = nn.TransformerEncoderLayer(8, 2, 16, activation="gelu", batch_first=True)

    def forward(self, x):
        q, k, v = (linear(x).view(2, 4, 2, 4).transpose(1, 2) for linear in self.qkv)
        return self.layer(F.scaled_dot_product_attention(q, k, v).transpose(1, 2).reshape(2, 4, 8))


class Twice(nn.Module):
    def __init__(self):
        super().__init__()
        self.linear, self.norm = nn.Linear(6, 6), nn.LayerNorm(6)

    def forward(self, x, unused, y):
        a = self.norm(self.linear(x)).tanh()
        b = self.norm(self.linear(y)).tanh()
        p, q = (a * 2 + b * 3).chunk(2, -1)
        for _ in range(2):
            p = torch.sin(p) + q
        return p - q, a


class Writes(nn.Module):
    def forward(self, x):
        z = torch.zeros_like(x)
        z[:, :2] = x[:, 2:].exp()
        y = z.tanh()
        z[0] = y[1]
        return torch.div(y.add(x, alpha=3), 0.3, rounding_mode="floor"), z


class Divisor(nn.Module):
    def forward(self, x):
        return F.avg_pool2d(x.sin(), 2, divisor_override=3).tanh()


_SHAPES = {
    Cnn: [(2, 4, 6, 6)],
    Transformer: [(2, 4, 8)],
    Twice: [(2, 3, 6), (2,), (2, 3, 6)],
    Writes: [(3, 4)],
    Divisor: [(1, 2, 4, 4)],
}


@functools.cache
def made(kind):
    with torch.random.fork_rng():
        torch.manual_seed(0)
        return kind().eval(), tuple(map(torch.randn, _SHAPES[kind]))


@functools.cache
def traced(kind):
    return torch.export.export(*made(kind))


@functools.cache
def _decomposed(module, args):
    return torch.export.export(module, args).run_decompositions()


def export(how, module, args, **options):
    """`how` is an ONNX exporter, `dynamo` or `script`; or torch-mlir's importer: `mlir`, `decomposed` or `bare`."""
    with warnings.catch_warnings(action="ignore"):
        if how == "dynamo":
            return torch.onnx.export(module, args, dynamo=True, verbose=False, **options).model_proto
        if how == "script":
            torch.onnx.export(module, args, file := io.BytesIO(), dynamo=False, **options)
            return onnx.load_from_string(file.getvalue())
        from iree.compiler import ir
        from iree.compiler.extras.fx_importer import FxImporter

        if how == "mlir":
            program = torch.export.export(module, args, **options).run_decompositions({})
        else:
            program = _decomposed(module, args)
        importer = FxImporter(context=ir.Context())
        importer.import_frozen_program(program)
        return importer.module.operation.get_asm(enable_debug_info=how != "bare")


@functools.cache
def _exported(how, kind):
    return export(how, *made(kind))


def exported(how, kind):
    """A file that a test may edit."""
    file = _exported(how, kind)
    return file if isinstance(file, str) else onnx.load_from_string(file.SerializeToString())


def through_iree(model, locations):
    """As `iree-import-onnx` does it."""
    from iree.compiler import ir
    from iree.compiler.extras import onnx_importer

    info = onnx_importer.ModelInfo(onnx.shape_inference.infer_shapes(model, data_prop=True))
    module = info.create_module(context=ir.Context()).operation
    onnx_importer.NodeImporter.define_function(info.main_graph, module).import_all()
    return module.get_asm(enable_debug_info=locations)
