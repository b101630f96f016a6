"""The kernels of linalg, tosa and their neighbours, against what IREE compiles, in each form that MLIR prints."""

import numpy as np
import pytest

import irrun
from lowered.programs import function, inputs_for, tool


def windowed(name, image, window, result, strides="dense<[2, 1]>", dtype="f32", more=("", "")):
    rank = 1 + strides.count(",")
    attributes = f"strides = {strides} : T({rank}xi64), dilations = dense<{[1, 2, 1][:rank]}> : T({rank}xi64)"
    given = f"%x, %w{more[0]} : T({image}x{dtype}), T({window}x{dtype}){more[1]}"
    op = f"%r = linalg.{name} {{{attributes}}} ins({given}) outs(%o : T({result})) -> T({result}) // {result}"
    return f"%zx = arith.constant 3 : i32\n{op}", {"x": f"{image}x{dtype}", "w": f"{window}x{dtype}", "o": result}


def product(name, left, right, result, clause=""):
    op = f"%r = linalg.{name} {clause} ins(%a, %b : T({left}), T({right})) outs(%o : T({result})) -> T({result})"
    return f"{op} // {result}", {"a": left, "b": right, "o": result}


def pointwise(lines, given="f32", result=None):
    """A generic whose body has these lines, on `%p` and `%q`, and yields `%y`."""
    result = result or given
    maps = ", ".join(["affine_map<(i) -> (i)>"] * 3)
    body = f"""%e = tensor.empty() : T(64x{result})
      %r = linalg.generic {{indexing_maps = [{maps}], iterator_types = ["parallel"]}}
        ins(%a, %b : T(64x{given}), T(64x{given})) outs(%e : T(64x{result})) {{
      ^bb0(%p: {given}, %q: {given}, %old: {result}): {lines.replace("; ", chr(10))}
        linalg.yield %y : {result}
      }} -> T(64x{result}) // 64x{result}"""
    return body, {"a": f"64x{given}", "b": f"64x{given}"}


def tosa(op, operands, result, attributes="", constants=(), **types):
    """In generic form, which every release takes. `constants` are the later operands, each a literal and a type."""
    lines, given = [], [(f"%{name}", f"T({kind})") for name, kind in types.items()]
    for number, (literal, kind) in enumerate(constants):
        name, type = ("const_shape", f"!tosa.shape<{kind[0]}>") if "index" in kind else ("const", f"T({kind})")
        lines.append(f'%c{number} = "tosa.{name}"() <{{values = dense<{literal}> : T({kind})}}> : () -> {type}')
        given.append((f"%c{number}", type))
    names, kinds = (", ".join(each) for each in zip(*(given[at] for at in operands or range(len(given))), strict=True))
    lines.append(f'%r = "tosa.{op}"({names}) {{{attributes}}} : ({kinds}) -> T({result}) // {result}')
    return "\n".join(lines), types


ZEROS, POINTS = [("0.0", "1xf32")] * 2, [("3", "1xi8"), ("-2", "1xi8")]
WINDOW = "stride = array<i64: 2, 1>, pad = array<i64: 1, 1, 0, 1>"
CONV = f"{WINDOW}, dilation = array<i64: 1, 2>, acc_type = "
ODD = "%one = arith.constant 1 : i32; %d = arith.ori %q, %one : i32; "
NANS = "%u = arith.divf %p, %q : f32; %v = math.sqrt %q : f32; "


def rescale(mode, unsigned="false", given="i32"):
    flags = f"per_channel = true, input_unsigned = false, output_unsigned = {unsigned}"
    constants = [
        ("[2147483647, 1288490189, 1073741824]", "3xi32"),
        ("[26, 32, 33]", "3xi8"),
        ("0", f"1x{given}"),
        ("5", "1xi8"),
    ]
    return tosa(
        "rescale",
        (),
        "20x3xi8",
        f"scale32 = true, rounding_mode = #tosa.rounding_mode<{mode}>, {flags}",
        constants,
        x=f"20x3x{given}",
    )


