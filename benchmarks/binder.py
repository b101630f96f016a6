"""The peak memory of JupyterLab, its kernel and their workers while Chromium runs the tour. For Linux.

    .venv/bin/python benchmarks/binder.py ENVIRONMENT/bin/python [--cores 64]

docs/installing.md says how to build the environment as Binder does.
"""

import argparse
import contextlib
import os
import shutil
import subprocess
import sys
import tempfile
import threading
from pathlib import Path
from unittest import mock

import psutil

ROOT = Path(__file__).parents[1]
sys.path[0] = str(ROOT / "tests")  # In place of this folder, whose widgets.py would hide that of the tests.

from widgets.lab import running_lab  # noqa: E402

BINDER_LIMIT = 2 << 30
# In place of a container: Python sees the host's cores, and irrun takes the limit for the machine's memory.
AS_ON_BINDER = """\
import os
os.cpu_count = lambda: {cores}
os.sched_getaffinity = lambda _: set(range({cores}))
real = os.sysconf
os.sysconf = lambda name: {limit} // real("SC_PAGE_SIZE") if name == "SC_PHYS_PAGES" else real(name)
"""


def sizes(server):
    """Each process's proportional set size, so that a library which several have loaded counts once."""
    found = []
    for process in [server, *server.children(recursive=True)]:
        with contextlib.suppress(psutil.Error):
            found.append(process.memory_full_info().pss)
    return found


def run_the_tour(lab, server):
    """From the address that Binder opens, which names no notebook."""
    page = lab.browser.new_page(viewport={"width": 1366, "height": 1000})
    page.set_default_timeout(600_000)
    # Binder's Jupyter Server, asked for any free port, reports port 0.
    port = next(each.laddr.port for each in server.net_connections() if each.status == psutil.CONN_LISTEN)
    page.goto(f"http://127.0.0.1:{port}/lab?token={lab.token}")
    page.wait_for_function("window.jupyterapp?.shell.currentWidget?.sessionContext?.kernelDisplayStatus == 'idle'")
    assert page.evaluate("jupyterapp.shell.currentWidget.context.path") == "notebooks/01_tour.ipynb"
    page.evaluate("jupyterapp.commands.execute('notebook:clear-all-cell-outputs').then(() => null)")
    page.evaluate("jupyterapp.commands.execute('notebook:run-all-cells').then(() => null)")
    cells = page.evaluate("jupyterapp.shell.currentWidget.model.toJSON().cells")
    for cell in (each for each in cells if each["cell_type"] == "code"):
        assert cell["execution_count"], cell["source"]
        assert not any(output["output_type"] == "error" for output in cell["outputs"]), cell["outputs"]
    live = next(index for index, cell in enumerate(cells) if "jupyter.widget-view" in str(cell.get("outputs")))
    page.evaluate("index => { jupyterapp.shell.currentWidget.content.scrollToItem(index) }", live)
    page.locator(".irrun .op.mark-culprit").first.wait_for(state="attached", timeout=60_000)


def measure(python, folder, cores):
    shutil.copytree(ROOT / "notebooks", folder / "notebooks")
    os.environ["IRRUN_CACHE"] = str(folder / ".cache")
    os.environ["JUPYTERLAB_WORKSPACES_DIR"] = str(folder / ".jupyterlab_workspaces_dir")
    subprocess.run([python, "-m", "jupyterlab", "workspaces", "import", ROOT / "binder/workspace.json"], check=True)
    if cores:
        (folder / "sitecustomize.py").write_text(AS_ON_BINDER.format(cores=cores, limit=BINDER_LIMIT))
        os.environ["PYTHONPATH"] = str(folder)
    samples, done = [], threading.Event()
    with mock.patch("sys.executable", python), running_lab(folder) as lab:
        (server,) = (each for each in psutil.Process().children() if "jupyterlab" in each.cmdline())

        def sample():
            while not done.wait(0.25):
                samples.append(sizes(server))

        threading.Thread(target=sample).start()
        try:
            run_the_tour(lab, server)
        finally:
            done.set()
    return max(samples, key=sum)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("python", type=os.path.abspath, help="the interpreter that has JupyterLab and irrun")
    parser.add_argument("--cores", type=int, help="tell Python of this many, and of Binder's memory limit")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        peak = measure(arguments.python, Path(scratch), arguments.cores)
    print(f"Peak: {sum(peak) >> 20} MiB, in processes of {', '.join(str(size >> 20) for size in peak)} MiB")
    sys.exit(sum(peak) > BINDER_LIMIT)
