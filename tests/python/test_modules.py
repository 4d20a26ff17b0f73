"""Building, saving and loading modules."""

import hashlib
import json
import os
import platform
import shutil

import numpy as np
import pytest
import vta_padded_load
from helpers import COMPILED_DEVICE, ROOT, find_line_number, parse_kernel, requires_host, run_python
from softmax import compute_reference, softmax

import kiln

MAGIC = b"\x89kiln module\n"
requires_x86 = pytest.mark.skipif(platform.machine() != "x86_64", reason="needs an x86-64 processor")


def save_and_reload(module, directory, device=None):
    module.save(directory / "saved.kiln")
    return kiln.load(directory / "saved.kiln", device)


def specialize_add_one():
    return parse_kernel("x, y", "y[:] = x + 1").specialize(*np.zeros((2, 4), "f"))


@pytest.fixture
def module_path(tmp_path):
    kiln.build(specialize_add_one(), "cpu").save(tmp_path / "add.kiln")
    return tmp_path / "add.kiln"


@pytest.mark.parametrize(
    "target",
    ["cpu", "cuda-sim", "sm_80", "sm_90", "npu-sim", "interpreter"] if COMPILED_DEVICE == "cpu" else [COMPILED_DEVICE],
)
def test_saved_kernel_accepts_other_sizes_and_strides(target, rng, tmp_path):
    func = softmax.specialize(*np.zeros((2, 256, 98), "f"), [5, 104])
    module = save_and_reload(kiln.build(func, target), tmp_path, target if target.startswith("sm_") else None)
    assert module.kernel_names == ["softmax"]
    assert module.device.name.startswith(target)
    x = rng.standard_normal((33, 61), "f").T
    for constants in ([], [[5, 104]]):
        y = np.zeros((61, 33), "f")
        module.get_kernel("softmax")[7](x, y, *constants)
        np.testing.assert_allclose(y, compute_reference(x), rtol=1e-5)
    with pytest.raises(kiln.LaunchError, match=r"specialised with `tile` = \[5, 104\]"):
        module.get_kernel("softmax")[7](x, y, [5, 98])


@requires_host
def test_statistics_go_to_module_device_or_current_device(rng, tmp_path):
    pads = vta_padded_load.PADS["all"]
    module = save_and_reload(kiln.build(vta_padded_load.create_padded_load(*pads), "vta-sim"), tmp_path)
    x, y = rng.integers(-99, 99, vta_padded_load.SHAPE, np.int32), np.zeros((5, 7, 1, 16), np.int8)
    module.get_kernel("padded_load")(x, y)
    np.testing.assert_array_equal(y, vta_padded_load.compute_reference(x, *pads))
    with kiln.Device("vta-sim") as device:
        module.get_kernel("padded_load")(x, y)
    assert module.device.stats() == device.stats()
    assert device.stats()["acc_load_nbytes"] == 960


@requires_host
def test_module_stores_machine_description(tmp_path):
    (tmp_path / "small.json").write_text('{"buffers": {"vector": 4096}}')
    func = parse_kernel("x", "x[:] = x * 2").specialize(np.zeros(8, "f"))
    module = save_and_reload(kiln.build(func, kiln.Device("npu-sim", machine=tmp_path / "small.json")), tmp_path)
    (tmp_path / "small.json").unlink()
    with pytest.raises(kiln.Error, match="4096"):
        module.get_kernel("kernel")(np.zeros(5000, "f"))


def test_saved_schedule_allows_aliased_arguments(tmp_path):
    s = kiln.Schedule(parse_kernel("x, y", "for i in range(1, 99): y[i] = x[i - 1] + 1").specialize(*np.zeros((2, 99))))
    s.vectorize(s.split("i", 8)[1])
    kernel = save_and_reload(kiln.build(s.func()), tmp_path).get_kernel("kernel")
    x, y = np.zeros((2, 99))
    kernel(x, y)
    kernel(x, x)
    np.testing.assert_array_equal([x, y], [np.arange(99), np.arange(99) > 0])


