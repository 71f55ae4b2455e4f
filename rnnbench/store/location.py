"""Where results live, and the asv configuration that says so."""

import json
from copy import deepcopy
from functools import lru_cache
from pathlib import Path
from typing import Any

import json5

from rnnbench.errors import UsageError

CONFIG_NAMES = ("asv.conf.json", "asv.conf.jsonc")
DEFAULT_RESULTS = ".asv/results"
_FOLDER_KEYS = {"results_dir", "env_dir", "benchmark_dir"}


def config_path(folder: Path) -> Path | None:
    return next((folder / name for name in CONFIG_NAMES if (folder / name).is_file()), None)


@lru_cache(4)
def _parsed(text: str) -> Any:
    """json5 is slow, and the dashboard asks for each command that it shows."""
    return json5.loads(text)


def read_config(folder: Path) -> dict[str, Any]:
    """The folder's asv configuration, which may hold comments. Empty where there is none."""
    if (path := config_path(folder)) is None:
        return {}
    try:
        config = deepcopy(_parsed(path.read_text(encoding="utf-8-sig")))
    except ValueError as error:
        raise UsageError(f"can't read {path.name}: {error}") from None
    if not isinstance(config, dict):
        raise UsageError(f"{path.name} must hold one JSON object")
    for key in _FOLDER_KEYS & config.keys():
        if not isinstance(config[key], str) or not config[key]:
            raise UsageError(
                f'{path.name}: "{key}" must be the path of a folder, got {json.dumps(config[key])}'
            )
    return config


def project_of(folder: Path) -> Path | None:
    """The nearest folder at or above it that has an asv configuration or is a repository's top."""
    above = (folder.resolve(), *folder.resolve().parents)
    return next(
        (folder for folder in above if config_path(folder) or (folder / ".git").exists()), None
    )


def results_folder(given: Path | None, project: Path = Path()) -> Path:
    if given is not None:
        return given
    config = read_config(project)
    return project / str(config.get("results_dir", "results") if config else DEFAULT_RESULTS)


def results_to_read(given: Path | None) -> Path:
    """From a folder that has none of its own, they are those of the project around it."""
    here, project = results_folder(given), project_of(Path())
    if here.exists() or project in (None, Path.cwd().resolve()):
        return here
    return results_folder(given, project or Path())
