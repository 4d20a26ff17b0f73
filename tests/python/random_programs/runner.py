"""Checks a range of seeds in worker processes, so that a crash or a hang loses one program only."""

import json
import multiprocessing
import queue
import re
import traceback
from collections import Counter, defaultdict
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace

from random_programs import comparison
from random_programs.comparison import Configuration, Outcome, Result
from random_programs.generator import generate_program
from random_programs.ir_coverage import measure_coverage
from random_programs.shrinker import shrink_text


@dataclass(frozen=True)
class Options:
    """Timeouts are in seconds. A `shrink_timeout` or a `coverage_interval` of 0 turns that step off."""

    device: str
    process_count: int = 1
    timeout: float = 120
    shrink_timeout: float = 60
    coverage_interval: int = 25


def serve_requests(connection):
    connection.send("ready")
    while True:
        function, arguments = connection.recv()
        try:
            connection.send(function(*arguments))
        except Exception as error:
            connection.send(Result(Outcome.INTERNAL_ERROR, type(error).__name__, traceback.format_exc()))


class Worker:
    """A child process, which is replaced after a crash or a timeout."""

    def __init__(self, timeout):
        self.timeout, self.process, self.connection = timeout, None, None

    def start(self):
        context = multiprocessing.get_context("spawn")
        self.connection, child_connection = context.Pipe()
        self.process = context.Process(target=serve_requests, args=(child_connection,), daemon=True)
        self.process.start()
        child_connection.close()
        self.connection.recv()

    def stop(self):
        if self.process:
            self.process.kill()
            self.process.join()
            self.connection.close()
            self.process = None

    def call(self, function, *arguments):
        """Returns the function's value, or a `Result` if it raises, crashes or times out."""
        if not self.process:
            self.start()
        try:
            self.connection.send((function, arguments))
            if self.connection.poll(self.timeout):
                return self.connection.recv()
            result = Result(Outcome.TIMEOUT, f"no result in {self.timeout} s")
        except (EOFError, ConnectionError):
            self.process.join()
            result = Result(Outcome.CRASH, f"exit code {self.process.exitcode}")
        self.stop()
        return result


def measure_program_coverage(program, device):
    return measure_coverage(comparison.specialize_program(program), comparison.get_device(device))


def get_failure_key(result):
    """Includes the wording of a rejection, since an invalid program may be rejected with the same kind of error."""
    message = result.detail.partition("error: ")[2].partition("\n")[0] * (result.outcome == Outcome.UNEXPECTED_ERROR)
    return result.outcome, result.reason, re.sub(r"`[^`]*`|\d+", "", message)


def shrink_failure(worker, program, configuration, failure, timeout):
    """Returns a smaller program with the same outcome and reason, the configuration that shows it, and its result."""
    cpython_error = comparison.find_cpython_error(program)

    def is_failing(text, configuration):
        candidate = replace(program, text=text)
        if comparison.find_cpython_error(candidate) is not cpython_error:
            return False
        result = worker.call(comparison.check_program, candidate, configuration)
        return get_failure_key(result) == get_failure_key(failure)

    # The interpreter is much faster, since it compiles nothing.
    if is_failing(program.text, Configuration("interpreter")):
        configuration = Configuration("interpreter")
    shrunk = replace(program, text=shrink_text(program.text, lambda text: is_failing(text, configuration), timeout))
    return shrunk, configuration, worker.call(comparison.check_program, shrunk, configuration)


def check_seed(worker, seed, options):
    """Returns the seed's record for the progress file."""
    program = generate_program(seed)
    for configuration in comparison.select_configurations(options.device, seed):
        result = worker.call(comparison.check_program, program, configuration)
        if result.outcome != Outcome.AGREE:
            break
    if configuration.is_reparsed and result.outcome == Outcome.EXPECTED_REJECTION:
        result = replace(result, outcome=Outcome.UNEXPECTED_ERROR)
    record = {"seed": seed, "device": options.device, "outcome": result.outcome, "reason": result.reason}
    if result.outcome.is_failure:
        header = f"seed {seed}: {result.outcome} ({result.reason}) on {configuration}"
        if options.shrink_timeout and result.outcome != Outcome.TIMEOUT:
            program, configuration, result = shrink_failure(
                worker, program, configuration, result, options.shrink_timeout
            )
            header += f"; shrunk on {configuration}"
        record["report"] = "\n".join([header, comparison.describe_arguments(program), result.detail, program.text])
    elif result.outcome == Outcome.AGREE and options.coverage_interval and seed % options.coverage_interval == 0:
        coverage = worker.call(measure_program_coverage, program, options.device)
        if isinstance(coverage, Result):
            report = f"seed {seed}: {coverage.outcome} in Func.stages\n{coverage.detail}\n{program.text}"
            return record | {"outcome": coverage.outcome, "reason": "Func.stages", "report": report}
        record["coverage"] = coverage
    return record


def read_progress(path, device):
    """Returns the last record of each seed. An interrupted run may have left an incomplete line."""
    lines = path.read_text().splitlines() if path.exists() else []
    records = []
    for line in lines:
        try:
            records.append(json.loads(line))
        except json.JSONDecodeError:
            continue
    return {record["seed"]: record for record in records if record["device"] == device}


def run_seeds(seeds, options, progress_path):
    """Returns the record of each seed. Failures in the progress file run again, and its other seeds are skipped."""
    records = read_progress(progress_path, options.device)
    pending_seeds = [seed for seed in seeds if seed not in records or Outcome(records[seed]["outcome"]).is_failure]
    workers, idle_workers = [Worker(options.timeout) for _ in range(options.process_count)], queue.SimpleQueue()
    for worker in workers:
        idle_workers.put(worker)

    def check_on_idle_worker(seed):
        worker = idle_workers.get()
        try:
            return check_seed(worker, seed, options)
        finally:
            idle_workers.put(worker)

    progress_path.parent.mkdir(parents=True, exist_ok=True)
    executor = ThreadPoolExecutor(options.process_count)
    try:
        with progress_path.open("a") as progress_file:
            for record in executor.map(check_on_idle_worker, pending_seeds):
                records[record["seed"]] = record
                # The leading newline ends any incomplete line.
                print("\n" + json.dumps(record), end="", file=progress_file, flush=True)
                if "report" in record:
                    print(record["report"], flush=True)
    finally:
        executor.shutdown(cancel_futures=True)
        for worker in workers:
            worker.stop()
    return [records[seed] for seed in seeds]


def format_summary(records):
    lines = [f"{len(records)} programs"]
    for outcome in Outcome:
        matches = [record for record in records if record["outcome"] == outcome]
        lines.append(f"{len(matches):7} {outcome}")
        for reason, count in Counter(record["reason"] for record in matches if record["reason"]).most_common():
            seeds = [record["seed"] for record in matches if record["reason"] == reason]
            lines.append(f"{count:11} {reason} (seeds {', '.join(map(str, seeds[:8]))}{', ...' * (count > 8)})")
    samples = [record["coverage"] for record in records if "coverage" in record]
    counts = defaultdict(Counter)
    for sample in samples:
        for category, flags in sample.items():
            counts[category].update({name: int(is_reached) for name, is_reached in flags.items()})
    for category, counter in counts.items():
        reached = ", ".join(f"{name} {count}" for name, count in counter.most_common() if count)
        lines.append(f"{category} reached by {len(samples)} sampled programs: {reached}")
        if unreached := [name for name, count in counter.items() if not count]:
            lines.append(f"{category} not reached: {', '.join(unreached)}")
    return "\n".join(lines)
