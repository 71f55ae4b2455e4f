"""From what a project tracks to a plan. This module loads without torch."""

import fnmatch
import inspect
import math
import os
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import fields, replace
from itertools import islice
from typing import cast

from rnnbench.cases.case import CELLS, Case, whole
from rnnbench.cases.model_variants import EAGER, MODEL_VARIANTS, dtype_for, runs_on
from rnnbench.cases.series import DTYPES, MODEL_CELL, OWN_INPUTS, Series, require_device_name
from rnnbench.cases.variant_names import FUSED, REFERENCE
from rnnbench.cases.workloads import (
    BUILT_IN_SIZES,
    DEFAULT_LENGTH,
    DEFAULT_WORKLOAD,
    NAMED_WORKLOADS,
    RECURRENCE_SIZES,
    WORKLOADS,
    workload_case,
)
from rnnbench.checks import Budget, Names, Scope, as_budget, as_names
from rnnbench.errors import UsageError, require_choice
from rnnbench.measure.plan import (
    Places,
    Plan,
    cell_name,
    require_cell,
    variant_name,
)
from rnnbench.recurrences.recurrence import LONGEST
from rnnbench.store.entries import Shape

Workloads = Mapping[str, Shape] | Sequence[str]
BySeries = Names | Mapping[str, Names]  # for all, or by a pattern of series ids
Thresholds = float | Mapping[str, float] | None  # in percent, likewise
Budgets = Budget | str | Mapping[str, Budget | str] | None  # likewise
SeqLens = Iterable[int] | Mapping[str, Iterable[int]]  # likewise
Target = str | Places
_MOST_LENGTHS = 256


def project_plan(
    variants: Mapping[str, Sequence[Target]],
    workloads: Workloads | None = None,
    models: Mapping[str, Target] | None = None,
    dtypes: Sequence[str] = ("float32",),
    interpret_triton: bool = False,
    devices: Sequence[str] = ("cpu", "cuda"),
    model_variants: BySeries = (),
) -> Plan:
    """Each of a project's variants, beside its baseline, on each workload; and each model."""
    shapes = _shapes(workloads or ())
    targets = {name: _places(name, target) for name, target in (models or {}).items()}
    for name in [*variants, *shapes, *targets]:
        if not re.fullmatch(r"\w[\w.+-]*", name):
            raise UsageError(f"the name {name!r} may hold only letters, digits and . _ + -")
    cells, recurrences = {}, {}
    for name, definition in variants.items():
        if isinstance(definition, str) or len(definition) != 2 or name in targets:
            raise UsageError(
                f"give {name} once, as (cell, target), such as ('lstm', 'model.py:Mine')"
            )
        places, targets[name] = (_places(name, part) for part in definition)
        require_cell(places[0])
        cells[name], recurrences[places[0]] = places[0], places
    names, rows = _cell_names(list(cells.values())), []
    mixed = not set(cells.values()) <= set(CELLS)
    for name, cell in cells.items():
        baseline = FUSED if cell in CELLS else REFERENCE
        if targets.get(baseline, (baseline,)) != (baseline,):
            raise UsageError(f"{baseline} is what {cell} runs beside; give yours another name")
        for workload in _suiting(cell, shapes, mixed):
            rows += [(names[cell], name, workload), (names[cell], baseline, workload)]
    rows += [(MODEL_CELL, name, OWN_INPUTS) for name in models or {}]
    for dtype in dtypes:
        require_choice("dtype", dtype, DTYPES)
    for device in (devices := as_names(devices)):
        require_device_name(device)
    series = [Series(*row, t, device) for device in devices for t in dtypes for row in rows]
    of_models, own_variants = _of_models(list(models or ()), model_variants)
    series += in_dtypes(
        [
            Series(MODEL_CELL, *row, "", d)
            for d in devices
            for row in of_models
            if runs_on(row[0], d)
        ],
        dtypes,
    )
    return Plan(
        list(dict.fromkeys(map(str, series))),
        {name: places for name, places in targets.items() if places != (name,)},
        shapes,
        {name: recurrences[cell] for cell, name in names.items() if name != cell},
        interpret_triton,
        model_variants=own_variants,
    )


