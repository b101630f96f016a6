import ml_dtypes
import numpy as np
import pytest

import irrun
from irrun._graph.types import Dim, Quantization, TensorType, TupleType, UnrankedType
from mlir import oracle
from mlir.samples import LINALG, STABLEHLO, TORCH_ONNX, function


def constant(literal, type):
    text = function(f"%0 = stablehlo.constant {literal} : {type}\nreturn %0 : {type}", f"() -> {type}")
    return irrun.load(text).nodes[0].attrs["value"].array


def test_ops_keep_their_names_and_regions():
    program = irrun.load(STABLEHLO)
    assert program.format == "stablehlo"
    assert [node.name for node in program.nodes] == "%zero %w %0 %1 %c %2 %3 %4 %5 %6".split()  # noqa: SIM905
    loop, reduction = program.nodes[5:7]
    assert [value.name for value in loop.outputs] == ["%2#0", "%2#1"]
    assert [value.name for value in loop.regions[1].captures] == ["%0"]
    assert [node.op for node in reduction.regions[0].nodes] == ["stablehlo.add"]
    names = [value.name for node in program.entry.walk() for value in node.outputs]
    assert len(set(names)) == len(names)
    assert not program.problems and not program.notes


def test_generic_and_custom_syntax_give_the_same_graph():
    generic = oracle.parse(STABLEHLO).get_asm(print_generic_op_form=True)

    def outline(text):
        return [
            (node.op, [value.type for value in node.reads], {k: v for k, v in node.attrs.items() if k != "value"})
            for node in irrun.load(text).entry.walk()
        ]

    for (op, types, attrs), (other_op, other_types, other_attrs) in zip(
        outline(STABLEHLO), outline(generic), strict=True
    ):
        assert (op, types, attrs) == (other_op, other_types, other_attrs)


def test_origins_come_from_locations_or_else_from_the_text():
    nodes = irrun.load(STABLEHLO).nodes
    assert (nodes[2].origin.module, nodes[2].origin.location) == ("encoder.dense", "model.py:7")
    assert nodes[3].origin.line == 7
    assert nodes[3].origin.code.startswith("%1 = call @square")


def test_torch_onnx_ops_are_named_as_onnx_ones():
    program = irrun.load(TORCH_ONNX)
    split = program.nodes[3]
    assert (program.format, split.op, split.opset) == ("torch-mlir", "onnx.Split", 18)
    assert split.attrs == {"axis": -1, "num_outputs": 2}
    assert irrun.run(program, np.float32([[5, 1], [1, 1]])).outputs[0].tolist() == [[7], [-1]]


def test_linalg_loads_with_its_data_flow_and_an_unknown_dialect_refuses_to_run():
    program = irrun.load(LINALG)
    generic, loop = program.nodes[1], program.nodes[-1]
    assert program.format == "mlir"
    assert [value.name for value in generic.inputs] == ["%a", "%empty"]
    assert generic.outputs[0].type == TensorType("float32", (4, 8))
    assert [value.name for value in loop.regions[0].inputs] == ["%i", "%sum"]
    assert [value.name for value in loop.reads] == ["%c0", "%n", "%c1", "%start", "%0", "%c0"]
    assert not program.problems and not program.notes
    assert "linalg.generic" in program.to_svg()
    with pytest.raises(irrun.IrrunError, match=r"no kernel for mine\.generic, mine\.for"):
        irrun.run(LINALG.replace("linalg.", "mine.").replace("scf.", "mine."))


def test_vhlo_loads_as_another_dialect():
    from jaxlib.mlir import passmanager
    from jaxlib.mlir.dialects import stablehlo

    stablehlo.register_stablehlo_passes()

    module = oracle.parse(STABLEHLO.replace("chlo.erf %5 : tensor<3x2xf32> ->", "stablehlo.abs %5 :"))
    passmanager.PassManager.parse("builtin.module(stablehlo-legalize-to-vhlo)", module.context).run(module)
    program = irrun.load(module.get_asm())
    assert program.format == "mlir" and program.to_text() == module.get_asm()
    assert [node.op for node in program.nodes][-2:] == ["vhlo.slice_v1", "vhlo.abs_v1"]


