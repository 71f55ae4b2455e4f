"""A few numbers that stand for many tensors. Two sketches are about as far apart as those are.

Stored sketches are compared with new ones, so nothing here may ever change.
"""

import base64
from collections.abc import Iterable

import numpy as np

_SUMS = 4099  # a prime, so that the rows of a tensor don't line up
_CHUNK = 256 * _SUMS  # elements at a time
_MASKING = 0.99e9  # a number this large may be a mask's, and would drown all the others
_SEED = 20261229


def sketch(tensors: Iterable[np.ndarray | None], length: int) -> tuple[np.ndarray, float]:
    """`length` numbers, and the norm of all the tensors together. None stands for zeros.

    Each element is added to one of a few thousand sums with a random sign, and the sums are
    projected in the same way. A dense projection would cost `length` times as much.
    """
    sums, squares = np.zeros(_SUMS), 0.0
    for number, tensor in enumerate(tensors):
        flat = np.ravel(() if tensor is None else tensor)
        random = np.random.RandomState([_SEED, number])
        for start in range(0, flat.size, _CHUNK):
            chunk = _ordinary(flat[start : start + _CHUNK])
            squares += float(chunk @ chunk)
            signed = np.zeros(-(-chunk.size // _SUMS) * _SUMS)
            np.multiply(chunk, _signs(random, chunk.size), out=signed[: chunk.size])
            sums += np.roll(signed.reshape(-1, _SUMS).sum(axis=0), random.randint(_SUMS))
    projection = _signs(np.random.RandomState(_SEED), length * _SUMS).reshape(length, _SUMS)
    return projection @ sums / np.sqrt(length), float(np.sqrt(squares))


def _signs(random: np.random.RandomState, count: int) -> np.ndarray:
    bits = np.unpackbits(np.frombuffer(random.bytes(-(-count // 8)), np.uint8), count=count)
    return 1 - 2 * bits.view(np.int8)


def _ordinary(values: np.ndarray) -> np.ndarray:
    """A number of a mask's size counts by its logarithm, an infinity as its sign, and NaN as 2."""
    values = values.astype(np.float64, copy=False)
    if values.min() > -_MASKING and values.max() < _MASKING:
        return values
    sizes = np.log(np.maximum(abs(values), _MASKING)) / np.log(_MASKING)
    small = np.sign(values) * np.where(np.isinf(values), 1.0, sizes)
    return np.where(abs(values) < _MASKING, values, np.nan_to_num(small, nan=2.0))


def as_text(numbers: np.ndarray) -> str:
    return base64.b64encode(numbers.astype("<f8").tobytes()).decode()


def distance(first: str, second: str) -> float:
    """Between the tensors behind two stored sketches, of which the second may be `shortened`."""
    ours, theirs = (np.frombuffer(base64.b64decode(text), "<f8") for text in (first, second))
    return float(np.linalg.norm(ours[: len(theirs)] - theirs) * np.sqrt(len(ours) / len(theirs)))


def shortened(text: str) -> str:
    """Its first six numbers."""
    return text[:64]
