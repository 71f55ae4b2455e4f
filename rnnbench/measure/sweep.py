"""Checks a command-line target on a small set of cases that provoke faults, and times it."""

from dataclasses import replace
from typing import Any

import torch
from torch import nn

from rnnbench.cases.arrays import require_room
from rnnbench.cases.case import SIZES, Case
from rnnbench.errors import UsageError
from rnnbench.judge.check import check
from rnnbench.judge.report import Report
from rnnbench.judge.running.binding import name_of
from rnnbench.judge.running.calling import Subject
from rnnbench.judge.running.failures import failure_report
from rnnbench.measure import timing
from rnnbench.measure.passes import layer_step
from rnnbench.measure.targets import instantiate
from rnnbench.recurrences.torch_cells import CELLS
from rnnbench.units import counted, readable
from rnnbench.verdicts import STATUS

_USUAL = {"seq_len": 12, "batch": 4, "input_size": 8, "hidden_size": 16}
_ROUNDS = 3


def cases_for(found: Any, cell: str, options: dict[str, Any], dtype: str) -> dict[Case, bool]:
    """One case where a size is given, and otherwise the sweep. An instance keeps its own sizes.

    Each comes with whether it is optional: one that a target may refuse.
    """
    usual: dict[str, Any] = _USUAL | {"hidden_size": max(16, 2 * options.get("proj_size", 0))}
    fixed: dict[str, Any] = _sizes_of(found, cell) if isinstance(found, nn.Module) else {}
    first = Case(cell, **usual | fixed | options)
    require_room(first)
    if options.keys() & set(SIZES):
        return {first: False}
    odd = {"seq_len": 7, "batch": 3, "input_size": 5, "hidden_size": first.hidden_size - 3}
    wide = {"seq_len": 3, "batch": 70, "input_size": 70, "hidden_size": first.hidden_size + 120}
    required: list[dict[str, Any]] = [
        {},
        {"seq_len": 1},
        {"batch": 1},
        odd | fixed,
        {"seq_len": 100 if first.has_random_dropout else 300},
        {"contiguous": False},
        {"no_grad": ("x", *first.state_names)},
        {"no_grad": tuple(first.weight_shapes())},
    ]
    # Trained networks saturate. At the larger scale, exp overflows in float32.
    scales = (8.0,) if dtype == "float16" else (8.0, 30.0, 300.0)
    optional: list[dict[str, Any]] = [
        *({"input_scale": scale} for scale in scales),
        {"zero_steps": True},
        {"initial_state": False},
        {"lengths": (7, first.seq_len, 1, 4)},
        wide | fixed,
        *[{"seq_len": 1100, "batch": 2}] * (not first.has_random_dropout),
    ]
    cases: dict[Case, bool] = {}
    for change in [*required, *optional]:
        cases.setdefault(Case(cell, **usual | fixed | change | options), change in optional)
    return cases


def _sizes_of(module: nn.Module, cell: str) -> dict[str, int]:
    for part in module.modules():
        sizes = {name: getattr(part, name, None) for name in ("input_size", "hidden_size")}
        if all(isinstance(size, int) for size in sizes.values()):
            return sizes  # type: ignore[return-value]
    for name, weight in module.named_parameters():
        if name.endswith(("weight_ih", "weight_ih_l0")) and weight.dim() == 2:
            return {
                "input_size": weight.shape[1],
                "hidden_size": len(weight) // len(CELLS[cell].gates),
            }
    return {}


def excused(report: Report) -> str:
    """Why an optional case counts as not checked, or ""."""
    case = report.case
    new_interface = case is not None and (case.lengths is not None or not case.initial_state)
    refused = ("unsupported", "inconclusive", *["error"] * new_interface)
    return report.reason if report.verdict in refused else ""


def check_target(found: Any, case: Case, device: str, dtype: str) -> Report:
    try:
        impl = instantiate(found, case)
    except UsageError:
        raise
    except (Exception, SystemExit) as error:
        return replace(
            failure_report(error), subject=name_of(found), case=case, dtype=dtype, device=device
        )
    return check(impl, case, device=device, dtype=dtype)


def speed_beside_fused(found: Any, report: Report) -> str:
    """The best wall time of a training step, over rounds taken in turns."""
    case, device = report.case, torch.device(report.device)
    if report.verdict in STATUS or case is None:
        return ""
    best = [float("inf")] * 2
    try:
        impls = [instantiate(found, case), "fused"]
        for _ in range(_ROUNDS):
            for index, impl in enumerate(impls):
                subject = Subject(impl, case, device, getattr(torch, report.dtype))
                with layer_step(subject, training=True) as train:
                    samples = timing.time_round(train, timing.synchroniser(device)).samples
                best[index] = min(best[index], *samples)
    except Exception as error:
        return f"Speed was not measured: {failure_report(error).reason}"
    own, fused = (readable(seconds, "seconds") for seconds in best)
    return (
        f"Training step: {own}, against {fused} for fused ({best[0] / best[1]:.2f}×)\n"
        f"  wall time with {counted(torch.get_num_threads(), 'thread')} on {case}"
    )
