"""What a rollback covers, what it leaves alone, and what it says that it cannot know."""

import json
import os

import pytest

from tests.support.files import PNG, copy_of, files_of, now, put, snapshot, tree_of
from tests.support.in_process import run, run_as_printed, run_json
from tests.support.processes import crash_at, run_process, steps


def test_rollback_lists_leaves_hands_alone_and_names_what_it_cannot_know(server, root):
    put(root, {"hands.md": "1", "t/kept.md": "1"})
    os.utime(root / "t/kept.md", (1e9, 1e9))
    server.value("create", name="pruned", body="1")
    moment = now()
    server.value("overwrite", name="pruned", content="2")
    run("--root", root, "prune", "--yes", "--keep", 1)
    put(root, {"hands.md": "2"})
    server.value("rename", name="t/kept", new_name="/moved")
    server.value("create", name="new", body="by an agent")
    put(root, {"new.md": ""})
    before = snapshot(root)
    planned = run("--root", root, "rollback", moment, "--dry-run").out
    assert "move moved to t/kept" in planned and "delete new (and a hand edit" in planned
    assert "unsure of pruned" in planned and snapshot(root) == before
    assert run("--root", root, "--only", "t", "rollback", moment).out.endswith(
        "Nothing to roll back.\n"
    )
    assert run("--root", root, "rollback", "soon").returncode == 2 and snapshot(root) == before
    run("--root", root, "rollback", moment)
    assert files_of(root) == {"hands.md": b"2", "t/kept.md": b"1", "pruned.md": b"2"}
    assert (root / "t/kept.md").stat().st_mtime == 1e9


def test_rollback_keeps_to_the_project_and_spares_a_note_made_by_hand(server, root):
    put(root, {"a.md": "old"})
    moment = now()
    for name in "projects/ours/n", "projects/theirs/n":
        server.value("create", name=name, body="x", parents=True)
    server.value("rename", name="a", new_name="b")
    put(root, {"a.md": "by hand"})
    report = run("--root", root, "--project", "ours", "rollback", moment).out
    assert "/a is taken" in report and " --project ours " in report.partition("To undo: ")[2]
    assert report.count("--project") == 1
    assert files_of(root) == {"a.md": b"by hand", "b.md": b"old", "projects/theirs/n.md": b"x"}


def test_rolling_back_a_revival_removes_the_note_again(server, root):
    server.value("create", name="n", body="x")
    (root / "n.md").unlink()
    moment = now()
    server.value("restore", name="n")
    assert "removed by hand" in run("--root", root, "rollback", moment).out and files_of(root) == {}


def test_a_record_from_elsewhere_cannot_lead_a_rollback_out_of_the_root(root, tmp_path):
    record = {
        "time": "2098-01-01T00:00:00.000000Z",
        "action": "carried",
        "version": None,
        "size": 0,
    }
    line = json.dumps({**record, "path": "../out.png", "to": "p.png"})
    put(root, {"p.png": PNG, ".postit/history-v1/other/x.jsonl": line})
    assert run("--root", root, "rollback", "1h").out == "Nothing to roll back.\n"
    assert (root / "p.png").exists() and not (tmp_path / "out.png").exists()


def test_rollback_leaves_what_another_project_has_adopted(server, root):
    server.value("create", name="old/deploy", body="1", parents=True)
    moment = now()
    server.value("topic_move", dir="old", new_dir="projects/theirs")
    server.value("overwrite", name="projects/theirs/deploy", content="2")
    server.value("create", name="projects/ours/n", body="x", parents=True)
    report = run("--root", root, "--project", "ours", "rollback", moment).out
    assert "unsure of /old/deploy" in report
    assert files_of(root) == {"projects/theirs/deploy.md": b"2"}
    run("--root", root, "--project", "theirs", "rollback", moment)
    assert files_of(root) == {"old/deploy.md": b"1"}


@pytest.mark.parametrize("topic", ["review", "-x"])
def test_a_note_that_has_crossed_the_topics_edge_is_left_and_named(server, root, topic):
    server.value("create", name="todo/came", body="text", parents=True)
    server.value("create", name=f"{topic}/went", body="text", parents=True)
    moment = now()
    server.value("rename", name="todo/came", new_dir=topic)
    server.value("rename", name=f"{topic}/went", new_dir="todo")
    server.value("create", name=f"{topic}/m", body="other")
    before = tree_of(root)
    done = run("--root", root, "rollback", moment, "--", topic)
    assert files_of(root) == {f"{topic}/came.md": b"text", "todo/went.md": b"text"}
    assert f"unsure of {topic}/came" in done.out and f"unsure of {topic}/went" in done.out
    assert run_as_printed(done.out.partition("To undo: ")[2]).returncode == 0
    assert tree_of(root) == before


def test_a_folder_in_a_notes_way_goes_in_the_same_run(server, root):
    server.value("create", name="x", body="text")
    moment = now()
    server.value("delete", name="x")
    server.value("create", name="x.md/n", body="other", parents=True)
    assert run_json(root, "rollback", moment)["unsure"] == {}
    assert tree_of(root) == {"x.md": b"text"}


@pytest.mark.parametrize("command", ["rollback", "topic-move"])
def test_work_that_was_killed_is_finished_by_running_it_again(server, root, command, thinning):
    for name, text in ("t/a", "[[t/b]]"), ("t/b", "b"), ("c", "[[t/a]]"):
        server.value("create", name=name, body=text, parents=True)
    words = ["topic-move", "t", "u"]
    if command == "rollback":
        words = ["rollback", now()]
        server.value("append", name="c", content="more")
        server.value("topic_move", dir="t", new_dir="u")
    run("--root", copy_of(root, "unkilled"), *words)
    for step in steps(thinning):
        copy = copy_of(root, root.with_name(f"copy{step}"))
        if run_process("--root", copy, *words, prelude=crash_at(step)).returncode == 0:
            break
        run("--root", copy, *words)
        assert files_of(copy) == files_of(root.with_name("unkilled")), step
    assert step > 15


def test_the_undo_of_a_moved_topic_spares_later_work_elsewhere(server, root):
    server.value("create", name="projects/shop/t/n", body="text", parents=True)
    moment = now()
    server.value("topic_move", dir="projects/shop/t", new_dir="projects/shop/u")
    done = run("--root", root, "--project", "shop", "rollback", moment, "/projects/shop")
    for name in "projects/blog/later", "later":
        server.value("create", name=name, body="new", parents=True)
    assert run_as_printed(done.out.partition("To undo: ")[2]).returncode == 0
    later = {"projects/blog/later.md": b"new", "later.md": b"new"}
    assert files_of(root) == {"projects/shop/u/n.md": b"text", **later}


def test_a_revived_note_is_left_once_its_earlier_history_is_pruned(server, root):
    server.value("create", name="n", body="text")
    moment = now()
    server.value("delete", name="n")
    server.value("restore", name="n")
    run("--root", root, "prune", "--yes", "--keep", 1)
    assert "unsure of n: its history" in run("--root", root, "rollback", moment).out
    assert files_of(root) == {"n.md": b"text"}


def test_in_a_project_a_shared_note_is_listed_with_its_slash(server, root):
    server.value("append", name="/TOPIC", content="- Be brief.")
    listing = run("--root", root, "--project", "shop", "rollback", "1h", "--dry-run").out
    assert listing.startswith("delete /TOPIC\n")
