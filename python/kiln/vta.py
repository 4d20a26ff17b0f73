"""Records, runs and disassembles raw VTA instruction streams."""

from typing import Any

from kiln import _core
from kiln._errors import LaunchError


def _view_bytes(value: Any, name: str, is_written: bool = False) -> memoryview:
    try:
        view = memoryview(value).cast("B")
    except TypeError:
        raise LaunchError(
            f"`{name}` must be a contiguous buffer, but got {type(value).__name__}", "bad-stream"
        ) from None
    if is_written and view.readonly:
        raise LaunchError(f"`{name}` is read-only but is written in place; pass a bytearray", "read-only")
    return view


def run(instructions: bytes, dram: bytearray, strict: bool = False) -> dict[str, int]:
    """Runs an instruction stream on the VTA simulator.

    Args:
        instructions: The encoded instructions. One instruction may have at most 2^28 steps.
        dram: The contents of DRAM, which are updated in place.
        strict: Whether to enforce the constraints of VTA's hardware designs in addition to those of its simulator.

    Returns:
        The seven VTA counters by name.

    Raises:
        LaunchError: The stream is malformed. No instruction has run.
        KernelError: The stream has a hazard, a deadlock or another run-time error.
    """
    return _core.vta_run(
        bytes(_view_bytes(instructions, "instructions")), _view_bytes(dram, "dram", True), bool(strict)
    )


def record(func: _core.Func | _core.Kernel, /, *arguments: Any, **keywords: Any) -> tuple[bytes, bytearray]:
    """Returns the instruction stream and the initial DRAM contents of a launch, without running it.

    DRAM contains the arrays in argument order, each row-major and aligned to 256 bytes, followed by the
    intermediates and the micro-ops.

    Args:
        func: The function or kernel to compile for VTA.
        *arguments: The positional arguments of the launch. Arrays are not modified.
        **keywords: The keyword arguments of the launch.

    Examples:
        ```python
        instructions, dram = kiln.vta.record(func, x, y)
        counters = kiln.vta.run(instructions, dram, strict=True)
        ```
    """
    if not isinstance(func, _core.Func | _core.Kernel):
        raise LaunchError(f"`func` must be a Kernel or a Func, but got {type(func).__name__}", "wrong-arguments")
    return _core.vta_record(func, arguments, keywords)


def disassemble(instructions: bytes) -> str:
    """Returns one line of text per instruction, which lists its non-zero fields.

    Args:
        instructions: The encoded instructions.
    """
    return _core.vta_disassemble(bytes(_view_bytes(instructions, "instructions")))
