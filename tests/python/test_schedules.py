"""Rejected primitives, launch limits and handles. See docs/schedules.md and test_random_schedules.py for results."""

# ruff: noqa: F821 (ruff reads the strings of `kiln.Var` as names)

import copy
import pickle

import loop_kernels
import numpy as np
import pytest
import transr as example
from helpers import parse_kernel, requires_host

import kiln


def create_schedule(body, *shapes, dtype="int32"):
    names = "xyz"[: len(shapes)]
    return kiln.Schedule(parse_kernel(", ".join(names), body).specialize(*[np.zeros(shape, dtype) for shape in shapes]))


SKEWED_NEST = """
for i in range(1, x.shape[0]):
    for j in range(x.shape[1] - 1):
        x[i, j] = x[i - 1, j + 1]
"""
RECURRENCE_LOOP = """
for i in range(8):
    #! label: first
    y[i] = x[i]
    x[i + 1] = y[i] + 1
"""
TWO_LOOPS = """
for i in range(8):
    x[i] = 1
for j in range(8):
    y[j] = x[j + 1]
"""
PRODUCER_CONSUMER = """
t = kiln.zeros(9, "int32")
for i in range(9):
    t[i] = x[i]
x[0] = 7
for j in range(8):
    y[j] = t[j] + t[j + 1]
"""
CARRIED_SCALAR_LOOP = "total = 0\nfor i in range(8):\n    total = total * 2 + x[i]\ny[0] = total"
SCATTER_LOOP = "for i in range(8):\n    y[x[i]] = i"


def test_rejection_names_loops_and_conflicting_iterations():
    s = create_schedule(SKEWED_NEST, (5, 5))
    with pytest.raises(kiln.ScheduleError) as raised:
        s.reorder(["j", "i"])
    assert (raised.value.kind, raised.value.line) == ("illegal-step", 3)
    for substring in (
        "move loop `j` outside loop `i`",
        "`x[1, 1]` is written at (i=1, j=1)",
        "then read at (i=2, j=0)",
    ):
        assert substring in str(raised.value)


@pytest.mark.parametrize(
    ("body", "primitive", "arguments", "kind", "message"),
    [
        (RECURRENCE_LOOP, "parallelize", ["i"], "illegal-step", "`x[1]` is written at (i=0)"),
        (RECURRENCE_LOOP, "vectorize", ["i"], "illegal-step", "read at (i=1)"),
        (RECURRENCE_LOOP, "fission", ["i", "first"], "illegal-step", "apply fission to loop `i`"),
        (RECURRENCE_LOOP, "group_by", ["i", "i % 2"], "illegal-step", "group loop `i`"),
        (RECURRENCE_LOOP, "group_by", ["i", "x[i]"], "inapplicable-step", "modifies a value that the key depends on"),
        (RECURRENCE_LOOP, "group_by", ["i", "nothing[i]"], "undefined-name", "`nothing`"),
        (RECURRENCE_LOOP, "group_by", ["i", "i / 2"], "inapplicable-step", "a scalar integer"),
        (RECURRENCE_LOOP, "cache_reduction", ["x", "i"], "inapplicable-step", "with a reduction operator"),
        (RECURRENCE_LOOP, "as_matmul", ["i"], "inapplicable-step", "no nest of three loops"),
        (RECURRENCE_LOOP, "split", ["i", 0], "inapplicable-step", "factor"),
        (RECURRENCE_LOOP, "split", ["k", 2], "unknown-loop", "its loops are: `i`"),
        (RECURRENCE_LOOP, "pipeline", ["i", 99], "inapplicable-step", "from 1 to 16"),
        (RECURRENCE_LOOP, "parallelize", ["i", "gpu"], "unknown-word", '"threadIdx.x"'),
        (RECURRENCE_LOOP, "pragma", ["i", "fast"], "unknown-word", '"dma_copy"'),
        (RECURRENCE_LOOP, "cache", ["x", "i", "l2"], "unknown-word", '"shared"'),
        (RECURRENCE_LOOP, "cache", ["w", "i"], "unknown-tensor", "`x`, `y`"),
        (RECURRENCE_LOOP, "var_split", ["x", 0, 2], "inapplicable-step", "which the caller allocates"),
        (TWO_LOOPS, "fuse", ["i", "j"], "illegal-step", "`x[1]` is written at (i=1)"),
        (TWO_LOOPS, "merge", ["i", "j"], "inapplicable-step", "only statement in the body of loop `i`"),
        (TWO_LOOPS, "reorder", [["j", "i"]], "inapplicable-step", "not in the same nest"),
        (TWO_LOOPS.replace("j", "i"), "unroll", ["i"], "ambiguous-name", "#! label:"),
        (PRODUCER_CONSUMER, "inline", ["t"], "inapplicable-step", "modified before the tensor's last use"),
        (PRODUCER_CONSUMER, "compute_at", ["t", "j"], "inapplicable-step", "or an input of its producer"),
        (PRODUCER_CONSUMER, "var_reorder", ["t", [1]], "inapplicable-step", "permutation of the axes 0 to 0"),
        (CARRIED_SCALAR_LOOP, "vectorize", ["i"], "illegal-step", "`total`"),
        (SCATTER_LOOP, "parallelize", ["i"], "unproved-step", "an element of `y` is written at (i=0)"),
        ("for i in range(8):\n    print(i)", "parallelize", ["i"], "illegal-step", "printed output"),
        ("for i in range(x.shape[0]):\n    y[i] = 1", "unroll", ["i"], "inapplicable-step", "not a constant"),
        ("for i in range(8):\n    if x[i]:\n        break", "split", ["i", 2], "inapplicable-step", "`break`"),
        ("for i in range(x[0]):\n    y[i] = 1", "parallelize", ["i", "threadIdx.x"], "inapplicable-step", "`split` it"),
    ],
)
def test_rejected_primitive_reports_cause_and_leaves_schedule_unchanged(body, primitive, arguments, kind, message):
    s = create_schedule(body, 9, 9)
    original_text = str(s)
    with pytest.raises(kiln.ScheduleError) as raised:
        getattr(s, primitive)(*arguments)
    assert raised.value.kind == kind
    assert message in str(raised.value)
    assert str(s) == original_text