def test_loaded_kernel_error_reports_source_line(tmp_path):
    source = "def pick(x, i):\n    größe = x.shape[0]\n\n    x[0] = x[i] + größe  # here\n"
    func = kiln.parse(source, file="pick.py").specialize(np.zeros(3), 0)
    with pytest.raises(kiln.KernelError, match="größe  # here") as raised:
        save_and_reload(save_and_reload(kiln.build(func), tmp_path), tmp_path).get_kernel("pick")(np.zeros(3), 7)
    assert (raised.value.file, raised.value.line) == ("pick.py", find_line_number(source, "# here"))


def test_loaded_checks_keep_kind_and_specialization_note(tmp_path):
    x, y = np.ones((2, 2, 4))
    func = parse_kernel("x, b, y", "y[:] = x + b").specialize(x, x[:1], y)
    kernel = save_and_reload(kiln.build(func), tmp_path).get_kernel("kernel")
    with pytest.raises(kiln.KernelError, match="specialised to broadcast an axis of extent 1") as raised:
        kernel(x, x, y)
    assert raised.value.kind == "shape-mismatch"


def test_function_constant_is_not_matched_by_name(tmp_path):
    twice, thrice = (kiln.parse(f"def act(v): return {k} * v") for k in (2, 3))
    x = np.ones(2)
    kernel = save_and_reload(
        kiln.build(parse_kernel("x, f: kiln.ConstExpr", "x[:] = f(x)").specialize(x, twice)), tmp_path
    ).get_kernel("kernel")
    with pytest.raises(kiln.LaunchError, match="may differ; the argument may be omitted"):
        kernel(x, thrice)
    kernel(x)
    np.testing.assert_array_equal(x, 2)


@pytest.mark.parametrize("target", [None, "sm_90"] if COMPILED_DEVICE == "cpu" else [COMPILED_DEVICE])
def test_linked_module_is_saved_with_headers(target, tmp_path):
    (tmp_path / "headers" / "deep").mkdir(parents=True)
    (tmp_path / "headers" / "deep" / "outer.h").write_text('#include "inner.h"\n')
    (tmp_path / "headers" / "deep" / "inner.h").write_bytes(b"// caf\xe9\nconstexpr int offset = 100;\n")
    source = """#include <deep/outer.h>
        extern __device__ float total(const float*);
        template <class T> __global__ void k(const float* x, T* y) { y[threadIdx.x] = total(x) * SCALE + offset; }"""
    program = kiln.Program(source, {"SCALE": 2}, tmp_path / "headers").compile(target=target)
    x = np.arange(6, dtype="f")
    sum_func = kiln.parse("def total(x): return kiln.sum(x)").specialize(x)
    kiln.link(program, sum_func).save(tmp_path / "linked.kiln")
    shutil.rmtree(tmp_path / "headers")
    y = np.zeros(2, np.int32)
    kiln.load(tmp_path / "linked.kiln", target).get_kernel("k<int>")[1, 2](x, y)
    np.testing.assert_array_equal(y, 130)


@requires_host
def test_loaded_module_reuses_embedded_code(module_path):
    script = f"""
        import os
        os.dup2(1, 2)
        module = kiln.load({str(module_path)!r})
        module.get_kernel("kernel")(*np.zeros((2, 8), "f")[:, ::STEP])
        module.save({str(module_path)!r})
    """
    did_compile = [
        "# clang" in run_python(module_path.parent, script.replace("STEP", step), KILN_DEBUG="1", KILN_CACHE_MB="0")
        for step in "122"
    ]
    assert did_compile == [False, True, False]


@requires_host
def test_embedded_gpu_code_loads_without_nvrtc(tmp_path):
    module = kiln.build(specialize_add_one(), "sm_90")
    assert module.image.startswith(b"\x7fELF")
    module.save(tmp_path / "gpu.kiln")
    script = f"print(kiln.load({str(tmp_path / 'gpu.kiln')!r}, 'sm_90').image.hex())"
    assert bytes.fromhex(run_python(tmp_path, script, KILN_CUDA_PATH=str(tmp_path), KILN_CACHE_MB="0")) == module.image


