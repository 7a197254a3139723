"""Text files under one folder."""

import contextlib
import os
import shutil
import uuid
from collections.abc import Iterator
from pathlib import Path
from typing import Any, Unpack

from ...common.errors import DeclarationError, ToolError
from ..context import ToolContext
from ..tool import tool
from ..toolkit import Selection, Toolkit, select

_MOST_LISTED = 1000


class _Root:
    def __init__(self, folder: str | os.PathLike[str]) -> None:
        self.folder = Path(folder).expanduser().resolve()
        if self.folder.exists() and not self.folder.is_dir():
            raise DeclarationError(f"file_tools needs a folder as its root, and {self.folder} is a file.")

    def locate(self, path: str, *, follow: bool = True) -> Path:
        """Where a path really leads. Without `follow`, a link at its end stands for itself."""
        joined = self.folder / path.replace("\\", "/")
        keep_name = not follow and joined.name != ".."
        found = joined.parent.resolve() / joined.name if keep_name else joined.resolve()
        # At a loop of links resolve() gives up and tidies the rest as text, which may still hold a link.
        settled = found.parent if keep_name else found
        if not found.is_relative_to(self.folder) or settled.resolve() != settled:
            raise ToolError(
                f"{path!r:.200} is outside the folder. Use a path inside it, such as 'notes/a.txt'."
            )
        return found

    def key(self, path: str) -> list[str]:
        """By where the path leads, so that two spellings of one file are ordered, across roots too."""
        return [f"file:{self.locate(path, follow=follow).as_posix()}" for follow in (True, False)]

    @contextlib.contextmanager
    def at(self, path: str, *, follow: bool = True) -> Iterator[Path]:
        """Locate a path, and report what goes wrong without showing where the root is."""
        try:
            yield self.locate(path, follow=follow)
        except FileNotFoundError:
            raise ToolError(f"{path!r:.200} does not exist. List the folder to see what does.") from None
        except OSError as error:
            raise ToolError(f"{path!r:.200}: {error.strerror}.") from None
        except (ValueError, RuntimeError):  # a NUL or half a character in the name, or a loop of links
            raise ToolError(f"{path!r:.200} is not a valid path.") from None


def file_tools(
    root: str | os.PathLike[str],
    *,
    readonly: bool = False,
    max_bytes: int = 1_000_000,
    **selection: Unpack[Selection],
) -> Toolkit:
    """`read_file` and `list_files`, and unless `readonly` also `write_file` and `delete_file`.

    No path leaves `root`, by `..` or by a link. The first write creates the folder if need be.
    """
    inside = _Root(root)

    @tool(reads=inside.key)
    def read_file(path: str, encoding: str = "utf-8") -> str:
        """Read a text file."""
        with inside.at(path) as file:
            _require_plain(file, path)
            with file.open("rb") as stream:
                data = stream.read(max_bytes + 1)
        if len(data) > max_bytes:
            raise ToolError(f"{path!r} is larger than the limit of {max_bytes:,} bytes.")
        try:
            text = data.decode(encoding)
        except LookupError:
            raise ToolError(
                f"{encoding!r:.80} is not an encoding. Try 'utf-8', 'cp1252' or 'utf-16'."
            ) from None
        except UnicodeError:
            text = None
        if text is None or "\0" in text:
            raise ToolError(
                f"{path!r} is not text in {encoding}. If it is text, pass its encoding, "
                "such as 'cp1252', 'utf-16' or 'gb18030'."
            )
        return text.removeprefix("\ufeff")

    @tool(reads=inside.key)
    def list_files(path: str = ".") -> list[str]:
        """List a folder. The names of folders end with a slash."""
        with inside.at(path) as folder:
            if folder == inside.folder and not folder.exists():
                return []
            with os.scandir(folder) as entries:
                names = sorted(entry.name + "/" * entry.is_dir(follow_symlinks=False) for entry in entries)
        more = len(names) - _MOST_LISTED
        return names if more <= 0 else [*names[:_MOST_LISTED], f"... and {more:,} more"]

    @tool(writes=inside.key, idempotent=True)
    def write_file(path: str, content: str) -> dict[str, Any]:
        """Create a text file, with its folders, or replace all that it holds."""
        data = content.encode(errors="replace")
        if len(data) > max_bytes:
            raise ToolError(f"The content has {len(data):,} bytes, and the limit is {max_bytes:,}.")
        with inside.at(path) as file:
            if file == inside.folder:
                raise ToolError("The path needs a file name.")
            _require_plain(file, path)
            _replace(file, data)
        return {"path": path, "bytes": len(data)}

    @tool(writes=inside.key, idempotent=True)
    def delete_file(path: str, ctx: ToolContext) -> dict[str, str]:
        """Delete one file."""
        with inside.at(path, follow=False) as file:
            if not file.is_symlink():
                _require_plain(file, path)
            file.unlink(missing_ok=ctx.attempt > 1)
        return {"deleted": path}

    return select([read_file, list_files, *([] if readonly else [write_file, delete_file])], selection)


def _require_plain(file: Path, path: str) -> None:
    """Opening a pipe or a device could block for ever."""
    if file.exists() and not file.is_file():
        raise ToolError(f"{path!r} is {'a folder, ' if file.is_dir() else ''}not a plain file.")


def _replace(file: Path, data: bytes) -> None:
    """A crash leaves the old content or the new, and a hard link's other names keep the old."""
    if file.exists() and not os.access(file, os.W_OK):
        raise PermissionError(0, "The file is write-protected")
    file.parent.mkdir(parents=True, exist_ok=True)
    draft = file.with_name(f".{uuid.uuid4().hex}.draft")
    try:
        with draft.open("xb") as stream:
            if file.exists():
                shutil.copymode(file, draft)
            stream.write(data)
            stream.flush()
            os.fsync(stream.fileno())
        draft.replace(file)
    finally:
        draft.unlink(missing_ok=True)
