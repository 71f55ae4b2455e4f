"""What a program does that decides how it can be judged, found by running it."""

from contextlib import suppress
from dataclasses import dataclass, field, replace

import numpy as np
import torch
from torch import Tensor

from rnnbench.cases.formats import FORMATS, Format, format_of, narrowest
from rnnbench.errors import one_line
from rnnbench.judge.discrepancy import largest
from rnnbench.judge.running.failures import failure_report
from rnnbench.judge.running.isolation import random_state, replay
from rnnbench.judge.running.modes import Watched, Widened
from rnnbench.judge.running.nests import Inputs, is_inexact
from rnnbench.judge.running.program import BadLossError, How, Program
from rnnbench.judge.running.session import Run, to_arrays


@dataclass(frozen=True)
class Surveyed:
    """A program, with what is known of it."""

    program: Program
    runs_in: torch.dtype | None  # the widest: float64, float32, or None for its own alone
    casts: Format = FORMATS["float64"]  # the narrowest format that it asks for by itself
    needs_mode: bool = True  # to stay in float64
    casts_backward: bool = True
    unseen: str = ""  # `hidden`, as far as the survey showed
    random: bool = False
    batch_statistics: bool = False
    constants: Format = FORMATS["float64"]  # the narrowest among its buffers and the like
    # Each result's floor over its size, from earlier inputs. It saves finding it anew.
    floors: dict[tuple[str, str], float] = field(default_factory=dict)
    latest: list[tuple[Inputs, How, Run]] = field(default_factory=list)  # wide run, if any

    @property
    def hidden(self) -> str:
        """Why torch does not see all of its arithmetic in float64. A kernel may show up late."""
        return "it runs Triton kernels" if self.program.launches.kernel else self.unseen

    @property
    def widest(self) -> torch.dtype | None:
        """In which its results count. A kernel may take float64, and return garbage."""
        distrusted = self.program.launches.kernel and self.runs_in == torch.float64
        return None if distrusted else self.runs_in

    def wide(self, how: How, careful: bool = False) -> How:
        """The mode costs time, so only code that is known or suspected to need it gets it."""
        with_mode = self.widest == torch.float64 and (self.needs_mode or careful)
        mode = Widened()
        mode.forward_only = not (self.casts_backward or careful)
        return replace(how, dtype=self.widest, mode=mode if with_mode else None)

    def run_wide(self, inputs: Inputs, how: How, careful: bool = False) -> Run:
        for same, way, run in () if careful else self.latest:
            if same is inputs and way is how:
                return run
        run = self._run_wide(inputs, how, careful)
        if not how.values:
            self.latest[:] = [(inputs, how, run)]
        return run

    def _run_wide(self, inputs: Inputs, how: How, careful: bool) -> Run:
        if not careful:
            with suppress(RuntimeError, AssertionError):  # it may cast only for some inputs
                return self.program.run(inputs, self.wide(how))
        return self.program.run(inputs, self.wide(how, careful=True))

    def becoming(self, program: Program) -> "Surveyed":
        """For another program that is made of this one."""
        return replace(self, program=program, floors={}, latest=[])


def with_backward(program: Program, inputs: Inputs, how: How) -> Program:
    """Without cuDNN, if that would refuse the backward pass."""
    parts = program.module.modules()
    if not how.backward or (all(part.training for part in parts) and not program.evaluating):
        return program
    try:
        program.run(inputs, how)
    except Exception as error:  # any other will come again
        return replace(program, cudnn="can only be called in training mode" not in str(error))
    return program


def survey(program: Program, inputs: Inputs, how: How, as_exact: bool = False) -> Surveyed:
    """Raises what the program raises in its own dtype, or `as_exact`, in float64."""
    asked = how
    if as_exact:
        how = replace(how, dtype=torch.float64, mode=Widened())
    program = with_backward(program, inputs, how)
    replay(program.device)
    before = random_state()
    own = program.run(inputs, replace(how, backward=False))
    random = random_state() != before
    program = replace(program, same_noise=random)
    mode, watch = Widened(), Watched()
    watched = replace(program, call=lambda given: _watched(program, watch, given))
    try:
        if program.launches.kernel:
            raise RuntimeError("a kernel's results there would not count")
        with watched.session(inputs, replace(how, dtype=torch.float64, mode=mode)) as session:
            started = session.start(False)
            wide, forward_uses = Run(to_arrays(started.outputs)), mode.uses
            wide = replace(wide, gradients=started.backward(False) if how.backward else {})
        hidden = "it calls code outside torch" * (mode.foreign or watch.leaves_torch)
        if hidden and not _resembles(wide, own):
            raise RuntimeError("it returns other values there")
    except BadLossError:
        raise
    except Exception as error:
        if not as_exact:
            _require_backward(program, inputs, how)
        narrow = program.precision(inputs).narrow and _runs(program, inputs, how, torch.float32)
        why = f"it does not run in float64 ({one_line(error)})"
        return Surveyed(program, torch.float32 if narrow else None, unseen=why, random=random)
    facts = (
        mode.narrowest,
        mode.uses > 0,
        mode.uses > forward_uses,
        hidden,
        random,
        mode.batch_statistics,
    )
    kept = (t for part in program.module.modules() for t in [*part.buffers(), *vars(part).values()])
    kinds = (program.dtype or t.real.dtype for t in kept if isinstance(t, Tensor) and is_inexact(t))
    constants = narrowest(mode.constants, *map(format_of, kinds))
    return Surveyed(program, torch.float64, *facts, constants, latest=[(inputs, asked, wide)])


def _require_backward(program: Program, inputs: Inputs, how: How) -> None:
    """Where no backward pass is to be had, laws about values alone must not make it `ok`."""
    try:
        program.run(inputs, how)
    except Exception as error:  # any other will come again, at the smallest size
        if failure_report(error).verdict == "unsupported":
            raise


def _watched(program: Program, watch: Watched, inputs: Inputs) -> dict[str, torch.Tensor]:
    with watch:
        return program.call(inputs)


def _resembles(wide: Run, own: Run) -> bool:
    """A compiled kernel may take float64 without complaint, and return garbage."""
    return all(
        a is not None and b is not None and largest(a - b) <= 0.1 * largest(b)
        for a, b in ((wide.outputs.get(name), own.outputs[name]) for name in own.outputs)
        if np.isfinite(b).all()  # type: ignore[arg-type]
    )


def _runs(program: Program, inputs: Inputs, how: How, dtype: torch.dtype) -> bool:
    try:
        program.run(inputs, replace(how, dtype=dtype))
    except Exception:
        return False
    return True
