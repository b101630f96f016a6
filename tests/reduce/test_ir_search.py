"""What a search of IR keeps, guesses and shrinks. A predicate on the written program stands for the compiler."""

import numpy as np
import onnx
import pytest

import irrun
from hlo import oracle as hlo_oracle
from irrun._compilers.session import Session
from irrun._engine.observer import Observer
from irrun._graph.program import format_of
from irrun._judge.failure import Failure
from irrun._judge.outcome import Outcome, failed, wrong_in
from mlir import oracle as mlir_oracle

T = "tensor<4xf32>"
ONNX = '<ir_version: 10, opset_import: ["" : 18]>\n'


def accepted(program):
    """The text, once the real parser has taken it."""
    written = format_of(program).for_compiler(program)
    if program.format == "onnx":
        onnx.checker.check_model(model := onnx.ModelProto.FromString(written), full_check=True)
        return onnx.printer.to_text(model)
    if program.format == "hlo":
        hlo_oracle.parse(written.decode())
    else:
        is_for_jaxlib = program.format == "stablehlo" and b"!quant" not in written
        mlir_oracle.parse(written.decode(), "jaxlib" if is_for_jaxlib else "iree")
    return written.decode()


def having(*words):
    return lambda program: "planted" if all(word in accepted(program) for word in words) else None


def function(arguments, result, *lines, name="main"):
    return f"func.func @{name}({arguments}) -> ({result}) {{\n" + "\n".join(lines) + "\n}\n"


def chain(ops):
    lines = [f"%{i + 1} = stablehlo.{op} %{i} : {T}" for i, op in enumerate(ops)]
    return function(f"%0: {T}", T, *lines, f"return %{len(ops)} : {T}")


def test_a_constant_stays_the_users_line_and_what_varies_becomes_an_input(invented):
    constant = f"%half = stablehlo.constant dense<0.5> : {T}"
    lines = [constant, f"%a = stablehlo.tanh %x : {T}", f"%b = stablehlo.negate %half : {T}"]
    lines += ["%c = stablehlo.clamp %b, %a, %half : " + T, f"return %c : {T}"]
    (culprit,) = invented(function(f"%x: {T}", T, *lines), None, having("clamp"))
    text = culprit.program.to_text()
    assert culprit.ops == ["stablehlo.clamp"] and [value.name for value in culprit.program.entry.inputs] == ["%a"]
    assert constant in text and "%b = stablehlo.constant" in text


def test_the_shape_of_a_static_tensor_stays_a_constant(invented):
    source = ONNX + "main (float[2,3] x, float[6] y) => (float[2,3] z) { s = Shape (x)  z = Reshape (y, s) }"
    (culprit,) = invented(source, None, having("Reshape"))
    assert culprit.ops == ["onnx.Reshape"] and list(culprit.program.constants) == ["s"]


Q = "tensor<4x!quant.uniform<i8:f32, 0.5:3>>"
SURVIVORS = {
    "quantized": (
        function(
            f"%x: {T}",
            T,
            f"%c = stablehlo.constant dense<1.0> : {T}",
            f"%k = stablehlo.uniform_quantize %c : ({T}) -> {Q}",
            f"%q = stablehlo.uniform_quantize %x : ({T}) -> {Q}",
            f"%s = stablehlo.add %q, %k : {Q}",
            f"%y = stablehlo.uniform_dequantize %s : ({Q}) -> {T}",
            f"return %y : {T}",
        ),
        "stablehlo.add",
        ["stablehlo.add"],
    ),
    "token": (
        function(
            f"%x: {T}",
            T,
            "%t = stablehlo.after_all : !stablehlo.token",
            f"%a = stablehlo.abs %x : {T}",
            f'%u = "stablehlo.outfeed"(%a, %t) {{outfeed_config = ""}} : ({T}, !stablehlo.token) -> !stablehlo.token',
            f"return %a : {T}",
        ),
        "outfeed",
        ["stablehlo.after_all", "stablehlo.outfeed"],
    ),
    "tuple": (
        function(
            f"%x: {T}",
            T,
            f"%t = stablehlo.tuple %x, %x : tuple<{T}, {T}>",
            f"%e = stablehlo.get_tuple_element %t[1] : (tuple<{T}, {T}>) -> {T}",
            f"%a = stablehlo.abs %e : {T}",
            f"%b = stablehlo.tanh %a : {T}",
            f"return %b : {T}",
        ),
        "stablehlo.abs",
        ["stablehlo.abs"],
    ),
    "sequence": (
        ONNX + "main (float[4,2] x) => (float[1,2] z) <int64 i = {1}> "
        "{ a = Abs (x)  s = SplitToSequence (a)  y = SequenceAt (s, i)  z = Neg (y) }",
        "SequenceAt",
        ["onnx.SequenceAt"],
    ),
    "sized by data": (
        ONNX + "main (float[20] x) => (int64[1,N] z) { a = Abs (x)  n = NonZero (a)  z = Neg (n) }",
        "NonZero",
        ["onnx.NonZero"],
    ),
    "bounded": (
        "ENTRY e {\n x = f32[4] parameter(0)\n n = s32[] constant(2)\n a = f32[4] abs(x)\n"
        " d = f32[<=4] set-dimension-size(a, n), dimensions={0}\n ROOT t = f32[<=4] tanh(d)\n}",
        "tanh(",
        ["hlo.set-dimension-size", "hlo.tanh"],
    ),
    "composite": (
        function(
            f"%x: {T}",
            T,
            f'%a = stablehlo.composite "my.op" %x {{decomposition = @inner}} : ({T}) -> {T}',
            f"return %a : {T}",
        )
        + chain(["abs", "tanh", "sine"]).replace("@main", "private @inner"),
        "stablehlo.tanh",
        ["stablehlo.tanh"],
    ),
    "memref": (
        function(
            "%x: f32, %i: index",
            "f32",
            "%m = memref.alloc() : memref<4xf32>",
            "%s = math.sqrt %x : f32",
            "memref.store %s, %m[%i] : memref<4xf32>",
            "return %s : f32",
        ),
        "memref.store",
        ["memref.store"],
    ),
    "scf": (
        function(
            "%x: f32, %n: index",
            "f32",
            "%c0 = arith.constant 0 : index",
            "%c1 = arith.constant 1 : index",
            "%r = scf.for %i = %c0 to %n step %c1 iter_args(%acc = %x) -> (f32) {",
            "%a = math.sqrt %acc : f32",
            "%b = math.erf %a : f32",
            "%c = arith.addf %b, %x : f32",
            "scf.yield %c : f32",
            "}",
            "return %r : f32",
        ),
        "math.erf",
        ["math.erf"],
    ),
}


