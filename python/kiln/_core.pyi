"""The extension module that python/src implements.

The build copies these docstrings into the bindings with python/generate_docstrings.py.
"""

from collections.abc import Callable, Sequence
from os import PathLike
from pathlib import Path
from types import TracebackType
from typing import Any, Self, TypeAlias

_Path: TypeAlias = str | PathLike[str]
_Extents: TypeAlias = float | Sequence[float]
_GridSpec: TypeAlias = _Extents | Callable[[dict[str, Any]], _Extents]

class Callee:
    """The base class of the objects that can be launched."""

    @property
    def name(self) -> str:
        """The name of the kernel."""
    def __call__(self, *arguments: Any, **keywords: Any) -> None:
        """Launches one block. Kiln may still distribute the work of that block over the cores.

        Args:
            *arguments: The kernel's positional arguments.
            **keywords: The kernel's keyword arguments.
        """
    def __getitem__(self, grid: _GridSpec | tuple[_GridSpec, ...]) -> Callable[..., None]:
        """Returns a function that launches the kernel on a grid.

        Args:
            grid: One to three extents, or a function that computes them from a dict of the arguments. A kernel that
                uses threads takes `[grid, block]` or `[grid, block, shared_bytes]`.

        Examples:
            ```python
            kernel[4, 8](x, y)
            kernel[lambda arguments: len(arguments["x"])](x, y)
            ```
        """
    def max_resident_blocks(self, block: _Extents) -> int:
        """Returns the maximum number of blocks that a launch can have if it calls `sync_grid`.

        The result applies to the current device.

        Args:
            block: The extents of a thread block, as one to three integers.
        """

class LinkedKernel(Callee):
    """A kernel of a module, which is launched like any other kernel."""

class ObjectCode:
    """A compiled CUDA C++ translation unit, which `kiln.link` combines with others."""

    def get_kernel(self, name: str) -> LinkedKernel:
        """Links this translation unit on its own and returns one of its kernels.

        Args:
            name: The name in the source, such as "image::scale<float>".
        """

class Module:
    def get_kernel(self, name: str) -> LinkedKernel: ...
    def get_kernel_names(self) -> list[str]: ...
    def get_device(self) -> Device: ...
    def save(self, path: _Path, saves_current_values: bool) -> None: ...
    def get_image(self) -> bytes: ...
    def read_variable(self, name: str) -> tuple[str, bytes]: ...
    def write_variable(self, name: str, array: Any) -> None: ...

def compile_cuda(
    text: bytes, file: str, defines: dict[str, str], include_paths: list[str], lto: bool, target: Device | str | None
) -> ObjectCode: ...
def link(parts: list[ObjectCode | Func | Kernel]) -> Module: ...
def build(parts: list[ObjectCode | Func | Kernel], target: Device) -> Module: ...
def load(path: _Path, device: Device | None) -> Module: ...

class RemoteKernel(Callee):
    """A kernel of a remote module. A launch sends the local arrays and copies back those that the kernel writes."""

class RemoteDevice:
    """The device that a remote module runs on. Each remote module has its own counters."""

    @property
    def name(self) -> str:
        """The name of the device on the remote machine."""
    def stats(self) -> dict[str, int]:
        """Returns the simulator's counters by name, accumulated over the launches of the module."""
    def clear_stats(self) -> None:
        """Resets the counters and discards the recorded trace."""
    def save_trace(self, path: _Path) -> None:
        """Downloads the timeline of a simulated accelerator.

        Args:
            path: The local output file. A path that ends in ".svg" gets a diagram, and any other path gets JSON for
                Perfetto.
        """
    def synchronize(self) -> None:
        """Returns immediately, because remote launches are synchronous."""

class RemoteModule:
    """A module that is loaded on another machine. `Connection.load` returns one."""

    @property
    def device(self) -> RemoteDevice:
        """The device that the module runs on."""
    @property
    def kernel_names(self) -> list[str]:
        """The names of the module's kernels, excluding templates."""
    def get_kernel(self, name: str) -> RemoteKernel:
        """Returns a kernel of this module.

        Args:
            name: The name of the kernel in the source.
        """

