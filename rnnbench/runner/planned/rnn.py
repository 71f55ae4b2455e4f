import json
import os
from pathlib import Path

from rnnbench.measure.plan import Plan
from rnnbench.measure.tracking import benchmarks_for

if scratch := os.environ.get("RNNBENCH_SCRATCH", ""):
    Benchmarks = benchmarks_for(plan := Plan(**json.loads(Path(scratch, "plan.json").read_bytes())))

    def track_turns(series: str) -> None:
        from rnnbench.measure.probes import measure_in_turns

        measure_in_turns(plan, series, os.path.join(scratch, "turns"))

    vars(track_turns)["params"] = [list(plan.series)]
