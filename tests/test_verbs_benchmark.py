"""`benchmarks/verbs.py` still runs. It checks each row's answer itself."""

import subprocess
import sys
from pathlib import Path

import pytest

SCRIPT = Path(__file__).parents[1] / "benchmarks" / "verbs.py"


def printed(*words):
    done = subprocess.run([sys.executable, SCRIPT, *words], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout.splitlines()


def ratios(*words):
    return [float(line.split("|")[7]) for line in printed(*words)[2:]]


def test_every_verb_has_rows_of_both_sizes():
    rows = [line.split() for line in printed("--list")]
    verbs = "load run step check compare diff find_nan rank_precision find_culprits find_pass find_release triage"
    verbs += " work_around"
    timed = {(verb, size) for verb, _, size, _ in rows}
    assert timed >= {(verb, size) for verb in verbs.split() for size in ("small", "large")}


@pytest.mark.slow
def test_the_table_has_the_worst_ratio_first():
    found = ratios("load,draw", "onnx", "small", "python,command")
    assert len(found) == 4 and found == sorted(found, reverse=True)


@pytest.mark.full
def test_every_small_row_gives_the_right_answer():
    assert len(ratios("small")) == len(printed("small", "--list"))
