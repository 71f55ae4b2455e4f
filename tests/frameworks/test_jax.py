"""`make test-frameworks`: JAX code on either side of a check."""

from dataclasses import replace
from functools import partial

import numpy as np
import pytest
import torch
from torch import nn

from rnnbench import Case, Recurrence, built_in, check, check_model, compare_models, from_jax
from rnnbench.variants.forms import form
from rnnbench.variants.ports.scans import associative_scan, lax_scan

pytestmark = pytest.mark.frameworks
jax = pytest.importorskip("jax")
jnp = jax.numpy

SCAN = built_in("linear_scan", 4)
SHORT = replace(SCAN, seq_lens=[1, 2, 9], regimes={})
X = torch.randn(6, 3, 4, generator=torch.Generator().manual_seed(0))


def changed(change):
    def scan(x, g, initial_state=None):
        return lax_scan(*change(x, g, initial_state))

    return scan


def in_chunks(x, g, initial_state=None):
    first, state = lax_scan(x[:, :4], g[:, :4], initial_state)
    if x.shape[1] <= 4:
        return first, state
    rest, state = lax_scan(x[:, 4:], g[:, 4:], jax.lax.stop_gradient(state))
    return jnp.concatenate([first, rest], 1), state


def with_rules(forward, backward):
    same = jax.custom_vjp(lambda x: x)
    same.defvjp(lambda x: (forward(x), None), lambda _, cotangent: (backward(cotangent),))
    return changed(lambda x, g, h: (same(x), g, h))


FAULTS = {
    "ignored-state": changed(lambda x, g, h: (x, g, None)),
    "row-leak": changed(lambda x, g, h: (x + (x - x.mean(0)) / 100 - 0 * x, g, h)),
    "future-leak": changed(lambda x, g, h: (x + (x[:, -1:] - x) / 100, g, h)),
    "missing-gradient": changed(lambda x, g, h: (x, jax.lax.stop_gradient(g), h)),
    "scaled-gradient": with_rules(lambda x: x, lambda cotangent: 1.001 * cotangent),
    "forward-mismatch": with_rules(lambda x: x * 1.001, lambda cotangent: cotangent),
    "reduced-precision": changed(lambda x, g, h: (x.astype("bfloat16").astype(g.dtype), g, h)),
    "truncated-bptt": in_chunks,
}


def test_the_default_check_of_a_scan_passes_with_every_law_and_leaves_x64_off():
    report = check(from_jax(lax_scan), "linear_scan")
    assert report.verdict == "ok" and "float64" not in report.unchecked
    assert {"gradients", "row-leak", "future-leak", "state-handoff", "widths"} <= {*report.checked}
    assert report.details["kernel"] == "XLA" and jnp.zeros(1).dtype == "float32"


@pytest.mark.parametrize("cause", FAULTS)
def test_a_fault_gets_its_cause_and_place(cause):
    report = check(from_jax(FAULTS[cause]), SHORT)
    assert (report.verdict, report.cause) == ("wrong", cause) and report.where.tensor


def test_finite_differences_find_a_wrong_rule_without_a_reference():
    alone = replace(SHORT, reference=None)
    assert check(from_jax(associative_scan), alone).verdict == "ok"
    assert check(from_jax(FAULTS["scaled-gradient"]), alone).cause == "scaled-gradient"


@pytest.mark.parametrize("dtype", ["float64", "bfloat16"])
def test_it_runs_in_the_dtype_that_is_asked_for(dtype):
    report = check(from_jax(lax_scan), replace(SHORT, seq_lens=[9]), dtype=dtype)
    assert report.verdict == "ok" and (report.relative_error < 1e-14) == (dtype == "float64")


def test_a_jax_reference_judges_torch_code():
    by_jax = replace(SHORT, reference=from_jax(lax_scan))
    assert check(form("linear_scan", "parallel-scan"), by_jax).verdict == "ok"

    def slightly(x, g, initial_state=None):
        return SCAN.reference(x * (1 + 2e-5), g, initial_state)

    assert check(slightly, by_jax).verdict == "wrong"


def cancelling(x):
    return (x.astype("float32") + (large := 1000 * jnp.cos(x).astype("float32"))) - large