class Connection:
    """A connection to a `kiln serve` process. Used as a context manager, it is closed on exit."""

    def load(self, local_path: _Path, device: Device | str | None = None) -> RemoteModule:
        """Uploads a saved module and loads it on the remote machine.

        Args:
            local_path: The module file on this machine.
            device: The name of a remote device, or a local `Device` whose settings are copied. The default is the
                target that the module was built for.
        """
    def close(self) -> None:
        """Closes the connection, which ends the server process."""
    def __enter__(self) -> Self: ...
    def __exit__(self, *exception: object) -> None: ...

def connect(where: str | Sequence[_Path], timeout: float = 30, ssh_options: Sequence[_Path] = ()) -> Connection:
    """Starts `kiln serve` on another machine and connects to it.

    Args:
        where: A URL of the form `ssh://[user@]host[:port][/path/to/kiln]`, or a command that runs `kiln serve`, as a
            list of arguments.
        timeout: The number of seconds, at least 1, without a message from the server after which the connection is
            considered lost. A long launch does not cause a timeout.
        ssh_options: Additional arguments for `ssh`.

    Examples:
        ```python
        with kiln.connect("ssh://user@host") as remote:
            remote.load("scale.kiln").get_kernel("scale")(x, y, 2.0)
        ```
    """

class Func(Callee):
    """A kernel that is specialised on dtypes, ranks and compile-time values.

    `Kernel.specialize`, `Schedule.func` and `kiln.func` return one. It accepts arrays of any size and strides, is
    launched like a kernel, and can be pickled. `str(func)` returns its program in the kernel language.
    """

    def __init__(self, text: str, unscheduled: str | None = None) -> None:
        """The constructor parses a function from its text.

        Args:
            text: The result of `str(func)`, or any function whose parameter types are all declared.
            unscheduled: For a scheduled function, the text before scheduling, which runs when two arguments are the
                same view.
        """
    def source(self, target: Device | str | None = None) -> str:
        """Returns the source code that Kiln generates for a device.

        Args:
            target: The device or its name. "cuda" returns CUDA C++ even on a machine without a GPU. The default is the
                current device.
        """
    def stages(self, target: Device | str | None = None) -> dict[str, str]:
        """Returns the program after each stage of compilation, as a dict from the stage's name to its text.

        Args:
            target: The device or its name. The default is the current device.
        """

class Kernel(Callee):
    """A function in the kernel language. `kiln.jit` and `kiln.parse` return one.

    A launch specialises the kernel on its arguments, and compiles it if that specialisation is new.
    """

    def __init__(
        self,
        function: Callable[..., Any],
        text: str,
        file: str,
        line: int,
        reuse_alloc: bool,
        auto_schedule: bool,
        num_warps: int,
    ) -> None: ...
    def specialize(self, *arguments: Any, **keywords: Any) -> Func:
        """Type-checks the kernel and returns its specialisation for the given arguments, without running it.

        Args:
            *arguments: Example arguments, as for a launch. The elements of arrays are not read.
            **keywords: Example keyword arguments.

        Examples:
            ```python
            func = kernel.specialize(x, y)
            print(func.source("cpu"))
            ```
        """

_Operand: TypeAlias = Expr | float
_Shape: TypeAlias = int | str | Expr | Sequence[int | str | Expr]
_Loop: TypeAlias = Loop | ReduceAxis | str
_Tensor: TypeAlias = TensorHandle | str

class Loop:
    """A handle that identifies a loop in a schedule."""

    @property
    def name(self) -> str:
        """The name of the loop."""

class TensorHandle:
    """A handle that identifies a tensor in a schedule."""

    @property
    def name(self) -> str:
        """The name of the tensor."""
    @property
    def axis(self) -> list[Loop]:
        """The loops that write the tensor, one per axis."""

