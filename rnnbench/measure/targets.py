"""Finds what a TARGET names: a variant, `package.module:name` or `file.py:name`."""

import importlib
import importlib.machinery
import importlib.util
import inspect
import sys
from pathlib import Path
from typing import Any

from torch import nn

from rnnbench.cases.case import CELLS, Case
from rnnbench.cases.variant_names import forms_of
from rnnbench.checks import BadArgumentError
from rnnbench.errors import UsageError, one_line
from rnnbench.judge.subjects.triton.switch import INSTALL
from rnnbench.measure.plan import Project, names_file, target_file
from rnnbench.recurrences import cells
from rnnbench.recurrences.built_in import FORMS, built_in
from rnnbench.recurrences.recurrence import Recurrence
from rnnbench.variants.forms import form
from rnnbench.variants.registry import VARIANTS

OURS = Path(__file__).resolve().parents[1]
VARIANT_NAMES = dict.fromkeys([*VARIANTS, *(name for cell in FORMS for name in forms_of(cell))])


class NotFoundError(UsageError):
    """The project has no such file, module or name."""


def load_target(target: str, project: Project, reuse: bool = False) -> Any:
    """Modules are looked up in the project's folder first, unless it is installed.

    With `reuse`, a file that has been loaded is not run again.
    """
    place, _, name = target.rpartition(":")
    if not place:
        if target in VARIANT_NAMES:
            return target
        raise UsageError(
            f"unknown target {target!r}; write file.py:name, package.module:name or one of "
            + ", ".join(VARIANT_NAMES)
        )
    is_file, root = names_file(target), Path(project.root)
    if is_file and not (root / place).is_file():
        raise NotFoundError(f"there is no file {place}")
    sys.path[:] = [_in_checkout(path, project) for path in sys.path]
    folders = ([(root / place).parent] if is_file else []) + [root, root / "src"]
    at = len(sys.path) if project.installed and not is_file else 0
    sys.path[at:at] = [str(folder) for folder in folders if str(folder) not in sys.path[:3]]
    known = set(sys.modules)
    caching, sys.dont_write_bytecode = sys.dont_write_bytecode, True  # leave the tree as it is
    try:
        found = _import_file(root / place, reuse) if is_file else importlib.import_module(place)
    except (Exception, SystemExit) as error:
        if isinstance(error, ModuleNotFoundError) and f"{place}.".startswith(f"{error.name}."):
            raise NotFoundError(f"there is no module {place}") from None
        if isinstance(error, ModuleNotFoundError) and error.name == "triton":
            raise UsageError(f"can't import {place}: it needs Triton; {INSTALL}") from error
        raise UsageError(
            f"can't import {place}: {one_line(error)}. Fix that, or install what it needs and list "
            "it in requirements.txt; a target is file.py:name or package.module:name"
        ) from error
    finally:
        sys.dont_write_bytecode = caching
    _require_checkout(set(sys.modules) - known, project)
    for part in name.split("."):
        if not hasattr(found, part):
            public = [
                key for key, value in vars(found).items() if callable(value) and key[0] != "_"
            ]
            raise NotFoundError(
                f"{place} has no {name}; it has {', '.join(public[-20:]) or 'nothing'}"
            )
        found = getattr(found, part)
    if not callable(found) and not isinstance(found, Recurrence):
        raise UsageError(f"{target} is of type {type(found).__name__}; name a module or a function")
    return found


def _in_checkout(path: str, project: Project) -> str:
    """Where a commit is measured with the packages at hand, the project may be installed among
    them, from the working tree. This gives the commit's own copy of such a path.
    """
    tree, checkout = project.in_place_of, project.top
    if (
        not tree
        or not (resolved := Path(path).resolve()).is_relative_to(tree)
        or resolved.is_relative_to(checkout)
    ):
        return path
    installed = {"site-packages", ".asv"} & set(resolved.parts) or resolved.is_relative_to(OURS)
    python = resolved.is_relative_to(Path(sys.base_prefix).resolve())
    return path if installed or python else str(Path(checkout, resolved.relative_to(tree)))