@pytest.mark.parametrize("name", SURVIVORS)
def test_values_of_every_kind_survive_a_cut(invented, name):
    source, word, ops = SURVIVORS[name]
    assert [culprit.ops for culprit in invented(source, None, having(word))] == [ops]


def test_an_op_of_another_dialect_is_emptied_in_its_own_syntax(invented):
    (culprit,) = invented(SURVIVORS["scf"][0], None, having("scf.for", "math.erf"))
    assert culprit.ops == ["scf.for", "math.erf"] and "iter_args(%acc = %x)" in culprit.program.to_text()


def test_a_fusion_that_is_needed_keeps_one_op(invented):
    source = """f {
      p = f32[4] parameter(0)
      a = f32[4] abs(p)
      t = f32[4] tanh(a)
      ROOT n = f32[4] negate(t)
    }
    ENTRY e {
      x = f32[4] parameter(0)
      s = f32[4] sine(x)
      ROOT y = f32[4] fusion(s), kind=kLoop, calls=f
    }"""
    (culprit,) = invented(source, None, having("fusion(", "tanh("))
    assert culprit.ops == ["hlo.tanh"] and "ROOT t = f32[4] tanh(p)" in culprit.program.to_text()
    assert [place.name for place in culprit.places] == ["t"]


def test_a_body_gets_the_values_that_reached_it(invented):
    body = (
        "b (int64 i, bool go, float[1] s) => (bool on, float[1] t) { on = Identity (go)  u = Add (s, s)  t = Exp (u) }"
    )
    source = (
        ONNX
        + f"main (float[1] x) => (float[1] y) <int64 n = {{2}}> {{ a = Neg (x)  y = Loop <body = {body}> (n, , a) }}"
    )

    def predicate(program):
        seen = Observer.after_running(program).first
        return "planted" if "t" in seen and np.allclose(seen["t"], np.exp(-3)) else None

    (culprit,) = invented(source, (np.array([1.5], np.float32),), predicate)
    assert culprit.ops == ["onnx.Exp"] and culprit.inputs[0] == -3


def test_culprits_in_and_around_a_function_with_many_callers_are_each_found_once(invented):
    calls = [f"%{i + 1} = call @inner(%{i}) : ({T}) -> {T}" for i in range(12)]
    source = function(f"%0: {T}", T, *calls, f"%y = stablehlo.floor %12 : {T}", f"return %y : {T}")
    source += chain(["abs", "tanh", "sine"]).replace("@main", "private @inner")

    def predicate(program):
        return next((word for word in ("tanh", "sine", "floor") if word in accepted(program)), None)

    culprits = list(invented(source, None, predicate))
    assert sorted(each.ops[0] for each in culprits) == ["stablehlo.floor", "stablehlo.sine", "stablehlo.tanh"]
    assert all(len(each.places) == 1 for each in culprits)


