"""The `@kiln.autotune` decorator."""

import contextlib
import functools
import inspect
import sys
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping
from typing import TYPE_CHECKING, Any

from kiln import _core
from kiln._errors import CompileError, Error, LaunchError, ScheduleError
from kiln._source import find_closure_cell
from kiln._trials import measure_cost, take_snapshots
from kiln._tuning_results import Config, ResultFile, Trial, find_best_index

if TYPE_CHECKING:
    from concurrent.futures import Executor

JIT_OPTIONS = ("reuse_alloc", "auto_schedule", "num_warps")
MAX_CACHED_KEYS = 4096
MAX_CACHED_FUNCS = 256


def _collect_kernel_source(kernel: _core.Kernel, visited: set[int]) -> bytes:
    """Returns the source of `kernel` and of the jit functions that it references, transitively."""
    visited.add(id(kernel))
    text = _core.get_source_text(kernel)
    if function := getattr(kernel, "__wrapped__", None):
        for name in sorted({*function.__code__.co_names, *function.__code__.co_freevars}):
            with contextlib.suppress(ValueError):
                cell = find_closure_cell(function, name)
                value = cell.cell_contents if cell else function.__globals__.get(name)
                if isinstance(value, _core.Kernel) and id(value) not in visited:
                    text += _collect_kernel_source(value, visited)
    return text


def _get_schedule_source(schedule: Callable[..., Any] | None) -> bytes:
    if isinstance(schedule, functools.partial):
        return _get_schedule_source(schedule.func) + repr((schedule.args, schedule.keywords)).encode()
    try:
        return inspect.getsource(schedule).encode() if schedule else b""
    except (OSError, TypeError):
        return getattr(schedule, "__qualname__", type(schedule).__qualname__).encode()


def _evaluate_grid(grid: Any, arguments: dict[str, Any]) -> Any:
    value = grid(arguments) if callable(grid) else grid
    return tuple(item(arguments) if callable(item) else item for item in value) if isinstance(value, tuple) else value


@contextlib.contextmanager
def _show_progress(name: str, total: int) -> Iterator[Callable[[int], None]]:
    def draw_line(text: str) -> None:
        if sys.stderr and sys.stderr.isatty():
            print(f"\r\x1b[K{text}", end="", file=sys.stderr, flush=True)

    try:
        yield lambda completed: draw_line(f"Tuning {name} [{'#' * (24 * completed // total):24}] {completed}/{total}")
    finally:
        draw_line("")


