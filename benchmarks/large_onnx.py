"""Peak resident memory of each process on ONNX models of 0.4 and 4 GB, beside ONNX Runtime by itself. For Linux.

The model is a stack of residual layers with external data. Each task has a fresh process. A peak counts the touched
pages of mapped files too, and the CPU time is that of all the task's processes.
"""

import argparse
import contextlib
import re
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import psutil

WIDTH = 4096
TASKS = ("onnxruntime", "run", "check", "compare", "find_culprits")
OTHERS = ("diff", "save", "find_pass", "iree")
# ONNX Runtime cannot load a model that ends so: `FuseReluClip` does not know doubles.
ENDINGS = {
    "right": ("float", "y = Tanh(x{0})"),
    "wrong": ("double", "wide = Cast <to = 11> (x{0}) positive = Relu(wide) y = Clip(positive, low)"),
}


def write_models(folder: Path, gigabytes: float) -> int:
    """Write `right.onnx` and `wrong.onnx`, which share their data. Gives the size of those."""
    import onnx.parser

    matrix = np.random.default_rng(0).standard_normal((WIDTH, WIDTH), np.float32) / WIDTH**0.5
    depth = max(1, round(gigabytes * 1e9 / matrix.nbytes))
    with (folder / "weights").open("wb") as file:
        file.writelines(np.roll(matrix, index) for index in range(depth))
    layer = "n{0} = LayerNormalization(x{0}, ones) h{0} = MatMul(n{0}, w{0}) g{0} = Gelu(h{0}) x{1} = Add(x{0}, g{0})"
    layers = " ".join(layer.format(index, index + 1) for index in range(depth))
    for name, (dtype, ending) in ENDINGS.items():
        model = onnx.parser.parse_model(
            f'<ir_version: 10, opset_import: ["" : 21]> layers (float[8,{WIDTH}] x0) => ({dtype}[8,{WIDTH}] y)'
            f"{{ {layers} {ending.format(depth)} }}"
        )
        model.graph.initializer.append(onnx.numpy_helper.from_array(np.ones(WIDTH, np.float32), "ones"))
        if name == "wrong":
            model.graph.initializer.append(onnx.numpy_helper.from_array(np.array(0.5), "low"))
        for index in range(depth):
            tensor = model.graph.initializer.add(name=f"w{index}", dims=matrix.shape, data_type=1, data_location=1)
            for key, value in {"location": "weights", "offset": index * matrix.nbytes, "length": matrix.nbytes}.items():
                tensor.external_data.add(key=key, value=str(value))
        (folder / f"{name}.onnx").write_bytes(model.SerializeToString())
    return depth * matrix.nbytes


def perform(task: str, folder: Path) -> str:
    right, wrong = folder / "right.onnx", folder / "wrong.onnx"
    x = np.random.default_rng(1).standard_normal((8, WIDTH), np.float32)
    if task == "onnxruntime":
        import onnxruntime

        return f"{len(onnxruntime.InferenceSession(right).run(None, {'x0': x}))} output"
    import irrun

    match task:
        case "run":
            return f"{len(irrun.run(right, (x,)).outputs)} output"
        case "check" | "iree":
            return irrun.check(right, (x,), backend="iree" if task == "iree" else None).stage
        case "compare":
            comparison = irrun.compare(right, (x,), backend="onnxruntime")
            return "ok" if comparison.ok else f"blames {comparison.first_mismatch}"
        case "find_culprits":
            culprit = next(irrun.find_culprits(wrong, (x,), progress=False))
            return f"{', '.join(culprit.ops)}; {'confirmed' if culprit.confirmed else 'not confirmed'}"
        case "find_pass":
            return str(irrun.find_pass(wrong, (x,)).name)
        case "diff":
            return "same" if irrun.diff(right, right, (x,)).ok else "different"
    with tempfile.TemporaryDirectory(dir=folder) as target:
        irrun.load(right).save(Path(target, "saved.onnx"))
        return ", ".join(sorted(each.name for each in Path(target).iterdir()))


def measure(task: str, folder: Path) -> tuple[int, int, float, str]:
    """The caller's peak, the largest of any other process, the CPU seconds, and the result."""
    job = subprocess.Popen([sys.executable, __file__, task, "--in", folder], stdout=subprocess.PIPE, text=True)
    root, peaks, seconds = psutil.Process(job.pid), {job.pid: 0}, {}
    while job.poll() is None:
        with contextlib.suppress(psutil.Error, OSError):
            for process in (root, *root.children(recursive=True)):
                if found := re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{process.pid}/status").read_text()):
                    peaks[process.pid] = 1024 * int(found[1])
                seconds[process.pid] = sum(process.cpu_times()[:2])
        time.sleep(0.05)
    result = job.communicate()[0].strip() or "failed"
    return peaks.pop(job.pid), max(peaks.values(), default=0), sum(seconds.values()), result


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tasks", nargs="*", default=TASKS, help=f"some of {', '.join((*TASKS, *OTHERS))}")
    parser.add_argument("--gigabytes", type=float, nargs="+", default=[0.4, 4])
    parser.add_argument("--in", dest="folder", type=Path, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if unknown := set(arguments.tasks) - {*TASKS, *OTHERS}:
        parser.error(f"there is no task {unknown.pop()}")
    if arguments.folder:
        print(perform(arguments.tasks[0], arguments.folder))
        return
    print(
        "| Weights GB | Task | Caller GB | Largest worker GB | CPU s | Result |\n| --: | --- | --: | --: | --: | --- |"
    )
    for gigabytes in arguments.gigabytes:
        with tempfile.TemporaryDirectory() as folder:
            size = write_models(Path(folder), gigabytes)
            for task in arguments.tasks:
                caller, worker, seconds, result = measure(task, Path(folder))
                peaks = f"{caller / 1e9:.2f} | " + (f"{worker / 1e9:.2f}" if worker else "")
                print(f"| {size / 1e9:.2f} | {task} | {peaks} | {seconds:.1f} | {result} |", flush=True)


if __name__ == "__main__":
    main()
