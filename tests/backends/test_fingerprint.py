from dataclasses import replace

import pytest

from irrun._judge.failure import Failure, Raised
from irrun._runner.diagnostics import headline, mask, of_crash, of_error, of_tool

SAME = [
    ("Node number 7 (STABLEHLO_SCATTER) failed", "Node number 112 (STABLEHLO_SCATTER) failed"),
    ("Erf(13) node with name 'n0'", "Erf(13) node with name 'node_erf_3'"),
    ("cannot lower add_12 with input 'linear_3'", "cannot lower add with input 'x'"),
    ("shape [2, 3] is not (4,)", "shape [1, 8, 8, 3] is not (1, 2)"),
    ("bad tensor<2x3xf32> at /tmp/a1/b.py:12", "bad tensor<?x8x9xf32> at /var/tmp/c/d.py:7"),
    ("object at 0x7f31aa, error 1.5e-3", "object at 0x55d0, error 20"),
    ("unsupported: aten.erf.default, aten.erf.default", "unsupported: aten.erf.default"),
    ("While executing %add_1 on p_0_weight", "While executing %mul on p_head_bias"),
]
DIFFERENT = [
    ("no kernel for Erf", "no kernel for Cos"),
    ("no kernel for float16", "no kernel for float64"),
    ("cannot lower conv2d", "cannot lower conv3d"),
    ("cannot lower log10", "cannot lower log2"),
    ("bad tensor<2x3xf32>", "bad tensor<2x3xi32>"),
    ("Node number 7 (STABLEHLO_SCATTER) failed", "Node number 7 (GATHER_ND) failed"),
    ("Failed:\n  no kernel", "Failed:\n  out of registers"),
]


@pytest.mark.parametrize(("one", "other"), SAME)
def test_the_same_bug_in_another_program_reads_the_same(one, other):
    assert mask(headline(one)) == mask(headline(other))


@pytest.mark.parametrize(("one", "other"), DIFFERENT)
def test_another_bug_reads_differently(one, other):
    assert mask(headline(one)) != mask(headline(other))


def test_a_quoted_graph_is_no_part_of_the_failure():
    assert headline("no kernel\n\nWhile executing %a = f(%b)\nerror: in the dump") == "no kernel"


def test_crashes_differ_by_their_failed_check_or_else_their_top_frame():
    def trace(function):
        frame = f'  File "/a/b.py", line 3 in {function}'
        return f"Fatal Python error: Aborted\n\nCurrent thread 0x1 (most recent call first):\n{frame}\n"

    logs = [trace("compile"), trace("invoke"), "Check failed: a == 1\n" + trace("compile"), "Check failed: b\n"]
    assert len({of_crash("SIGABRT", "run", log) for log in logs}) == 4
    assert of_crash("SIGABRT", "run", logs[2]) == of_crash("SIGABRT", "run", "noise\nCheck failed: a == 25\n")


LEGALIZE = "error: failed to legalize operation"
SAME_IN_IR = [
    (
        f"<stdin>:2:8: {LEGALIZE} 'a.b': %0 = \"a.b\"(%x) <{{n = 1}}> : (tensor<2xf32>) -> tensor<f32>",
        f"warning: slow\nloc(\"layer/1\"): {LEGALIZE} 'a.b'\n  %y = a.b %z\n  ^\nnote: see current operation: %3",
    ),
    (
        "m.mlir:1:1: error: wrong type in function @main",
        'm.mlir:9:5: error: wrong type in function @"torch-jit-export"',
    ),
    ("error: too big: main_dispatch_0_matmul_2x3_f32", "error: too big: net$async_dispatch_41_generic_8_f32"),
    (
        "error: cannot do %add.1 = f32[2]{0} add(%a, %b)",
        "error: cannot do sum = f32[3,<=4]{1,0} add(c, d), metadata={}",
    ),
    ('error: "x" (f32[4,1]{0,1}) vs "add.2" (f32[])', 'error: "window.9" (f32[7]{0}) vs "sum" (f32[1,2,3]{2,1,0})'),
    ("error: Node (/a/b) Op (Add) has input arg (x)", "error: Node () Op (Add) has input arg (hidden states)"),
    ("error: Node:relu Output:y is wrong", "error: Node:n Output:/layer.1/out is wrong"),
]
DIFFERENT_IN_IR = [
    (f"{LEGALIZE} 'stablehlo.fft'", f"{LEGALIZE} 'stablehlo.cholesky'"),
    tuple(f"{LEGALIZE} 'torch.operator'\n%0 = torch.operator \"onnx.{op}\"(%x)" for op in ("If", "Resize")),
    tuple(f"{LEGALIZE} 'stablehlo.custom_call'\n%0 = stablehlo.custom_call @{name}(%x)" for name in ("qr", "lu")),
    ("error: cannot do %x = f32[2]{0} add(%a, %b)", "error: cannot do %x = f32[2]{0} power(%a, %b)"),
    ("error: Node (n) Op (Add) is wrong", "error: Node (n) Op (Mul) is wrong"),
    ("step 1\nno such op", "step 1\nout of registers"),
]