class Schedule:
    """A loop program that is transformed by scheduling primitives.

    Each primitive either preserves the program's semantics, or raises `ScheduleError` and leaves the schedule
    unchanged. A loop argument is a handle, a label, or the name of a loop variable if that name is unique. A tensor
    argument is a handle or a name. `str(s)` returns the current program, and `copy.copy(s)` returns an independent
    schedule.

    Examples:
        ```python
        s = kiln.Schedule(kernel.specialize(x, y))
        outer, inner = s.split("i", 32)
        s.parallelize(outer)
        s.vectorize(inner)
        s.func()(x, y)
        ```
    """

    def __init__(self, func: Func | Kernel) -> None:
        """A new schedule has no primitives applied.

        Args:
            func: A specialised function, or a kernel whose parameter types are all declared.
        """
    def split(self, loop: _Loop, factor: int) -> tuple[Loop, Loop]:
        """Splits a loop into an outer loop and an inner loop, and returns both.

        Args:
            loop: The loop to split.
            factor: The trip count of the inner loop. It does not have to divide the trip count of `loop`.
        """
    def reorder(self, loops: Sequence[_Loop]) -> None:
        """Permutes nested loops. Statements beside an inner loop are moved into separate loops.

        Args:
            loops: The loops in their new order, outermost first.
        """
    def merge(self, outer: _Loop, inner: _Loop) -> Loop:
        """Collapses two perfectly nested loops into one loop, and returns it.

        Args:
            outer: The outer loop.
            inner: The loop that is the only statement in the body of `outer`.
        """
    def fission(self, loop: _Loop, after: _Loop) -> tuple[Loop, Loop]:
        """Divides the body of a loop between two consecutive loops, and returns both.

        Args:
            loop: The loop to divide.
            after: The last statement of the first loop: an inner loop, or the label of a statement.
        """
    def fuse(self, first: _Loop, second: _Loop) -> Loop:
        """Fuses two loops of the same block into one loop, and returns it. Their trip counts may differ.

        Args:
            first: The earlier loop.
            second: The later loop.
        """
    def unroll(self, loop: _Loop) -> None:
        """Replaces a loop with one copy of its body per iteration.

        Args:
            loop: A loop whose trip count has a constant upper bound.
        """
    def vectorize(self, loop: _Loop) -> None:
        """Runs the iterations of a loop in SIMD lanes.

        Args:
            loop: A loop whose iterations are independent except for reductions.
        """
    def separate_tail(self, loop: _Loop) -> None:
        """Peels the boundary iterations of a loop, so that the remaining iterations need no conditions or clamps.

        Args:
            loop: The loop to peel, such as the outer loop of a `split`.
        """
    def pipeline(self, loop: _Loop, stages: int) -> None:
        """Requests software pipelining of a loop on a GPU or an accelerator. The CPU ignores it.

        Args:
            loop: The loop to pipeline.
            stages: The number of pipeline stages, from 1 to 16. Two stages are double buffering.
        """
    def parallelize(self, loop: _Loop, where: str = "cpu") -> None:
        """Runs the iterations of a loop in parallel on CPU cores, GPU blocks or GPU threads.

        Args:
            loop: A loop whose iterations are independent except for reductions.
            where: "cpu", or a GPU axis such as "blockIdx.x" or "threadIdx.y".
        """
    def group_by(self, loop: _Loop, key: str) -> tuple[Loop, Loop]:
        """Reorders the iterations of a loop so that those with equal keys run consecutively.

        Args:
            loop: The loop to group.
            key: An integer expression in the kernel language, such as "ids[i]".

        Returns:
            The loop over the groups, and the loop over the members of a group.
        """
    def as_matmul(self, loop: _Loop) -> None:
        """Replaces three nested loops that compute a matrix product with a call to the matmul kernel.

        Args:
            loop: The outermost of the three loops, or a loop that contains them.
        """
    def pragma(self, loop: _Loop, name: str) -> None:
        """Annotates a loop with the VTA instruction that implements it. The CPU ignores the annotation.

        Args:
            loop: The loop to annotate.
            name: "dma_copy", "alu" or "gemm".
        """
    def cache(self, tensor: _Tensor, loop: _Loop, scope: str = "local") -> TensorHandle:
        """Copies the region of a tensor that one iteration accesses into a local tensor, and writes changes back.

        Args:
            tensor: The tensor to cache.
            loop: The loop whose iterations each get a copy.
            scope: The memory space of the copy, as for `set_scope`.

        Returns:
            The local tensor. Its `axis` lists the loops that copy the data in.
        """
    def cache_reduction(self, tensor: _Tensor, loop: _Loop, scope: str = "local") -> TensorHandle:
        """Accumulates each iteration's updates of a tensor in a local tensor, and then combines the two.

        Args:
            tensor: A tensor that `loop` updates only by a reduction.
            loop: The loop whose iterations each get a partial result.
            scope: The memory space of the partial result, as for `set_scope`.

        Returns:
            The local tensor that holds the partial result.
        """
    def compute_at(self, tensor: _Tensor, loop: _Loop) -> None:
        """Moves the computation of an intermediate tensor into a loop, where each iteration computes the region it
        reads.

        Args:
            tensor: An intermediate tensor. The loop nests that write it must write no other tensor.
            loop: A loop that contains every read of `tensor`.
        """
    def inline(self, tensor: _Tensor) -> None:
        """Replaces each read of an intermediate tensor with the expression that defines the element.

        Args:
            tensor: An intermediate tensor whose elements are each defined by one expression.
        """
    def set_scope(self, tensor: _Tensor, scope: str) -> None:
        """Sets the memory space of a local tensor on a GPU or an accelerator. The CPU ignores it.

        Args:
            tensor: The local tensor.
            scope: "global", "shared" or "local" for a GPU, or "inp", "wgt" or "acc" for VTA.
        """
    def var_split(self, tensor: _Tensor, axis: int, factor: int) -> None:
        """Changes the layout of a local tensor by splitting one axis into two.

        Args:
            tensor: The local tensor. To change the layout of an argument, `cache` it first.
            axis: The index of the axis to split.
            factor: The extent of the new inner axis.
        """
    def var_reorder(self, tensor: _Tensor, axes: Sequence[int]) -> None:
        """Changes the layout of a local tensor by permuting its axes.

        Args:
            tensor: The local tensor. To change the layout of an argument, `cache` it first.
            axes: The indices of the current axes, in their new order.
        """
    def auto_schedule(self, target: Device | str | None = None) -> None:
        """Applies the automatic schedule that an unscheduled launch would use.

        Args:
            target: The device to schedule for, or its name. The default is the current device.
        """
    def func(self) -> Func:
        """Returns the scheduled program as a function that can be launched.

        Raises:
            ScheduleError: A loop with a constant trip count exceeds the limit of the GPU axis that it is bound to.
        """

