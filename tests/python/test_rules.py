"""Tests the rules of docs/language.md in order. Caching, the host and source layout have separate test files."""

import ctypes
import mmap
import re

import numpy as np
import pytest
from helpers import LAYOUTS, copy_with_layout, parse_kernel, requires_host
from hypothesis import given, settings
from hypothesis import strategies as st

import kiln


def evaluate_values(body, dtype="float64", **arguments):
    """Runs `body`, and returns the values of the semicolon-separated expressions on its last line."""
    *lines, last_line = body.split("\n")
    y = np.zeros(last_line.count(";") + 1, dtype)
    stores = [f"y[{i}] = {item}" for i, item in enumerate(last_line.split(";"))]
    parse_kernel(", ".join(["y", *arguments]), "\n".join(lines + stores))(y, *arguments.values())
    return y.tolist()


def evaluate_dtype(body, capsys, **arguments):
    *lines, last_line = body.split("\n")
    parse_kernel(", ".join(arguments), "\n".join([*lines, f"print(({last_line}).dtype.name, end='')"]))(
        *arguments.values()
    )
    return capsys.readouterr().out


@pytest.mark.usefixtures("device")
class TestIntegers:
    def test_division_rounds_down(self):
        assert evaluate_values("a // b; a % b; b // a; b % a; a / b", a=-7, b=2) == [-4, 1, -1, -5, -3.5]

    def test_division_never_traps(self):
        assert evaluate_values("a // z; a % z; a // m; a % m", "int64", a=-(2**63), z=0, m=-1) == [0, 0, -(2**63), 0]

    def test_narrow_types_wrap(self):
        assert evaluate_values("a + a; b * b; -c", a=np.int8(100), b=np.uint16(65535), c=np.uint8(1)) == [-56, 1, 255]

    def test_offsets_are_64_bit(self):
        x = np.zeros((3, 2**31), "int8")
        x[2, -1] = 7
        assert evaluate_values("x[i, j]", x=x, i=np.int32(2), j=np.int32(2**31 - 1)) == [7]


class TestPromotion:
    @pytest.mark.parametrize(
        ("left", "right", "result"),
        [
            ("int8", "uint8", "int16"),
            ("int32", "uint32", "int64"),
            ("bool", "int8", "int8"),
            ("float16", "float32", "float32"),
            ("float16", "bfloat16", "float32"),
            ("int64", "float32", "float32"),
            ("int32", "float16", "float16"),
            ("float32", "float64", "float64"),
        ],
    )
    def test_between_tiles(self, capsys, left, right, result):
        assert evaluate_dtype("a + b", capsys, a=np.ones(2, left), b=np.ones(2, right)) == result

    @pytest.mark.parametrize(
        ("expression", "result"),
        [
            ("small + n", "int8"),
            ("small * small.shape[0] + kiln.block_idx()", "int8"),
            ("half * real", "float16"),
            ("small * real", "float32"),
            ("wide / wide", "float32"),
            ("kiln.exp(wide)", "float32"),
            ("half * np_real", "float64"),
            ("kiln.full([2], 0.5)", "float32"),
            ("s = 0\nfor v in half:\n    s += v\ns", "float32"),
            ("s = 0\nfor v in small:\n    s += v\ns", "int8"),
        ],
    )
    def test_python_numbers_are_weakly_typed(self, capsys, expression, result):
        arrays = {"small": np.ones(2, "int8"), "wide": np.ones(2, "int64"), "half": np.ones(2, "float16")}
        assert evaluate_dtype(expression, capsys, **arrays, n=3, real=0.5, np_real=np.float64(1)) == result

    def test_variable_type_widens_instead_of_truncating(self, device):
        assert evaluate_values("s = 0\nfor v in x:\n    s += v\ns", x=np.array([0.25, 0.5])) == [0.75]
        assert evaluate_values("s = 0.5\nfor v in x:\n    s += v\ns", x=np.array([1, 2])) == [3.5]

    def test_float_literal_takes_destination_dtype(self, device):
        assert evaluate_values("s = 0.1\ns; a", a=0.1) == [0.1, 0.1]

    def test_other_type_changes_are_rejected(self):
        with pytest.raises(kiln.CompileError, match=r"`s`.*int32.*float32"):
            evaluate_values("s = i[0]\nfor v in x:\n    s = v\ns", i=np.ones(2, "int32"), x=np.ones(2, "f"))

    def test_stores_cast(self, device):
        assert evaluate_values("a; -a; b", "int8", a=np.float32(2.9), b=np.int32(300)) == [2, -2, 44]


