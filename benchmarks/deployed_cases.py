"""The whole wait for a culprit on OpenVINO, ExecuTorch and TVM, beside the failing run itself.

    python benchmarks/deployed_cases.py ../shared/cases/more-compilers

Each is a fresh process, from its start to its end. The failing run is the case's own script, `raw.py`.
"""

import argparse
import json
import subprocess
import sys
import time
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "tests"))

from deployed import REQUIRES
from irrun._runner import environments

OWN = """\
import runpy, sys
sys.modules["openvino_telemetry"] = None
sys.path.insert(0, {folder!r})
runpy.run_path({folder!r} + "/raw.py", run_name="__main__")"""

SEARCH = """\
import irrun, os, runpy
os.chdir({folder!r})
source = runpy.run_path("case.py")["make"]() if os.path.exists("case.py") else ("model.onnxtxt", "inputs.npz")
backend = irrun.backend({name!r}, requires={requires!r})
assert next(irrun.find_culprits(*source, backend=backend, progress=False)).confirmed"""


def seconds(argv: list[str], status: int) -> float:
    start = time.perf_counter()
    done = subprocess.run(argv, capture_output=True, text=True, env=environments.variables(argv[0]))
    if done.returncode != status:
        sys.exit(f"{argv[-1]}\nended with {done.returncode}:\n{done.stderr[-2000:]}")
    return time.perf_counter() - start


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", type=Path)
    print("| Case | Own run s | Confirmed culprit s | Of own run |\n| --- | --: | --: | --: |")
    for file in sorted(parser.parse_args().cases.resolve().glob("*/case.json")):
        name, folder = json.loads(file.read_text())["backend"], str(file.parent)
        python = environments.build(sys.executable, [*REQUIRES[name], *["onnx"] * (name == "openvino")], ())
        own = seconds([python, "-B", "-c", OWN.format(folder=folder)], 1)
        ours = seconds(
            [sys.executable, "-B", "-c", SEARCH.format(folder=folder, name=name, requires=REQUIRES[name])], 0
        )
        print(f"| `{file.parent.name}` | {own:.1f} | {ours:.1f} | {ours / own:.1f} |", flush=True)


if __name__ == "__main__":
    main()
