"""What lets a reference read like its equations."""

from collections.abc import Iterator

from torch import Tensor


def steps(*sequences: Tensor) -> Iterator[tuple[Tensor, ...]]:
    """Along the second axis. Indexing each step would make the backward pass quadratic."""
    return zip(*(sequence.unbind(1) for sequence in sequences))


def row(vectors: Tensor) -> Tensor:
    return vectors[..., None, :]


def column(vectors: Tensor) -> Tensor:
    return vectors[..., None]


def scalar(numbers: Tensor) -> Tensor:
    """To multiply a matrix by."""
    return numbers[..., None, None]


def empty_memory(k: Tensor, v: Tensor) -> Tensor:
    """Zeros [B,H,K,V], for keys [B,T,H,K] and values [B,T,H,V]."""
    return k.new_zeros(len(k), *k.shape[2:], v.shape[-1])
