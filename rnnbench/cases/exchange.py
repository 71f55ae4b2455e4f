"""Cases and answers as `.npz` files, for programs in other frameworks. Nothing is unpickled."""

import json
import math
import zipfile
import zlib
from pathlib import Path

import numpy as np

from rnnbench.cases.arrays import Arrays, draw_arrays, padded_steps
from rnnbench.cases.case import Case
from rnnbench.cases.formats import Format, format_of
from rnnbench.errors import UsageError

_UNREADABLE = (OSError, EOFError, ValueError, zipfile.BadZipFile, zlib.error)


def export_case(path: Path, case: Case, dtype: Format) -> None:
    """Write the case's arrays, and its description as JSON text under the key `case`."""
    stored = "float32" if dtype.name == "bfloat16" else dtype.name  # numpy has no bfloat16
    arrays = {
        name: a.astype(stored)
        for name, a in _without_padding(case, draw_arrays(case, dtype)).items()
    }
    arrays["case"] = np.array(json.dumps({"format": 1, "dtype": dtype.name, **case.to_dict()}))
    with path.open("wb") as file:
        np.savez(file, **arrays)  # type: ignore[arg-type]


def _without_padding(case: Case, arrays: Arrays) -> Arrays:
    """With no cotangent on padded steps, so that what a program leaves there has no effect."""
    if "grad_output" not in arrays or arrays["grad_output"].shape != case.output_shapes()["output"]:
        return arrays
    return arrays | {"grad_output": np.where(padded_steps(case), 0, arrays["grad_output"])}


def read_case(path: Path) -> tuple[Case, Format]:
    """The case of an exported file, and the dtype to which its numbers were rounded."""
    found = _read(path, {"case": 10**6})
    try:
        options = json.loads(str(found["case"]))
        version, dtype = options.pop("format"), options.pop("dtype")
    except (KeyError, ValueError, AttributeError, TypeError):
        raise UsageError(f"{path} holds no case; write one with `rnnbench export-case`") from None
    if version != 1:
        raise UsageError(f"{path} has case format {version}; upgrade rnnbench to read it")
    case, stored = Case(**options), format_of(dtype)
    expected = _without_padding(case, draw_arrays(case, stored))
    arrays = _without_padding(case, _read(path, {name: a.size for name, a in expected.items()}))
    for name, array in expected.items():
        if name not in arrays or not np.array_equal(arrays[name], array):
            raise UsageError(f"{name} in {path} is not what was exported; export the case again")
    return case, stored


def read_answer(path: Path, case: Case) -> Arrays:
    shapes = case.result_shapes()
    answer = _read(path, {name: math.prod(shape) for name, shape in shapes.items()})
    if answer.keys() <= set(case.output_names):  # from a program that has no gradients
        shapes = case.output_shapes()
    if missing := [name for name in shapes if name not in answer]:
        with zipfile.ZipFile(path) as archive:
            came = ", ".join(name.removesuffix(".npy") for name in archive.namelist())
        raise UsageError(
            f"{path} lacks {', '.join(missing)}. It has: {came or 'nothing'}. "
            f"Save one array under each of these keys: {', '.join(case.result_shapes())}"
        )
    for name, shape in shapes.items():
        array = answer[name]
        if array.dtype.kind != "f":
            raise UsageError(f"{name} in {path} has dtype {array.dtype}; save it as float32")
        if array.shape != shape:
            swapped = sorted(array.shape) == sorted(shape)
            advice = "it looks transposed, so swap its axes" if swapped else "use torch's shapes"
            raise UsageError(
                f"{name} in {path} has shape {array.shape}, expected {shape}; {advice}"
            )
    return answer


def require_unmixed(path: Path, case: Case, answer: Arrays) -> None:
    """Where the case's file has cotangents on padded steps, an answer's values there count."""
    cotangent = _read(path, {"grad_output": answer["output"].size})["grad_output"]
    is_mixed = (padded_steps(case) & (cotangent != 0) & (answer["output"] != 0)).any()
    if is_mixed and len(answer) > len(case.output_names):
        raise UsageError(
            f"{path} has cotangents on padded steps, and the answer has values there, which have "
            "gone into its gradients; export the case again, and answer that"
        )


def _read(path: Path, sizes: dict[str, int]) -> Arrays:
    """Those of the named arrays that the file has. One far above its size is refused unread."""
    arrays = {}
    try:
        with zipfile.ZipFile(path) as archive:
            for member in archive.infolist():
                name = member.filename.removesuffix(".npy")
                if name not in sizes:
                    continue
                if member.file_size > 64 * sizes[name] + 10**6:
                    raise ValueError(f"{name} is far larger than its {sizes[name]} numbers")
                with archive.open(member) as file:
                    arrays[name] = np.lib.format.read_array(file, allow_pickle=False)
    except _UNREADABLE as error:
        raise UsageError(
            f"can't read {path} as an .npz file of plain arrays ({error}); "
            "write it with numpy.savez, with no Python objects in it"
        ) from None
    return arrays