@requires_host
def test_incompatible_device_is_rejected(module_path):
    with pytest.raises(kiln.LaunchError, match='built for "cpu", and cannot run on "cuda-sim"'):
        kiln.load(module_path, "cuda-sim")
    module = kiln.build(specialize_add_one(), "sm_75")
    module.save(module_path)
    with pytest.raises(kiln.LaunchError, match='built for "sm_75", but this machine has'):
        kiln.load(module_path)
    for other_device in ("cpu", "sm_90"):
        with pytest.raises(kiln.LaunchError, match=f'built for "sm_75", and cannot run on "{other_device}"'):
            kiln.load(module_path, other_device)
        with kiln.Device(other_device), pytest.raises(kiln.LaunchError, match="cannot run on"):
            module.get_kernel("kernel")(*np.zeros((2, 4), "f"))


@requires_host
@requires_x86
def test_newer_cpu_level_builds_but_does_not_run(module_path):
    script = f"""
        func = kiln.parse("def f(x): x[:] = 1").specialize(np.zeros(4))
        module = kiln.build(func, "x86-64-v4")
        module.save({str(module_path)!r})
        for attempt in (lambda: kiln.load({str(module_path)!r}), lambda: module.get_kernel("f")(np.zeros(4))):
            try:
                attempt()
            except kiln.LaunchError as error:
                print(error)
    """
    output = run_python(module_path.parent, script, KILN_CPU="x86-64")
    assert output.count('was built for x86-64-v4, but this processor is x86-64; build it for "x86-64"') == 2


def test_truncated_or_corrupted_module_is_rejected(module_path, rng):
    original_bytes = module_path.read_bytes()
    for length in [*range(1, 120), *rng.integers(120, len(original_bytes), 20), len(original_bytes) - 1]:
        module_path.write_bytes(original_bytes[:length])
        with pytest.raises(kiln.LaunchError, match=r"add\.kiln is truncated"):
            kiln.load(module_path)
    for position in [*range(100), *rng.integers(100, len(original_bytes), 20)]:
        module_path.write_bytes(
            original_bytes[:position] + bytes([original_bytes[position] ^ 1]) + original_bytes[position + 1 :]
        )
        with pytest.raises(kiln.LaunchError) as raised:
            kiln.load(module_path)
        assert raised.value.kind == "bad-module"


def add_module_header(body, version=1):
    return MAGIC + f"{version} {len(body)} {hashlib.sha256(body).hexdigest()}\n".encode() + body


