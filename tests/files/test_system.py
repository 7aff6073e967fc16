"""What postit needs of the system: syncs, locks, modes, owners and a root."""

import os
import stat
import struct

import pytest

from tests.support.files import logs, put, snapshot
from tests.support.in_process import run
from tests.support.marks import linux_only, posix_only
from tests.support.processes import run_process

TRACE = """
def traced(name, real, describe):
    def call(*arguments):
        os.write(2, f"{name} {describe(*arguments)}\\n".encode())
        return real(*arguments)
    return call
kind = lambda fd, *rest: os.path.splitext(os.readlink(f"/proc/self/fd/{fd}"))[1] or "folder"
os.fsync = traced("fsync", os.fsync, kind)
postit.Commit._apply = traced("apply", postit.Commit._apply, lambda self, change: change.action)
"""


@linux_only("/proc")
def test_text_and_record_reach_the_disk_before_the_rename_and_the_rename_after(
    serve_process, server, root
):
    server.value("create", name="n", body="1")
    traced = serve_process("--log", "off", prelude=TRACE)
    traced.value("append", name="n", content="2")
    traced.value("rename", name="n", new_name="m")
    assert traced.finish().splitlines() == [
        *["fsync .tmp", "fsync .jsonl", "apply append", "fsync folder"],
        *["fsync .jsonl", "fsync folder", "apply rename", "fsync folder", "fsync .jsonl"],
    ]
    assert (
        run_process("--root", root, "prune", "--yes", "--keep", 1, prelude=TRACE).err.count(
            "fsync folder"
        )
        == 1
    )
    assert (
        "fsync .tmp"
        in run_process("--root", root, "export", root.parent / "e.zip", prelude=TRACE).err
    )


@linux_only("/proc")
def test_macos_by_substitution(serve_process, root):
    for host in "home.local", "cafe.lan":
        prelude = (
            "import ctypes, fcntl, select, subprocess, types\n"
            "sys.platform = 'darwin'\ndel select.poll\n"
            f"os.uname = lambda: types.SimpleNamespace(nodename={host!r})\n"
            "fcntl.F_FULLFSYNC = 51\n"
            "fcntl.fcntl = lambda descriptor, command: os.write(2, b'%d\\n' % command)"
        )
        server = serve_process("--log", "off", prelude=prelude)
        server.value("topic_write", dir="/", description=host)
        full_syncs = server.finish().split()
    assert full_syncs == ["51", "51"]  # before the rename, and after it
    assert len(logs(root)) == 1 and (root / "TOPIC.md").read_bytes() == b"cafe.lan"


@posix_only("flock")
def test_a_file_system_without_locks_is_named(serve_process, root):
    prelude = (
        "import errno, fcntl\n"
        "def flock(*arguments): raise OSError(errno.ENOLCK, 'No locks available')\n"
        "fcntl.flock = flock"
    )
    error = serve_process(prelude=prelude).error("create", name="n", body="")
    assert f"file system of {root}" in error and "No locks" in error
    assert snapshot(root, own_files=False) == {}


@pytest.mark.skipif(os.name == "nt" or os.geteuid() != 0, reason="needs root")
def test_what_root_writes_in_a_users_folder_is_the_users(server, root):
    os.chown(root, 1234, 5678)
    server.value("create", name="a/b/n", body="x", parents=True)
    server.value("append", name="a/b/n", content="y")
    server.value("topic_move", dir="a", new_dir="c")
    run("--root", root, "prune", "--yes", "--keep", 1)
    assert {(path.stat().st_uid, path.stat().st_gid) for path in root.rglob("*")} == {(1234, 5678)}


def test_a_root_that_disappears_is_an_error_and_is_not_made_again(server, root, tmp_path):
    server.value("create", name="n", body="x")
    root.rename(tmp_path / "away")
    for error in server.error("brief"), server.error("create", name="m", body=""):
        assert "has disappeared" in error
    assert "has disappeared" in server.rpc("resources/list")["error"]["message"]
    assert not root.exists()
    (tmp_path / "away").rename(root)
    assert server.paths("recent") == ["n"]


@posix_only("file modes")
def test_modes(server, root):
    for mode in 0o644, 0o600:
        put(root, {"n.md": "a"})
        (root / "n.md").chmod(mode)
        server.value("append", name="n", content="b")
        assert stat.S_IMODE((root / "n.md").stat().st_mode) == mode
    server.value("create", name="a/b/c", body="", parents=True)
    for path in root.rglob("*"):
        assert stat.S_IMODE(path.stat().st_mode) == (0o700 if path.is_dir() else 0o600)
    assert (root / ".postit/.gitignore").read_bytes() == b"*\n"


@linux_only("setxattr")
def test_a_write_keeps_a_notes_acl_and_attributes(server, root):
    # An ACL as Linux stores it. One user may read and write, and the file's group may not.
    nobody = 0xFFFFFFFF
    entries = [(1, 6, nobody), (2, 6, 1234), (4, 0, nobody), (16, 6, nobody), (32, 0, nobody)]
    acl = struct.pack("<I", 2) + b"".join(struct.pack("<HHI", *entry) for entry in entries)
    attributes = {"system.posix_acl_access": acl, "user.colour": b"red"}
    put(root, {"n.md": "[x](other.md)", "other.md": "", "t": None})
    try:
        for name, value in attributes.items():
            os.setxattr(root / "n.md", name, value)
    except OSError:
        pytest.skip("this disk has no ACLs or attributes")
    server.value("append", name="n", content="b")
    server.value("restore", name="n")
    server.value("rename", name="n", new_dir="t")  # which mends its link
    assert {name: os.getxattr(root / "t/n.md", name) for name in attributes} == attributes
