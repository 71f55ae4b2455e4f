"""Check the gradients of recurrent networks, and track their speed and numerical drift."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from rnnbench.cases.case import Case as Case
    from rnnbench.frameworks.jax import from_jax as from_jax
    from rnnbench.frameworks.onnx import from_onnx as from_onnx
    from rnnbench.history.steps import Step as Step
    from rnnbench.history.steps import find_steps as find_steps
    from rnnbench.history.table.load import load_results as load_results
    from rnnbench.judge.check import check as check
    from rnnbench.judge.models import check_model as check_model
    from rnnbench.judge.models import compare_models as compare_models
    from rnnbench.judge.report import Report as Report
    from rnnbench.judge.subjects.triton.switch import interpret_triton as interpret_triton
    from rnnbench.measure.tracking import track as track
    from rnnbench.recurrences.built_in import built_in as built_in
    from rnnbench.recurrences.recurrence import Recurrence as Recurrence

# Each name is imported on first use: torch and pandas are slow to load, and an environment that
# only measures or only reads results may have just one of them.
_HOMES = {
    "Case": "cases.case",
    "Recurrence": "recurrences.recurrence",
    "built_in": "recurrences.built_in",
    "Report": "judge.report",
    "check": "judge.check",
    "check_model": "judge.models",
    "compare_models": "judge.models",
    "from_jax": "frameworks.jax",
    "from_onnx": "frameworks.onnx",
    "interpret_triton": "judge.subjects.triton.switch",
    "track": "measure.tracking",
    "load_results": "history.table.load",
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