class Expr:
    """A symbolic scalar in a tensor expression.

    Python's arithmetic, bitwise and comparison operators, and the element-wise builtins such as `kiln.exp`, build new
    expressions. An expression has no truth value, so use `kiln.where` instead of `if`.
    """

    @property
    def dtype(self) -> str:
        """The name of the expression's dtype."""
    def astype(self, dtype: Any) -> Expr:
        """Returns this expression converted to another dtype.

        Args:
            dtype: The dtype of the result.
        """
    def __add__(self, other: _Operand) -> Expr: ...
    def __radd__(self, other: _Operand) -> Expr: ...
    def __sub__(self, other: _Operand) -> Expr: ...
    def __rsub__(self, other: _Operand) -> Expr: ...
    def __mul__(self, other: _Operand) -> Expr: ...
    def __rmul__(self, other: _Operand) -> Expr: ...
    def __truediv__(self, other: _Operand) -> Expr: ...
    def __rtruediv__(self, other: _Operand) -> Expr: ...
    def __floordiv__(self, other: _Operand) -> Expr: ...
    def __rfloordiv__(self, other: _Operand) -> Expr: ...
    def __mod__(self, other: _Operand) -> Expr: ...
    def __rmod__(self, other: _Operand) -> Expr: ...
    def __pow__(self, other: _Operand) -> Expr: ...
    def __rpow__(self, other: _Operand) -> Expr: ...
    def __lshift__(self, other: _Operand) -> Expr: ...
    def __rlshift__(self, other: _Operand) -> Expr: ...
    def __rshift__(self, other: _Operand) -> Expr: ...
    def __rrshift__(self, other: _Operand) -> Expr: ...
    def __and__(self, other: _Operand) -> Expr: ...
    def __rand__(self, other: _Operand) -> Expr: ...
    def __or__(self, other: _Operand) -> Expr: ...
    def __ror__(self, other: _Operand) -> Expr: ...
    def __xor__(self, other: _Operand) -> Expr: ...
    def __rxor__(self, other: _Operand) -> Expr: ...
    def __lt__(self, other: _Operand) -> Expr: ...
    def __le__(self, other: _Operand) -> Expr: ...
    def __gt__(self, other: _Operand) -> Expr: ...
    def __ge__(self, other: _Operand) -> Expr: ...
    def __eq__(self, other: _Operand) -> Expr: ...  # type: ignore[override]
    def __ne__(self, other: _Operand) -> Expr: ...  # type: ignore[override]
    def __neg__(self) -> Expr: ...
    def __pos__(self) -> Expr: ...
    def __invert__(self) -> Expr: ...
    def __abs__(self) -> Expr: ...

