"""`rnnbench variants`."""

import sys
from argparse import Namespace
from dataclasses import replace
from pathlib import Path

from rnnbench import checks
from rnnbench.cases.model_variants import EAGER, MODEL_VARIANTS, runs_on
from rnnbench.cases.series import MODEL_CELL, OWN_INPUTS, Metric, Series, require_device_name
from rnnbench.cli.arguments import threads_of
from rnnbench.errors import UsageError
from rnnbench.history.variant_table import VariantTable
from rnnbench.measure.plan import TIMEOUT, Plan, name_in, variant_name
from rnnbench.measure.tracked import project_plan, with_budgets, with_scope
from rnnbench.runner.selection import require_target
from rnnbench.runner.settings import Settings, machine_facts
from rnnbench.runner.variants import baseline_bench, measure_variants, own_dtype
from rnnbench.store.files import write_whole
from rnnbench.store.location import results_folder
from rnnbench.verdicts import FAULTY

_OF_INFERENCE: list[Metric] = ["inference_time", "memory", "output_error", "drift"]
_OF_TRAINING: list[Metric] = ["train_time", "grad_error"]


def variants(arguments: Namespace) -> int:
    plan, threads = _plan_of(arguments), threads_of(arguments)
    flags = ["--inference"] if arguments.inference else []
    settings = Settings(
        root=Path.cwd(),
        results=results_folder(arguments.results),
        machine=machine_facts(),
        metrics=_OF_INFERENCE + ([] if arguments.inference else _OF_TRAINING),
        timeout=arguments.timeout or TIMEOUT,
        devices_asked_for=bool(arguments.device),
        asked=" ".join(["variants", arguments.target, *arguments.variant, *flags]),
        again=True,
        threads=threads[0],
    )
    with baseline_bench(plan, settings) as base:
        dtype = own_dtype(base, str(Series.parse(plan.series[0])._replace(device="cpu")))
        plan = plan.narrowed([Series.parse(one)._replace(dtype=dtype) for one in plan.series])
        table = VariantTable.of(measure_variants(base, plan, threads, settings))
    print(table.json() if arguments.json else table.text(arguments.markdown))
    print(f"Stored in {settings.results}.", file=sys.stderr)
    if arguments.html:
        from rnnbench.dashboard.variant_page import variant_page

        write_whole(arguments.html, variant_page(arguments.target, table).encode())
        print(f"Wrote the table and its chart to {arguments.html}", file=sys.stderr)
    named = set(map(variant_name, arguments.variant))
    return int(any(row.variant in named and row.verdict in FAULTY for row in table.rows))


def _plan_of(arguments: Namespace) -> Plan:
    """A variant that is named gets a row on each device that is, whether it runs there or not."""
    if ":" not in (target := arguments.target):
        raise UsageError(f"write the model's function as file.py:name, got {target!r}")
    for place in (place for place in (target, *arguments.variant) if ":" in place):
        require_target(Path.cwd(), [place])
    for device in (devices := list(dict.fromkeys(arguments.device or ["cpu", "cuda"]))):
        require_device_name(device)
    model = "model" if name_in(target) == OWN_INPUTS else name_in(target)
    asked = [EAGER, *(arguments.variant or MODEL_VARIANTS)]
    plan = project_plan({}, models={model: target}, model_variants=asked)
    is_named = bool(arguments.variant and arguments.device)
    series = [
        Series(MODEL_CELL, name, model, "float32", device)
        for device in devices
        for name in dict.fromkeys(map(variant_name, asked))
        if is_named or runs_on(name, device)
    ]
    skip = [*arguments.skip, *([checks.GRADIENTS] if arguments.inference else [])]
    plan = with_scope(replace(plan, series=list(map(str, series))), skip, ())
    return with_budgets(plan, arguments.budget)
