"""TFLite models, built through LiteRT's schema and checked against its interpreter."""

import random
import struct
import subprocess
import sys

import numpy as np
import pytest

import irrun
from irrun._formats.tflite import reader
from irrun._formats.tflite.reader import read_binary
from irrun._graph.model import ABSENT, Region
from irrun._graph.types import Dim, Quantization
from irrun._runner import environments
from tflite_ir.building import Builder, litert, schema

Interpreter = litert.Interpreter
flexbuffers = pytest.importorskip("flatbuffers.flexbuffers")

MUTANTS = 250
WEIGHT = np.arange(12, dtype=np.float32).reshape(4, 3) / 8


def network():
    """A dense layer, a choice between two branches, and a quantization."""
    b = Builder()
    b.subgraph("main", [0, 3], [5])
    b.tensor("x", [1, 3], shapeSignature=[-1, 3])
    b.tensor("weight", [4, 3], data=WEIGHT.tobytes())
    b.tensor("net/dense/Relu;net/dense/MatMul", [1, 4])
    b.tensor("flag", [1], "BOOL")
    b.tensor("net.Net/torch.nn.modules.container.Sequential_head/net.Choice_my_choice;1", [1, 4])
    b.tensor("y", [1, 4], "INT8", quantization=schema.QuantizationParametersT(scale=[0.5], zeroPoint=[-3]))
    b.op("FULLY_CONNECTED", [0, 1, -1], [2], schema.FullyConnectedOptionsT(schema.ActivationFunctionType.RELU))
    b.op("IF", [3, 2], [4], schema.IfOptionsT(1, 2))
    b.op("QUANTIZE", [4], [5])
    for name, op in (("then", "NEG"), ("else", "ABS")):
        b.subgraph(name, [0], [1])
        b.tensor("x", [1, 4])
        b.tensor("y", [1, 4])
        b.op(op, [0], [1])
    b.model.signatureDefs = [
        schema.SignatureDefT([schema.TensorMapT("x", 0)], [schema.TensorMapT("y", y)], key, index)
        for key, index, y in (("negate", 1, 1), ("serving_default", 0, 5))
    ]
    return b


def oddities():
    """What the converters write less often."""
    b = Builder()
    b.subgraph("main", [], [5])
    scales = schema.QuantizationParametersT(scale=[1, 2, 3], zeroPoint=[0], quantizedDimension=1)
    b.tensor("nibbles", [1, 3], "INT4", data=[0xF7, 0x08], quantization=scales)
    b.tensor("words", [2], "STRING", data=struct.pack("<4i", 2, 16, 18, 21) + b"onoff")
    b.tensor("state", [2], isVariable=True)
    b.tensor("unwritten", [2])
    b.tensor(None, [], "RESOURCE")
    b.tensor("y", [2])
    options = {"rate": 0.5, "sizes": [1, 2], "label": "a"}
    b.op("MyOp", [0, 1, 2, 3], [4], customOptions=list(flexbuffers.Dumps(options)))
    attributes = list(flexbuffers.Dumps({"axis": 1}))
    b.op("STABLEHLO_COMPOSITE", [4], [5], schema.StableHLOCompositeOptionsT("odml.thing", 1, attributes))
    b.op("WHILE", [5], [5], schema.WhileOptionsT(1, 1))
    b.op("Opaque", [], [], customOptions=[1, 2, 3])
    b.subgraph(None, [0], [0])
    b.tensor("y", [2])
    return b


@pytest.fixture
def load(tmp_path):
    def load(data, **options):
        (tmp_path / "model.bin").write_bytes(data if isinstance(data, bytes) else data.bytes())
        return irrun.load(tmp_path / "model.bin", **options)

    return load


