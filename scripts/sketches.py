"""How well a sketch tells a distance, and what it costs beside hashing the same numbers.

python -m scripts.sketches [accuracy] [cost] [model]
"""

import hashlib
import json
import resource
import sys
import time
import tracemalloc

import numpy as np
import torch

from rnnbench.cases.formats import FORMATS
from rnnbench.checks import Scope
from rnnbench.judge.models import judge_model
from rnnbench.judge.series import series_check
from rnnbench.judge.subjects.torch.nests import arguments_for
from rnnbench.measure.answers import answer_of, buffers_of
from rnnbench.store.sketches import sketch
from tests.store.test_sketches import DIFFERENCES, estimate_over_truth

TRIALS = 1000


def accuracy() -> None:
    for kind in DIFFERENCES:
        random = np.random.RandomState(1)
        ratios = np.array([estimate_over_truth(random, kind) for _ in range(TRIALS)])
        within = np.sum((ratios > 1 / 1.5) & (ratios < 1.5))
        print(f"{kind}: within a factor of 1.5 in {within} of {TRIALS}")


def cost() -> None:
    numbers = np.random.default_rng(0).standard_normal(10**8)
    for name, call in (
        ("sketch", lambda: sketch([numbers], 48)),
        ("sha256", lambda: hashlib.sha256(numbers.data)),
    ):
        tracemalloc.start()
        start = time.process_time()
        call()
        took, peak = time.process_time() - start, tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        print(f"{name} of 100 million numbers: {took:.2f} s, {peak / 1e6:.0f} MB")


def model() -> None:
    """All that is done for a series' answer, beside the check that comes before it."""
    torch.set_num_threads(1)
    layer = torch.nn.LSTM(3536, 3536)
    given = arguments_for(layer, [torch.randn(4, 2, 3536)], {})
    start = time.process_time()
    report, _, sweep = series_check(*judge_model(layer, given, None, Scope()))
    checked, peak = time.process_time(), resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    assert sweep
    answer = answer_of(sweep, report, buffers_of(layer, None, FORMATS["float32"]))
    took, more = time.process_time() - checked, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    print(
        f"{sum(p.numel() for p in layer.parameters()):,} parameters, {report.verdict}: the check "
        f"{checked - start:.0f} s and {peak / 1e6:.1f} GB; the answer {took:.1f} s, "
        f"{(more - peak) / 1e6:.1f} GB more, and {len(json.dumps(answer))} bytes"
    )


if __name__ == "__main__":
    parts = {"accuracy": accuracy, "cost": cost, "model": model}
    for name in sys.argv[1:] or parts:
        parts[name]()
