"""The verdicts of the `check` dialect and of its custom calls."""

import pytest

import irrun

NAN, INF, ONE = "0x7FC00000", "0x7F800000", "0x3F800000"


def verdict(op, lhs, rhs, element="f32", attributes=""):
    tensor = f"tensor<2x{element}>"
    if op.startswith("@"):
        line = f"stablehlo.custom_call @check.{op[1:]}(%0, %1) : ({tensor}, {tensor}) -> ()"
    else:
        line = f'"check.{op}"(%0, %1) {{{attributes}}} : ({tensor}, {tensor}) -> ()'
    (check,) = irrun.run(f"""func.func @main() {{
      %0 = stablehlo.constant dense<{lhs}> : {tensor}
      %1 = stablehlo.constant dense<{rhs}> : {tensor}
      {line}
      return
    }}""").checks
    return check


@pytest.mark.parametrize(
    ("op", "lhs", "rhs", "passed"),
    [
        ("expect_eq", "0.0", "-0.0", True),
        ("expect_eq", INF, INF, True),
        ("expect_eq", NAN, NAN, False),
        ("expect_eq", ONE, "0x3F800001", False),
        ("expect_almost_eq", "1.0", "1.00009", True),
        ("expect_almost_eq", "1.0", "1.0002", False),
        ("expect_almost_eq", NAN, NAN, True),
        ("expect_almost_eq", NAN, "1.0", False),
        ("expect_almost_eq", INF, "0xFF800000", False),
        ("@expect_almost_eq", "1.0", "1.0009", True),
        ("@expect_almost_eq", "1.0", "1.002", False),
        ("expect_close", ONE, "0x3F800001", True),
        ("expect_close", ONE, "0x3F800002", False),
        ("expect_close", "0x00000001", "0x80000001", False),
        ("expect_close", "0x7F7FFFFF", INF, False),
        ("expect_close", NAN, "0xFFC00001", True),
        ("@expect_close", ONE, "0x3F800003", True),
        ("@expect_close", ONE, "0x3F800004", False),
    ],
)
def test_tolerances(op, lhs, rhs, passed):
    check = verdict(op, lhs, rhs)
    assert (check.passed, check.message == "") == (passed, passed)


def test_attributes_set_the_bounds():
    assert verdict("expect_almost_eq", "1.0", "1.05", attributes="tolerance = 0.1 : f64").passed
    bounds = "min_ulp_difference = 2 : ui64, max_ulp_difference = 5 : ui64"
    assert verdict("expect_close", ONE, "0x3F800005", attributes=bounds).passed
    assert "1 ULP apart (2 to 5 allowed)" in verdict("expect_close", ONE, "0x3F800001", attributes=bounds).message


def test_other_element_types():
    assert not verdict("expect_eq", 2**63 - 1, 2**63 - 2, "i64").passed
    assert "15 apart" in verdict("expect_eq", 7, -8, "i4").message
    assert not verdict("expect_eq", "true", "[true, false]", "i1").passed
    assert not verdict("expect_almost_eq", "(1.0, 2.0)", "(1.0, 2.1)", "complex<f32>").passed
    assert "2 ULP" in verdict("expect_close", "1.0", "1.25", "f8E4M3FN").message


def test_the_message_gives_the_worst_element():
    assert verdict("expect_almost_eq", "[1.0, 2.0]", "[1.5, 5.0]").message == (
        "2 of 2 element(s) fail: the worst, at [1], is 2.0 where 5.0 is expected, 3 apart (0.0001 allowed)"
    )


def test_a_failed_check_does_not_stop_the_run():
    trace = irrun.run("""func.func @main() -> tensor<i1> {
      %0 = stablehlo.constant dense<1> : tensor<i32>
      %1 = stablehlo.add %0, %0 : tensor<i32>
      %2 = stablehlo.custom_call @check.eq(%0, %1) : (tensor<i32>, tensor<i32>) -> tensor<i1>
      check.expect_eq_const %1, dense<2> : tensor<i32>
      return %2 : tensor<i1>
    }""")
    assert [check.passed for check in trace.checks] == [False, True]
    assert trace.outputs[0].tolist() is False


def test_a_probe_keeps_its_value_and_writes_no_file(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    text = """func.func @main() {
      %0 = stablehlo.constant dense<1> : tensor<i32>
      %1 = interpreter.probe %0, probe_id = "p" : tensor<i32>
      %2 = stablehlo.add %1, %1 : tensor<i32>
      check.expect_serialized_eq %0, probe_id = "p" : tensor<i32>
      check.expect_serialized_eq %2, probe_id = "p", iter = 0 : tensor<i32>
      return
    }"""
    assert [check.passed for check in irrun.run(text).checks] == [True, False]
    assert not list(tmp_path.iterdir())
    with pytest.raises(irrun.IrrunError, match="no iteration 1"):
        irrun.run(text.replace("iter = 0", "iter = 1"))
