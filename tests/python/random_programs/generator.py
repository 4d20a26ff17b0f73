"""Random programs that are dense in rebinding, aliasing and in-place updates under run-time control flow.

`kernel(x, y, z, n, out)` reads the matrix `x`, updates the matrix `y` and the vector `z`, and ends by storing each of
its variables in `out`. With a grid, `y`, `z` and `out` have a leading axis for the block.
"""

import enum
import random
import sys
from dataclasses import dataclass

from random_programs.expressions import DTYPES, HALVES, Z_LENGTH, ExpressionGenerator, Scope, Tile

CONSTANT_EXTENTS = [1, 2, 3, 3, 4, 5, 8, 8, 16, 17, 33]
MAX_EXTENT = 40
MAX_OUTPUT_COUNT = 8
IMPORTS = "import math\nimport numpy as np\nimport kiln\n"


class Style(enum.Enum):
    """Kiln may reject a program that writes to a tile which run-time control flow aliases, so most have only one."""

    FUNCTIONAL = "variables alias each other, and no tile is updated in place"
    IN_PLACE = "tiles are updated in place, and no alias outlives straight-line code"
    MIXED = "both"


@dataclass(frozen=True)
class Program:
    seed: int
    text: str
    dtype: str
    has_grid: bool
    has_constant_shapes: bool


@dataclass(frozen=True)
class Function:
    """`name(first, second, x, z, n)`, whose first two parameters are tiles of the generator's `main_shape`."""

    name: str
    result_kinds: tuple
    updates_first: bool


