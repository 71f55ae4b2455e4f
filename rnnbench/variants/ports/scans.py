"""`linear_scan` in JAX: x and g are [B,T,D], and the state is [B,D]."""

from typing import Any


def lax_scan(x: Any, g: Any, initial_state: Any = None) -> tuple[Any, Any]:
    import jax
    import jax.numpy as jnp

    def step(h: Any, given: tuple[Any, Any]) -> tuple[Any, Any]:
        h = given[1] * h + given[0]
        return h, h

    start = jnp.zeros_like(x[:, 0]) if initial_state is None else initial_state
    final, outputs = jax.lax.scan(step, start, (x.swapaxes(0, 1), jnp.exp(g).swapaxes(0, 1)))
    return outputs.swapaxes(0, 1), final


def associative_scan(x: Any, g: Any, initial_state: Any = None) -> tuple[Any, Any]:
    import jax
    import jax.numpy as jnp

    def joined(earlier: tuple[Any, Any], later: tuple[Any, Any]) -> tuple[Any, Any]:
        return later[0] * earlier[0], later[0] * earlier[1] + later[1]

    gates, h = jax.lax.associative_scan(joined, (jnp.exp(g), x), axis=1)
    h = h if initial_state is None else h + gates * initial_state[:, None]
    return h, h[:, -1]


FORMS = {"lax-scan": lax_scan, "associative-scan": associative_scan}
