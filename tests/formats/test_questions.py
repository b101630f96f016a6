"""Every format that can be edited answers the same questions, for a program that adds a constant to its input."""

import numpy as np
import pytest
import torch

import irrun
from irrun._graph.program import format_of

X = np.array([1, 2], np.float32)


class Add(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.c = torch.nn.Parameter(torch.tensor([3.0, 4.0]))

    def forward(self, x):
        return x + self.c


SOURCES = {
    "aten": Add(),
    "onnx": """<ir_version: 10, opset_import: ["" : 18]>
g (float[2] x) => (float[2] y) <float[2] c = {3, 4}> { y = Add (x, c) }""",
    "stablehlo": """func.func @f(%x: tensor<2xf32>) -> tensor<2xf32> {
  %c = stablehlo.constant dense<[3.0, 4.0]> : tensor<2xf32>
  %y = stablehlo.add %x, %c : tensor<2xf32>
  return %y : tensor<2xf32>
}""",
    "hlo": """HloModule m
ENTRY e {
  x = f32[2] parameter(0)
  c = f32[2] constant({3, 4})
  ROOT y = f32[2] add(x, c)
}""",
}


@pytest.fixture(scope="module", params=SOURCES)
def program(request):
    return irrun.load(SOURCES[request.param], (X,))


def test_it_is_saved_under_its_suffix(program, tmp_path):
    program.save(path := tmp_path / f"program{format_of(program).suffix}")
    assert irrun.run(path, (X,)).outputs[0].tolist() == [4, 6]


def test_it_reads_back(program):
    again = format_of(program).read_back(program)
    assert again.problems == [] and irrun.run(again, (X,)).outputs[0].tolist() == [4, 6]


def test_it_takes_another_dtype(program):
    (output,) = irrun.run(format_of(program).with_dtype(program, "float32", "float64")).outputs
    assert (output.dtype, output.tolist()) == (np.float64, [4, 6])


def test_its_pieces_make_its_file(program):
    format = format_of(program)
    assert b"".join(format.pieces(program)) == format.for_compiler(program)


@pytest.mark.parametrize("name", ["aten", "stablehlo", "hlo"])
def test_it_locates_its_nodes(name):
    program = irrun.load(SOURCES[name], (X,))
    text, spans, _ = format_of(program).locate(program)
    span = spans[program.nodes[-1]]
    assert "add" in text[span.start : span.stop] and "\n" not in text[span.start : span.stop]
