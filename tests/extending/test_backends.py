"""A registered name goes wherever a built-in one does, and registered kernels judge what a backend gives."""

import multiprocessing
import subprocess
import sys
import threading
from concurrent.futures import ProcessPoolExecutor

import numpy as np
import pytest

import irrun
from extending.toys import KERNELS, PROGRAM, SCALE, X, chain, compiler, square
from irrun._cli.main import main
from irrun._compilers.registry import backends_for

TOOL = "import sys; sys.exit('error: no squares' if 'square' in open(sys.argv[1]).read() else 0)"


@pytest.fixture(autouse=True)
def toy(kernel, backend):
    for name, function in KERNELS.items():
        kernel(name, function)
    backend("toy", compiler, formats=["mlir", "stablehlo"])


def test_options_reach_the_function():
    assert irrun.check(PROGRAM, (X,), backend="toy").stage == "mismatch"
    assert irrun.check(PROGRAM, (X,), backend=irrun.backend("toy", wrong=None)).ok
    assert irrun.check(PROGRAM, (X,), backend=irrun.backend(compiler, refuse=["shift"])).stage == "compile"
    with pytest.raises(irrun.IrrunError, match=r"no option 'rong'. It takes wrong, refuse, python"):
        irrun.backend("toy", rong=1)
    with pytest.raises(irrun.IrrunError, match="Did you mean 'toy'"):
        irrun.backend("toi")


def test_the_culprit_and_a_reproducer_that_needs_neither_registration(tmp_path):
    culprit = next(irrun.find_culprits(PROGRAM, (X,), backend=irrun.backend("toy", wrong="shift"), progress=False))
    assert culprit.ops == ["toy.shift"] and culprit.confirmed and culprit.backend.name == "toy"
    irrun.register_kernel("toy.shift", None)
    irrun.register_backend("toy", None)
    folder = culprit.save(tmp_path / "bug")
    assert "toys.shift for toy.shift" in (folder / "report.md").read_text()
    script = (folder / "repro.py").read_text()
    assert "import irrun" not in script
    for text, status in ((script, 1), (script.replace("wrong='shift'", "wrong=None"), 0)):
        done = subprocess.run([sys.executable, "-I", "-c", text], capture_output=True, text=True)
        assert (done.returncode, "MISMATCH" in done.stderr) == (status, bool(status)), done.stderr


def test_a_kernel_in_float64_tells_rounding_from_a_fault(kernel):
    def cancelling(xp, x):
        dtypes.add(x.dtype.name)
        return (x + 1e6) - 1e6

    dtypes, x = set(), np.float32([0.3, 0.7, 1.1])
    kernel("toy.same", cancelling)
    assert irrun.check(chain("toy.same"), (x,), backend=lambda text, inputs: lambda x: [x]).ok
    assert dtypes == {"float32", "float64"}


@pytest.mark.slow
def test_an_onnx_op_is_found_and_explained(kernel):
    def runtime(model, example_inputs):
        factors = [node.attribute[0].f + 1 if node.attribute else -1 for node in model.graph.node]
        return lambda x: [x * x.dtype.type(np.prod(factors))]

    text = """<ir_version: 10, opset_import: ["" : 20, "com.example" : 1]>
    main (float[3] x) => (float[3] z) { y = com.example.Scale <by = 2.0> (x)  z = Neg(y) }"""
    kernel("com.example.Scale", KERNELS["toy.scale"])
    culprit = next(irrun.find_culprits(text, (X,), backend=runtime, progress=False))
    assert culprit.ops == ["com.example.Scale"] and culprit.confirmed and str(culprit.explain())


def test_compare_blames_the_op_and_not_those_after_it():
    comparison = irrun.compare(PROGRAM, (X,), backend="toy")
    assert list(comparison.table.verdict) == ["agrees", "at fault", "inherited", "inherited"]


@pytest.mark.parametrize("broken", [lambda xp, x: 1 / 0, lambda xp, x: x[:1], lambda xp, x: xp.square(x, out=x)])
def test_a_broken_kernel_is_no_bug_of_the_compiler(kernel, broken):
    kernel("toy.square", broken)
    outcome = irrun.check(PROGRAM, (X,), backend="toy")
    assert outcome.stage == "unknown"
    assert "could not be compared" in outcome.message and "<lambda>, on %2" in outcome.message
    assert irrun.compare(PROGRAM, (X,), backend=irrun.backend("toy", wrong=None)).first_mismatch is None
    assert not list(irrun.find_culprits(PROGRAM, (X,), backend="toy", progress=False))


