"""A dialect of three ops, and a compiler for it."""

import re

import numpy as np

X = np.array([-2.5, 0.25, 3.0], np.float32)


def chain(*ops, type="tensor<3xf32>"):
    """Each op is a name, and maybe attributes: `toy.scale {by = 2.0 : f32}`."""
    lines = [
        f'  %{i + 1} = "{name}"(%{i}) {attributes} : ({type}) -> {type}'
        for i, (name, _, attributes) in enumerate(op.partition(" ") for op in ops)
    ]
    return "\n".join([f"func.func @main(%0: {type}) -> {type} {{", *lines, f"  return %{len(ops)} : {type}", "}"])


SCALE = "toy.scale {by = 2.0 : f32}"
PROGRAM = chain(SCALE, "toy.square", "toy.shift", "stablehlo.negate")


def scale(xp, x, *, by):
    return x * by


def square(xp, x):
    return x * x


def shift(xp, x):
    return x + 1


KERNELS = {"toy.scale": scale, "toy.square": square, "toy.shift": shift}


def compiler(text, example_inputs, *, wrong="square", refuse=()):
    """Interprets a chain. The op `wrong` adds a half."""
    lines = re.findall(r'(%\w+) = "?[a-z]+\.(\w+)\W+?(%\w+)', text)
    if refused := {op for _, op, _ in lines} & set(refuse):
        raise NotImplementedError(f"cannot lower {refused.pop()}")
    rules = {"scale": lambda x: x * 2, "square": np.square, "shift": lambda x: x + 1, "negate": np.negative}

    def run(*inputs):
        values = dict(zip(re.findall(r"(%\w+):", text), inputs, strict=True))
        for result, op, operand in lines:
            values[result] = rules[op](values[operand]) + np.float32(0.5 * (op == wrong))
        return [values[name] for name in re.findall(r"%\w+", text.rpartition("return")[2])]

    return run
