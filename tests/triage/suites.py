"""Small suites of ONNX cases, and ONNX Runtime with faults planted on top."""

import os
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


def faulty(program, example_inputs):
    """Each compile leaves its process's id in the file CALLS. `Atan` waits for as long as the file GATE exists."""
    import onnxruntime

    ops = [node.op_type for node in program.graph.node]
    with open(os.environ["CALLS"], "a") as file:
        print(os.getpid(), *ops, file=file)
    while "Atan" in ops and Path(os.environ["GATE"]).exists():
        time.sleep(0.05)
    if "Sinh" in ops:
        raise NotImplementedError(f"no kernel for Sinh among {len(ops)} nodes <b>")
    if "Asinh" in ops:
        os.abort()
    for node in program.graph.node:
        node.op_type = {"Cos": "Sin", "Floor": "Ceil"}.get(node.op_type, node.op_type)
    session = onnxruntime.InferenceSession(program.SerializeToString())
    return lambda x: session.run(None, {"x": x})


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
    until(lambda: any("Atan" in call for call in calls()))


def stages(result):
    return dict(zip(result.table["case"], result.table["stage"], strict=True))
