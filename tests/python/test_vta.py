"""Tests of VTA instruction streams and compiled kernels. Each run interleaves the modules in a random order."""

import json
import os
import random
from pathlib import Path

import numpy as np
import pytest
import vta_padded_load
import vta_workloads
from helpers import LAYOUTS, copy_with_layout, requires_host

import kiln

pytestmark = requires_host
VECTORS = sorted((Path(__file__).parents[3] / "shared" / "reference" / "vta-vectors").glob("*.json"))
LOAD, STORE, GEMM, FINISH, ALU = range(5)
POP_PREV, POP_NEXT, PUSH_PREV, PUSH_NEXT = (1 << bit for bit in range(3, 7))
UOP, WGT, INP, ACC, OUT = (kind << 7 for kind in range(5))


@pytest.fixture
def vta():
    with kiln.Device("vta-sim") as device:
        yield device


def encode_stream(*words):
    return b"".join(word.to_bytes(16, "little") for word in words)


def encode_transfer(word, count=1, sram=0, dram=0):
    return word | sram << 10 | dram << 26 | 1 << 64 | count << 80


def encode_compute(word, outer=1, inner=1, factor=0):
    return word | 1 << 21 | outer << 35 | inner << 49 | factor << 75


@pytest.mark.parametrize("path", VECTORS, ids=lambda path: path.stem)
def test_upstream_test_vectors_match(path):
    vector = json.loads(path.read_text())
    for strict in [False] * 4 + [True] * (not path.stem.startswith("ext_")):
        dram = bytearray.fromhex(vector["dram_before"])
        assert kiln.vta.run(bytes.fromhex(vector["instructions"]), dram, strict) == vector["counters"]
        assert dram.hex() == vector["dram_after"]


@pytest.mark.parametrize(("name", "count"), [("Y0", 25), ("Y1", 21), ("X0", 25), ("X1", 21), ("all", 35)])
def test_padded_load_counters_match_upstream(vta, name, count):
    pads, x = vta_padded_load.PADS[name], np.ones(vta_padded_load.SHAPE, "int32")
    vta_padded_load.create_padded_load(*pads)(x, vta_padded_load.compute_reference(x, *pads))
    expected_counters = {
        "alu_counter": count,
        "out_store_nbytes": 16 * count,
        "acc_load_nbytes": 960,
        "uop_load_nbytes": 4,
    }
    assert vta.stats() == expected_counters | {"gemm_counter": 0, "inp_load_nbytes": 0, "wgt_load_nbytes": 0}


@pytest.mark.parametrize("pads", [([16, 0], [0, 0]), ([0, 40], [1, 17]), ([20, 3], [31, 15])])
def test_large_padding_is_split(vta, rng, pads):
    x = rng.integers(-999, 999, vta_padded_load.SHAPE, "int32")
    expected = vta_padded_load.compute_reference(x, *pads)
    vta_padded_load.create_padded_load(*pads)(x, y := np.ones_like(expected))
    np.testing.assert_array_equal(y, expected)
    assert vta.stats()["acc_load_nbytes"] == 960


def generate_formula(python_rng, tensor_count, depth):
    choose, constant = python_rng.choice, python_rng.choice([0, 1, -3, 7, 100, -32768, 40000, -(2**31)])
    if depth == 0:
        return f"t[{python_rng.randrange(tensor_count)}]"
    a, b = (generate_formula(python_rng, tensor_count, python_rng.randrange(depth)) for _ in "ab")
    b = choose([b, b, str(constant)])
    candidates = [
        f"({a} + {b})",
        f"({b} + {a})",
        f"kiln.maximum({a}, {b})",
        f"kiln.minimum({b}, {a})",
        f"({a} - {constant})",
    ]
    return choose(
        [
            *candidates,
            f"({a} {choose(['<<', '>>'])} {choose([0, 1, 9, 16, 20, 31, 40])})",
            f"({a} {choose(['*', '//'])} 8)",
        ]
    )


