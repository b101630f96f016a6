"""An excerpt whose constants were left out."""

import numpy as np
import pytest

import irrun

EXCERPT = """
%int2 = torch.constant.int 2
%0 = torch.prim.ListConstruct %int-1 : (!torch.int) -> !torch.list<int>
%1 = torch.aten.sum.dim_IntList %x, %0, %true_3, %none
  : !torch.vtensor<[2,3],f32>, !torch.list<int>, !torch.bool, !torch.none -> !torch.vtensor<[2,1],f32>
%2 = torch.aten.add.Scalar %1, %float2.500000e-01, %int2
  : !torch.vtensor<[2,1],f32>, !torch.float, !torch.int -> !torch.vtensor<[2,1],f32>
%3 = torch.aten.clamp %2, %float-Inf, %float1.000000e01
  : !torch.vtensor<[2,1],f32>, !torch.float, !torch.float -> !torch.vtensor<[2,1],f32>
"""


def test_constants_are_what_their_names_spell():
    with pytest.warns(UserWarning, match="each is what its name spells"):
        program = irrun.load(EXCERPT, [np.arange(6, dtype="f").reshape(2, 3)])
    assert [value.name for value in program.entry.inputs] == ["%x"]
    assert irrun.run(program).outputs[0].tolist() == [[3.5], [10]]
    assert "%int-1, %true_3, %none, %float2.500000e-01, %float-Inf, %float1.000000e01:" in program.notes[-1]
    assert program.nodes[-1].origin.line == 8
    assert irrun.run(program.to_text(), [np.ones((2, 3), "f")]).outputs[0].tolist() == [[3.5], [3.5]]
