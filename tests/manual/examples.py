"""Run the examples of one page, as a reader would: `python tests/manual/examples.py docs/PAGE.md [slow|full]`."""

import contextlib
import doctest
import io
import linecache
import os
import re
import shlex
import shutil
import subprocess
import sys
import tempfile
import types
from pathlib import Path

import pytest

if not __package__:
    sys.path[0] = str(Path(__file__).parents[1])

from irrun._cli.main import main
from manual.pages import ROOT, TIERS, Page

_LOOSELY = doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE
_STATED = re.compile(r"^\s*print\(.*\)  # (.*)", re.MULTILINE)
MAGIC = re.compile(r"^%%?(irrun|load_ext)\b", re.MULTILINE)


def run_page(page, tier, folder):
    """The README's reader is at the top of a clone, and the other pages' in docs/examples."""
    examples = shutil.copytree(ROOT / "docs" / "examples", folder / "docs" / "examples")
    with pytest.MonkeyPatch.context() as patch, contextlib.ExitStack() as stack:
        patch.chdir(folder if page.path.name == "README.md" else examples)
        patch.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)
        patch.setitem(sys.modules, "__main__", module := types.ModuleType("__main__"))
        stack.enter_context(_closing_widgets())
        shell = stack.enter_context(_ipython(module, folder)) if MAGIC.search(page.text) else None
        printed = None
        for block in page.blocks:
            try:
                if "output" in block.marks:
                    assert printed is None or _shows(block.code, printed), f"It prints:\n{printed}"
                elif block.is_example:
                    is_due = block.runs and block.tier <= tier
                    printed = _run(block, vars(module), shell, folder) if is_due else None
            except Exception as error:
                error.add_note(f"In the example at {block.place}")
                raise


def _run(block, namespace, shell, folder):
    if block.language == "pycon":
        return _run_session(block, namespace)
    if block.commands:
        return "".join(_run_command(line, shown, folder) for line, shown in block.irrun_commands)
    with contextlib.redirect_stdout(io.StringIO()) as output:
        if MAGIC.search(block.code):
            shell.run_cell(block.code, store_history=True).raise_error()
        else:  # A reproducer quotes the source of a function, as it would find a cell's.
            name = f"<{block.place}>"
            linecache.cache[name] = (len(block.code), None, block.code.splitlines(keepends=True), name)
            exec(compile(block.code, name, "exec"), namespace)
    lines = iter(output.getvalue().splitlines())
    for stated in _STATED.findall(block.code):
        assert any(_shows(stated, line) for line in lines), f"It does not print {stated!r}, but:\n{output.getvalue()}"
    return output.getvalue()


def _run_session(block, namespace):
    session = doctest.DocTestParser().get_doctest(block.code, {}, block.place, None, 0)
    session.globs, report = namespace, []
    results = doctest.DocTestRunner(verbose=False, optionflags=_LOOSELY).run(session, None, report.append, False)
    assert results.attempted and not results.failed, "".join(report)
    return ""


def _run_command(line, shown, folder):
    words = shlex.split(line, comments=True)
    with pytest.MonkeyPatch.context() as patch:
        if "envs" in words:  # The tests' cache shares the user's environments, which an example must not clear.
            patch.setenv("IRRUN_CACHE", str(folder / "cache"))
        if {"|", ">"} & set(words):
            done = subprocess.run(["bash", "-o", "pipefail", "-c", line], capture_output=True, text=True)
            status, output, errors = done.returncode, done.stdout, done.stderr
        else:
            with contextlib.redirect_stdout(io.StringIO()) as out, contextlib.redirect_stderr(io.StringIO()) as err:
                status = main(words[1:])
            output, errors = out.getvalue(), err.getvalue()
    stated = re.search(r"# .*\bexits (\d+)", line)
    assert status == (int(stated[1]) if stated else 0), f"`{line}` exits {status}:\n{output}{errors}"
    assert not shown.strip() or _shows(shown, output), f"`{line}` prints:\n{output}"
    return output


def _shows(stated, printed):
    return doctest.OutputChecker().check_output(stated.strip(), printed.strip(), _LOOSELY)


@contextlib.contextmanager
def _ipython(module, folder):
    from IPython.core.interactiveshell import InteractiveShell
    from traitlets.config import Config

    config = Config(HistoryManager={"enabled": False})
    shell = InteractiveShell.instance(ipython_dir=str(folder), config=config, user_module=module)
    try:
        yield shell
    finally:
        shell.cleanup()
        InteractiveShell.clear_instance()


@contextlib.contextmanager
def _closing_widgets():
    """A debugger that is left open goes on working in the background."""

    def alive():
        return set(getattr(sys.modules.get("ipywidgets.widgets.widget"), "_instances", {}).values())

    before = alive()
    try:
        yield
    finally:
        for widget in alive() - before:
            widget.close()


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        run_page(Page(Path(sys.argv[1]).resolve()), TIERS.index([*sys.argv, "default"][2]), Path(scratch))