@pytest.mark.parametrize(
    "statement",
    ["x[2 * i] = x[2 * i + 1]", "x[i + n] = x[i]", "for j in range(n):\n        x[i * n + j] += j", "x[y[i]] += i"],
)
def test_parallelize_proves_independence_of_nontrivial_indices(statement):
    s = create_schedule(f"n = y.shape[0]\nfor i in range(n):\n    {statement}", 99, 9)
    s.parallelize("i")
    assert 'bind="cpu"' in str(s)


def test_combined_gpu_primitives(rng):
    s = kiln.Schedule(loop_kernels.matmul.specialize(*np.zeros((3, 9, 9), "int32")))
    rows, columns = s.split("i", 8), s.split("j", 8)
    s.reorder([rows[0], columns[0], rows[1], columns[1]])
    s.parallelize(s.merge(rows[0], columns[0]), "blockIdx.x")
    s.parallelize(rows[1], "threadIdx.y")
    s.parallelize(columns[1], "threadIdx.x")
    schedule_copy = copy.copy(s)
    s.cache("c", columns[1], "local")
    schedule_copy.cache_reduction("c", columns[1], "local")
    a, b = rng.integers(-9, 9, (19, 5), "int32"), rng.integers(-9, 9, (5, 21), "int32")
    for func in (s.func(), schedule_copy.func()):
        func(a, b, c := np.ones((19, 21), "int32"))
        np.testing.assert_array_equal(c, a @ b)
        compile(str(func), "printed", "exec")


@pytest.mark.parametrize("primitive", ["cache", "cache_reduction"])
def test_threads_share_cached_histogram(rng, primitive):
    s = create_schedule("for i in range(x.shape[0]):\n    y[x[i]] += 1", 9, 9)
    outer, inner = s.split("i", 64)
    getattr(s, primitive)("y", outer, "shared")
    s.parallelize(inner, "threadIdx.x")
    s.func()(x := rng.integers(0, 7, 999, "int32"), y := np.zeros(7, "int32"))
    np.testing.assert_array_equal(y, np.bincount(x))


@requires_host
def test_cache_holds_only_indexed_matrix(transr_arguments):
    s = kiln.Schedule(example.transr.specialize(*transr_arguments))
    s.cache("projection", "b")
    assert "projection_cache: kiln.Var[(1, " in str(s)
    s.func()(*transr_arguments)
    np.testing.assert_allclose(transr_arguments[-1], example.compute_reference(*transr_arguments), rtol=1e-4)


@pytest.mark.parametrize("guard", ["if i < x.shape[0]", "for k in range(x.shape[0] - 3)"])
def test_group_by_does_not_read_guarded_key(device, guard):
    s = create_schedule(f"for i in range(9):\n    {guard}:\n        y[i] = x[i]", 3, 9)
    s.group_by("i", "x[i]")
    s.func()(np.array([5, 4, 5], "int32"), y := np.zeros(9, "int32"))
    assert y.sum() == (14 if "if" in guard else 0)