class ReduceAxis(Expr):
    """The index variable of a reduction. In a schedule, it also identifies the reduction's loop."""

class Tensor(TensorHandle):
    """A symbolic tensor, returned by `kiln.placeholder`, `kiln.compute` and `kiln.pad`."""

    @property
    def dtype(self) -> str:
        """The name of the element type."""
    @property
    def ndim(self) -> int:
        """The number of axes."""
    @property
    def shape(self) -> tuple[int | Expr, ...]:
        """The extent of each axis: an integer if it is constant, and otherwise an `Expr`."""
    def __getitem__(self, indices: int | Expr | Sequence[int | Expr]) -> Expr:
        """Returns the expression that reads one element.

        Args:
            indices: One integer or integer expression per axis.
        """

def placeholder(shape: _Shape, dtype: Any = "float32", name: str = "placeholder") -> Tensor:
    """Declares an input tensor of a tensor expression.

    Args:
        shape: The extent of each axis: an integer, or a name such as "n" that each launch binds to a size.
        dtype: The element type.
        name: The name of the corresponding parameter.
    """

def reduce_axis(extent: int | str | Expr, name: str = "k") -> ReduceAxis:
    """Creates an index variable for `kiln.sum`, `kiln.prod`, `kiln.max` or `kiln.min` to reduce over.

    Args:
        extent: The exclusive upper bound of the index, which starts at 0.
        name: The name of the reduction's loop variable.

    Examples:
        ```python
        x = kiln.placeholder(("rows", "columns"), name="x")
        k = kiln.reduce_axis("columns")
        row_sums = kiln.compute("rows", lambda i: kiln.sum(x[i, k], axis=k))
        ```
    """

def pad(
    tensor: Tensor,
    before: Sequence[int],
    after: Sequence[int] | None = None,
    pad_value: _Operand = 0,
    name: str = "padded",
) -> Tensor:
    """Defines a tensor that surrounds another tensor with a constant value.

    Args:
        tensor: The tensor to pad.
        before: For each axis, the number of elements to add at the start.
        after: For each axis, the number of elements to add at the end. The default is `before`.
        pad_value: The value of the added elements.
        name: The name of the result.
    """

def func(tensors: Sequence[Tensor], name: str = "func") -> Func:
    """Lowers tensor expressions to a function that can be scheduled and launched.

    Args:
        tensors: The function's parameters, in order. Placeholders are inputs and computed tensors are outputs. Computed
            tensors that are not listed become intermediates.
        name: The name of the function.
    """

def compute(
    shape: _Shape, formula: Callable[..., Any], name: str, indices: list[str], text: str, file: str, line: int, /
) -> Tensor: ...
def evaluate(function: str, operands: Sequence[_Operand], /) -> Expr: ...
def reduce(reduction: str, value: _Operand, axes: ReduceAxis | Sequence[ReduceAxis], /) -> Expr: ...
def gather(tensor: Tensor, index: Any, mask: _Operand | None = None, other: _Operand = 0) -> Expr: ...
def number(value: _Operand, dtype: Any, /) -> Expr: ...

class TensorMap:
    """The argument for a `CUtensorMap` parameter of a CUDA C++ kernel.

    Examples:
        ```python
        gemm[grid, 384, shared_bytes](kiln.TensorMap(a, (128, 64), swizzle=128), ...)
        ```
    """

    def __init__(self, array: object, box: Sequence[int], swizzle: int = 0) -> None:
        """Describes `array`, which it keeps alive.

        Args:
            array: An array of one to five axes. The last is contiguous, and the address and the other strides are
                multiples of 16 bytes.
            box: The extents that one copy moves, in the array's axis order. Each is at most 256.
            swizzle: The width in bytes of the swizzle in shared memory: 0, 32, 64 or 128.

        Raises:
            LaunchError: A GPU does not accept this layout.
        """

