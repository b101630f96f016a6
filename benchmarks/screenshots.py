"""Screenshots of every pane, in both themes. Run as `python benchmarks/screenshots.py FOLDER [SCENE ...]`."""

import argparse
import sys
import tempfile
from pathlib import Path

import numpy as np

import irrun

sys.path[0] = str(Path(__file__).parents[1] / "tests")  # In this folder, `widgets` would be the benchmark.
from widgets.harness import Shown, chromium  # noqa: E402


def sigmoid_gelu(program, example_inputs):
    """A backend with a planted fault: GELU by its sigmoid approximation."""
    import torch

    for node in program.graph.find_nodes(op="call_function", target=torch.ops.aten.gelu.default):
        with program.graph.inserting_before(node):
            scaled = program.graph.call_function(torch.mul, (node.args[0], 1.702))
            gate = program.graph.call_function(torch.sigmoid, (scaled,))
        node.target, node.args, node.kwargs = torch.mul, (node.args[0], gate), {}
    program.recompile()
    return program


def bert(_):
    import pretrained

    model, kwargs = pretrained.bert()
    return irrun.debug(model, (), kwargs=dict(kwargs), backend=sigmoid_gelu, wait=True)


def resnet(_):
    import pretrained

    model, kwargs = pretrained.resnet()
    debugger = irrun.debug(model, (), kwargs=kwargs)
    debugger.selected = "relu_4"
    return debugger


def erf(_):
    """ONNX Runtime has no Erf for float64, which GELU needs."""
    import torch

    layer = torch.nn.TransformerEncoderLayer(32, 4, 64, activation="gelu", batch_first=True).double().eval()
    return irrun.debug(layer, (torch.randn(1, 8, 32).double(),), backend="onnxruntime", wait=True)


def _attention(scale=0.25):
    import jax

    def attention(q, k, v):
        return jax.nn.softmax(q @ k.T * scale) @ v

    inputs = tuple(np.random.default_rng(0).standard_normal((3, 8, 16), np.float32))
    return jax.jit(attention).lower(*inputs), inputs


def diff(_):
    (before, inputs), (after, _) = _attention(), _attention(0.0625)
    return irrun.debug(irrun.diff(before, after, inputs))


def passes(folder):
    _attention()[0].compile({"xla_dump_to": str(folder), "xla_dump_hlo_pass_re": ".*"})
    return irrun.debug(folder)


def triage(folder):
    for op in ("Erf", "Tan", "Softplus", "Relu", "Sign", "Round"):
        for dtype in ("float", "double", "float16", "bfloat16"):
            head = '<ir_version: 10, opset_import: ["" : 22]>'
            text = f"{head}\nmain ({dtype}[4] x) => ({dtype}[4] y) {{ y = {op}(x) }}"
            (folder / f"{op}_{dtype}.onnxtxt").write_text(text)
    return irrun.debug(irrun.triage(folder, backend="onnxruntime"))


SCENES = {scene.__name__: scene for scene in (bert, resnet, erf, diff, passes, triage)}


def capture(browser, name, debugger, folder, width, height):
    view = Shown(browser, debugger, width=width, height=height)
    view.settle()
    tabs = view.page.locator('[data-dock="side"], [data-dock="bottom"]').get_by_role("tab")

    def shoot(label):
        while view.page.locator(".irrun-spinner:visible").count():
            view.page.wait_for_timeout(200)
        for theme in ("dark", "light"):
            view.theme(dark=theme == "dark")
            view.screenshot(folder / f"{name}-{label}-{theme}.png")

    shoot("opened")
    for tab in tabs.all():
        if tab.get_attribute("aria-selected") == "false":
            tab.click()
            view.settle()
            shoot(tab.inner_text().split()[0].lower())
    page = browser.new_page(viewport={"width": width, "height": 900})
    page.goto(debugger.save_html(folder / f"{name}.html").absolute().as_uri())
    page.screenshot(path=folder / f"{name}-shared.png", full_page=True)
    page.close()
    print(name, *view.errors)
    view.close()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("scenes", nargs="*", help=f"any of {', '.join(SCENES)}")
    parser.add_argument("--width", type=int, default=1100)
    parser.add_argument("--height", type=int)
    options = parser.parse_args()
    if unknown := set(options.scenes) - set(SCENES):
        parser.error(f"no scene {unknown.pop()!r}")
    options.folder.mkdir(parents=True, exist_ok=True)
    for name in options.scenes or SCENES:
        with tempfile.TemporaryDirectory() as scratch:
            debugger = SCENES[name](Path(scratch))
            with chromium() as browser:
                capture(browser, name, debugger, options.folder, options.width, options.height)


if __name__ == "__main__":
    main()
