"""Changes how torch's functions behave while a model runs, so that two dtypes can be compared."""

from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from rnnbench.cases.formats import FORMATS, format_of


class Widened(TorchFunctionMode):
    """For a float64 pass. It widens float32 constants that meet float64 values, such as a target
    that the loss closes over, and notes the narrowest format to which the model casts by itself.
    """

    narrowest = FORMATS["float64"]

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if any(isinstance(a, Tensor) and a.dtype == torch.float64 for a in args):
            mutates = getattr(func, "__name__", "").endswith(("_", "__setitem__"))
            args = [a if mutates and not i else _widened(a) for i, a in enumerate(args)]
            kwargs = {key: _widened(value) for key, value in kwargs.items()}
        result = func(*args, **kwargs)
        if isinstance(result, Tensor) and result.requires_grad and result.is_floating_point():
            self.narrowest = min(self.narrowest, format_of(result.dtype), key=lambda f: f.digits)
        return result


def _widened(value: Any) -> Any:
    narrow = (
        isinstance(value, Tensor) and value.is_floating_point() and value.dtype != torch.float64
    )
    return value.double() if narrow else value


class SameNoise(TorchFunctionMode):
    """torch draws other numbers for each dtype. This draws them in float32, and then casts."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name, kwargs = getattr(func, "__name__", ""), kwargs or {}
        if name in ("normal_", "uniform_"):
            return args[0].copy_(func(args[0].detach().float().clone(), *args[1:], **kwargs))
        if name not in ("randn", "rand", "randn_like", "rand_like"):
            return func(*args, **kwargs)
        own = args[0].dtype if name.endswith("like") else torch.get_default_dtype()
        return func(*args, **kwargs | {"dtype": torch.float32}).to(kwargs.get("dtype") or own)
