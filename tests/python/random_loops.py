"""Generates random loop programs and random schedule primitives. All data is int32, so results are exact."""

import random
import re
import sys

EXTENT = 200
PARAMETERS = "a, b, ids, out, line, n, m, p"


class LoopProgram:
    """`n`, `m` and `p` are trip counts of at most 70. The elements of `ids` are less than 8."""

    def __init__(self, seed):
        self.random = random.Random(seed)
        self.lines, self.name_count, self.indices, self.scalars = [f"def kernel({PARAMETERS}):"], 0, [], []
        self.matrices, self.vectors = ["out"], ["line"]
        for _ in range(self.random.randint(1, 3)):
            self.choose(
                self.emit_loop_nest,
                self.emit_loop_nest,
                self.emit_loop_nest,
                self.emit_matmul,
                self.emit_stencil_stages,
                self.emit_scratch_row,
                self.emit_reduction,
            )()
        self.text = "\n".join(self.lines) + "\n"

    def choose(self, *choices):
        return self.random.choice(choices)

    def create_name(self, prefix):
        self.name_count += 1
        return f"{prefix}{self.name_count}"

    def emit(self, line, extra_indent=0):
        self.lines.append("    " * (1 + len(self.indices) + extra_indent + self.branch_depth) + line)

    branch_depth = 0

    def emit_loop(self, emit_body, bounds=None):
        size = "nmp"[len(self.indices) % 3] if self.random.random() < 0.8 else self.choose("3", "4", "1", "0")
        outer = self.choose(*self.indices) if self.indices else "1"
        irregular_bounds = self.choose(
            f"1, {size}", f"{outer}, {size}", f"min({outer}, 5) + 1", f"0, {size}, 2", f"{size}, 0, -1"
        )
        irregular_bounds = f"ids[{outer}]" if self.random.random() < 0.15 else irregular_bounds
        index = self.create_name("i")
        self.emit(f"for {index} in range({bounds or (size if self.random.random() < 0.75 else irregular_bounds)}):")
        scalars = list(self.scalars)
        self.indices.append(index)
        emit_body(index)
        self.indices.pop()
        self.scalars = scalars

    def generate_index(self, preferred_index=None):
        i, j = (self.choose(*self.indices or ["2"]) for _ in range(2))
        if preferred_index and self.random.random() < 0.75:
            return preferred_index
        return self.choose(
            i, i, f"{i} + 1", f"{i} + {j}", f"2 * {i}", f"ids[{i}]", "3", f"{i} // 2", f"{i} % 3",
            f"max({i} - 1, 0)", f"min({i} + 2, n)", f"80 - {i}", f"({i} + 1) % (n + 1)",
        )  # fmt: skip

    def generate_element(self, matrices, vectors):
        innermost_index = self.indices[-1] if self.indices else None
        if self.random.random() < 0.7:
            rows, columns = self.random.sample([self.indices[0] if innermost_index else None, innermost_index], 2)
            return f"{self.choose(*matrices)}[{self.generate_index(rows)}, {self.generate_index(columns)}]"
        return f"{self.choose(*vectors)}[{self.generate_index(self.choose(*self.indices or [None]))}]"

    def generate_value(self, depth=2):
        if depth and self.random.random() < 0.6:
            x, y = self.generate_value(depth - 1), self.generate_value(depth - 1)
            return self.choose(f"({x} + {y})", f"({x} - {y})", f"{x} * {y}", f"max({x}, {y})", f"({x} ^ {y})")
        if self.random.random() < 0.15:
            return self.generate_element(self.matrices, self.vectors)
        return self.choose(
            *self.scalars[-2:], *[self.generate_element("ab", ["ids"])] * 3, f"kiln.int32({self.generate_index()})"
        )

    def generate_condition(self):
        i, j = self.generate_index(), self.generate_index()
        boundary_index = self.choose(*self.indices or ["n"])
        return self.choose(
            f"{i} < {j}",
            f"{self.generate_value(1)} > 0",
            f"1 <= {boundary_index} < n - 1",
            f"{boundary_index} == 0",
            f"{i} != {j}",
        )

    def emit_store(self):
        target, value = self.generate_element(self.matrices, self.vectors), self.generate_value()
        if self.random.random() < 0.3:
            self.emit(f"#! label: {self.create_name('s')}")
        self.emit(
            self.choose(
                *[f"{target} {op}= {value}" for op in ("", "", "+", "+", "-")], f"{target} = max({target}, {value})"
            )
        )

    def emit_definition(self):
        name = self.create_name("v")
        self.emit(f"{name} = {self.generate_value()}")
        self.scalars.append(name)

    def emit_if(self):
        scalars = list(self.scalars)
        for header in [f"if {self.generate_condition()}:", "else:"][: self.random.randint(1, 2)]:
            self.emit(header)
            self.branch_depth += 1
            self.emit_statement()
            self.branch_depth -= 1
            self.scalars = list(scalars)

    def emit_jump(self):
        self.emit(f"if {self.generate_condition()}:")
        self.emit(self.choose("continue", "continue", "break") if self.indices else "pass", 1)

    def emit_while(self):
        remaining, accumulator = self.create_name("v"), self.create_name("v")
        self.emit(f"{remaining}, {accumulator} = {self.generate_value(1)} % 9, kiln.int32(0)")
        self.emit(f"while {remaining} > 0:")
        self.emit(f"{remaining}, {accumulator} = {remaining} - 2, {accumulator} + {self.generate_value(1)}", 1)
        self.scalars.append(accumulator)

    def emit_reduction(self):
        name = self.create_name("v")
        self.emit(f"{name} = {self.generate_value(0)}")
        update = self.choose("{0} += {1}", "{0} += {1}", "{0} = max({0}, {1})", "{0} = {0} * 3 + {1}")

        def emit_body(_index):
            self.choose(lambda: None, lambda: None, self.emit_definition, self.emit_jump)()
            self.emit(update.format(name, self.generate_value()))

        self.emit_loop(emit_body)
        self.scalars.append(name)
        self.emit(f"{self.generate_element(self.matrices, self.vectors)} += {name}")

    def emit_statement(self):
        nested_emitters = [self.emit_loop_nest] * 5 + [self.emit_reduction] if len(self.indices) < 3 else []
        flat_emitters = (
            [self.emit_store] * 4 + [self.emit_definition] + ([self.emit_if] if self.branch_depth < 2 else [])
        )
        self.choose(*flat_emitters, *nested_emitters, self.choose(self.emit_store, self.emit_jump, self.emit_while))()

    def emit_loop_nest(self):
        self.emit_loop(lambda _index: [self.emit_statement() for _ in range(self.choose(1, 1, 1, 2, 3))])

    def emit_matmul(self):
        i, j, k = (self.create_name("i") for _ in range(3))
        left = self.choose(f"a[{i}, {k}]", f"a[{k}, {i} + 1]", f"(a[ids[{i}], {k}] - b[{i}, {k}])")
        right = self.choose(f"b[{k}, {j}]", f"b[{j}, {k}]", f"b[{k} + 9 * ids[{i}], {j}]", f"(b[{k}, {j}] + ids[{j}])")
        headers = [
            f"for {index} in range({size}):"
            for index, size in zip((i, j, k), self.random.sample("nmp", 3), strict=True)
        ]
        if self.random.random() < 0.5:
            lines = [*self.random.sample(headers, 3), f"out[{i}, {j}] += {left} * {right}"]
            depths = [0, 1, 2, 3]
        else:
            epilogue = self.choose(
                f"out[{i}, {j}] = acc{k}", f"line[{i}] += abs(acc{k})", f"out[{j}, {i}] -= acc{k} + a[{i}, 0]"
            )
            lines = [
                *headers[:2],
                f"acc{k} = kiln.int32({self.choose(0, 5)})",
                headers[2],
                f"acc{k} += {left} * {right}",
                epilogue,
            ]
            depths = [0, 1, 2, 2, 3, 2]
        for line, depth in zip(lines, depths, strict=True):
            self.emit(line, depth)

    def emit_stencil_stages(self):
        source = "a"
        for stage in range(self.random.randint(2, 3), 0, -1):
            target = self.create_name("t") if stage > 1 else "out"
            if stage > 1:
                self.emit(f"{target} = kiln.zeros({self.choose('(n + 9, m + 9)', f'({EXTENT}, {EXTENT})')}, 'int32')")

            def emit_stencil_point(j, source=source, target=target):
                i = self.indices[0]
                taps = [f"{source}[{i} + {self.choose(0, 1, 2)}, {j} + {self.choose(0, 1)}]" for _ in range(2)]
                self.emit(f"{target}[{i}, {j}] {self.choose('=', '=', '+=')} {taps[0]} * 2 - {taps[1]}")

            margin = self.choose(0, 2 * stage)
            self.emit_loop(
                lambda _i, emit_stencil_point=emit_stencil_point, margin=margin: self.emit_loop(
                    emit_stencil_point, f"m + {margin}"
                ),
                f"n + {margin}",
            )
            source = target

    def emit_scratch_row(self):
        row = self.create_name("t")
        is_declared_in_loop = self.random.random() < 0.4
        declaration = f"{row} = kiln.zeros({EXTENT}, 'int32')"

        def emit_body(_i):
            if is_declared_in_loop:
                self.emit(declaration)
            self.emit_loop(
                lambda j: self.emit(
                    f"{row}[{self.generate_index(j)}] {self.choose('=', '=', '+=')} {self.generate_value()}"
                ),
                "m",
            )
            self.emit_loop(
                lambda j: self.emit(f"{self.generate_element(['out'], ['line'])} += {row}[{self.generate_index(j)}]"),
                "m",
            )

        if not is_declared_in_loop:
            self.emit(declaration)
        self.emit_loop(emit_body)


