"""Measures one configuration, locally or on a worker. A trial writes only to copies of the caller's arrays."""

import copy
import functools
import threading
from collections.abc import Mapping
from typing import Any

from kiln import _core
from kiln._arrays import Array
from kiln._errors import Error

TRIAL_SECONDS = 0.05

# Threads compile concurrently, but only one measures at a time.
_measurement_lock = threading.Lock()


class Snapshot:
    """The layout and contents of an array, from which a copy with the same strides and alignment is made."""

    def __init__(self, array: Array) -> None:
        self.array: Array | None = array  # None after unpickling.
        self.layout = (array.dtype, array.shape, array.strides, array._data[0])
        self.contents: Any = Array(_core.get_minimal_copy_view(array))

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) if self.array is None else vars(self) | {"array": None, "contents": self.contents.numpy()}

    def create_copy(self, device: _core.Device) -> _core.Array:
        array = _core.allocate_like(*self.layout, device)
        self.restore_contents(array)
        return array

    def restore_contents(self, array: _core.Array) -> None:
        _core.get_minimal_copy_view(array).copy_from(self.contents)


def take_snapshots(func: _core.Func, arguments: Mapping[str, Any]) -> dict[str, Any]:
    """Returns the run-time arguments with arrays replaced by snapshots. Identical views get the same snapshot."""
    snapshots: dict[object, Snapshot] = {}

    def take_snapshot(array: Array) -> Snapshot:
        snapshot = Snapshot(array)
        return snapshots.setdefault(snapshot.layout, snapshot)

    accesses = _core.get_argument_accesses(func)
    # Trials may run on other threads, where PyTorch has another gradient mode and current stream.
    return {
        name: take_snapshot(Array(Array(arguments[name])._detach())) if access else arguments[name]
        for name, access in accesses.items()
    }


def measure_cost(func: _core.Func, grid: Any, arguments: Mapping[str, Any], target: _core.Device) -> float | Error:
    """Returns the seconds per launch, the cycle count on a simulated accelerator, or the error that was raised."""
    accesses = {name: access for name, access in _core.get_argument_accesses(func).items() if access}
    snapshots: dict[str, Snapshot] = {name: arguments[name] for name in accesses}
    read = {snapshots[name] for name, (is_read, _) in accesses.items() if is_read}
    written = {snapshots[name] for name, (_, is_written) in accesses.items() if is_written}
    # Trials run on a copy of the device, so that they are not counted in the caller's statistics.
    with copy.copy(target) as device:
        try:
            _core.set_print_suppressed(True)
            copies = {
                snapshot: snapshot.create_copy(device)
                if snapshot.array is None or snapshot in written
                else snapshot.array
                for snapshot in set(snapshots.values())
            }
            values = {**arguments, **{name: copies[snapshot] for name, snapshot in snapshots.items()}}
            launch = functools.partial(func if grid is None else func[grid], **values)
            launch()
            device.synchronize()
            if (cycles := _core.get_modelled_cycles(device)) is not None:
                return cycles

            def restore_inputs() -> None:
                for snapshot in read & written:
                    snapshot.restore_contents(copies[snapshot])

            with _measurement_lock:
                return _core.benchmark(launch, TRIAL_SECONDS, restore_inputs if read & written else None).median
        except Error as error:
            return error
        finally:
            _core.set_print_suppressed(False)
