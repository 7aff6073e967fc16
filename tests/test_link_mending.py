"""Links in moves that are cut short, that go into a project, or that meet Serena's style."""

import pytest
from harness import put, run, run_process, snapshot

KILLED = 9
KILL_ONCE_CHANGED = """
def size():
    return os.path.getsize({file!r}) if os.path.exists({file!r}) else None

size_at_first = size()
sys.addaudithook(lambda event, details: size() == size_at_first or os._exit({status}))
"""


@pytest.mark.parametrize("last_mended", ["a", "b"])
def test_a_repeated_move_mends_no_link_twice_though_a_note_has_changed(server, root, last_mended):
    put(root, {"index.md": ""})
    put(root, {f"work/{name}.md": "[up](../index.md)\n" for name in "abc"})
    move = "--root", root, "topic-move", "work", "old/job"
    kill = KILL_ONCE_CHANGED.format(file=str(root / f"work/{last_mended}.md"), status=KILLED)
    assert run_process(*move, prelude=kill).returncode == KILLED
    topic = "work" if (root / "work/a.md").exists() else "old/job"
    server.value("append", name=f"{topic}/a", content="more\n")
    assert run(*move).returncode == 0
    assert snapshot(root / "old/job") == {
        "a.md": b"[up](../../index.md)\nmore\n",
        "b.md": b"[up](../../index.md)\n",
        "c.md": b"[up](../../index.md)\n",
    }


def test_serenas_references_are_links_and_are_mended(server, root):
    put(root, {"auth/login.md": "By token.", "index.md": "See `mem:auth/login`, not `auth/login`."})
    assert server.value("ls", name="auth/login")["note_mode"]["backlinks"] == ["index"]
    server.value("rename", name="auth/login", new_name="signin", links=True)
    assert (root / "index.md").read_bytes() == b"See `mem:auth/signin`, not `auth/login`."
    server.value("topic_move", dir="auth", new_dir="access")
    assert (root / "index.md").read_bytes() == b"See `mem:access/signin`, not `auth/login`."


def test_a_move_into_a_project_mends_bare_links_with_or_without_the_flag(tmp_path):
    def moved(root, *flags):
        put(root, {"shop/deploy.md": "By rsync.", "shop/n.md": "[[deploy]]", "i.md": "[[deploy]]"})
        assert run("--root", root, *flags, "topic-move", "shop", "projects/shop").returncode == 0
        return snapshot(root, own_files=False)

    with_flag = moved(tmp_path / "with", "--project", "shop")
    assert with_flag["i.md"] == b"[[projects/shop/deploy]]"
    assert moved(tmp_path / "without") == with_flag