def generate_expression(seed):
    """Generates padded loads, an optional matmul or reduction, and formulas, tiled by factors that need not divide."""
    python_rng, scopes = random.Random(seed), {}
    rows, columns, depth = (python_rng.choice([1, 2, 3, 5, 8, 19]) for _ in "abc")
    shape, inputs = (rows, columns, 16), []

    def create_padded_load(size, dtype, scope):
        pads = [
            [python_rng.choice([0, 0, 0, 1, 17]) % (n + 1) // 2 * (i < 2) for i, n in enumerate(size)] for _ in "ab"
        ]
        pads[1] = [min(b, n - a - 1) for a, b, n in zip(*pads, size, strict=True)]
        extents = [n - a - b for a, b, n in zip(*pads, size, strict=True)]
        inputs.append(kiln.placeholder(extents, dtype, name=f"x{len(inputs)}"))
        tensor = kiln.pad(inputs[-1], *pads, name=f"loaded{len(inputs)}")
        scopes[f"loaded{len(inputs)}"] = scope
        return tensor

    def create_compute(formula):
        scopes[name := f"t{len(scopes)}"] = "acc"
        return kiln.compute(shape, formula, name=name)

    def create_source():
        k, lane = kiln.reduce_axis(depth), kiln.reduce_axis(16)
        match python_rng.randrange(6):
            case 0 | 1:
                a = create_padded_load((rows, depth, 16), "int8", "inp")
                w = create_padded_load((columns, depth, 16, 16), "int8", "wgt")
                return create_compute(
                    lambda i, j, n: kiln.sum(
                        a[i, k, lane].astype("int32") * w[j, k, n, lane].astype("int32"), (k, lane)
                    )
                )
            case 2:
                a = create_padded_load((rows, columns + depth, 16), "int32", "acc")
                reduce = python_rng.choice([kiln.max, kiln.sum])
                return create_compute(lambda i, j, n: reduce(a[i, j + k, n] >> 1, axis=k))
            case 3:
                a = create_padded_load((columns, rows, 16), "int32", "acc")
                return create_compute(lambda i, j, n: a[columns - 1 - j, i, n])
        return create_padded_load(shape, "int32", "acc")

    tensors = [create_source() for _ in range(python_rng.randint(1, 2))]
    for _ in range(python_rng.randint(0, 2)):
        # Each formula reads the previous tensor, so that no tensor is unused.
        text = f"{generate_formula(python_rng, len(tensors), 3)} + t[-1] + t[0]"
        tensors.append(
            create_compute(lambda *i, text=text: eval(text, {"kiln": kiln, "t": [tensor[i] for tensor in tensors]}))
        )
    shift = python_rng.choice([0, 0, 8, 24])
    tensors.append(create_compute(lambda *i: (tensors[-1][i] + tensors[0][i]) >> shift))
    y = kiln.compute(shape, lambda *i: tensors[-1][i].astype("int8"), name="y")
    func = kiln.func([*inputs, y])
    s = kiln.Schedule(func)
    if python_rng.random() < 0.7:
        outer, _ = s.split(y.axis[0], python_rng.choice([1, 2, 4]))
        s.pipeline(outer, python_rng.choice([1, 2, 3]))
        for name in list(reversed(scopes))[: python_rng.choice([1, 2, 99, 99])]:
            s.compute_at(name, outer)
    for name, scope in scopes.items():
        s.set_scope(name, scope)
    return func, s.func(), [*inputs, y]


@pytest.mark.parametrize("seed", range(int(os.environ.get("KILN_PROGRAMS", "60"))))
def test_random_expressions_agree_with_the_interpreter(seed):
    rng, (unscheduled, scheduled, tensors) = np.random.default_rng(seed), generate_expression(seed)
    *inputs, expected = (rng.integers(-(2**31), 2**31, tensor.shape).astype(tensor.dtype) for tensor in tensors)
    with kiln.Device("interpreter"):
        unscheduled(*inputs, expected)
    for layout in LAYOUTS[:4]:
        with kiln.Device("vta-sim"):
            scheduled(*[copy_with_layout(array, layout) for array in inputs], y := copy_with_layout(~expected, layout))
        np.testing.assert_array_equal(y, expected, str(scheduled))


THROUGH_DRAM = """
def kernel(x: kiln.Var[("n", 16), "int32", "input"], w: kiln.Var[(16, 16), "int8", "input"], y, shift):
    intermediate: kiln.Var[(n, 16), "int8", "cache"]
    weights: kiln.Var[(16, 16), "int8", "cache", "wgt"]
    weights[...] = w
    first: kiln.Var[(n, 16), "int32", "cache", "acc"]
    first[...] = x
    intermediate[...] = first
    for row in kiln.range(n, unroll_factor=2):
        inputs: kiln.Var[(16,), "int8", "cache", "inp"]
        total: kiln.Var[(16,), "int32", "cache", "acc"]
        inputs[:] = intermediate[row]
        for j in range(16):
            for k in range(16):
                total[j] += kiln.int32(inputs[k]) * kiln.int32(weights[j, k])
            scaled = total[j] >> shift
            total[j] = min(scaled, 100)
            y[row, j] = total[j]
"""


def create_dram_workload(rng, rows=5):
    x, w = rng.integers(-99, 99, (rows, 16), "int32"), rng.integers(-9, 9, (16, 16), "int8")
    return kiln.parse(THROUGH_DRAM), [x, w], np.minimum(x @ w.T >> 4, 100).astype("int8"), 4


@pytest.mark.parametrize("rows", [0, 1, 700])
def test_loop_kernel_passes_intermediate_through_dram(vta, rng, rows):
    kernel, inputs, expected, shift = create_dram_workload(rng, rows)
    kernel(*inputs, y := np.zeros_like(expected), shift)
    np.testing.assert_array_equal(y, expected)


@pytest.mark.parametrize(
    "statement",
    [
        "for i in range(1, 6): t[i] += t[i - 1]",
        "for i in range(6):\n        for j in range(16): t[i, j] = x[i - 1, j] if 1 <= i < 5 else 0",
    ],
)
def test_statements_on_rows(rng, statement):
    declaration = 't: kiln.Var[(6, 16), "int32", "cache", "acc"]'
    kernel = kiln.parse(f"def k(x, y):\n    {declaration}\n    t[...] = x\n    {statement}\n    y[...] = t")
    x, results = rng.integers(-99, 99, (6, 16), "int32"), np.zeros((2, 6, 16), "int8")
    for name, y in zip(("interpreter", "vta-sim"), results, strict=True):
        with kiln.Device(name):
            kernel(x, y)
    np.testing.assert_array_equal(*results)


def test_recorded_stream_matches_launch(vta, rng, tmp_path):
    func, inputs, expected = vta_workloads.create_matmul(rng, 8, 4, 4, [4, 2, 2])
    instructions, dram = kiln.vta.record(func, *inputs, y := np.zeros_like(expected))
    assert not y.any()
    func(*inputs, y)
    assert kiln.vta.run(instructions, dram, strict=True) == vta.stats()
    assert dram[sum(array.nbytes for array in inputs) :][: y.nbytes] == expected.tobytes()
    assert kiln.vta.disassemble(instructions).splitlines()[-1].split()[1:] == ["FINISH", "pop_next"]
    vta.save_trace(tmp_path / "trace.json")
    events = [event for event in json.loads((tmp_path / "trace.json").read_text())["traceEvents"] if event["ph"] == "X"]
    loads, gemm_events = (
        [event for event in events if event["name"] == name] for name in ("load weights", "gemm total")
    )
    assert any(b["ts"] < a["ts"] + a["dur"] and a["ts"] < b["ts"] + b["dur"] for a in loads for b in gemm_events)


@pytest.mark.parametrize(
    "create_workload",
    [
        lambda rng: vta_workloads.create_matmul(rng, 8, 4, 6, [4, 2, 2]),
        lambda rng: vta_workloads.create_matmul(rng, 8, 4, 2, [4, 2, 1], stages=1),
        lambda rng: vta_workloads.create_convolution(rng, 6, 2, [1, 2, 1]),
        create_dram_workload,
    ],
)
def test_every_token_is_needed(rng, create_workload):
    func, inputs, expected, *scalars = create_workload(rng)
    instructions, dram = kiln.vta.record(func, *inputs, expected, *scalars)
    words = [int.from_bytes(instructions[i : i + 16], "little") for i in range(0, len(instructions), 16)]

    def get_module_index(word):
        return 2 if word & 7 == STORE else 0 if word & 7 == LOAD and word & 7 << 7 in (WGT, INP) else 1

    def find_token_bits(module_index, bit):
        return [(i, bit) for i, word in enumerate(words) if get_module_index(word) == module_index and word & bit]

    pairs = [
        pair
        for i in (0, 1)
        for pair in zip(find_token_bits(i, PUSH_NEXT), find_token_bits(i + 1, POP_PREV), strict=True)
    ]
    pairs += [
        pair
        for i in (1, 2)
        for pair in zip(find_token_bits(i, PUSH_PREV), find_token_bits(i - 1, POP_NEXT), strict=True)
    ]
    assert len(pairs) > 10
    for push, pop in pairs:
        for removed, kinds in (([push, pop], "hazard"), ([push], "deadlock hazard"), ([pop], "hazard")):
            modified_words = [
                word - sum(bit for word_index, bit in removed if word_index == i) for i, word in enumerate(words)
            ]
            with pytest.raises(kiln.KernelError) as raised:
                kiln.vta.run(encode_stream(*modified_words), bytearray(dram))
            assert raised.value.kind in kinds.split()


@pytest.mark.parametrize(
    ("instructions", "message"),
    [
        (b"", "has 0 bytes"),
        (bytes(17), "has 17 bytes"),
        (encode_stream(LOAD), "must be FINISH"),
        (encode_stream(FINISH, FINISH), "must be the last"),
        (encode_stream(7, FINISH), "unknown `opcode` or `alu_opcode`"),
        (encode_stream(ALU | 5 << 108, FINISH), "unknown `opcode` or `alu_opcode`"),
        (encode_stream(encode_transfer(LOAD | OUT), FINISH), "`memory_type` that LOAD does not support"),
        (encode_stream(encode_transfer(STORE | ACC), FINISH), "must store OUT"),
        (encode_stream(encode_transfer(LOAD | ACC, 2, sram=2047), FINISH), "past the 2048 elements of ACC"),
        (encode_stream(encode_transfer(STORE | OUT, dram=2**32 - 1), FINISH), "of a DRAM that has 256"),
        (encode_stream(LOAD | INP | POP_PREV, FINISH), "does not have"),
        (encode_stream(encode_compute(ALU, inner=3, factor=1024), FINISH), "element 2048 of ACC"),
        (encode_stream(encode_compute(GEMM, 16383, 16383) | 8191 << 21, FINISH), "limit"),
        (encode_stream(encode_compute(ALU | 3 << 108 | 1 << 111 | 32 << 112), FINISH), "shifts by 32"),
        (encode_stream(FINISH | POP_PREV), "never sets"),
        (encode_stream(LOAD | INP | POP_NEXT | PUSH_NEXT, LOAD | POP_PREV | PUSH_PREV, FINISH), "never sets"),
        (encode_stream(encode_transfer(STORE | OUT), FINISH), "ends the run"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_invalid_streams_are_rejected(instructions, message):
    with pytest.raises(kiln.Error, match=message):
        kiln.vta.run(instructions, bytearray(256))


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (
            [
                encode_transfer(LOAD | ACC | PUSH_NEXT),
                encode_transfer(STORE | OUT | POP_PREV | PUSH_PREV),
                LOAD | POP_NEXT,
            ],
            "passed to OUT",
        ),
        (
            [encode_transfer(LOAD | ACC), encode_transfer(LOAD), encode_compute(ALU | 1 << 111, inner=2)],
            "within two steps",
        ),
        ([LOAD | PUSH_NEXT], "leaves a token"),
        ([LOAD | POP_PREV, LOAD | INP | PUSH_NEXT], "no earlier instruction pushes"),
        ([encode_transfer(LOAD) | 1 << 120], "padding"),
        (
            [encode_transfer(LOAD | ACC), encode_transfer(LOAD), encode_compute(ALU | 3 << 108 | 1 << 111 | 16 << 112)],
            "-16 to 15",
        ),
        ([encode_compute(ALU | 4 << 108)], "uses MUL"),
        ([encode_transfer(LOAD), encode_compute(ALU)], "is uninitialized"),
        ([encode_compute(GEMM | 1 << 7)], "has not been loaded"),
    ],
)
def test_strict_mode_enforces_hardware_constraints(words, message):
    kiln.vta.run(encode_stream(*words, FINISH), bytearray(256))
    with pytest.raises(kiln.Error, match=message):
        kiln.vta.run(encode_stream(*words, FINISH), bytearray(256), strict=True)


def test_corrupted_streams_run_or_raise(rng):
    func, inputs, expected = vta_workloads.create_convolution(rng, 4, 1, [1, 2, 1])
    instructions, dram = kiln.vta.record(func, *inputs, expected)
    outcomes = set()
    for bit in rng.integers(0, 8 * len(instructions), 1500):
        corrupted = bytearray(instructions)
        corrupted[bit // 8] ^= 1 << bit % 8
        try:
            outcomes.add(len(kiln.vta.run(corrupted, bytearray(dram))))
        except kiln.Error as error:
            outcomes.add(error.kind)
    assert outcomes == {7, "bad-stream", "vta-fault", "hazard", "deadlock"}
    with pytest.raises(kiln.LaunchError, match="bytearray"):
        kiln.vta.run(instructions, bytes(dram))


@pytest.mark.parametrize(
    ("shape", "formula", "message"),
    [
        ((4, 16), "t[i, j] * t[i, j]", "no `multiply`"),
        ((4, 16), "t[i, j] & 3", "no `bitwise_and`"),
        ((4, 16), "x[i, j] + 1", '`x` is not in "acc"'),
        ((4, 16), "t[i, j] + kiln.int32(j)", "16 values"),
        ((4, 20), "t[i, 0]", "16 values"),
        ((1, 20), "t[i, j]", "it has 20, and the next valid size is 32"),
        ((4096, 16), "t[i, j]", r"(?s)acc buffer, which has 131072.*262144 .*`t`"),
    ],
)
def test_unsupported_operation_is_diagnosed(vta, shape, formula, message):
    kernel = kiln.parse(f"""
def kernel(x, y):
    t: kiln.Var[{shape}, "int32", "cache", "acc"]
    t[...] = x
    for i in range({shape[0]}):
        for j in range({shape[1]}):
            t[i, j] = {formula}
    y[...] = t""")
    with pytest.raises(kiln.CompileError, match=message):
        kernel(np.zeros(shape, "int32"), np.zeros(shape, "int8"))
