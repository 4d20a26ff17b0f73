"""VTA's five padded-load tests: a padded load into the accumulator, an ALU operation, and a store."""

import argparse
import tempfile
from pathlib import Path

import numpy as np

import kiln

SHAPE = (3, 5, 1, 16)
# The padding before and after each of the first two axes.
PADS = {
    "Y0": ([2, 0], [0, 0]),
    "Y1": ([0, 2], [0, 0]),
    "X0": ([0, 0], [2, 0]),
    "X1": ([0, 0], [0, 2]),
    "all": ([1, 1], [1, 1]),
}


def create_padded_load(pad_before: list[int], pad_after: list[int], shape: tuple[int, ...] = SHAPE) -> kiln.Func:
    x = kiln.placeholder(shape, "int32", name="x")
    padded = kiln.pad(x, [*pad_before, 0, 0], [*pad_after, 0, 0], name="padded")
    shifted = kiln.compute(padded.shape, lambda *i: padded[i] >> 0, name="shifted")
    y = kiln.compute(padded.shape, lambda *i: shifted[i].astype("int8"), name="y")

    s = kiln.Schedule(kiln.func([x, y], name="padded_load"))
    s.set_scope(padded, "acc")
    s.pragma(padded.axis[0], "dma_copy")
    s.set_scope(shifted, "acc")
    s.pragma(shifted.axis[0], "alu")
    s.pragma(y.axis[0], "dma_copy")
    return s.func()


def compute_reference(x: np.ndarray, pad_before: list[int], pad_after: list[int]) -> np.ndarray:
    return np.pad(x, [*zip(pad_before, pad_after, strict=True), (0, 0), (0, 0)]).astype(np.int8)


def run_remotely(remote: kiln.Connection, func: kiln.Func, x: np.ndarray, y: np.ndarray) -> dict[str, int]:
    """Builds `func` locally, runs it on `remote`, and returns the remote device's statistics."""
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory, "padded_load.kiln")
        kiln.build(func, "vta-sim").save(path)
        module = remote.load(path)
    module.get_kernel("padded_load")(x, y)
    return module.device.stats()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--show", action="store_true", help="print each instruction stream")
    parser.add_argument("--remote", metavar="ssh://USER@HOST", help="run on a machine that has Kiln")
    options = parser.parse_args()
    remote = kiln.connect(options.remote) if options.remote else None

    x = np.random.default_rng(0).integers(-1000, 1000, SHAPE, np.int32)
    for name, pads in PADS.items():
        func, expected = create_padded_load(*pads), compute_reference(x, *pads)
        y = np.empty_like(expected)
        if remote:
            stats = run_remotely(remote, func, x, y)
        else:
            with kiln.Device("vta-sim") as device:
                func(x, y)
            stats = device.stats()
        np.testing.assert_array_equal(y, expected)
        print(f"padded load {name}: correct, {stats}")
        if options.show:
            print(kiln.vta.disassemble(kiln.vta.record(func, x, y)[0]))


if __name__ == "__main__":
    main()
