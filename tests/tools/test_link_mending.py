"""After a move, each link leads where it did, in its own style."""

import pytest

from tests.support.files import PNG, put, snapshot
from tests.support.in_process import run
from tests.support.processes import run_process

KILLED = 9
KILL_ONCE_CHANGED = """
def size():
    return os.path.getsize({file!r}) if os.path.exists({file!r}) else None

size_at_first = size()
sys.addaudithook(lambda event, details: size() == size_at_first or os._exit({status}))
"""


@pytest.mark.parametrize("last_mended", ["a", "b"])
def test_a_repeated_move_mends_no_link_twice(root, last_mended):
    put(root, {"index.md": ""})
    put(root, {f"work/{name}.md": "[up](../index.md)\n" for name in "abc"})
    move = "--root", root, "topic-move", "work", "old/job"
    kill = KILL_ONCE_CHANGED.format(file=str(root / f"work/{last_mended}.md"), status=KILLED)
    assert run_process(*move, prelude=kill).returncode == KILLED
    assert run(*move).returncode == 0
    assert snapshot(root / "old/job") == {f"{name}.md": b"[up](../../index.md)\n" for name in "abc"}


def test_a_note_that_went_ahead_of_its_topic_is_mended_when_that_follows(server, root):
    put(root, {"work/a.md": "[b](b.md)", "work/b.md": ""})
    server.value("rename", name="work/a", new_dir="job", parents=True)
    server.value("create", name="work/a2", body="")
    server.value("topic_move", dir="work", new_dir="job")
    assert (root / "job/a.md").read_bytes() == b"[b](b.md)"


def test_a_move_into_a_project_mends_bare_links_with_or_without_the_flag(tmp_path):
    def moved(root, *flags):
        put(root, {"shop/deploy.md": "By rsync.", "shop/n.md": "[[deploy]]", "i.md": "[[deploy]]"})
        assert run("--root", root, *flags, "topic-move", "shop", "projects/shop").returncode == 0
        return snapshot(root, own_files=False)

    with_flag = moved(tmp_path / "with", "--project", "shop")
    assert with_flag["i.md"] == b"[[projects/shop/deploy]]"
    assert moved(tmp_path / "without") == with_flag


@pytest.mark.parametrize(
    "before, after",
    [
        ("[[plan]] ![[Plan#a|b]]", "[[new (2)]] ![[new (2)#a|b]]"),
        ("[[a/plan.md]] [[/a/plan]]", "[[b/new (2).md]] [[/b/new (2)]]"),
        (
            "[x](a/plan.md#top) [y](<./a/plan.md> 't')",
            "[x](b/new%20%282%29.md#top) [y](<./b/new (2).md> 't')",
        ),
        ("[x]\n\n[x]: /a/plan.md", "[x]\n\n[x]: /b/new%20%282%29.md"),
        ("[x]\n\n[x]:\n  a/plan.md", "[x]\n\n[x]:\n  b/new%20%282%29.md"),
        ("[x]\n\n- [x]: a/plan.md", "[x]\n\n- [x]: b/new%20%282%29.md"),
        ('---\nup: "[[plan]]"\n---\n', '---\nup: "[[new (2)]]"\n---\n'),
        ("[[alias]] [[gone]]\n```\n[[plan]]\n```", "[[alias]] [[gone]]\n```\n[[plan]]\n```"),
        ("[[new (2)]]", "[[z/new (2)]]"),
    ],
)
def test_a_mended_link_keeps_its_style(server, root, before, after):
    put(root, {"a/plan.md": "---\nalias: alias\n---\n", "n.md": before})
    if "new" in before:  # the move would capture this link
        put(root, {"z/new (2).md": ""})
    server.value("rename", name="a/plan", new_name="b/new (2)", links=True, parents=True)
    assert (root / "n.md").read_bytes() == after.encode()


def test_a_moved_notes_own_links_lead_where_they_did(server, root):
    put(root, {"a/n.md": "![p](p.png) [[neighbour]]", "a/p.png": PNG, "a/neighbour.md": ""})
    put(root, {"b/neighbour.md": ""})
    note = server.value("rename", name="a/n", new_dir="b", links=True)
    assert note["body"] == "![p](../a/p.png) [[a/neighbour]]" == (root / "b/n.md").read_text()


def test_a_link_to_what_is_out_of_reach_is_left_and_named(serve, root):
    text = "[a](../ref.md) [b](../../README.md)"
    put(root, {"work/n.md": text, "ref.md": ""})
    server = serve("--only", "work")
    receipt = server.text("rename", name="work/n", new_dir="work/sub", parents=True)
    assert receipt.endswith("by hand in: work/sub/n.")
    assert (root / "work/sub/n.md").read_bytes() == text.encode()


def test_a_move_from_outside_leaves_another_projects_links_alone(server, root):
    put(root, {"projects/a/plan.md": "", "projects/b/plan.md": "", "projects/b/t/n.md": "[[plan]]"})
    server.value("rename", name="projects/a/plan", new_name="goal", links=True)
    assert (root / "projects/b/t/n.md").read_bytes() == b"[[plan]]"


def test_a_mended_link_in_front_matter_is_still_yaml(server, root):
    put(root, {"t.md": "", "p.md": "---\nup: '[[t]]'\nby: \"[[t]]\"\n---\n"})
    server.value("rename", name="t", new_name="kim's", links=True)
    assert (root / "p.md").read_bytes() == b"---\nup: '[[kim''s]]'\nby: \"[[kim's]]\"\n---\n"
    assert "broken link" not in run("--root", root, "doctor").out


@pytest.mark.parametrize("form", ["text", "value"])
def test_a_rename_mends_links_unless_told_not_to(server, root, form):
    put(root, {"a.md": "", "b.md": "", "index.md": "[[a]] [[b]]"})
    getattr(server, form)("rename", name="a", new_name="c")
    getattr(server, form)("rename", name="b", new_name="d", links=False)
    assert (root / "index.md").read_bytes() == b"[[c]] [[b]]"
