"""Random expressions over the variables in scope. Every tile and scalar expression has the program's dtype."""

from dataclasses import dataclass, field, replace

SIGNED = ["int8", "int16", "int32", "int64"]
UNSIGNED = ["uint8", "uint16", "uint32", "uint64"]
HALVES = ["float16", "bfloat16"]
FLOATS = [*HALVES, "float32", "float64"]
DTYPES = ["bool", *SIGNED, *UNSIGNED, *FLOATS]
Z_LENGTH = 23


@dataclass(frozen=True)
class Tile:
    """An extent in `shape` is an int, or "rows" or "columns" for the run-time extents of the array `x`."""

    name: str
    shape: tuple
    is_rebindable: bool = True
    is_writable: bool = True


@dataclass
class Scope:
    """The variables that are bound on every path to the statement being generated."""

    matrices: list  # The array parameters of shape (rows, columns).
    indices: list  # Python ints that are not negative.
    counters: list = field(default_factory=list)  # The indices that may be assigned.
    tiles: list = field(default_factory=list)
    scalars: list = field(default_factory=list)
    can_break: bool = False
    depth: int = 1

    def create_nested(self, **changes):
        lists = {name: list(value) for name, value in vars(self).items() if isinstance(value, list)}
        return replace(self, **lists | {"depth": self.depth + 1} | changes)


def format_shape(shape):
    return f"({shape[0]},)" if len(shape) == 1 else f"({', '.join(map(str, shape))})"


