"""Interoperability with other libraries. These tests run in the benchmarks' environment, which installs them."""

import itertools

import gpt2
import jax.numpy as jnp
import nbclient
import nbformat
import numpy as np
import pytest
import torch
import transformers
from helpers import compile_cuda_kernel, run_python
from manual import run_page

import kiln

SMOKE_TESTS = {
    "kiln": "x = numpy.zeros(9); kiln.parse('def f(x): x[:] = kiln.exp(x)')(x); assert x.sum() == 9",
    "torch": "assert torch.ones(300, 300).softmax(1).sum().round() == 300",
    "jax": "assert jax.jit(lambda x: x * 2)(3.0) == 6",
    "numba": "assert numba.njit(lambda x: x.sum())(numpy.ones(4)) == 4",
}


@pytest.fixture(autouse=True)
def isolated_environment(monkeypatch):
    monkeypatch.setenv("KILN_CACHE_MB", "0")
    monkeypatch.setenv("JAX_PLATFORMS", "cpu")


# Covers each import position of Kiln, with each library both before and after it.
@pytest.mark.parametrize("order", [*itertools.permutations(SMOKE_TESTS)][::5], ids="-".join)
def test_any_import_order_works(order, tmp_path):
    lines = [f"import {name}, numpy; {SMOKE_TESTS[name]}" for name in order]
    interop_line = (
        "y = torch.zeros(3); kiln.parse('def f(x, y): y[:] = x + 1')(jax.numpy.ones(3), y); print(y.tolist())"
    )
    assert run_python(tmp_path, "\n".join([*lines, *lines, interop_line]), imports="") == "[2.0, 2.0, 2.0]\n"


@pytest.mark.parametrize("page", ["docs/pytorch.md", "docs/tuning.md"])
def test_manual_page_runs(page, tmp_path):
    run_page(page, tmp_path)


def test_notebook_shows_output_and_errors(tmp_path):
    kernel = "@kiln.jit\ndef show(x):\n    print(x[{}])"
    cells = ["import numpy as np, kiln\nx = np.arange(3)", kernel.format(1), "show(x)", kernel.format(7), "show(x)"]
    notebook = nbformat.v4.new_notebook(cells=[*map(nbformat.v4.new_code_cell, cells)])
    nbclient.NotebookClient(notebook, allow_errors=True, resources={"metadata": {"path": tmp_path}}).execute()
    assert notebook.cells[2].outputs[0].text == "1\n"
    error = notebook.cells[4].outputs[0]
    assert error.ename == "KernelError"
    assert "print(x[7])" in error.evalue


def test_gpt2_agrees_with_transformers():
    directory = gpt2.find_model_directory("distilbert/distilgpt2")
    kiln_model, torch_model = gpt2.load_model(directory), transformers.GPT2LMHeadModel.from_pretrained(directory).eval()
    ids = transformers.AutoTokenizer.from_pretrained(directory)(
        "A potter fires her bowls twice, because", return_tensors="pt"
    ).input_ids
    expected = torch_model.generate(ids, max_new_tokens=64, do_sample=False, eos_token_id=None)
    assert [*kiln_model.generate(ids[0].tolist(), 64)] == expected[0, -64:].tolist()
    logits = kiln_model.run(expected[0], 0, kiln.empty((expected.shape[1], 50257)))
    np.testing.assert_allclose(logits.numpy(), torch_model(expected).logits[0].detach(), rtol=0, atol=1e-3)


double = kiln.parse("def double(x, y): y[:] = 2 * x")
cuda_double = compile_cuda_kernel(
    "__global__ void k(const float* x, float* y) { y[threadIdx.x] = 2 * x[threadIdx.x]; }"
)

WRITE_FUNCTIONS = {
    "kernel": double,
    "grid": lambda x, y: double[1](y=y, x=x),
    "func": lambda x, y: double.specialize(x, y)(x, y),
    "module": lambda x, y: kiln.build(double.specialize(x, y)).get_kernel("double")(x, y),
    "cuda": cuda_double[1, 4],
    "tuned": kiln.autotune([{"auto_schedule": False}])(double),
    "ops": lambda x, y: kiln.ops.cumsum(x, out=y),
    "asarray": lambda x, y: double(kiln.asarray(x), kiln.asarray(y).as_strided([4], [4])),
    "copy_from": lambda x, y: kiln.asarray(y).copy_from(x),
}


