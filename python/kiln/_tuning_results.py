"""Reads and writes autotuning results. docs/tuning.md describes the file format."""

import contextlib
import hashlib
import json
import os
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from kiln import _core
from kiln._errors import LaunchError

FORMAT_VERSION = 1
READ_ERRORS = (OSError, ValueError, LookupError, TypeError, RecursionError)
Config = Mapping[str, Any]


@dataclass(frozen=True)
class Trial:
    """The result of measuring one configuration.

    Attributes:
        config: The configuration.
        cost: The time per launch in seconds, or the modelled cycle count on a simulated accelerator. It is None if
            the configuration was skipped.
        reason: The error message of a skipped configuration, and otherwise None.
    """

    config: Config
    cost: float | None
    reason: str | None = None


def find_best_index(trials: Sequence[Trial]) -> int:
    return min((trial.cost, index) for index, trial in enumerate(trials) if trial.cost is not None)[1]


def _format_config(config: Config) -> str:
    return ", ".join(f"{name}={value!r}" for name, value in sorted(config.items()))


class ResultFile:
    """The saved trials for one combination of kernel source, configurations, device and key."""

    def __init__(self, name: str, source: bytes, configs: Sequence[Config], device: str, key: str) -> None:
        self.configs = configs
        self.header = {"format": FORMAT_VERSION, "kernel": name, "device": device, "key": key}
        identity = json.dumps([device, key, *map(_format_config, configs)]).encode() + source
        cache_directory = _core.get_cache_directory()
        directory = os.environ.get("KILN_TUNING_DIR") or (cache_directory and cache_directory / "tuning")
        file_name = f"{name[:50]}-{hashlib.sha256(identity).hexdigest()[:24]}.json"
        self.path = Path(directory, file_name) if directory else None

    def _load_json(self) -> Any:
        return json.loads(self.path.read_bytes()) if self.path else None

    def read(self) -> list[Trial] | None:
        """Returns the saved trials, or None if the file is missing, corrupt or in another format."""
        try:
            saved = self._load_json()
            if saved["format"] != FORMAT_VERSION:
                return None
            trials = [
                Trial(config, None if entry["cost"] is None else float(entry["cost"]), entry["reason"])
                for config, entry in zip(self.configs, saved["trials"], strict=True)
            ]
            find_best_index(trials)
        except READ_ERRORS:
            return None
        return trials

    def write(self, trials: Sequence[Trial]) -> None:
        if self.path is None:
            return
        with contextlib.suppress(*READ_ERRORS):
            # Keep a file that a later release wrote in a newer format.
            if self._load_json()["format"] > FORMAT_VERSION:
                return
        entries = [
            {"config": _format_config(trial.config), "cost": trial.cost, "reason": trial.reason} for trial in trials
        ]
        try:
            self.path.parent.mkdir(parents=True, exist_ok=True)
            _core.write_file(self.path, json.dumps(self.header | {"trials": entries}, indent=2) + "\n")
        except (OSError, LaunchError) as error:
            warnings.warn(
                f"cannot save the tuning results, so they are kept only for this process: {error}", stacklevel=2
            )
