"""`compare_models`: one module against another that should be the same function."""

from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import nn

from rnnbench.cases.arrays import Arrays
from rnnbench.errors import UsageError, one_line
from rnnbench.judge.check import CALLS
from rnnbench.judge.check_model import hold_narrow, is_noisy, labelled, run_wide
from rnnbench.judge.discrepancy import Results
from rnnbench.judge.model_floor import misbehaviour, non_finite
from rnnbench.judge.model_modes import Widened
from rnnbench.judge.model_run import BadLossError, Model, ModelLoss
from rnnbench.judge.report import Report
from rnnbench.judge.running.calling import WrongReturnError, to_array
from rnnbench.judge.running.failures import failure_report
from rnnbench.judge.running.isolation import isolated
from rnnbench.judge.running.placing import with_backward, with_inputs_moved


def compare_models(
    reference: nn.Module, candidate: nn.Module, *inputs: Any, loss: ModelLoss | None = None
) -> Report:
    """Hold `candidate`, in its own dtype and on its own device, against `reference` in float64.

    Parameters pair up by name, else by order, and must hold the same values.
    """
    ours, theirs = (_fitted(Model(module, inputs, loss)) for module in (reference, candidate))
    pairs = _pairs(reference, candidate)
    if (void := _void(reference, candidate, pairs)) is not None:
        return labelled(void, theirs)
    pairs |= {name: name for name in theirs.leaves if name not in pairs}
    try:
        with isolated(theirs.device), isolated(ours.device):
            report = _compare(ours, theirs, pairs)
    except BadLossError:
        raise
    except Exception as error:
        report = failure_report(error)
    return labelled(report, theirs)


def _fitted(model: Model) -> Model:
    return with_backward(
        replace(with_inputs_moved(model, model.device, model.dtype), all_inputs=True)
    )


def _pairs(reference: nn.Module, candidate: nn.Module) -> dict[str, str]:
    """The reference's name for each of the candidate's parameters."""
    ours, theirs = dict(reference.named_parameters()), dict(candidate.named_parameters())
    if len(ours) != len(theirs):
        raise UsageError(
            f"the reference has {len(ours)} parameters ({', '.join(ours)}) and the candidate has "
            f"{len(theirs)} ({', '.join(theirs)}); they must pair up by name or by order"
        )
    spare = (name for name in ours if name not in theirs)
    pairs = {name: name if name in ours else next(spare) for name in theirs}
    for name, twin in pairs.items():
        if theirs[name].shape != ours[twin].shape:
            raise UsageError(
                f"the candidate's {name} has shape {tuple(theirs[name].shape)} and the reference's "
                f"{twin} has {tuple(ours[twin].shape)}; give both the same layout and order"
            )
    return pairs


def _void(reference: nn.Module, candidate: nn.Module, pairs: dict[str, str]) -> Report | None:
    ours = dict(reference.named_parameters())
    places = {parameter.data_ptr() for parameter in ours.values() if parameter.numel()}
    shared = [name for name, p in candidate.named_parameters() if p.data_ptr() in places]
    if shared or reference is candidate:
        reason = f"Both models hold the same tensors, so nothing is compared: {', '.join(shared)}."
        return Report("inconclusive", "shared-parameters", reason)
    twins: Any = {name: (p, ours[pairs[name]]) for name, p in candidate.named_parameters()}
    buffers = dict(reference.named_buffers())
    for name, buffer in candidate.named_buffers():
        if name in buffers and buffer.is_floating_point() and buffer.shape == buffers[name].shape:
            twins[name] = buffer, buffers[name]
    if unlike := [name for name, pair in twins.items() if not _same_values(*pair)]:
        reason = f"The two models hold different values in {', '.join(unlike)}."
        return Report("inconclusive", "different-weights", reason)
    if reference.training != candidate.training:
        reason = "One model is in training mode and the other is not. Put both in the same mode."
        return Report("inconclusive", reason=reason)
    return None


def _same_values(a: torch.Tensor, b: torch.Tensor) -> bool:
    narrow = max(a.dtype, b.dtype, key=lambda kind: torch.finfo(kind).eps)
    first, second = (np.asarray(to_array(tensor.to(narrow))) for tensor in (a, b))
    return np.array_equal(first, second, equal_nan=True)


def _compare(ours: Model, theirs: Model, pairs: dict[str, str]) -> Report:
    point = theirs.point()

    def translated(moved: Arrays) -> Arrays:
        return {pairs[name]: value for name, value in moved.items()}

    def renamed(results: Results) -> Results:
        outputs = {name: value for name, value in results.items() if not name.startswith("grad_")}
        wanted = {f"grad_{name}": f"grad_{twin}" for name, twin in pairs.items()}
        return outputs | {name: results[twin] for name, twin in wanted.items() if twin in results}

    try:
        noisy = is_noisy(ours, translated(point))
        ours, theirs = replace(ours, same_noise=noisy), replace(theirs, same_noise=noisy)
        exact = renamed(run_wide(ours, translated(point)).results)
        ours.run(translated(point), torch.float64, False, watch := Widened())
    except BadLossError:
        raise
    except Exception as error:
        reason = f"The reference can't run in float64 ({one_line(error)}). Write it in plain torch."
        return Report("inconclusive", reason=reason)
    if watch.narrowest.digits < theirs.format.digits or non_finite(exact):
        reason = "The reference is no exact answer: it casts to a narrower dtype, or is not finite."
        return Report("inconclusive", reason=reason)
    passes = [theirs.run(point) for _ in range(CALLS)]
    if (fault := misbehaviour(passes, theirs.format)) is not None:
        return fault
    own = passes[-1]
    if _output_shapes(own.results) != _output_shapes(exact):
        raise WrongReturnError(
            f"the candidate returned tensors of shapes {_output_shapes(own.results)}, and the "
            f"reference {_output_shapes(exact)}; return the same structure"
        )
    try:
        peer = renamed(ours.run(translated(point), theirs.dtype).results)
    except RuntimeError:  # the reference lacks that dtype here; the nudges alone set the floor
        peer = None
    own = replace(own, results=dict.fromkeys(exact) | own.results)  # frozen in the candidate only

    def solve(moved: Arrays) -> Results:
        return renamed(run_wide(ours, translated(moved)).results)

    return hold_narrow(theirs, own, solve, point, peer)


def _output_shapes(results: Results) -> list[tuple[int, ...]]:
    return [np.shape(value) for name, value in results.items() if not name.startswith("grad_")]  # type: ignore[arg-type]
