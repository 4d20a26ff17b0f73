"""Runs a kernel's text in CPython.

Operators and stores are redirected to `stand_in`, because Python has no hook for those of NumPy's scalars:

    y[i] = a + 1    =>    StoreTarget(y)[check_index(i)] = apply_binary(operator.add, a, 1)

Names, calls, control flow, views and aliases are not rewritten: they are CPython's and NumPy's own.
"""

import ast
import math
import operator

import numpy as np

from random_programs import stand_in

OPERATOR_NAMES = {
    ast.Mult: "mul",
    ast.MatMult: "matmul",
    ast.Div: "truediv",
    ast.BitAnd: "and_",
    ast.BitOr: "or_",
    ast.BitXor: "xor",
    ast.NotEq: "ne",
    ast.LtE: "le",
    ast.GtE: "ge",
}
REDIRECTED_METHODS = ("astype", "sum", "cumsum", "max", "min")
MODULE_NAMES = ("kiln", "np")


class StoreTarget:
    """Stores cast. The real part of a complex array holds an `Approximation`, and the imaginary part its bound."""

    def __init__(self, array):
        self.array = array

    def __setitem__(self, index, value):
        if isinstance(value, stand_in.Approximation):
            self.array.imag[index] = value.absolute_error
            self.array.real[index] = value.value
        else:
            self.array[index] = stand_in.cast(value, self.array.dtype)


def update_variable(operation, is_in_loop, target, operand):
    """`target += operand`: in place for an array, and a new value for a scalar."""
    if is_in_loop and stand_in.is_python_number(target) and stand_in.is_half_dtype(stand_in.get_dtype(operand)):
        # A loop's variable that starts as a Python number accumulates 16-bit floats in float32.
        target = np.float32(target)
    result = stand_in.apply_binary(operation, target, operand)
    if not isinstance(target, np.ndarray):
        return result
    StoreTarget(target)[...] = result
    return target


def load_for_update(array, index):
    """CPython evaluates `array[index]` before the right side of `array[index] += operand`."""
    return array, index, array[index]


def update_element(operation, array, index, old_value, operand):
    StoreTarget(array)[index] = stand_in.apply_binary(operation, old_value, operand)


def build_expression(text):
    return ast.parse(text, mode="eval").body


def build_call(function_name, *arguments):
    return ast.Call(build_expression(function_name), list(arguments), [])


def build_operator(node):
    return build_expression("operator." + OPERATOR_NAMES.get(type(node), type(node).__name__.lower()))


def build_index(node):
    """A constant index may be negative."""
    index = ast.Subscript(build_expression("index_expression"), node, ast.Load())
    components = node.elts if isinstance(node, ast.Tuple) else [node]
    return index if any(isinstance(part, ast.UnaryOp) for part in components) else build_call("check_index", index)


class RedirectOperations(ast.NodeTransformer):
    loop_depth = 0

    def visit_Import(self, node):
        return None

    def visit_For(self, node):
        self.loop_depth += 1
        self.generic_visit(node)
        self.loop_depth -= 1
        return node

    def visit_While(self, node):
        self.visit_For(node)
        node.body.insert(0, ast.Expr(build_call("count_iteration")))
        return node

    def visit_BinOp(self, node):
        return build_call("apply_binary", build_operator(node.op), self.visit(node.left), self.visit(node.right))

    def visit_Compare(self, node):
        (comparison,), (right,) = node.ops, node.comparators
        return self.visit_BinOp(ast.BinOp(node.left, comparison, right))

    def visit_Call(self, node):
        self.generic_visit(node)
        method = node.func
        is_redirected = isinstance(method, ast.Attribute) and method.attr in REDIRECTED_METHODS
        if is_redirected and getattr(method.value, "id", None) not in MODULE_NAMES:
            return ast.Call(build_expression(f"kiln.{method.attr}"), [method.value, *node.args], node.keywords)
        return node

    def visit_Subscript(self, node):
        self.generic_visit(node)
        array = build_call("StoreTarget", node.value) if isinstance(node.ctx, ast.Store) else node.value
        return ast.Subscript(array, build_index(node.slice), node.ctx)

    def visit_AugAssign(self, node):
        operation, operand, target = build_operator(node.op), self.visit(node.value), node.target
        if isinstance(target, ast.Name):
            is_in_loop, old_value = ast.Constant(self.loop_depth > 0), build_expression(target.id)
            return ast.Assign([target], build_call("update_variable", operation, is_in_loop, old_value, operand))
        load = build_call("load_for_update", self.visit(target.value), build_index(self.visit(target.slice)))
        return ast.Expr(build_call("update_element", operation, ast.Starred(load, ast.Load()), operand))


def run_in_cpython(text, block_count, arguments, max_while_iterations=10_000):
    """Calls the function `kernel` of `text` once for each block."""
    iterations = iter(range(max_while_iterations))

    def count_iteration():
        if next(iterations, None) is None:
            raise stand_in.UnspecifiedResultError("a while loop does not terminate")

    hooks = (StoreTarget, update_variable, load_for_update, update_element, count_iteration)
    namespace = {hook.__name__: hook for hook in (*hooks, stand_in.apply_binary, stand_in.check_index)}
    namespace |= {"operator": operator, "math": math, "index_expression": np.s_}
    tree = ast.fix_missing_locations(RedirectOperations().visit(ast.parse(text)))
    exec(compile(tree, "<kernel>", "exec"), namespace)
    for block_index in range(block_count):
        namespace |= dict.fromkeys(MODULE_NAMES, stand_in.create_module(block_index, block_count))
        with np.errstate(all="ignore"):
            namespace["kernel"](*arguments)