@pytest.mark.usefixtures("device")
class TestFloats:
    def test_special_values_are_kept(self):
        result = evaluate_values(
            "a * 0; z + 0; z * 1; t / 2; 1 / z; a - a",
            "f",
            a=np.float32("inf"),
            z=np.float32(-0.0),
            t=np.float32(2e-39),
        )
        assert repr(result) == repr([np.nan, 0.0, -0.0, float(np.float32(2e-39) / 2), -np.inf, np.nan])

    def test_max_and_min_propagate_nan(self):
        assert np.isnan(
            evaluate_values(
                "kiln.maximum(a, b); kiln.maximum(b, a); kiln.minimum(a, b); kiln.minimum(b, a)", a=np.nan, b=1.0
            )
        ).all()

    @pytest.mark.parametrize("divisor", [1e-44, 3e38, 0.0, np.inf])
    def test_division_avoids_non_normal_reciprocal(self, divisor):
        x, y = np.full(40, divisor, "f"), np.zeros(40, "f")
        parse_kernel("x, y, d", "y[:] = x / d")(x, y, divisor)
        np.testing.assert_array_equal(y, 1 if 0 < divisor < np.inf else np.nan)

    @pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
    def test_halves_accumulate_in_float32(self, dtype):
        assert evaluate_values("x.sum(); x @ x; x.cumsum()[-1]", x=np.ones(8192, dtype)) == [8192] * 3
        total = np.zeros(1, "f")
        parse_kernel("x, y", "t = 0.0\nfor v in x:\n    t += v\ny[0] = t")(np.ones(8192, dtype), total)
        assert total == 8192


@pytest.mark.usefixtures("device")
class TestBounds:
    @pytest.mark.parametrize(
        "access",
        ["x[i] = 1", "x[0] = x[i]", "x[:] = kiln.gather(x, kiln.arange(5) * 0 + i)", "kiln.atomic_add(x, i, 1)"],
    )
    @pytest.mark.parametrize("position", [5, -1, 2**62])
    def test_error_reports_line_tensor_index_and_extent(self, access, position):
        guarded_buffer = np.zeros(15)
        with pytest.raises(kiln.KernelError, match=f":3:.* index {position} .* `x`, whose extent is 5") as raised:
            parse_kernel("x, i", "pass\n" + access)[8](guarded_buffer[5:10], position)
        assert (raised.value.kind, raised.value.line) == ("index-out-of-range", 3)
        assert not guarded_buffer.any()

    def test_constant_indices_count_from_the_end_and_slices_clamp(self):
        assert evaluate_values("x[-1]; x[3:99].sum(); x[-99:n].sum(); len(x[n:1])", x=np.arange(5), n=-2) == [
            4,
            7,
            3,
            0,
        ]

    def test_mask_guards_access_but_where_does_not(self):
        assert evaluate_values(
            "i = kiln.arange(20) * 2**40\nkiln.gather(x, i, mask=i < 5, other=1).sum()", x=np.full(5, 3)
        ) == [22]
        with pytest.raises(kiln.KernelError, match="index 5 "):
            evaluate_values("i = kiln.arange(20)\nkiln.where(i < 5, x[i], 0).sum()", x=np.arange(5))

    @pytest.mark.parametrize("dtype", ["int8", "float16", "float32", "float64"])
    @requires_host
    def test_inactive_lanes_touch_no_memory(self, dtype):
        pages = np.frombuffer(mmap.mmap(-1, 3 * mmap.PAGESIZE), dtype).reshape(3, -1)
        for page in pages[::2]:
            assert ctypes.CDLL(None).mprotect(ctypes.c_void_p(page.ctypes.data), mmap.PAGESIZE, 0) == 0
        kernel = parse_kernel("x", "kiln.copy_out(kiln.copy_in(x, [-9], [100]) + 1, x, [-9]); x[:] += 1")
        for x in (pages[1, :3], pages[1, -3:]):
            kernel(x)
            assert x.tolist() == [2, 2, 2]


def test_locals_start_at_zero(device):
    body = "s = 0\nfor i in range(3):\n    t = kiln.empty((n,), 'int64')\n    t[i] += 5\n    s += t.sum()\ns"
    assert evaluate_values(body, n=100_000) == [15]


def test_dead_fill_is_eliminated():
    kernel = parse_kernel("x, y", "t = kiln.zeros(x.shape, 'float32'); t[:] = x + 1; y[:] = t[::-1]")
    source = kernel.specialize(np.ones(3, "f"), np.ones(3, "f")).source("cpu")
    assert not re.search(r"store\(t \+ [^,]*, f32x\d+\(0.0F\)", source)


ADD_ONE = parse_kernel("x, y", "y[...] = x + 1")