def test_it_reads_what_the_interpreter_reads(load):
    interpreter = Interpreter(model_content=network().bytes())
    ops, tensors = interpreter._get_ops_details(), interpreter.get_tensor_details()
    program = load(network())
    assert (program.format, program.entry.name, program.problems) == ("tflite", "serving_default", [])
    assert [(node.name, node.op) for node in program.nodes] == [
        (f"#{o['index']}", f"tflite.{o['op_name']}") for o in ops
    ]
    for node, op in zip(program.nodes, ops, strict=True):
        for value, index in zip(node.inputs + node.outputs, [*op["inputs"], *op["outputs"]], strict=True):
            if index < 0:
                assert value is ABSENT
                continue
            tensor = tensors[index]
            shape = [-1 if isinstance(size, Dim) else size for size in value.type.shape]
            assert (value.name, value.type.dtype, shape) == (
                tensor["name"],
                np.dtype(tensor["dtype"]).name,
                tensor["shape_signature"].tolist(),
            )
    scale, zero_point = tensors[5]["quantization"]
    assert program.entry.outputs[0].type.quantization == Quantization("float32", (scale,), (zero_point,))

    interpreter.allocate_tensors()
    x = np.float32([[8, -8, 8]])
    interpreter.set_tensor(0, x)
    interpreter.set_tensor(3, np.array([True]))
    interpreter.invoke()
    expected = -np.maximum(x @ program.constants["weight"].T, 0) / scale + zero_point
    assert np.array_equal(interpreter.get_tensor(5), expected)


def test_options_regions_and_origins(load):
    dense, choice, _ = (program := load(network())).nodes
    assert dense.attrs["fused_activation_function"] == "RELU" and dense.attrs["keep_num_dims"] is False
    assert choice.attrs == {"then_subgraph_index": Region(0), "else_subgraph_index": Region(1)}
    assert [node.describe() for region in choice.regions for node in region.nodes] == [
        "then/#0 (tflite.NEG)",
        "else/#0 (tflite.ABS)",
    ]
    assert (str(dense.origin), str(choice.origin)) == ("net.dense", "head.my_choice (Choice)")
    names = [value.name for node in program.entry.walk() for value in node.outputs]
    assert len(set(names)) == len(names)


def test_signatures_are_entries(load, tmp_path):
    assert [node.op for node in load(network(), entry="negate").nodes] == ["tflite.NEG"]
    assert [node.op for node in load(network(), entry="else").nodes] == ["tflite.ABS"]
    assert [each.entry.name for each in irrun.load_all(tmp_path / "model.bin")] == ["serving_default", "negate"]


def test_it_is_listed_drawn_and_saved(load, tmp_path):
    program = load(network())
    text = program.to_text()
    assert "  #2 %5: qi8[1, 4]<scale 0.5, zero point -3> = QUANTIZE(%4)  // 'y'" in text
    assert "FULLY_CONNECTED(%0, %1, none)" in text and "then_subgraph_index=subgraph 1" in text and "NEG(%0)" in text
    assert "FULLY_CONNECTED" in program.to_svg()
    program.save(tmp_path / "copy.tflite")
    assert (tmp_path / "copy.tflite").read_bytes() == network().bytes()


def test_oddities(load):
    program = load(oddities())
    custom, composite, loop, opaque = program.nodes
    assert (custom.op, str(custom.outputs[0].type)) == ("tflite.MyOp", "resource")
    assert custom.attrs == {"custom_options": {"rate": 0.5, "sizes": (1, 2), "label": "a"}}
    assert opaque.attrs == {"custom_options": "<3 bytes>"}
    assert (composite.attrs["name"], composite.attrs["composite_attributes"]) == ("odml.thing", {"axis": 1})
    assert loop.regions == composite.regions * 2 and loop.inputs != loop.outputs == program.entry.outputs
    assert program.constants["nibbles"].astype(int).tolist() == [[7, -1, -8]]
    assert custom.inputs[0].type.quantization == Quantization("float32", (1, 2, 3), (0, 0, 0), axis=1)
    assert (program.constants["words"].tolist(), program.constants["state"].tolist()) == (["on", "off"], [0, 0])
    assert len(program.problems) == 1 and "Tensor 3" in program.problems[0]


def test_buffers_past_the_flatbuffer(load):
    b = network()
    b.model.buffers[1] = schema.BufferT(offset=4096, size=WEIGHT.nbytes)
    data = b.bytes().ljust(4096, b"\0") + WEIGHT.tobytes()
    assert np.array_equal(load(data).constants["weight"], Interpreter(model_content=data).get_tensor(1))
    with pytest.raises(irrun.IrrunError, match="a buffer ends at 4,144"):
        load(data[:-1])


