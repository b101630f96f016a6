"""Judge StableHLO programs by the `check` ops that they hold."""

import functools

import irrun
from conformance import suite


def judge(source):
    try:
        trace = irrun.run(source)
    except irrun.IrrunError as error:
        return refused(error)
    if failed := [check for check in trace.checks if not check.passed]:
        return suite.counted(trace, "wrong", f"{failed[0].node.describe()}: {failed[0].message}")
    if not trace.checks and any(map(_is_check, trace.program.entry.walk())):
        return suite.counted(trace, "wrong", "none of its checks ran")
    return suite.counted(trace)


def refused(error):
    return suite.Result("refused", " ".join(str(error).split()))


def _is_check(node):
    return node.attrs.get("call_target_name", node.op).startswith("check.")


def files(folder, pattern="*.mlir"):
    return sorted(path.relative_to(folder).as_posix() for path in folder.glob(pattern))


def functions(folder, pattern="*.mlir"):
    """A case `file:n:function` for the n-th program of each file."""
    return [
        f"{name}:{index}:{program.entry.name.removeprefix('@')}"
        for name in files(folder, pattern)
        for index, program in enumerate(_programs(folder / name))
    ]


def program_of(folder, case):
    name, index, _ = case.split(":")
    return _programs(folder / name)[int(index)]


@functools.cache
def _programs(path):
    return irrun.load_all(path)
