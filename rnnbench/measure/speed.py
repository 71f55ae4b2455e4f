"""Times a command-line target beside torch's own layer."""

import torch

from rnnbench.cases.variant_names import FUSED
from rnnbench.judge.report import Report
from rnnbench.judge.subjects.torch.binding import Impl
from rnnbench.judge.subjects.torch.failures import outcome_of
from rnnbench.measure import timing
from rnnbench.measure.passes import layer_step
from rnnbench.units import counted, readable
from rnnbench.verdicts import STATUS

_ROUNDS = 3


def speed_beside_fused(impl: Impl, report: Report) -> str:
    """The best wall time of a training step, over rounds taken in turns."""
    case, device = report.case, torch.device(report.device)
    if report.verdict in STATUS or case is None:
        return ""
    best = [float("inf")] * 2
    try:
        for _ in range(_ROUNDS):
            for index, one in enumerate([impl, FUSED]):
                with layer_step(one, case, device, getattr(torch, report.dtype), True) as train:
                    samples = timing.time_round(train, timing.synchroniser(device)).samples
                best[index] = min(best[index], *samples)
    except Exception as error:
        return f"Speed was not measured: {outcome_of(error).reason}"
    ours, fused = (readable(seconds, "seconds") for seconds in best)
    return (
        f"Training step: {ours}, against {fused} for fused ({best[0] / best[1]:.2f}×)\n"
        f"  wall time with {counted(torch.get_num_threads(), 'thread')} on {case}"
    )
