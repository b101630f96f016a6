"""A full disk is an error that names the place. It spoils no file, loses no result, and is no compiler's bug."""

import contextlib
import re
import resource
import sys

import numpy as np
import pytest

import irrun
from faults.stage import TEXT, contents, large, wheel
from irrun._cli.main import main
from irrun._runner import environments
from irrun._support.records import Records
from triage.suites import X, chain, mlir, stages, write_mlir


@contextlib.contextmanager
def files_of_at_most(size):
    """It stands in for a full disk where none can be mounted."""
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)


def pt2():
    import torch

    return irrun.load(torch.nn.Linear(64, 64), (torch.ones(64),)).save


SAVES = {
    "mlir": lambda: irrun.load(TEXT).save,
    "onnx": lambda: irrun.load(chain(*["Neg"] * 9)).save,
    "trace": lambda: irrun.run(*large(50_000)).save,
    "html": lambda: irrun.debug(TEXT, (X,)).save_html,
    "pt2": pt2,
}


@pytest.mark.parametrize("kind", [*list(SAVES)[:-1], pytest.param("pt2", marks=pytest.mark.slow)])
def test_a_save_that_runs_out_of_room_at_any_point_leaves_the_old_file(tmp_path, kind):
    (save := SAVES[kind]())(path := tmp_path / f"saved.{kind}")
    before = contents(tmp_path)
    for share in (0, 0.5, 0.98):
        room = int(share * path.stat().st_size)
        with pytest.raises(irrun.IrrunError, match=f"{re.escape(str(path))}: File too large"), files_of_at_most(room):
            save(path)
        assert contents(tmp_path) == before


def test_a_reproducer_is_saved_whole_or_not_at_all(culprit, disk):
    old = culprit.save(disk.path / "old")
    (old / "repro.py").write_text("# A reproducer made by irrun.\n# Of another failure.")
    before = contents(old)
    for room in (0, 8192, 28_672):
        disk.fill(leaving=room)
        for folder in (old, disk.path / "new"):
            with pytest.raises(irrun.IrrunError, match=rf"{re.escape(str(folder))}(/\w+\.\w+)?: No space left"):
                culprit.save(folder, overwrite=True)
        assert contents(old) == before and not (disk.path / "new").exists()
    disk.empty()
    assert len(irrun.load(culprit.save(disk.path / "new")).nodes) == 1


def test_spilled_tensors(disk, monkeypatch, compiler):
    monkeypatch.setenv("IRRUN_SPILL", str(disk.path))
    disk.fill(leaving=8192)
    for verb in (irrun.run, lambda *args, **options: irrun.compare(*args, backend=compiler.backend, **options).table):
        with pytest.raises(irrun.IrrunError, match=f"{re.escape(str(disk.path))}: No space left.*IRRUN_SPILL"):
            verb(*large(50_000), memory=0)


@pytest.mark.slow
def test_a_checkpoint_that_fills_up_gives_the_best_so_far_and_resumes(compiler, disk):
    def fill(news):
        if news.attempts == 1:
            disk.fill()

    search = compiler.search(checkpoint=(path := disk.path / "search"), progress=fill)
    best = next(search)
    assert f"{path}: No space left" in best.note and "stablehlo.sine" in best.ops
    with pytest.raises(irrun.IrrunError, match="No space left"):
        next(search)
    disk.empty()
    assert next(resumed := compiler.search(checkpoint=path)).confirmed and resumed.history[0].resumed


@pytest.mark.slow
def test_a_full_temporary_folder_costs_a_search_only_its_confirmation(compiler, disk, temporary_folder):
    temporary_folder(disk.path)
    disk.fill()
    best = next(search := compiler.search())
    assert best.ops == ["stablehlo.sine"] and best.minimal and not best.confirmed and "No space left" in best.note
    with pytest.raises(irrun.IrrunError, match=re.escape(str(disk.path))):
        next(search)
    assert list(contents(disk.path)) == ["filler"]


@pytest.mark.slow
def test_triage_keeps_its_results_when_the_journal_cannot(compiler, disk, tmp_path, monkeypatch):
    suite = write_mlir(tmp_path / "suite", **dict.fromkeys("abcdefghijklmnopqrs", "sine"), z="negate")
    options = {"backend": compiler.backend, "workers": 1}
    with pytest.warns(UserWarning, match="journal.*No space left"):
        first = irrun.triage(suite, journal=disk.path / "journal", progress=lambda _: disk.fill(), **options)
    assert list(stages(first).values()) == ["compile"] * 19 + ["ok"]
    monkeypatch.setenv("IRRUN_CACHE", str(disk.path))
    with pytest.warns(UserWarning, match="journal.*No space left"):
        assert stages(irrun.triage(suite, **options)) == stages(first)
    disk.empty()
    again = irrun.triage(suite, journal=disk.path / "journal", **options)
    assert stages(again) == stages(first) and 0 < again.table["reused"].sum() < 20