def test_reorder_loop_with_local_tensors():
    s = create_schedule("for j in range(8):\n    for i in range(8):\n        y[i, j] += x[i, j]", (8, 8), (8, 8))
    s.cache("y", "i")
    s.reorder([s.cache("x", "i").axis[0], "j"])
    s.func()(x := np.arange(64, dtype="int32").reshape(8, 8), y := np.ones((8, 8), "int32"))
    np.testing.assert_array_equal(y, x + 1)


def test_auto_schedule_rejects_unknown_target():
    with pytest.raises(kiln.LaunchError, match="unknown device"):
        create_schedule(TWO_LOOPS, 9, 9).auto_schedule("abacus")


def test_reorder_may_not_invalidate_parallel_annotation():
    s = create_schedule(SKEWED_NEST.replace("j + 1", "j - 1").replace("range(x.shape[1] - 1)", "range(1, 5)"), (5, 5))
    s.parallelize("j")
    with pytest.raises(kiln.ScheduleError, match="run loop `j` in parallel"):
        s.reorder(["j", "i"])


def test_source_annotations_are_checked():
    kernel = parse_kernel("x", "for i in kiln.range(1, 9, vectorize=True):\n    x[i] = x[i - 1] + 1")
    with pytest.raises(kiln.ScheduleError, match="vectorize loop `i`"):
        kernel(np.zeros(9))


def test_aliased_arguments_keep_unscheduled_semantics(device):
    s = create_schedule("for i in range(1, 40):\n    y[i] = x[i - 1] + 1", 40, 40)
    s.vectorize("i")
    for func in (s.func(), pickle.loads(pickle.dumps(s.func()))):
        x = np.zeros(40, "int32")
        func(x, x)
        np.testing.assert_array_equal(x, np.arange(40))


def test_copied_schedule_is_independent():
    s = create_schedule(TWO_LOOPS, 9, 9)
    schedule_copy = copy.copy(s)
    schedule_copy.unroll("i")
    assert "for i in" in str(s)
    assert "for i in" not in str(schedule_copy)


@pytest.mark.parametrize(
    "primitive", [("cache", "x", "j"), ("inline", "t"), ("compute_at", "t", "j"), ("var_split", "t", 0, 4)]
)
def test_primitives_preserve_bounds_errors(device, primitive):
    s = create_schedule(PRODUCER_CONSUMER.replace("x[0] = 7", "").replace("t[j + 1]", "t[j + 2] + x[j]"), 9, 9)
    getattr(s, primitive[0])(*primitive[1:])
    with pytest.raises(kiln.KernelError, match="index 9 is out of range for axis 0 of `t`, whose extent is 9"):
        s.func()(np.zeros(9, "int32"), np.zeros(9, "int32"))


@requires_host
def test_cache_writes_back_only_written_elements():
    kernel = parse_kernel(
        "x", "for i in range(1):\n    for j in range(4096):\n        x[2 * j + kiln.block_idx()] += 1"
    )
    x = np.zeros(8192, "int32")
    s = kiln.Schedule(kernel.specialize(x))
    s.cache("x", "i")
    func = s.func()
    for _ in range(200):
        func[2](x)
    assert (x == 200).all()


# TransR, and common errors in scheduling and calling it.


@kiln.jit
def declared_transr(heads, tails, kinds, entity, relation, projection, score):
    heads: kiln.Var[(64,), "int64", "input"]
    tails: kiln.Var[(64,), "int64", "input"]
    kinds: kiln.Var[(64,), "int64", "input"]
    entity: kiln.Var[(100, 512), "float32", "input"]
    relation: kiln.Var[(3, 512), "float32", "input"]
    projection: kiln.Var[(3, 512, 512), "float32", "input"]
    score: kiln.Var[(64,), "float32", "output"]
    projected: kiln.Var[(64, 512), "float32", "cache"]
    for b in range(64):
        for d in range(512):
            for k in range(512):
                projected[b, d] += (entity[heads[b], k] - entity[tails[b], k]) * projection[kinds[b], k, d]
            score[b] += kiln.abs(projected[b, d] + relation[kinds[b], d])


@pytest.fixture
def transr_arguments(rng):
    return example.make_arguments(rng, 64, 100, 512, 3)


def test_cache_and_output_tensors_are_zero_initialized(transr_arguments):
    for _ in range(2):
        declared_transr(*transr_arguments)
        np.testing.assert_allclose(transr_arguments[-1], example.compute_reference(*transr_arguments), rtol=1e-4)


