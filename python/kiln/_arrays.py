"""Arrays on the host or on a GPU. The docstrings of `empty`, `full` and `zeros` are in language.pyi."""

import math
import operator
import sys
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, Literal, SupportsIndex

from kiln import _core
from kiln._errors import LaunchError

if TYPE_CHECKING:
    from numpy.typing import NDArray

Shape = SupportsIndex | Sequence[SupportsIndex]
DeviceChoice = _core.Device | str | None
Order = Literal["C", "F"]

_DLPACK_CPU, _DLPACK_CUDA = 1, 2
_DLPACK_DEFAULT_STREAM = 1


class Array(_core.Array):
    """A strided array in host or GPU memory.

    Create one with `kiln.asarray`, `kiln.zeros`, `kiln.full` or `kiln.empty`. Other libraries import it through
    DLPack, without a copy.
    """

    @property
    def dtype(self) -> str:
        """The name of the element type, such as "float32"."""
        return self._dtype

    @property
    def ndim(self) -> int:
        """The number of axes."""
        return len(self.shape)

    @property
    def size(self) -> int:
        """The number of elements."""
        return math.prod(self.shape)

    def __len__(self) -> int:
        """Returns the extent of the first axis."""
        if not self.shape:
            raise TypeError("len() is undefined for an array of rank 0")
        return self.shape[0]

    def __repr__(self) -> str:
        return f"<kiln.Array {self.shape} of {self.dtype} on {self.device.name}>"

    def numpy(self) -> "NDArray[Any]":
        """Returns a NumPy array: a view of a host array, or a copy of a GPU array.

        A bfloat16 array requires the package ml_dtypes.
        """
        import numpy as np

        if self.dtype == "bfloat16":
            __import__("ml_dtypes")
        return np.asarray(_NumpyExport(asarray(self, device="cpu"))).view(self.dtype)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> "NDArray[Any]":
        import numpy as np

        if self._gpu is not None:
            raise LaunchError("the array is on a GPU; `.numpy()` copies it to the host", "wrong-device")
        return np.array(self.numpy(), dtype, copy=copy)

    def as_strided(self, shape: Sequence[int], strides: Sequence[int], offset: int = 0, dtype: Any = None) -> "Array":
        """Returns a view of this array's memory with another shape, strides or dtype.

        Args:
            shape: The extent of each axis of the view.
            strides: The stride of each axis, in bytes.
            offset: The distance from this array's first element to the view's first element, in bytes.
            dtype: The dtype to reinterpret the memory as. The default is this array's dtype.

        Raises:
            LaunchError: The view does not lie inside this array's memory.
        """
        return Array(self, shape, _get_dtype_name(dtype or self.dtype), strides, offset)

    def __dlpack_device__(self) -> tuple[int, int]:
        return (_DLPACK_CPU, 0) if self._gpu is None else (_DLPACK_CUDA, self._gpu)

    def __dlpack__(self, *, stream: int | None = None, **options: Any) -> Any:
        # In DLPack, `stream=-1` means that the consumer does its own synchronisation.
        self._share_with(0 if stream in (None, -1) else stream)
        return self._export().__dlpack__(**options)


class _NumpyExport:
    def __init__(self, array: Array) -> None:
        import numpy as np

        self.array = array
        self.__array_interface__ = {
            "version": 3,
            "data": array._data,
            "shape": array.shape,
            "strides": array.strides,
            "typestr": f"<u{np.dtype(array.dtype).itemsize}",
        }


def _get_dtype_name(dtype: Any) -> str:
    if isinstance(dtype, str):
        return dtype
    if dtype is float:
        return "float32"
    if type(dtype).__module__ == "torch":
        return str(dtype).removeprefix("torch.")
    import numpy as np

    return str(np.dtype(dtype).name)


def to_device(device: DeviceChoice) -> _core.Device:
    return _core.Device(device) if isinstance(device, str) else device or _core.Device.current()


