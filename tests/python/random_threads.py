"""Generates race-free random thread kernels in CUDA C++ and the kernel language, and runs a Python reference model.

All values are unsigned 32-bit integers. Each program fragment is a pair of its C++ text and its Python text.
"""

import itertools
import math
import random
import re

import numpy as np

INPUT_LENGTH, OUTPUTS_PER_THREAD, COUNTER_COUNT, LOCAL_LENGTH = 4096, 4, 8, 6
BLOCK_SHAPES = [
    (1,),
    (7,),
    (32,),
    (33,),
    (64,),
    (96,),
    (100,),
    (256,),
    (8, 8),
    (16, 4),
    (24, 4),
    (5, 7),
    (2, 32),
    (4, 4, 4),
]
VARIABLES = ["a", "b", "c", "d"]
UNIFORM_VARIABLES = ["u", "w"]


def format_uint32(text):
    return f"(({text}) & 0xFFFFFFFF)"


def format_int32(text):
    return f"((({text}) ^ 0x80000000) - 0x80000000)"


def indent_lines(lines):
    return [(c, "    " + python) for c, python in lines]


class KernelGenerator:
    def __init__(self, seed):
        self.rng = random.Random(seed)
        self.block = (*self.rng.choice(BLOCK_SHAPES), 1, 1)[:3]
        self.thread_count, self.block_count = math.prod(self.block), self.rng.randint(1, 3)
        self.name_counter = itertools.count()
        self.indices = []
        self.body = self.generate_statements(3, is_uniform=True, in_loop=False, count=6)
        for _ in range(self.rng.randint(0, 2)):
            self.body += [
                *self.generate_if(self.generate_condition(False), [("return;", "return")]),
                *self.generate_statements(2, False, False),
            ]
        self.body += [self.generate_store(output_index, (name, name)) for output_index, name in enumerate(VARIABLES)]

    def generate_literal(self):
        value = self.rng.choice([0, 1, 2, 3, 4, 7, 8, 16, 31, 32, 33, 64, 100, 2**31 - 9, 2**31, 2**32 - 5, 2**32 - 1])
        return f"{value}u", str(value)

    def generate_leaf(self, is_uniform):
        names = [
            *UNIFORM_VARIABLES,
            "n",
            "block",
            *(name for name, is_uniform_index in self.indices if is_uniform_index or not is_uniform),
        ]
        name = self.rng.choice(names if is_uniform else [*names, *VARIABLES, "t", "t", "g", "g", "tx", "ty"])
        return self.generate_literal() if self.rng.random() < 0.2 else (name, name)

    def generate_value(self, is_uniform, depth=2):
        if depth == 0 or self.rng.random() < 0.2:
            return self.generate_leaf(is_uniform)
        (a, p), (b, q) = self.generate_value(is_uniform, depth - 1), self.generate_value(is_uniform, depth - 1)
        kind, constant = self.rng.randrange(14), self.rng.choice([1, 2, 3, 4, 5, 8, 16, 24, 31])
        if kind < 3:
            op = self.rng.choice("++-^&|")
            return f"({a} {op} {b})", format_uint32(f"{p} {op} {q}")
        if kind < 6:
            op = self.rng.choice(["*", "+", "-", "&", "^", "|", ">>", "<<", "%", "/"])
            return f"({a} {op} {constant}u)", format_uint32(f"{p} {op.replace('/', '//')} {constant}")
        if kind == 6:
            op = self.rng.choice("/%")
            return f"({a} {op} ({b} | 1u))", f"({p} {op.replace('/', '//')} ({q} | 1))"
        if kind == 7:
            c, r = self.generate_condition(is_uniform, depth - 1)
            return f"({c} ? {a} : {b})", f"({p} if {r} else {q})"
        if kind == 8:
            return f"min({a}, {b})", f"min({p}, {q})"
        if kind == 9:
            return f"unsigned((long long)int({a}) * 3 >> 7)", format_uint32(f"{format_int32(p)} * 3 >> 7")
        if kind == 10:
            return f"bytes[{a} % {INPUT_LENGTH}]", f"int(bytes[{p} % {INPUT_LENGTH}])"
        if kind == 11 and not is_uniform:
            return f"local[{a} % {LOCAL_LENGTH}]", f"int(local[{p} % {LOCAL_LENGTH}])"
        if kind == 12 and not is_uniform:
            # An affine index that is out of range in the lanes that do not evaluate it.
            stride, shift = self.rng.choice([1, 1, 2, 3, 5]), self.rng.choice([0, 1, 9, 40])
            cast, name = self.rng.choice(["int", "unsigned"]), self.rng.choice(["t", "g", "tx", "ty"])
            return (
                f"({name} >= {shift} ? x[({cast}({name}) - {shift}) * {stride} + {cast}(n)] : {a})",
                f"(int(x[({name} - {shift}) * {stride} + n]) if {name} >= {shift} else {p})",
            )
        return f"x[{a} % {INPUT_LENGTH}]", f"int(x[{p} % {INPUT_LENGTH}])"

    def generate_condition(self, is_uniform, depth=1):
        (a, p), (b, q) = self.generate_value(is_uniform, depth), self.generate_value(is_uniform, 0)
        op, kind = self.rng.choice(["<", "<=", ">", ">=", "==", "!="]), self.rng.randrange(5)
        if kind == 0:
            return f"(int({a}) {op} int({b}))", f"({format_int32(p)} {op} {format_int32(q)})"
        if kind == 1:
            return f"({a} % 3 {op} 1)", f"({p} % 3 {op} 1)"
        if kind == 2 and depth > 0:
            (c, r) = self.generate_condition(is_uniform, 0)
            (cpp_operator, python_operator) = self.rng.choice([("&&", "and"), ("||", "or")])
            return f"({a} {op} {b} {cpp_operator} {c})", f"({p} {op} {q} {python_operator} {r})"
        return f"({a} {op} {b})", f"({p} {op} {q})"

    def generate_store(self, output_index, value):
        offset = (
            f"{output_index} * total + g" if self.thread_count % 2 else f"g * {OUTPUTS_PER_THREAD} + {output_index}"
        )
        return f"y[{offset}] ^= {value[0]};", f"y[{offset}] = int(y[{offset}]) ^ {value[1]}"

    @staticmethod
    def generate_if(condition, then, otherwise=()):
        lines = [(f"if {condition[0]} {{", f"if {condition[1]}:"), *indent_lines(then)]
        return [*lines, *([("} else {", "else:"), *indent_lines(otherwise)] if otherwise else []), ("}", "")]

    def generate_loop(self, depth, is_uniform):
        """Generates a loop. Unless `is_uniform`, its lanes may diverge, so it contains no barrier."""
        name, (count, p) = f"i{next(self.name_counter)}", self.generate_value(is_uniform, 1)
        start = "0" if is_uniform or self.rng.random() < 0.6 else "t"
        step = 1 if start == "0" else self.rng.choice([7, 32, 64])
        self.indices.append((name, is_uniform))
        body = self.generate_statements(depth - 1, is_uniform, in_loop=True)
        self.indices.pop()
        return [
            (
                f"for (unsigned {name} = {start}, {name}_end = {count} % {5 * step}; "
                f"{name} < {name}_end; {name} += {step}) {{",
                f"for {name} in range({start}, {p} % {5 * step}, {step}):",
            ),
            *indent_lines(body),
            ("}", ""),
        ]

    def generate_collective(self):
        target, (v, p), (i, q) = self.rng.choice(VARIABLES), self.generate_value(False), self.generate_value(False)
        kind = self.rng.randrange(5 if self.thread_count % 32 == 0 else 2)
        if kind < 2:
            barrier = ("__syncthreads();", "kiln.sync_threads()")
            store_index = self.rng.choice(["t", f"{self.thread_count - 1} - t"])
            read = f"{target} = tile[{i} % {self.thread_count}];", f"{target} = int(tile[{q} % {self.thread_count}])"
            return [(f"tile[{store_index}] = {v};", f"tile[{store_index}] = {p}"), barrier, read, barrier]
        if kind == 2:
            c, r = self.generate_condition(False)
            return [(f"{target} = __ballot_sync(~0u, {c});", f"{target} = int(kiln.ballot({r}))")]
        suffix, amount = self.rng.choice(["", "_up", "_down", "_xor"]), str(self.rng.randrange(32))
        i, q = (amount, amount) if kind == 3 else (f"{i} % 32", f"{q} % 32")
        return [(f"{target} = __shfl{suffix}_sync(~0u, {v}, {i});", f"{target} = kiln.shuffle{suffix}({p}, {q})")]

    def generate_statement(self, depth, is_uniform, in_loop):
        """With `is_uniform`, all threads of the block reach the statement."""
        kind = self.rng.randrange(13 if depth > 0 else 7)
        (v, p), (i, q) = self.generate_value(False), self.generate_value(False, 1)
        if kind == 0:
            return [self.generate_store(self.rng.randrange(OUTPUTS_PER_THREAD), (v, p))]
        if kind == 1:
            return [(f"local[{i} % {LOCAL_LENGTH}] = {v};", f"local[{q} % {LOCAL_LENGTH}] = {p}")]
        if kind == 2:
            return [
                (
                    f"atomicAdd(&counts[{i} % {COUNTER_COUNT}], {v});",
                    f"kiln.atomic_add(counts, {q} % {COUNTER_COUNT}, {p} + zero)",
                )
            ]
        if kind == 3 and is_uniform:
            name, (v, p) = self.rng.choice(UNIFORM_VARIABLES), self.generate_value(True)
            return [(f"{name} = {v};", f"{name} = {p}")]
        if kind == 4 and in_loop:
            jump = self.rng.choice(["break", "continue"])
            return self.generate_if(self.generate_condition(is_uniform), [(jump + ";", jump)])
        if kind in (5, 7) and is_uniform:
            return self.generate_collective()
        is_body_uniform = is_uniform and self.rng.random() < 0.5
        if kind in (8, 9, 10):
            arms = [
                self.generate_statements(depth - 1, is_body_uniform, in_loop and is_body_uniform == is_uniform)
                for _ in range(self.rng.randint(1, 2))
            ]
            return self.generate_if(self.generate_condition(is_body_uniform), *arms)
        if kind > 10:
            return self.generate_loop(depth, is_body_uniform)
        name = self.rng.choice(VARIABLES)
        return [(f"{name} += {v};", f"{name} = {format_uint32(f'{name} + {p}')}")]

    def generate_statements(self, depth, is_uniform, in_loop, count=3):
        return [
            line
            for _ in range(self.rng.randint(1, count))
            for line in self.generate_statement(depth, is_uniform, in_loop)
        ]

    def format_cuda(self):
        return (
            f"""
__global__ void kernel(const unsigned* x, const unsigned char* bytes, unsigned* y, unsigned* counts, unsigned n) {{
  __shared__ unsigned tile[{self.thread_count}];
  const unsigned tx = threadIdx.x, ty = threadIdx.y, block = blockIdx.x, total = gridDim.x * {self.thread_count};
  const unsigned t = (threadIdx.z * blockDim.y + ty) * blockDim.x + tx, g = block * {self.thread_count} + t;
  unsigned a = t, b = g * 3 + n, c = x[g], d = 0, u = block, w = n, local[{LOCAL_LENGTH}] = {{}};
"""
            + "".join(f"  {line}\n" for line, _ in self.body)
            + "}\n"
        )

    def format_python(self):
        return f"""
def kernel(x, bytes, y, counts, n):
    tile = kiln.shared({self.thread_count}, "int64")
    local, zero = kiln.zeros({LOCAL_LENGTH}, "int64"), kiln.number(0, "int64")
    tx, ty, block = kiln.thread_idx(), kiln.thread_idx(1), kiln.block_idx()
    total = kiln.block_num() * {self.thread_count}
    t = (kiln.thread_idx(2) * kiln.block_dim(1) + ty) * kiln.block_dim() + tx
    g = block * {self.thread_count} + t
    a, b, c, d, u, w = t, g * 3 + n, int(x[g]), 0, block, n
""" + "".join(f"    {line}\n" for _, line in self.body)

    def create_arguments(self):
        rng = np.random.default_rng(self.thread_count)
        x = rng.integers(0, 2**32, INPUT_LENGTH, np.uint32) >> rng.choice(np.uint32([0, 26]), INPUT_LENGTH)
        outputs = (
            np.zeros(OUTPUTS_PER_THREAD * self.thread_count * self.block_count, np.uint32),
            np.zeros(COUNTER_COUNT, np.uint32),
        )
        return x, x.astype(np.uint8), *outputs, 37

    def run_model(self, *arguments):
        """Runs one thread at a time. Each thread is a generator that yields at every barrier and warp operation."""
        text = re.sub(
            r"kiln\.(sync_threads|ballot|shuffle\w*)\((.*?)\)(\)?)$", _format_yield, self.format_python(), flags=re.M
        )
        for block in range(self.block_count):
            tile, threads = [None] * self.thread_count, []
            for position in itertools.product(*map(range, reversed(self.block))):
                namespace = {"kiln": _ThreadContext(self, block, position[::-1], tile)}
                exec(text + "    yield from ()", namespace)
                threads.append(namespace["kernel"](*arguments))
            responses = [None] * self.thread_count
            while any(requests := [_resume_thread(*pair) for pair in zip(threads, responses, strict=True)]):
                responses = [_compute_response(requests[t - t % 32 :][:32], t % 32) for t in range(self.thread_count)]


