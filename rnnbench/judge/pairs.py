"""A function or a module together with its reference, if it has one."""

from dataclasses import dataclass, replace
from functools import partial

import torch
from torch import Tensor

from rnnbench.cases.gradient import Gradient
from rnnbench.checks import GRADIENTS, BadArgumentError
from rnnbench.judge.answers.reference import Reference
from rnnbench.judge.answers.shared import Shared
from rnnbench.judge.comparing.judged import Judged
from rnnbench.judge.evidence import NotTried, UnclearError
from rnnbench.judge.subjects.caller import FLOAT64, Caller, Run, Way, Wide
from rnnbench.judge.subjects.inputs import Inputs
from rnnbench.judge.subjects.protocol import How
from rnnbench.judge.subjects.torch.code import FunctionCode
from rnnbench.judge.subjects.torch.pairing import require_same_weights
from rnnbench.judge.subjects.torch.subject import TorchSubject

NO_ONNX_GRADIENTS = NotTried(GRADIENTS, "ONNX Runtime has none")


@dataclass(frozen=True)
class Pair:
    code: FunctionCode
    reference: FunctionCode | None
    device: torch.device
    dtype: torch.dtype | None
    reference_device: torch.device | None = None  # where it is another
    hasty: bool = False  # see `Reference` and `TorchSubject`
    # The reference keeps its own numbers, and the code gets only those that it has an alias for.
    apart: bool = False
    coarse: str = ""  # see `Caller`
    spared: str = ""  # why the code is never run in float64, if it isn't
    reference_wide: Wide | None = None  # where other inputs have shown it
    shared: Shared | None = None  # the reference's runs on the first inputs

    @property
    def weights(self) -> dict[str, Tensor]:
        theirs = self.reference.parameters if self.reference else {}
        return (
            theirs
            if self.apart
            else self.code.parameters
            | {n: w for n, w in theirs.items() if n not in self.code.parameters}
        )

    @property
    def has_unpaired(self) -> bool:
        """Whether some gradient has no counterpart in a reference."""
        if not (self.reference and self.reference.has_gradients):
            return True
        return bool(self.code.parameters.keys() - self.reference.parameters.keys())

    def usual(self, how: How) -> How:
        """A port is held to what both frameworks have: no noise, and its own weights' gradients."""
        if not self.code.has_gradients:
            how = replace(how, backward=False, inference=True)
        if not (self.reference and (self.code.is_port or self.reference.is_port)):
            return how
        only_theirs = self.reference.parameters.keys() - self.code.parameters.keys()
        return replace(how, evaluating=True, frozen=how.frozen | only_theirs)

    def gaps(self, how: How) -> list[NotTried]:
        if not self.code.has_gradients:
            return [NO_ONNX_GRADIENTS]
        deciding = self.code.parameters | (self.reference.parameters if self.reference else {})
        frozen = [name for name in self.code.parameters if not deciding[name].requires_grad]
        return [NotTried(Gradient(name), "the weight is frozen") for name in frozen if how.backward]

    def judged(self, inputs: Inputs, how: How) -> Judged:
        """`inputs` are for the first calls, from which the code's traits are learnt."""
        wide = Wide(None, self.spared) if self.spared else None
        subject = TorchSubject(self.code, self.device, self.dtype, hasty=self.hasty)
        caller = Caller(subject, inputs, how, wide)
        caller.coarse, caller.values_alone = self.coarse, self.apart or how.inference
        first = caller.recall if self.spared else caller.run  # a spared one runs no more than once
        names = list(first(inputs, replace(how, backward=False)).outputs)
        if not names:
            raise BadArgumentError(
                "it returned no floating-point tensor; return one, or pass loss="
            )
        if not self.reference:
            return Judged.of(caller)
        if not self.apart:
            require_same_weights(self.reference, self.code)
        code, elsewhere = replace(self.reference, output_names=names), self.reference_device
        subject = TorchSubject(code, elsewhere or self.device, self.dtype, bool(elsewhere))
        wide_how = replace(how, wide=FLOAT64, widened="both")
        exact = Caller(subject, inputs, wide_how, self.reference_wide)
        exact.values_alone = caller.values_alone
        run = self.shared.of(names).runs(exact.recall, inputs) if self.shared else exact.recall
        reference = Reference(exact, run, separate=True, hasty=self.hasty)
        if not code.has_gradients:  # it stays in its own format, so its rounding adds to the code's
            reference = replace(reference, run=partial(_values, run), alone=True)
        with reference.blamed():
            if not self.reference_wide:
                exact.run(inputs, replace(wide_how, backward=False))
        coarse = next((f"it computes in {part.coarse}" for part in code.foreign if part.coarse), "")
        if coarse or exact.wide.format != FLOAT64:
            raise UnclearError(
                f"The reference is no exact answer: {coarse or exact.wide.hidden}. Write it in "
                "plain torch or JAX, or swap the two."
            )
        return Judged.of(caller, reference)

    def is_noisy(self, judged: Judged) -> bool:
        """Whether either has dropout, other noise or batch statistics in the mode that it is in."""
        callers = [judged.caller, *([judged.reference.caller] if judged.reference else [])]
        return any(caller.watched.drawn or caller.watched.noisy_layers for caller in callers)


def _values(run: Way, inputs: Inputs, how: How) -> Run:
    return run(inputs, replace(how, backward=False))
