"""The kernel tests, the conformance suites, the backends and the benchmark on a real GPU. Name parts to run those.

It needs CuPy, torch, pytest and irrun's own dependencies, but not irrun installed. A part that lacks a package is
reported as not run. Each part is stopped short of ten minutes.
"""

import argparse
import importlib.util
import os
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
LIMIT, GRACE = 570, 15  # Seconds.


def pytest(folder, names):
    files = [f"tests/{folder}/test_{name}.py" for name in names.split()]
    return ["-m", "pytest", "-q", "-m", "not full", "-p", "no:cacheprovider", *files]


def shares(name, needs, count, *suites):
    command = ["-m", "gpu.suites", *suites, "--share"]
    return {f"{name}-{k}": (needs, [*command, f"{k}/{count}"]) for k in range(1, count + 1)}


# By name: the packages that it needs, and Python's arguments. CuPy compiles a kernel for each function, dtype and
# rank that it meets, and on a first run that takes most of the time.
PARTS = {
    "device": ("", pytest("gpu", "arrays verbs")),
    "backends-torch": ("", ["-m", "pytest", "-q", "-p", "no:cacheprovider", "tests/gpu/on_a_device.py"]),
    "backends-ir": ("", pytest("gpu", "runtimes")),
    "benchmark": ("transformers", ["benchmarks/gpu.py"]),
    "aten-1": ("expecttest", pytest("engine", "elementwise promotion factories reductions")),
    "aten-2": ("expecttest", pytest("engine", "executor movement mutation views")),
    "aten-3": ("expecttest", pytest("engine", "layers products windows")),
    "stablehlo": ("", pytest("stablehlo", "checks elementwise quantized shape_dialects specified")),
    "xla": ("jax", [*pytest("stablehlo", "regions structure"), "tests/hlo/test_executor.py"]),
    "torch-mlir": ("", pytest("torch_mlir_ir", "dialect script")),
    "onnx": ("onnx onnxruntime", pytest("onnx_ir", "layers onnx_kernels")),
    **shares("onnx-node", "onnx", 2, "onnx_node"),
    **shares("torch-onnx-node", "onnx", 2, "torch_onnx_node"),
    **shares("stablehlo-suites", "", 6, *(f"stablehlo_{x}" for x in ("interpret", "testdata", "dynamic", "quantized"))),
    **shares("opinfo", "expecttest", 8, "opinfo"),
}


def interrupted(run: subprocess.Popen[bytes]) -> bytes:
    """Its output. Unlike a kill, an interrupt lets it report what it has found so far."""
    run.send_signal(signal.SIGINT)
    try:
        return run.communicate(timeout=GRACE)[0]
    except subprocess.TimeoutExpired:
        run.kill()
        return run.communicate()[0]


def outcome(name: str, device: str, limit: float) -> str:
    needs, arguments = PARTS[name]
    if missing := [package for package in needs.split() if not importlib.util.find_spec(package)]:
        return f"not run: it needs {', '.join(missing)}"
    if name.startswith("backends") and not device.startswith("cuda"):
        return "not run: it needs a GPU"
    paths = os.pathsep.join([str(ROOT / "toolkit"), str(ROOT / "tests"), *sys.path[1:]])
    environment = {**os.environ, "PYTHONPATH": paths, "IRRUN_TEST_DEVICE": device, "JAX_PLATFORMS": "cpu"}
    if name.startswith("backends"):  # The engine stays on the host, as it does by default.
        environment["IRRUN_TEST_TORCH_DEVICE"] = environment.pop("IRRUN_TEST_DEVICE")
    command = [sys.executable, *arguments, *(["--device", device] if name == "benchmark" else [])]
    start = time.monotonic()
    with subprocess.Popen(command, cwd=ROOT, env=environment, stdout=subprocess.PIPE, stderr=subprocess.STDOUT) as run:
        try:
            output = run.communicate(timeout=limit)[0]
            text = f"{'FAILED' if run.returncode else 'passed'} in {time.monotonic() - start:.0f} s"
        except subprocess.TimeoutExpired:
            output = interrupted(run)
            text = "FAILED: out of time. CuPy keeps the kernels that it has compiled, so a second run gets further."
    print(f"\n== {name}: {text}\n{output.decode(errors='replace')}", flush=True)
    return text


def main():
    parser = argparse.ArgumentParser(description=__doc__, epilog=f"The parts: {' '.join(PARTS)}")
    parser.add_argument("parts", nargs="*", help="names, or their beginnings")
    parser.add_argument("--device", default="cuda", help="cuda, cuda:N, stand-in, or cpu to see what fails anyway")
    parser.add_argument("--jobs", type=int, default=1, help="parts at once; the benchmark still runs alone")
    parser.add_argument("--limit", type=float, default=LIMIT, help="seconds for each part; default: %(default)s")
    options = parser.parse_args()
    if unknown := [each for each in options.parts if not any(name.startswith(each) for name in PARTS)]:
        parser.error(f"there is no part {', '.join(unknown)}")
    if options.device not in ("stand-in", "cpu"):
        sys.path.insert(0, str(ROOT / "toolkit"))
        from irrun import IrrunError
        from irrun._engine.devices.device import find

        try:
            find(options.device)
        except IrrunError as error:
            parser.exit(2, f"{error}\n")
    names = [name for name in PARTS if name.startswith(tuple(options.parts or [""]))]
    outcomes = {name: outcome(name, options.device, options.limit) for name in names if name == "benchmark"}
    with ThreadPoolExecutor(options.jobs) as pool:
        rest = [name for name in names if name not in outcomes]
        outcomes |= zip(rest, pool.map(lambda name: outcome(name, options.device, options.limit), rest), strict=True)
    print("", *(f"{name}: {text}" for name, text in outcomes.items()), sep="\n")
    return any(text.startswith("FAILED") for text in outcomes.values())


if __name__ == "__main__":
    sys.exit(main())
