"""What a TARGET and its flags ask to have measured, as the arguments of `track`."""

from argparse import Namespace
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from rnnbench.cases.arrays import require_room
from rnnbench.cases.case import CELLS
from rnnbench.cases.series import MODEL_CELL
from rnnbench.cases.workloads import (
    DEFAULT_LENGTH,
    DEFAULT_WORKLOAD,
    NAMED_WORKLOADS,
    WORKLOADS,
    length_name,
    workload_name,
)
from rnnbench.cli.arguments import case_of, case_options, cell_of, require_only_length
from rnnbench.errors import UsageError, require_choice
from rnnbench.measure.plan import Places, Plan, Project, name_in, require_cell
from rnnbench.measure.tracked import project_plan, recurrence_sizes
from rnnbench.runner.builds.source import relative_target
from rnnbench.runner.selection import require_target, target_name, variants_of
from rnnbench.store.entries import Shape


@dataclass(frozen=True)
class Tracked:
    name: str
    places: Places  # of the target
    cell: str | None  # None for a whole model
    workloads: dict[str, Shape] = field(default_factory=dict)
    interpret_triton: bool = False
    model_variants: Sequence[str] = ()

    @classmethod
    def of(cls, arguments: Namespace, root: Path) -> "Tracked":
        places, interpret = arguments.target, arguments.interpret_triton
        if ":" in (target := places[0]):
            require_target(root, places)
        if arguments.cell in (None, [MODEL_CELL]) and ":" in target and not case_options(arguments):
            variants = [
                variant for variant in arguments.variant or () if variant != name_in(target)
            ]
            for variant in (variant for variant in variants if ":" in variant):
                require_target(root, [variant])
            model = cls(name_in(target), places, None, {}, interpret, variants)
            model.import_trouble(root)
            return model
        require_cell(cell := cell_of(arguments))
        if ":" in cell:
            require_target(root, [cell])
        if ":" not in target:
            require_choice("variant", target, variants_of(cell) or ["file.py:name"])
        shapes = _cases(arguments) if cell in CELLS else _lengths(cell, arguments)
        return cls(target_name(target, cell), places, cell, shapes, interpret)

    def arguments(self) -> dict[str, object]:
        target = list(self.places) if self.places[1:] else self.places[0]
        what: dict[str, object] = {"models": {self.name: target}}
        if self.model_variants:
            what["model_variants"] = list(self.model_variants)
        if self.cell:
            what = {"variants": {self.name: (self.cell, target)}, "workloads": self.workloads}
        return what | ({"interpret_triton": True} if self.interpret_triton else {})

    def plan(self) -> Plan:
        return project_plan(**{"variants": {}, **self.arguments()})  # type: ignore[arg-type]

    def in_any_checkout(self, root: Path) -> "Tracked":
        cell = self.cell and relative_target(root, self.cell)
        places, variants = (
            [relative_target(root, place) for place in named]
            for named in (self.places, self.model_variants)
        )
        return replace(self, places=places, cell=cell, model_variants=variants)

    def import_trouble(self, root: Path) -> str:
        """A wrong name is an error. An import may fail only because nothing is installed here."""
        from rnnbench.measure.targets import load_recurrence, load_target, require_model_function

        project = Project(str(root))
        try:
            found = load_target(self.places[0], project)
            if self.cell is None:
                require_model_function(found)
            elif ":" in self.cell:
                load_recurrence(self.cell, project, 1)
        except UsageError as error:
            if self.places[1:]:
                return replace(self, places=self.places[1:]).import_trouble(root)
            if error.__cause__ is None:
                raise
            return f"In this environment, rnnbench {error}."
        return ""


def _cases(arguments: Namespace) -> dict[str, Shape]:
    cases = []
    for name in getattr(arguments, "workload", None) or [DEFAULT_WORKLOAD]:
        require_choice("workload", name, WORKLOADS)
        cases.append(case_of(arguments, name))
        require_room(cases[-1])
    return {workload_name(case): case.given() for case in cases}


def _lengths(cell: str, arguments: Namespace) -> dict[str, Shape]:
    require_only_length(options := case_options(arguments))
    shapes: dict[str, Shape] = {}
    for name in getattr(arguments, "workload", None) or [DEFAULT_LENGTH]:
        require_choice("workload", name, NAMED_WORKLOADS)
        sizes = recurrence_sizes(cell, {**NAMED_WORKLOADS[name], **options})
        shapes[length_name(sizes)] = sizes
    return shapes