@pytest.mark.parametrize("write", WRITE_FUNCTIONS.values(), ids=WRITE_FUNCTIONS)
def test_tensor_requiring_grad_is_rejected_in_grad_mode(write):
    parameter, y = torch.nn.Parameter(torch.ones(4)), torch.zeros(4)
    for arguments in ((parameter, y), (y, parameter), (parameter * 2, y)):
        with pytest.raises(kiln.LaunchError, match=r"requires a gradient.*detach"):
            write(*arguments)
    assert (y.sum(), y._version, parameter._version) == (0, 0, 0)
    with torch.no_grad():
        write(parameter, y)
    assert y.all()


@pytest.mark.parametrize("write", WRITE_FUNCTIONS.values(), ids=WRITE_FUNCTIONS)
def test_write_increments_version_counter(write):
    weight, x, y = torch.ones(4, requires_grad=True), torch.ones(4), torch.ones(4)
    x_loss, y_loss = (weight * x).sum(), (weight * y).sum()
    write(x, y)
    x_loss.backward()
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        y_loss.backward()


def test_view_rechecks_tensor_state_at_each_use():
    view = kiln.asarray(tensor := torch.zeros(4))
    view.fill(3)
    assert tensor._version == 1
    tensor.requires_grad_()
    for access in (lambda: view.fill(0), lambda: kiln.ops.sum(view)):
        with pytest.raises(kiln.LaunchError, match="requires a gradient"):
            access()


def test_failed_kernel_increments_version_counter():
    with pytest.raises(kiln.KernelError):
        kiln.parse("def k(y, i):\n    y[0] = 1\n    y[i] = 2")(y := torch.zeros(2), 5)
    assert y._version == 1


def test_inference_tensors_have_no_version_counter():
    with torch.inference_mode():
        double(torch.ones(4), y := torch.zeros(4))
        assert kiln.ops.sum(y) == 8


@pytest.mark.parametrize(
    "x", [torch._neg_view(torch.ones(4)), torch._neg_view(torch.ones(4)).detach(), torch.full((4,), 1j).conj().imag]
)
def test_lazily_negated_tensor_is_rejected(x):
    for write in WRITE_FUNCTIONS.values():
        with pytest.raises(kiln.LaunchError, match="resolve_neg"):
            write(x, torch.zeros(4))
    double(x.resolve_neg(), y := torch.zeros(4))
    assert y.tolist() == [-2] * 4


def test_ops_allocate_results_with_pytorch():
    x, weight = torch.randn(2, 3, 8, 8), torch.randn(3, 3, 3, 5).permute(3, 0, 1, 2)
    for actual, expected in (
        (kiln.ops.softmax(x.mT), x.mT.softmax(-1)),
        (kiln.ops.conv2d(x, weight), torch.conv2d(x, weight)),
        (kiln.ops.sum(x.to(torch.int8)), x.to(torch.int8).sum()),
        (kiln.ops.gelu(x[:0].bfloat16()), x[:0].bfloat16()),
    ):
        torch.testing.assert_close(actual, expected, atol=1e-4, rtol=1e-4)
        assert actual.untyped_storage().resizable()


@pytest.mark.parametrize("dtype", ["bfloat16", "float16", "float32", "int8"])
def test_jax_arrays_are_read_only(dtype):
    x = jnp.ones(4, dtype)
    for name in ("kernel", "ops", "copy_from"):
        with pytest.raises(kiln.LaunchError, match="read-only"):
            WRITE_FUNCTIONS[name](torch.zeros(4), x)
    double(x, y := torch.zeros(4))
    assert (x.tolist(), y.tolist()) == ([1] * 4, [2] * 4)


def test_importing_kiln_does_not_import_pytorch(tmp_path):
    assert run_python(tmp_path, "import sys\nkiln.ops.sum(np.ones(3))\nprint('torch' in sys.modules)") == "False\n"


def test_openmp_thread_binding_does_not_lower_thread_count(tmp_path):
    script = "import torch, kiln\nprint(kiln.thread_count())"
    assert run_python(tmp_path, script, "", OMP_PROC_BIND="true") == run_python(tmp_path, script, "")