def test_a_reference_that_casts_is_widened_and_one_that_hides_is_no_exact_answer():
    assert compare_models(from_jax(cancelling), lambda x: x + 0, X).relative_error < 1e-9

    def hiding(x):
        narrow = jax.ShapeDtypeStruct(x.shape, "float32")
        return jax.pure_callback(lambda own: np.asarray(cancelling(own)), narrow, x)

    report = compare_models(from_jax(hiding), lambda x: x + 0, X, skip="gradients")
    assert report.verdict == "inconclusive" and "pure_callback" in report.reason


def test_a_form_that_loses_digits_is_lossy():
    def lossy(x, g, initial_state=None):
        output, state = lax_scan(x, g, initial_state)
        return (output + (large := 1000 * jnp.cos(x))) - large, state

    assert check(from_jax(lossy), replace(SHORT, seq_lens=[9])).cause == "lossy-form"


def elman(params, x, nested):
    def step(h, x_t):
        h = jnp.tanh(x_t @ params["cell"]["wx"] + h @ params["cell"]["wh"] + params["bias"])
        return h, h

    final, output = jax.lax.scan(step, nested["h"], x)
    return {"output": output * nested["scale"], "final": (final, final.argmax(-1))}


class Elman(nn.Module):
    def __init__(self, params):
        super().__init__()
        self.b = nn.Parameter(torch.tensor(params["bias"]))
        self.x, self.h = nn.Linear(4, 5, bias=False), nn.Linear(5, 5, bias=False)
        self.h.weight.data, self.x.weight.data = (
            torch.tensor(w.T) for w in params["cell"].values()
        )
        self.drop = nn.Dropout(0.5)

    def forward(self, x, nested):
        h, outputs = nested["h"], []
        for x_t in self.drop(x):
            outputs.append(h := (self.x(x_t) + self.h(h) + self.b).tanh())
        return {"output": torch.stack(outputs) * nested["scale"], "final": (h, h.argmax(-1))}


def elman_params():
    draw = partial(np.random.RandomState(0).uniform, -0.5, 0.5)
    params = {"cell": {"wx": draw((4, 5)), "wh": draw((5, 5))}, "bias": draw(5)}
    return jax.tree.map(lambda own: own.astype("float32"), params)


def test_leaves_are_parameters_by_their_paths_and_nests_pass_through():
    model, nested = from_jax(elman, elman_params()), {"h": jnp.ones((3, 5)), "scale": 2}
    report = check_model(model, X.numpy(), nested)
    assert report.verdict == "ok"
    assert {"grad_cell.wx", "grad_cell.wh", "grad_bias", "final.0"} <= report.tensors.keys()


def test_a_port_with_its_own_layout_is_compared_in_both_directions():
    params, nested = elman_params(), {"h": torch.ones(3, 5), "scale": 2}
    in_jax, in_torch = from_jax(elman, params), Elman(params)
    for sides in ((in_jax, in_torch), (in_torch, in_jax)):
        report = compare_models(*sides, X, nested)
        assert report.verdict == "ok", report
        assert {"gradients", "finite differences"} <= {*report.checked}
    in_torch.h.weight.register_hook(lambda gradient: 2 * gradient)
    assert compare_models(in_jax, in_torch, X, nested).cause == "scaled-gradient"
    lost = from_jax(lambda p, *given: elman(p | {"bias": 0}, *given), params)
    assert compare_models(Elman(params), lost, X, nested).cause == "missing-bias"


def test_further_derivatives_are_those_of_jax():
    also = ["second derivatives", "forward mode", "vmap"]
    report = check(from_jax(lax_scan), replace(SHORT, seq_lens=[5]), also=also)
    assert report.verdict == "ok" and {*also} <= {*report.checked}


def test_complex_numbers_have_the_gradients_of_torch():
    z = torch.complex(X, X.flip(0))
    assert compare_models(lambda z: (z * z).exp(), from_jax(lambda z: jnp.exp(z * z)), z)


def test_noise_from_a_key_is_the_same_in_float64():
    def noisy(x, key):
        return x * jax.random.bernoulli(key, 0.5, x.shape) + jax.random.normal(key, x.shape)

    assert check_model(from_jax(noisy), X, jax.random.key(0)).verdict == "ok"


def test_code_may_slice_by_lengths_or_branch_on_values():
    def last(x, lengths):
        return jnp.stack([x[: lengths[row], row].sum(0) for row in range(3)])

    report = check_model(from_jax(last), X, torch.tensor([2, 6, 1]))
    assert report.verdict == "ok" and "float64" not in report.unchecked
    report = check_model(from_jax(lambda x: jnp.tanh(x) if x.sum() < 1e3 else x), X)
    assert report.verdict == "ok" and "can't trace" in report.unchecked["float64"]


