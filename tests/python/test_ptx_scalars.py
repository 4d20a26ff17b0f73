"""Scalar PTX instructions against NumPy, ml_dtypes and Python's exact arithmetic.

The kernels are valid for NVRTC too, so a run on a GPU tests the expected values themselves.
"""

import re
from fractions import Fraction

import ml_dtypes
import numpy as np
import pytest
from helpers import compile_cuda_kernel, requires_host, sample_array

import kiln

COUNT = 256
REGISTERS = {"h": "unsigned short", "r": "unsigned", "l": "unsigned long long"}
FLOATS = {"f16": np.float16, "bf16": ml_dtypes.bfloat16, "f32": np.float32, "f64": np.float64}


def run_statements(statements, inputs):
    """Runs each `(text, constraints)` on the bits of `inputs`. The first constraint is that of the result, `%0`."""
    lines = []
    for index, (text, (result, *sources)) in enumerate(statements):
        operands = ", ".join(f'"{c}"(({REGISTERS[c]})x[{i * COUNT} + t])' for i, c in enumerate(sources))
        lines.append(
            f'{{ {REGISTERS[result]} d; asm("{text};" : "={result}"(d) : {operands}); y[{index * COUNT} + t] = d; }}'
        )
    header = "__global__ void k(const unsigned long long* x, unsigned long long* y) { const int t = threadIdx.x;\n"
    results = np.zeros((len(statements), COUNT), np.uint64)
    bits = np.array([array.view(f"u{array.itemsize}") for array in inputs], np.uint64)
    compile_cuda_kernel(header + "\n".join(lines) + "}", defines={"__CUDA_ARCH__": 900})[1, COUNT](bits, results)
    return results


def expand_operands(opcode, constraints):
    return opcode if " " in opcode else f"{opcode} " + ", ".join(f"%{i}" for i in range(len(constraints))), constraints


def signed(value, bits=32):
    return (value + 2 ** (bits - 1)) % 2**bits - 2 ** (bits - 1)


def clamp(value, low, high):
    return min(max(value, low), high)


def split_fields(value, bits, count):
    return [value >> bits * i & 2**bits - 1 for i in range(count)]


