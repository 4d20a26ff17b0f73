"""Compares Kiln with CPython on the random programs of a range of seeds. Exits with 1 if any fails."""

import argparse
import os
import sys
import tempfile
from pathlib import Path

from random_programs.comparison import Outcome
from random_programs.runner import Options, format_summary, run_seeds


def parse_arguments():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.ArgumentDefaultsHelpFormatter)
    add = parser.add_argument
    add("device", choices=["cpu", "cuda-sim", "npu-sim", "interpreter"])
    add("first_seed", type=int)
    add("end_seed", type=int, help="exclusive")
    add("--progress", type=Path, help="a file to resume from; delete it when the compiler or the generator changes")
    add("-j", "--process-count", type=int, default=os.cpu_count(), help="worker processes")
    add("--timeout", type=float, default=Options.timeout, help="seconds for one program")
    add("--shrink-timeout", type=float, default=Options.shrink_timeout, help="seconds for one failure; 0 for none")
    add("--coverage-interval", type=int, default=Options.coverage_interval, help="seeds per sample; 0 for none")
    return vars(parser.parse_args())


def main():
    arguments = parse_arguments()
    seeds = range(arguments.pop("first_seed"), arguments.pop("end_seed"))
    # No program is compiled twice, so these would only evict useful entries from the disk cache.
    os.environ.setdefault("KILN_CACHE_MB", "0")
    with tempfile.TemporaryDirectory() as directory:
        progress_path = arguments.pop("progress") or Path(directory, "progress.jsonl")
        records = run_seeds(seeds, Options(**arguments), progress_path)
    print(format_summary(records))
    return any(Outcome(record["outcome"]).is_failure for record in records)


if __name__ == "__main__":
    sys.exit(main())
