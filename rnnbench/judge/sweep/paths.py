"""The paths that training and serving really take, as trials at one size."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np

from rnnbench import checks
from rnnbench.cases.arrays import Arrays
from rnnbench.cases.case import Shapes
from rnnbench.cases.gradient import tensor_of
from rnnbench.judge.subjects.caller import Run
from rnnbench.judge.subjects.draws import Size
from rnnbench.judge.subjects.inputs import LOSS, Inputs, drawn_cotangents, is_whole
from rnnbench.judge.subjects.protocol import COMPILER, Layout, Path, cotangent_name
from rnnbench.judge.sweep import tests
from rnnbench.judge.sweep.sweep import Sweep, Test, Trial

# Each tensor takes each in turn, and its neighbours others: code may use one's strides for all.
_TURNS: tuple[Layout | None, ...] = ("sliced", "transposed", None, "swapped")
_LARGE = 1024.0  # as a loss is scaled for float16


@dataclass(frozen=True)
class Paths:
    sweep: Sweep
    size: Size
    repeat: bool = False  # they have been tried at another size

    @cached_property
    def _run(self) -> Run:
        return self.sweep.judged.caller.recall(self.sweep.inputs(self.size), self.sweep.how)

    @cached_property
    def _arguments(self) -> list[str]:
        return list(self.sweep.inputs(self.size).slots)

    @cached_property
    def _outputs(self) -> list[str]:
        """Those that can get a cotangent."""
        outputs = self._run.outputs if self.sweep.how.backward else ()
        return [name for name in outputs if name != LOSS]

    def _trial(self, kind: str, label: str, path: Path, test: Test = tests.as_usual) -> Trial:
        if self._run.seen.kernel == COMPILER and kind != checks.MODES:  # each would compile anew
            path = replace(path, off=path.off | {"compiler"})
        at = f"{label}, at length {self.size.seq_len}" if self.repeat else label
        how = replace(
            self.sweep.how, path=path, backward=self.sweep.how.backward and not path.no_grad
        )
        return Trial(kind, at, test, self.size, how, repeat=self.repeat)

    @property
    def _usual(self) -> Path:
        return self.sweep.how.path

    def calls(self) -> Iterator[Trial]:
        trial = self._trial(checks.CALLS, "equal calls", self._usual, tests.in_any_order)
        yield replace(trial, how=self.sweep.how, demand="usual")

    def modes(self) -> Iterator[Trial]:
        serving = replace(self._usual, no_grad=True)
        if not self.sweep.how.inference:
            yield self._trial(checks.MODES, "no_grad", serving, tests.in_any_mode)
        if self._run.seen.training is not None:
            other = replace(serving, other_mode=True)
            yield self._trial(checks.MODES, "training and evaluation", other, tests.in_any_mode)

    def laid_out(
        self, layouts: Mapping[str, Layout], numbers: Callable[[Inputs], Inputs] | None = None
    ) -> Trial:
        if numbers is None and LOSS in self._run.outputs:
            numbers = _on_outputs

        def trial(layouts: Mapping[str, Layout]) -> Trial:
            label = ", ".join(f"{name} {layout}" for name, layout in layouts.items())
            path = replace(self._usual, layouts=tuple(layouts.items()))
            return replace(self._trial(checks.STRIDES, label, path), numbers=numbers)

        each = [trial({name: layout}) for name, layout in layouts.items()]
        return replace(trial(layouts), singly=each if len(each) > 1 else ())

    def in_turn(self, turn: int) -> dict[str, Layout]:
        names = [*self._arguments, *map(cotangent_name, self._outputs)]
        turns = ((name, _TURNS[(place + turn) % len(_TURNS)]) for place, name in enumerate(names))
        return {name: layout for name, layout in turns if layout}

    def strides(self) -> Iterator[Trial]:
        for turn in range(len(_TURNS)):
            if layouts := self.in_turn(turn):
                yield self.laid_out(layouts)
        names = [*self._arguments, *map(cotangent_name, self._outputs)]
        for last in (False, True):
            trial = self.laid_out(dict.fromkeys(names, "expanded"), partial(_expanded, last=last))
            yield replace(trial, repeat=self.repeat or last)
        for name in self._arguments if len(self._arguments) > 2 else ():
            yield replace(self.laid_out({name: "sliced"}), repeat=True)

    def serving(self) -> Iterator[Trial]:
        """Code may have a kernel of its own for calls with no graph."""
        if self.sweep.how.inference or checks.MODES in self.sweep.scope.skip:
            return
        layouts: tuple[Layout, ...] = ("sliced", "transposed")
        poisoned = checks.FRESH_MEMORY not in self.sweep.scope.skip
        for layout in layouts:
            every = tuple((name, layout) for name in self._arguments)
            path = replace(self._usual, layouts=every, no_grad=True, poisoned=poisoned)
            yield self._trial(checks.STRIDES, f"all inputs {layout} under no_grad", path)

    def fresh_memory(self) -> Iterator[Trial]:
        yield self._trial(
            checks.FRESH_MEMORY, "fresh memory full of NaN", replace(self._usual, poisoned=True)
        )

    def frozen(self) -> Iterator[Trial]:
        learning = [tensor_of(name) for name in self._run.gradients]
        weights = [name for name in learning if name not in self._arguments]
        groups = {name: [name] for name in learning if name in self._arguments}
        groups |= {"the weights": weights} if weights else {}
        yield from self._each_frozen(groups, learning, len(groups))
        if len(weights) > 1:
            each = self._each_frozen({name: [name] for name in weights}, learning, len(learning))
            for place, trial in enumerate(each):  # the first is no repeat if no input learns
                yield replace(trial, repeat=self.repeat or place > 0 or len(groups) > 1)

    def _each_frozen(
        self, groups: Mapping[str, Sequence[str]], learning: Sequence[str], count: int
    ) -> Iterator[Trial]:
        for name, group in groups.items() if count > 1 else ():
            ways = {f"{name} frozen": frozenset(group)}
            if count > 2:  # of two, one is alone while the other is frozen
                ways[f"all but {name} frozen"] = frozenset(learning) - set(group)
            for label, frozen in ways.items():
                yield self._trial(checks.FROZEN, label, replace(self._usual, frozen=frozen))

    def as_given(self) -> Iterator[Trial]:
        if frozen := self.sweep.as_given:
            trial = self._trial(
                checks.FROZEN, "the inputs as given", replace(self._usual, frozen=frozen)
            )
            yield replace(trial, demand="required")

    def cotangents(self) -> Iterator[Trial]:
        if not self.sweep.how.backward:
            return
        picks = self.sweep.sizes == "any"
        test = tests.exactly if picks else tests.as_usual
        several = len(self._outputs) > 1 and LOSS not in self._run.outputs
        for place, name in enumerate(self._outputs if several else ()):
            path = replace(self._usual, zeros_left_out=True)
            trial = self._trial(checks.UNUSED_OUTPUTS, f"a cotangent on {name} alone", path, test)
            numbers = partial(Inputs.from_outputs, names=[name])
            yield replace(
                trial, numbers=numbers, repeat=place > 0, demand="usual" if picks else "optional"
            )
        precision = self.sweep.inputs(self.size).precision
        if precision.name != "float16" and not self._narrows_to_float16():
            path = replace(self._usual, scale=_LARGE)
            yield self._trial(checks.LARGE_GRADIENTS, f"cotangents times {_LARGE:g}", path)

    def _narrows_to_float16(self) -> bool:
        return not self.sweep.torchs_own and self.sweep.judged.caller.watched.float16

    def on_request(self) -> Iterator[Trial]:
        for kind in self.sweep.scope.also:
            how = replace(self.sweep.how, path=Path())
            ways = [replace(how, derived="gradients") if kind == checks.SECOND_DERIVATIVES else how]
            if kind == checks.VMAP:
                ways = [replace(how, path=Path(vmap=axis)) for axis in (0, -1)]
            if how.backward or kind == checks.VMAP:
                yield from (
                    Trial(kind, kind, tests.on_request, self.size, way, "required") for way in ways
                )

    def all(self) -> Iterator[Trial]:
        kinds = self.calls, self.modes, self.as_given, self.cotangents, self.fresh_memory
        for kind in (*kinds, self.strides, self.serving, self.frozen):
            yield from kind()


def _on_outputs(inputs: Inputs) -> Inputs:
    """With cotangents on the outputs themselves, and not on the caller's loss."""

    def cotangents(shapes: Shapes) -> Arrays:
        return drawn_cotangents({name: shape for name, shape in shapes.items() if name != LOSS})

    return replace(inputs, cotangents=cotangents)


def _expanded(inputs: Inputs, last: bool) -> Inputs:
    """Numbers that repeat along one axis. The cotangents are those of a plain sum, or of a mean."""

    def repeated(array: np.ndarray) -> np.ndarray:
        axes = [axis for axis, size in enumerate(array.shape) if size > 1]
        if not axes:
            return array
        return np.broadcast_to(array.take([0], axes[-1 if last else 0]), array.shape).copy()

    def cotangents(shapes: Shapes) -> Arrays:
        drawn = _on_outputs(inputs).cotangents(shapes)
        return {n: repeated(c.T).T if last else np.ones_like(c) for n, c in drawn.items()}

    arrays = {name: repeated(a) for name, a in inputs.arguments.items() if not is_whole(a)}
    return replace(inputs.having(arrays), cotangents=cotangents)