def test_triage_stops_with_what_it_has_when_the_temporary_folder_fills(compiler, disk, tmp_path, temporary_folder):
    temporary_folder(disk.path)
    suite = write_mlir(tmp_path / "suite", a="sine", b="negate")
    options = {"backend": compiler.backend, "workers": 1, "resume": False}
    with pytest.warns(UserWarning, match="disk is full"):
        result = irrun.triage(suite, progress=lambda news: news.attempts and disk.fill(), **options)
    assert stages(result) == {"a.mlir": "compile"} and result.remaining == ["b.mlir"]
    with pytest.raises(irrun.IrrunError, match=re.escape(str(disk.path))):
        irrun.triage(suite, **options)


def test_records_survive_a_header_that_was_cut_short_or_written_twice(tmp_path):
    for start in (b'{"form', b'{"format": "x"}{"format": "x"}'):
        (path := tmp_path / "records").write_bytes(start)
        Records(path, {"format": "x"}, "file", "").add({"a": 1})
        read = Records(path, {"format": "x"}, "file", "")
        assert (read.header, read.found) == ({"format": "x"}, [{"a": 1}])


@pytest.mark.parametrize(
    "tool",
    [
        'head -c 9000000 /dev/zero > "$0.o"; status=$?; rm "$0.o"; exit $status',
        'head -c 9000000 /dev/zero > "$0.o" 2>/dev/null || { echo "error: cannot emit"; exit 1; }',
        'head -c 9000000 /dev/zero > "$0.o" 2>/dev/null || kill -BUS $$',
    ],
)
def test_a_tool_that_fills_the_disk_has_no_bug(disk, temporary_folder, tool):
    temporary_folder(disk.path)
    with pytest.raises(irrun.IrrunError, match=re.escape(str(disk.path))):
        irrun.check(TEXT, backend=irrun.backend("command", argv=["sh", "-c", tool, "{program}"]))
    assert not contents(disk.path)


def test_a_tool_that_meets_a_limit_on_files_has_no_bug():
    argv = ["sh", "-c", 'ulimit -f 1; exec head -c 9000 /dev/zero > "$0.o"', "{program}"]
    with pytest.raises(irrun.IrrunError, match="disk is full"):
        irrun.check(TEXT, backend=irrun.backend("command", argv=argv))


def test_the_command_line(disk, tmp_path, capsys):
    (model := tmp_path / "model.mlir").write_text(TEXT)
    (out := disk.path / "out").write_text("old")
    disk.fill()
    for verb, flag in (("run", "--save"), ("run", "--output"), ("show", "-o"), ("show", "--html")):
        assert main([verb, str(model), flag, str(out)]) == 2
        assert f"{out}: No space left" in capsys.readouterr().err and out.read_text() == "old"


@pytest.mark.slow
def test_an_environment_that_does_not_fit(disk, tmp_path, monkeypatch):
    monkeypatch.setenv("IRRUN_CACHE", str(disk.path))
    monkeypatch.setenv("PIP_NO_INDEX", "1")
    requirement = wheel(tmp_path, "bigcc", {"bigcc.bin": bytes(9_000_000)})
    with pytest.raises(irrun.IrrunError, match=f"disk is full.*{re.escape(str(disk.path))}"):
        environments.build(sys.executable, [requirement], [])
    assert environments.list_environments() == []


@pytest.mark.full
@pytest.mark.parametrize("name", ["inductor", "iree"])
def test_real_compilers(disk, temporary_folder, monkeypatch, name):
    import torch

    program = irrun.load(torch.nn.Tanh(), (torch.ones(3),)) if name == "inductor" else irrun.load(TEXT)
    monkeypatch.delenv("TORCHINDUCTOR_CACHE_DIR", raising=False)
    temporary_folder(disk.path)
    for room in (200_000, 4096) if name == "inductor" else (4096, 0):
        disk.fill(leaving=room)
        with pytest.raises(irrun.IrrunError, match=r"disk is full|No space left"):
            irrun.check(program, backend=name)


@pytest.mark.full
def test_dumps_that_are_cut_short_get_no_pass_blamed(disk, temporary_folder):
    temporary_folder(disk.path)
    disk.fill(leaving=70_000)
    backend = irrun.backend("iree", rtol=0, atol=0)
    with pytest.raises(irrun.IrrunError, match=r"disk is full|No space left"):
        irrun.find_pass(mlir(*["sine", "tanh", "exponential"] * 300), (np.float32([1, 2, 3]),), backend=backend)
