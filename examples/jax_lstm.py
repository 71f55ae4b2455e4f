"""Answers an exported case with an LSTM written in JAX.

rnnbench export-case case.npz --cell lstm
python examples/jax_lstm.py case.npz answer.npz
rnnbench check answer.npz --case case.npz
"""

import sys

import jax
import jax.numpy as jnp
import numpy as np

LEAVES = ("x", "h0", "c0", "weight_ih_l0", "weight_hh_l0", "bias_ih_l0", "bias_hh_l0")
Arrays = dict[str, jax.Array]
State = tuple[jax.Array, jax.Array]


def lstm(a: Arrays) -> Arrays:
    def step(state: State, x_t: jax.Array) -> tuple[State, jax.Array]:
        h, c = state
        gates = x_t @ a["weight_ih_l0"].T + h @ a["weight_hh_l0"].T
        i, f, g, o = jnp.split(gates + a["bias_ih_l0"] + a["bias_hh_l0"], 4, axis=1)
        c = jax.nn.sigmoid(f) * c + jax.nn.sigmoid(i) * jnp.tanh(g)
        h = jax.nn.sigmoid(o) * jnp.tanh(c)
        return (h, c), h

    (h, c), output = jax.lax.scan(step, (a["h0"][0], a["c0"][0]), a["x"])
    return {"output": output, "h_n": h[None], "c_n": c[None]}


def main(case_file: str, answer_file: str) -> None:
    jax.config.update("jax_default_matmul_precision", "highest")  # GPUs and TPUs default to less
    case = np.load(case_file)
    outputs, pull_back = jax.vjp(lstm, {name: jnp.asarray(case[name]) for name in LEAVES})
    (gradients,) = pull_back({name: jnp.asarray(case[f"grad_{name}"]) for name in outputs})
    np.savez(answer_file, **outputs, **{f"grad_{name}": g for name, g in gradients.items()})


if __name__ == "__main__":
    main(*sys.argv[1:])