def in_dtypes(series: Sequence[Series], dtypes: Sequence[str]) -> list[Series]:
    """A dtype applies only to the variants that it suits."""
    return [
        one._replace(dtype=dtype_for(one.variant, dtype) if one.is_model_variant else dtype)
        for dtype in dtypes
        for one in series
    ]


def _of_models(
    models: Sequence[str], given: BySeries
) -> tuple[list[tuple[str, str]], dict[str, Places]]:
    """Each variant's name with its model's, and the places of those that aren't built in."""
    by_model = given if isinstance(given, Mapping) else dict.fromkeys(models, as_names(given))
    if given and not models:
        raise UsageError("model_variants go with models; name a function that makes one")
    rows, places = [], dict[str, Places]()
    for model, variants in by_model.items():
        require_choice("model", model, models)
        if variants and model == OWN_INPUTS:
            raise UsageError(f"a model with variants can't be named {OWN_INPUTS}")
        for variant in as_names([EAGER, *as_names(variants)]) if variants else ():
            if ":" not in variant:
                require_choice("variant", variant, [*MODEL_VARIANTS, "file.py:name"])
            elif places.setdefault(variant_name(variant), (variant,)) != (variant,):
                raise UsageError(f"two variants are named {variant_name(variant)}; rename one")
            rows.append((variant_name(variant), model))
    return rows, places


def _places(name: str, given: Target) -> Places:
    places = tuple(given) if isinstance(given, (list, tuple)) else (given,)
    texts = [
        place for place in places if isinstance(place, str) and (":" in place or not places[1:])
    ]
    if not places or len(texts) < len(places):
        raise UsageError(
            f"{name} has {given!r}; give file.py:name or package.module:name, or a list of those"
        )
    return tuple(texts)


def with_scope(plan: Plan, skip: BySeries, also: BySeries) -> Plan:
    """In addition to what it has."""
    skipped, added = (
        {pattern: as_names(names) for pattern, names in by.items() if names}
        for by in (given if isinstance(given, Mapping) else {"*": given} for given in (skip, also))
    )
    for pattern in {*skipped, *added}:
        matching, names = _matching(plan, pattern), skipped.get(pattern, ())
        # A recurrence's regimes are known only once it is loaded. Its own series check the rest.
        has_regimes = any(series.cell not in (*CELLS, MODEL_CELL) for series in matching)
        Scope.of(names, added.get(pattern, ()), names if has_regimes else ())
    return replace(plan, skip=_joined(plan.skip, skipped), also=_joined(plan.also, added))


def _joined(*by_patterns: Mapping[str, Sequence[str]]) -> dict[str, tuple[str, ...]]:
    patterns = dict.fromkeys(pattern for by_pattern in by_patterns for pattern in by_pattern)
    return {
        p: as_names([name for by_pattern in by_patterns for name in by_pattern.get(p, ())])
        for p in patterns
    }


def with_thresholds(plan: Plan, threshold: Thresholds) -> Plan:
    given = threshold if isinstance(threshold, Mapping) else {"*": threshold}
    percents = {pattern: value for pattern, value in given.items() if value is not None}
    for pattern, percent in percents.items():
        _matching(plan, pattern)
        if not isinstance(percent, (int, float)) or not 1 <= percent < math.inf:
            raise UsageError(f"a threshold is a percentage from 1, such as 20; got {percent!r}")
    return replace(
        plan, thresholds={pattern: percent / 100 for pattern, percent in percents.items()}
    )


def with_budgets(plan: Plan, budget: Budgets) -> Plan:
    """In addition to those that it has."""
    given, budgets = budget if isinstance(budget, Mapping) else {"*": budget}, dict(plan.budgets)
    for pattern, wanted in given.items():
        if wanted is not None:
            _matching(plan, pattern)
            budgets.pop(pattern, None)  # the last that matches holds
            budgets[pattern] = (
                _place_of(wanted) if callable(wanted) or ":" in str(wanted) else _share(wanted)
            )
    return replace(plan, budgets=budgets)


def _share(budget: float | str) -> float:
    return cast(float, as_budget(cast(float, budget)))


