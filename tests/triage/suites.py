"""Small suites; ONNX Runtime with faults planted on top; and a toy compiler for the tests that need many starts."""

import functools
import os
import re
import time
from pathlib import Path

import numpy as np
import onnx

X = np.array([0.25, 0.5, 0.75], np.float32)


def chain(*ops, size=3):
    names = ["x", *(f"v{index}" for index in range(len(ops) - 1)), "y"]
    body = "\n".join(f"{names[index + 1]} = {op}({names[index]})" for index, op in enumerate(ops))
    header = '<ir_version: 9, opset_import: ["" : 20]>'
    return onnx.parser.parse_model(f"{header} g (float[{size}] x) => (float[{size}] y) {{ {body} }}")


def write(folder, **cases):
    """A model file for each list of ops. Their sizes differ, so that no two are the same case."""
    folder.mkdir(parents=True, exist_ok=True)
    for size, (name, ops) in enumerate(cases.items(), 2):
        onnx.save(chain(*ops.split(), size=size), folder / f"{name}.onnx")
    return folder


def onnx_case(folder, op, expected):
    (data := folder / "test_data_set_0").mkdir(parents=True, exist_ok=True)
    onnx.save(chain(op), folder / "model.onnx")
    onnx.save_tensor(onnx.numpy_helper.from_array(X), data / "input_0.pb")
    onnx.save_tensor(onnx.numpy_helper.from_array(np.asarray(expected, np.float32)), data / "output_0.pb")


def mlir(*ops, name="main", size=3):
    type = f"tensor<{size}xf32>"
    body = "".join(f"  %v{index + 1} = stablehlo.{op} %v{index} : {type}\n" for index, op in enumerate(ops))
    return f"func.func @{name}(%v0: {type}) -> {type} {{\n{body}  return %v{len(ops)} : {type}\n}}\n"


def write_mlir(folder, **cases):
    folder.mkdir(parents=True, exist_ok=True)
    for size, (name, ops) in enumerate(cases.items(), 2):
        (folder / f"{name}.mlir").write_text(mlir(*ops.split(), size=size))
    return folder


def mlir_case(folder, op, expected):
    write_mlir(folder).joinpath("model.mlir").write_text(mlir(op))
    np.savez(folder / "inputs.npz", X)
    np.savez(folder / "expected.npz", expected)


def note(ops):
    """Each compile leaves its process's id in the file CALLS."""
    with open(os.environ["CALLS"], "a") as file:
        print(os.getpid(), *ops, file=file)


def faulty(program, example_inputs):
    import onnxruntime

    note(ops := [node.op_type for node in program.graph.node])
    if "Sinh" in ops:
        raise NotImplementedError(f"no kernel for Sinh among {len(ops)} nodes <b>")
    if "Asinh" in ops:
        os.abort()
    for node in program.graph.node:
        node.op_type = {"Cos": "Sin", "Floor": "Ceil"}.get(node.op_type, node.op_type)
    session = onnxruntime.InferenceSession(program.SerializeToString())
    return lambda x: session.run(None, {"x": x})


def toy(text, example_inputs):
    """It starts ten times as fast. It refuses `sine`, gets `cosine` wrong, and holds `tanh` while GATE exists."""
    note(ops := re.findall(r"stablehlo\.(\w+)", text))
    while "tanh" in ops and Path(os.environ["GATE"]).exists():
        time.sleep(0.05)
    if "sine" in ops:
        raise RuntimeError("model.mlir:2:8: error: failed to legalize operation 'stablehlo.sine'")
    kernels = {"negate": np.negative, "abs": np.abs, "tanh": np.tanh, "cosine": np.sin}
    return lambda x: functools.reduce(lambda value, op: kernels[op](value), ops, x)


def calls():
    path = Path(os.environ["CALLS"])
    return [line.split() for line in path.read_text().splitlines()] if path.exists() else []


def until(condition):
    for _ in range(6000):
        if condition():
            return
        time.sleep(0.05)
    raise TimeoutError("the condition never came true")


def until_held():
    until(lambda: any("tanh" in call for call in calls()))


def stages(result):
    return dict(zip(result.table["case"], result.table["stage"], strict=True))
