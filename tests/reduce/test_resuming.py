"""Checkpoints and executors, with real workers."""

import functools
import json
import multiprocessing
import subprocess
import sys
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor

import numpy as np
import pytest

import irrun
from irrun._judge.outcome import wrong_in
from reduce.toy import toy
from triage.suites import X, mlir

TEXT = mlir(*["abs", "negate"] * 3, "sine", "negate", "abs")


@pytest.fixture
def log(tmp_path):
    (path := tmp_path / "calls").touch()
    return path


@pytest.fixture
def path(tmp_path):
    return tmp_path / "new folder" / "search.jsonl"


@pytest.fixture
def search(log, path):
    def start(fault="error", text=TEXT, x=X, **options):
        options = {"checkpoint": path, "progress": False, **options}
        return irrun.find_culprits(text, (x,), backend=functools.partial(toy, str(log), fault), **options)

    return start


def calls(log):
    return log.read_text().split()


@pytest.mark.parametrize("fault", ["error", "mismatch", pytest.param("crash", marks=pytest.mark.slow)])
def test_a_search_that_was_stopped_goes_on_without_repeating_a_call(search, log, fault):
    first = search(fault, progress=lambda news: news.attempts == 3 and first.stop())
    assert not next(first).minimal and len(calls(log)) == 3
    culprit = next(second := search(fault))
    assert (culprit.ops, culprit.confirmed, culprit.attempts) == (["stablehlo.sine"], True, len(calls(log)))
    assert [each.resumed for each in second.history] == [True] * 3 + [False] * (culprit.attempts - 3)

    again = next(search(fault))
    assert len(calls(log)) == again.attempts == culprit.attempts
    assert (again.code, again.outcome.message, again.confirmed) == (culprit.code, culprit.outcome.message, True)
    assert again._repr_html_() == culprit._repr_html_()


def test_a_line_that_is_torn_or_damaged_costs_one_call(search, log, path):
    spent = next(search()).attempts
    path.write_bytes(path.read_bytes().replace(b'"stage": "compile"', b'"stage": 7', 1)[:-20])
    for _ in range(2):
        assert next(search()).confirmed and len(calls(log)) == spent + 2


def test_the_format_is_as_documented(search, path):
    next(search("mismatch"))
    header, first, *rest = map(json.loads, path.read_text().split("\n"))
    assert header | {"program": "", "setup": ""} == {
        "format": "irrun-search",
        "version": 1,
        "program": "",
        "setup": "",
        "runs": True,
    }
    assert list(first) == [
        *("candidate", "kind", "stage", "message", "fingerprint", "log", "note"),
        *("versions", "cause", "status", "clues", "wrong"),
    ]
    assert {each["kind"] for each in rest} - {"repeat"} == {"candidate", "watch", "reproducer"}
    assert [each["clues"] for each in rest if each["kind"] == "watch"] == [["%v7"]]

    wrong = {"position": 0, "kind": "values", "bad": 3, "index": [1], "excess": "inf", "rtol": "0.1", "atol": "0.0"}
    wrong["actual"] = {"dtype": "float32", "shape": [3], "data": "AACAPwAAAEAAAEBA"}
    assert list(first["wrong"][0]) == list(wrong)
    path.write_text(f"{json.dumps(header)}\n{json.dumps(first | {'wrong': [wrong], 'added later': 1})}")
    resumed = search("mismatch", progress=lambda news: news.attempts and resumed.stop())
    difference = wrong_in(next(resumed).outcome)[0].difference
    assert (difference.actual.tolist(), difference.index, difference.excess) == ([1, 2, 3], (1,), np.inf)


