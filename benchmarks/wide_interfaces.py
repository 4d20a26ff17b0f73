"""The interfaces of the wide benchmark. Each creates a timer for a workload, which writes its result to `out`."""

import ctypes
import functools
import importlib
import re
import subprocess
import tempfile
import timeit
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import torch
from harness import BUILD, ROOT, build_with_kiln
from wide_workloads import Workload, compute_grouped_transr

import kiln

BENCHMARK_SECONDS = 0.02
# A call that takes longer than this is timed only once.
SLOW_SECONDS = 0.25
# These values must match kiln/c_runtime.h and kiln/c_api.h.
DTYPES = {torch.int64: 4, torch.bfloat16: 10, torch.float32: 11}
ARRAY, CONSTANT = 0, 3

Timer = Callable[[], float]


def evaluate(text: str, values: dict[str, Any], out: torch.Tensor | None) -> Any:
    namespace = {
        "torch": torch,
        "F": torch.nn.functional,
        "ops": kiln.ops,
        "compute_grouped_transr": compute_grouped_transr,
    }
    return eval(text, namespace | values | {"out": out})


def create_timer(text: str, values: dict[str, Any], out: torch.Tensor | None, is_warm: bool = False) -> Timer:
    call = evaluate(f"lambda: {text}", values, out)

    def measure_seconds() -> float:
        first_seconds = timeit.timeit(call, number=1)
        return (
            first_seconds
            if first_seconds > SLOW_SECONDS and is_warm
            else kiln.benchmark(call, BENCHMARK_SECONDS).median
        )

    return measure_seconds


def create_python_timer(workload: Workload, out: torch.Tensor) -> Timer:
    if workload.operator_call:
        return create_timer(f"ops.{workload.operator_call}", workload.values, out)
    kernel = getattr(importlib.import_module(Path(workload.file).stem), workload.kernel)
    values = {f"a{i}": argument for i, argument in enumerate(evaluate(workload.arguments, workload.values, out))}
    grid = (*workload.grid, workload.block) if workload.block else tuple(workload.grid)
    return create_timer(f"kernel[{grid}]({', '.join(values)})", values | {"kernel": kernel}, out)


def define_structure(**fields: Any) -> type[ctypes.Structure]:
    return type("Structure", (ctypes.Structure,), {"_fields_": [*fields.items()]})


I32, I64, ADDRESS = ctypes.c_int32, ctypes.c_int64, ctypes.c_void_p
I64_POINTER = ctypes.POINTER(I64)
Array = define_structure(
    data=ADDRESS, dtype=I32, rank=I32, shape=I64_POINTER, strides=I64_POINTER, place=I32, read_only=I32
)
Argument = define_structure(kind=I32, pointer=ADDRESS, integer=I64, real=ctypes.c_double)


@functools.cache
def build_native_library() -> ctypes.CDLL:
    with tempfile.TemporaryDirectory() as directory:
        build_with_kiln("wide.cpp", f"{directory}/wide.so", "-shared", "-fPIC", f"-I{ROOT}/src")
        library = ctypes.CDLL(f"{directory}/wide.so")
    library.time_kernel.restype = library.time_operator.restype = ctypes.c_double
    return library


def create_cpp_timer(workload: Workload, out: torch.Tensor) -> Timer:
    def convert_argument(value: Any) -> Any:
        if not torch.is_tensor(value):
            return ctypes.create_string_buffer(repr(value).encode())
        extents_type, strides = I64 * value.ndim, [value.itemsize * stride for stride in value.stride()]
        return Array(
            value.data_ptr(), DTYPES[value.dtype], value.ndim, extents_type(*value.shape), extents_type(*strides)
        )

    name, _, argument_text = workload.operator_call.replace("out=", "").partition("(")
    c_values = [*map(convert_argument, evaluate(argument_text[:-1] or workload.arguments, workload.values, out))]

    def measure_seconds() -> float:
        c_arguments = [
            Argument(ARRAY if isinstance(value, Array) else CONSTANT, ctypes.addressof(value)) for value in c_values
        ]
        common_arguments = (
            (Argument * len(c_arguments))(*c_arguments),
            I64(len(c_arguments)),
            ctypes.c_double(BENCHMARK_SECONDS),
        )
        if workload.operator_call:
            return build_native_library().time_operator(name.encode(), *common_arguments)
        grid = (I64 * 7)(*[*workload.grid, 1, 1][:3], *([workload.block, 1, 1] if workload.block else []))
        return build_native_library().time_kernel(
            bytes(ROOT / workload.file), workload.kernel.encode(), grid, *common_arguments
        )

    return measure_seconds


@functools.cache
def get_temporary_directory() -> tempfile.TemporaryDirectory:
    return tempfile.TemporaryDirectory()


def create_command_timer(workload: Workload, out: torch.Tensor) -> Timer:
    def as_numpy(tensor: torch.Tensor) -> np.ndarray:
        return tensor.view(torch.int16).numpy().view("V2") if tensor.dtype == torch.bfloat16 else tensor.numpy()

    def format_argument(index: int, value: Any) -> str:
        if not torch.is_tensor(value):
            return repr(value)
        if value is output_tensor:
            return f"{str(value.dtype)[6:]}:{'x'.join(map(str, value.shape))}{'' if value.is_contiguous() else ':F'}"
        np.save(path := f"{get_temporary_directory().name}/{index}.npy", as_numpy(value))
        return path

    arguments = evaluate(workload.arguments, workload.values, out)
    output_tensor = next(
        argument for argument in arguments if torch.is_tensor(argument) and argument.data_ptr() == out.data_ptr()
    )
    command_arguments = [
        ROOT / workload.file,
        "-k",
        workload.kernel,
        *map(format_argument, range(len(arguments)), arguments),
    ]
    command_arguments += [
        "-g",
        ",".join(map(str, workload.grid)),
        *(["-b", str(workload.block)] if workload.block else []),
    ]
    subprocess.run(
        [
            BUILD / "bin" / "kiln",
            "run",
            *command_arguments,
            "-o",
            output_path := f"{get_temporary_directory().name}/out.npy",
        ],
        check=True,
    )
    as_numpy(output_tensor)[...] = np.load(output_path)

    def measure_seconds() -> float:
        text = subprocess.check_output(
            [BUILD / "bin" / "kiln", "bench", *command_arguments, "--seconds", str(BENCHMARK_SECONDS)], text=True
        )
        number, unit = re.findall(r": (\S+) (\w)s a call", text)[0]
        return float(number) * {"n": 1e-9, "u": 1e-6, "m": 1e-3}[unit]

    return measure_seconds


INTERFACES = {"Python": create_python_timer, "C++": create_cpp_timer, "command": create_command_timer}