class Device:
    """A processor, GPU or simulator that runs kernels.

    Inside a `with device:` statement, it is the current device of the calling thread.

    Examples:
        ```python
        with kiln.Device("npu-sim") as device:
            kernel(x, y)
        print(device.stats()["cycles"])
        ```
    """

    def __init__(
        self,
        name: str,
        check: bool | None = None,
        machine: str | PathLike[str] | None = None,
        max_reports: int | None = None,
    ) -> None:
        """Each `Device` object has its own counters.

        Args:
            name: "cpu", an x86-64 level such as "x86-64-v3", "cuda", a GPU such as "cuda:1", "cuda-sim", a GPU
                architecture such as "sm_90", "npu-sim", "vta-sim" or "interpreter".
            check: Whether launches are checked. On the CPU, the checker detects data races and out-of-bounds accesses.
                On a GPU, each launch waits for its kernel and raises its errors. The default is taken from
                `KILN_CHECK`.
            machine: For "npu-sim", a JSON file that describes the hardware.
            max_reports: The number of data races that the checker collects in a thread kernel before it stops. Each
                pair of source lines is reported once. The default is taken from `KILN_CHECK_REPORTS`, or is 1.

        Raises:
            LaunchError: There is no device with this name.
        """
    @property
    def check(self) -> bool:
        """Whether launches on this device are checked."""
    @staticmethod
    def current() -> Device:
        """Returns the device of this thread's innermost `with` statement, or else `KILN_DEVICE`, or else the CPU."""
    @staticmethod
    def _get_selected() -> Device | None: ...
    @property
    def name(self) -> str:
        """The name of the device, such as "cpu" or "cuda:0"."""
    def stats(self) -> dict[str, int]:
        """Returns a simulator's counters by name, accumulated over the launches made through this object."""
    def clear_stats(self) -> None:
        """Resets the counters and discards the recorded trace."""
    def save_trace(self, path: str | PathLike[str]) -> None:
        """Saves the timeline of the launches on a simulated accelerator.

        Args:
            path: The output file. A path that ends in ".svg" gets a diagram, and any other path gets JSON for Perfetto.
        """
    def create_stream(self) -> Stream:
        """Creates a stream on this device."""
    def synchronize(self) -> None:
        """Waits until all launches on this device have finished.

        Raises:
            KernelError: One of the launches failed.
        """
    def __enter__(self) -> Self: ...
    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, traceback: TracebackType | None
    ) -> None: ...

class Event:
    """A marker in a stream, which completes when the launches before it have finished."""

    def synchronize(self) -> None:
        """Waits until the event has completed."""
    def seconds_since(self, earlier: Event) -> float:
        """Waits for both events and returns the time between them in seconds.

        Args:
            earlier: An event that was recorded before this one.
        """

class Stream:
    """A queue of launches that run in order. Only the streams of a GPU are asynchronous.

    Inside a `with stream:` statement, the calling thread launches on the stream and its device.

    Examples:
        ```python
        stream = kiln.Device("cuda").create_stream()
        with stream:
            start = stream.record()
            kernel(x, y)
            print(stream.record().seconds_since(start))
        ```
    """

    @property
    def device(self) -> Device:
        """The device that the stream belongs to."""
    @property
    def handle(self) -> int:
        """The `CUstream` as an integer, or 0 if the device is not a GPU."""
    def synchronize(self) -> None:
        """Waits until all launches on this stream have finished."""
    def record(self) -> Event:
        """Returns an event that completes when the launches that are now on this stream have finished."""
    def wait(self, event: Event) -> None:
        """Makes later launches on this stream wait for an event, without blocking the caller.

        Args:
            event: An event recorded on any stream.
        """
    def __cuda_stream__(self) -> tuple[int, int]: ...
    def __enter__(self) -> Self: ...
    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, traceback: TracebackType | None
    ) -> None: ...

