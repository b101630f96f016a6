"""The collected pastes and logs, with the results that their notes give."""

import numpy as np
import pytest

import irrun


@pytest.mark.parametrize(
    ("name", "entry", "given", "expected"),
    [
        ("pass-dump.mlir", None, [1, 2, 3, 4], [2, 8, 18, 32]),
        ("pass-dump.mlir", 0, [1, 2, 3, 4], [2, 8, 18, 32]),
        ("diagnostic-in-fence.md", None, [[4, 2], [2, 5]], [[2, 0], [1, 2]]),
        ("old-attribute-syntax.mlir", None, [[1, 2, 3], [4, 5, 6]], [[1, 4], [2, 5], [3, 6]]),
        ("optimized-fusion.hlo", None, [[1, 2, 3], [4, 5, 6]], [14, 77]),
    ],
)
def test_values(cases, name, entry, given, expected):
    assert irrun.run(cases / "pasted" / name, np.float32(given), entry=entry).outputs[0].tolist() == expected


def test_the_sections_of_a_dump_are_offered(cases):
    assert [each.entry.name for each in irrun.load_all(cases / "pasted/pass-dump.mlir")] == ["main", "square", "main"]


@pytest.mark.parametrize(
    ("name", "constant"), [("elided-resource.mlir", "%cst"), ("elided-constant.hlo", "constant.2")]
)
def test_elided_constants_are_missing(cases, name, constant):
    with pytest.warns(UserWarning, match="made-up"):
        assert irrun.run(cases / "pasted" / name).missing == [constant]


def test_truncated_text(cases):
    with pytest.warns(UserWarning, match="ends inside line 6"):
        assert [node.name for node in irrun.load(cases / "pasted/truncated.mlir").nodes[:3]] == ["%cst", "%0", "%1"]


def test_an_excerpt(cases):
    with pytest.warns(UserWarning, match="excerpt"):
        program = irrun.load(cases / "pasted/excerpt-no-function.mlir")
    assert {value.name: value.type.shape for value in program.entry.inputs} == {"%409": (3, 6), "%388#1": (3, 3)}
    assert program.missing == ["%cst_7"]


@pytest.mark.parametrize(
    ("name", "op"), [("decompose", "torch.aten.slice.Tensor"), ("input-conversion", "hal.tensor.import")]
)
def test_truncated_logs_draw(cases, name, op):
    with pytest.warns(UserWarning, match="cut short"):
        program = irrun.load(cases / f"founding/squeeze-return-type/{name}-failed.log")
    assert "Failed" in program.title
    assert op in {node.op for node in program.nodes}
    assert op.rpartition(".")[2] in program.to_svg()