class ProgramGenerator(ExpressionGenerator):
    def __init__(self, seed, is_portable):
        rng = random.Random(seed)
        dtype = "int32" if is_portable else rng.choice([*DTYPES, "int32", "int64", "int64", "float32", "float32"])
        self.has_constant_shapes = rng.random() < 0.5
        extents = tuple(rng.choices(CONSTANT_EXTENTS, k=2)) if self.has_constant_shapes else ("rows", "columns")
        super().__init__(rng, dtype, extents, scope=None)
        self.is_portable = is_portable
        self.style = Style.IN_PLACE if is_portable else rng.choices(list(Style), [25, 60, 15])[0]
        self.has_aliases, self.has_updates = self.style != Style.IN_PLACE, self.style != Style.FUNCTIONAL
        self.has_grid = is_portable or rng.random() < 0.3
        self.main_shape = rng.choice([extents, extents[1:], extents[1:]])
        self.lines, self.functions, self.name_count = [], [], 0
        self.result_kinds = ()

    def create_name(self, prefix):
        self.name_count += 1
        return f"{prefix}{self.name_count}"

    def emit(self, *lines):
        self.lines += ["    " * self.scope.depth + line for line in lines]

    def define_tile(self, shape, expression, **properties):
        tile = Tile(self.create_name("t"), shape, **properties)
        self.emit(f"{tile.name} = {expression}")
        self.scope.tiles.append(tile)

    def define_scalar(self, expression):
        name = self.create_name("s")
        self.emit(f"{name} = {expression}")
        self.scope.scalars.append(name)

    def get_rebindable_tiles(self):
        """Those of `main_shape`, in random order. Every function has at least two."""
        tiles = [tile for tile in self.scope.tiles if tile.is_rebindable and tile.shape == self.main_shape]
        return self.random.sample(tiles, len(tiles))

    def choose_writable_tile(self):
        return self.choose(*[tile for tile in self.scope.tiles if tile.is_writable])

    # Assignments.

    def emit_definition(self):
        shape = self.generate_shape()
        self.define_tile(shape, self.generate_new_tile(shape, self.choose(1, 1, 2)))

    def emit_snapshot(self):
        source = self.choose(*self.scope.tiles)
        self.define_tile(source.shape, f"{source.name}.copy()")

    def emit_rebinding(self):
        tile = self.choose(*[tile for tile in self.scope.tiles if tile.is_rebindable])
        self.emit(f"{tile.name} = {self.generate_new_tile(tile.shape, self.choose(1, 1, 2))}")

    def emit_permutation(self):
        names = [tile.name for tile in self.get_rebindable_tiles()[: self.choose(2, 2, 3)]]
        values = [*names[1:], names[0]]
        if self.random.random() < 0.4:
            values[-1] = self.generate_new_tile(self.main_shape)
        if self.random.random() < 0.75:
            self.emit(f"{', '.join(names)} = {', '.join(values)}")
        else:
            temporary = self.create_name("temporary")
            assignments = zip([temporary, *names], [values[-1], *values[:-1], temporary], strict=True)
            self.emit(*(f"{name} = {value}" for name, value in assignments))

    def emit_alias(self):
        first, second = (tile.name for tile in self.get_rebindable_tiles()[:2])
        shape = self.main_shape
        value = self.call_weighted(
            (5, lambda: second),
            (1, lambda: f"{second}[::-1]"),
            (1, lambda: f"{second} if {self.generate_condition(0)} else {first}"),
            # A write to a view of `x` would be a race between blocks.
            (not self.has_updates and not self.has_constant_shapes, lambda: self.generate_array_view(shape, "x")),
        )
        if self.choose(0, 1):
            self.emit(f"{first} = {value}")
        else:
            self.define_tile(shape, value)

    def emit_scalar_assignment(self):
        names = self.random.sample(self.scope.scalars, len(self.scope.scalars))
        operator = self.generate_operator()

        def emit_swap():
            self.emit(f"{names[0]}, {names[1]} = {names[1]}, {self.choose(names[0], self.generate_scalar())}")

        self.call_weighted(
            (1, lambda: self.define_scalar(self.generate_scalar())),
            (len(names) > 0, lambda: self.emit(f"{names[0]} = {self.generate_scalar()}")),
            (len(names) > 0, lambda: self.emit(f"{names[0]} {operator}= {self.generate_scalar()}")),
            (2 * (len(names) > 1), emit_swap),
        )

    def emit_counter_assignment(self):
        name = self.choose(*self.scope.counters)
        self.emit(self.choose(f"{name} += 1", f"{name} = ({name} * 3 + {self.generate_index()}) % 7"))

    # In-place updates.

    def emit_store(self, target, value):
        self.emit(f"{target} {self.choose('', self.generate_operator())}= {value}")

    def emit_tile_update(self):
        tile = self.choose_writable_tile()
        name, shape, operator = tile.name, tile.shape, self.generate_operator()

        def emit_slice_store():
            target, source = self.choose(("1:", ":-1"), (":-1", "1:"), ("::2", "::2"), ("::-1", ":"), ("n:", "n:"))
            prefix = self.choose("", ":, " * (len(shape) - 1))
            self.emit_store(f"{name}[{prefix}{target}]", f"{self.generate_tile(shape)}[{prefix}{source}]")

        def emit_row_store():
            self.emit_store(f"{name}[{self.generate_position(shape[0])}]", self.generate_operand(shape[1:], 1))

        def emit_element_swap():
            first, second = self.generate_element(tile), self.generate_element(self.choose_writable_tile())
            self.emit(f"{first}, {second} = {second}, {first}")

        def emit_update_through_view():
            view = self.create_name("view")
            self.emit(f"{view} = {name}{self.choose('', '', '[1:]', '[::2]', '[:n]', '.T')}")
            self.emit(f"{self.choose(view, view, name)} {operator}= {self.generate_scalar(0)}")
            self.emit_store(f"z[{self.generate_index()} % {Z_LENGTH}]", f"{view}.max()")

        self.call_weighted(
            (5, lambda: self.emit(f"{name} {operator}= {self.generate_operand(shape, 1)}")),
            (4, lambda: self.emit_store(self.generate_element(tile), self.generate_scalar())),
            (1, lambda: self.emit(f"{name}[:] = {self.generate_operand(shape, 1)}")),
            (2, emit_slice_store),
            (2 * (len(shape) == 2), emit_row_store),
            (1, emit_element_swap),
            (1, emit_update_through_view),
        )

    def emit_array_store(self):
        shape, has_y = self.generate_shape(), "y" in self.scope.matrices

        def emit_copy_out():
            offsets = ", ".join(self.generate_offset() for _ in shape)
            self.emit(f"kiln.copy_out({self.generate_tile(shape)}, {'z' if len(shape) == 1 else 'y'}, [{offsets}])")

        def emit_view_store():
            self.emit_store(f"{self.generate_array_view(shape, 'y')}[:]", self.generate_tile(shape))

        def emit_overlapping_store():
            slices = f"[{self.generate_offset()}:, :{self.generate_offset()}]"
            target, source = self.choose(("y[1:]", "y[:-1]"), ("y[:, ::-1]", "y"), (f"y{slices}", f"x{slices}"))
            self.emit_store(target, f"{source} {self.generate_operator()} {self.generate_scalar(0)}")

        def emit_indexed_store(function):
            self.emit(f"kiln.{function}(z, {self.generate_index_tile(shape, Z_LENGTH)}, {self.generate_leaf(shape)})")

        has_atomics = self.dtype.endswith(("32", "64"))
        self.call_weighted(
            (2, lambda: self.emit_store(f"z[{self.generate_index()} % {Z_LENGTH}]", self.generate_scalar())),
            (4 * (self.has_constant_shapes and (has_y or len(shape) == 1)), emit_copy_out),
            (4 * (has_y and not self.has_constant_shapes), emit_view_store),
            (has_y, emit_overlapping_store),
            (1, lambda: emit_indexed_store("scatter")),
            (has_atomics / 2, lambda: emit_indexed_store(f"atomic_{self.choose('add', 'max', 'min')}")),
        )

    # Scalar loops.

    def emit_loop_nest(self):
        """A stencil or a recurrence over the elements of a tile or of `y`."""
        arrays = [(tile.name, tile.shape) for tile in self.scope.tiles if tile.is_writable and self.has_updates]
        arrays += [("z", (Z_LENGTH,))] + [("y", ("rows", "columns"))] * ("y" in self.scope.matrices)
        target, shape = self.choose(*arrays)
        sources = [target, *(tile.name for tile in self.scope.tiles if tile.shape == shape)] + ["x"] * (target == "y")
        indices, margin = [self.create_name("i") for _ in shape], self.choose(0, 1, 1)

        def generate_load():
            shifts = ("", " - 1", " - 1", " + 1") if margin else ("",)
            return f"{self.choose(*sources)}[{', '.join(index + self.choose(*shifts) for index in indices)}]"

        outer_scope = self.scope
        for index, extent in self.random.sample([*zip(indices, shape, strict=True)], len(shape)):
            forward, backward = (f"1, {extent} - 1", f"{extent} - 2, 0, -1") if margin else (extent, extent)
            self.emit(f"for {index} in range({self.choose(forward, forward, backward)}):")
            self.scope = self.scope.create_nested(indices=[*self.scope.indices, index])
        if self.random.random() < 0.25:
            self.emit(f"if {self.choose(*indices)} {self.choose('> 1', '< n', '!= n')}:")
            self.scope = self.scope.create_nested()
        # A constant last index makes the loop a reduction into one element.
        element = f"{target}[{', '.join([*indices[:-1], self.choose('0', *[indices[-1]] * 3)])}]"
        for _ in range(self.choose(1, 1, 2)):
            right = self.choose(generate_load(), generate_load(), self.generate_scalar(0))
            value = self.choose(
                f"{generate_load()} {self.generate_operator()} {right}", f"max({generate_load()}, {right})"
            )
            if self.is_float:
                value = f"({value}) % 9"
            self.emit_store(element, value)
        self.scope = outer_scope

    def emit_accumulation(self):
        """A variable that starts as a Python number.

        Kiln gives it its partner's dtype even if the loop has no iterations, and CPython cannot, hence the cast.
        """
        tile, name, index = self.choose(*self.scope.tiles), self.create_name("total"), self.create_name("i")
        element = f"{tile.name}[{index}{', 0' * (len(tile.shape) - 1)}]"
        start, update = self.choose(
            ("0.0" if self.is_float else "0", f"{name} += {element}"),
            ("math.inf", f"{name} = min({name}, {element})"),
            ("-math.inf", f"{name} = max({name}, {element})"),
        )
        self.emit(f"{name} = {start}", f"for {index} in range({tile.shape[0]}):", f"    {update}")
        self.define_scalar(f"kiln.number({name}, '{self.dtype}')")

    # Control flow.

    def emit_block(self, header, *first_lines, **scope_changes):
        outer_scope = self.scope
        self.emit(header)
        self.scope = outer_scope.create_nested(**scope_changes)
        self.emit(*first_lines)
        for _ in range(self.choose(1, 2, 2, 3) if self.scope.depth == 2 else self.choose(1, 1, 2)):
            self.emit_statement()
        self.emit_uses_of_locals(outer_scope)
        self.scope = outer_scope

    def emit_uses_of_locals(self, outer_scope):
        """Makes the variables that a block defines affect the outputs, which would otherwise be dead code."""
        for tile in self.scope.tiles[len(outer_scope.tiles) :]:
            targets = [target for target in outer_scope.tiles if target.shape == tile.shape and target.is_rebindable]
            if not targets:
                self.emit_store(f"z[{self.generate_index()} % {Z_LENGTH}]", f"{tile.name}.max()")
                continue
            target, operator = self.choose(*targets).name, self.generate_operator()
            forms = [f"{target} = {target} {operator} {tile.name}"]
            forms += [f"{target} {operator}= {tile.name}"] * self.has_updates
            forms += [f"{target} = {tile.name}"] * (tile.is_rebindable and self.scope.depth == 2)
            self.emit(self.choose(*forms))
        for name in self.scope.scalars[len(outer_scope.scalars) :]:
            self.emit_store(f"z[{self.generate_index()} % {Z_LENGTH}]", name)

    def emit_for(self):
        index, scope = self.create_name("i"), self.scope
        indices = [*scope.indices, index]
        ranges = ["range(n)"] * 5 + ["range(3)", "range(n, 0, -1)", "range(1, n + 3, 2)", "range(0, rows, 8)"]
        ranges += [f"range({self.generate_index()} % 4)", f"kiln.range(n, unroll_factor={self.choose(2, 3)})"]

        def emit_row_loop():
            row = Tile(self.create_name("row"), ("columns",), is_rebindable=False, is_writable=False)
            header = f"for {index}, {row.name} in enumerate(x[:3]):"
            self.emit_block(header, indices=indices, tiles=[*scope.tiles, row], can_break=True)

        def emit_loop(iterable, can_break):
            self.emit_block(f"for {index} in {iterable}:", indices=indices, can_break=can_break)

        self.call_weighted(
            (12, lambda: emit_loop(self.choose(*ranges), can_break=True)),
            (1, lambda: emit_loop(self.choose("kiln.static_range(2)", "(2, 1)"), can_break=False)),
            (not self.has_constant_shapes, emit_row_loop),
        )

    def emit_while(self):
        counter = self.create_name("i")
        self.emit(f"{counter} = 0")
        condition = self.choose(f"{counter} < n", f"{counter} < 4 and {self.generate_condition(0)}", "True")
        first_lines = [f"{counter} += 1"] + [f"if {counter} > n:", "    break"] * (condition == "True")
        self.emit_block(f"while {condition}:", *first_lines, indices=[*self.scope.indices, counter], can_break=True)
        self.scope.indices.append(counter)

    def emit_if(self):
        self.emit_block(f"if {self.generate_condition()}:")
        if self.random.random() < 0.12:
            self.emit_block(f"elif {self.generate_condition(0)}:")
        if self.random.random() < 0.35:
            self.emit_block("else:")

    def emit_conditional_definition(self):
        """Without the `else`, a later read of the variable may be an error."""
        tile = Tile(self.create_name("t"), self.generate_shape())
        has_else = self.is_portable or self.random.random() < 0.7
        for header in [f"if {self.generate_condition(0)}:"] + ["else:"] * has_else:
            self.emit(header, f"    {tile.name} = {self.generate_new_tile(tile.shape)}")
        self.scope.tiles.append(tile)

    def generate_return(self):
        def generate_result(kind):
            if kind == "scalar":
                return self.generate_scalar()
            return (self.generate_new_tile if self.has_updates else self.generate_tile)(self.main_shape)

        return f"return {', '.join(map(generate_result, self.result_kinds))}".strip()

    def emit_jump(self):
        jump = self.call_weighted(
            (8 * self.scope.can_break, lambda: self.choose("break", "continue")), (1, self.generate_return)
        )
        self.emit(f"if {self.generate_condition(0)}:", f"    {jump}")

    def emit_assertion(self):
        self.emit(f"assert {self.generate_condition(0)} or {self.generate_condition(0)}")

    def emit_call(self):
        function, tiles = self.choose(*self.functions), self.get_rebindable_tiles()
        first = tiles[0].name if function.updates_first else self.generate_tile(self.main_shape)
        second = self.choose(tiles[1].name, self.generate_tile(self.main_shape))
        call = f"{function.name}({first}, {second}, x, z, {self.generate_index()} % 4)"
        tile_names, scalar_name = iter(tile.name for tile in self.get_rebindable_tiles()), self.create_name("s")
        targets = [next(tile_names) if kind == "tile" else scalar_name for kind in function.result_kinds]
        if function.result_kinds == ("tile",) and self.choose(0, 1):
            call = f"{self.generate_tile(self.main_shape)} {self.generate_operator()} {call}"
        self.emit(f"{', '.join(targets)} = {call}" if targets else call)
        self.scope.scalars += [scalar_name] * ("scalar" in function.result_kinds)

    def emit_statement(self):
        scope = self.scope
        nesting_weight = {1: 1, 2: 0.35}.get(scope.depth, 0)
        self.call_weighted(
            (4, self.emit_definition),
            (1.5, self.emit_snapshot),
            (4, self.emit_rebinding),
            (3 if scope.depth == 1 else 7, self.emit_permutation),
            (4 * self.has_aliases, self.emit_alias),
            (11 * self.has_updates, self.emit_tile_update),
            (3, self.emit_scalar_assignment),
            (2 * bool(scope.counters), self.emit_counter_assignment),
            (3, self.emit_array_store),
            (3 * bool(self.functions), self.emit_call),
            (3 if scope.can_break else 0.2, self.emit_jump),
            (0.15 * (not self.is_portable), self.emit_assertion),
            (2 * nesting_weight, self.emit_loop_nest),
            (nesting_weight * (not self.is_bool), self.emit_accumulation),
            (3 * nesting_weight, self.emit_for),
            (nesting_weight, self.emit_while),
            (5 * nesting_weight, self.emit_if),
            (0.5 * nesting_weight, self.emit_conditional_definition),
        )

    # Functions.

    def emit_function(self):
        result_kinds = self.choose(("tile",), ("tile",), ("tile", "tile"), ("tile", "scalar"), ("scalar",), ())
        updates_first = self.has_updates and (not result_kinds or self.random.random() < 0.5)
        function = Function(self.create_name("function"), result_kinds, updates_first)
        self.lines += ["", f"def {function.name}(first, second, x, z, n):"]
        self.scope, self.result_kinds = Scope(["x"], ["n"]), result_kinds
        self.emit("rows, columns = x.shape")
        # `second` may be a view of `x`, so it is rebound only in a program that never writes to a tile.
        self.scope.tiles += [
            Tile("first", self.main_shape, not self.has_updates, is_writable=updates_first),
            Tile("second", self.main_shape, not self.has_updates, is_writable=False),
        ]
        if updates_first:
            self.emit_tile_update()
        if self.functions or self.random.random() < 0.6:
            for _ in range(2 * self.has_updates):
                self.define_tile(self.main_shape, self.generate_new_tile(self.main_shape))
            (self.emit_call if self.functions else self.choose(self.emit_statement, self.emit_for))()
        if self.random.random() < 0.4:
            self.emit_jump()
        self.emit(self.generate_return())
        self.functions.append(function)

    def emit_approximation(self):
        """A math function, whose result nothing else reads."""
        tile = self.choose(*self.scope.tiles)
        function = self.choose("exp", "exp2", "sin", "cos", "tanh", "erf", "sqrt", "log", "log2", "log1p")
        operand = f"{tile.name} % 8 + 1"
        self.emit(f"approximations[{self.format_region(tile.shape)}] = kiln.{function}({operand})")

    def format_region(self, shape):
        return ", ".join(["0"] * (2 - len(shape)) + [f":{extent}" for extent in shape])

    def emit_outputs(self):
        """Omits some variables, because a compiler treats a value differently after its last use."""
        tiles = [tile for tile in self.scope.tiles if self.random.random() < 0.8] or self.scope.tiles[:1]
        for position, tile in enumerate(tiles[: MAX_OUTPUT_COUNT - 1]):
            if self.is_portable:
                weights = f"kiln.arange(1, {tile.shape[-1]} + 1)"
                self.emit(f"z[{position}] += kiln.sum({tile.name} * {weights}).astype('int32')")
            else:
                self.emit(f"out[{position}, {self.format_region(tile.shape)}] = {tile.name}")
        for position, name in enumerate(self.scope.scalars + self.scope.counters):
            self.emit(f"z[-1] += {name}" if self.is_portable else f"out[-1, 0, {position}] = {name}")

    def emit_kernel(self):
        has_approximation = not (self.is_portable or self.is_bool or self.has_grid) and self.random.random() < 0.12
        outputs = [] if self.is_portable else ["out"]
        parameters = ["x", "y", "z", "n", *outputs] + ["approximations"] * has_approximation
        self.lines += ["", f"def kernel({', '.join(parameters)}):"]
        self.scope, self.result_kinds = Scope(["x", "y"], ["n"]), ()
        self.emit("rows, columns = x.shape")
        if self.has_grid:
            self.emit("block = kiln.block_idx()", *(f"{name} = {name}[block]" for name in ["y", "z", *outputs]))
            self.scope.indices.append("block")
        for _ in range(self.choose(2, 2, 3)):
            is_derived = self.scope.tiles and self.random.random() < 0.3
            generate_value = self.generate_new_tile if is_derived else self.generate_initializer
            self.define_tile(self.main_shape, generate_value(self.main_shape))
        for _ in range(self.choose(0, 0, 1, 2)):
            self.define_scalar(self.generate_scalar(0))
        if self.random.random() < 0.25:
            self.emit("counter = 0")
            self.scope.counters.append("counter")
            self.scope.indices.append("counter")
        steps = [self.emit_statement] * self.choose(1, 2, 2 if self.functions or self.dtype in HALVES else 3)
        steps += [self.choose(self.emit_for, self.emit_for, self.emit_for, self.emit_while, self.emit_if)]
        steps += [self.emit_call] * bool(self.functions)
        for step in self.random.sample(steps, len(steps)):
            step()
        if has_approximation:
            self.emit_approximation()
        self.emit_outputs()


def generate_program(seed, is_portable=False):
    """With `is_portable`, it is `kernel(x, y, z, n)` over int32 with a grid, and only fails if `x` is empty."""
    generator = ProgramGenerator(seed, is_portable)
    for _ in range(generator.random.choices([0, 1, 2], [70, 24, 6])[0]):
        generator.emit_function()
    generator.emit_kernel()
    text = IMPORTS + "\n".join(generator.lines) + "\n"
    return Program(seed, text, generator.dtype, generator.has_grid, generator.has_constant_shapes)


if __name__ == "__main__":
    # For the C++ tests, with a form feed after each program.
    for offset in range(int(sys.argv[1])):
        print(generate_program(1_000_000 + offset, is_portable=True).text, end="\f")