class ExpressionGenerator:
    def __init__(self, random, dtype, extents, scope):
        self.random, self.dtype, self.extents, self.scope = random, dtype, extents, scope
        self.is_float, self.is_bool = dtype in FLOATS, dtype == "bool"
        self.is_integer = not self.is_float and not self.is_bool

    def choose(self, *options):
        return self.random.choice(options)

    def call_weighted(self, *weighted_functions):
        """Calls one of the (weight, function) pairs. A weight of 0 or False excludes its function."""
        weights, functions = zip(*weighted_functions, strict=True)
        return self.random.choices(functions, weights)[0]()

    def format_cast(self, expression):
        return f"{expression}.astype('{self.dtype}')"

    def format_accumulated(self, expression):
        """Casts the result of a sum, which is wider for integers."""
        return expression if self.dtype in ("float32", "float64", "int64") else self.format_cast(expression)

    # Python numbers.

    def generate_constant(self):
        if self.is_bool:
            return self.choose("True", "False")
        return self.choose("0", "1", "1", "2", "3", "5" if self.dtype in UNSIGNED else "-1")

    def generate_index(self):
        name, number = self.choose(*self.scope.indices, self.scope.indices[-1]), self.random.randint(1, 3)
        return self.choose(name, name, name, f"({name} + {number})", f"({name} * 2)", f"({name} // 2)")

    def generate_offset(self):
        return self.choose("0", "0", "1", "-2", self.generate_index(), f"{self.generate_index()} - 3")

    def generate_position(self, extent):
        """An index below `extent`."""
        return self.call_weighted(
            (3, lambda: self.choose("0", "0", "-1")),
            (5, lambda: f"{self.generate_index()} % {extent}"),
            (0.5, lambda: f"int({self.generate_scalar(0)}{'' if self.is_bool else ' % 5'}) % {extent}"),
        )

    # Scalars.

    def generate_element(self, tile):
        return f"{tile.name}[{', '.join(map(self.generate_position, tile.shape))}]"

    def generate_operator(self):
        if self.is_bool:
            return self.choose("^", "^", "|", "&")
        if self.is_float:
            return self.choose("+", "-")
        return self.choose("+", "+", "+", "-", "-", "*", "^")

    def generate_comparison(self):
        return self.choose("<", ">", "<=", ">=", "!=")

    def generate_scalar(self, depth=1):
        scope = self.scope
        if depth == 0:
            return self.call_weighted(
                (3 * bool(scope.scalars), lambda: self.choose(*scope.scalars)),
                (3 * bool(scope.tiles), lambda: self.generate_element(self.choose(*scope.tiles))),
                (2, lambda: f"z[{self.generate_index()} % {Z_LENGTH}]"),
                (0.5, lambda: f"kiln.number({self.generate_index()} % 4, '{self.dtype}')"),
            )

        def make_operand():
            return self.generate_scalar(depth - 1)

        def make_tile():
            return self.generate_tile(self.generate_shape(), depth - 1)

        return self.call_weighted(
            (3, make_operand),
            (
                4,
                lambda: (
                    f"({make_operand()} {self.generate_operator()} "
                    f"{self.choose(make_operand, self.generate_constant)()})"
                ),
            ),
            (1, lambda: f"{self.choose('min', 'max')}({make_operand()}, {make_operand()})"),
            (1, lambda: f"({make_operand()} if {self.generate_condition(0)} else {make_operand()})"),
            (1, lambda: f"{make_tile()}.{self.choose('max', 'min')}()"),
            (self.dtype not in HALVES, lambda: self.format_accumulated(f"kiln.sum({make_tile()})")),
            (self.is_integer, lambda: f"({make_operand()} {self.choose('//', '%')} {make_operand()})"),
        )

    def generate_condition(self, depth=1):
        def compare_scalars():
            right = self.choose(self.generate_constant(), self.generate_scalar(0))
            return f"{self.generate_scalar(depth)} {self.generate_comparison()} {right}"

        def combine_conditions():
            return f"({self.generate_condition(0)} {self.choose('and', 'or', 'and not')} {self.generate_condition(0)})"

        return self.call_weighted(
            (3, lambda: f"{self.generate_index()} {self.choose('% 2 == 0', '% 3 == 1', '> 1', '< 3')}"),
            (3, compare_scalars),
            (depth, combine_conditions),
            (depth / 2, lambda: f"kiln.{self.choose('any', 'all')}({self.generate_mask(self.generate_shape())})"),
        )

    # Tiles.

    def generate_shape(self):
        """Mostly the shape of a variable, so that statements depend on each other."""
        if self.scope.tiles and self.random.random() < 0.85:
            return self.choose(*self.scope.tiles).shape
        return self.choose(self.extents, self.extents[:1], self.extents[1:], self.extents[::-1])

    def generate_array_view(self, shape, matrix):
        """A view of `matrix` with the run-time shape `shape`."""
        if shape == ("rows",):
            return f"{matrix}[:, {self.generate_position('columns')}]"
        if shape == ("columns",):
            return f"{matrix}[{self.generate_position('rows')}]"
        return matrix + self.choose("", "", "", "[::-1]", "[:, ::-1]") + ("" if shape[0] == "rows" else ".T")

    def generate_load(self, shape):
        """Returns the expression, and whether it is a view."""
        matrix = self.choose("x", *self.scope.matrices)
        if all(isinstance(extent, int) for extent in shape):
            source = "z" if len(shape) == 1 else matrix + self.choose("", "", "", ".T", "[1:, ::2]")
            offsets = ", ".join(self.generate_offset() for _ in shape)
            return f"kiln.copy_in({source}, [{offsets}], {format_shape(shape)}, {self.generate_constant()})", False
        if len(shape) == 1 or set(shape) == {"rows", "columns"}:
            return self.generate_array_view(shape, matrix), True
        column, row = (self.generate_load((extent,))[0] for extent in shape)
        return f"({column}[:, None] {self.generate_operator()} {row})", False

    def generate_initializer(self, shape):
        """A new tile that depends on no other tile."""
        module, shape_text = self.choose("kiln", "np"), format_shape(shape)

        def generate_load():
            expression, is_view = self.generate_load(shape)
            return self.format_copy(expression) if is_view else expression

        def generate_ramp():
            expression = f"{module}.arange({shape[0]})"
            return expression if self.dtype == "int64" else self.format_cast(expression)

        return self.call_weighted(
            (6, generate_load),
            (1.5, lambda: f"{module}.{self.choose('zeros', 'zeros', 'ones', 'empty')}({shape_text}, '{self.dtype}')"),
            (0.5, lambda: f"{module}.full({shape_text}, {self.generate_scalar(0)}, '{self.dtype}')"),
            (2 * (len(shape) == 1), generate_ramp),
        )

    def format_copy(self, expression):
        return self.choose(f"{expression}.copy()", f"({expression} {'^ True' if self.is_bool else '+ 1'})")

    def generate_leaf(self, shape):
        """May be a view, or a variable itself."""
        names = [tile.name for tile in self.scope.tiles if tile.shape == shape]
        names += [f"{tile.name}.T" for tile in self.scope.tiles if len(shape) == 2 and tile.shape == shape[::-1]][:1]
        if names and self.random.random() < 0.88:
            return self.choose(*names) + ("[::-1]" if self.random.random() < 0.1 else "")
        parents = [tile for tile in self.scope.tiles if tile.shape[1:] == shape]
        if parents and self.random.random() < 0.8:
            parent = self.choose(*parents)
            return f"{parent.name}[{self.generate_position(parent.shape[0])}]"
        return self.generate_load(shape)[0]

    def generate_tile(self, shape, depth=1):
        """May be a view, or a variable itself."""
        if depth == 0 or self.random.random() < 0.3:
            return self.generate_leaf(shape)
        return self.generate_new_tile(shape, depth)

    def generate_operand(self, shape, depth=0):
        """Broadcasts to `shape`."""
        return self.call_weighted(
            (6, lambda: self.generate_tile(shape, depth)),
            (2, self.generate_constant),
            (1.5, lambda: self.generate_scalar(0)),
            (0.5 * (not self.is_bool), self.generate_index),
            (0.5 * (len(shape) == 2), lambda: self.generate_leaf(shape[1:])),
            (0.5 * (len(shape) == 2), lambda: f"{self.generate_leaf(shape[:1])}[:, None]"),
        )

    def generate_mask(self, shape):
        return f"{self.generate_leaf(shape)} {self.generate_comparison()} {self.generate_operand(shape)}"

    def generate_index_tile(self, shape, extent):
        values = self.generate_leaf(shape)
        return f"{values}.astype('int32') % {extent}"

    def generate_new_tile(self, shape, depth=1):
        """A tile that shares memory with nothing."""

        def generate_tile():
            return self.generate_tile(shape, depth - 1)

        def generate_operand():
            return self.generate_operand(shape, depth - 1)

        factors = ("2", "-1", "-2") if self.dtype in HALVES else ("2", "3", "-2", "0.5")
        return self.call_weighted(
            (12, lambda: f"({generate_tile()} {self.generate_operator()} {generate_operand()})"),
            (2, lambda: f"({generate_operand()} {self.generate_operator()} {generate_tile()})"),
            (2 * self.is_float, lambda: f"({generate_tile()} * {self.choose(*factors)})"),
            (self.is_float, lambda: f"({generate_tile()} * {self.generate_leaf(shape)} % 7)"),
            (self.is_float / 2, lambda: f"kiln.{self.choose('floor', 'ceil', 'round')}({generate_tile()} / 3)"),
            (self.is_integer, lambda: f"({generate_tile()} {self.choose('//', '%', '&', '|')} {generate_operand()})"),
            (self.is_integer / 2, lambda: f"({generate_tile()} {self.choose('<< 2', '>> 1', '** 2')})"),
            (
                1,
                lambda: (
                    f"({'~' if self.is_bool else '-'}{generate_tile()})"
                    if self.choose(0, 1)
                    else f"abs({generate_tile()})"
                ),
            ),
            (1, lambda: f"{generate_tile()}.copy()"),
            (1, lambda: f"np.{self.choose('maximum', 'minimum')}({generate_tile()}, {generate_operand()})"),
            (1.5, lambda: f"np.where({self.generate_mask(shape)}, {generate_operand()}, {generate_tile()})"),
            (1, lambda: self.generate_conversion(generate_tile(), generate_tile())),
            (5, lambda: self.generate_structured_tile(shape, generate_tile)),
        )

    def generate_conversion(self, left, right):
        """Computes in the promotion of two other dtypes."""
        if self.is_float:
            dtypes = self.random.choices(["bool", "int32", "int64", *FLOATS], k=2)
        elif self.random.random() < 0.7:
            dtypes = self.random.choices(self.choose(["bool", *UNSIGNED], ["bool", *SIGNED, *UNSIGNED[:3]]), k=2)
        else:
            dtypes = [self.choose(*FLOATS), self.choose(*DTYPES)]
            left, right = (operand if self.is_bool else f"({operand} % 10)" for operand in (left, right))
        operator = self.choose("+", "+", "<")
        return self.format_cast(f"({left}.astype('{dtypes[0]}') {operator} {right}.astype('{dtypes[1]}'))")

    def generate_structured_tile(self, shape, generate_tile):
        """A new tile whose elements depend on more than one element of `generate_tile()`."""
        axis, operator = self.random.randrange(len(shape)), self.generate_operator()
        other_extent = self.extents[0] if shape[-1] == self.extents[1] else self.extents[1]
        reduction = self.choose("sum", "sum", "max", "min", "argmax", "argmin", "prod" if self.is_integer else "max")

        def reduce(operand, options):
            expression = f"kiln.{reduction}({operand}, {options})"
            return expression if reduction in ("max", "min") else self.format_cast(expression)

        def multiply_matrices():
            left = self.generate_leaf((*shape[:-1], other_extent))
            right = self.generate_leaf((other_extent, shape[-1]))
            if len(shape) == 2 and self.dtype in ("int32", "int64", "float32", "float64") and self.choose(0, 1):
                matmul = f"kiln.matmul({left}, {right}, acc={generate_tile()})"
            else:
                matmul = f"({left} @ {right})"
            return self.format_accumulated(f"({matmul} % 8)" if self.is_float else matmul)

        def rotate():
            name = generate_tile()
            return f"np.concatenate([{name}[1:], {name}[:1]])"

        def gather():
            index, mask = self.generate_index_tile(shape, Z_LENGTH), self.generate_mask(shape)
            return f"kiln.gather(z, {index}, mask={mask}, other={self.generate_constant()})"

        def reshape():
            return f"({self.generate_leaf(shape[::-1])}.reshape({format_shape(shape)}) {operator} {generate_tile()})"

        def reduce_matrix():
            if self.choose(0, 1):
                return reduce(self.generate_leaf((other_extent, *shape)), "axis=0")
            return reduce(self.generate_leaf((*shape, other_extent)), "axis=1")

        return self.call_weighted(
            (3, lambda: f"({generate_tile()} {operator} {reduce(generate_tile(), f'axis={axis}, keepdims=True')})"),
            (len(shape) == 1, reduce_matrix),
            (2, lambda: self.format_accumulated(f"np.cumsum({generate_tile()}, axis={axis})")),
            (2 * (not self.is_bool), multiply_matrices),
            (0.7, lambda: f"np.sort({generate_tile()}, axis={axis})"),
            (0.3, lambda: self.format_cast(f"kiln.argsort({generate_tile()}, axis={axis})")),
            (isinstance(shape[0], int), rotate),
            (1, gather),
            (len(shape) == 1, lambda: f"{generate_tile()}[{self.generate_index_tile(shape, shape[0])}]"),
            (len(shape) == 2, reshape),
        )
