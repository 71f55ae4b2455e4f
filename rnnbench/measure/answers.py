"""Sketches what a series computed and what it was given, so that any two runs can be compared."""

import hashlib
import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import zip_longest

import numpy as np
import torch
from torch import nn

from rnnbench.cases.formats import FORMATS, Format, narrowest
from rnnbench.cases.gradient import tensor_of
from rnnbench.cases.workloads import fingerprint
from rnnbench.judge.discrepancy import Results, differing, finite, limit_for, or_zero
from rnnbench.judge.report import Report
from rnnbench.judge.subjects.caller import FLOAT32, FLOAT64, Run
from rnnbench.judge.subjects.inputs import Inputs
from rnnbench.judge.subjects.protocol import How
from rnnbench.judge.subjects.torch.failures import outcome_of
from rnnbench.judge.subjects.torch.isolation import isolated, replay
from rnnbench.judge.subjects.torch.tensors import to_array
from rnnbench.judge.sweep.sweep import Sweep
from rnnbench.store import sketches
from rnnbench.store.entries import Answer, Sketch
from rnnbench.verdicts import OF_PRECISION

_OF_RESULTS = 48  # numbers in a sketch. Its estimate is then within a factor of 1.5.
_OF_GIVEN = 6  # these only have to tell rounding from anything else
_DRAWN_ALIKE = 4  # roundings by which two machines' draws from one seed may differ
_LONGEST_REASON = 120
_NUDGES = 4  # times as far as one nudge moves it: that is a single draw of its rounding


def buffers_of(
    module: nn.Module | None, twin: Callable[[], nn.Module] | None, dtype: Format
) -> Sketch:
    """The tensors that it holds beside its parameters, before a call can add a cache.

    Those that a `twin` from other random numbers has too, such as a mask, are a part of its code.
    """
    held = _held(module) if module is not None else []
    if held and twin:
        with suppress(Exception), isolated(cpu := torch.device("cpu")):  # it may build only once
            replay(cpu)
            theirs = _held(twin())[: len(held)]
            held = [a for a, b in zip_longest(held, theirs) if not np.array_equal(a, b)]
    return _given(held, dtype)


def _held(module: nn.Module) -> list[np.ndarray]:
    held = (
        value for part in module.modules() for value in (*part.buffers(False), *vars(part).values())
    )
    tensors = (t for t in held if torch.is_tensor(t) and not isinstance(t, nn.Parameter))
    return [to_array(t) for t in tensors if t.is_floating_point() and not t.is_meta]


def answer_of(sweep: Sweep, report: Report, buffers: Sketch) -> Answer:
    try:
        with isolated(torch.device(report.device)), np.errstate(all="ignore"):
            return _answer(sweep, report) | {"buffers": buffers}
    except Exception as error:
        return {"lacking": outcome_of(error).reason}


def _answer(sweep: Sweep, report: Report) -> Answer:
    inputs = sweep.inputs(sweep.usual)
    how, run = _without_noise(sweep, inputs)
    weights = {name: array for name, array in inputs.arrays.items() if name not in inputs.slots}
    plain, is_alone = list(_plain(inputs.plain.values())), sweep.judged.is_alone
    outputs, gradients = _results(sweep, report, inputs, how, run, _OF_RESULTS)
    answer: Answer = {
        "has_reference": not is_alone,
        "evaluating": how.evaluating,
        "names": [fingerprint({"names": names}) for names in (list(weights), sorted(weights))],
        "weights": _given(list(weights.values()), inputs.precision),
        "inputs": _given(list(inputs.arguments.values()), inputs.precision, plain),
        "outputs": outputs,
        "gradients": gradients,
    }
    if is_alone and run.seen.training is not None:
        try:
            serving = replace(how, evaluating=True, quiet=False, backward=False)
            run = sweep.judged.caller.run(inputs, serving)
            answer["evaluated"] = _results(sweep, report, inputs, serving, run, _OF_GIVEN)[0]
        except Exception as error:
            answer["not_evaluated"] = outcome_of(error).reason[:_LONGEST_REASON]
    return answer


def _without_noise(sweep: Sweep, inputs: Inputs) -> tuple[How, Run]:
    """In its own mode where it can be: one seed gives other masks after any rewrite.

    Where nothing stops the noise, the run is that without dropout.
    """
    caller = sweep.judged.caller
    as_given = sweep.own_mode.how if sweep.own_mode and not inputs.case else sweep.how
    quiet = replace(as_given, quiet=True)
    for how in (as_given, quiet):
        if not (run := caller.recall(inputs, how)).seen.drawn:
            return how, run
    resting = replace(quiet, evaluating=True)
    if not _is_noisy(sweep, inputs, resting, rested := caller.recall(inputs, resting)):
        return resting, rested
    return quiet, run


