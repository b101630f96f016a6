"""Seeded properties of real compilers' IR: any one changed token is a change, and names and layout are none."""

import functools
import random
import re

import numpy as np
import pytest

import irrun
from irrun._judge.changes import changes_between

pytestmark = pytest.mark.filterwarnings("ignore")

ONNX = """<ir_version: 9, opset_import: ["" : 18, "mine" : 1]>
main (float[1,2,5,5] x, bool flag) => (float[1,27] y) <float[3,2,1,1] w = {1, 2, 3, 4, 5, 6}, float[2] idle = {1, 2}> {
  c = Conv <group = 1, kernel_shape = [1, 1], auto_pad = "NOTSET"> (x, w)
  p = MaxPool <kernel_shape = [2, 2], pads = [0, 0, 1, 1], strides = [2, 2]> (c)
  l = mine.leaky <slope = 0.1> (p)
  f = Flatten <axis = 1> (l)
  half = Constant <value = float {0.5}> ()
  y = If (flag) <then_branch = a () => (float[1,27] s) { s = Softmax <axis = -1> (f) },
                 else_branch = b () => (float[1,27] d) { d = Div (f, half) }>
}
<domain: "mine", opset_import: ["" : 18]>
leaky <slope> (i) => (o) { o = LeakyRelu <alpha: float = @slope> (i) }
<domain: "mine", opset_import: ["" : 18]>
spare (i) => (o) { o = Elu <alpha = 0.5> (i) }"""


@functools.cache
def lowered():
    import jax
    import jax.numpy as jnp

    def function(x, w):
        y = jax.nn.relu(jax.lax.conv(x, w, (1, 1), "SAME")).reshape(3, 16)
        y = jax.lax.fori_loop(0, 3, lambda i, z: z / 2 + jnp.tan(z[i]), y)
        return jax.nn.softmax(y @ y.T), jnp.pad(y[1:, ::2], 1).argmax(1)

    return jax.jit(function).lower(np.ones((1, 2, 4, 4), np.float32), np.ones((3, 2, 3, 3), np.float32))


def by_iree(phase):
    from iree.compiler import compile_str

    source = """func.func @main(%x: tensor<?x4xf32>, %y: tensor<4x3xf32>) -> tensor<?x3xf32> {
      %w = stablehlo.constant dense<[[1., 2., 3.], [4., 5., 6.], [7., 8., 9.], [1., 3., 5.]]> : tensor<4x3xf32>
      %m = stablehlo.subtract %y, %w : tensor<4x3xf32>
      %0 = stablehlo.dot %x, %m : (tensor<?x4xf32>, tensor<4x3xf32>) -> tensor<?x3xf32>
      %1 = stablehlo.tanh %0 : tensor<?x3xf32>
      return %1 : tensor<?x3xf32>
    }"""
    flags = [f"--compile-to={phase}", "--iree-llvmcpu-target-cpu=generic"]
    return compile_str(source, target_backends=["llvm-cpu"], extra_args=flags).decode()


def by_torch():
    from compare.exported import Twice, exported

    return exported("bare", Twice)


def generic(text):
    from iree.compiler import ir

    return ir.Module.parse(text, ir.Context()).operation.get_asm(print_generic_op_form=True)


SOURCES = {
    "onnx": lambda: ONNX,
    "stablehlo": lambda: lowered().as_text(),
    "hlo": lambda: lowered().compile().as_text(),
    "torch": by_torch,
    **{phase: functools.partial(by_iree, phase) for phase in ("input", "flow", "stream", "hal", "vm")},
    "generic flow": lambda: generic(by_iree("flow")),
}
KINDS = [kind if kind in ("onnx", "stablehlo") else pytest.param(kind, marks=pytest.mark.slow) for kind in SOURCES]

# Names, locations, ONNX's own version, the exponent of a zero, and a constant's type said twice.
UNTOUCHED = re.compile(
    r'@(?:"[^"]*"|[\w$.]+)|sym_name = "[^"]*"|metadata=\{[^{}]*\}|ir_version: \d+|^HloModule \S+|dense_resource<\w+>'
    r"|^FileNames(?s:.*?)StackFrames(?s:.*?)\n\n|\{-#(?s:.*)|/\*.*?\*/|//.*|^<domain.*|[%^#][\w$.#-]+(?::\d+)?"
    r"|\bloc\((?:[^()]|\((?:[^()]|\([^()]*\))*\))*\)|(?<=0\.000000)e\+00|f32(?=\}> : \(\))",
    re.MULTILINE,
)
TOKEN = re.compile(r"(?<![\w.])(?:\d+\.\d+|\d+(?=x|\b))|[A-Za-z_]\w*")
SWAPS = "add subtract|multiply divide|addf subf|mulf divf|addi subi|tanh tan|f32 f16|i32 i16|i64 i8|s32 s16|true false"
SWAPS += "|parallel reduction|readonly readwrite|private public|LT GT|EQ NE|kLoop kInput|DEFAULT HIGHEST|Div Sub"
SWAPS += "|Elu Selu|NOTSET VALID|dot_general dot|chlo stablehlo|external transient|sin cos|d0 d1|eq ne|slt sgt"
OTHER = {a: b for pair in SWAPS.split("|") for a, b in (pair.split(), pair.split()[::-1])}


@functools.cache
def source(kind):
    return SOURCES[kind]()


def mutations(text):
    """Each is a span and what to put there: another number or word."""
    for token in TOKEN.finditer(UNTOUCHED.sub(lambda found: " " * len(found[0]), text)):
        if token[0] in OTHER:
            yield token.span(), OTHER[token[0]]
        elif token[0][0].isdigit():
            whole, point, rest = token[0].partition(".")
            yield token.span(), f"{int(whole) + 1}{point}{rest}"


def changes(before, after):
    return [change.sentence for change in changes_between(before, irrun.load(after)).changes]


def missed(kind, count):
    text, found, read = source(kind), [], 0
    before, candidates = irrun.load(text), list(mutations(text))
    for (start, end), other in random.Random(0).sample(candidates, min(count, len(candidates))):
        try:
            if not changes(before, text[:start] + other + text[end:]):
                found.append(
                    f"{text[max(start - 70, 0) : start]}<<{text[start:end]} to {other}>>{text[end : end + 30]}"
                )
            read += 1
        except irrun.IrrunError:
            continue
    assert read > min(count, len(candidates)) / 2
    return found


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("count", [40, pytest.param(400, marks=pytest.mark.full)])
def test_one_changed_token_is_a_change(kind, count):
    assert missed(kind, count) == []


@pytest.mark.parametrize("kind", KINDS[1:])
def test_names_and_layout_are_no_change(kind):
    text = source(kind)
    edits = {"%": "%other", "^": "^other", ", ": ",  ", "#map": "#rule"}
    # The one has names in strings, and the other refers to functions that are machine code by now.
    edits |= (
        {}
        if kind in ("generic flow", "hal")
        else {f"@{name}": f"@other{name}" for name in ("main_dispatch", "relu", "__device")}
    )
    other = re.sub("|".join(['"[^"]*"', *map(re.escape, edits)]), lambda found: edits.get(found[0], found[0]), text)
    assert changes(irrun.load(text), other) == []


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["stablehlo", "input", "flow", "stream", "hal", "vm"])
def test_locations_and_aliases_are_no_change(kind):
    from iree.compiler import ir

    module = ir.Module.parse(source(kind), ir.Context()).operation
    before = irrun.load(module.get_asm())
    assert changes(before, module.get_asm(enable_debug_info=True)) == []
    assert changes(before, module.get_asm(use_local_scope=True)) == []
