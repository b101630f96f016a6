"""onnx's C++ parser, printer, checker and shape inference, in a process of their own: bad input can crash them.

This file is also that process's script, so only the calling side imports irrun. Messages are marshalled tuples.
"""

from __future__ import annotations

import contextlib
import importlib
import marshal
import os
import re
import signal
import sys
import uuid
from collections.abc import Callable
from functools import cache, partial
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from ..._support.helper_process import HelperProcess

_INFERENCE_ERROR = re.compile(r"node name: (.*?)\): (?:\[\w+Error\] )?(?!Inference error)(.*)")
_SECONDS, _START_SECONDS = 20, 60


class Failure(Exception):
    """The job raised, or its process ended."""


def call(job: str, data: Any) -> Any:
    """The reply to one of the jobs that `_serve` lists."""
    helper = _helper()
    seconds = _SECONDS + _START_SECONDS * (not helper.is_ready) + len(data) / 1e6
    try:
        succeeded, reply = helper.ask(partial(marshal.dump, (job, data)), marshal.load, seconds)
    except (TimeoutError, ChildProcessError):
        raise Failure("the onnx package crashed or stalled on it") from None
    if not succeeded:
        raise Failure(reply)
    return reply


def prepare() -> None:
    """Start the process. It takes as long to import onnx as the caller does, so the two should do that at once."""
    _helper().prepare()


@cache
def _helper() -> HelperProcess:
    from ..._support.helper_process import HelperProcess

    return HelperProcess(__file__, OMP_NUM_THREADS="1")


def _parse(text: str) -> bytes:
    import onnx.parser

    try:
        return onnx.parser.parse_model(text).SerializeToString()
    except onnx.parser.ParseError as error:
        message = error.args[0]
        raise Failure(message.decode(errors="replace") if isinstance(message, bytes) else message) from None


def _print(data: bytes) -> str:
    import onnx.printer

    model = onnx.ModelProto.FromString(data)
    defaults: dict[str, str] = {}
    mark = f"default_{uuid.uuid4().hex}_"
    for function in model.functions:  # The printer leaves out attributes that have defaults; the parser reads them.
        for attribute in function.attribute_proto:
            node = onnx.printer.to_text(onnx.NodeProto(op_type="Op", attribute=[attribute]))
            function.attribute.append(f"{mark}{len(defaults)}")
            defaults[function.attribute[-1]] = node[node.index("<") + 1 : node.rindex(">")]
        del function.attribute_proto[:]
    return re.sub(rf"{mark}\d+", lambda match: defaults[match[0]], onnx.printer.to_text(model))


def _examine(data: bytes) -> tuple[bytes, list[tuple[str, str]]]:
    """The model with inferred types, and what is wrong with its nodes, by name."""
    import onnx

    model = onnx.ModelProto.FromString(data)
    context = onnx.checker.C.CheckerContext()
    context.ir_version = onnx.IR_VERSION
    context.opset_imports = {each.domain.removesuffix("ai.onnx"): each.version for each in model.opset_import}
    problems, pending = [], list(model.graph.node)
    for node in pending:
        graphs = [each.g for each in node.attribute if each.HasField("g")]
        pending.extend(inner for graph in graphs for inner in graph.node)
        try:
            if not graphs:  # Alone, a subgraph would seem to use undefined values.
                onnx.checker.check_node(node, context)
        except onnx.checker.ValidationError as error:
            problems.append((node.name, str(error).partition("\n")[0]))
    try:
        inferred = onnx.shape_inference.infer_shapes(data, check_type=True, strict_mode=True, data_prop=True)
    except onnx.shape_inference.InferenceError as error:
        known = dict(problems)
        for line in str(error).splitlines():
            # Once one node fails, those after it complain of operands without a type.
            match = _INFERENCE_ERROR.search(line, max(line.rfind("(op_type:"), 0))
            if match and match[1] not in known and not re.search("null|expected to have|not set", match[2]):
                problems.append((match[1], match[2].strip()))
        try:
            inferred = onnx.shape_inference.infer_shapes(data)
        except onnx.shape_inference.InferenceError:
            inferred = model
    return inferred.SerializeToString(), problems


def _define(request: tuple[str, int, str, int, bytes, list[bytes]]) -> bytes:
    """The function that defines an op in one opset, for one node and its operands' types."""
    import onnx

    op_type, version, domain, opset, node, types = request
    schema: Any = onnx.defs.get_schema(op_type, version, domain)
    return schema.get_context_dependent_function_with_opset_version(opset, node, types)


def _serve() -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # A notebook interrupts the whole group; the parent decides.
    replies = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)
    with contextlib.suppress(ImportError, ValueError, OSError):  # Shapes in a model can make inference allocate.
        import resource

        resource.setrlimit(resource.RLIMIT_DATA, (8 << 30, 8 << 30))
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    importlib.import_module("onnx")
    jobs: dict[str, Callable[[Any], Any]] = {"parse": _parse, "print": _print, "examine": _examine, "define": _define}
    while True:  # Until the parent's end of the pipe closes.
        job, data = marshal.load(sys.stdin.buffer)
        try:
            reply = True, jobs[job](data)
        except Exception as error:
            reply = False, str(error)
        marshal.dump(reply, replies)
        replies.flush()


if __name__ == "__main__":
    _serve()
