"""What is known of the kernels that some code launches, and how Triton is made to tell."""

from collections.abc import Callable
from dataclasses import dataclass, field

FORMAT_NAMES = {"bf16": "bfloat16", "f16": "float16", "f32": "float32", "tf32": "tf32"}


@dataclass(eq=False)
class Launches:
    kernel: str = ""  # INTERPRETED or COMPILED, after the first
    formats: set[str] = field(default_factory=set)  # in which they compute
    untuned: bool = False  # one ran in one configuration of several
    overreading: set[str] = field(default_factory=set)  # those that read outside their tensors


@dataclass
class Launch:
    kernel_name: str = ""
    spans: list[tuple[int, int]] | None = None  # where its tensors lie. None stands for anywhere.


watchers: list[Launches] = []
under_way = Launch()


def around(owner: object, name: str, wrapper: Callable[..., object]) -> None:
    """Replaces one of Triton's functions. `wrapper` gets the original, and then its arguments."""
    original = getattr(owner, name)
    setattr(owner, name, lambda *args, **kwargs: wrapper(original, *args, **kwargs))


def lacking(what: str) -> NotImplementedError:
    return NotImplementedError(
        f"Triton's interpreter can't run {under_way.kernel_name}: {what}. "
        "A GPU can, with device='cuda'."
    )
