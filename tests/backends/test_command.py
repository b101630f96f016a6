import os
import sys
import tempfile

import pytest

import irrun

NEGATE = "func.func @main(%x: T) -> T {\n%y = stablehlo.negate %x : T\nreturn %y : T\n}".replace("T", "tensor<3xf32>")
READ = "import numpy as np; x = np.load(sys.argv[2])['arr_0']"
RUN = READ + "; np.savez(sys.argv[3], {}x)"
FILES = "{inputs}", "{outputs}"


def check(code, *arguments, source=NEGATE, args=None, **options):
    argv = [sys.executable, "-c", f"import os, sys\n{code}", "{program}", *arguments]
    return irrun.check(source, args, backend=irrun.backend("command", argv=argv, **options))


def test_outputs_are_judged():
    assert check(RUN.format("-"), *FILES).message == "command agrees with irrun's engine."
    assert check(RUN.format("+"), *FILES).stage == "mismatch"


@pytest.mark.slow
def test_a_dtype_that_numpy_lacks_travels_as_bytes():
    code = f"{READ}; np.savez(sys.argv[3], (x.view('u2') ^ 32768).view('V2'))"
    assert check(code, *FILES, source=NEGATE.replace("f32", "bf16")).ok


def test_the_tool_gets_the_program_and_its_arguments_as_they_are():
    code = "assert 'negate' in open(sys.argv[1]).read() and sys.argv[2:] == ['$HOME; {x} *', 'in=' + sys.argv[1]]"
    assert "was not run" in check(code, "$HOME; {x} *", "in={program}").message


def test_a_failure_leads_with_the_error_and_ignores_the_rest():
    code = "print('reading', sys.argv[1], os.getpid()); print(sys.argv[1] + ':2:7: error: no {}'); sys.exit(3)"
    one, again, other = (check(code.format(op)) for op in ("negate", "negate", "add"))
    assert (one.stage, one.message.rpartition("/")[2]) == ("compile", "model.mlir:2:7: error: no negate")
    assert one.fingerprint == again.fingerprint != other.fingerprint


def test_with_outputs_a_failure_is_stage_run():
    outcome = check("raise KeyError('negate')", *FILES)
    assert (outcome.stage, outcome.message) == ("run", "KeyError: 'negate'")


@pytest.mark.slow
def test_a_signal_is_a_crash():
    outcome = check("print('Assertion `ok` failed', flush=True); os.abort()")
    assert outcome.stage == "crash"
    assert "SIGABRT" in outcome.message and "Assertion `ok` failed" in outcome.fingerprint


@pytest.mark.slow
def test_a_hang_leaves_no_process_and_no_file(tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    os.mkfifo(pipe := tmp_path / "pipe")
    with open(os.open(pipe, os.O_RDONLY | os.O_NONBLOCK), "rb") as held:
        argv = ["sh", "-c", 'exec 3>"$1"; echo started >&3; sleep 600 & sleep 600', "{program}", str(pipe)]
        assert irrun.check(NEGATE, backend=irrun.backend("command", argv=argv, timeout=1)).stage == "timeout"
        os.set_blocking(held.fileno(), True)
        assert held.read() == b"started\n"  # The read ends only when every process that holds the pipe has.
    assert list(tmp_path.iterdir()) == [pipe]


@pytest.mark.parametrize(
    ("argv", "text"),
    [
        (["no-such-tool", "{program}"], "no-such-tool is not an executable"),
        (["true", "{program}", "{outputs}"], "wrote nothing"),
        (["true"], "holds {program}"),
        ("true {program}", "argv is a list of strings"),
    ],
)
def test_a_wrong_command_is_not_a_failure(argv, text):
    with pytest.raises(irrun.IrrunError, match=text):
        irrun.check(NEGATE, backend=irrun.backend("command", argv=argv))


@pytest.mark.full
def test_pytorch_arrives_as_a_pt2_file():
    import torch

    code = f"import zipfile; assert sys.argv[1].endswith('.pt2') and zipfile.is_zipfile(sys.argv[1])\n{RUN.format('')}"
    for dtype in (torch.float32, torch.bfloat16):
        outcome = check(code, *FILES, source=torch.nn.ReLU(), args=(torch.ones(2, dtype=dtype),))
        assert outcome.message == "command agrees with eager PyTorch."