@pytest.mark.usefixtures("device")
class TestArrays:
    @pytest.mark.parametrize("target", LAYOUTS)
    @pytest.mark.parametrize("source", LAYOUTS)
    def test_any_strides_and_alignment(self, rng, source, target):
        x, y = copy_with_layout(rng.random((19, 37)), source), copy_with_layout(np.zeros((19, 37)), target)
        ADD_ONE(x, y)
        np.testing.assert_array_equal(y, x + 1)

    def test_broadcast_input_and_record_fields(self):
        records = np.zeros((4, 33), [("tag", "int8"), ("value", "float64")])
        ADD_ONE(np.broadcast_to(np.arange(33.0), (4, 33)), records["value"])
        assert (records["value"] == np.arange(1, 34)).all()
        assert not records["tag"].any()

    @requires_host
    def test_write_to_read_only_array_is_rejected(self):
        with pytest.raises(kiln.LaunchError, match="`y`, but its array is read-only"):
            ADD_ONE(np.zeros(2), np.frombuffer(bytes(16)))

    def test_empty_arrays_and_grids_do_nothing(self):
        y = np.zeros((2, 2))
        ADD_ONE(np.zeros((0, 2)), y[:0])
        ADD_ONE[0](y, y)
        ADD_ONE[3, 0](y, y)
        assert not y.any()


class TestAliasing:
    def test_identical_views_may_alias(self, device):
        kernel = parse_kernel("a, b, c", "t = kiln.copy_in(a, [0], [40]); b[:] = a[::-1] * 2; c[:] = c + t")
        x = np.arange(40.0)
        kernel(x, x[:], x)
        np.testing.assert_array_equal(x, 78 - np.arange(40))

    def test_pointer_may_alias_its_array(self, device):
        x = np.arange(6.0).reshape(2, 3)
        parse_kernel("a, p: kiln.GlobalAddress", "a[:] = kiln.global_tensor(p, [3, 2]).T")(x, x)
        assert x.tolist() == [[0, 2, 4], [1, 3, 5]]

    def test_self_overlapping_output_is_rejected(self):
        with pytest.raises(kiln.LaunchError, match="elements of its array share memory"):
            ADD_ONE(np.zeros((3, 3)), np.lib.stride_tricks.as_strided(np.zeros(5), (3, 3), (8, 8)))

    SLICES = st.tuples(
        *[st.builds(slice, st.integers(0, 11), st.none(), st.sampled_from([-3, -2, -1, 1, 2, 3, 4]))] * 2
    )
    COPY_FIRST = parse_kernel("x, y", "y[0, 0] = x[0, 0]")

    @settings(derandomize=True, max_examples=400, deadline=None, database=None)
    @given(SLICES, SLICES, st.booleans())
    def test_overlap_check_is_exact(self, first, second, is_transposed):
        base = np.zeros((12, 12))
        x, y = base[first], (base.T if is_transposed else base)[second]
        ids = np.arange(144).reshape(12, 12)
        if np.shares_memory(x, y) and not np.array_equal(ids[first], (ids.T if is_transposed else ids)[second]):
            with pytest.raises(kiln.LaunchError, match="writes to `y`, which shares memory with `x`"):
                self.COPY_FIRST(x, y)
        else:
            self.COPY_FIRST(x, y)


@requires_host
def test_new_sizes_do_not_recompile(tmp_path, monkeypatch):
    monkeypatch.setenv("KILN_CACHE_DIR", str(tmp_path))
    kernel = parse_kernel("x, y, n, k: kiln.ConstExpr", "y[:] = x * n + k")

    def launch_and_count_compilations(x, n, k):
        kernel(x, np.empty_like(x), n, k)
        return len(list(tmp_path.glob("llvmcache-*")))

    assert {launch_and_count_compilations(np.ones((size, size + 3), "f"), size, 1) for size in range(2, 90)} == {1}
    assert launch_and_count_compilations(np.ones((4, 4), "f"), 1, 2) == 2
    assert launch_and_count_compilations(np.ones((4, 4), "d"), 1, 2) == 3
    assert launch_and_count_compilations(np.ones((4, 4), "d").T, 1, 2) == 4
    assert launch_and_count_compilations(np.ones(4, "d"), 1, 2) == 5


class TestDeclarations:
    KERNEL = kiln.parse("""
def add(x: kiln.Var[("n", 2), "float32", "input"], y: kiln.Var[("n",), "float32", "output"]):
    for i in range(n):
        y[i] += x[i, 0] + x[i, 1]
""")

    def test_read_output_is_zero_initialized(self, device):
        y = np.full(6, 9, "f")
        self.KERNEL(np.ones((3, 2), "f"), y[::2])
        assert y.tolist() == [2, 9] * 3

    @pytest.mark.parametrize(
        ("x", "message"),
        [
            (np.ones((3, 4), "f"), r"`x` must have shape \(n, 2\), but the array has shape \(3, 4\)"),
            (np.ones((4, 2), "f"), r"`y` must have shape \(n,\), but the array has shape \(3,\); `x` binds n = 4"),
            (np.ones(3, "f"), r"`x` must have shape \(n, 2\), but the array has shape \(3,\)"),
            (np.ones((3, 2), "d"), "`x` must be an array of float32, but it has float64"),
            (1.5, "`x` must be an array"),
        ],
    )
    def test_arguments_are_checked(self, x, message):
        y = np.full(3, 9, "f")
        with pytest.raises(kiln.LaunchError, match=message):
            self.KERNEL(x, y)
        assert (y == 9).all()
