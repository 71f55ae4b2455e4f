"""Small errors that are a GPU library's, and not the code's: switching it off tells."""

from collections.abc import Callable, Sequence
from dataclasses import replace

from rnnbench.cases.formats import FORMATS
from rnnbench.judge.discrepancy import Run
from rnnbench.judge.exact.fit import Problem
from rnnbench.judge.report import Report
from rnnbench.judge.verdict import judge
from rnnbench.variants.switches import without_cudnn
from rnnbench.variants.versions import tf32_forced

# With TF32 off, cuDNN's drift on small layers was 24 to 29 on an H200. This allows four bits more
# than the usual limit does.
_CUDNN_DRIFT = 256
_TF32 = "The result is as accurate as TF32, and as float32 once TF32 is switched off."
_CUDNN = "cuDNN loses a few bits even without TF32. With cuDNN switched off, the result is right."


def by_switches(
    report: Report,
    problem: Problem,
    calls: Sequence[Run],
    live: frozenset[str],
    again: Callable[[], Sequence[Run]],
) -> Report:
    """`report` is `wrong`. cuDNN uses TF32 in only some products, so no imitation always fits."""
    if problem.precision.name != "float32":
        return report
    plain, as_tf32 = report, problem.supposing(precision=FORMATS["tf32"])
    if calls[-1].tf32_allowed and judge(as_tf32, calls, live).verdict != "wrong":
        with tf32_forced(False):
            plain = judge(problem, again(), live)
        if plain.verdict != "wrong":
            return _excused(report, plain, _TF32, "tf32")
    if calls[-1].kernel == "cuDNN" and plain.drift <= _CUDNN_DRIFT and not calls[-1].mutated:
        with tf32_forced(False), without_cudnn():
            native = judge(problem, again(), live)
        if native.verdict != "wrong":
            return _excused(report, native, _CUDNN, "float32" if plain is report else "tf32")
    return report


def _excused(report: Report, without: Report, reason: str, accuracy: str) -> Report:
    if not without:
        return without
    details = {"along_time": report.details["along_time"], "format": accuracy}
    found = replace(report, verdict="convention", cause="reduced-precision", reason=reason)
    return replace(found, details=details, where=None)