def test_a_configured_backend_keeps_its_settings_until_they_are_given_again(backend):
    backend("lint", irrun.backend("command", argv=[sys.executable, "-c", TOOL, "{program}"], timeout=99, atol=1))
    assert (irrun.backend("lint").timeout, irrun.backend("lint", timeout=600).timeout) == (99, 600)
    assert irrun.backend("lint", rtol=2)._tolerance.atol == 1
    assert irrun.check(PROGRAM, (X,), backend="lint").message == "error: no squares"
    assert irrun.check(chain(SCALE), (X,), backend="lint").ok
    backend("sound-toy", irrun.backend("toy", wrong=None))
    assert irrun.check(PROGRAM, (X,), backend="sound-toy").message.startswith("sound-toy agrees")


def test_it_is_offered_for_its_formats_if_it_needs_no_option(backend):
    backend("needy", lambda program, inputs, *, target: program)
    assert backends_for("mlir")[-1:] == backends_for("stablehlo")[-1:] == ["toy"]
    assert backends_for("stablehlo")[0] == "xla" and "toy" not in backends_for("onnx")
    assert "needy" not in backends_for("mlir")
    with pytest.raises(irrun.IrrunError, match="be given target="):
        irrun.backend("needy")
    with pytest.raises(irrun.IrrunError, match="toy does not take hlo programs, only mlir, stablehlo"):
        irrun.check("HloModule m\nENTRY e { ROOT x = f32[3] parameter(0) }", backend="toy")


def test_the_command_line_knows_its_options(tmp_path, capsys):
    (file := tmp_path / "chain.mlir").write_text(PROGRAM)
    assert main(["check", str(file), "-b", "toy", "--option", "wrong=None"]) == 0
    assert main(["check", str(file), "-b", "toy", "--option", "refuse=scale", "--option", "refuse=other"]) == 1
    assert "cannot lower scale" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("args", "options", "message"),
    [
        ((compiler,), {}, "name first"),
        (("a b", compiler), {}, "name first"),
        (("iree", compiler), {"replace": True}, "built-in"),
        (("mine", 3), {}, "or a function"),
        (("mine", lambda program: program), {}, r"must take \(program, example_inputs\)"),
        (("mine", compiler), {"formats": ["pytorch"]}, "some of aten, "),
        (("toy", compiler), {}, "already registered"),
    ],
)
def test_bad_registrations(args, options, message):
    with pytest.raises(irrun.IrrunError, match=message):
        exec("irrun.register_backend(*args, **options)", {"irrun": irrun, "args": args, "options": options})


def test_an_option_cannot_bring_code_into_the_steps():
    with pytest.raises(irrun.IrrunError, match="has no option"):
        irrun.backend(lambda program, inputs, **options: program, **{"a=print(1), b": 2})


@pytest.fixture
def suite(tmp_path):
    (folder := tmp_path / "suite").mkdir()
    for op in ("square", "shift"):
        (folder / f"{op}.mlir").write_text(chain(f"toy.{op}"))
    return folder


def stages(suite, **options):
    result = irrun.triage(suite, backend="toy", progress=False, journal=suite.parent / "journal", **options)
    return list(result.table.stage)


def test_a_journal_is_not_reused_once_a_kernel_has_changed(kernel, suite):
    assert stages(suite, workers=1) == ["ok", "mismatch"]
    lock = threading.Lock()  # Which no pickle can hold, and threads do not mind.
    kernel("toy.square", lambda xp, x: lock and square(xp, x) + 0.5)
    assert stages(suite, workers=1) == ["ok", "ok"]


@pytest.mark.slow
def test_triage_takes_backends_and_kernels_to_other_processes(kernel, backend, suite):
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        assert stages(suite, executor=pool) == ["ok", "mismatch"]
        kernel("toy.square", lambda xp, x: x * x + 0.5)
        assert stages(suite, executor=pool) == ["ok", "ok"]
        backend("toy", irrun.backend("command", argv=[sys.executable, "-c", TOOL, "{program}"]))
        assert stages(suite, executor=pool) == ["ok", "compile"]


@pytest.mark.slow
def test_the_magic_and_the_picker(tmp_path):
    from widgets.driving import call, eventually, ipython, state

    with ipython(tmp_path) as shell:
        shell.user_ns.update(text=PROGRAM, x=X)
        shell.run_cell("%load_ext irrun\n%irrun -o named text x --backend toy --wait\n%irrun -o open text x")
        named, unnamed = shell.user_ns["named"], shell.user_ns["open"]
        try:
            assert [each.ops for each in named.culprits] == [["toy.square"]]
            assert state(unnamed, "search")["choices"] == ["xla", "iree", "toy"]
            call(unnamed, "search", "choose", backend="toy")
            call(unnamed, "search", "find")
            eventually(lambda: unnamed.culprits)
            assert unnamed.culprits[0].ops == ["toy.square"]
        finally:
            named.close()
            unnamed.close()
