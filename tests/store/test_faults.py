"""Every file-system call of every kind of write fails in turn, and crashes in turn."""

import pytest

from tests.support.calls import tool_call
from tests.support.files import PNG, logs, notes_in, put, reset, snapshot, tree_of
from tests.support.marks import linux_only, slow_except
from tests.support.processes import FAULTS, steps

WRITES = {
    "create": ("postit.create", {"name": "new/deep/m", "body": "fresh", "parents": True}),
    "append": ("postit.append", {"name": "n", "content": "more"}),
    "overwrite a hand edit": ("postit.overwrite", {"name": "hand", "content": "other"}),
    "edit": ("postit.edit", {"name": "n", "old": "two", "new": "2"}),
    "write_section": ("postit.write_section", {"name": "n", "heading": "H", "content": "x"}),
    "move": ("postit.rename", {"name": "n", "new_dir": "t"}),
    "delete": ("postit.delete", {"name": "hand"}),
    "restore": ("postit.restore", {"name": "n"}),
    "topic_create": ("topic.create", {"dir": "u", "description": "new"}),
    "topic_write": ("topic.write", {"dir": "t", "description": "new"}),
    "put_memory": ("put_memory", {"project_id": "a:b:c", "key": "k:v", "value": 1}),
    "attach": ("postit.attach", {"name": "n", "file": "p.png"}),
}


def notes(root):
    """Without what a crash may harmlessly leave: empty folders and an unlinked attachment."""
    return notes_in(tree_of(root))


def assert_nothing_is_lost(server, root, before):
    """Each earlier text is on disk or in history, and the next write clears the litter."""
    now = notes(root)
    for item in server.value("history", limit=99):
        for name in {item["path"], *(name[:-3] for name in now)}:
            result = server.result("postit.history", name=name, at=item["version"] or "-")
            if not result["isError"]:
                now[name, item["version"]] = result["structuredContent"]["result"]["body"].encode()
    assert {b"## H\none", *before.values()} <= set(now.values())
    server.value("create", name="probe", body="x")
    assert not list(root.rglob("*.tmp"))


@pytest.mark.parametrize("mode", ["fail", "crash"])
@pytest.mark.parametrize("kind", slow_except(WRITES, "create", "append", "move"))
def test_a_fault_at_any_call_loses_nothing(
    serve, serve_process, root, tmp_path, kind, mode, thinning
):
    put(tmp_path, {"in/p.png": PNG})
    flags = "--tools", "notes,kv", "--attach-from", tmp_path / "in"
    tool, arguments = WRITES[kind]
    healthy = serve(*flags)
    faulty = None
    healthy.value("create", name="n", body="## H\none")
    healthy.value("append", name="n", content="two")
    put(root, {"hand.md": "by hand", "t/TOPIC.md": "about"})
    start = snapshot(root)
    old = notes(root)
    assert not healthy.result(tool, **arguments)["isError"]
    new = notes(root)
    reset(root, start)
    before = snapshot(root)
    for count in steps(thinning):
        faulty = faulty or serve_process(*flags, "--log", "off", prelude=FAULTS)
        try:
            reply = faulty.ask(tool_call(tool, id=f"{mode} {count}", **arguments))
        except EOFError:
            assert mode == "crash" and notes(root) in (old, new)
            faulty = None
        else:
            if reply["result"]["isError"]:
                assert snapshot(root) == before, (count, reply)
                continue
            assert notes(root) == new, count
            if reply["id"] == "unhit":
                break
        assert_nothing_is_lost(healthy, root, old)
        reset(root, start)
    assert count > (30 if mode == "fail" else 6)


def failing(call, error, times="float('inf')"):
    return (
        f"import errno\nreal, left = os.{call}, [{times}]\n"
        "def call(*args, **keywords):\n"
        "    left[0] -= 1\n"
        f"    if left[0] >= 0: raise {error}\n"
        "    return real(*args, **keywords)\n"
        f"os.{call} = call\n"
    )


@pytest.mark.slow
def test_a_file_held_open_is_retried_and_then_reported(serve_process, server, root):
    server.value("create", name="n", body="old")
    denied = "PermissionError(13, 'Access is denied')"
    before = snapshot(root)
    assert (
        serve_process(prelude=failing("replace", denied)).code("overwrite", name="n", content="x")
        == "io_error"
    )
    assert snapshot(root) == before
    serve_process(prelude=failing("replace", denied, 2)).value("overwrite", name="n", content="new")
    assert (root / "n.md").read_bytes() == b"new"


def test_a_disk_without_links_modes_or_folder_sync(serve_process, root):
    prelude = (
        "import stat\n"
        "def refuse(*args, **keywords): raise OSError(1, 'Operation not permitted')\n"
        "os.link = os.chmod = os.chown = os.utime = refuse\n"
        "sync = os.fsync\n"
        "os.fsync = lambda fd: refuse() if stat.S_ISDIR(os.fstat(fd).st_mode) else sync(fd)"
    )
    server = serve_process(prelude=prelude)
    server.value("create", name="t/n", body="a", parents=True)
    server.value("append", name="t/n", content="b")
    server.value("rename", name="t/n", new_dir="/")
    assert (root / "n.md").read_bytes() == b"a\nb"


def test_a_topic_on_another_mount(serve_process, server, root):
    server.value("create", name="t/n", body="a", parents=True)
    serve_process(prelude=failing("replace", "OSError(errno.EXDEV, 'Cross-device')", 1)).value(
        "append", name="t/n", content="b"
    )
    assert snapshot(root / "t") == {"n.md": b"a\nb"} and not list(root.rglob("*.tmp"))


def test_a_hand_edit_during_a_write_is_not_buried(serve_process, server, root):
    server.value("create", name="n", body="old")
    history = logs(root)[0].read_bytes()
    prelude = (
        "from pathlib import Path\n"
        f"os.utime = lambda *a, **k: Path({str(root / 'n.md')!r}).write_bytes(b'saved just now')"
    )
    assert serve_process(prelude=prelude).code("overwrite", name="n", content="new") == "conflict"
    assert (root / "n.md").read_bytes() == b"saved just now"
    assert logs(root)[0].read_bytes() == history


@linux_only("leases, and a disk that minds case")
def test_a_commit_that_fails_late_gives_each_note_its_own_text_back(serve_process, root):
    put(root, {"t/A.md": "upper", "t/a.md": "lower", "t/z.md": "held"})
    before = tree_of(root)
    server = serve_process(prelude="postit.WRITER_SECONDS = 0.01")
    with open(root / "t/z.md", "ab"):
        assert server.code("topic_delete", dir="t", recursive=True) == "conflict"
    assert tree_of(root) == before
