"""Any tool, given the program as a file. No shell is involved."""

from __future__ import annotations

import os
import shutil
import sys
from collections.abc import Sequence

from .._graph.program import Program, format_of
from .._graph.types import TensorType, dtype_named, leaves
from .._support.errors import IrrunError
from .backend import Backend, compiler_of, with_options
from .compiler import FORMATS, Compiler, Step
from .passes.opt_tools import search
from .steps import dynamic_shapes, list_literal, strings

_PREPARE = """\
argv = {argv}
tool = shutil.which(argv[0]) or shutil.which(argv[0], path=os.path.dirname(sys.executable))
if tool is None:
    raise FileNotFoundError(f"{{argv[0]}} is not an executable file, nor a command on the PATH")
scratch = tempfile.TemporaryDirectory()
files = {{name: pathlib.Path(scratch.name, file) for name, file in {files}.items()}}
argv = [re.sub("{{(program|inputs|outputs)}}", lambda match: str(files[match[1]]), each) for each in argv]"""

# The tool gets copies, since it may write to its files.
_FIND_DATA = "data = list(map(os.path.abspath, data_files))\nos.chdir(working_folder)"
_COPY_DATA = "for file in data:\n    shutil.copyfile(file, pathlib.Path(scratch.name, os.path.basename(file)))"

# `numpy.savez` stores a dtype that NumPy lacks as raw bytes, and so does this for torch's.
_TORCH_TO_NUMPY = """\
def to_numpy(x):
    x = torch.as_tensor(x).contiguous()
    if hasattr(numpy, str(x.dtype).removeprefix("torch.")):
        return x.numpy()
    return x.reshape(-1).view(torch.uint8).numpy().view(f"V{x.itemsize}").reshape(x.shape)
numpy.savez(files["inputs"], *map(to_numpy, inputs))"""

_READ = """\
assert files["outputs"].exists(), "the command succeeded, but wrote nothing to {outputs}"
with numpy.load(files["outputs"]) as archive:
    names = [name for name in archive.files if name != "manifest"]
    ordered = [f"arr_{index}" for index in range(len(names))]
    outputs = [archive[name] for name in (ordered if set(names) == set(ordered) else names)]"""


def steps(program: Program, *, argv: Sequence[str] = ()) -> list[Step]:
    argv = _checked(argv)
    is_torch = format_of(program).is_module
    prepare = [_PREPARE.format(argv=list_literal(argv), files=_files("model" + format_of(program).suffix))]
    if is_torch:
        prepare.append(
            f'torch.export.save(torch.export.export(model, inputs{dynamic_shapes(program)}), files["program"])'
        )
    else:
        prepare.append('files["program"].write_bytes(model if isinstance(model, bytes) else model.encode())')
    if format_of(program).needs_data_files(program):
        prepare = [_FIND_DATA, *prepare, _COPY_DATA]
    if any("{inputs}" in each for each in argv):
        prepare.append(
            _TORCH_TO_NUMPY if is_torch else 'numpy.savez(files["inputs"], *(x for x in inputs if x is not None))'
        )
    run = "subprocess.run([tool, *argv[1:]], check=True)"
    if not any("{outputs}" in each for each in argv):
        return [Step("prepare", "\n".join(prepare)), Step("compile", run)]
    return [
        Step("prepare", "\n".join(prepare)),
        Step("run", run),
        Step("prepare", "\n".join([_READ, *_raw_outputs(program)])),
    ]


def command(program: Program, file: str, *, argv: Sequence[str] = ()) -> list[str]:
    filled = _checked(argv)
    for name, path in _files(file).items():
        filled = [each.replace(f"{{{name}}}", path) for each in filled]
    return filled


def portable(backend: Backend) -> Backend:
    """The backend for a reproducer: a command's tool goes by its bare name, if that finds the same one."""
    if compiler_of(backend).name != COMMAND.name:
        return backend
    tool, *rest = backend.options["argv"]
    name = os.path.basename(tool)
    found = shutil.which(name) or shutil.which(name, path=os.path.dirname(sys.executable))
    return with_options(backend, argv=[name, *rest]) if found == tool != sys.executable else backend


def _files(program: str) -> dict[str, str]:
    return {"program": program, "inputs": "inputs.npz", "outputs": "outputs.npz"}


def _checked(argv: Sequence[str]) -> list[str]:
    given = strings("argv", argv, "{program}")
    if not any("{program}" in each for each in given[1:]):
        raise IrrunError("argv lists a tool and its arguments, one of which holds {program}: ['my-tool', '{program}'].")
    return given


def _raw_outputs(program: Program) -> list[str]:
    """Raw bytes mean the dtype that the program declares."""
    lines = []
    for index, type in enumerate(leaves(value.type for value in program.entry.outputs)):
        if isinstance(type, TensorType) and (dtype := dtype_named(type.dtype)).isbuiltin != 1:
            output = f"outputs[{index}]"
            typed = f"{output}.view(__import__('ml_dtypes').{dtype.name})"
            if format_of(program).is_module:
                typed = f"torch.from_numpy({output}.view('i{dtype.itemsize}')).view(torch.{dtype.name})"
            lines.append(f"if len(outputs) > {index} and {output}.dtype.kind == 'V':\n    {output} = {typed}")
    return lines


_MODULES = ("numpy", "os", "pathlib", "re", "shutil", "subprocess", "sys", "tempfile")
COMMAND = Compiler(
    "command",
    steps,
    formats=(*FORMATS[1:], "aten"),
    packages=("numpy",),
    imports="\n".join(f"import {name}" for name in _MODULES),
    exclusive=True,
    makes_files=True,
    runs_tools=True,
    passes=search,
    command=command,
    command_runs=True,
    may_only_compile=True,
)
