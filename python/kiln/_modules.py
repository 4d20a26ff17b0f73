"""Run-time compilation of CUDA C++, and linking, building, saving and loading of modules."""

import os
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any, Literal

from kiln import _core
from kiln._arrays import DeviceChoice, to_device
from kiln._errors import CompileError, LaunchError

if TYPE_CHECKING:
    from numpy.typing import ArrayLike, NDArray

Path = str | os.PathLike[str]
Linkable = _core.ObjectCode | _core.Func | _core.Kernel


def _format_macro_value(value: object) -> str:
    return "1" if value is None else str(int(value)) if isinstance(value, bool) else str(value)


class Program:
    """A CUDA C++ translation unit.

    Args:
        source: The source code.
        defines: Preprocessor macros by name. A macro whose value is None is defined as 1.
        include_paths: The directories that `#include` searches.
        name: The file name that diagnostics show.

    Examples:
        ```python
        program = kiln.Program("__global__ void fill(float* x) { x[threadIdx.x] = VALUE; }", defines={"VALUE": 3})
        x = np.zeros(32, np.float32)
        program.compile().get_kernel("fill")[1, 32](x)
        ```
    """

    def __init__(
        self,
        source: str | bytes,
        defines: Mapping[str, object] | None = None,
        include_paths: Path | Iterable[Path] = (),
        name: Path = "<cuda>",
    ) -> None:
        if not isinstance(source, str | bytes):
            raise CompileError(f"`source` must be CUDA C++ code as str or bytes, but got {source!r}", "wrong-type")
        paths = [include_paths] if isinstance(include_paths, str | os.PathLike) else include_paths
        self.source = source.encode(errors="surrogateescape") if isinstance(source, str) else source
        self.defines = {key: _format_macro_value(value) for key, value in (defines or {}).items()}
        self.include_paths = [os.fspath(path) for path in paths]
        self.name = os.fspath(name)

    def compile(self, lto: bool = True, target: _core.Device | str | None = None) -> _core.ObjectCode:
        """Compiles the program to object code for `kiln.link`.

        Args:
            lto: Whether GPU code is compiled to LTO-IR instead of PTX. On the CPU, linking always optimises
                across translation units.
            target: The device, or a GPU architecture such as "sm_90". The default is the current device.

        Raises:
            CompileError: The source has an error. The diagnostics are NVRTC's for a GPU or an architecture, and
                otherwise Clang's.
        """
        return _core.compile_cuda(self.source, self.name, self.defines, self.include_paths, bool(lto), target)


class Module:
    """A set of linked kernels, returned by `kiln.link`, `kiln.build` and `kiln.load`.

    The kernels of a module use one instance of its `__device__` and `__constant__` variables.
    """

    def __init__(self, linked: _core.Module) -> None:
        self._linked = linked

    def get_kernel(self, name: str) -> _core.LinkedKernel:
        """Returns a kernel of this module, and instantiates it if it is a template.

        Args:
            name: The name in the source, such as "image::scale<float>". For an overloaded kernel, pass the
                mangled name.

        Raises:
            CompileError: The module has no kernel with this name.
        """
        return self._linked.get_kernel(name)

    @property
    def kernel_names(self) -> list[str]:
        """The names of the module's kernels, excluding templates."""
        return self._linked.get_kernel_names()

    @property
    def device(self) -> _core.Device:
        """The device that the module was built or loaded for, or the current device if it was only linked."""
        return self._linked.get_device()

    def save(self, path: Path, variables: Literal["current", "initial"] = "current") -> None:
        """Saves the module, with all the machine code that has been compiled for it so far.

        Args:
            path: The output file, which is replaced atomically.
            variables: Whether the module's variables have their "current" or their "initial" values after loading.

        Raises:
            LaunchError: The current value of a variable is an address, which cannot be saved.
        """
        if variables not in ("current", "initial"):
            raise LaunchError(f'`variables` must be "current" or "initial", but got {variables!r}', "wrong-arguments")
        self._linked.save(path, variables == "current")

    @property
    def image(self) -> bytes:
        """The cubin of a module compiled for a GPU or an architecture. Other modules raise `CompileError`."""
        return self._linked.get_image()

    def get_variable(self, name: str) -> "NDArray[Any]":
        """Returns a copy of a `__device__` or `__constant__` variable.

        Args:
            name: The name of the variable in the source.

        Returns:
            A one-dimensional array of the variable's scalars, or of its bytes if the scalars have different types.
        """
        import numpy as np

        dtype, contents = self._linked.read_variable(name)
        return np.frombuffer(bytearray(contents), dtype)

    def set_variable(self, name: str, value: "ArrayLike") -> None:
        """Overwrites a `__device__` or `__constant__` variable, starting at its first element.

        Args:
            name: The name of the variable in the source.
            value: An array with the variable's dtype, or Python numbers, which are converted to that dtype. It
                may be shorter than the variable.
        """
        import numpy as np

        from kiln._values import view_as_scalars

        dtype = None if hasattr(value, "dtype") else self._linked.read_variable(name)[0]
        self._linked.write_variable(name, view_as_scalars(np.require(value, dtype, "C")))


def _check_parts(function_name: str, parts: Iterable[Linkable]) -> list[Linkable]:
    for part in (part_list := list(parts)):
        if not isinstance(part, Linkable):
            raise CompileError(
                f"`{function_name}` takes results of `Program.compile` and `Kernel.specialize`, but got {part!r}",
                "wrong-type",
            )
    return part_list


def link(*parts: Linkable) -> Module:
    """Links compiled CUDA C++ and specialised jit functions into a module.

    Args:
        *parts: Results of `Program.compile` and `Kernel.specialize`, or kernels whose parameter types are all
            declared.

    Raises:
        CompileError: A symbol is undefined, defined twice, or declared with another type.
    """
    return Module(_core.link(_check_parts("link", parts)))


def build(func: Linkable | list[Linkable] | tuple[Linkable, ...], target: DeviceChoice = None) -> Module:
    """Links functions into a module and compiles them for a target.

    Args:
        func: A `Func`, or a list of any parts that `kiln.link` accepts.
        target: The device or its name. The default is the current device.

    Examples:
        ```python
        kiln.build(kernel.specialize(x, y), target="cpu").save("kernel.kiln")
        ```
    """
    return Module(
        _core.build(_check_parts("build", func if isinstance(func, list | tuple) else [func]), to_device(target))
    )


def load(path: Path, device: DeviceChoice = None) -> Module:
    """Loads a saved module. A module contains executable code, so load only files that you trust.

    Args:
        path: A file written by `Module.save` or by `kiln compile`.
        device: The device to load it on. The default is the target that it was built for.

    Raises:
        LaunchError: The file is damaged, or was built for other hardware.
    """
    return Module(_core.load(path, None if device is None else to_device(device)))