@pytest.mark.parametrize("is_declared", [True, False])
def test_block_size_limit_is_enforced(transr_arguments, is_declared):
    s = kiln.Schedule(declared_transr if is_declared else example.transr.specialize(*transr_arguments))
    s.parallelize("d", "threadIdx.y")
    s.parallelize("k", "threadIdx.x")
    transr_arguments[-1][:] = 5
    with pytest.raises(kiln.ScheduleError if is_declared else kiln.LaunchError) as raised:
        s.func()(*transr_arguments)
    for substring in (
        "`d` on threadIdx.y",
        "`k` on threadIdx.x",
        "512 x 512 = 262144 threads exceeds 1024",
        'split("d", 32)',
    ):
        assert substring in str(raised.value)
    assert (transr_arguments[-1] == 5).all()


def test_suggested_split_fits_block_limit(transr_arguments):
    s = kiln.Schedule(declared_transr)
    for loop, axis in (("d", "y"), ("k", "x")):
        s.parallelize(s.split(loop, 32)[1], f"threadIdx.{axis}")
    s.func()(*transr_arguments)
    np.testing.assert_allclose(transr_arguments[-1], example.compute_reference(*transr_arguments), rtol=1e-4)


def test_per_axis_thread_limit_is_enforced():
    s = create_schedule("for i in range(65):\n    x[i] = 1", 65)
    s.parallelize("i", "threadIdx.z")
    with pytest.raises(kiln.ScheduleError, match="65 threads exceeds 64"):
        s.func()


def test_declared_shape_mismatch_is_rejected(transr_arguments):
    transr_arguments[3] = transr_arguments[3][:99]
    with pytest.raises(kiln.LaunchError, match=r"`entity` must have shape \(100, 512\).* has shape \(99, 512\)"):
        declared_transr(*transr_arguments)


@pytest.mark.parametrize(
    "schedule", [None, example.schedule_automatically, example.schedule_for_cpu, example.schedule_for_gpu]
)
def test_out_of_range_relation_index_is_an_error(transr_arguments, schedule):
    transr_arguments[2][10:20] = 4095
    s = kiln.Schedule(example.transr.specialize(*transr_arguments))
    if schedule:
        schedule(s)
    with pytest.raises(
        kiln.KernelError, match="index 4095 is out of range for axis 0 of `projection`, whose extent is 3"
    ) as raised:
        (s.func() if schedule else example.transr)(*transr_arguments)
    assert "projection[kinds[b], k, d]" in str(raised.value)


@pytest.mark.parametrize("sizes", [(0, 5, 8, 2), (1, 1, 1, 1), (203, 50, 37, 2), (40, 9, 0, 3), (50, 9, 70, 60)])
@pytest.mark.parametrize("schedule", [None, example.schedule_for_cpu, example.schedule_for_gpu])
def test_transr_at_edge_case_sizes(rng, sizes, schedule):
    arguments = example.make_arguments(rng, *sizes)
    s = kiln.Schedule(example.transr.specialize(*arguments))
    if schedule:
        schedule(s)
    (s.func() if schedule else example.transr)(*arguments)
    np.testing.assert_allclose(arguments[-1], example.compute_reference(*arguments), rtol=1e-4)


def test_as_matmul_with_left_operand_cached_per_row(rng):
    body = """
    for i in range(m):
        for k in range(p):
            for j in range(n):
                c[i, j] += a[k, i + 1] * b[k, j]
    """
    (a, b), c = rng.integers(-9, 10, (2, 20, 20), "int32"), np.zeros((20, 20), "int32")
    s = kiln.Schedule(parse_kernel("a, b, c, m, n, p", body).specialize(a, b, c, 9, 17, 4))
    s.cache("a", "i", "local")
    s.merge("a_cache_0", "a_cache_1")
    s.as_matmul("i")
    s.func()(a, b, c, 9, 17, 4)
    np.testing.assert_array_equal(c[:9, :17], a[:4, 1:10].T @ b[:4, :17])


def test_inline_rejects_nest_that_writes_another_tensor():
    body = """
    t = kiln.zeros((4, 4), "int32")
    for i in range(4):
        for j in range(4):
            t[i, j] = i + j
        y[i] = i
    y[0] = t[1, 2]
    """
    s = kiln.Schedule(parse_kernel("y", body).specialize(np.zeros(4, "int32")))
    with pytest.raises(kiln.ScheduleError, match="one loop nest must compute each element by a single expression"):
        s.inline("t")