def choose_primitive(random, text):
    """Returns a tuple of a random primitive's name and its arguments, for the printed schedule `text`."""
    loops = [(len(indent), name) for indent, name in re.findall(r"( +)for (\w+) in", text)] or [(0, "none")]
    position = random.randrange(len(loops))
    depth, loop = loops[position]
    later_loops = loops[position + 1 :]
    end = next((i for i, (indent, _) in enumerate(later_loops) if indent <= depth), len(later_loops))
    inner_loops = [name for _, name in later_loops[:end]] or [loop]
    sibling = later_loops[end][1] if later_loops[end:] else loop
    local_tensors = re.findall(r"(\w+): kiln.Var\[.*cache", text) or ["out"]
    readers = [name for name in local_tensors if re.search(rf"for {loop} in(.*\n){{1,4}}.*= .*{name}\[", text)]
    local, tensor = random.choice(local_tensors), random.choice(["a", "b", "out", "line", *local_tensors])
    nest = [loop, *inner_loops[: random.randint(1, 3)]]
    primitives = [
        *[("split", loop, random.choice([1, 2, 3, 4, 8, 16]))] * 2,
        *[("reorder", random.sample(nest, len(nest)))] * 3,
        ("merge", loop, inner_loops[0]),
        ("fission", loop, random.choice(inner_loops + re.findall(r"label: (\w+)", text))),
        *[("fuse", loop, sibling)] * 2,
        ("unroll", loop),
        *[("vectorize", loop)] * 3,
        ("separate_tail", loop),
        *[("parallelize", loop, random.choice(["cpu", "cpu", "blockIdx.x", "threadIdx.x"]))] * 2,
        ("group_by", loop, random.choice([f"ids[{loop}]", f"{loop} % 3"])),
        ("as_matmul", loop),
        ("cache", tensor, loop, "local"),
        ("cache_reduction", random.choice(["out", "line", local]), loop, "shared"),
        *[("compute_at", random.choice(readers or local_tensors), loop)] * 2,
        ("inline", local),
        ("var_split", local, random.randrange(2), random.choice([2, 4, 7])),
        ("var_reorder", local, [1, 0]),
        random.choice(
            [("pipeline", loop, 2), ("pragma", loop, "alu"), ("set_scope", local, "shared"), ("auto_schedule",)]
        ),
    ]
    if "kiln.Var[(n + 9" in text or "[(200, 200)" in text:
        primitives += [("inline", local), ("compute_at", random.choice(readers or local_tensors), loop)] * 4
    return random.choice(primitives)


if __name__ == "__main__":
    print(*[LoopProgram(seed).text for seed in range(int(sys.argv[1]))], sep="\f", end="")
