"""`kiln cc` builds whole CUDA programs."""

import os
import subprocess
import sysconfig
from pathlib import Path

import pytest
from helpers import requires_host, run_command
from manual import run_page

pytestmark = requires_host


@pytest.fixture(scope="module", autouse=True)
def cuda_headers():
    """A checkout's `kiln` command is outside the Python environment that has NVIDIA's packages."""
    toolkit = Path(sysconfig.get_path("purelib")) / "nvidia" / "cu13"
    with pytest.MonkeyPatch.context() as patch:
        if toolkit.exists():
            patch.setenv("KILN_CUDA_PATH", str(toolkit))
        yield


def run_program(*command, **environment):
    return subprocess.run(
        command, env=os.environ | environment, capture_output=True, text=True, timeout=60, check=False
    )


def test_manual_example(tmp_path):
    run_page("docs/programs.md", tmp_path, "sh")


def test_program_of_several_files_uses_the_runtime_api(tmp_path):
    directory = tmp_path / "a directory; with $pecial, characters"
    directory.mkdir()
    (directory / "shift.cu").write_text("__device__ float shift(float x) { return x + OFFSET; }")
    (directory / "count.c").write_text(
        "#include <cuda_runtime.h>\nint get_device_count(void) { int new; cudaGetDeviceCount(&new); return new; }"
    )
    options = ["-gencode", "arch=compute_90a,code=sm_90a", "--use_fast_math", "-Xptxas=-v", "-std=c++17"]
    run_command("cc", "-dc", "shift.cu", "-DOFFSET=100", *options, cwd=directory)
    main = Path(__file__).parent / "programs" / "runtime_api.cu"
    run_command("cc", main, "shift.o", directory / "count.c", "-O0", "-lcublas", "-lm", *options, cwd=directory)
    for check in "01":
        result = run_program(directory / "a.out", KILN_CHECK=check)
        assert (result.returncode, result.stdout) == (0, "passed\n"), result.stderr


FAULTS = """
__global__ void store(int* x, int index) { assert(index >= 0); x[index] = 1; }
__global__ void store_indirectly(int** x) { **x = 1; }
int main(int, char** argv) {
  int *x, **pointer, host_value;
  cudaMalloc(&x, 8 * sizeof(int));
  cudaMallocManaged(&pointer, sizeof(x));
  *pointer = x;
  switch (argv[1][0]) {
    case 'a': store<<<1, 1>>>(x, -1); break;
    case 'b': store<<<1, 1>>>(x, 8); break;
    case 'h': store<<<1, 1>>>(&host_value, 0); break;
    case 'f': cudaFree(x); store_indirectly<<<1, 1>>>(pointer); break;
    case 'l': x = nullptr; break;
  }
  cudaFree(x), cudaFree(pointer);
  puts(cudaGetErrorName(cudaDeviceSynchronize()));
}"""


@pytest.fixture(scope="module")
def faulty_program(tmp_path_factory):
    directory = tmp_path_factory.mktemp("faults")
    (directory / "faults.cu").write_text(FAULTS)
    run_command("cc", "faults.cu", "-o", "faults", cwd=directory)
    return directory / "faults"


def test_checker_knows_the_allocations(faulty_program):
    for fault, code, message in [
        ("assertion", "cudaErrorAssert", "faults.cu:2:"),
        ("bounds", "cudaErrorIllegalAddress", "writes `x[8]`, out of bounds"),
        ("host", "cudaErrorIllegalAddress", "outside all of the kernel's arrays"),
        ("freed", "cudaErrorIllegalAddress", "which has been freed [use-after-free]"),
        ("leak", "cudaSuccess", "allocation 1 of 32 bytes [memory-leak]"),
    ]:
        result = run_program(faulty_program, fault, KILN_CHECK="1")
        assert (result.returncode, result.stdout.strip()) == (1, code)
        assert message in result.stderr
    assert run_program(faulty_program, "none", KILN_CHECK="1").returncode == 0
    assert run_program(faulty_program, "assertion").stdout == "cudaErrorAssert\n"


@pytest.mark.parametrize(
    ("text", "options", "exit_code", "message"),
    [
        ("int main() { cudaGraph_t g; cudaGraphCreate(&g, 0); }", [], 3, "cudaGraphCreate"),
        ("int main() {\n  misspelt(); }", [], 3, "main.cu:2:3: error"),
        ("", ["--bogus"], 2, "no option `--bogus`"),
        ("", ["-o", "main.cu"], 2, "overwrite the input"),
        ("", ["-o"], 2, "needs a value"),
    ],
)
def test_errors(tmp_path, text, options, exit_code, message):
    (tmp_path / "main.cu").write_text(text)
    assert message in run_command("cc", "main.cu", *options, exit_code=exit_code, cwd=tmp_path)
    assert [path.name for path in tmp_path.iterdir()] == ["main.cu"]
