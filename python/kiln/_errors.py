"""Kiln's exception types. The process remains usable after any of them."""


class Error(Exception):
    """The base class of Kiln's exceptions.

    Attributes:
        kind: A stable identifier of the error, such as "index-out-of-range".
        file: The source file that the error refers to.
        line: The line number in `file`, or 0 if the error has no source location.
        column: The column number in that line.
    """

    __module__ = "kiln"

    def __init__(self, message: str, kind: str = "", file: str = "", line: int = 0, column: int = 0) -> None:
        super().__init__(message)
        self.kind, self.file, self.line, self.column = kind, file, line, column


class CompileError(Error):
    """The source code is invalid, or uses a construct that the language does not support."""

    __module__ = "kiln"


class ScheduleError(Error):
    """A scheduling primitive does not apply, or could change the program's result. The schedule is unchanged."""

    __module__ = "kiln"


class LaunchError(Error):
    """The arguments or the grid are invalid. The kernel has not run."""

    __module__ = "kiln"


class KernelError(Error):
    """The kernel failed at run time. Its outputs are unspecified, and no other memory has changed."""

    __module__ = "kiln"
