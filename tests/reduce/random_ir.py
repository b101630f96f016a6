"""Seeded random programs in each IR, with constants, reductions, calls, loops and branches."""

import random

UNARY = ("tanh", "abs", "neg", "sin", "cos", "floor")
BINARY = ("add", "mul", "sub")
ROWS, COLUMNS = 5, 7


class Emitter:
    """Every value that the generator passes about is a float matrix. Names repeat from one function to the next."""

    kinds = ("unary", "unary", "binary", "binary", "constant", "reduce", "call", "loop", "branch")

    def __init__(self, seed):
        self.rng, self.functions, self.count = random.Random(seed), [], 0

    def fresh(self):
        self.count += 1
        return f"v{self.count}"

    def body(self, values, size, depth):
        """Its lines, and the last two values that they define."""
        values, lines = list(values), []
        for _ in range(size):
            kind = self.rng.choice([k for k in self.kinds if depth or k not in ("call", "loop", "branch")])
            a, b, out = self.rng.choice(values[-2:]), self.rng.choice(values), self.fresh()
            if kind in ("unary", "binary"):
                op = self.rng.choice(UNARY if kind == "unary" else BINARY)
                lines += self.op(out, self.spelled(op), *(a, b)[: 1 + (kind == "binary")])
            elif kind in ("constant", "reduce"):
                lines += getattr(self, kind)(out, a)
            else:
                lines += getattr(self, kind)(out, a, b, depth - 1)
            values.append(out)
        return lines, values[-2:]

    def callee(self, depth):
        """Sometimes one that is called already."""
        known = [name for name, _ in self.functions if name.startswith("callee")]
        if known and self.rng.random() < 0.4:
            return self.rng.choice(known)
        count, self.count = self.count, 0
        lines, (_, last) = self.body(["x", "y"], 3, depth)
        self.count, name = count, f"callee{len(self.functions)}"
        self.functions.append((name, self.function(name, lines, last)))
        return name

    def text(self):
        lines, results = self.body(["x", "y"], 8, 2)
        return self.module("\n".join(lines), results, "\n".join(text for _, text in self.functions))


class StableHlo(Emitter):
    type = f"tensor<{ROWS}x{COLUMNS}xf32>"

    @staticmethod
    def spelled(op):
        return {"neg": "negate", "sin": "sine", "cos": "cosine", "mul": "multiply", "sub": "subtract"}.get(op, op)

    def mark(self, op):
        return f"stablehlo.{self.spelled(op)}"

    def op(self, out, op, *operands):
        return [f"%{out} = stablehlo.{op} {', '.join(f'%{each}' for each in operands)} : {self.type}"]

    def constant(self, out, a):
        return [f"%{out}c = stablehlo.constant dense<0.5> : {self.type}", *self.op(out, "maximum", a, f"{out}c")]

    def reduce(self, out, a):
        t, row = self.type, f"tensor<{ROWS}xf32>"
        return [
            f"%{out}c = stablehlo.constant dense<9.0> : tensor<f32>",
            f"%{out}r = stablehlo.reduce(%{a} init: %{out}c) applies stablehlo.minimum across dimensions = [1]"
            f" : ({t}, tensor<f32>) -> {row}",
            f"%{out} = stablehlo.broadcast_in_dim %{out}r, dims = [0] : ({row}) -> {t}",
        ]

    def call(self, out, a, b, depth):
        return [f"%{out} = func.call @{self.callee(depth)}(%{a}, %{b}) : ({self.type}, {self.type}) -> {self.type}"]

    def loop(self, out, a, b, depth):
        lines, (_, last) = self.body([b, f"{out}s"], 3, depth)
        return [
            f"%{out}t = stablehlo.constant dense<true> : tensor<i1>",
            f"%{out}go, %{out} = stablehlo.while(%{out}i = %{out}t, %{out}s = %{a}) : tensor<i1>, {self.type}",
            f"cond {{\nstablehlo.return %{out}i : tensor<i1>\n}} do {{",
            *lines,
            f"%{out}f = stablehlo.constant dense<false> : tensor<i1>",
            f"stablehlo.return %{out}f, %{last} : tensor<i1>, {self.type}\n}}",
        ]

    def branch(self, out, a, b, depth):
        arms = [self.body([a, b], 2, depth) for _ in range(2)]
        texts = ("\n".join([*lines, f"stablehlo.return %{last} : {self.type}"]) for lines, (_, last) in arms)
        return [
            f"%{out}p = stablehlo.constant dense<true> : tensor<i1>",
            f'%{out} = "stablehlo.if"(%{out}p) ({{\n' + "\n}, {\n".join(texts) + f"\n}}) : (tensor<i1>) -> {self.type}",
        ]

    def function(self, name, lines, last):
        t, body = self.type, "\n".join(lines)
        return f"func.func private @{name}(%x: {t}, %y: {t}) -> {t} {{\n{body}\nreturn %{last} : {t}\n}}"

    attributes = ""

    def module(self, body, results, functions):
        t = self.type
        head = f"func.func @main(%x: {t}, %y: {t}) -> ({t}, {t}){self.attributes}"
        return f"module {{\n{head} {{\n{body}\nreturn %{results[0]}, %{results[1]} : {t}, {t}\n}}\n{functions}\n}}\n"