class TunedKernel:
    """A kernel that launches its fastest configuration. `kiln.autotune` returns one.

    Attributes:
        kernel: The kernel that is tuned.
        configs: The candidate configurations.
        trials: One `Trial` per configuration, for the key of the most recent launch.
    """

    __qualname__: str

    def __init__(
        self,
        kernel: _core.Kernel,
        configs: Iterable[Config],
        key: Callable[..., Hashable] | None,
        schedule: Callable[..., Any] | None,
        executor: "Executor | None",
    ) -> None:
        if not isinstance(kernel, _core.Kernel):
            raise CompileError(f"`kiln.autotune` must decorate a `@kiln.jit` kernel, but got {kernel!r}", "wrong-type")
        self.configs = list(configs)
        if not self.configs or not all(isinstance(config, Mapping) for config in self.configs):
            raise CompileError("`configs` must be a list of at least one dict", "wrong-type")
        if key is not None and not callable(key):
            raise CompileError(f"`key` must be a function of the launch arguments, but got {key!r}", "wrong-type")
        self.kernel, self.key, self.schedule, self.executor = kernel, key, schedule, executor
        self.trials: list[Trial] = []
        self._results: dict[Hashable, tuple[int, list[Trial]]] = {}
        self._configure_cached = functools.lru_cache(MAX_CACHED_FUNCS)(self._configure_func)
        functools.update_wrapper(self, kernel, updated=())

    @property
    def best_config(self) -> Config | None:
        """The configuration that the most recent launch used, or None before the first launch."""
        return self.configs[find_best_index(self.trials)] if self.trials else None

    def __reduce__(self) -> str:
        return self.__qualname__

    def __call__(self, /, *arguments: Any, **keywords: Any) -> None:
        """Launches one block with the fastest configuration, after tuning if the key is new.

        Args:
            *arguments: The kernel's arguments, excluding the tuned ones.
            **keywords: The kernel's keyword arguments, excluding the tuned ones.
        """
        self._launch(None, *arguments, **keywords)

    def __getitem__(self, grid: Any) -> Callable[..., None]:
        """Returns a function that launches the fastest configuration on a grid.

        Args:
            grid: A grid, as for `Kernel`. If it is a function, its dict also contains the configuration's values.
        """
        return functools.partial(self._launch, grid)

    @functools.cached_property
    def _constants(self) -> list[dict[str, Any]]:
        """For each configuration, the entries that are parameters of the kernel."""
        names = _core.get_parameter_names(self.kernel)
        for name in {name for config in self.configs for name in config} - {*names, *JIT_OPTIONS}:
            if self.schedule is None:
                message = f"`{name}` is not a parameter of `{self.kernel.name}` or an option of `kiln.jit`"
                raise CompileError(f"{message}, and no `schedule` function was passed to receive it", "wrong-arguments")
        return [{name: value for name, value in config.items() if name in names} for config in self.configs]

    @functools.cached_property
    def _tuned_names(self) -> set[str]:
        return {name for constants in self._constants for name in constants}

    @functools.cached_property
    def _untuned_parameters(self) -> tuple[int, list[str]]:
        """The index of the first tuned parameter, and the names of the untuned parameters after it."""
        names = _core.get_parameter_names(self.kernel)
        first_tuned = min(map(names.index, self._tuned_names), default=len(names))
        return first_tuned, [name for name in names[first_tuned:] if name not in self._tuned_names]

    def _launch(self, grid: Any, /, *arguments: Any, **keywords: Any) -> None:
        user_key = self.key and repr(self.key(*arguments, **keywords))
        first_tuned, trailing_names = self._untuned_parameters
        trailing_count = len(arguments) - first_tuned
        if 0 < trailing_count <= len(trailing_names) and not keywords.keys() & trailing_names[:trailing_count]:
            keywords = dict(zip(trailing_names, arguments[first_tuned:], strict=False)) | keywords
            arguments = arguments[:first_tuned]
        for name in keywords:
            if name in self._tuned_names:
                raise LaunchError(f"`{name}` is tuned, so it cannot be passed as an argument", "wrong-arguments")
        _, device, default_key = _core.describe_call(self.kernel, arguments, keywords | self._constants[0])
        key = (_core.describe_device(device), user_key or default_key)
        if key not in self._results and (saved := self._get_result_file(key).read()):
            self._cache_result(key, saved)
        if result := self._results.get(key):
            # A value that is not part of the key, such as a global, may have invalidated the result. These errors
            # are raised before the kernel runs, so it is safe to tune again.
            with contextlib.suppress(CompileError, ScheduleError, LaunchError):
                return self._launch_best(result, grid, arguments, keywords)
        trials = self._tune_configs(grid, arguments, keywords, device)
        self._get_result_file(key).write(trials)
        return self._launch_best(self._cache_result(key, trials), grid, arguments, keywords)

    def _get_result_file(self, key: tuple[str, str]) -> ResultFile:
        source = _collect_kernel_source(self.kernel, set()) + _get_schedule_source(self.schedule)
        return ResultFile(self.kernel.name, source, self.configs, *key)

    def _cache_result(self, key: tuple[str, str], trials: list[Trial]) -> tuple[int, list[Trial]]:
        if len(self._results) == MAX_CACHED_KEYS:
            self._results.clear()
        result = self._results[key] = find_best_index(trials), trials
        return result

    def _launch_best(
        self, result: tuple[int, list[Trial]], grid: Any, arguments: tuple[Any, ...], keywords: dict[str, Any]
    ) -> None:
        best_index, self.trials = result
        callee: _core.Callee = self.kernel
        if self.schedule or len(self._constants[best_index]) < len(self.configs[best_index]):
            callee, grid, _ = self._prepare_launch(best_index, grid, arguments, keywords)
        (callee if grid is None else callee[grid])(*arguments, **keywords, **self._constants[best_index])

    def _prepare_launch(
        self, config_index: int, grid: Any, arguments: tuple[Any, ...], keywords: dict[str, Any]
    ) -> tuple[_core.Func, Any, dict[str, Any]]:
        """Returns the function, the grid and the named arguments that configuration `config_index` launches with."""
        keywords = keywords | self._constants[config_index]
        func = self._configure_cached(self.kernel.specialize(*arguments, **keywords), config_index)
        named_arguments = _core.describe_call(self.kernel, arguments, keywords)[0]
        return func, _evaluate_grid(grid, {**self.configs[config_index], **named_arguments}), named_arguments

    def _configure_func(self, func: _core.Func, config_index: int) -> _core.Func:
        config = self.configs[config_index]
        options = [None if name in self._constants[config_index] else config.get(name) for name in JIT_OPTIONS]
        if not all(isinstance(option, int | None) and abs(option or 0) < 1 << 31 for option in options):
            raise CompileError(
                f"the options of `kiln.jit` must be small integers or bools, but got {config}", "wrong-type"
            )
        if any(option is not None for option in options):
            func = _core.replace_options(func, *options)
        if self.schedule is None:
            return func
        schedule_parameters = inspect.signature(self.schedule).parameters
        has_var_keyword = any(parameter.kind == parameter.VAR_KEYWORD for parameter in schedule_parameters.values())
        unused = {*self._constants[config_index], *JIT_OPTIONS} - schedule_parameters.keys()
        schedule = _core.Schedule(func)
        self.schedule(
            schedule, **{name: value for name, value in config.items() if has_var_keyword or name not in unused}
        )
        return schedule.func()

    def _tune_configs(
        self, grid: Any, arguments: tuple[Any, ...], keywords: dict[str, Any], device: _core.Device
    ) -> list[Trial]:
        outcomes: dict[int, float | Error] = {}
        jobs = {}
        for config_index in range(len(self.configs)):
            try:
                func, trial_grid, named_arguments = self._prepare_launch(config_index, grid, arguments, keywords)
                jobs[config_index] = (func, trial_grid, take_snapshots(func, named_arguments), device)
            except Error as error:
                outcomes[config_index] = error
        with _show_progress(self.kernel.name, len(self.configs)) as report_progress:
            report_progress(len(outcomes))
            for config_index, outcome in self._run_trials(jobs):
                outcomes[config_index] = outcome
                report_progress(len(outcomes))
        errors = {index: outcome for index, outcome in sorted(outcomes.items()) if isinstance(outcome, Error)}
        if len(errors) == len(outcomes):
            if len({*map(str, errors.values())}) == 1:
                raise errors[0]
            reasons = "".join(f"\n\nWith {self.configs[index]}:\n{error}" for index, error in errors.items())
            raise type(errors[0])(f"no configuration of `{self.kernel.name}` can run{reasons}", "no-configuration")
        return [
            Trial(self.configs[config_index], None, str(outcome))
            if isinstance(outcome, Error)
            else Trial(self.configs[config_index], outcome)
            for config_index, outcome in sorted(outcomes.items())
        ]

    def _run_trials(self, jobs: Mapping[int, Any]) -> Iterator[tuple[int, float | Error]]:
        if self.executor is None:
            yield from ((config_index, measure_cost(*job)) for config_index, job in jobs.items())
            return
        from concurrent.futures import as_completed

        futures = {self.executor.submit(measure_cost, *job): config_index for config_index, job in jobs.items()}
        try:
            yield from ((futures[future], future.result()) for future in as_completed(futures))
        finally:
            for future in futures:
                future.cancel()


