"""Each built-in recurrence's forms beside its stepwise one, and beside public plain-torch code.

For the public code, put what `make test-kernels` installs on PYTHONPATH.
"""

import argparse
import time
from collections.abc import Callable
from contextlib import ExitStack
from importlib.util import find_spec
from typing import Any

import numpy as np
import torch

from rnnbench.judge.discrepancy import Discrepancy
from rnnbench.judge.subjects.caller import FLOAT64, Caller
from rnnbench.judge.subjects.draws import Size
from rnnbench.judge.subjects.protocol import How
from rnnbench.judge.subjects.torch.subject import TorchSubject
from rnnbench.judge.subjects.torch.tensors import inputs_of
from rnnbench.measure.passes import function_step
from rnnbench.measure.subjects import timed_call
from rnnbench.recurrences.built_in import FORMS, built_in
from rnnbench.variants.forms import form
from tests.public_forms import CHUNKED, STEPWISE

SEQ_LEN, BATCH, WIDTH = 1024, 2, 32  # the workload length-1024
CPU = torch.device("cpu")
TIMES_FASTER = 5


def peers(cell: str) -> dict[str, Callable[..., Any]]:
    package = {"mlstm": "mlstm_kernels", "selective_scan": None}.get(cell, "fla")
    if package is None or find_spec(package) is None:
        return {}
    kinds = {"stepwise": STEPWISE, "chunked": CHUNKED}
    return {f"{package} {kind}": forms[cell] for kind, forms in kinds.items() if cell in forms}


def measured(cell: str, forms: dict[str, Any], rounds: int) -> dict[str, tuple[float, float]]:
    """The least CPU time of a training step, taken in turns, and the worst tensor's error."""
    recurrence = built_in(cell, WIDTH)
    size = Size(SEQ_LEN, BATCH)

    def results(code: Any, given: Any, how: How) -> Any:
        inputs = inputs_of(given, {}, None)
        return Caller(TorchSubject(code, CPU), inputs, how).run(inputs, how).results

    plain = timed_call(recurrence.reference, recurrence, size, CPU, None)
    exact = results(*plain, How(wide=FLOAT64))
    errors, steps, seconds = {}, {}, dict.fromkeys(forms, np.inf)
    with ExitStack() as stack:
        for name, impl in forms.items():
            code, given = timed_call(impl, recurrence, size, CPU, None)
            got = results(code, given, How())
            found = (Discrepancy.between(got[n], exact[n], 1.0) for n in exact)
            errors[name] = max(tensor.relative_error for tensor in found)
            steps[name] = stack.enter_context(function_step(code, given, True))
        for _ in range(rounds):
            for name, step in steps.items():
                start = time.process_time()
                step()
                seconds[name] = min(seconds[name], time.process_time() - start)
    return {name: (seconds[name], errors[name]) for name in forms}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cells", nargs="*", default=list(FORMS))
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--compiled", action="store_true", help="that form too; it takes minutes")
    args = parser.parse_args()
    torch.set_num_threads(1)
    misses = []
    print("| Recurrence | Form | Training step, ms | Times faster than stepwise | Relative error |")
    print("|---|---|---|---|---|")
    for cell in args.cells:
        ours = {n: form(cell, n) for n in FORMS[cell] if args.compiled or n != "compiled"}
        found = measured(cell, ours | peers(cell), args.rounds)
        for name, (seconds, error) in found.items():
            ratio = found["stepwise"][0] / seconds
            print(
                f"| {cell} | {name} | {1e3 * seconds:.1f} | {ratio:.2g} | {error:.1e} |", flush=True
            )
        seconds, error = min(found[name] for name in ours)
        if found["stepwise"][0] < TIMES_FASTER * seconds:
            misses.append(f"{cell} is not {TIMES_FASTER} times faster than stepwise")
        for name in peers(cell):
            misses += [f"{cell} is slower than {name}"] if seconds > found[name][0] else []
            misses += [f"{cell} has a larger error than {name}"] if error > found[name][1] else []
    raise SystemExit("\n".join(misses) or 0)


if __name__ == "__main__":
    main()