def _format_yield(match):
    operands, closing = (match[2], ")") if match[1] == "ballot" else (match[2] + match[3], "")
    return f"(yield ('{match[1]}', {operands})){closing}"


def _resume_thread(thread, response):
    try:
        return thread.send(response)
    except StopIteration:
        return None


def _compute_response(warp, lane):
    name, *operands = warp[lane]
    if name == "sync_threads":
        return None
    if name == "ballot":
        return sum(bool(vote) << i for i, (_, vote) in enumerate(warp))
    lane_operand = operands[1]
    source = {
        "shuffle": lane_operand,
        "shuffle_up": lane - lane_operand,
        "shuffle_down": lane + lane_operand,
        "shuffle_xor": lane ^ lane_operand,
    }[name]
    return warp[source if 0 <= source < 32 else lane][1]


class _ThreadContext:
    """Replaces the `kiln` module for one thread of the reference model."""

    def __init__(self, kernel, block, position, tile):
        self.shared = lambda *_: tile
        self.zeros = lambda count, _: [0] * count
        self.number = lambda value, _: value
        self.thread_idx = lambda axis=0: position[axis]
        self.block_dim = lambda axis=0: kernel.block[axis]
        self.block_idx = lambda: block
        self.block_num = lambda: kernel.block_count

    @staticmethod
    def atomic_add(counts, index, value):
        counts[index] = (int(counts[index]) + value) % 2**32
