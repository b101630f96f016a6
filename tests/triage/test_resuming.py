import functools
import importlib
import os
import signal
import subprocess
import sys
import threading
from pathlib import Path

import numpy as np
import pytest

import irrun
from triage.suites import X, calls, mlir, mlir_case, stages, toy, until, until_held, write_mlir

HELD = {"a": "negate", "b": "sine", "c": "tanh", "d": "abs"}
STAGES = {"a.mlir": "ok", "b.mlir": "compile", "c.mlir": "ok", "d.mlir": "ok"}


def test_only_what_changed_is_checked_again(tmp_path):
    suite = write_mlir(tmp_path / "suite", a="negate", b="sine")
    mlir_case(suite / "c", "negate", -X)
    first = irrun.triage(suite, backend=toy, workers=1)
    moved = suite.rename(tmp_path / "moved")
    again = irrun.triage(moved, backend=toy, workers=1)
    assert len(calls()) == 3 and again.table["reused"].all()
    assert again.groups.drop(columns="path").equals(first.groups.drop(columns="path"))

    (moved / "b.mlir").write_text(mlir("abs"))
    mlir_case(moved / "c", "negate", X)
    changed = irrun.triage(moved, backend=toy, workers=1)
    assert stages(changed) == {"a.mlir": "ok", "b.mlir": "ok", "c": "mismatch"}
    assert list(changed.table["reused"]) == [True, False, False]
    assert not irrun.triage(moved, backend=toy, workers=1, resume=False).table["reused"].any()


def test_another_backend_never_gets_these_results(tmp_path):
    suite, journal = write_mlir(tmp_path / "suite", a="cosine"), tmp_path / "journal"
    backends = [toy, irrun.backend(toy, atol=10), lambda text, inputs: np.cos, toy]
    rows = [irrun.triage(suite, backend=each, journal=journal).table.iloc[0] for each in backends]
    assert [(row["stage"], row["reused"]) for row in rows] == [
        ("mismatch", False),
        ("ok", False),
        ("ok", False),
        ("mismatch", True),
    ]


@pytest.mark.full
def test_an_upgrade_or_an_edited_helper_is_noticed(tmp_path, monkeypatch):
    suite = write_mlir(tmp_path / "suite", a="negate")
    (packages := tmp_path / "site-packages").mkdir()
    (info := packages / "toy-0.dist-info").mkdir()
    monkeypatch.setenv("PYTHONPATH", str(packages))
    monkeypatch.setenv("PYTHONDONTWRITEBYTECODE", "1")
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    monkeypatch.syspath_prepend(tmp_path)
    (tmp_path / "toy_helper.py").write_text("SIGN = 1")
    helper = importlib.import_module("toy_helper")
    monkeypatch.setitem(sys.modules, "toy_helper", helper)

    def backend(program, example_inputs):
        import toy

        return functools.partial(np.multiply, np.float32(toy.SIGN * helper.SIGN))

    def stage(version, sign):
        (info / "METADATA").write_text(f"Name: toy\nVersion: {version}\n")
        (packages / "toy.py").write_text(f"SIGN = {sign}")
        return irrun.triage(suite, backend=backend).table["stage"][0]

    assert stage("1.0", 1) == "mismatch"
    assert stage("2.0", -1) == "ok"
    (tmp_path / "toy_helper.py").write_text("SIGN = -1")
    assert stage("2.0", -1) == "mismatch"


def test_an_interrupt_returns_what_is_done_and_the_next_call_goes_on(tmp_path, gate):
    suite = write_mlir(tmp_path, **HELD)

    def interrupt():
        until_held()
        signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)

    previous = signal.signal(signal.SIGINT, signal.default_int_handler)  # A job in the background ignores it.
    try:
        threading.Thread(target=interrupt).start()
        result = irrun.triage(suite, backend=toy, workers=1)
    finally:
        signal.signal(signal.SIGINT, previous)
    assert result.partial and result.remaining == ["c.mlir", "d.mlir"] and "Partial" in repr(result)
    assert len(result.groups) == 1
    with pytest.raises(ProcessLookupError):
        os.kill(int(calls()[-1][0]), 0)
    gate.unlink()
    result = irrun.triage(suite, backend=toy, workers=1)
    assert stages(result) == STAGES and list(result.table["reused"]) == [True, True, False, False]


@pytest.mark.full
def test_a_killed_run_goes_on_in_another_process(tmp_path, gate):
    suite, journal = write_mlir(tmp_path / "suite", **HELD), tmp_path / "journal"
    script = (
        "import irrun, sys; from triage.suites import toy; "
        "print(*irrun.triage(sys.argv[1], backend=toy, workers=1, journal=sys.argv[2]).table['reused'])"
    )
    argv, tests = [sys.executable, "-c", script, suite, journal], Path(__file__).parents[1]
    with subprocess.Popen(argv, cwd=tests) as process:
        until_held()
        process.kill()
    with journal.open("a") as file:
        file.write('\n[]\n{"case": "x", "stage": 3}\n{"case": "cut sho')
    gate.unlink()
    for reused in ("True True False False", "True True True True"):
        assert subprocess.run(argv, cwd=tests, capture_output=True, text=True).stdout.strip() == reused


@pytest.mark.full
def test_a_worker_that_someone_kills_is_not_a_crash_of_the_compiler(tmp_path, gate):
    def kill():
        until_held()
        os.kill(int(calls()[0][0]), signal.SIGKILL)
        until(lambda: len(calls()) > 1)
        gate.unlink()

    threading.Thread(target=kill).start()
    assert irrun.triage(write_mlir(tmp_path, a="tanh"), backend=toy).ok


def test_a_journal_of_a_later_version_is_refused(tmp_path):
    (journal := tmp_path / "journal").write_text('{"format": "irrun-triage", "version": 2}')
    with pytest.raises(irrun.IrrunError, match="version 2"):
        irrun.triage(write_mlir(tmp_path, a="negate"), backend=toy, journal=journal)


@pytest.mark.full
def test_a_function_is_known_again_in_another_process_unless_it_changed():
    script = """
from irrun._compilers.plan import Plan
class Refusing:
    def __call__(self, text, inputs):
        assert not any(op in {{"sine", "cosine", "tanh", "abs", "{}"}} for op in text.split("."))
print(Plan.of(Refusing()).digest)
"""
    first, again, changed = (
        subprocess.check_output([sys.executable, "-c", script.format(op)], env={**os.environ, "PYTHONHASHSEED": seed})
        for op, seed in (("log", "1"), ("log", "2"), ("exp", "1"))
    )
    assert first == again != changed
