"""Runs a program in CPython and in Kiln, and classifies the outcome."""

import enum
import functools
import json
import tempfile
from dataclasses import dataclass

import numpy as np
from helpers import LAYOUTS, copy_with_layout

import kiln
from random_programs.expressions import FLOATS, HALVES, UNSIGNED, Z_LENGTH
from random_programs.generator import MAX_EXTENT, MAX_OUTPUT_COUNT
from random_programs.oracle import run_in_cpython
from random_programs.stand_in import UnspecifiedResultError

ALIAS_REJECTIONS = ("stale-copy", "not-writable")
NPU_REJECTIONS = ("buffer-overflow", "unbounded-tile")
# Python's exception, and the kind of the KernelError that corresponds to it.
ERROR_KINDS = {
    AssertionError: "assertion-failed",
    IndexError: "index-out-of-range",
    OverflowError: "number-out-of-range",
    UnboundLocalError: "unbound-name",
}


class Outcome(enum.StrEnum):
    AGREE = "agree"
    EXPECTED_REJECTION = "expected rejection"
    DISCARDED = "discarded"
    MISMATCH = "mismatch"
    UNEXPECTED_ERROR = "unexpected error"
    INTERNAL_ERROR = "internal error"
    FALSE_RACE = "false race"
    CRASH = "crash"
    TIMEOUT = "timeout"

    @property
    def is_failure(self):
        return self not in (Outcome.AGREE, Outcome.EXPECTED_REJECTION, Outcome.DISCARDED)


@dataclass(frozen=True)
class Configuration:
    """How Kiln runs a program. With `is_reparsed`, it runs `kiln.Func(str(func))`."""

    device: str
    is_checked: bool = False
    is_reparsed: bool = False

    def __str__(self):
        return self.device + ", checked" * self.is_checked + ", printed and parsed" * self.is_reparsed


@dataclass(frozen=True)
class Result:
    """`reason` is the same for similar outcomes, and `detail` is specific to the program."""

    outcome: Outcome
    reason: str = ""
    detail: str = ""


def select_configurations(device, seed):
    """The interpreter needs no compilation, so it is cheap to add. The CPU's checker compiles the program again."""
    configurations = [Configuration(device)]
    if seed % 4 == 0 and device != "interpreter":
        configurations.append(Configuration("interpreter"))
    if seed % 4 == 1:
        configurations.append(Configuration("interpreter", is_reparsed=True))
    if seed % 16 == 2 and device == "cpu":
        configurations.append(Configuration(device, is_checked=True))
    return configurations


@functools.cache
def get_device(name, is_checked=False):
    if name != "npu-sim":
        return kiln.Device(name, check=True) if is_checked else kiln.Device(name)
    # Tiles have any width, and with two cores, one runs several blocks.
    with tempfile.NamedTemporaryFile("w", suffix=".json") as machine:
        json.dump({"cores": 2, "alignment": 1}, machine)
        machine.flush()
        return kiln.Device(name, machine=machine.name)


def create_arguments(program):
    """Returns the block count and the arguments by name. They depend on the seed, and not on the function bodies."""
    rng, dtype = np.random.default_rng(program.seed), program.dtype
    grid = (int(rng.choice([1, 2, 3])),) if program.has_grid else ()
    extents = [1, 2, 3, 4, 5, 7, 7, 9, 16, 19, MAX_EXTENT] + [0] * program.has_constant_shapes
    shape = tuple(map(int, rng.choice(extents, 2)))

    def create_array(shape):
        magnitude = 1 if dtype == "bool" else 3 if dtype in HALVES else 9
        values = rng.integers(0 if dtype in ("bool", *UNSIGNED) else -magnitude, magnitude + 1, shape).astype(dtype)
        if dtype not in ("bool", *FLOATS) and rng.random() < 0.3:
            limits = np.iinfo(dtype)
            values = np.where(rng.random(shape) < 0.2, rng.integers(limits.min, limits.max, shape, dtype), values)
        return copy_with_layout(values, rng.choice(LAYOUTS, p=[0.8, *[0.05] * 4]))

    arguments = {"x": create_array(shape), "y": create_array((*grid, *shape)), "z": create_array((*grid, Z_LENGTH))}
    arguments["n"] = int(rng.choice([0, 1, 2, 2, 3, 3, 3, 4, 5]))
    arguments["out"] = np.ones((*grid, MAX_OUTPUT_COUNT, MAX_EXTENT, MAX_EXTENT), dtype)
    if "out, approximations" in program.text:
        arguments["approximations"] = np.zeros((MAX_EXTENT, MAX_EXTENT))
    return grid[0] if grid else 1, arguments


