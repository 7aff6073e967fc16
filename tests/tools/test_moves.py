"""Moving notes, and moving and deleting topics."""

import json

import pytest

from tests.support.calls import tool_call, versions_of
from tests.support.files import PNG, put, reset, snapshot, tree_of
from tests.support.in_process import run
from tests.support.marks import slow_except
from tests.support.processes import FAULTS, run_process, steps

VAULT = {
    "work/TOPIC.md": "Day job",
    "work/plan.md": "![p](p.png) [[budget]] [home](../index.md)",
    "work/budget.md": "[[plan]]",
    "plan.md": "a namesake, to which a half-finished move must not turn any link",
    "work/p.png": PNG,
    "work/.hidden": "dot",
    "work/empty": None,
    "budget.md": "another",
    "index.md": "café\r\n[[work/plan#Goals|the plan]] [x](work/plan.md) `[[work/plan]]`\r\n",
}
MOVED = {
    "old": None,
    "old/job": None,
    **{name.replace("work/", "old/job/"): data for name, data in VAULT.items()},
    "old/job/plan.md": "![p](p.png) [[budget]] [home](../../index.md)",
    "index.md": VAULT["index.md"].replace("work/", "old/job/", 2),
}
MOVED = {name: data.encode() if isinstance(data, str) else data for name, data in MOVED.items()}


def test_a_topic_moves_with_all_in_it_and_its_history_follows(server, root):
    put(root, VAULT)
    before = tree_of(root)
    moment = server.value("create", name="mark", body="")["mtime"] - 1e-5
    (root / "mark.md").unlink()
    moved = server.value("topic_move", dir="work", new_dir="old/job")
    assert moved == {"dir": "old/job", "moved": 2, "relinked": 2} and tree_of(root) == MOVED
    assert [action for action, _, _ in versions_of(server, "old/job/plan")] == [
        "rename",
        "edit",
        "external",
    ]
    run("--root", root, "rollback", f"{moment:.6f}")
    assert tree_of(root) == before
    server.value("topic_delete", dir="work", recursive=True)
    for name in "work/plan", "index", "work/TOPIC":
        server.result(
            "postit_restore", name=name, at=server.value("history", name=name)[-1]["version"]
        )
        assert (root / f"{name}.md").read_bytes() == before[f"{name}.md"]
    for words in ["doctor"], ["prune", "--yes", "--keep", "1"], ["doctor"]:
        assert run("--root", root, *words).returncode == 0


def test_merging(server, root):
    put(root, {"a/TOPIC.md": "from", "a/sub/n.md": "n", "B/TOPIC.md": "to", "B/Sub/m.md": "m"})
    assert "history keeps a/TOPIC" in server.text("topic_move", dir="a", new_dir="b")
    assert tree_of(root) == {
        "B": None,
        "B/Sub": None,
        "B/TOPIC.md": b"to",
        "B/Sub/n.md": b"n",
        "B/Sub/m.md": b"m",
    }
    assert versions_of(server, "a/TOPIC")[1][2] == "from"


def test_refusals_change_nothing(serve, server, root):
    put(root, {**VAULT, "other/PLAN.md": ""})
    before = snapshot(root)
    for new_dir, code in [
        ("other", "already_exists"),
        ("work/sub", "invalid_path"),
        ("Work", "no_op"),
        ("../x", "invalid_path"),
        ("/".join("a" * 70), "invalid_path"),
    ]:
        assert server.code("topic_move", dir="work", new_dir=new_dir) == code
    assert server.code("topic_move", dir="none", new_dir="x") == "dir_missing"
    assert server.code("topic_delete", dir="/", recursive=True) == "invalid_path"
    assert server.code("topic_delete", dir="work") == "not_empty"
    assert serve("--only", "work").code("topic_move", dir="work", new_dir="x") == "forbidden"
    assert (
        serve("--only", "work/plan").code("topic_delete", dir="work", recursive=True) == "forbidden"
    )
    assert snapshot(root) == before


