"""One benchmark per metric, whose one parameter is the series. RNNBENCH_SUITE picks the suite."""

import os

from rnnbench.measure.tracking import track_series

from .suites import series_ids

Benchmarks = track_series(series_ids(os.environ.get("RNNBENCH_SUITE") or "quick"))