def test_a_short_buffer_fails_only_when_read(load):
    b = network()
    b.model.subgraphs[0].tensors[1].shape = [2**30, 2**30]
    program = load(b)
    with pytest.raises(irrun.IrrunError, match=r"weight.*has 48 bytes"):
        program.constants["weight"]


@pytest.mark.parametrize(("callees", "cause"), [([1, 0], "calls itself"), ([*range(1, 400), None], "nest deeper")])
def test_endless_calls_are_refused(load, callees, cause):
    b = Builder()
    for callee in callees:
        b.subgraph("f", [], [])
        b.op("CALL", [], [], None if callee is None else schema.CallOptionsT(callee))
    with pytest.raises(irrun.IrrunError, match=cause):
        load(b)


def test_tables_that_are_shared_without_end_are_refused(load):
    class Shared:
        def __init__(self, table):
            self.table, self.offset = table, None

        def Pack(self, builder):
            self.offset = self.offset or self.table.Pack(builder)
            return self.offset

    b = network()
    b.graph.tensors = [Shared(b.graph.tensors[0])] * 2000
    b.model.subgraphs = [Shared(b.graph)] * 2000
    with pytest.raises(irrun.IrrunError, match="far more than a file of its size"):
        load(b)


def look_at(data):
    """Whether the model loads. Anything but an IrrunError fails the test."""
    try:
        document = read_binary(data, None)
    except irrun.IrrunError:
        return False
    for program in map(document.build, document.functions):
        assert program.to_text() and repr(program)
        for name in program.constants:
            try:
                assert program.constants[name].dtype.name == program.constants.entries[name].type.dtype
            except irrun.IrrunError as error:
                assert name in str(error)
    return True


@pytest.mark.parametrize("build", [network, oddities])
def test_damage_gives_a_program_or_an_irrun_error(build):
    data, rng = build().bytes(), random.Random(0)
    assert not any(look_at(data[:size]) for size in range(0, len(data) - 8, 13))
    loaded = []
    for _ in range(MUTANTS):
        mutant = bytearray(data)
        for _ in range(rng.randint(1, 3)):
            patch = rng.choice((rng.randbytes(1), b"\xff\xff\xff\x7f", b"\xff" * 4, bytes(4)))
            start = rng.randrange(len(data) // len(patch)) * len(patch)
            mutant[start : start + len(patch)] = patch
        loaded.append(look_at(bytes(mutant)))
    assert any(loaded) and not all(loaded)


def test_without_litert_it_says_what_to_install(load, monkeypatch):
    data = network().bytes()
    reader.schema.cache_clear()
    monkeypatch.setitem(sys.modules, "ai_edge_litert.schema_py_generated", None)
    with pytest.raises(irrun.IrrunError, match="pip install ai-edge-litert"):
        load(data)


CONVERT = """
import runpy, sys, litert_torch
case = runpy.run_path(sys.argv[1])
for name in ("make", "make_bare"):
    litert_torch.convert(*case[name]()).export(f"{name}.tflite")
"""


@pytest.mark.full
def test_the_node_that_litert_names_is_the_scatter(cases, tmp_path):
    python = environments.build(sys.executable, ["litert-torch==0.10.0"], ["torch"])
    script = [python, "-c", CONVERT, cases / "founding/fold-litert/case.py"]
    subprocess.run(script, cwd=tmp_path, env=environments.variables(python), check=True, capture_output=True)
    for name, number, module in (("make_bare", 7, ""), ("make", 27, "fold")):
        with pytest.raises(RuntimeError, match=rf"Node number {number} \(STABLEHLO_SCATTER\)"):
            Interpreter(str(tmp_path / f"{name}.tflite")).allocate_tensors()
        program = irrun.load(tmp_path / f"{name}.tflite")
        node = program.nodes[number]
        assert (node.op, node.name, node.origin.module) == ("tflite.STABLEHLO_SCATTER", f"#{number}", module)
        assert [inner.op for inner in node.regions[0].nodes] == ["tflite.ADD"]
        assert "STABLEHLO_SCATTER" in program.to_svg()