class Array:
    """The base class of `kiln.Array`."""

    def __init__(self, *arguments: Any) -> None: ...
    @property
    def shape(self) -> tuple[int, ...]:
        """The extent of each axis."""
    @property
    def strides(self) -> tuple[int, ...]:
        """The stride of each axis, in bytes."""
    @property
    def itemsize(self) -> int:
        """The size of one element, in bytes."""
    @property
    def device(self) -> Device:
        """The device whose memory holds the array."""
    def fill(self, value: Any) -> None:
        """Sets every element to one value.

        Args:
            value: A number, which is converted to the array's dtype.
        """
    def copy_from(self, source: Any) -> None:
        """Copies the elements of another array into this array.

        Args:
            source: An array of the same shape. It may have any strides and dtype, and be on any device.
        """
    _dtype: str
    _gpu: int | None
    _data: tuple[int, bool]
    def _detach(self) -> Array: ...
    def _share_with(self, stream: int) -> None: ...
    def _export(self) -> Any: ...

def set_package_directories(directories: list[str]) -> None: ...

class Timing:
    """The result of `kiln.benchmark`. `float(timing)` returns the median."""

    @property
    def median(self) -> float:
        """The median time per call, in seconds."""
    @property
    def min(self) -> float:
        """The minimum time per call, in seconds."""
    @property
    def max(self) -> float:
        """The maximum time per call, in seconds."""
    @property
    def calls(self) -> int:
        """The number of calls that were timed."""
    def __float__(self) -> float: ...

def benchmark(
    function: Callable[[], object], seconds: float = 0.2, reset: Callable[[], object] | None = None
) -> Timing:
    """Measures the time per call of a function.

    The function is called once to warm up, and then timed at least five times. Short calls are timed in batches, unless
    there is a `reset` function.

    Args:
        function: The function to measure, which takes no arguments.
        seconds: The approximate duration of the measurement.
        reset: A function that runs before each call and is not timed.

    Examples:
        ```python
        print(kiln.benchmark(lambda: kernel(x, y)).median)
        ```
    """

def parse(text: str, name: str | None = None, file: _Path = "<kernel>") -> Kernel:
    """Creates a kernel from a string, for code whose source Python does not keep, as in `python -c` or `exec`.

    Args:
        text: Imports, constants and functions in the kernel language.
        name: The name of the function to return. The default is the last function.
        file: The file name that diagnostics show.

    Examples:
        ```python
        double = kiln.parse("def double(x): x[:] = x * 2")
        double(np.ones(4))
        ```
    """

def thread_count() -> int:
    """Returns the maximum number of threads that a launch on the CPU uses.

    It is `KILN_NUM_THREADS` if that is set, and otherwise the minimum of the process's core count, its cgroup quota and
    `OMP_NUM_THREADS`.
    """

def vta_run(instructions: bytes, dram: memoryview, strict: bool) -> dict[str, int]: ...
def vta_record(
    func: Func | Kernel, arguments: tuple[Any, ...], keywords: dict[str, Any]
) -> tuple[bytes, bytearray]: ...
def vta_disassemble(instructions: bytes) -> str: ...
def get_language_names() -> list[str]: ...
def get_language_docstrings() -> dict[str, str]: ...
def describe_call(
    kernel: Kernel, arguments: tuple[Any, ...], keywords: dict[str, Any]
) -> tuple[dict[str, Any], Device, str]: ...
def describe_device(device: Device) -> str: ...
def get_parameter_names(kernel: Kernel) -> list[str]: ...
def get_source_text(kernel: Kernel) -> bytes: ...
def get_argument_accesses(func: Func) -> dict[str, tuple[bool, bool] | None]:
    """Maps each array parameter to `(is_read, is_written)` and each scalar parameter to None."""

def replace_options(func: Func, *options: int | None) -> Func: ...
def set_print_suppressed(is_suppressed: bool, /) -> None: ...
def allocate_like(dtype: str, shape: Sequence[int], strides: Sequence[int], address: int, device: Device) -> Array: ...
def get_minimal_copy_view(array: Array) -> Array: ...
def get_modelled_cycles(device: Device) -> float | None: ...
def get_cache_directory() -> Path | None: ...
def write_file(path: _Path, text: str) -> None: ...

ops: Any