def test_blocks_run_if_their_branches_are_known_and_else_only_load():
    text = function(
        "cf.cond_br %p, ^a(%x : f32), ^b\n^a(%y: f32):\n  return %y : f32\n^b:\n  return %x : f32",
        "(%p: i1, %x: f32) -> f32",
    )
    program = irrun.load(text)
    assert [region.name for region in program.nodes[0].regions] == ["^a", "^b"] and program.to_text() == text
    assert irrun.run(program, (np.bool_(True), np.float32(3))).outputs == [3]
    program = irrun.load(text := text.replace("cf.", "llvm."))
    assert [node.op for node in program.nodes] == ["llvm.cond_br", "builtin.block", "func.return", "builtin.block"]
    assert program.to_text() == text
    with pytest.raises(irrun.IrrunError, match=r"llvm\.cond_br"):
        irrun.run(program)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("tensor<?x3xui4>", TensorType("uint4", (Dim(), 3))),
        ("tensor<0x2xf8E4M3FN>", TensorType("float8_e4m3fn", (0, 2))),
        ("tensor<*xcomplex<f64>>", UnrankedType("complex128")),
        ("tensor<2x?xi1, #stablehlo.bounds<?, 4>>", TensorType("bool", (2, Dim(upper=4)))),
        ("tuple<tensor<i8>, tuple<>>", TupleType((TensorType("int8", ()), TupleType(())))),
        ("!torch.vtensor<[?,2],si64>", TensorType("int64", (Dim(), 2))),
        (
            "tensor<2x!quant.uniform<u8<1:250>:f32:0, {0.5:3, 2.0}>>",
            TensorType("uint8", (2,), quantization=Quantization("float32", (0.5, 2.0), (3, 0), 0, (1, 250))),
        ),
    ],
)
def test_types(text, expected):
    assert irrun.load(function("return", f"(%x: {text})")).entry.inputs[0].type == expected


@pytest.mark.parametrize(
    ("literal", "type", "expected"),
    [
        ("dense<[255, -128]>", "tensor<2xi8>", np.int8([-1, -128])),
        ("dense<18446744073709551615>", "tensor<ui64>", np.uint64(2**64 - 1)),
        ("dense<[-8, 7]>", "tensor<2xi4>", np.array([-8, 7], ml_dtypes.int4)),
        ('dense<"0x0F07">', "tensor<2xi4>", np.array([-1, 7], ml_dtypes.int4)),
        ("dense<[0xFF80, 1.5]>", "tensor<2xbf16>", np.array([-np.inf, 1.5], ml_dtypes.bfloat16)),
        ("dense<(1.0, -0.0)>", "tensor<2xcomplex<f32>>", np.complex64([complex(1, -0.0)] * 2)),
        ('dense<"0x0501">', "tensor<9xi1>", np.bool_([1, 0, 1, 0, 0, 0, 0, 0, 1])),
        ('dense<"0x010001">', "tensor<3xi1>", np.bool_([1, 0, 1])),
        ('dense<"0x0000803F">', "tensor<3xf32>", np.ones(3, np.float32)),
        ("dense<>", "tensor<0x3xf32>", np.ones((0, 3), np.float32)),
        ("sparse<[[0, 1], [1, 0]], [5, 6]>", "tensor<2x2xi32>", np.int32([[0, 5], [6, 0]])),
    ],
)
def test_constants(literal, type, expected):
    array = constant(literal, type)
    assert (array.dtype, array.shape, array.tobytes()) == (expected.dtype, expected.shape, expected.tobytes())


@pytest.mark.parametrize(
    ("literal", "cause"),
    [
        ("dense<[[1, 2, 3], [4, 5, 6]]>", "not nested as its shape says"),
        ("dense<[1, 2]>", "2 element"),
        ("dense<300>", "out of range"),
        ('dense<"0x0102">', "2 element"),
    ],
)
def test_a_constant_that_does_not_fit_its_type_is_an_error_at_its_place(literal, cause):
    with pytest.raises(irrun.IrrunError, match=f"<text>:2:25: .*{cause}"):
        constant(literal, "tensor<3x2xi8>")


@pytest.mark.parametrize(
    ("line", "column", "cause"),
    [
        ("%0 = stablehlo.add %x %x : tensor<2xf32>", 23, "expected ':'"),
        ("%0 = stablehlo.add %x, %x : tensr<2xf32>", 29, "expected a type"),
        ("%0 = stablehlo.reverse %x, dim = [0] : tensor<2xf32>", 28, "'dims ='"),
        ('%0 = "stablehlo.abs"(%x : (tensor<2xf32>) -> tensor<2xf32>', 25, "expected ',' or"),
    ],
)
def test_a_syntax_error_has_line_column_and_caret(line, column, cause):
    with pytest.raises(irrun.IrrunError) as raised:
        irrun.load(function(f"{line}\nreturn %0 : tensor<2xf32>"))
    head, quoted, caret = str(raised.value).splitlines()
    assert head.startswith(f"<text>:2:{column}: ") and cause in head
    assert (quoted, caret) == (line, " " * (column - 1) + "^")