def test_the_file_of_another_search_is_refused_and_left_as_it_is(search, path):
    assert list(search(text=mlir("abs"))) == []
    written = path.read_bytes()
    for content, options, words in (
        (written, {"text": mlir("negate")}, "another program"),
        (written, {"x": X + 1}, "other inputs"),
        (written, {"fault": "crash"}, "another backend"),
        (written, {"runtime_errors": False}, "runtime_errors"),
        (written.replace(b'"version": 1', b'"version": 2'), {}, "version 2"),
        (b"my notes", {}, "not the checkpoint"),
    ):
        path.write_bytes(content)
        with pytest.raises(irrun.IrrunError, match=words):
            next(search(**{"text": mlir("abs"), **options}))
        assert path.read_bytes() == content
    with pytest.raises(irrun.IrrunError, match="Cannot keep a checkpoint"):
        next(search(checkpoint=path.parent))


def test_after_an_upgrade_of_irrun_only_its_own_verdicts_are_asked_again(search, log, monkeypatch):
    spent = next(search()).attempts
    monkeypatch.setattr("irrun._support.version.__version__", "99")
    upgraded = search()
    assert next(upgraded).confirmed
    asked = [(each.kind, each.stage) for each in upgraded.history if not each.resumed]
    assert len(calls(log)) == spent + len(asked)
    assert set(asked) == {("candidate", "ok"), ("repeat", "ok"), ("reproducer", "compile")}


def test_the_command_goes_on_after_its_process_was_killed(tmp_path, log, path):
    (tmp_path / "model.mlir").write_text(TEXT)
    kill = f"if [ $(wc -l < '{log}') = 4 ]; then kill -9 $(cat '{tmp_path}/pid'); sleep 60; fi"
    tool = f"echo call >> '{log}'; {kill}; if grep -q sine \"$0\"; then echo no; exit 1; fi"
    argv = [sys.executable, "-m", "irrun", "culprits", tmp_path / "model.mlir", "--json", "--checkpoint", path]
    argv = ["sh", "-c", f"echo $$ > '{tmp_path}/pid'; exec \"$@\"", "sh", *argv, "--", "sh", "-c", tool, "{program}"]
    assert subprocess.run(argv, capture_output=True).returncode == -9
    assert len(path.read_text().split("\n")) == 1 + 3
    (culprit,) = json.loads(subprocess.run(argv, capture_output=True).stdout)["culprits"]
    assert culprit["ops"] == ["stablehlo.sine"]
    assert len(calls(log)) == len(path.read_text().split("\n"))  # All but the header, and the call that was cut short.


def processes():
    return ProcessPoolExecutor(2, multiprocessing.get_context("spawn"))


def dask():
    options = {"host": "127.0.0.1", "dashboard_address": None, "n_workers": 2, "threads_per_worker": 1}
    local = {"dashboard_address": "127.0.0.1:0", "dashboard": False}
    return pytest.importorskip("distributed").Client(scheduler_kwargs=local, **options)


@pytest.mark.parametrize(
    "start",
    [
        functools.partial(ThreadPoolExecutor, 2),
        pytest.param(processes, marks=pytest.mark.full),
        pytest.param(dask, marks=pytest.mark.slow),
    ],
)
def test_an_executor_compiles_the_candidates_and_finds_the_same(search, log, start):
    alone = next(search("mismatch", checkpoint=None))
    own = set(calls(log))
    log.write_text("")
    with start() as executor:
        culprit = next(search("mismatch", executor=executor))
    assert (culprit.code, culprit.confirmed, culprit.attempts) == (alone.code, True, len(calls(log)))
    assert isinstance(executor, ThreadPoolExecutor) or own.isdisjoint(calls(log))


def test_an_executor_that_gives_up_loses_nothing(search):
    executor = ThreadPoolExecutor(1)
    found = search(executor=executor, progress=lambda news: news.attempts == 2 and executor.shutdown())
    assert "executor gave up" in next(found).note
    with pytest.raises(irrun.IrrunError, match="executor gave up"):
        next(found)


@pytest.mark.parametrize("option", [{"executor": "dask"}, {"checkpoint": True}])
def test_bad_options_are_named(search, option):
    with pytest.raises(irrun.IrrunError, match=next(iter(option))):
        search(**option)