def resize(mode, given, result):
    constants = [("[4, 2, 3, 2]", "4xindex"), ("[-1, 0]", "2xindex"), ("[1, 1]", "2xindex")]
    return tosa("resize", (), f"1x6x6x2x{result}", f"mode = #tosa.resize_mode<{mode}>", constants, x=f"1x3x4x2x{given}")


CASES = {
    **{
        each[0]: windowed(*each)
        for each in [
            ("conv_2d_nhwc_hwcf", "1x7x6x2", "3x2x2x4", "1x3x4x4xf32"),
            ("conv_2d_nhwc_fhwc", "1x7x6x2", "4x3x2x2", "1x3x4x4xf32"),
            ("conv_2d_nchw_fchw", "2x2x7x6", "4x2x3x2", "2x4x3x4xf32"),
            ("conv_2d_ngchw_fgchw", "1x3x2x7x6", "4x3x2x3x2", "1x3x4x3x4xf32"),
            ("conv_2d_ngchw_gfchw", "1x3x2x7x6", "3x4x2x3x2", "1x3x4x3x4xf32"),
            ("conv_1d_ncw_fcw", "1x2x7", "4x2x3", "1x4x3xf32", "dense<2>"),
            ("conv_3d_ndhwc_dhwcf", "1x3x7x6x2", "2x2x2x2x4", "1x2x3x5x4xf32", "dense<[1, 2, 1]>"),
            ("depthwise_conv_2d_nhwc_hwcm", "1x7x6x2", "3x2x2x3", "1x3x4x2x3xf32"),
            ("depthwise_conv_2d_nchw_chw", "1x2x7x6", "2x3x2", "1x2x3x4xf32"),
            (
                "conv_2d_nhwc_hwcf_q",
                "1x7x6x2",
                "3x2x2x4",
                "1x3x4x4xi32",
                "dense<[2, 1]>",
                "i8",
                (", %zx, %zx", ", i32, i32"),
            ),
            ("pooling_nhwc_max", "1x7x6x2", "3x2", "1x3x4x2xf32"),
            ("pooling_nchw_sum", "1x2x7x6", "3x2", "1x2x3x4xf32"),
            ("pooling_nhwc_min_unsigned", "1x7x6x2", "3x2", "1x3x4x2xi32", "dense<[2, 1]>", "i32"),
        ]
    },
    "matmul of narrower integers": product("matmul", "3x4xi8", "4x2xi8", "3x2xi32"),
    "matmul without signs": product("matmul", "3x4xi8", "4x2xi8", "3x2xi32", "{cast = #linalg.type_fn<cast_unsigned>}"),
    "matmul by maps": product(
        "matmul",
        "4x3xf32",
        "2x4xf32",
        "3x2xf32",
        "indexing_maps = [affine_map<(m, n, k) -> (k, m)>, "
        "affine_map<(m, n, k) -> (n, k)>, affine_map<(m, n, k) -> (m, n)>]",
    ),
    "batch_matvec": product("batch_matvec", "2x3x4xf32", "2x4xf32", "2x3xf32"),
    "batch_reduce_matmul": product("batch_reduce_matmul", "2x3x4xf32", "2x4x5xf32", "3x5xf32"),
    "mmt4d": product("mmt4d", "2x3x4x2xf32", "1x3x5x2xf32", "2x1x4x5xf32"),
    **{
        f"arith.{op}": pointwise(f"{ODD}%y = arith.{op} %p, %d : i32", "i32")
        for op in ("divsi", "divui", "remsi", "remui", "floordivsi", "ceildivsi", "ceildivui", "maxui", "minsi")
    },
    **{
        f"arith.{op}": pointwise(f"{NANS}%y = arith.{op} %u, %v : f32")
        for op in ("maximumf", "minimumf", "maxnumf", "minnumf")
    },
    **{
        f"arith.cmpf {name}": pointwise(
            f"{NANS}%c = arith.cmpf {name}, %u, %v : f32; %y = arith.extsi %c : i1 to i32", "f32", "i32"
        )
        for name in ("oeq", "one", "olt", "ord", "ueq", "une", "uge", "uno")
    },
    "i1": pointwise(
        "%u = arith.trunci %p : i32 to i1; %v = arith.trunci %q : i32 to i1; %s = arith.addi %u, %v : i1; "
        "%m = arith.maxsi %s, %v : i1; %y = arith.extui %m : i1 to i32",
        "i32",
    ),
    "bits": pointwise(
        "%u = math.cttz %p : i32; %v = math.ctlz %q : i32; %y = arith.muli %u, %v overflow<nsw> : i32", "i32"
    ),
    "rounding": pointwise("%u = math.roundeven %p : f32; %v = math.round %q : f32; %y = math.fma %u, %v, %p : f32"),
    "a branch that guards a read": pointwise(
        "%i = arith.index_cast %p : i32 to index; %zero = arith.constant 0 : i32; "
        "%c = arith.cmpi sge, %p, %zero : i32; "
        "%y = scf.if %c -> i32 { %g = tensor.extract %b[%i] : T(64xi32); "
        "scf.yield %g : i32 } else { scf.yield %q : i32 }",
        "i32",
    ),
    "a loop whose end varies": pointwise(
        "%zero = arith.constant 0 : i32; %two = arith.constant 2 : i32; "
        "%y = scf.for %k = %zero to %p step %two iter_args(%s = %q) -> (i32) : i32 { "
        "%t = arith.addi %s, %k : i32; scf.yield %t : i32 }",
        "i32",
    ),
    "affine": pointwise(
        "%i = linalg.index 0 : index; %j = arith.index_cast %p : i32 to index; "
        "%u = affine.apply affine_map<(d)[s] -> (d * 3 - s floordiv 2 + (s - 1) mod 4 + s ceildiv 3)>(%i)[%j]; "
        "%v = affine.min affine_map<(d) -> (d, 100 - d)>(%u); %y = arith.index_cast %v : index to i32",
        "i32",
    ),
    "slices": (
        """%s = tensor.extract_slice %x[1, 0, 1] [1, 3, 2] [1, 2, 2] : T(2x5x4xf32) to T(3x2xf32)
        %r = tensor.insert_slice %s into %x[0, 1, 0] [1, 3, 2] [1, 1, 3] : T(3x2xf32) into T(2x5x4xf32) // 2x5x4xf32""",
        {"x": "2x5x4xf32"},
    ),
    "reduce and map": (
        """%m = linalg.map { arith.subf } ins(%x, %y : T(3x4xf32), T(3x4xf32)) outs(%x : T(3x4xf32))
        %r = linalg.reduce { arith.maximumf } ins(%m : T(3x4xf32)) outs(%o : T(4xf32)) dimensions = [0] // 4xf32""",
        {"x": "3x4xf32", "y": "3x4xf32", "o": "4xf32"},
    ),
    "while": (
        """%most = arith.constant 99 : i32
        %r = scf.while (%v = %x) : (T(i32)) -> T(i32) {
          %n = tensor.extract %v[] : T(i32)
          %m = math.absi %n : i32
          %c = arith.cmpi slt, %m, %most : i32
          scf.condition(%c) %v : T(i32)
        } do {
        ^bb0(%w: T(i32)):
          %next = arith.addi %w, %w : T(i32)
          scf.yield %next : T(i32)
        } // i32""",
        {"x": "i32"},
    ),
    "tosa.conv2d": tosa("conv2d", (), "1x3x4x3xf32", f"{CONV}f32", ZEROS, x="1x5x5x2xf32", w="3x3x2x2xf32", b="3xf32"),
    "tosa.conv2d of i8": tosa(
        "conv2d", (), "1x3x4x3xi32", f"{CONV}i32", POINTS, x="1x5x5x2xi8", w="3x3x2x2xi8", b="3xi32"
    ),
    "tosa.depthwise_conv2d": tosa(
        "depthwise_conv2d", (), "1x3x4x6xf32", f"{CONV}f32", ZEROS, x="1x5x5x2xf32", w="3x2x2x3xf32", b="6xf32"
    ),
    "tosa.transpose_conv2d": tosa(
        "transpose_conv2d",
        (),
        "1x6x5x3xf32",
        "stride = array<i64: 2, 1>, out_pad = array<i64: -1, 0, 0, 1>, acc_type = f32",
        ZEROS,
        x="1x3x3x2xf32",
        w="3x3x2x2xf32",
        b="3xf32",
    ),
    "tosa.matmul": tosa("matmul", (), "2x3x2xi32", "", POINTS, a="2x3x4xi8", b="2x4x2xi8"),
    "tosa.max_pool2d": tosa("max_pool2d", (), "1x3x5x2xf32", f"{WINDOW}, kernel = array<i64: 3, 2>", x="1x5x5x2xf32"),
    **{
        f"tosa.avg_pool2d of {kind}": tosa(
            "avg_pool2d",
            (),
            f"1x3x5x2x{kind}",
            f"{WINDOW}, kernel = array<i64: 3, 2>, acc_type = {wide}",
            zeros,
            x=f"1x5x5x2x{kind}",
        )
        for kind, wide, zeros in (("f32", "f32", ZEROS), ("i8", "i32", POINTS))
    },
    "tosa.rescale": rescale("SINGLE_ROUND"),
    "tosa.rescale twice": rescale("DOUBLE_ROUND"),
    "tosa.rescale without a sign": rescale("SINGLE_ROUND", "true", "i8"),
    "tosa.resize": resize("BILINEAR", "f32", "f32"),
    "tosa.resize of i8": resize("BILINEAR", "i8", "i32"),
    "tosa.resize to the nearest": resize("NEAREST_NEIGHBOR", "f32", "f32"),
    "tosa.mul": tosa("mul", (), "6x5xi32", "", [("2", "1xi8")], a="6x1xi32", b="1x5xi32"),
    "tosa.negate": tosa("negate", (), "9xi8", "", [("120", "1xi8"), ("5", "1xi8")], x="9xi8"),
    "tosa.shift": tosa("arithmetic_right_shift", (), "30xi32", "round = true", [("2", "1xi32")], x="30xi32"),
    "tosa.cast": tosa("cast", (), "30xi8", x="30xf32"),
    "tosa.table": tosa("table", (), "30xi8", x="30xi8", t="256xi8"),
    "tosa.table of i16": tosa("table", (), "30xi32", x="30xi16", t="513xi16"),
    "tosa.argmax": tosa("argmax", (), "6xi32", "axis = 1 : i32", x="6x9xf32"),
    "tosa.reduce_product": tosa("reduce_product", (), "6x1xf32", "axis = 1 : i32", x="6x3xf32"),
    "tosa.slice": tosa("slice", (), "2x3xf32", "", [("[1, 2]", "2xindex"), ("[2, 3]", "2xindex")], x="4x6xf32"),
    "tosa.tile": tosa("tile", (), "4x9xf32", "", [("[2, 3]", "2xindex")], x="2x3xf32"),
    "tosa.gather": tosa("gather", (), "2x2x3xf32", "", [("[[3, 0], [1, 1]]", "2x2xi32")], x="2x4x3xf32"),
    "tosa.scatter": tosa(
        "scatter", (0, 2, 1), "2x4x3xf32", "", [("[[3, 0], [1, 2]]", "2x2xi32")], x="2x4x3xf32", u="2x2x3xf32"
    ),
}
SAMPLE = ("conv_2d_ngchw_fgchw", "a branch that guards a read", "tosa.rescale twice", "slices")


@pytest.mark.parametrize(
    "name", [pytest.param(name, marks=pytest.mark.slow if name in SAMPLE else pytest.mark.full) for name in CASES]
)
def test_against_iree(name):
    body, types = CASES[name]
    text = function(body, **types)
    args = inputs_for(text)
    irrun.check(text, args, backend="iree").assert_ok()
    expected = irrun.run(text, args).outputs
    for flags in ([], ["--mlir-print-op-generic"]):
        printed = irrun.load(tool("iree-opt", text, *flags).stdout, args)
        assert not printed.problems
        np.testing.assert_array_equal(irrun.run(printed).outputs[0], expected[0])
