"""One variant of a model: judged against the model in float64, and ready to be timed."""

import io
import time
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import cached_property, partial
from typing import Any

import torch
from torch import nn

from rnnbench import checks
from rnnbench.cases.gradient import is_gradient
from rnnbench.checks import Scope
from rnnbench.judge.answers.shared import Shared
from rnnbench.judge.comparing.symptoms import DIFFER
from rnnbench.judge.models import judge_variant
from rnnbench.judge.report import Report
from rnnbench.judge.series import SeriesCheck
from rnnbench.judge.subjects.torch.code import FunctionCode
from rnnbench.judge.subjects.torch.nests import arguments_for, children, tensors_within
from rnnbench.judge.subjects.torch.pairing import holds_same_weights
from rnnbench.judge.subjects.torch.tensors import to_array
from rnnbench.judge.verdict import worst
from rnnbench.measure.models import onnx, ways
from rnnbench.measure.models.example import Example, Given, are_close, fresh, tensors_of
from rnnbench.measure.models.sizes import Axis, Sizes, other_values, sizes_of
from rnnbench.measure.models.stream import PIECES, Stream, stream_of
from rnnbench.measure.native import native_step
from rnnbench.measure.passes import Step, Steps, function_step

_SLOW_TO_BUILD = 10.0  # seconds. Each new size may take a compiler as long again, or far longer.
_BUILDERS: dict[str, Callable[[Example], ways.Way]] = {
    "eager": ways.eager,
    "native": ways.native,
    "compiled": ways.compiled,
    "autocast": ways.autocast,
    "bfloat16": partial(ways.in_dtype, torch.bfloat16),
    "float16": partial(ways.in_dtype, torch.float16),
    "int8": ways.int8,
}


def _called(
    module: nn.Module | None,
    call: Callable[..., Any],
    prepare: Callable[[Given], Given],
    stream: Stream | None,
    *inputs: Any,
) -> Any:
    """`module` is named so that the judge finds its weights."""

    def once(*given: Any) -> Any:
        return call(*prepare(given))

    return stream.through(once, *inputs) if stream else once(*inputs)


