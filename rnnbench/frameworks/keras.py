"""What has to be known of Keras's layers, which on its torch back end are torch's modules."""

from typing import Any

from torch import Tensor, nn

from rnnbench.checks import BadArgumentError

STATEFUL = (
    "Its state survives calls, since a Keras layer has stateful=True. Switch that off for the "
    "check, and pass the state as initial_state."
)


def is_keras(layer: object) -> bool:
    return hasattr(type(layer), "stateless_call")


def layers_in(module: nn.Module) -> list[nn.Module]:
    """The outermost ones."""
    if is_keras(module):
        return [module]
    return [layer for part in module.children() for layer in layers_in(part)]


def require_built(layer: Any) -> None:
    """Weights that it made during a check would be taken away again."""
    if not layer.built:
        raise BadArgumentError(f"the Keras layer {layer.name} is not built yet; call it once first")


def kept_states(module: nn.Module) -> list[Tensor]:
    """Those of its stateful layers, which torch doesn't know of."""
    stateful = (part for part in module.modules() if is_keras(part) and vars(part).get("stateful"))
    return [state.value for layer in stateful for state in vars(layer).get("states") or ()]
