"""Makes a cell's implementation a `Recurrence`, so that the laws can say why it is wrong."""

from dataclasses import replace
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_packed_sequence

from rnnbench.cases.arrays import Arrays
from rnnbench.judge.causes.of_recurrences import with_cause
from rnnbench.judge.recurrent import comparison_for
from rnnbench.judge.report import Report
from rnnbench.judge.running.binding import bind
from rnnbench.judge.running.calling import Subject
from rnnbench.judge.running.draws import Draws, Size
from rnnbench.judge.running.program import How
from rnnbench.recurrences.recurrence import Recurrence
from rnnbench.variants.variant import as_torch

_LARGEST = Size(12, 4, ragged=True)  # the laws cost a dozen runs in float64


def broken_law(report: Report, subject: Subject, arrays: Arrays) -> Report:
    """`report` with the cause that the laws find, if they find one."""
    case = subject.case

    def inputs(seq_len: int, batch: int, lengths: list[int] | None = None) -> dict[str, Any]:
        sized = replace(case, seq_len=seq_len, batch=batch, lengths=lengths)
        x, *state = map(torch.randn, sized.input_shapes().values())
        return {"x": x, "state": as_torch(tuple(state)), "lengths": lengths}

    def layer(own: Subject, x: Tensor, state: Any, lengths: list[int] | None) -> Any:
        steps, rows = x.shape[1::-1] if case.batch_first else x.shape[:2]
        own = replace(own, case=replace(case, seq_len=steps, batch=rows, lengths=lengths))
        weights = {name: torch.from_numpy(arrays[name]).to(x) for name in case.weight_shapes()}
        with bind(own.impl, own.case, weights, own.load, own.training) as bound:
            output, final = bound.forward(own.packed(x), state)
        if lengths:
            output = pad_packed_sequence(output, case.batch_first, 0, steps)[0]
        return output, final

    recurrence = Recurrence(
        inputs,
        reference=partial(layer, replace(subject, impl="loop", load=None)),
        state="state",
        causal=not case.bidirectional,
        padding="right" if case.lengths else None,
        gradients=False,
    )
    impl, how = partial(layer, subject), How(backward=False, inference=True)
    draws = Draws(recurrence, impl, subject.device)
    comparison, layout, _ = comparison_for(impl, draws, subject.dtype, how)
    size = _LARGEST._replace(
        seq_len=min(case.seq_len, _LARGEST.seq_len), batch=min(case.batch, _LARGEST.batch)
    )
    if comparison.answer(given := layout.draws.draw(size), how):
        return report
    return with_cause(report, comparison, layout, size, given, how)
