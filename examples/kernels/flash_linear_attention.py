"""fla-core's kernels, as targets for the built-in recurrences. docs/triton.md has the commands."""

from dataclasses import replace
from functools import partial

from fla.ops import gated_delta_rule, gla, hgrn

from rnnbench import built_in

# --cell linear_scan
chunk_hgrn = partial(hgrn.chunk_hgrn, output_final_state=True)
recurrent_hgrn = partial(hgrn.fused_recurrent_hgrn, output_final_state=True)

# --cell gla
chunk_gla = partial(gla.chunk_gla, output_final_state=True)


def recurrent_gla(q, k, v, g, initial_state=None):
    return gla.fused_recurrent_gla(q, k, v, g, initial_state=initial_state, output_final_state=True)


# --cell gated_delta
chunk_gated_delta = partial(gated_delta_rule.chunk_gated_delta_rule, output_final_state=True)

# It has no backward pass, so it takes the recurrence below as its --cell.
recurrent_gated_delta = partial(
    gated_delta_rule.fused_recurrent_gated_delta_rule, output_final_state=True
)
gated_delta_values = replace(built_in("gated_delta"), gradients=False)