class TorchOnnx(StableHlo):
    kinds = ("unary", "unary", "binary", "binary", "constant", "reduce")
    type = f"!torch.vtensor<[?,{COLUMNS}],f32>"
    attributes = " attributes {torch.onnx_meta.ir_version = 8 : si64, torch.onnx_meta.opset_version = 18 : si64}"
    spelled = staticmethod(str.capitalize)

    def mark(self, op):
        return f"onnx.{self.spelled(op)}"

    def op(self, out, op, *operands, types=None, result=None):
        given, types = ", ".join(f"%{each}" for each in operands), ", ".join(types or [self.type] * len(operands))
        return [f'%{out} = torch.operator "onnx.{op}"({given}) : ({types}) -> {result or self.type}']

    def literal(self, out, value, type):
        return f'%{out} = torch.operator "onnx.Constant"() {{torch.onnx.value = {value}}} : () -> {type}'

    def constant(self, out, a):
        scalar = "!torch.vtensor<[],f32>"
        return [
            f"%{out}n = torch.constant.none",
            self.literal(f"{out}c", "dense<0.5> : tensor<f32>", scalar),
            *self.op(out, "Clip", a, f"{out}n", f"{out}c", types=[self.type, "!torch.none", scalar]),
        ]

    def reduce(self, out, a):
        axes, row = "!torch.vtensor<[1],si64>", "!torch.vtensor<[?,1],f32>"
        return [
            self.literal(f"{out}c", "dense<1> : tensor<1xsi64>", axes),
            *self.op(f"{out}r", "ReduceSum", a, f"{out}c", types=[self.type, axes], result=row),
            *self.op(out, "Max", a, f"{out}r", types=[self.type, row]),
        ]


class Torch(StableHlo):
    kinds = ("unary", "unary", "binary", "binary", "reduce", "call", "loop", "branch")
    type = f"!torch.vtensor<[{ROWS},{COLUMNS}],f32>"
    spelled = staticmethod(str)

    def mark(self, op):
        return f"torch.aten.{op}"

    def op(self, out, op, a, b=None):
        t = self.type
        if b is None:
            return [f"%{out} = torch.aten.{op} %{a} : {t} -> {t}"]
        if op == "mul":
            return [f"%{out} = torch.aten.mul.Tensor %{a}, %{b} : {t}, {t} -> {t}"]
        one = f"%{out}c = torch.constant.int 1"
        return [one, f"%{out} = torch.aten.{op}.Tensor %{a}, %{b}, %{out}c : {t}, {t}, !torch.int -> {t}"]

    def reduce(self, out, a):
        t, row, ints = self.type, f"!torch.vtensor<[{ROWS},1],f32>", "!torch.list<int>"
        return [
            f"%{out}c = torch.constant.int 1",
            f"%{out}k = torch.constant.bool true",
            f"%{out}l = torch.prim.ListConstruct %{out}c : (!torch.int) -> {ints}",
            f"%{out}r = torch.aten.amax %{a}, %{out}l, %{out}k : {t}, {ints}, !torch.bool -> {row}",
            f"%{out}s = torch.aten.size %{a} : {t} -> {ints}",
            f"%{out} = torch.aten.broadcast_to %{out}r, %{out}s : {row}, {ints} -> {t}",
        ]

    def loop(self, out, a, b, depth):
        t = self.type
        lines, (_, last) = self.body([b, f"{out}s"], 3, depth)
        return [
            f"%{out}n = torch.constant.int 2",
            f"%{out}t = torch.constant.bool true",
            f"%{out} = torch.prim.Loop %{out}n, %{out}t, init(%{a}) {{\n^bb0(%{out}i: !torch.int, %{out}s: {t}):",
            *lines,
            f"torch.prim.Loop.condition %{out}t, iter(%{last} : {t})\n}} : (!torch.int, !torch.bool, {t}) -> {t}",
        ]

    def branch(self, out, a, b, depth):
        arms = [self.body([a, b], 2, depth) for _ in range(2)]
        texts = ("\n".join([*lines, f"torch.prim.If.yield %{last} : {self.type}"]) for lines, (_, last) in arms)
        head = f"%{out} = torch.prim.If %{out}p -> ({self.type}) {{\n"
        return [f"%{out}p = torch.constant.bool true", head + "\n} else {\n".join(texts) + "\n}"]


