"""Seeded random dataflow, written out as StableHLO, HLO or ONNX, under any names and in any valid order."""

import random
from dataclasses import dataclass, replace

import numpy as np

X, Y = np.random.default_rng(0).uniform(-1, 1, (2, 4, 4)).astype(np.float32)
UNARY = {"tanh": "Tanh", "sine": "Sin", "cosine": "Cos", "negate": "Neg"}
BINARY = {"add": "Add", "subtract": "Sub", "multiply": "Mul"}


@dataclass(frozen=True)
class Line:
    """Operands 0 and 1 are the inputs, and operand `n + 2` is line `n`."""

    op: str
    operands: tuple = ()
    setting: object = None


def generate(seed, size):
    rng, lines = random.Random(seed), []
    while len(lines) < size:
        a, b = (rng.randrange(max(0, len(lines) - 4), len(lines) + 2) for _ in range(2))
        op = rng.choice([*UNARY, *BINARY, "transpose", "constant"])
        if op == "constant":
            lines += [Line(op, (), rng.choice([0.5, 0.75, 1.25])), Line("add", (a, len(lines) + 2))]
        else:
            lines.append(Line(op, (a, b) if op in BINARY else (a,), (1, 0) if op == "transpose" else None))
        if op in BINARY:  # Keeps the numbers small.
            lines.append(Line("sine", (len(lines) + 1,)))
    return lines


def planted(lines, seed):
    """The lines with one changed, and its position."""
    rng = random.Random(seed)
    line = lines[position := rng.randrange(len(lines))]
    if line.op == "constant":
        line = replace(line, setting=line.setting + 0.125)
    elif line.op == "transpose":
        line = replace(line, setting=(0, 1))
    else:
        line = replace(line, op=rng.choice([op for op in (UNARY if line.op in UNARY else BINARY) if op != line.op]))
    return [*lines[:position], line, *lines[position + 1 :]], position


def write(lines, format, shuffle=None):
    """In order, line `n` is named `v{n + 2}`. Shuffled, the same names go to other lines."""
    order, numbers = list(range(len(lines))), list(range(len(lines) + 2))
    if shuffle is not None:
        rng, depth = random.Random(shuffle), [0.0, 0.0]
        rng.shuffle(numbers)
        for line in lines:
            depth.append(max((depth[each] for each in line.operands), default=0) + rng.uniform(0.1, 3))
        order.sort(key=lambda position: depth[position + 2])
    names = [f"{'%' * (format == 'stablehlo')}v{number}" for number in numbers]
    used = {operand for line in lines for operand in line.operands}
    results = [names[each] for each in range(2, len(names)) if each not in used]
    body = [(names[n + 2], lines[n], ", ".join(names[each] for each in lines[n].operands)) for n in order]
    return {"stablehlo": _stablehlo, "hlo": _hlo, "onnx": _onnx}[format](names[0], names[1], body, results)


def _stablehlo(x, y, body, results):
    t = "tensor<4x4xf32>"
    types = ", ".join([t] * len(results))
    text = [f"func.func @main({x}: {t}, {y}: {t}) -> ({types}) {{"]
    for name, line, operands in body:
        rest = f"dense<{line.setting}> : {t}" if line.op == "constant" else f"{operands} : {t}"
        rest = f"{operands}, dims = {list(line.setting)} : ({t}) -> {t}" if line.op == "transpose" else rest
        text.append(f"  {name} = stablehlo.{line.op} {rest}")
    return "\n".join([*text, f"  return {', '.join(results)} : {types}", "}"])


def _hlo(x, y, body, results):
    t = "f32[4,4]{1,0}"
    text = ["HloModule m", "ENTRY main {", f"  {x} = {t} parameter(0)", f"  {y} = {t} parameter(1)"]
    for name, line, operands in body:
        if line.op == "constant":
            text += [
                f"  c{name} = f32[] constant({line.setting})",
                f"  {name} = {t} broadcast(c{name}), dimensions={{}}",
            ]
        else:
            attribute = ", dimensions={{{},{}}}".format(*line.setting) if line.setting else ""
            text.append(f"  {name} = {t} {line.op}({operands}){attribute}")
    return "\n".join([*text, f"  ROOT all = ({', '.join([t] * len(results))}) tuple({', '.join(results)})", "}"])


def _onnx(x, y, body, results):
    outputs = ", ".join(f"float[4,4] {name}" for name in results)
    text = ['<ir_version: 9, opset_import: ["" : 18]>', f"main (float[4,4] {x}, float[4,4] {y}) => ({outputs}) {{"]
    for name, line, operands in body:
        if line.op == "constant":
            op = f"Constant <value = float[4,4] {{{', '.join([str(line.setting)] * 16)}}}>"
        else:
            op = f"Transpose <perm = {list(line.setting)}>" if line.setting else (UNARY | BINARY)[line.op]
        text.append(f"  {name} = {op} ({operands})")
    return "\n".join([*text, "}"])