class ModelVariant:
    def __init__(
        self, example: Example, variant: str | Callable[..., Any], scope: Scope, folder: str = ""
    ) -> None:
        """`variant` is a built-in one's name, or a user's function.

        Through the `folder`, variants of one model share what they would each find out of it.
        """
        self._folder = folder
        self.example, self._variant, self._scope = example.with_zero_state(), variant, scope
        self._first: SeriesCheck | None = None  # of the outputs on the example
        self._seconds_to_build = 0.0

    @cached_property
    def _sizes(self) -> Sizes:
        def axes() -> tuple[Axis | None, Axis | None]:
            return (sizes := sizes_of(self.example)).time, sizes.batch

        return Sizes(self.example.inputs, *self._shared.of("axes").value(axes))

    @cached_property
    def _shared(self) -> Shared:
        """A model's function may give other numbers in each process."""
        example = self.example
        return Shared(self._folder).of(
            (str(example.model), _digest([example.model, example.inputs]))
        )

    def _refusal(self, inputs: Given) -> str:
        shared = self._shared.of(("refusal", _digest(inputs)))
        return shared.value(lambda: self.example.refusal(inputs))

    @cached_property
    def _way(self) -> ways.Way:
        start, way = time.monotonic(), self._built()
        self._seconds_to_build = time.monotonic() - start
        return way

    def _built(self) -> ways.Way:
        if not isinstance(self._variant, str):
            return ways.of_user(self._variant, self.example)
        if self._variant == "onnxruntime":
            return onnx.onnxruntime(self.example, self._sizes)
        return _BUILDERS[self._variant](self.example)

    @cached_property
    def _trains(self) -> bool:
        """Whether it has gradients, of the very weights that the model has."""
        way = self._way
        if checks.GRADIENTS in self._scope.skip or not way.trains or way.module is None:
            return False
        ours, theirs = FunctionCode(self.example.model), FunctionCode(way.module)
        if not any(weight.requires_grad for weight in theirs.parameters.values()):
            return False
        if isinstance(self._variant, str):
            return True
        if self.example.habits.keeps_state or not holds_same_weights(ours, theirs, every=True):
            return False
        outputs = tensors_of(way.call(*fresh(self.example.inputs)))
        return any(output.requires_grad for output in outputs)

    def _prepared(self, inputs: Given) -> Given:
        """Where they need no copy they get none, so that a variant that changes them is seen to."""
        is_copied = self._way.dtype or self.example.habits.spoils_inputs
        return fresh(inputs, self._way.dtype) if is_copied else inputs

    def _judged(
        self,
        inputs: Given,
        backward: bool = False,
        stream: Stream | None = None,
        calls: bool = False,
    ) -> SeriesCheck:
        model, way, scope = self.example.model, self._way, self._scope
        given = arguments_for(model, inputs, {})
        loss = self.example.loss if backward else None
        ours = FunctionCode(
            partial(_called, model, model, partial(fresh, dtype=torch.float64), stream), loss, given
        )
        theirs = FunctionCode(
            partial(_called, way.module, way.call, self._prepared, stream), loss, given
        )
        skip = [*([] if backward else [checks.GRADIENTS]), *([] if calls else [checks.CALLS])]
        scope = replace(scope, skip=(*scope.skip, *skip), also=())
        if stream and callable(budget := scope.budget):
            scope = replace(scope, budget=partial(stream.keeps, budget))
        with way.switches():
            shared = self._shared.of((_digest(inputs), bool(stream)))
            return judge_variant(ours, theirs, given, scope, way.coarse, shared, self._first)

    def judge(self) -> SeriesCheck:
        """On the example. Gradients that can't be judged leave it the verdict of its outputs."""
        example = self.example
        if example.habits.is_random:
            raise NotImplementedError(
                "the model draws random numbers in evaluation mode, so no two runs compare"
            )
        found = self._first = self._judged(example.inputs, calls=not example.habits.keeps_state)
        report, notes = found.report, [self._way.note]
        if report and self._trains:
            training = self._judged(example.inputs, backward=True).report
            gradients = {n: tensor for n, tensor in training.tensors.items() if is_gradient(n)}
            if training.verdict == "wrong":
                report = replace(training, reason=f"In training: {training.reason}")
            elif not training:
                notes.append(f"Its gradients were not judged: {training.reason}")
            report = replace(report, tensors={**found.report.tensors, **gradients})
        report = replace(report, reason=" ".join(filter(None, [report.reason, *notes])))
        return SeriesCheck(report, report, found.sweep)

    def check_other_sizes(self) -> Report:
        """At the other lengths and batches that the model takes, and over a stream."""
        is_slow = self._variant == "compiled" and self._seconds_to_build > _SLOW_TO_BUILD
        reports, gaps = [], {}
        for label, inputs in self._other_sizes(is_slow):
            if refusal := self._refusal(inputs):
                gaps[label] = refusal
                continue
            reports.append(_at(label, self._judged(inputs).report))
            if not reports[-1]:
                return reports[-1]
        stream = stream_of(self.example, self._sizes, lambda given: not self._refusal(given))
        if stream and not (is_slow and stream.is_one_call):
            reports.append(self._over(stream))
        verdict = worst(["ok", *(report.verdict for report in reports)])
        found = next(
            (report for report in reports[::-1] if report.verdict == verdict), Report(verdict)
        )
        lacking = {
            "length": self._sizes.time,
            "batch": self._sizes.batch,
            "longer stream": stream,
        }
        gaps |= {
            f"another {n}": "the model takes none" for n, present in lacking.items() if not present
        }
        if any(value is None for value in self.example.inputs) and not (stream and stream.carried):
            gaps["a state in place of None"] = "none of its outputs was found to be one"
        gaps |= {"longer inputs": "each would compile anew"} if is_slow else {}
        details = reports[-1].details if reports else {}
        return replace(found, details=details, unchecked=gaps)

    def _other_sizes(self, only_shorter: bool) -> Iterator[tuple[str, Given]]:
        sizes = self._sizes
        steps, rows = (axis.size if axis else 0 for axis in (sizes.time, sizes.batch))
        yield "other values", other_values(sizes)
        lengths = [(steps + 1) // 2, 1, 2 * steps + 1, 2 * steps] if steps else []
        for length in dict.fromkeys(lengths[:1] if only_shorter else lengths):
            if length != steps:
                yield f"length {length}", sizes.at_length(length)
        for batch in (1, rows + 2) if rows and not only_shorter else ():
            if batch != rows:
                yield f"a batch of {batch}", sizes.at_batch(batch)

    def _over(self, stream: Stream) -> Report:
        report = self._judged(stream.inputs, stream=stream).report
        errors: dict[int, float] = {}
        for name, tensor in report.tensors.items():
            piece = int(name.split(".")[1])
            errors[piece] = max(errors.get(piece, 0.0), float(f"{tensor.relative_error:.2g}"))
        details = report.details | {"stream": [errors.get(piece) for piece in range(PIECES)]}
        if report.verdict == "wrong" and not stream.is_one_call and self._drops_state(stream):
            reason = "Each call gives the same outputs, whatever state the one before left."
            report = replace(report, cause="ignored-state", reason=reason)
        elif errors and report.reason.startswith(DIFFER):  # which lists the tensors of each piece
            first, last = (errors[piece] for piece in (min(errors), max(errors)))
            rest = report.reason.partition(". ")[2]
            reason = f"Its relative error goes from {first:.2g} to {last:.2g}. {rest}"
            report = replace(report, reason=reason.strip())
        label = "a stream ten times as long" if stream.is_one_call else "ten calls in a row"
        return _at(label, replace(report, details=details))

    def _drops_state(self, stream: Stream) -> bool:
        with torch.no_grad(), self._way.switches():
            pieces = _called(None, self._way.call, self._prepared, stream, *fresh(stream.inputs))
        return are_close(pieces[0], pieces[-1])

    @contextmanager
    def steps(self, training: bool, inputs: Given | None = None) -> Iterator[Step]:
        way, is_spoilt = self._way, self.example.habits.spoils_inputs
        given = fresh(inputs or self.example.inputs, way.dtype)
        call = partial(_called, way.module, way.call, fresh, None) if is_spoilt else way.call
        if not training:
            with way.switches(), torch.no_grad():
                yield _without_conversions(way, partial(call, *given))
            return
        if way.module is None or not self._trains:
            raise NotImplementedError("it has no gradients")
        code = FunctionCode(
            partial(_in_training, way.module, call), None if inputs else self.example.loss
        )
        try:
            way.module.train()
            with way.switches(), function_step(code, arguments_for(call, given, {}), True) as step:
                yield step
        finally:
            way.module.eval()

    def at_length(self, length: int) -> Steps:
        return partial(self.steps, inputs=self._sizes.at_length(length))

    def weights_size(self) -> int:
        """In bytes, as they are saved: torch's quantised ones are no parameters."""
        if (module := self._way.module) is None or not (weights := module.state_dict()):
            raise NotImplementedError("its memory is not torch's to count")
        torch.save(weights, saved := io.BytesIO())
        return saved.tell()


def _digest(value: object) -> list[object]:
    """Of its tensors, and of the lists of lengths among them."""
    arrays = (to_array(tensor) for tensor in tensors_within(value) if not tensor.is_quantized)
    plain = [
        part for part in children(value).values() if isinstance(part, list) and not tensors_of(part)
    ]
    return [*((array.shape, zlib.crc32(array.tobytes())) for array in arrays), plain]


def _without_conversions(way: ways.Way, call: Step) -> Step:
    """A variant that computes in torch too has its conversions wherever it is deployed."""
    with suppress(NotImplementedError):
        return native_step(call, False) if FunctionCode(way.call).foreign else call
    return call


def _in_training(module: nn.Module, call: Callable[..., Any], *inputs: Any) -> Any:
    return call(*inputs)


def _at(label: str, report: Report) -> Report:
    return replace(report, reason=f"With {label}: {report.reason}")