def _require_checkout(modules: set[str], project: Project) -> None:
    if not project.in_place_of:
        return
    working_root = project.in_place_of / Path(project.root).relative_to(project.top)
    for name in modules:
        file = getattr(sys.modules[name], "__dict__", {}).get("__file__")
        if not isinstance(file, str) or not Path(file).is_absolute():
            continue
        if _in_checkout(file, project) != file:
            raise UsageError(
                f"{name} comes from the working tree, and not from the commit; without --existing, "
                "the commit is installed"
            )
        is_installed = not Path(file).resolve().is_relative_to(project.top)
        if is_installed and "." not in name and target_file(working_root, f"{name}:"):
            raise NotFoundError(f"it has no {name}, and the installed one is not that commit's")


def _import_file(path: Path, reuse: bool) -> Any:
    top = path.resolve().parent
    while (top / "__init__.py").is_file():
        top = top.parent
    if top != path.resolve().parent:  # inside a package, where it may use relative imports
        sys.path.insert(0, str(top))
        return importlib.import_module(
            ".".join(path.resolve().relative_to(top).with_suffix("").parts)
        )
    name = f"rnnbench_target_{path.stem}"
    if reuse and getattr(sys.modules.get(name), "__file__", None) == str(path):
        return sys.modules[name]
    loader = importlib.machinery.SourceFileLoader(name, str(path))
    spec: Any = importlib.util.spec_from_file_location(name, path, loader=loader)
    sys.modules[name] = module = importlib.util.module_from_spec(spec)
    loader.exec_module(module)
    return module


def instantiate(found: Any, case: Case) -> Any:
    """Build a class as `cls(input_size, hidden_size, **options)`. Anything else is ready."""
    if not isinstance(found, type):
        return found
    options = case.layer_options()
    parameters = inspect.signature(found).parameters
    for name, value in case.equations.torch_options.items():
        if name in parameters or issubclass(found, nn.RNN):
            options[name] = value
    try:
        return found(case.input_size, case.hidden_size, **options)
    except TypeError as error:
        if lacking := [name for name in options if f"keyword argument '{name}'" in str(error)]:
            raise NotImplementedError(f"{found.__name__} takes no argument {lacking[0]}") from None
        raise BadArgumentError(
            f"can't build {found.__name__}(input_size, hidden_size): {error}. "
            "Give it that signature, or name an instance"
        ) from error


def sizes_of(module: object, cell: str) -> dict[str, int]:
    """Those that an instance was built with, if it is one and they can be told."""
    if not isinstance(module, nn.Module):
        return {}
    for part in module.modules():
        sizes = {name: getattr(part, name, None) for name in ("input_size", "hidden_size")}
        if all(isinstance(size, int) for size in sizes.values()):
            return sizes  # type: ignore[return-value]
    for name, weight in module.named_parameters():
        if name.endswith(("weight_ih", "weight_ih_l0")) and weight.dim() == 2:
            return {
                "input_size": weight.shape[1],
                "hidden_size": len(weight) // len(cells.CELLS[cell].gates),
            }
    return {}


def load_recurrence(
    cell: str, project: Project, width: int, heads: int | None = None
) -> Recurrence:
    """`cell` is a built-in recurrence's name, or names a `Recurrence` as a target does."""
    if ":" not in cell:
        return built_in(cell, width, heads)
    found = load_target(cell, project, reuse=True)
    if not isinstance(found, Recurrence):
        raise UsageError(f"{cell} is no rnnbench.Recurrence, but {type(found).__name__}")
    return found


def for_recurrence(found: Any, cell: str) -> Any:
    """Build a class as `cls()`. A function or a module is ready."""
    if isinstance(found, str) and cell in FORMS:
        return form(cell, found)
    if not callable(found):
        raise UsageError("with a recurrence, TARGET is a function, a module or a class of your own")
    try:
        return found() if isinstance(found, type) else found
    except Exception as error:
        raise UsageError(
            f"can't build {found.__name__}(): {one_line(error)}. Name an instance instead"
        ) from error


def require_model_function(found: Any) -> None:
    """Where no cell is given, the target must make a whole model."""
    try:
        if not isinstance(found, (type, nn.Module)):
            inspect.signature(found).bind()
            return
    except TypeError:
        pass
    raise UsageError(
        f"give --cell, as one of {', '.join([*CELLS, *FORMS])} or a Recurrence's file.py:name. "
        "For a whole model, name a function with no arguments that returns (model, *inputs)"
    )
