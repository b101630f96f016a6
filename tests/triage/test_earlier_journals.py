"""A journal that irrun 0.1.0 wrote of the suite beside it. Never write it again: its rule of what is right is gone."""

import json
from pathlib import Path

import pytest

import irrun
from irrun._compilers.plan import Plan
from irrun._support.files import cache_folder
from irrun._verbs.triage import rows
from triage.suites import stages

EARLIER = Path(__file__).with_name("earlier")
[JOURNAL] = EARLIER.glob("*.jsonl")
STAGES = {"refused.onnxtxt": "load", "right.onnxtxt": "ok", "wrong": "mismatch"}


def copied(path, edit=lambda row: row):
    """A copy that claims this installation of ONNX Runtime, as if the earlier irrun had run here."""
    header, *found = map(json.loads, JOURNAL.read_text().splitlines())
    setup = Plan.of("onnxruntime").setup("onnx")
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("\n".join(map(json.dumps, [header, *(edit(row | {"setup": setup}) for row in found)])))
    return path


def reused(journal=None):
    result = irrun.triage(EARLIER / "suite", backend="onnxruntime", journal=journal, workers=1, progress=False)
    assert stages(result) == STAGES
    return list(result.table.query("reused")["case"])


@pytest.mark.parametrize("name", [None, JOURNAL.name, JOURNAL.name.replace(".r2", "")])
def test_the_compilers_failure_is_reused_and_verdicts_are_asked_again(tmp_path, name):
    """The journal is named, or lies in the cache under either of the names that it has had there."""
    path = copied(cache_folder() / "triage" / name if name else tmp_path / "journal")
    before = path.read_bytes()
    assert reused(None if name else path) == ["refused.onnxtxt"]
    assert reused(None if name else path) == list(STAGES)
    assert path.read_bytes().startswith(before)


def test_an_earlier_pass_is_not_trusted(tmp_path):
    assert reused(copied(tmp_path / "journal", lambda row: row | {"stage": "ok", "fingerprint": "ok"})) == []


@pytest.mark.parametrize(
    "change",
    [
        {"setup": "another release of the compiler"},
        {"entry": "section at line 9: second"},
        {"stage": "run", "fingerprint": "run | Fail", "inputs_generated": True},
        {"stage": "crash", "fingerprint": "crash | SIGKILL | load"},
    ],
)
def test_a_failure_that_may_no_longer_hold_is_asked_again(tmp_path, change):
    assert reused(copied(tmp_path / "journal", lambda row: row | change)) == []


def test_a_failure_that_a_later_line_overruled_is_asked_again(tmp_path):
    path = copied(tmp_path / "journal")
    refusal = json.loads(path.read_text().splitlines()[1])
    path.write_text(f"{path.read_text()}\n{json.dumps(refusal | {'stage': 'ok', 'fingerprint': 'ok'})}")
    assert reused(path) == []


@pytest.mark.parametrize(("name", "value"), [("RULE", rows.RULE + 1), ("__version__", "9.9")])
def test_a_later_irrun_treats_todays_journal_likewise(tmp_path, monkeypatch, name, value):
    assert reused(tmp_path / "journal") == []
    monkeypatch.setattr(rows, name, value)
    assert reused(tmp_path / "journal") == ["refused.onnxtxt"]
