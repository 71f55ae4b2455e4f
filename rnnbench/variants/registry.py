"""Every built-in variant, by name."""

from functools import partial

from rnnbench.cases.case import Case
from rnnbench.cases.variant_names import applies
from rnnbench.errors import require_choice
from rnnbench.variants import compilers, derived, equations, modules, schedules, switches
from rnnbench.variants.ports import flax, keras, onnxruntime
from rnnbench.variants.variant import Variant

VARIANTS = {
    "fused": Variant(modules.fused),
    "native": Variant(modules.fused, switches.native_kernels),
    "stepwise": Variant(modules.stepwise),
    "cells": Variant(modules.cells),
    "stacked": Variant(modules.stacked),
    "functional": Variant(modules.functional),
    "loop": Variant(equations.loop),
    "premultiplied": Variant(equations.premultiplied),
    "chunked-gates": Variant(partial(equations.loop, how=equations.CHUNKED)),
    "inplace": Variant(partial(equations.loop, how=equations.IN_PLACE)),
    "unsafe-inplace": Variant(partial(equations.loop, how=equations.UNSAFE_IN_PLACE)),
    "clamp": Variant(partial(equations.loop, how=equations.CLAMP)),
    "maximum": Variant(partial(equations.loop, how=equations.MAXIMUM)),
    "manual-bptt": Variant(schedules.manual_bptt),
    "checkpointed": Variant(schedules.checkpointed),
    "custom-backward": Variant(derived.custom_backward),
    "scripted": Variant(compilers.scripted),
    "compiled": Variant(compilers.compiled, compilers.tracing_rnns),
    "exported": Variant(compilers.exported),
    "scan": Variant(compilers.scan),
    "autocast": Variant(switches.autocast, precision=switches.autocast_dtype),
    "autocast-cells": Variant(switches.autocast_cells, precision=switches.autocast_dtype),
    "autocast-rehearsed": Variant(switches.autocast_rehearsed, precision=switches.autocast_dtype),
    "tf32": Variant(modules.fused, partial(switches.force_tf32, on=True)),
    "ieee": Variant(modules.fused, partial(switches.force_tf32, on=False)),
    "flax": Variant(flax.layer),
    "keras-jax": Variant(partial(keras.layer, backend="jax")),
    "keras-torch": Variant(partial(keras.layer, backend="torch")),
    "onnxruntime": Variant(onnxruntime.layer),
}


def variant_for(name: str, case: Case) -> Variant:
    require_choice("variant", name, VARIANTS)
    if not applies(name, case.cell):
        raise NotImplementedError(f"{name} does not apply to the cell {case.cell}")
    return VARIANTS[name]