@pytest.mark.parametrize(
    ("line", "problem"),
    [
        ("%0 = stablehlo.convert %x : (tensor<2xf32>) -> tensor<2xf16>", "the signature of @main has tensor<2xf32>"),
        ("%0 = stablehlo.abs %x : tensor<2xi32>", "takes %x as tensor<2xi32>, but that is tensor<2xf32>"),
        ("%0 = stablehlo.reshape %x : (tensor<2xf32>) -> tensor<3xf32>", "2 element(s) into 3"),
        ("%0 = stablehlo.slice %x [1:3] : (tensor<2xf32>) -> tensor<2xf32>", "does not lie within"),
        ("%0 = call @gone(%x) : (tensor<2xf32>) -> tensor<2xf32>", "@gone, which the text does not have"),
        ("%0 = stablehlo.add %x, %0 : tensor<2xf32>", "Nothing defines %0 before this use"),
    ],
)
def test_what_fails_verification_loads_with_the_problem_on_its_node(line, problem):
    type = line.rpartition(" ")[2]
    text = function(f"{line}\nreturn %0 : {type}")
    with pytest.raises(Exception, match="Unable to parse"):
        oracle.parse(text)
    assert any(problem in each for each in irrun.load(text).nodes[0].problems)


def test_a_run_checks_each_result_against_its_declared_type():
    text = function("%0 = stablehlo.slice %x [0:1] : (tensor<2xf32>) -> tensor<2xf32>\nreturn %0 : tensor<2xf32>")
    with pytest.raises(irrun.IrrunError, match=r"(?s)%0 \(stablehlo.slice\).*f32\[1\].*f32\[2\]"):
        irrun.run(text)


def test_a_number_at_the_cut_is_not_trusted():
    text = "func.func @f() -> !torch.int {\n  %a = torch.constant.int 7\n  %b = torch.constant.int 12"
    with pytest.warns(UserWarning, match="ends inside line 3; %a is complete"):
        assert [node.name for node in irrun.load(text).nodes] == ["%a"]


def test_a_huge_constant_costs_nothing_until_it_is_needed():
    type = "tensor<1000000x1000000xi64>"
    body = f'%0 = "stablehlo.abs"(%x) {{a = sparse<[[0, 0]], [1]> : {type}}} : (tensor<2xf32>) -> tensor<2xf32>'
    attribute = irrun.load(function(f"{body}\nreturn %0 : tensor<2xf32>")).nodes[0].attrs["a"]
    with pytest.raises(irrun.IrrunError, match="memory"):
        attribute.array  # noqa: B018


@pytest.mark.parametrize(("tolerance", "passed"), [("", False), (", atol 0.6", True), (", rtol 0.1", True)])
def test_irees_checks_keep_their_tolerances(tolerance, passed):
    check = f"check.expect_almost_eq_const(%x, dense<10.0> : tensor<2xf32>{tolerance}) : tensor<2xf32>"
    trace = irrun.run(function(f"{check}\nreturn %x : tensor<2xf32>"), np.float32([10, 10.5]))
    assert [each.passed for each in trace.checks] == [passed]


def test_a_line_like_an_earlier_one_keeps_its_own_values_and_errors():
    line = "%{} = stablehlo.add {}, %x : tensor<2xf32> loc(#loc)\n"
    body = line.format(0, "%x") + line.format("next", "%0") + line.format(2, "{}") + line.format(3, "%2")
    text = function(f"{body}return %3 : tensor<2xf32>")
    program = irrun.load(text.replace("{}", "%next"))
    assert [node.inputs[0].name for node in program.nodes] == ["%x", "%0", "%next", "%2"]
    assert program.to_text() == text.replace("{}", "%next").replace(" loc(#loc)", "")
    with pytest.raises(irrun.IrrunError, match="<text>:4:20: expected a value"):
        irrun.load(text.replace("{}", "%"))


def test_recursion_loads_and_is_refused():
    program = irrun.load(function("%0 = call @main(%x) : (tensor<2xf32>) -> tensor<2xf32>\nreturn %0 : tensor<2xf32>"))
    with pytest.raises(irrun.IrrunError, match="recursion"):
        irrun.run(program)


def calls(depth, fan):
    """Functions that each call the next, `fan` times."""
    call = "%{} = call @f{}(%x) : (tensor<f32>) -> tensor<f32>\n"
    return "".join(
        f"func.func @f{level}(%x: tensor<f32>) -> tensor<f32> {{\n"
        + "".join(call.format(index, level + 1) for index in range(fan if level < depth else 0))
        + "return %x : tensor<f32>\n}\n"
        for level in range(depth + 1)
    )


def test_a_function_with_many_callers_is_read_once():
    program = irrun.load(calls(40, 2))
    assert sum(1 for _ in program.entry.walk()) == 80
    assert "<svg" in program.to_svg()


def test_the_deepest_nesting_allowed_runs():
    assert irrun.run(calls(63, 1), np.float32(2)).outputs[0] == 2


@pytest.mark.parametrize(
    "text",
    [
        calls(64, 1),
        function('"a.b"() ({\n' * 5000),
        function('"a.b"() {x = ' + "[" * 5000 + "]" * 5000 + "} : () -> ()"),
        function("return", f"(%x: {'tuple<' * 5000}{'>' * 5000})"),
        function('%0:999999999 = "a.b"() : () -> ()'),
    ],
    ids=["calls", "regions", "attribute", "type", "results"],
)
def test_limits(text):
    with pytest.raises(irrun.IrrunError, match="irrun's limit"):
        irrun.load(text)
