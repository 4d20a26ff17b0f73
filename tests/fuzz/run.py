"""Runs each fuzzer on seeds derived from the project's kernels. Corpora and crashes go to the fuzzers' directory."""

import argparse
import ast
import json
import os
import re
import struct
import subprocess
import sys
import tempfile
import textwrap
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

ROOT = Path(__file__).parents[2]
sys.path += [str(ROOT / "examples"), str(ROOT / "tests" / "python")]

import numpy as np  # noqa: E402
import random_loops  # noqa: E402
import vta_workloads  # noqa: E402
from random_programs.generator import generate_program  # noqa: E402

import kiln  # noqa: E402

# LLVM's inline allocators poison memory that its uninstrumented libraries later allocate without unpoisoning.
SANITIZER_OPTIONS = {
    "ASAN_OPTIONS": "allow_user_poisoning=0:allocator_may_return_null=1:max_allocation_size_mb=1024",
    "UBSAN_OPTIONS": "print_stacktrace=1",
}
FUZZER_FLAGS = [
    "-max_len=6000",
    "-timeout=60",
    "-rss_limit_mb=4096",
    "-malloc_limit_mb=1000000",
    "-print_final_stats=1",
]


def generate_parser_seeds():
    for path in [*ROOT.glob("examples/**/*.py"), *ROOT.glob("stdlib/*.py"), *ROOT.glob("tests/python/*.py")]:
        text = path.read_text()
        for node in ast.walk(ast.parse(text)):
            if isinstance(node, ast.FunctionDef) and (path.parent.name == "stdlib" or node.decorator_list):
                function = textwrap.dedent(ast.get_source_segment(text, node, padded=True))
                if not node.name.startswith("test_"):
                    yield from (f"#{codes}\n{function}".encode() for codes in ("111n", "222t", "22tn", "22nn", "a1an"))
    yield from (b"#!\n" + path.read_bytes().partition(b"# expect")[0] for path in ROOT.glob("tests/golden/*.txt"))
    for seed in range(30):
        yield f"#bcbn\n{generate_program(seed, is_portable=True).text}".encode()
        yield f"#!\n{random_loops.LoopProgram(seed).text}".encode()


def generate_module_seeds():
    program = kiln.Program("__global__ void k(int* y) { *y = N; }", defines={"N": 1}).compile()
    func = kiln.parse("def f(x, y, n, t: kiln.ConstExpr): y[n] = x[t[0], 0]").specialize(np.eye(2), np.ones(2), 1, [1])
    with tempfile.TemporaryDirectory() as directory:
        for i, part in enumerate((program, func)):
            kiln.link(part).save(f"{directory}/{i}.kiln")
        for path in [*Path(directory).iterdir(), *ROOT.glob("tests/samples/*[m4].kiln")]:
            yield path.read_bytes()[:300]
            yield path.read_bytes().split(b"\n", 2)[2]


def generate_serve_seeds():
    def describe_array(first, shape, strides):
        view = {"dtype": "float32", "shape": shape, "strides": strides}
        return {"array": view, "offset": 0, "first": first, "read_only": False, "returned": first == 1}

    number = {"constant": {"number": {"dtype": "int64", "weak": True, "bits": 1}}}
    other_constants = [
        {"constant": {"list": [{"text": "a"}, {"dtype": "int8"}, {"symbol": "kiln"}, {"opaque": ["", "b"]}]}}
    ]
    grid = {"blocks": [1, 1, 1], "threads": None, "shared_bytes": 0}
    for last_argument in (number, *other_constants):
        arguments = [describe_array(0, [2, 2], [4, 8]), describe_array(1, [2], [-8]), last_argument]
        requests = [{"request": "launch", "grid": grid, "arguments": arguments}, "a" * 16, "b" * 8]
        requests += [{"request": kind, "picture": True} for kind in ("kernel", "stats", "clear_stats", "trace")]
        requests += [{"request": "load", "file": "", "device": {"name": "npu-sim", "check": False, "machine": None}}]
        requests += [{"request": "stats", "release": [1]}]
        module_requests = [
            request | {"module": 1, "name": "first"} if isinstance(request, dict) else request for request in requests
        ]
        yield from (
            json.dumps(part).encode() + b"\n" for part in (module_requests, module_requests[:3], module_requests[-2:])
        )
    yield struct.pack("<q", 3) + b"{}\n"


def generate_vta_seeds():
    for _, (func, inputs, expected, *_) in vta_workloads.generate_workloads(np.random.default_rng(0)):
        yield kiln.vta.record(func, *inputs, expected)[0][:1024]


def run_fuzzer(directory, name, minutes):
    corpus, log = directory / f"{name}-corpus", directory / f"{name}.log"
    corpus.mkdir(exist_ok=True)
    for index, seed in enumerate(globals()[f"generate_{name}_seeds"]()):
        (corpus / f"seed-{index}").write_bytes(seed)
    command = [
        directory / f"fuzz_{name}",
        corpus,
        f"-max_total_time={60 * minutes}",
        f"-artifact_prefix={directory}/{name}-",
    ]
    with log.open("w") as file:
        exit_code = subprocess.call([*command, *FUZZER_FLAGS], stderr=file, env=os.environ | SANITIZER_OPTIONS)
    print(f"{name}: {'found a failure' if exit_code else 'found no failure'}; see {log}", flush=True)
    return exit_code


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directory", type=Path)
    parser.add_argument("minutes", type=int)
    parser.add_argument("pattern", nargs="?", default="")
    options = parser.parse_args()
    names = [name for name in ("parser", "module", "serve", "vta") if re.search(options.pattern, name)]
    with ThreadPoolExecutor(kiln.thread_count()) as pool:
        sys.exit(any([*pool.map(lambda name: run_fuzzer(options.directory, name, options.minutes), names)]))
