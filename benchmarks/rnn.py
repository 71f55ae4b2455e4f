"""One benchmark per metric, whose one parameter is the series. RNNBENCH_SUITE picks the suite."""

import os

# Not the function itself: asv takes any name here that starts with `track_` for a benchmark.
from rnnbench.measure import tracking

from .suites import series_ids

Benchmarks = tracking.track_series(series_ids(os.environ.get("RNNBENCH_SUITE") or "quick"))