def test_deleting_a_topic_leaves_what_history_cannot_hold(server, root):
    put(root, {**VAULT, "bare/TOPIC.md": "x"})
    assert server.value("topic_delete", dir="bare") == {"ok": True, "deleted": 0}
    assert "work/.hidden, work/p.png" in server.text("topic_delete", dir="work", recursive=True)
    assert snapshot(root / "work") == {".hidden": b"dot", "p.png": PNG}
    assert server.value("restore", name="work/budget")["body"] == "[[plan]]"
    assert not (root / "bare").exists()


@pytest.mark.parametrize("mode", slow_except(["fail", "crash"], "fail"))
def test_a_move_that_is_hit_at_any_step_is_finished_by_repeating_it(
    serve_process, server, root, mode, thinning
):
    put(root, VAULT)
    server.value("append", name="budget", content="")
    put(root, VAULT)
    start = snapshot(root)
    faulty = None
    whole = {*tree_of(root).values(), *MOVED.values()}
    for count in steps(thinning * (1 if mode == "crash" else 7)):
        reset(root, start)
        faulty = faulty or serve_process("--log", "off", prelude=FAULTS)
        try:
            reply = faulty.ask(
                tool_call("topic.move", id=f"{mode} {count}", dir="work", new_dir="old/job")
            )
        except EOFError:
            faulty = None
        else:
            if reply["id"] == "unhit":
                break
            if reply["result"]["isError"]:
                assert snapshot(root) == start, (count, reply)
        assert set(tree_of(root).values()) <= whole, count
        server.result("topic_move", dir="work", new_dir="old/job")
        assert tree_of(root) == MOVED, count
    assert count > 50


@pytest.mark.parametrize("mode", slow_except(["fail", "crash"], "fail"))
def test_a_rollback_that_is_hit_at_any_step_is_finished_by_repeating_it(
    server, root, mode, thinning
):
    put(root, VAULT)
    moment = server.value("create", name="mark", body="")["mtime"] + 1e-5
    before = tree_of(root)
    server.value("topic_move", dir="work", new_dir="old/job")
    server.value("delete", name="budget")
    server.value("create", name="new", body="x")
    start = snapshot(root)
    words = "--root", root, "rollback", f"{moment:.6f}"
    for count in steps(thinning * (2 if mode == "crash" else 23)):
        reset(root, start)
        arm = f"faults.plan.update(mode={mode!r}, left={count})"
        tell = "import atexit\natexit.register(lambda: faults.plan['left'] > 0 and os._exit(77))"
        if run_process(*words, prelude=f"{FAULTS}\n{tell}\n{arm}").returncode == 77:
            break
        run(*words)
        assert {k: v for k, v in tree_of(root).items() if v} == {
            k: v for k, v in before.items() if v
        }, count
    assert count > 50 and tree_of(root) == before
    assert json.loads(run("--root", root, "doctor", "--json").out)["ok"]


def test_a_move_says_when_notes_become_the_projects_or_shared(serve, root):
    put(root, {"user/n.md": ""})
    server = serve("--project", "shop")
    assert "this project's." in server.text("topic_move", dir="user", new_dir="people")
    assert server.text("rename", name="people/n", new_dir="/").endswith("by all projects.")
    assert server.text("rename", name="n", new_name="m") == "Moved /n to /m."


def test_moves(server, root):
    put(root, {"a/My Note.md": "x", "b/TOPIC.md": ""})
    for arguments, file in [
        ({"name": "a/my note", "new_dir": "b"}, "b/My Note.md"),
        ({"name": "b/my note", "new_name": "n"}, "b/n.md"),
        ({"name": "b/n", "new_dir": "/"}, "n.md"),
        ({"name": "n", "new_name": "a/m"}, "a/m.md"),
    ]:
        server.value("rename", **arguments)
        assert snapshot(root, own_files=False) == {
            "a": None,
            "b": None,
            "b/TOPIC.md": b"",
            file: b"x",
        }