@pytest.mark.parametrize(
    ("contents", "message"),
    [
        (b"", "is empty"),
        (b"def kernel(): pass\n", "is not a module"),
        (add_module_header(b"{}\n").replace(b"\n", b"\r\n"), "line endings were converted"),
        (add_module_header(b"{}\n", 2), "has format 2, but this Kiln reads format 1"),
        (add_module_header(b"{}\n"), "is damaged"),
        (add_module_header(b"[" * 100000 + b"]" * 100000 + b"\n"), "exceeds the maximum nesting depth"),
        (add_module_header(b'{"platform": {"bytes": 99}}\n'), "a string is truncated"),
        (add_module_header(b'{"platform": 1e300}\n'), "a number is not an integer"),
        (add_module_header(b'{"platform": {"bytes": 1e51}}\n'), "length is not a non-negative integer"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_invalid_module_file_is_rejected_with_cause(tmp_path, contents, message):
    (tmp_path / "other").write_bytes(contents)
    with pytest.raises(kiln.LaunchError, match=message):
        kiln.load(tmp_path / "other")


def test_file_format_matches_manual(module_path):
    body = module_path.read_bytes().split(b"\n", 2)[2]
    assert module_path.read_bytes() == add_module_header(body)
    record = json.loads(body.partition(b"\n")[0])
    assert record["parts"][0]["program"]["text"] == str(specialize_add_one())
    assert sum(code["bytes"] for _, code in record["code"]) == len(body.partition(b"\n")[2])


def test_failed_save_keeps_old_file_and_no_temporary(module_path):
    original_bytes = module_path.read_bytes()
    script = f"""
        import resource, signal
        module = kiln.load({str(module_path)!r})
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        resource.setrlimit(resource.RLIMIT_FSIZE, (100, 100))
        try:
            module.save({str(module_path)!r})
        except kiln.LaunchError as error:
            print(error)
    """
    assert "File too large" in run_python(module_path.parent, script)
    assert module_path.read_bytes() == original_bytes
    assert sorted(os.listdir(module_path.parent)) == ["add.kiln", "script.py"]


def test_save_preserves_symlink_and_permissions(module_path):
    link = module_path.with_name("link")
    link.symlink_to(module_path)
    module_path.chmod(0o600)
    kiln.build(parse_kernel("x", "x[0] = 1").specialize(np.zeros(1)), "interpreter").save(link)
    assert link.is_symlink()
    assert module_path.stat().st_mode & 0o777 == 0o600
    assert kiln.load(module_path).device.name == "interpreter"


def test_duplicate_function_names_are_rejected():
    with pytest.raises(kiln.CompileError, match="two functions of the module are called `kernel`"):
        kiln.build([specialize_add_one(), specialize_add_one()])


@requires_host
@pytest.mark.parametrize("name", [pytest.param("x86-64", marks=requires_x86), "sm_90", "npu-sim", "vta-sim"])
def test_format_1_samples_load(name, rng):
    """The sample files are never regenerated, so this checks that every later release can run them."""
    module = kiln.load(ROOT / "tests" / "samples" / f"format-1-{name}.kiln", name if name == "sm_90" else None)
    assert module.device.name == name
    if name == "vta-sim":
        x, y = rng.integers(-99, 99, (3, 5, 1, 16), np.int32), np.ones((5, 7, 1, 16), np.int8)
        module.get_kernel("padded_load")(x, y)
        np.testing.assert_array_equal(y, vta_padded_load.compute_reference(x, [1, 1], [1, 1]))
        return
    x, y = rng.standard_normal((2, 20, 98), "f")
    module.get_kernel("softmax")[3](x, y)
    np.testing.assert_allclose(y, compute_reference(x), rtol=1e-5)
    if name == "npu-sim":
        return
    sums = np.zeros(20, "f")
    module.get_kernel("row_sums")(x, sums)
    np.testing.assert_allclose(sums, x.sum(1), atol=1e-4)
    module.get_kernel("apply")[1, 20](sums)
    np.testing.assert_allclose(sums, 3 * x.sum(1) ** 2, atol=1e-2)
    with pytest.raises(kiln.KernelError, match=r"sums\.py:\d+"):
        module.get_kernel("row_sums")(x, sums[:5])


VARIABLES_SOURCE = """
__constant__ float gains[2] = {1, 2};
__device__ int count = 4, unused[1 << 20];
__device__ int* initialised_pointer = &count;
__device__ int* pointer;
__global__ void k(float* y) { *y = gains[1] * ++*initialised_pointer; }
__global__ void store_address() { pointer = &count; }
__global__ void change_address() { initialised_pointer = unused; }
"""


@requires_host
def test_saved_module_keeps_variable_values(tmp_path):
    module, y = kiln.link(kiln.Program(VARIABLES_SOURCE).compile()), np.zeros(1, np.float32)
    module.set_variable("gains", [0, 10])
    for expected in (50, 60, 70):
        module.get_kernel("k")[1, 1](y)
        assert y == expected
        module.save(tmp_path / "module.kiln")
        module = kiln.load(tmp_path / "module.kiln")
    assert (tmp_path / "module.kiln").stat().st_size < 1 << 20
    module.get_kernel("store_address")[1, 1]()
    with pytest.raises(kiln.LaunchError, match="`pointer` holds an address"):
        module.save(tmp_path / "module.kiln")
    module.save(tmp_path / "module.kiln", variables="initial")
    kiln.load(tmp_path / "module.kiln").get_kernel("k")[1, 1](y)
    assert y == 10
    module = kiln.load(tmp_path / "module.kiln")
    module.get_kernel("change_address")[1, 1]()
    with pytest.raises(kiln.LaunchError, match="`initialised_pointer` holds an address"):
        module.save(tmp_path / "module.kiln")
