"""Finds workflows in the files and modules that the user names. A database never names what is imported."""

import sys
import tomllib
import traceback
from collections.abc import Iterator, Sequence
from importlib import import_module
from importlib.util import find_spec, module_from_spec, spec_from_file_location
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING, Any

from toolweave.common.errors import ToolweaveError, UsageError, describe, did_you_mean, listing

if TYPE_CHECKING:
    from toolweave import Workflow

_HOW_TO_NAME = (
    "Name it as file.py, file.py:name, module or module:name, or list it in pyproject.toml under "
    '[tool.toolweave] as workflows = ["file.py"].'
)


def listed_targets() -> tuple[list[str], Path]:
    """What `[tool.toolweave]` lists in the nearest pyproject.toml that has that table, and its folder."""
    for folder in (Path.cwd(), *Path.cwd().parents):
        path = folder / "pyproject.toml"
        if not path.is_file():
            continue
        try:
            settings = tomllib.loads(path.read_text(encoding="utf-8-sig")).get("tool", {}).get("toolweave")
        except (OSError, ValueError) as error:
            raise UsageError(f"Cannot read {path}: {error}. Correct the file.") from None
        if settings is not None:
            targets = settings.get("workflows", [])
            targets = [targets] if isinstance(targets, str) else targets
            if not (isinstance(targets, list) and all(isinstance(target, str) for target in targets)):
                raise UsageError(f'In {path}, workflows must be a list, as in workflows = ["shop.py:flow"].')
            return targets, folder
    return [], Path.cwd()


def load_workflows(targets: Sequence[str], db: Any = None) -> "dict[str, Workflow]":
    """The workflows by their names. With `db`, they use that database in place of their own.

    A target is `file.py`, `file.py:name`, `module`, `module:name`, or the name of a workflow that
    `[tool.toolweave]` lists. No targets means all that it lists.
    """
    flows = [flow for target in targets for flow in _named(target)] if targets else list(_listed())
    if not flows:
        raise UsageError(f"No workflow was named. {_HOW_TO_NAME}")
    found: dict[str, Workflow] = {}
    for flow in flows:
        if found.setdefault(flow.name, flow) is not flow:
            raise UsageError(
                f"Two workflows are named {flow.name!r}. Rename one, or pick one as file.py:name."
            )
    return {name: flow if db is None else flow.replace(db=db) for name, flow in found.items()}


def _listed() -> "Iterator[Workflow]":
    targets, folder = listed_targets()
    for target in targets:
        yield from _load(target, folder)


def _is_file(source: str) -> bool:
    return source.lower().endswith((".py", ".ipynb")) or bool(set(source) & set("/\\"))


def _named(target: str) -> "list[Workflow]":
    if ":" in target or _is_file(target):
        return _load(target, Path.cwd())
    listed = {flow.name: flow for flow in _listed()}
    if target in listed:
        return [listed[target]]
    _search_in(Path.cwd())
    top = target.partition(".")[0]
    if not (top.isidentifier() and (top in sys.modules or find_spec(top))):
        known = did_you_mean(target, listed) or (f" Listed: {listing(listed)}." if listed else "")
        raise UsageError(f"There is no workflow or module {target!r}.{known} {_HOW_TO_NAME}")
    return _load(target, Path.cwd())


def _load(target: str, folder: Path) -> "list[Workflow]":
    from toolweave import Workflow

    source, colon, name = target.rpartition(":")
    if not colon or target.endswith(".py"):  # a Windows path has a colon of its own
        source, name = target, ""
    members = vars(_import(source, folder))
    flows = {key: value for key, value in members.items() if isinstance(value, Workflow)}
    if not flows:
        raise UsageError(
            f"{source} has no Workflow at its top level. Assign one, as in flow = Workflow(...)."
        )
    if not name:
        return list(dict.fromkeys(flows.values()))
    choices = {flow.name: flow for flow in flows.values()} | flows
    if name not in choices:
        raise UsageError(f"{source} has no workflow {name!r}. It has: {listing(choices)}.")
    return [choices[name]]


def _search_in(folder: Path) -> None:
    if str(folder) not in sys.path:
        sys.path.insert(0, str(folder))


def _import(source: str, folder: Path) -> ModuleType:
    from toolweave.graphs.declaration import only_declaring

    _search_in(folder)
    before = only_declaring.set(True)
    try:
        return _import_file((folder / source).resolve()) if _is_file(source) else import_module(source)
    except ToolweaveError as error:
        if place := _place(error):
            error.add_note(place)
        raise
    except SystemExit as error:
        raise UsageError(
            f"Cannot import {source}: it exits with {error.code!r} {_place(error)}. "
            'Move what only a script should do under `if __name__ == "__main__":`.'
        ) from error
    except Exception as error:
        raise UsageError(f"Cannot import {source}: {describe(error)} {_place(error)}".rstrip()) from error
    finally:
        only_declaring.reset(before)


def _place(error: BaseException) -> str:
    """The top-level line that was running."""
    lines = [frame for frame in traceback.extract_tb(error.__traceback__) if frame.name == "<module>"]
    return f"({Path(lines[-1].filename).name}, line {lines[-1].lineno})" if lines else ""


def _import_file(path: Path) -> ModuleType:
    if not path.is_file():
        raise UsageError(f"There is no Python file {path}. Check the name and the working folder.")
    if path.suffix != ".py":
        raise UsageError(f"Cannot import {path}. Keep the workflow in a file whose name ends in .py.")
    root, name = path.parent, path.stem
    while (root / "__init__.py").exists():  # under its full name, so that its relative imports work
        root, name = root.parent, f"{root.name}.{name}"
    _search_in(root)
    if root != path.parent:
        return import_module(name.removesuffix(".__init__"))
    while name in sys.modules or name in sys.stdlib_module_names:
        if getattr(sys.modules.get(name), "__file__", None) == str(path):
            return sys.modules[name]
        name += "_"
    spec = spec_from_file_location(name, path)
    assert spec and spec.loader
    module = sys.modules[name] = module_from_spec(spec)
    try:
        spec.loader.exec_module(module)
    except BaseException:
        del sys.modules[name]
        raise
    return module
