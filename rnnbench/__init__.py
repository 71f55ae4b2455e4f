"""Check the gradients of recurrent networks, and track their speed and numerical drift."""

from importlib import import_module
from typing import Any

# Each name is imported on first use: torch and pandas are slow to load, and an environment that
# only measures or only reads results may have just one of them.
_HOMES = {
    "Case": "cases.case",
    "Report": "judge.report",
    "check": "judge.check",
    "check_model": "judge.check_model",
    "compare_models": "judge.compare_models",
    "track": "measure.tracking",
    "load_results": "history.load",
    "Step": "history.steps",
    "find_steps": "history.steps",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'rnnbench' has no attribute {name!r}")
    return getattr(import_module(f"rnnbench.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
