"""Any function or module, against its reference in float64 or against finite differences."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace

import torch

from rnnbench.judge.causes.of_programs import explained
from rnnbench.judge.comparing import compare, with_kernel
from rnnbench.judge.exact.derivatives import against_own_differences
from rnnbench.judge.pairing import different_weights, paired, with_output_names
from rnnbench.judge.path import Judged
from rnnbench.judge.report import Report
from rnnbench.judge.running.failures import BadReferenceError, as_reference
from rnnbench.judge.running.modes import Unclamped
from rnnbench.judge.running.nests import Inputs
from rnnbench.judge.running.program import BadLossError, How, Outputs, Program
from rnnbench.judge.running.session import Session
from rnnbench.judge.running.traits import Surveyed, survey

_WITHOUT_CUDNN = "Checked without cuDNN, whose RNNs have no backward pass in evaluation mode."


@dataclass(frozen=True)
class AgainstReference(Judged[Inputs]):
    """An implementation, and its reference if it has one."""

    subject: Surveyed
    reference: Surveyed | None = None
    # What of the outputs counts, where some of it is padding.
    seen: Callable[[Inputs], Callable[[Outputs], Outputs]] | None = None

    @classmethod
    def of(
        cls, subject: Program, reference: Program | None, inputs: Inputs, how: How
    ) -> "AgainstReference":
        known = survey(subject, inputs, how)
        names = list(known.program.run(inputs, replace(how, backward=False)).outputs)
        if not names:
            raise BadLossError("it returned no floating-point tensor; return one, or pass loss=")
        if reference is None:
            return cls(known)
        reference = with_output_names(paired(reference, subject, every=False), names)
        if (unlike := different_weights(reference, subject)) is not None:
            raise BadReferenceError(unlike.reason, unlike.cause)
        with as_reference():
            exact = survey(reference, inputs, how, as_exact=True)
        if exact.widest != torch.float64:
            raise BadReferenceError(
                f"The reference is no exact answer: {exact.hidden}. Write it in plain torch."
            )
        return cls(known, exact)

    def session(self, inputs: Inputs, how: How) -> AbstractContextManager[Session]:
        return self.subject.program.session(inputs, how)

    def under(self, unclamped: Unclamped) -> "AgainstReference":
        program = replace(self.subject.program, modes=unclamped.modes)
        return replace(self, subject=self.subject.becoming(program))

    def verdicts(self, inputs: Inputs, how: How) -> Iterator[Report]:
        subject, reference = self.subject, self.reference
        if self.seen and reference:
            real = self.seen(inputs)
            subject, reference = (
                replace(k, program=k.program.then(real), latest=[]) for k in (subject, reference)
            )
        own = subject.program.parameters
        unpaired = reference is None or own.keys() - reference.program.parameters.keys()
        learns = how.backward and any(
            leaf.requires_grad or name not in own
            for name, leaf in subject.program.leaves(inputs).items()
        )
        tried = ["values"] * (reference is not None) + ["gradients"] * learns
        rounding = compare(subject, reference or subject, inputs, how).noting(tried)
        yield rounding
        if learns and unpaired and rounding.cause not in ("mutated-input", "non-finite"):
            yield against_own_differences(subject, inputs, how).noting(["finite differences"])

    def judged(self, inputs: Inputs, how: How) -> Report:
        """The verdict, after the guards, and with its cause."""
        report = self.with_guards(inputs, how)
        return self.noted(explained(report, self, inputs, how), how)

    def noted(self, report: Report, how: How) -> Report:
        """With what could not be checked."""
        programs = [known.program for known in (self.subject, self.reference) if known]
        exact, own = programs[-1].parameters, programs[0].parameters
        frozen = [name for name in own if not exact.get(name, own[name]).requires_grad]
        unchecked = {f"grad_{name}": "the weight is frozen" for name in frozen if how.backward}
        if not how.backward:
            unchecked["gradients"] = "gradients=False"
        if self.subject.hidden:
            unchecked["float64"] = f"{self.subject.hidden}, so it is judged in its own dtype"
        if not programs[0].cudnn:
            report = replace(report, reason=f"{report.reason} {_WITHOUT_CUDNN}".strip())
        launches = programs[0].launches
        return (with_kernel(report, launches) if launches.kernel else report).noting([], unchecked)
