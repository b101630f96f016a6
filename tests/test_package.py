"""What importing irrun costs, and which way imports run."""

import subprocess
import sys

import pytest

import irrun

DISPLAY = ["irrun_widgets", "ipywidgets", "anywidget", "IPython", "graphviz", "pygraphviz"]


def python(script):
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    return result.stdout.split()


def loaded_by(statement):
    return {name.partition(".")[0] for name in python(f"import sys; {statement}; print(*sys.modules)")}


def test_import_loads_nothing_heavy():
    assert not loaded_by("import irrun") & {"torch", "numpy", "pandas", "onnx", "jax", *DISPLAY}


def test_the_graph_and_the_evaluator_know_no_framework():
    assert not loaded_by("from irrun import Program, load, run, step") & {"torch", "pandas", "onnx", "jax", *DISPLAY}


def test_only_a_program_with_its_types_imports_ml_dtypes():
    text = "%y = stablehlo.constant dense<-2.5> : tensor<TYPE>\n%z = stablehlo.abs %y : tensor<TYPE>"
    verbs = "import irrun; irrun.check, irrun.find_culprits; t = {!r}; irrun.run(t); irrun.diff(t, t).assert_ok()"
    assert not loaded_by(verbs.format(text.replace("TYPE", "f32"))) & {"ml_dtypes", "pandas", "scipy", "torch"}
    assert "ml_dtypes" in loaded_by(verbs.format(text.replace("TYPE", "bf16")))


def test_a_tensor_of_a_type_that_numpy_lacks_can_come_first():
    script = "import irrun, torch; print(irrun.run(torch.nn.ReLU(), torch.ones(1).bfloat16()).outputs[0].dtype)"
    assert python(script) == ["bfloat16"]


def test_the_engine_runs_without_the_display_packages():
    script = f"""
import sys
sys.modules.update(dict.fromkeys({DISPLAY}))  # Importing any of them now fails.
import irrun, torch
print(*irrun.run(torch.nn.ReLU(), torch.tensor([-1, 2])).outputs[0])
"""
    assert python(script) == ["0", "2"]


def test_every_public_name_resolves():
    assert all(callable(getattr(irrun, name)) for name in irrun.__all__)
    with pytest.raises(AttributeError, match="no attribute 'lod'"):
        irrun.lod  # noqa: B018


def test_no_op_has_two_kernels():
    script = """if True:
        from irrun._dialects import registry

        class Once(dict):
            def __setitem__(self, op, kernel):
                assert op not in self, op
                super().__setitem__(op, kernel)

        registry.KERNELS = Once()
        import irrun._dialects.aten.kernels, irrun._dialects.onnx.kernels, irrun._dialects.stablehlo.kernels
        print(*{op.partition(".")[0] for op in registry.KERNELS})"""
    assert {"aten", "onnx", "stablehlo"} <= set(python(script))


def test_an_interrupt_while_the_kernels_are_imported_costs_one_call():
    script = """if True:
        import irrun
        from irrun._dialects import registry

        class Interrupting(dict):
            def __setitem__(self, op, kernel):
                super().__setitem__(op, kernel)
                if len(self) == 3:
                    self.__class__ = type("Plain", (dict,), {})
                    raise KeyboardInterrupt

        registry.KERNELS = Interrupting()
        text = "%y = stablehlo.constant dense<-2> : tensor<i32>\\n%z = stablehlo.abs %y : tensor<i32>"
        for _ in range(2):
            try:
                print(irrun.run(text).outputs[0])
            except KeyboardInterrupt:
                print("interrupted")"""
    assert python(script) == ["interrupted", "2"]