@pytest.mark.parametrize(("one", "other"), SAME_IN_IR)
def test_what_a_compiler_quotes_of_the_program_does_not_count(one, other):
    assert of_tool("compile", "exit status 1", one) == of_tool("compile", "exit status 1", other)


@pytest.mark.parametrize(("one", "other"), DIFFERENT_IN_IR)
def test_the_op_that_a_compiler_names_counts(one, other):
    assert of_tool("compile", "exit status 1", one) != of_tool("compile", "exit status 1", other)


def test_a_failed_check_reads_the_same_on_another_day_and_above_a_deep_stack():
    def log(prefix, depth):
        return f"{prefix} a.cc:5] Check failed: ok\n*** Check failure stack trace: ***\n" + "  @ 0x1 f()\n" * depth

    one, other = log("F1225 16:18:31.2024   27403", 2), log("F0101 01:00:00.1 9", 200)
    assert of_crash("SIGABRT", "compile", one) == of_crash("SIGABRT", "compile", other)


def test_a_tools_crashes_differ_by_their_top_native_frame():
    def fingerprint(function):
        frames = ["llvm::sys::PrintStackTrace(int)", "(/lib/libc.so.6+0x3c050)", f"{function}(int) A.cpp:0:0", "main"]
        dump = "".join(f" #{index} 0x7f0{index} {frame}\n" for index, frame in enumerate(frames))
        return of_crash("SIGSEGV", "compile", f"Stack dump:\n0.\tProgram arguments: tool\n{dump}").fingerprint

    assert fingerprint("mlir::fold") == "crash | SIGSEGV | compile | mlir::fold"


RAISED = Raised(("ValueError", "Exception"), "no kernel for a | b in float16", "/lib/lower.py", "visit")
FAILURES = {
    "run | ValueError | lower.py:visit | no kernel for a | b in float16": of_error("run", RAISED),
    "compile | exit status 1 | error: no": of_tool("compile", "exit status 1", "error: no"),
    "crash | SIGABRT | run | Check failed: ok": of_crash("SIGABRT", "run", "Check failed: ok"),
    "crash | SIGSEGV | load": of_crash("SIGSEGV", "load", ""),
    "timeout | run": Failure("timeout", during="run"),
    "mismatch | nan": Failure("mismatch", "nan"),
}


@pytest.mark.parametrize("text", FAILURES)
def test_a_stored_fingerprint_gives_the_failure_back(text):
    failure, read = FAILURES[text], Failure.read(text)
    assert failure.fingerprint == text
    assert (read.stage, read.kind, read.during) == (failure.stage, failure.kind, failure.during)
    assert [each for each in FAILURES.values() if read.same_as(each)] == [failure] and read in {failure}


def test_only_what_comes_once_the_program_runs_hangs_on_its_values():
    assert [each.hangs_on_values for each in FAILURES.values()] == [True, False, True, False, True, True]
    assert not of_error("compile", replace(RAISED, file="<backend>", function="run")).hangs_on_values


def test_another_dtype_is_another_failure_unless_the_programs_differ_in_theirs():
    half, double = of_error("run", RAISED), of_error("run", replace(RAISED, message="no kernel for a | b in float64"))
    assert not half.same_as(double) and half.same_as(double, any_dtype=True)
    assert not half.same_as(of_error("load", RAISED), any_dtype=True) and not half.same_as(None)