def _is_noisy(sweep: Sweep, inputs: Inputs, how: How, run: Run) -> bool:
    """In evaluation mode, code often draws a number and then doesn't use it."""
    if not (run.seen.drawn and how.evaluating):
        return bool(run.seen.drawn)
    other = sweep.judged.caller.run(inputs, replace(how, seed=how.seed + 1, backward=False))
    return bool(differing(run.outputs, other.outputs, 0.0))


def _plain(values: Iterable[object]) -> Iterator[object]:
    for value in values:
        if isinstance(value, (tuple, list)):
            yield from _plain(value)
        elif isinstance(value, (int, float, str)):
            yield value


def _given(arrays: Sequence[np.ndarray], dtype: Format, plain: object = None) -> Sketch:
    """Whole numbers, such as tokens, have to be the very same."""
    floats = [array for array in arrays if array.dtype.kind == "f"]
    whole = [
        hashlib.sha256(array.tobytes()).hexdigest() for array in arrays if array.dtype.kind != "f"
    ]
    layout = fingerprint({"shapes": [a.shape for a in floats], "whole": whole, "plain": plain})
    numbers, size = sketches.sketch(floats, _OF_GIVEN)
    roundoff = min(dtype.roundoff * dtype.gain, FLOAT32.roundoff)
    return _stored(numbers, layout, size, _DRAWN_ALIKE * roundoff * size)


def _stored(numbers: np.ndarray, layout: str, size: float, rounding: float) -> Sketch:
    size, rounding = (float(f"{number:.4g}") for number in (size, rounding))
    return Sketch(numbers=sketches.as_text(numbers), layout=layout, size=size, rounding=rounding)


def _results(
    sweep: Sweep, report: Report, inputs: Inputs, how: How, run: Run, length: int
) -> list[Sketch]:
    """Of the outputs, and of the gradients. A weight goes by its place, so it may be renamed."""
    places = {name: place for place, name in enumerate(inputs.arrays)}
    names = sorted(run.outputs), sorted(run.gradients, key=lambda name: places[tensor_of(name)])
    outputs = {name: or_zero(run.outputs[name]).shape for name in names[0]}  # cotangents go by name
    learning = [places[tensor_of(name)] for name in names[1]]
    layouts = fingerprint(outputs), fingerprint({"outputs": outputs, "learning": learning})
    precision = _precision(sweep, inputs, run)
    other, times = _rounded_otherwise(sweep, inputs, how, precision)
    found = []
    for group, layout in zip(names, layouts):
        numbers, size = sketches.sketch(map(run.results.get, group), length)
        if other is None:
            moved = _error(report, {name: run.results[name] for name in group})
        else:
            moved = math.dist(numbers, sketches.sketch(map(other.get, group), length)[0])
        least = limit_for(precision) * precision.roundoff * precision.gain * size
        found.append(_stored(numbers, layout, size, max(times * moved, least)))
    is_noisy = _is_noisy(sweep, inputs, how, run)
    return [result | {"noisy": True} if is_noisy else result for result in found]


def _precision(sweep: Sweep, inputs: Inputs, run: Run) -> Format:
    """A kernel may compute in less than it is handed."""
    return narrowest(sweep.judged.precision(inputs), *(FORMATS[n] for n in run.seen.kernel_formats))


def _rounded_otherwise(
    sweep: Sweep, inputs: Inputs, how: How, precision: Format
) -> tuple[Results | None, float]:
    """Results that differ by rounding alone, and how many times as far rounding may move them.

    None where there is an exact answer, since the report has the error against that.
    """
    caller, limit = sweep.judged.caller, limit_for(precision)
    if not sweep.judged.is_alone:
        return None, limit
    if caller.is_exact and precision != FLOAT64:
        return caller.recall(inputs, caller.widened(how)).results, limit
    nudge = precision.roundoff * precision.gain * (1 if precision.narrow else limit)
    return caller.run(inputs.nearby(nudge, 1), how).results, _NUDGES


def _error(report: Report, results: Mapping[str, np.ndarray | None]) -> float:
    """Its norm. Of an error that has another cause, only as much as its floor is rounding."""
    is_rounding = bool(report) and report.cause in (None, *OF_PRECISION)
    errors = (
        tensor.relative_error
        * float(np.linalg.norm(finite(results[name])))
        / (1.0 if is_rounding else max(1.0, tensor.drift))
        for name, tensor in report.tensors.items()
        if name in results
    )
    return min(math.hypot(*errors), FLOAT32.largest)
