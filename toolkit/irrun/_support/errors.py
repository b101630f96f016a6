"""The exceptions that irrun raises."""


class IrrunError(Exception):
    """Bad input, or a job that irrun cannot do. A compiler's failure is an `Outcome`, never this."""

    __module__ = "irrun"


class RunError(IrrunError):
    """An op could not be evaluated on the values that reached it."""


class Unprepared(IrrunError):
    """This program cannot be brought as far as the compiler. Another may be."""


class NotCaptured(IrrunError):
    """`torch.export` refuses a model, or cannot hold all of its call. Eager PyTorch may well run it."""


class Unusable(IrrunError):
    """A backend can take no program at all: it is not installed, or an option is wrong."""


class ParseError(IrrunError):
    """A syntax error. The message quotes the line, with a caret under `column`; both count from 1."""

    def __init__(self, message: str, line: int = 0, column: int = 0) -> None:
        super().__init__(message)
        self.line, self.column = line, column


def summarize(error: BaseException) -> str:
    """The type and first line of another library's exception."""
    lines = [line.strip() for line in str(error).splitlines() if line.strip()]
    return f"{type(error).__name__}: {lines[0]}" if lines else type(error).__name__