def at_its_line(text):
    line = next(number for number, each in enumerate(text.split("\n"), 1) if "%41 =" in each)
    return f"<stdin>:{line}:10: error: failed to legalize operation 'linalg.generic'"


@pytest.mark.parametrize(
    "message",
    [at_its_line, lambda _: "model.py:7:3: error: no", lambda _: 'loc("block/act"): error: no', lambda _: "bad %41"],
)
def test_the_place_that_an_error_gives_is_tried_first(invented, message):
    source = chain(["abs", "tanh"] * 32).replace(f"%40 : {T}", f'%40 : {T} loc("block/act"("model.py":7:3))')
    tried = []

    def predicate(program):
        tried.append([node.name for node in program.nodes])
        text = program.to_text()
        return message(text) if "%41 =" in text else None

    next(invented(source, (np.zeros(4, np.float32),), predicate))
    assert tried[1] == ["%41"]


def test_a_node_that_onnx_runtime_names_is_tried_first(invented):
    nodes = "\n".join(f'["/layer.{i}/Abs"] v{i + 1} = Abs (v{i})' for i in range(30))
    tried = []

    def predicate(program):
        tried.append([node.name for node in program.nodes])
        return (
            "while running Abs node. Name:'/layer.17/Abs' Status Message: no" if "/layer.17/Abs" in tried[-1] else None
        )

    next(invented(ONNX + f"main (float[2] v0) => (float[2] v30) {{ {nodes} }}", None, predicate))
    assert tried[1] == ["/layer.17/Abs"]


SHRINKABLE = {
    "reshape and slice": function(
        "%x: tensor<64x48xf32>",
        "tensor<10x8x6xf32>",
        "%s = stablehlo.slice %x [20:30, 0:48] : (tensor<64x48xf32>) -> tensor<10x48xf32>",
        "%r = stablehlo.reshape %s : (tensor<10x48xf32>) -> tensor<10x8x6xf32>",
        "return %r : tensor<10x8x6xf32>",
    ),
    "convolution": ONNX + "main (float[8,16,32,32] x, float[24,16,3,3] w) => (float[8,24,15,15] y) "
    "{ y = Conv <strides = [2, 2], kernel_shape = [3, 3]> (x, w) }",
    "shape operand": ONNX
    + "main (float[40,30] x) => (float[40,5,6] y) <int64[3] s = {40, 5, 6}> { y = Reshape (x, s) }",
    "indices": ONNX + "main (float[100,30] x) => (float[3,30] y) <int64[3] i = {99, 50, 7}> { y = Gather (x, i) }",
    "hlo": "ENTRY e {\n x = f32[64,48]{0,1} parameter(0)\n s = f32[10,48] slice(x), slice={[20:30], [0:48]}\n"
    " i = f32[10,48] iota(), iota_dimension=0\n u = (f32[10,48]) tuple(i)\n"
    " ROOT t = (f32[10,48], (f32[10,48])) tuple(s, u)\n}",
    "loop": function(
        "%x: tensor<50xf32>, %p: tensor<i1>",
        "tensor<50xf32>",
        "%r:2 = stablehlo.while(%go = %p, %s = %x) : tensor<i1>, tensor<50xf32>",
        "cond { stablehlo.return %go : tensor<i1> } do {",
        "%no = stablehlo.constant dense<false> : tensor<i1>",
        "%c = stablehlo.constant dense<2.0> : tensor<50xf32>",
        "%m = stablehlo.multiply %s, %c : tensor<50xf32>",
        "stablehlo.return %no, %m : tensor<i1>, tensor<50xf32> }",
        "return %r#1 : tensor<50xf32>",
    ),
}


@pytest.mark.parametrize("name", SHRINKABLE)
def test_sizes_shrink_through_types_attributes_and_constants(invented, name):
    ops = [node.op for node in irrun.load(SHRINKABLE[name]).entry.walk() if node.role == "op"]

    def predicate(program):
        accepted(program)
        return "planted" if set(ops) <= {node.op for node in program.entry.walk()} else None

    (culprit,) = invented(SHRINKABLE[name], None, predicate)
    assert max(each.size for each in culprit.inputs) <= 64
    again = irrun.run(culprit.program.to_text(), culprit.inputs)
    assert all(each.size for each in again.outputs)


def test_axes_are_not_taken_for_indices(invented):
    source = ONNX + "main (float[1,384,1] x) => (float[1,384] y) <int64[1] axes = {2}> { y = Squeeze (x, axes) }"
    (culprit,) = invented(source, None, having("Squeeze"))
    assert culprit.inputs[0].shape == (1, 2, 1) and culprit.program.constants["axes"] == 2