def autotune(
    configs: Iterable[Config],
    key: Callable[..., Hashable] | None = None,
    schedule: Callable[..., Any] | None = None,
    executor: "Executor | None" = None,
) -> Callable[[_core.Kernel], TunedKernel]:
    """Returns a decorator, to be placed above `@kiln.jit`, that selects a kernel's fastest configuration.

    The first launch with each key measures every configuration and saves the results on disk. Later launches with
    that key use the fastest configuration.

    Args:
        configs: The candidate configurations. Each is a dict of `ConstExpr` arguments, options of `kiln.jit`, and
            keyword arguments for `schedule`.
        key: A function of the launch arguments whose result identifies the launches that are tuned together. The
            default key consists of the arguments' shapes, dtypes and compile-time values.
        schedule: A function `schedule(s, **config)` that applies primitives to the `Schedule` `s`. It does not have
            to accept the `ConstExpr` arguments and the options.
        executor: The executor that runs the trials. By default they run in the calling thread.

    Examples:
        ```python
        @kiln.autotune([{"width": 64}, {"width": 256}])
        @kiln.jit
        def double(x, y, width: kiln.ConstExpr):
            for start in range(0, len(x), width):
                kiln.copy_out(kiln.copy_in(x, [start], [width]) * 2, y, [start])


        double(np.ones(1000), np.empty(1000))
        print(double.best_config)
        ```
    """
    if callable(configs):
        raise CompileError("`kiln.autotune` needs configurations, as in `@kiln.autotune([{...}, {...}])`", "wrong-type")
    return lambda kernel: TunedKernel(kernel, configs, key, schedule, executor)
