"""Which of the reported failures `work_around` cures with no setting of the compiler, how, and how soon.

    python benchmarks/work_arounds.py CASES [PATTERN]

CASES is the collection of real failures. Each cure is saved, and then judged by the collection's own script, which
needs no irrun. That script's run of the unchanged case is the floor. Every measurement is of a cold process.
"""

import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "tests"))

import irrun
import reported
from irrun._verbs.work_around.result import changes_of


def cure(folder: Path, into: Path) -> None:
    source, args, backend = reported.opened(folder)
    fixed = irrun.work_around(source, args, backend=backend, settings=False, progress=False)
    rewrites = [each.rewrite for each in changes_of(fixed)]
    limits = [
        ("lossy" if each.lossy else "not exact" if each.caveat else "one shape" * each.one_shape) for each in rewrites
    ]
    reported.with_work_around(folder, fixed, into)
    titles = "; ".join(dict.fromkeys(each.title for each in changes_of(fixed)))
    print(json.dumps([fixed.ok, titles, ", ".join(sorted(set(filter(None, limits)))) or "exact"]))


def row(cases: Path, folder: Path) -> tuple[bool, str]:
    with tempfile.TemporaryDirectory() as scratch:
        into = Path(scratch, "cured")
        os.environ["TORCHINDUCTOR_CACHE_DIR"] = f"{scratch}/own"
        start = time.monotonic()
        before, _ = reported.stage_without_irrun(cases, folder)
        floor = time.monotonic() - start
        os.environ["TORCHINDUCTOR_CACHE_DIR"] = f"{scratch}/irrun"
        start = time.monotonic()
        printed = subprocess.check_output([sys.executable, __file__, "--cure", folder, into], text=True)
        seconds = time.monotonic() - start
        ok, titles, limits = json.loads(printed.splitlines()[-1])
        after, _ = reported.stage_without_irrun(cases, into)
    is_cured = ok and before != "ok" and after == "ok"
    said = f"{titles} | {limits}" if is_cured else f"None: irrun says ok={ok}, and the script {after} | "
    return is_cured, f"| `{folder.name}` | {before} | {said} | {seconds:.1f} | {floor:.1f} |"


def main(cases: str, pattern: str = "*") -> None:
    os.environ.setdefault("ATEN_CPU_CAPABILITY", "avx2")  # With wider vectors inductor gets one of them right.
    print("| Case | Stage | Change | It is | Seconds | The failing run |\n| --- | --- | --- | --- | --: | --: |")
    verdicts = []
    for path in sorted(Path(cases).resolve().glob(f"reported/{pattern}/case.json")):
        is_cured, line = row(path.parents[2], path.parent)
        verdicts.append(is_cured)
        print(line, flush=True)
    print(f"\n{sum(verdicts)} of {len(verdicts)} are cured.")


if __name__ == "__main__":
    cure(*map(Path, sys.argv[2:])) if sys.argv[1:2] == ["--cure"] else main(*sys.argv[1:] or sys.exit(__doc__))