def _place_of(budget: object) -> str:
    """A worker loads it from the working tree, whichever commit it measures."""
    if isinstance(budget, str):
        file, _, name = budget.rpartition(":")
    elif inspect.isfunction(budget) and budget.__qualname__.isidentifier():
        file, name = budget.__code__.co_filename, budget.__name__
    else:
        raise UsageError("a tracked budget's function needs a name: define it at the top of a file")
    if not os.path.isfile(file):
        raise UsageError(f"there is no file {file}; a budget's function is named as file.py:name")
    return f"{os.path.abspath(file)}:{name}"


def with_seq_lens(plan: Plan, seq_lens: SeqLens) -> Plan:
    given, found = seq_lens if isinstance(seq_lens, Mapping) else {"*": seq_lens}, {}
    for pattern, listed in given.items():
        lengths = [whole("seq_lens", n, 1) for n in islice(listed, _MOST_LENGTHS + 1)]
        if len(lengths) > _MOST_LENGTHS or max(lengths, default=0) > LONGEST:
            raise UsageError(f"seq_lens may hold {_MOST_LENGTHS} lengths, up to {LONGEST:,}")
        if lengths and _matching(plan, pattern):
            found[pattern] = tuple(dict.fromkeys(lengths))
    return replace(plan, seq_lens={**plan.seq_lens, **found})


def _matching(plan: Plan, pattern: str) -> list[Series]:
    if not (found := fnmatch.filter(plan.series, pattern)):
        raise UsageError(f"no series matches {pattern!r}; one is {plan.series[0]}")
    return list(map(Series.parse, found))


def _cell_names(cells: Sequence[str]) -> dict[str, str]:
    """Where two files use one name, the later one's comes with its file's."""
    names: dict[str, str] = {}
    for cell in dict.fromkeys(cells):
        clash = cell_name(cell) in names.values()
        names[cell] = cell_name(":" + cell.replace(":", ".") if clash else cell)
    return names


def _shapes(workloads: Workloads) -> dict[str, Shape]:
    if isinstance(workloads, Mapping):
        return dict(workloads)
    for name in workloads:
        require_choice("workload", name, NAMED_WORKLOADS)
    return {name: NAMED_WORKLOADS[name] for name in workloads}


def _suiting(cell: str, shapes: Mapping[str, Shape], mixed: bool) -> list[str]:
    """Where recurrences are tracked too, a bare length is for them alone."""
    if cell not in CELLS:
        return list(_checked(cell, shapes)) or [DEFAULT_LENGTH]
    suiting = {
        name: shape
        for name, shape in shapes.items()
        if not mixed or set(shape) - {*RECURRENCE_SIZES}
    }
    return list(_checked(cell, suiting)) or [DEFAULT_WORKLOAD]


def _checked(cell: str, shapes: Mapping[str, Shape]) -> Iterator[str]:
    def meaning(shape: Shape) -> Case | dict[str, int]:
        return workload_case(cell, shape) if cell in CELLS else recurrence_sizes(cell, shape)

    for name, shape in shapes.items():
        try:
            meant = meaning(shape)
        except (TypeError, ValueError) as error:
            raise UsageError(f"the workload {name}: {error}") from None
        if name in (WORKLOADS if cell in CELLS else NAMED_WORKLOADS) and meant != meaning(
            NAMED_WORKLOADS[name]
        ):
            raise UsageError(
                f"{name} is a built-in workload of another shape; give yours another name"
            )
        yield name


def recurrence_sizes(cell: str, shape: Shape) -> dict[str, int]:
    """All that a recurrence takes of a workload: it makes its own inputs."""
    for name in shape:
        require_choice("size", name, [*(field.name for field in fields(Case)[1:]), *BUILT_IN_SIZES])
        if name in BUILT_IN_SIZES and ":" in cell:
            raise UsageError(f"{name} is for a built-in recurrence; yours makes its own inputs")
    names = [name for name in RECURRENCE_SIZES if name in shape or name not in BUILT_IN_SIZES]
    sizes = {name: whole(name, shape.get(name), 1) for name in names}
    if sizes["seq_len"] > LONGEST:
        raise UsageError(f"seq_len may be {LONGEST:,} at most, got {sizes['seq_len']:,}")
    return sizes
