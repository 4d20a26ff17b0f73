"""Kiln: a JIT compiler and runtime for compute kernels."""

import typing as _typing

from kiln import _values as _values
from kiln import ops as ops
from kiln import vta as vta
from kiln._arrays import Array as Array
from kiln._arrays import asarray as asarray
from kiln._compute import compute as compute
from kiln._core import Connection as Connection
from kiln._core import Device as Device
from kiln._core import Event as Event
from kiln._core import Expr as Expr
from kiln._core import Func as Func
from kiln._core import Kernel as Kernel
from kiln._core import LinkedKernel as LinkedKernel
from kiln._core import Loop as Loop
from kiln._core import ObjectCode as ObjectCode
from kiln._core import ReduceAxis as ReduceAxis
from kiln._core import RemoteDevice as RemoteDevice
from kiln._core import RemoteKernel as RemoteKernel
from kiln._core import RemoteModule as RemoteModule
from kiln._core import Schedule as Schedule
from kiln._core import Stream as Stream
from kiln._core import Tensor as Tensor
from kiln._core import TensorHandle as TensorHandle
from kiln._core import TensorMap as TensorMap
from kiln._core import Timing as Timing
from kiln._core import benchmark as benchmark
from kiln._core import connect as connect
from kiln._core import func as func
from kiln._core import pad as pad
from kiln._core import parse as parse
from kiln._core import placeholder as placeholder
from kiln._core import reduce_axis as reduce_axis
from kiln._core import thread_count as thread_count
from kiln._errors import CompileError as CompileError
from kiln._errors import Error as Error
from kiln._errors import KernelError as KernelError
from kiln._errors import LaunchError as LaunchError
from kiln._errors import ScheduleError as ScheduleError
from kiln._jit import jit as jit
from kiln._modules import Module as Module
from kiln._modules import Program as Program
from kiln._modules import build as build
from kiln._modules import link as link
from kiln._modules import load as load
from kiln.language import *  # noqa: F403

__version__ = "0.1.0"

# Imported on first use, because the autotuner would account for a third of the import time.
_AUTOTUNE_NAMES = ("autotune", "Trial", "TunedKernel")

if _typing.TYPE_CHECKING:
    from kiln._autotune import TunedKernel as TunedKernel
    from kiln._autotune import autotune as autotune
    from kiln._tuning_results import Trial as Trial
else:

    def __getattr__(name: str) -> object:
        if name not in _AUTOTUNE_NAMES:
            raise AttributeError(f"module 'kiln' has no attribute {name!r}")
        from kiln import _autotune

        return getattr(_autotune, name)

    def __dir__() -> list[str]:
        return [*globals(), *_AUTOTUNE_NAMES]
