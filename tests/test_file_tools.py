import os

import pytest

from toolweave import ToolContext, ToolError, analyze
from toolweave.tools import file_tools


@pytest.fixture
def root(tmp_path):
    root = tmp_path / "root"
    (root / "notes").mkdir(parents=True)
    (root / "notes/a.txt").write_text("alpha")
    (tmp_path / "root-secret.txt").write_text("secret")
    (root / "alias").symlink_to("notes")
    (root / "out").symlink_to(tmp_path)
    (root / "leak").symlink_to(tmp_path / "root-secret.txt")
    (root / "dangling").symlink_to(tmp_path / "new.txt")
    (root / "loop").symlink_to("loop")
    return root


@pytest.fixture
def files(root):
    return file_tools(root, max_bytes=100)


def test_a_file_is_written_listed_read_and_deleted(files):
    assert files["write_file"]("new/猫.txt", "a\r\nb") == {"path": "new/猫.txt", "bytes": 4}
    assert files["list_files"]("new") == ["猫.txt"]
    assert files["read_file"]("new\\猫.txt") == "a\r\nb"
    files["delete_file"]("new/猫.txt", ToolContext())
    assert files["list_files"]("new") == []


@pytest.mark.parametrize(
    "path",
    [
        "../root-secret.txt",
        "..\\root-secret.txt",
        "notes/../../root-secret.txt",
        "{outside}/root-secret.txt",
        "out/root-secret.txt",
        "leak",
        "dangling",
        "missing/../leak",
        "loop/../leak",
        "loop/../out/root-secret.txt",
    ],
)
def test_no_path_leaves_the_root(files, tmp_path, path):
    path = path.format(outside=tmp_path)
    for name, more in (("read_file", []), ("list_files", []), ("write_file", ["changed"])):
        with pytest.raises(ToolError, match=r"outside the folder|not a valid path"):
            files[name](path, *more)
    assert (tmp_path / "root-secret.txt").read_text() == "secret"
    assert not (tmp_path / "new.txt").exists()


def test_deleting_removes_a_link_and_never_what_is_outside(files, root, tmp_path):
    files["delete_file"]("leak", ToolContext())
    for path in ("out/root-secret.txt", "../root-secret.txt", "..", "."):
        with pytest.raises(ToolError):
            files["delete_file"](path, ToolContext())
    assert not (root / "leak").is_symlink()
    assert (tmp_path / "root-secret.txt").exists()


def test_writing_keeps_the_mode_and_spares_a_hard_links_other_name(files, root, tmp_path):
    (root / "hard").hardlink_to(tmp_path / "root-secret.txt")
    (root / "hard").chmod(0o600)
    files["write_file"]("hard", "changed")
    assert (tmp_path / "root-secret.txt").read_text() == "secret"
    assert (root / "hard").stat().st_mode & 0o777 == 0o600


@pytest.mark.parametrize(
    ("path", "message"),
    [
        ("missing", "does not exist"),
        ("notes", "a folder"),
        ("pipe", "not a plain file"),
        ("big", "100 bytes"),
        ("latin", "pass its encoding"),
        ("wide", "pass its encoding"),
        ("a\0b", "not a valid path"),
        ("x" * 300, "too long"),
    ],
)
def test_what_cannot_be_read_is_explained_without_the_root(files, root, path, message):
    os.mkfifo(root / "pipe")
    (root / "big").write_text("x" * 101)
    (root / "latin").write_bytes("café".encode("cp1252"))
    (root / "wide").write_bytes("cafe".encode("utf-16-le"))
    with pytest.raises(ToolError, match=message) as raised:
        files["read_file"](path)
    assert str(root) not in str(raised.value)


@pytest.mark.parametrize(
    ("saved", "asked"), [("utf-8-sig", "utf-8"), ("cp1252", "cp1252"), ("utf-16", "utf-16")]
)
def test_other_encodings(files, root, saved, asked):
    (root / "text").write_bytes("café".encode(saved))
    assert files["read_file"]("text", asked) == "café"


def test_calls_are_ordered_by_the_file_they_really_touch(files):
    calls = [
        {"name": "write_file", "arguments": {"path": "notes/a.txt", "content": "x"}},
        {"name": "write_file", "arguments": {"path": "b.txt", "content": "x"}},
        {"name": "read_file", "arguments": {"path": "./alias/a.txt"}},
        {"name": "list_files", "arguments": {}},
        {"name": "read_file", "arguments": {"path": "c.txt"}},
    ]
    assert analyze(calls, files).batches == [[0, 1, 4], [2, 3]]


def test_a_readonly_root_offers_no_writes_and_is_not_created(tmp_path):
    files = file_tools("later", readonly=True)
    assert [tool.name for tool in files] == ["read_file", "list_files"]
    assert files["list_files"]() == []
    assert not (tmp_path / "later").exists()