def describe_arguments(program):
    block_count, arguments = create_arguments(program)
    grid = f"a grid of {block_count}" if program.has_grid else "no grid"
    return f"{program.dtype}, {grid}, x.shape={arguments['x'].shape}, n={arguments['n']}"


def compute_expected(program):
    block_count, arguments = create_arguments(program)
    if "approximations" in arguments:
        arguments["approximations"] = arguments["approximations"].astype(complex)
    run_in_cpython(program.text, block_count, [*arguments.values()])
    return arguments


def specialize_program(program):
    return kiln.parse(program.text, "kernel").specialize(*create_arguments(program)[1].values())


def run_in_kiln(program, configuration):
    """Returns the arguments after each launch. The NPU runs its pipes in another order each time."""
    func, launches = specialize_program(program), []
    if configuration.is_reparsed:
        func = kiln.Func(str(func))
    for _ in range(3 if configuration.device == "npu-sim" else 1):
        block_count, arguments = create_arguments(program)
        with get_device(configuration.device, configuration.is_checked):
            (func[block_count] if program.has_grid else func)(*arguments.values())
        launches.append(arguments)
    return launches


def compare_arrays(actual_arguments, expected_arguments):
    for name, expected in expected_arguments.items():
        actual = actual_arguments[name]
        is_equal = abs(actual - expected.real) <= expected.imag if name == "approximations" else actual == expected
        if not np.all(is_equal):
            index = tuple(map(int, np.argwhere(~is_equal)[0]))
            detail = f"{name}{[*index]} is {actual[index]}, expected {expected[index].real}"
            return Result(Outcome.MISMATCH, "wrong value", f"{detail}; {np.sum(~is_equal)} elements differ")
    return Result(Outcome.AGREE)


def is_documented_rejection(error, device):
    if isinstance(error, kiln.CompileError):
        return error.kind in ALIAS_REJECTIONS + NPU_REJECTIONS * (device == "npu-sim")
    if isinstance(error, kiln.LaunchError):
        return device == "cuda-sim" and error.kind == "misaligned-access"
    return error.kind == "number-out-of-range" and "is combined with infinity" in str(error)


def classify_error(error, device, expected_kind):
    if isinstance(error, kiln.KernelError) and error.kind == expected_kind:
        outcome = Outcome.AGREE
    elif is_documented_rejection(error, device):
        outcome = Outcome.EXPECTED_REJECTION
    elif error.kind == "internal":
        outcome = Outcome.INTERNAL_ERROR
    elif error.kind in ("data-race", "hazard", "deadlock"):
        outcome = Outcome.FALSE_RACE
    elif expected_kind:
        # Kiln may reorder two failing operations, or detect one at compile time.
        outcome = Outcome.DISCARDED
    else:
        outcome = Outcome.UNEXPECTED_ERROR
    return Result(outcome, error.kind, str(error))


def check_program(program, configuration):
    expected = expected_kind = None
    try:
        expected = compute_expected(program)
    except UnspecifiedResultError as error:
        return Result(Outcome.DISCARDED, str(error))
    except tuple(ERROR_KINDS) as error:
        expected_kind = ERROR_KINDS[type(error)]
    try:
        launches = run_in_kiln(program, configuration)
    except kiln.Error as error:
        return classify_error(error, configuration.device, expected_kind)
    if expected_kind in ("assertion-failed", "unbound-name"):
        return Result(Outcome.MISMATCH, "missing error", f"{expected_kind} in CPython only")
    if expected_kind:
        return Result(Outcome.DISCARDED, f"{expected_kind} in CPython only, possibly in dead code")
    results = [compare_arrays(actual, expected) for actual in launches]
    return next((result for result in results if result.outcome.is_failure), results[0])


def find_cpython_error(program):
    """Returns the type of the exception that the program raises in CPython, or None."""
    try:
        compute_expected(program)
    except Exception as error:
        return type(error)
    return None
