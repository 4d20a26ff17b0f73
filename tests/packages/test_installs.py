"""Tests the outputs of `make wheel` and `cmake --install` from a directory outside the checkout."""

import os
import shutil
import subprocess
import tarfile

import pytest
from helpers import ROOT

JULIA = shutil.which("julia", path=f"{ROOT}/build/julia/bin:{os.environ['PATH']}")


def run_process(*command, **options):
    result = subprocess.run(command, capture_output=True, text=True, timeout=900, check=False, **options)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


@pytest.fixture(scope="module", autouse=True)
def work_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("work")
    shutil.copytree(ROOT / "examples", directory / "examples")
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(directory)
        patch.setenv("KILN_CACHE_DIR", str(directory / "cache"))
        patch.delenv("PYTHONPATH", raising=False)
        yield directory


@pytest.fixture(scope="module")
def wheel():
    (path,) = ROOT.glob("dist/*.whl")
    return path


@pytest.fixture(scope="module")
def package(work_directory, wheel):
    run_process(ROOT / "build" / "toolchain" / "bin" / "python", "-m", "venv", "env")
    run_process("env/bin/pip", "install", wheel)
    return next(work_directory.glob("env/lib/*/site-packages/kiln"))


@pytest.fixture(scope="module")
def prefix(work_directory):
    run_process("cmake", "--install", ROOT / "build" / "release", "--prefix", work_directory / "first")
    return (work_directory / "first").rename(work_directory / "moved")


def test_wheel_runs_without_compiler(work_directory, package):
    environment = os.environ | {"PATH": str(work_directory / "env" / "bin")}
    for example in ("softmax", "fractal"):
        assert run_process("python", f"examples/{example}.py", env=environment).count("correct") == 2
    assert "[0.5 0.5]" in run_process(
        "kiln", "run", "examples/kernels/softmax.py", "float32:1x2", "float32:1x2", env=environment
    )


def test_wheel_is_small_self_contained_and_hides_llvm(wheel, package):
    assert wheel.stat().st_size <= 50e6
    for path in (*package.glob("**/*.so"), package / "bin" / "kiln"):
        ldd_output = run_process("ldd", path)
        assert "not found" not in ldd_output
        external_libraries = [
            line.split()[0] for line in ldd_output.splitlines() if "=>" in line and str(package.parent) not in line
        ]
        assert {name.partition(".")[0] for name in external_libraries} <= {
            "libc",
            "libdl",
            "libm",
            "libpthread",
            "libgcc_s",
            "libstdc++",
            "libz",
        }
        symbols = run_process("nm", "--dynamic", "--defined-only", "--just-symbols", path).split()
        assert [
            symbol for symbol in symbols if "kiln" not in symbol and ("llvm" in symbol.lower() or "clang" in symbol)
        ] == []


def test_sdist_contains_all_sources(work_directory):
    with tarfile.open(next(ROOT.glob("dist/*.tar.gz"))) as archive:
        names = {name.partition("/")[2] for name in archive.getnames()}
    sources = [
        path
        for directory in ("cli", "cmake", "include", "src", "stdlib", "python/src")
        for path in (ROOT / directory).rglob("*.*")
    ]
    assert {str(path.relative_to(ROOT)) for path in sources if "__pycache__" not in path.parts} <= names
    assert not any(name.startswith(("build/", ".venv/")) or name.endswith(".so") for name in names)


@pytest.mark.parametrize(
    ("installation", "compilers"), [("prefix", ("gcc", "g++")), ("package", ("clang-22", "clang++-22"))]
)
def test_cmake_project_builds_and_runs(request, installation, compilers):
    options = [
        f"-DCMAKE_{language}_COMPILER={compiler}" for language, compiler in zip(("C", "CXX"), compilers, strict=True)
    ]
    run_process(
        "cmake",
        "-S",
        "examples/native",
        "-B",
        f"with_{installation}",
        "-GNinja",
        f"-DCMAKE_PREFIX_PATH={request.getfixturevalue(installation)}",
        *options,
    )
    run_process("cmake", "--build", f"with_{installation}")
    assert "0 tests failed out of 6" in run_process(
        "ctest", "--test-dir", f"with_{installation}", "--output-on-failure"
    )
    assert "libkiln.so" not in run_process("ldd", f"with_{installation}/prebuilt")


@pytest.mark.skipif(not JULIA, reason="needs Julia")
def test_julia_example_runs(work_directory, prefix):
    environment = os.environ | {"JULIA_DEPOT_PATH": f"{work_directory}/depot:"}
    assert "correct" in run_process(JULIA, "examples/julia/softmax.jl", prefix / "lib" / "libkiln.so", env=environment)