def test_a_function_that_is_not_differentiable_is_told_so():
    def doubling(x):
        return jax.lax.while_loop(lambda own: abs(own).sum() < 500, lambda own: 2 * own, x)

    report = compare_models(lambda x: 16 * x, from_jax(doubling), X)
    assert report.verdict == "error" and "can't differentiate doubling" in report.reason
    assert compare_models(lambda x: 16 * x, from_jax(doubling), X, skip="gradients")


def test_another_nest_is_an_error_that_gives_both():
    swapped = from_jax(lambda x, g, initial_state=None: lax_scan(x, g, initial_state)[::-1])
    report = check(swapped, SHORT)
    assert report.verdict == "error" and "same order, nest and layout" in report.reason


def test_inputs_from_a_fixed_key_pass_no_law_that_needs_two_draws():
    def inputs(seq_len, batch):
        x, g = jax.random.uniform(jax.random.key(0), (2, batch, seq_len, 4))
        return x, -g

    report = check(from_jax(lax_scan), Recurrence(inputs, seq_lens=[2, 5]))
    assert report and "same numbers" in report.unchecked["future-leak"]


def flax_gru(library, x, state, w, lengths=None, keep_order=True, masks=True):
    """One layer in both directions, from torch's weights."""
    outputs, finals = [], []
    for side, end in enumerate(("_l0", "_l0_reverse")):
        own = {
            n: jnp.split(w[n + end], 3) for n in ("weight_ih", "weight_hh", "bias_ih", "bias_hh")
        }
        options = {"time_major": True, "return_carry": True, "reverse": bool(side)}
        given = {"initial_carry": state[side], "seq_lengths": lengths if masks else None}
        final, output = library(own, options | {"keep_order": keep_order}, x, given)
        outputs.append(output), finals.append(final)
    return jnp.concatenate(outputs, -1), jnp.stack(finals)


def linen(own, options, x, given):
    from flax import linen

    cell = {}
    for gate, w_i, w_h, b_i, b_h in zip("rzn", *own.values()):
        cell[f"i{gate}"] = {"kernel": w_i.T, "bias": b_i + b_h * (gate != "n")}
        cell[f"h{gate}"] = {"kernel": w_h.T} | ({"bias": b_h} if gate == "n" else {})
    return linen.RNN(linen.GRUCell(5), **options).apply({"params": {"cell": cell}}, x, **given)


def nnx(own, options, x, given):
    from flax import nnx

    cell = nnx.GRUCell(4, 5, rngs=nnx.Rngs(0))
    whole = {name: jnp.concatenate(parts) for name, parts in own.items()}
    cell.dense_i.kernel = nnx.Param(whole["weight_ih"].T)
    cell.dense_h.kernel = nnx.Param(whole["weight_hh"].T)
    cell.dense_i.bias = nnx.Param(whole["bias_ih"] + whole["bias_hh"])
    return nnx.RNN(cell, **options)(x, **given)


@pytest.mark.parametrize(
    ("library", "options", "cause"),
    [
        (linen, {}, None),
        (linen, {"keep_order": False}, "reversed-output"),
        (linen, {"masks": False}, "padding-leak"),
        (nnx, {}, "missing-bias"),
    ],
)
def test_flax_is_right_whatever_it_leaves_in_the_padding_and_a_slip_is_named(
    library, options, cause
):
    sizes = {"seq_len": 6, "batch": 3, "input_size": 4, "hidden_size": 5}
    case = Case("gru", **sizes, bidirectional=True, lengths=[4, 6, 2])
    report = check(from_jax(partial(flax_gru, library, **options)), case)
    assert (report.verdict, report.cause) == ("wrong" if cause else "ok", cause)


def test_a_module_that_holds_its_weights_has_them_checked():
    from flax import nnx

    report = check_model(from_jax(nnx.Linear(4, 2, rngs=nnx.Rngs(0))), X)
    assert report.verdict == "ok" and {"grad_kernel", "grad_bias"} <= report.tensors.keys()


def test_a_dict_of_outputs_keeps_its_order():
    in_jax = from_jax(lambda x: {"y": jnp.sin(x), "h": jnp.cos(x)})
    assert compare_models(lambda x: (x.sin(), x.cos()), in_jax, X).verdict == "ok"


def test_code_that_was_not_wrapped_is_told_of_from_jax():
    assert "from_jax" in check(lax_scan, SHORT).reason
