"""Every op that the engine runs is declared, and what is declared of it is true of its kernel."""

import importlib

import numpy as np
import pytest
import torch

import irrun
from irrun._dialects.hlo.attributes import TRANSLATIONS
from irrun._dialects.hlo.executor import _HANDLERS
from irrun._dialects.onnx import control
from irrun._dialects.registry import KERNELS
from irrun._dialects.torch_mlir import structure
from irrun._graph import roles
from irrun._graph.model import Node
from irrun._graph.ops import declared, info, info_named


def ops_with_kernels():
    for dialect in ("aten", "onnx", "stablehlo", "linalg", "iree", "tosa", "tflite"):
        importlib.import_module(f"irrun._dialects.{dialect}.kernels")
    return [*KERNELS, *control.OPS, *structure.OPS, *(f"hlo.{opcode}" for opcode in (*TRANSLATIONS, *_HANDLERS))]


def test_every_kernel_has_an_op_info():
    ops = ops_with_kernels()
    assert len(ops) > 1500
    assert [op for op in ops if declared(op) is None] == []


@pytest.mark.parametrize(
    "name, ops",
    [
        ("pow", "aten.pow_.Scalar prims.pow.default onnx.Pow mhlo.power hlo.power chlo.broadcast_power"),
        ("gelu", "aten.gelu.default torch.aten.gelu onnx.Gelu com.microsoft.Gelu tflite.GELU"),
        ("reshape", "aten.view.default aten.view_copy.default onnx.Flatten stablehlo.reshape"),
        ("bitcast", "aten.view.dtype torch.aten.view.dtype onnx.BitCast hlo.bitcast-convert"),
        ("where", "aten.where.self onnx.Where stablehlo.select arith.select"),
        ("maximum", "aten.max.other onnx.Max hlo.maximum"),
        ("amax", "aten.max.dim onnx.ReduceMax"),
        ("while_loop", "higher_order.while_loop torch.prim.Loop onnx.Loop hlo.while scf.while"),
    ],
)
def test_dialects_agree(name, ops):
    assert {info_named(op) for op in ops.split()} == {info_named(ops.split()[0])}
    assert info_named(ops.split()[0]).name == name


@pytest.mark.parametrize(
    "first, second",
    [
        ("aten.exponential.default", "stablehlo.exponential"),
        ("aten.select.int", "stablehlo.select"),
        ("aten.sum.default", "onnx.Sum"),
        ("aten.where.self", "tflite.WHERE"),
        ("aten.add.Tensor", "mylib.add.default"),
    ],
)
def test_a_shared_spelling_does_not_make_two_ops_one(first, second):
    assert info_named(first).name != info_named(second).name


def test_no_trait_is_read_off_a_part_of_a_name():
    assert not info_named("aten.detach.default").solves and not info_named("hlo.conditional").solves
    assert not info_named("chlo.broadcast_power").moves_data
    assert info_named("mylib.fast_softmax.default") == type(info_named("onnx.Add"))("mylib.fast_softmax")


def test_a_custom_call_is_what_its_target_is():
    assert info(Node("stablehlo.custom_call", "x", attrs={"call_target_name": "mhlo.erf"})).saturates
    assert info(Node("hlo.custom-call", "x", attrs={"custom_call_target": "lapack_spotrf_ffi"})).solves
    assert info(Node("hlo.custom-call", "x", attrs={"custom_call_target": "mine"})).name == "custom_call"


def test_an_ops_own_word_leaves_out_its_domain():
    assert roles.kind(Node("com.microsoft.Gelu", "x", opset=1)) == "Gelu"
    assert roles.kind(Node("torch.aten.sum.dim_IntList", "x")) == "sum"


def test_an_op_that_moves_data_makes_no_new_number():
    class Moves(torch.nn.Module):
        def forward(self, x, rows):
            parts = [x.t(), x.flip(0), x.roll(1), x[rows], x.unfold(1, 2, 1), x.repeat(2, 1), x.diagonal(), x.tril()]
            parts += [x.index_copy(0, rows, x[:2]), x.diag_embed(), x.take(rows), x.rot90(), x.masked_select(x > 0)]
            return [*parts, -x, x.abs(), x.clamp(0.123), x.exp(), x.mean(0)]

    x = torch.randn(4, 4, generator=torch.Generator().manual_seed(0))
    trace = irrun.run(Moves(), (x, torch.tensor([2, 0])))
    moving = [node for node in trace.program.nodes if info(node).moves_data]
    assert len(moving) >= 13
    for node in moving:
        assert np.isin(trace[node.outputs[0].name], [0, *x.flatten().numpy()]).all(), node
