"""Other projects' plain-torch code, behind the built-in recurrences' signatures."""

import runpy
from functools import cache, partial
from importlib import import_module
from importlib.metadata import distribution


@cache
def fla(operator, name):
    """By its path: importing the package would start Triton."""
    path = distribution("fla-core").locate_file(f"fla/ops/{operator}/naive.py")
    return runpy.run_path(str(path))[name]


def fla_hgrn(x, g, initial_state=None):
    return fla("hgrn", "naive_recurrent_hgrn")(x, g, initial_state, True)


def fla_gla(q, k, v, g, initial_state=None):
    return fla("gla", "naive_recurrent_gla")(q, k, v, g, initial_state, True)


def fla_gated_delta(kind, **inputs):
    function = fla("gated_delta_rule", f"naive_{kind}_gated_delta_rule")
    return function(**inputs, output_final_state=True)


def transformers_mamba(x, delta, A, B, C, D):
    """It takes no initial state."""
    scan = import_module("transformers.models.mamba.modeling_mamba").mamba_selective_scan
    y, state = scan(x.mT, delta.mT, A, B.mT, C.mT, D, return_last_state=True)
    return y.mT, state


def mlstm_kernels(module, name, q, k, v, i, f, initial_state=None):
    """It has heads before time, and by default adds 1e-6 to the divisor."""
    function = getattr(import_module(f"mlstm_kernels.torch.{module}"), name)
    state = (*initial_state[:2], initial_state[2][..., None]) if initial_state else [None] * 3
    sequences = (t.transpose(1, 2).contiguous() for t in (q, k, v, i, f))
    h, (C, n, m) = function(*sequences, *state, return_last_states=True, eps=0.0)
    return h.transpose(1, 2), (C, n, m.reshape(n.shape[:2]))


STEPWISE = {
    "linear_scan": fla_hgrn,
    "selective_scan": transformers_mamba,
    "gla": fla_gla,
    "gated_delta": partial(fla_gated_delta, "recurrent"),
    "mlstm": partial(
        mlstm_kernels, "recurrent.native_sequence", "mlstm_recurrent_sequence__native_fw"
    ),
}
CHUNKED = {
    "gated_delta": partial(fla_gated_delta, "chunk"),
    "mlstm": partial(mlstm_kernels, "chunkwise.native", "mlstm_chunkwise__native_autograd"),
}
