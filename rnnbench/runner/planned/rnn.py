import json
import os
from pathlib import Path

from rnnbench.measure.plan import Plan
from rnnbench.measure.tracking import benchmarks_for

if "RNNBENCH_PLAN" in os.environ:
    Benchmarks = benchmarks_for(Plan(**json.loads(Path(os.environ["RNNBENCH_PLAN"]).read_bytes())))
