"""No name, link or special file leads out of the root."""

import os

from tests.support.files import put, snapshot
from tests.support.marks import WINDOWS, posix_only


def test_nothing_outside_the_root_or_hidden_in_it_is_reached(server, root, tmp_path):
    put(
        tmp_path,
        {
            "n.md": "SECRET",
            "notes/.git/config.md": "SECRET",
            "notes/.dot.md": "SECRET",
            "notes/ok.md": "",
        },
    )
    before = snapshot(tmp_path)
    for name in "../n", "a\\..\\..\\n", ".git/config", ".dot", str(tmp_path / "n"), "GIT~1/config":
        assert server.code("read", name=name) in ("invalid_name", "not_found")
        assert server.code("create", name=name, body="") in ("invalid_name", "dir_missing")
        assert server.code("rename", name="ok", new_name=name) in ("invalid_name", "dir_missing")
    if WINDOWS:
        assert server.code("create", name="D:n", body="") == "invalid_name"
        assert server.code("ls", dir="D:") == "invalid_path"
    assert server.code("ls", dir=".git") == "invalid_path"
    assert server.paths("search", pattern="") == ["ok"]
    assert snapshot(tmp_path) == before


@posix_only("symlinks for ordinary users")
def test_links_and_special_files_are_not_followed(server, root, tmp_path):
    put(tmp_path, {"out/n.md": "SECRET"})
    (root / "note.md").symlink_to(tmp_path / "out/n.md")
    (root / "folder").symlink_to(tmp_path / "out")
    (root / "loop").symlink_to(root / "loop")
    os.mkfifo(root / "pipe.md")
    assert server.value("ls", recursive=True)["items"] == server.value("search", pattern="") == []
    for name in "note", "folder/n", "loop/n", "pipe":
        assert server.code("read", name=name) == "not_found"
        assert server.code("append", name=name, content="x") == "not_found"
        assert server.code("create", name=name, body="x", parents=True) == "forbidden"
    assert snapshot(tmp_path / "out") == {"n.md": b"SECRET"}
    assert (root / "note.md").is_symlink()


@posix_only("symlinks for ordinary users")
def test_a_linked_own_folder_is_refused(server, root, tmp_path):
    (tmp_path / "out").mkdir()
    (root / ".postit").symlink_to(tmp_path / "out")
    assert server.code("create", name="n", body="x") == "forbidden"
    assert snapshot(tmp_path / "out") == {}