def empty(shape: Shape, dtype: Any = None, device: DeviceChoice = None, order: Order = "C") -> Array:
    if order not in ("C", "F"):
        raise LaunchError(f'`order` must be "C" or "F", but got {order!r}', "wrong-arguments")
    extents = [operator.index(extent) for extent in (shape if isinstance(shape, Sequence) else [shape])]
    return Array(extents, "float32" if dtype is None else _get_dtype_name(dtype), to_device(device), order == "F")


def full(shape: Shape, fill_value: Any, dtype: Any = None, device: DeviceChoice = None, order: Order = "C") -> Array:
    array = empty(shape, type(fill_value) if dtype is None else dtype, device, order)
    array.fill(fill_value)
    return array


def zeros(shape: Shape, dtype: Any = None, device: DeviceChoice = None, order: Order = "C") -> Array:
    return full(shape, 0, "float32" if dtype is None else dtype, device, order)


def _is_contiguous(array: Array, order: Order) -> bool:
    axes = [(extent, stride) for extent, stride in zip(array.shape, array.strides, strict=True) if extent != 1]
    expected_stride = array.itemsize
    for extent, stride in reversed(axes) if order == "C" else axes:
        if stride != expected_stride:
            return False
        expected_stride *= extent
    return True


def asarray(source: Any, dtype: Any = None, device: DeviceChoice = None, order: Order | None = None) -> Array:
    """Converts `source` to a `kiln.Array`, and copies it only if the dtype, device or order has to change.

    An array that shares memory with another library's GPU array uses that library's current stream.

    Args:
        source: An array that supports DLPack, or any value that `numpy.asarray` accepts.
        dtype: The dtype of the result. The default is the dtype of `source`, or float32 for Python floats.
        device: The device of the result. The default is the device selected by a `with` statement or by
            `KILN_DEVICE`, and otherwise the device of `source`.
        order: "C" for row-major or "F" for column-major order. The default accepts any strides.

    Examples:
        ```python
        x = kiln.asarray([1.0, 2.0, 3.0])
        assert x.dtype == "float32"
        ```
    """
    if isinstance(source, Array):
        array = source
    elif hasattr(source, "__dlpack__") and type(source).__module__ != "numpy":
        array = Array(source)
    else:
        import numpy as np

        values = np.asarray(source)
        has_python_floats = dtype is None and values.dtype == "float64" and not hasattr(source, "dtype")
        array = Array(values.astype("float32") if has_python_floats else values)
    target = to_device(device or _core.Device._get_selected() or array.device)
    is_on_target = target.name == array.device.name or (array._gpu is None and not target.name.startswith("cuda:"))
    dtype_name = array.dtype if dtype is None else _get_dtype_name(dtype)
    if is_on_target and dtype_name == array.dtype and (order is None or _is_contiguous(array, order)):
        return array
    source_order: Order = "F" if _is_contiguous(array, "F") and not _is_contiguous(array, "C") else "C"
    copy = empty(array.shape, dtype_name, target, order or source_order)
    copy.copy_from(array)
    return copy


def convert_result(result: _core.Array, like: Any) -> Any:
    """Returns `result` as a NumPy array if `like` is one, and otherwise as a `kiln.Array`."""
    array = Array(result)
    if (numpy := sys.modules.get("numpy")) and isinstance(like, numpy.ndarray):
        return array.numpy()
    return array


def get_current_stream(array: Any, gpu: int) -> int:
    """Returns the current stream of the library that owns `array`, for libraries without DLPack's exchange API."""
    torch = sys.modules.get("torch")
    if torch is not None and isinstance(array, torch.Tensor):
        return int(torch.cuda.current_stream(gpu).cuda_stream)
    return int(getattr(array, "__cuda_array_interface__", {}).get("stream") or 0)


def export_capsule(array: Any, stream: int) -> Any:
    """Exports a GPU array for use on `stream`. Only a versioned capsule has DLPack's read-only flag."""
    stream = stream or _DLPACK_DEFAULT_STREAM
    try:
        return array.__dlpack__(stream=stream, max_version=(1, 0))
    except TypeError:
        return array.__dlpack__(stream=stream)


_core.set_package_directories([path for path in sys.path if isinstance(path, str) and path.endswith("-packages")])