def permute_bytes(a, b, selectors):
    source = split_fields(a | b << 32, 8, 8)
    selected = [source[s & 7] if s < 8 else source[s & 7] // 128 * 255 for s in selectors]
    return int.from_bytes(bytes(selected), "little")


def extract_signed_field(a, position, length):
    return signed(signed(a) >> position, length) if length else 0


def insert_field(a, b, position, length):
    mask = 2**length - 1 << position
    return b & ~mask | a << position & mask


# `a`, `b` and `c` are 32-bit operands, and `n` is below 70.
INTEGER_CASES = {
    "add.sat.s32": lambda a, b: clamp(signed(a) + signed(b), -(2**31), 2**31 - 1),
    "sub.u32": lambda a, b: a - b,
    "mul.hi.s32": lambda a, b: signed(a) * signed(b) >> 32,
    "mul.hi.u32": lambda a, b: a * b >> 32,
    "mad.lo.s32": lambda a, b, c: a * b + c,
    "mul24.hi.s32": lambda a, b: signed(a, 24) * signed(b, 24) >> 16,
    "mad24.lo.u32": lambda a, b, c: a % 2**24 * (b % 2**24) + c,
    "sad.s32": lambda a, b, c: abs(signed(a) - signed(b)) + c,
    "min.s32": lambda a, b: min(signed(a), signed(b)),
    "max.u32": lambda a, b: max(a, b),
    "max.s16x2.relu": lambda a, b: sum(max(signed(a >> i, 16), signed(b >> i, 16), 0) << i for i in (0, 16)),
    "abs.s32": lambda a: abs(signed(a)),
    "rem.s32 %0, %1, -7": lambda a: int(np.fmod(signed(a), 7)),
    "popc.b32": lambda a: a.bit_count(),
    "clz.b32": lambda a: 32 - a.bit_length(),
    "brev.b32": lambda a: int(f"{a:032b}"[::-1], 2),
    "bfind.u32": lambda a: a.bit_length() - 1,
    "bfind.s32": lambda a: max(signed(a), ~signed(a)).bit_length() - 1,
    "bfind.shiftamt.u32": lambda a: 32 - a.bit_length() if a else -1,
    "bfe.u32 %0, %1, %4, 11": lambda a, b, c, n: a >> n & 2047,
    "bfe.s32 %0, %1, 5, %4": lambda a, b, c, n: extract_signed_field(a, 5, n),
    "bfe.s32 %0, %1, %4, 9": lambda a, b, c, n: extract_signed_field(a, n, 9),
    "bfi.b32 %0, %1, %2, %4, 13": lambda a, b, c, n: insert_field(a, b, n, 13),
    "bmsk.clamp.b32 %0, 3, %4": lambda a, b, c, n: 2**n - 1 << 3,
    "szext.wrap.s32 %0, %1, %4": lambda a, b, c, n: extract_signed_field(a, 0, n % 32),
    "shl.b32 %0, %1, %4": lambda a, b, c, n: a << n,
    "shr.s32 %0, %1, %4": lambda a, b, c, n: signed(a) >> n,
    "shf.l.wrap.b32 %0, %1, %2, %4": lambda a, b, c, n: (a | b << 32) << n % 32 >> 32,
    "shf.r.clamp.b32 %0, %1, %2, %4": lambda a, b, c, n: (a | b << 32) >> min(n, 32),
    "lop3.b32 %0, %1, %2, %3, 0xEA": lambda a, b, c: a & b | c,
    "lop3.b32 %0, %1, %2, %3, 0x1A": lambda a, b, c: (a & b | c) ^ a,
    "prmt.b32": lambda a, b, c: permute_bytes(a, b, split_fields(c, 4, 4)),
    "prmt.b32.f4e": lambda a, b, c: permute_bytes(a, b, range(c % 4, c % 4 + 4)),
    "prmt.b32.b4e": lambda a, b, c: permute_bytes(a, b, [(c % 4 - i) % 8 for i in range(4)]),
    "prmt.b32.ecl": lambda a, b, c: permute_bytes(a, b, [max(c % 4, i) for i in range(4)]),
    "prmt.b32.ecr": lambda a, b, c: permute_bytes(a, b, [min(c % 4, i) for i in range(4)]),
    "dp4a.u32.s32": lambda a, b, c: c + sum((a >> i & 255) * signed(b >> i, 8) for i in range(0, 32, 8)),
    "dp2a.hi.s32.u32": lambda a, b, c: c + sum(signed(a >> 16 * i, 16) * (b >> 16 + 8 * i & 255) for i in (0, 1)),
    "cvt.sat.s8.s32": lambda a: clamp(signed(a), -128, 127),
    "cvt.sat.u16.s32": lambda a: clamp(signed(a), 0, 65535),
    "cvt.sat.s32.u32": lambda a: min(a, 2**31 - 1),
    "cvt.s32.s8": lambda a: signed(a, 8),
    "cvt.pack.sat.u8.s32.b32": lambda a, b, c: clamp(signed(b), 0, 255) | clamp(signed(a), 0, 255) << 8 | c << 16,
    "set.lt.u32.s32": lambda a, b: -(signed(a) < signed(b)),
    "slct.u32.s32": lambda a, b, c: a if signed(c) >= 0 else b,
    "{.reg .pred p, q; setp.hi.u32 p|q, %1, %2; selp.b32 %0, %3, 7, q;}": lambda a, b, c: 7 if a > b else c,
    "{.reg .b16 low, high; mov.b32 {low, high}, %1; mov.b32 %0, {high, low};}": lambda a: a >> 16 | a << 16,
    "{.reg .u32 t<2>; add.cc.u32 t0, %1, %2; addc.cc.u32 t1, %3, -1; addc.u32 %0, t1, 0;}": lambda a, b, c: (
        (total := c + 2**32 - 1 + (a + b >> 32)) + (total >> 32)
    ),
    "{.reg .u32 t; sub.cc.u32 t, %1, %2; subc.u32 %0, %3, 0;}": lambda a, b, c: c - (a < b),
    "{.reg .u64 t; mad.wide.s32 t, %1, %2, -5; mov.b64 {_, %0}, t;}": lambda a, b: signed(a) * signed(b) - 5 >> 32,
    # A loop with a different trip count in each lane.
    "{.reg .pred p; .reg .u32 n; mov.u32 n, %4; mov.u32 %0, 1; L: setp.eq.u32 p, n, 0; @p bra DONE; "
    "mul.lo.u32 %0, %0, 3; sub.u32 n, n, 1; bra L; DONE: /* */ not.b32 %0, %0;}": lambda a, b, c, n: ~(3**n),
}


def test_integer_instructions(rng):
    inputs = [
        np.where(rng.random(COUNT) < 0.5, rng.integers(2**32, size=COUNT), sample_array(rng, COUNT, "int32"))
        for _ in range(3)
    ]
    inputs = [array.astype(np.uint32) for array in (*inputs, np.arange(COUNT) % 70)]
    arities = [reference.__code__.co_argcount for reference in INTEGER_CASES.values()]
    statements = [expand_operands(text, "r" * (1 + n)) for text, n in zip(INTEGER_CASES, arities, strict=True)]
    rows = np.transpose(inputs).tolist()
    results = run_statements(statements, inputs)
    for (text, reference), arity, actual in zip(INTEGER_CASES.items(), arities, results, strict=True):
        assert actual.tolist() == [reference(*row[:arity]) % 2**32 for row in rows], text


def round_fraction(value, dtype, mode):
    """Rounds the exact `value` by choosing between its two neighbours in `dtype`."""
    guess = np.array(float(value)).astype(dtype)
    candidates = [np.nextafter(guess, dtype(-np.inf)), guess[()], np.nextafter(guess, dtype(np.inf))]
    below = max(c for c in candidates if Fraction(float(c)) <= value)
    above = min(c for c in candidates if Fraction(float(c)) >= value)
    nearest = min(below, above, key=lambda c: (abs(Fraction(float(c)) - value), c.view(f"u{c.itemsize}") % 2))
    return {"rn": nearest, "rm": below, "rp": above, "rz": min(below, above, key=abs)}[mode]


def get_constraint(dtype):
    return {2: "h", 4: "r", 8: "l"}[np.dtype(dtype).itemsize]


def view_as(bits, dtype):
    return bits.astype(f"u{np.dtype(dtype).itemsize}").view(dtype)


@pytest.mark.parametrize("name", FLOATS)
def test_arithmetic_is_rounded_once(rng, name):
    dtype, modes = FLOATS[name], ["rn", "rz", "rm", "rp"] if name in ("f32", "f64") else ["rn"]
    operations = {"add": lambda a, b: a + b, "sub": lambda a, b: a - b, "mul": lambda a, b: a * b}
    operations |= {"fma": lambda a, b, c: a * b + c}
    if len(modes) > 1:
        operations |= {"div": lambda a, b: a / b, "rcp": lambda a: 1 / a}
    inputs = (rng.standard_normal((3, COUNT)) * 2.0 ** rng.integers(-4, 5, (3, COUNT))).astype(dtype)
    cases = [(op, mode, function.__code__.co_argcount) for op, function in operations.items() for mode in modes]
    statements = [expand_operands(f"{op}.{mode}.{name}", get_constraint(dtype) * (1 + n)) for op, mode, n in cases]
    rows = [[Fraction(float(value)) for value in row] for row in inputs.T]
    for (op, mode, arity), actual in zip(cases, run_statements(statements, inputs), strict=True):
        expected = [round_fraction(operations[op](*row[:arity]), dtype, mode) for row in rows]
        np.testing.assert_array_equal(view_as(actual, dtype), expected, f"{op}.{mode}")


@pytest.mark.parametrize(("source", "result"), [("f32", "f16"), ("f32", "bf16"), ("f64", "f32"), ("s64", "f32")])
def test_conversions_round_in_each_mode(rng, source, result):
    if source == "s64":
        values = rng.integers(-(2**62), 2**62, COUNT) >> rng.integers(60, size=COUNT)
    else:
        values = (rng.standard_normal(COUNT) * 2.0 ** rng.integers(-26, 12, COUNT)).astype(FLOATS[source])
    modes, constraints = ["rn", "rz", "rm", "rp"], get_constraint(FLOATS[result]) + get_constraint(values.dtype)
    statements = [expand_operands(f"cvt.{mode}.{result}.{source}", constraints) for mode in modes]
    for mode, actual in zip(modes, run_statements(statements, [values]), strict=True):
        expected = [round_fraction(Fraction(value), FLOATS[result], mode) for value in values.tolist()]
        np.testing.assert_array_equal(view_as(actual, FLOATS[result]), expected, mode)


def saturate_to(values, dtype):
    limit = float(ml_dtypes.finfo(dtype).max)
    return np.clip(values, -limit, limit).astype(dtype)


def flush_subnormals(values):
    return np.where(np.abs(values) < np.finfo("f").smallest_normal, values * 0, values)


FLOAT_CASES = {
    "min.f32": np.fmin,
    "max.NaN.f32": np.maximum,
    "copysign.f32": lambda a, b: np.copysign(b, a),
    "add.sat.f32": lambda a, b: np.nan_to_num(np.clip(a + b, 0, 1)),
    "mul.ftz.f32": lambda a, b: flush_subnormals(flush_subnormals(a) * flush_subnormals(b)),
    "set.ltu.f32.f32": lambda a, b: np.float32(~(a >= b)),
    "add.f32 %0, %1, 0f3F800000": lambda a, b: a + 1,
    "mul.f32 %0, %1, -2.5e-1": lambda a, b: a * np.float32(-0.25),
    "cvt.rmi.f32.f32 %0, %1": lambda a, b: np.floor(a),
    "cvt.rni.s32.f32 %0, %1": lambda a, b: np.int32(np.nan_to_num(np.rint(np.float64(a)).clip(-(2**31), 2**31 - 1))),
    "cvt.rn.f16x2.f32": lambda a, b: np.stack([b, a], 1).astype("e"),
    "cvt.rn.relu.bf16x2.f32": lambda a, b: np.maximum(np.stack([b, a], 1), 0).astype(ml_dtypes.bfloat16),
    "cvt.rn.satfinite.f16x2.f32": lambda a, b: saturate_to(np.stack([b, a], 1), "e"),
    "{.reg .b16 t; cvt.rn.satfinite.e4m3x2.f32 t, %1, %2; cvt.rn.f16x2.e4m3x2 %0, t;}": lambda a, b: saturate_to(
        np.stack([b, a], 1), ml_dtypes.float8_e4m3fn
    ).astype("e"),
    "{.reg .b16 t; cvt.rn.satfinite.e5m2x2.f32 t, %1, %2; cvt.rn.f16x2.e5m2x2 %0, t;}": lambda a, b: saturate_to(
        np.stack([b, a], 1), ml_dtypes.float8_e5m2
    ).astype("e"),
}


def test_float_instructions_with_special_values(rng):
    a, b = sample_array(rng, (2, COUNT), "float32") * np.float32(rng.choice([1, 1e-3], (2, COUNT)))
    results = run_statements([expand_operands(text, "rrr") for text in FLOAT_CASES], [a, b])
    for (text, reference), actual in zip(FLOAT_CASES.items(), results, strict=True):
        with np.errstate(all="ignore"):
            expected = reference(a, b).ravel()
        np.testing.assert_array_equal(np.float64(np.uint32(actual).view(expected.dtype)), np.float64(expected), text)


def test_approximate_functions(rng):
    functions = {"ex2": np.exp2, "lg2": np.log2, "sin": np.sin, "cos": np.cos, "sqrt": np.sqrt}
    functions |= {"rsqrt": lambda x: x**-0.5, "rcp": np.reciprocal}
    x = rng.uniform(0.1, 3, COUNT).astype("f")
    results = run_statements([expand_operands(f"{name}.approx.ftz.f32", "rr") for name in functions], [x])
    for function, actual in zip(functions.values(), results, strict=True):
        np.testing.assert_allclose(view_as(actual, "f"), function(np.float64(x)), rtol=1e-6, atol=1e-6)


def test_warp_instructions(rng):
    x, lane = rng.integers(6, size=(COUNT // 32, 32), dtype=np.uint32), np.arange(32)
    cases = {
        "shfl.sync.bfly.b32 %0, %1, 5, 31, -1": x[:, lane ^ 5],
        "shfl.sync.up.b32 %0, %1, 3, 0x1800, -1": x[:, np.where(lane % 8 < 3, lane, lane - 3)],
        "shfl.sync.idx.b32 %0, %1, 9, 0x181F, -1": x[:, lane // 8 * 8 + 1],
        "{.reg .pred p; shfl.sync.down.b32 %0|p, %1, 2, 31, -1; @!p mov.b32 %0, 77;}": np.c_[x[:, 2:], [[77] * 2] * 8],
        "{.reg .pred p; setp.eq.u32 p, %1, 0; vote.sync.ballot.b32 %0, !p, -1;}": ((x != 0) @ 2**lane)[:, None],
        "redux.sync.add.u32 %0, %1, -1": x.sum(1, keepdims=True),
        "match.any.sync.b32 %0, %1, -1": (x[:, None] == x[..., None]) @ 2**lane,
        "{.reg .pred p; elect.sync _|p, -1; selp.u32 %0, 1, 0, p;}": lane == 0,
        "mov.u32 %0, %%lanemask_gt": 2**32 - 2 * 2**lane,
        "mov.u32 %0, %%tid.x": np.arange(COUNT).reshape(-1, 32),
        "{.reg .pred p; setp.eq.u32 p, %1, 2; bar.red.popc.u32 %0, 1, p;}": (x == 2).sum(),
    }
    results = run_statements([(text, "rr") for text in cases], [x.ravel()])
    for (text, expected), actual in zip(cases.items(), results, strict=True):
        np.testing.assert_array_equal(actual.reshape(x.shape), np.broadcast_to(expected, x.shape), text)


@pytest.mark.parametrize("check", [False, True])
def test_loads_stores_and_atomics(rng, check):
    kernel = compile_cuda_kernel(r"""
        #include <cuda_fp16.h>
        __global__ void k(const signed char* x, int4* y, unsigned* counters, half2* sum, int count) {
          __shared__ int4 staged[64];
          const unsigned address = __cvta_generic_to_shared(staged), t = threadIdx.x;
          int value = -1000;
          asm("{.reg .pred p; setp.lt.s32 p, %2, %3; @p ld.global.nc.L1::no_allocate.s8 %0, [%1 + 1];}"
              : "+r"(value) : "l"(x + t), "r"(t), "r"(count));
          asm volatile("st.shared.v4.b32 [%0], {%1, 1, 2, %2};"
                       ::"r"(address + 16 * t), "r"(value), "n"(-3) : "memory");
          asm volatile("bar.sync 0;" ::: "memory");
          y[t] = *static_cast<int4*>(__cvta_shared_to_generic(address + 16 * (63 - t)));
          asm volatile("red.release.gpu.global.inc.u32 [%0], 9;" ::"l"(counters) : "memory");
          asm volatile("atom.global.max.s32 %0, [%1+4], %0;" : "+r"(value) : "l"(counters) : "memory");
          asm volatile("red.global.add.noftz.f16x2 [%0], %1;" ::"l"(sum), "r"(0x40003C00) : "memory");
          if (t == 0) counters[2] = __isShared(staged + 5) + 2 * __isGlobal(x) + 4 * __isShared(x);
          asm volatile("exit;");
          counters[2] = 99;
        }""")
    x, y = rng.integers(-128, 128, 51, np.int8), np.zeros((64, 4), np.int32)
    counters, total = np.zeros(3, np.uint32), np.zeros(2, np.float16)
    x.flags.writeable = False
    with kiln.Device(kiln.Device.current().name, check=check or None):
        kernel[1, 64](x, y, counters, total, 50)
    assert y[::-1].tolist() == [[value, 1, 2, -3] for value in [*x[1:], *[-1000] * 14]]
    assert (counters.tolist(), total.tolist()) == ([4, x[1:].max(), 3], [64, 128])


@requires_host
@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("tcgen05.fence::before_thread_sync;", "`tcgen05.fence::before_thread_sync` cannot run on the CPU"),
        ("add.xyz.u32 %0, %0, 1;", "its modifier `.xyz`"),
        ("add.u32 %0, %0;", "at least 3 operands"),
        ("mov.u32 %0, %%gridid;", "`%gridid` is neither"),
        ("bra NOWHERE;", "no label `NOWHERE`"),
        ("add.u32 %0 %0, 1;", "expected `;`"),
        ("mov.u32 %0, " + "(" * 100, "less nesting"),
    ],
)
def test_bad_instruction_fails_only_kernels_that_reach_it(text, message):
    unit = kiln.Program(f"""
        __device__ void update(int& x, bool is_enabled) {{
          if (is_enabled) asm volatile("{text}" : "+r"(x));
        }}
        __global__ void reaches(int* x) {{ update(*x, true); }}
        __global__ void skips(int* x) {{ update(*x, false); ++*x; }}""").compile()
    unit.get_kernel("skips")[1, 1](x := np.zeros(1, np.int32))
    assert x[0] == 1
    with pytest.raises(kiln.CompileError, match=r"(?s):3:\d+: .*" + re.escape(message)) as raised:
        unit.get_kernel("reaches")[1, 1](x)
    assert raised.value.kind == "inline-ptx"
