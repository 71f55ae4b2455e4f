"""Any program's gradients against finite differences of its own outputs."""

from contextlib import nullcontext, suppress
from dataclasses import replace

import numpy as np
import torch
from torch import nn

from rnnbench.cases.arrays import Arrays
from rnnbench.cases.formats import FORMATS
from rnnbench.cases.gradient import tensor_of
from rnnbench.judge.exact.differences import against_differences
from rnnbench.judge.report import Report
from rnnbench.judge.running.nests import Inputs
from rnnbench.judge.running.program import How, Program, cotangents
from rnnbench.judge.running.traits import Surveyed


def against_own_differences(known: Surveyed, inputs: Inputs, how: How) -> Report:
    report = _at_best_precision(known, inputs, how)
    if report or not (names := _updating_themselves(known.program, inputs, how)):
        return report
    resting = known.becoming(replace(known.program, resting=names))
    why = "it updates a buffer that it computes with, so it was checked in evaluation mode"
    return _at_best_precision(resting, inputs, how).noting(
        [], {f"training: {n}": why for n in names}
    )


def _updating_themselves(program: Program, inputs: Inputs, how: How) -> frozenset[str]:
    """Spectral normalisation, for one, leaves that update out of its gradient by design."""
    with program.session(inputs, how) as session:
        before = {name: buffer.clone() for name, buffer in program.module.named_buffers()}
        if not before:
            return frozenset()
        first, second = (session.run(backward=False).outputs for _ in range(2))
        after = dict(program.module.named_buffers())
        changed = [n for n in before if n in after and not torch.equal(before[n], after[n])]
    if all(np.array_equal(first[name], second[name]) for name in first):  # type: ignore[arg-type]
        return frozenset()  # as with batch normalisation, whose statistics are only kept
    return frozenset(name.rpartition(".")[0] for name in changed)


def _at_best_precision(known: Surveyed, inputs: Inputs, how: How) -> Report:
    precision = known.program.precision(inputs)
    if known.widest is None and precision.narrow:
        reason = f"Finite differences need float32 at least, and {known.hidden}. Give a reference."
        return Report("inconclusive", reason=reason)
    in_float64 = known.widest == torch.float64
    report = Report("inconclusive")
    with suppress(RuntimeError, AssertionError) if in_float64 else nullcontext():
        report = _by_differences(
            known, inputs, how, "float64" if in_float64 else "float32", not in_float64
        )
    if report or not in_float64:
        return report
    report = _by_differences(known, inputs, how, "float64", True)
    if report or not known.hidden:
        return report
    coarse = _by_differences(known, inputs, how, "float32", True)  # it may round to that inside
    return report if coarse.verdict == "inconclusive" else coarse


def _by_differences(known: Surveyed, inputs: Inputs, how: How, name: str, careful: bool) -> Report:
    """Unless `careful`, it saves time by building no graph, which most code doesn't mind."""
    program, run = known.program, known.run_wide(inputs, how, careful)
    given = cotangents({n: np.shape(v) for n, v in run.outputs.items()}, how)  # type: ignore[arg-type]
    point = program.point(inputs)

    def loss(moved: Arrays) -> tuple[float, float]:
        outputs = run.outputs
        if moved is not point:
            outputs = known.run_wide(
                inputs, replace(how, backward=False, inference=not careful, values=moved), careful
            ).outputs
        terms = [
            np.nan_to_num(outputs[n] * given[n], nan=np.nan, posinf=0, neginf=0) for n in given
        ]
        return float(sum(map(np.sum, terms))), float(sum(map(np.linalg.norm, terms)))

    if broken := [
        n for n, v in run.gradients.items() if v is not None and not np.isfinite(v).all()
    ]:
        return Report("wrong", "non-finite", f"NaN or infinity in {', '.join(broken)}.")
    masks = [
        name
        for name in point.keys() - program.parameters.keys()
        if run.gradients.get(f"grad_{name}", 0) is None and _is_mask(point[name])
    ]
    gradients = {n: v for n, v in run.gradients.items() if tensor_of(n) not in masks}
    report = against_differences(loss, point, gradients, FORMATS[name], _padding_rows(known))
    why = "it holds only whole numbers and gets no gradient, as a mask does"
    return report.noting([], {f"grad_{name}": why for name in masks})


def _is_mask(values: np.ndarray) -> bool:
    return bool((values == np.rint(values)).all() and values.any())


def _padding_rows(known: Surveyed) -> dict[str, int]:
    """The `padding_idx` of each embedding that has one, by the name of its weight."""
    tables = (
        m for m in known.program.module.modules() if isinstance(m, (nn.Embedding, nn.EmbeddingBag))
    )
    rows = {id(table.weight): table.padding_idx for table in tables}
    own = known.program.parameters.items()
    return {name: row for name, weight in own if (row := rows.get(id(weight))) is not None}