class Hlo(Emitter):
    type = f"f32[{ROWS},{COLUMNS}]"
    spelled = staticmethod(StableHlo.spelled)

    def mark(self, op):
        return f" {self.spelled(op)}("

    def op(self, out, op, *operands):
        return [f"{out} = {self.type} {op}({', '.join(operands)})"]

    def constant(self, out, a):
        half = [f"{out}c = f32[] constant(0.5)", f"{out}b = {self.type} broadcast({out}c), dimensions={{}}"]
        return [*half, *self.op(out, "maximum", a, f"{out}b")]

    def reduce(self, out, a):
        return [
            f"{out}c = f32[] constant(9)",
            f"{out}r = f32[{ROWS}] reduce({a}, {out}c), dimensions={{1}}, to_apply=least",
            f"{out} = {self.type} broadcast({out}r), dimensions={{0}}",
        ]

    def call(self, out, a, b, depth):
        return [f"{out} = {self.type} call({a}, {b}), to_apply={self.callee(depth)}"]

    def branch(self, out, a, b, depth):
        lines, (_, last) = self.body(["x", "y"], 3, 0)
        name = f"fused{len(self.functions)}"
        self.functions.append((name, self.function(name, lines, last)))
        return [f"{out} = {self.type} fusion({a}, {b}), kind=kLoop, calls={name}"]

    def loop(self, out, a, b, depth):
        t, state = self.type, f"(pred[], {self.type}, {self.type})"
        lines, (_, last) = self.body(["x", "y"], 3, depth)
        name, head = f"loop{len(self.functions)}", f"state = {state} parameter(0)"
        unpack = [f"{each} = {t} get-tuple-element(state), index={i}" for i, each in ((1, "x"), (2, "y"))]
        body = "\n".join(
            [head, *unpack, *lines, "no = pred[] constant(false)", f"ROOT next = {state} tuple(no, {last}, y)"]
        )
        test = f"{head}\nROOT go = pred[] get-tuple-element(state), index=0"
        self.functions.append((name, f"{name}_test {{\n{test}\n}}\n{name} {{\n{body}\n}}"))
        return [
            f"{out}t = pred[] constant(true)",
            f"{out}s = {state} tuple({out}t, {a}, {b})",
            f"{out}w = {state} while({out}s), condition={name}_test, body={name}",
            f"{out} = {t} get-tuple-element({out}w), index=1",
        ]

    def function(self, name, lines, last):
        body = "\n".join([f"x = {self.type} parameter(0)", f"y = {self.type} parameter(1)", *lines[:-1]])
        return f"{name} {{\n{body}\nROOT {lines[-1]}\n}}"

    def module(self, body, results, functions):
        least = "least {\na = f32[] parameter(0)\nb = f32[] parameter(1)\nROOT c = f32[] minimum(a, b)\n}"
        root = f"both = ({self.type}, {self.type}) tuple({', '.join(results)})"
        return f"HloModule m\n{least}\n{functions}\nENTRY {self.function('main', [body, root], 'both')}\n"


class Onnx(Emitter):
    type = f"float[{ROWS},{COLUMNS}]"
    spelled = staticmethod(str.capitalize)
    opsets = 'opset_import: ["" : 18, "local" : 1]'

    def mark(self, op):
        return f"= {self.spelled(op)} ("

    def op(self, out, op, *operands):
        return [f"{out} = {op} ({', '.join(operands)})"]

    def constant(self, out, a):
        return [f"{out}c = Constant <value = float {{0.5}}> ()", f"{out} = Clip ({a}, , {out}c)"]

    def reduce(self, out, a):
        return [
            f"{out}c = Constant <value = int64[1] {{1}}> ()",
            f"{out}r = ReduceSum ({a}, {out}c)",
            f"{out}s = Shape ({a})",
            f"{out} = Expand ({out}r, {out}s)",
        ]

    def call(self, out, a, b, depth):
        return [f"{out} = local.{self.callee(depth)} ({a}, {b})"]

    def loop(self, out, a, b, depth):
        lines, (_, last) = self.body([b, f"{out}s"], 3, depth)
        head = f"body (int64 {out}i, bool {out}go, {self.type} {out}s) => (bool {out}on, {self.type} {last})"
        body = "\n".join([f"{out}on = Identity ({out}go)", *lines])
        return [
            f"{out}n = Constant <value = int64 {{2}}> ()",
            f"{out}t = Constant <value = bool {{1}}> ()",
            f"{out} = Loop <body = {head} {{\n{body}\n}}> ({out}n, {out}t, {a})",
        ]

    def branch(self, out, a, b, depth):
        arms = {name: self.body([a, b], 2, depth) for name in ("then_branch", "else_branch")}
        texts = (
            f"{name} = g () => ({self.type} {v[1]}) {{\n{' '.join(lines)}\n}}" for name, (lines, v) in arms.items()
        )
        return [f"{out}p = Constant <value = bool {{1}}> ()", f"{out} = If <{', '.join(texts)}> ({out}p)"]

    def function(self, name, lines, last):
        return f'<domain: "local", {self.opsets}>\n{name} (x, y) => ({last}) {{\n' + "\n".join(lines) + "\n}"

    def module(self, body, results, functions):
        t = self.type
        head = f"main ({t} x, {t} y) => ({t} {results[0]}, {t} {results[1]})"
        return f"<ir_version: 10, {self.opsets}>\n{head} {{\n{body}\n}}\n{functions}\n"
