"""Triage ONNX's node tests, as IREE imports them, on the IREE of August 2024, and seek the pass of each mismatch.

python benchmarks/triage.py [FOLDER]
"""

import sys
import time
from pathlib import Path

import irrun

OLD_IREE = ["iree-compiler==20240828.999", "iree-runtime==20240828.999"]


def suite():
    sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
    from conformance import torch_onnx_node

    return torch_onnx_node.folder()


def main():
    folder = sys.argv[1] if len(sys.argv) > 1 else suite()
    started = time.monotonic()
    backend = irrun.backend("iree", requires=OLD_IREE, timeout=120)
    result = irrun.triage(folder, backend=backend)
    print(result)
    print(result.table["stage"].value_counts().to_string())
    print(f"{time.monotonic() - started:.0f} s; {result.table['reused'].sum()} results came from the journal.")
    for group in result.groups[result.groups["op"] == "torch.aten.sum.dim_IntList"].to_dict("records"):
        shares = f"{group['share']:.1%} of the failures, {group['share_of_all']:.1%} of all cases"
        print(f"{group['op']}: {group['count']} cases, {shares}; the smallest is {group['example']}.")
    for path in map(Path, result.table["path"][result.table["stage"] == "mismatch"]):
        if "f64" not in irrun.load(path).to_text():
            found = irrun.find_pass(path, backend=backend)
            print(f"{path.name}: {found.name or 'no pass'}. {found.reason}", flush=True)


if __name__ == "__main__":
    main()