def test_a_size_that_the_failure_needs_stays_large_enough(invented):
    source = chain(["abs", "tanh"]).replace("4x", "30x4096x20x")

    def predicate(program):
        return "planted" if "tanh" in program.to_text() and program.entry.inputs[0].type.shape[1] >= 100 else None

    (culprit,) = invented(source, None, predicate)
    assert culprit.inputs[0].shape == (2, 128, 2) and culprit.attempts - culprit.repeats <= 13
    assert "%2 = stablehlo.tanh %1 : tensor<2x128x2xf32>" in culprit.program.to_text()


@pytest.mark.parametrize("is_needed", [True, False])
def test_a_dynamic_size_stays_only_if_it_is_needed(invented, is_needed):
    (culprit,) = invented(chain(["abs", "tanh"]).replace("4x", "?x"), None, having("tanh", "?" * is_needed))
    assert culprit.program.entry.inputs[0].type.is_dynamic == is_needed


UNKNOWN = function(
    f"%x: {T}",
    T,
    f"%u = stablehlo.custom_call @secret() : () -> {T}",
    f"%d = stablehlo.divide %x, %u : {T}",
    f"%t = stablehlo.tanh %d : {T}",
    f"return %t : {T}",
)


def test_a_compile_failure_is_reduced_past_an_op_that_the_engine_cannot_run(invented):
    (culprit,) = invented(UNKNOWN, None, having("divide"))
    assert culprit.ops == ["stablehlo.divide"] and len(culprit.inputs) == 2


def test_an_onnx_value_of_unknown_type_is_not_given_one(invented):
    source = """<ir_version: 10, opset_import: ["" : 18, "mine" : 1]>
    main (float[4,4] x) => (float[4,4] z) { a = Abs (x)  u = mine.Secret (a)  m = MatMul (u, x)  z = Neg (m) }"""
    for word, ops in (("Secret", ["mine.Secret"]), ("MatMul", ["mine.Secret", "onnx.MatMul"])):
        culprit = next(invented(source, None, lambda program, word=word: "no" * (word in program.to_text())))
        assert culprit.ops == ops


def test_made_up_values_get_no_op_blamed_at_run_time(invented, monkeypatch):
    def check(session, program, **options):
        """The custom call fails, and so does a division by the zeros that stand for its result."""
        return (
            failed(Failure("run", "no"), "no")
            if any(w in program.to_text() for w in ("secret", "divide"))
            else Outcome("ok")
        )

    search = invented(UNKNOWN, None, None)
    monkeypatch.setattr(Session, "check", check)
    assert [culprit.ops for culprit in search] == [["stablehlo.custom_call"]]
    assert "could not all be tried" in search.summary


def test_an_invalid_program_is_said_to_be_one(invented):
    source = function(
        f"%x: {T}",
        "tensor<5xf32>",
        f"%a = stablehlo.abs %x : {T}",
        f"%r = stablehlo.reshape %a : ({T}) -> tensor<5xf32>",
        "return %r : tensor<5xf32>",
    )
    search = invented(source, None, lambda program: "bad" if "reshape" in program.to_text() else None)
    (culprit,) = search
    assert culprit.ops == ["stablehlo.reshape"]
    assert all("fails verification" in text or "may be invalid" in text for text in (culprit.note, search.summary))


def test_checks_become_results_wherever_they_are(invented):
    lines = [
        f"%c = stablehlo.constant dense<0.0> : {T}",
        f"%s = stablehlo.sine %c : {T}",
        f"%t = stablehlo.tanh %s : {T}",
    ]
    source = function("", "", "call @test() : () -> ()", "return")
    source += function("", "", *lines, f"check.expect_eq_const %t, dense<0.0> : {T}", "return", name="test").replace(
        "@", "private @"
    )
    search = invented(source, None, lambda program: having("tanh")(program) or having("check.")(program))
    assert [culprit.ops for culprit in search] == [["stablehlo.tanh"]]
    assert [value.type.shape for value in search.program.entry.outputs] == [(4,)]


def off_by_a_little(text, inputs):
    import irrun

    program = irrun.load(text.replace("stablehlo.sine", "stablehlo.tanh"))
    return lambda *args: irrun.run(program, args).outputs


@pytest.mark.slow
def test_a_wrong_op_is_found_inside_its_call_and_the_error_stays_clear():
    source = function(
        f"%x: {T}", T, f"%a = stablehlo.negate %x : {T}", f"%b = call @inner(%a) : ({T}) -> {T}", f"return %b : {T}"
    )
    source = (source + chain(["abs", "sine", "negate"]).replace("@main", "private @inner")).replace("4x", "300x")
    x = np.full(300, 1e-3, np.float32)
    x[200] = 2.5
    assert irrun.compare(source, (x,), backend=off_by_a_little).first_mismatch.op == "stablehlo.sine"
    (culprit,) = irrun.find_culprits(source, (x,), backend=off_by_a_little, progress=False)
    assert culprit.ops == ["stablehlo.sine"] and culprit.inputs[0].shape == (2,)
    assert wrong_in(culprit.outcome)[0].difference.excess > 100
