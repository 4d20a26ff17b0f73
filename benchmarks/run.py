"""Prints the table of CPU speed-ups. The argument is a regular expression that selects rows by name."""

import os
import platform
import sys
from pathlib import Path

import kiln

# These give every runtime Kiln's thread count and, under AVX2, its vector width. Runtimes read them at import.
THREAD_COUNT_VARIABLES = [
    "OMP_NUM_THREADS",
    "MKL_NUM_THREADS",
    "NUMBA_NUM_THREADS",
    "HL_NUM_THREADS",
    "POCL_CPU_MAX_CU_COUNT",
]
AVX2_ENVIRONMENT = {
    "ATEN_CPU_CAPABILITY": "avx2",
    "MKL_ENABLE_INSTRUCTIONS": "AVX2",
    "ONEDNN_MAX_CPU_ISA": "AVX2",
    "XLA_FLAGS": "--xla_cpu_max_isa=AVX2",
    "NUMBA_CPU_NAME": "haswell",
    "NUMBA_CPU_FEATURES": "",
    "POCL_KERNELLIB_NAME": "avx2",
    "POCL_LLVM_CPU_NAME": "haswell",
    "HL_JIT_TARGET": "x86-64-linux-avx-avx2-f16c-fma-sse41",
}


def prepare_imports() -> None:
    os.environ |= dict.fromkeys(THREAD_COUNT_VARIABLES, str(kiln.thread_count()))
    os.environ |= AVX2_ENVIRONMENT if os.environ.get("KILN_CPU") == "x86-64-v3" else {}
    os.environ["PYTHONPATH"] = examples_directory = str(Path(__file__).parents[1] / "examples")
    os.environ["JAX_PLATFORMS"] = "cpu"
    sys.path.append(examples_directory)


def main() -> None:
    prepare_imports()
    import accelerators
    import language_model
    import latency
    import loops
    import matmuls
    import numpy as np
    import rows
    import threads
    from harness import print_table

    rng = np.random.default_rng()
    suites = rows, matmuls, loops, threads, accelerators, language_model, latency
    cases = [case for suite in suites for case in suite.generate_cases(rng)]
    print_table(f"{platform.machine()}, {kiln.thread_count()} threads, float32", cases, " ".join(sys.argv[1:]))


if __name__ == "__main__":
    main()
