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
