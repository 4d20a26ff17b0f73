"""Reduces a failing program by deleting statements and replacing constructs with their parts."""

import ast
import time


def list_blocks(tree):
    blocks = (getattr(node, name, None) for node in ast.walk(tree) for name in ("body", "orelse"))
    return [block for block in blocks if isinstance(block, list) and block]


def list_statement_edits(tree):
    """Each edit is (container, key, replacement). Later statements come first, so uses go before definitions."""
    edits = []
    for block in list_blocks(tree):
        for position, statement in reversed([*enumerate(block)]):
            if isinstance(statement, ast.Import | ast.Pass) or getattr(statement, "name", None) == "kernel":
                continue
            replacements = [[] if len(block) > 1 else [ast.Pass()]]
            if isinstance(statement, ast.If | ast.For | ast.While):
                replacements += filter(None, [statement.body, statement.orelse])
            edits += [(block, slice(position, position + 1), replacement) for replacement in replacements]
    return edits


def list_operands(node):
    match node:
        case ast.BinOp(left, _, right) | ast.IfExp(_, left, right):
            return [left, right]
        case ast.BoolOp(_, operands):
            return operands
        case ast.UnaryOp(_, operand) | ast.Subscript(operand, _, ast.Load()) | ast.Attribute(operand, "T"):
            return [operand]
        case ast.Call(ast.Attribute(receiver), arguments):
            return [receiver, *arguments]
        case ast.Call(_, arguments):
            return arguments
    return []


def list_expression_edits(tree):
    edits = []
    for parent in ast.walk(tree):
        for name, value in ast.iter_fields(parent):
            container, items = (value, enumerate(value)) if isinstance(value, list) else (vars(parent), [(name, value)])
            edits += [(container, key, operand) for key, child in items for operand in list_operands(child)]
    return edits


def apply_edit(text, list_edits, edit_index):
    """Returns None if `text` has no edit with that index."""
    tree = ast.parse(text)
    edits = list_edits(tree)
    if edit_index >= len(edits):
        return None
    container, key, replacement = edits[edit_index]
    container[key] = replacement
    return ast.unparse(tree) + "\n"


def shrink_text(text, is_failing, timeout):
    """Returns a text that `is_failing` accepts, and that no single edit reduces unless `timeout` seconds passed."""
    deadline, previous_text, tested_texts = time.monotonic() + timeout, None, set()
    while text != previous_text:
        previous_text = text
        for list_edits in (list_statement_edits, list_expression_edits):
            edit_index = 0
            while time.monotonic() < deadline and (candidate := apply_edit(text, list_edits, edit_index)):
                if candidate not in tested_texts and is_failing(candidate):
                    text = candidate
                else:
                    edit_index += 1
                tested_texts.add(candidate)
    return text
