"""Rollback where places alone mislead: empty folders, namesake files, imported history."""

import os
import shlex

import pytest

from tests.support.files import DATA, PNG, now, put, snapshot, tree_of
from tests.support.in_process import run, run_json

NAMESAKES = {
    "a/n.md": "of a: ![](c.png)",
    "a/c.png": PNG + b"a",
    "b/m.md": "of b: ![](c.png)",
    "b/c.png": PNG + b"b",
}
THROUGH_ONE_PLACE = [("a", "r"), ("r", "d"), ("b", "r")]
SWAP = [("a", "spare"), ("b", "a"), ("spare", "b")]
STRANGER = PNG + b"saved by hand"


def move_topics(server, moves):
    for topic, new_topic in moves:
        server.value("topic_move", dir=topic, new_dir=new_topic)


@pytest.fixture
def moved_by_1_1(root):
    """A moment before that release moved the topic `a` of NAMESAKES to `r`, and on to `d`."""
    put(root, snapshot(DATA / "release-1.1.0/moved-twice"))
    os.utime(root / "d/c.png", (1e9, 1e9))
    return "2026-01-01"


def test_a_folder_that_moved_while_empty_gets_its_note_back(server, root):
    put(root, {"w/old/n.md": "kept", "w/m.md": "beside it"})
    then = tree_of(root)
    moment = now()
    server.value("delete", name="w/old/n")
    server.value("topic_move", dir="w", new_dir="x")
    run_json(root, "rollback", moment)
    assert tree_of(root) == then


def test_an_empty_folder_that_moved_onto_a_deleted_topic_takes_no_notes_away(server, root):
    put(root, {"now/TOPIC.md": "This week", "now/n.md": "urgent", "next": None})
    then = tree_of(root)
    moment = now()
    server.value("topic_delete", dir="now", recursive=True)
    server.value("topic_move", dir="next", new_dir="now")
    run_json(root, "rollback", moment)
    assert tree_of(root) == then


@pytest.mark.parametrize("moves", [THROUGH_ONE_PLACE, SWAP], ids=["through one place", "swap"])
def test_namesake_pictures_go_back_with_their_own_notes(server, root, moves):
    put(root, NAMESAKES)
    then = tree_of(root)
    moment = now()
    move_topics(server, moves)
    report = run_json(root, "rollback", moment)
    assert tree_of(root) == then
    assert report["unsure"] == {}


@pytest.mark.parametrize("stranger", [STRANGER, PNG + b"x"], ids=["larger", "of the same size"])
def test_a_stranger_at_a_pictures_old_place_stays_and_the_real_one_returns(server, root, stranger):
    put(root, NAMESAKES)
    then = tree_of(root)
    moment = now()
    move_topics(server, [("a", "r"), ("r", "d")])
    put(root, {"r/c.png": stranger})
    run_json(root, "rollback", moment)
    assert tree_of(root) == {**then, "r": None, "r/c.png": stranger}


def test_the_history_of_an_import_does_not_undo_the_note_that_was_kept(serve, root, tmp_path):
    other_root = tmp_path / "other"
    archive = tmp_path / "other.zip"
    serve().value("create", name="todo", body="kept")
    moment = now()
    other_server = serve(root=other_root)
    other_server.value("create", name="todo", body="newer")
    other_server.value("create", name="extra", body="only in the export")
    assert run("--root", other_root, "export", archive).returncode == 0
    assert run("--root", root, "import", archive).returncode == 0
    assert tree_of(root) == {"todo.md": b"kept", "extra.md": b"only in the export"}
    run_json(root, "rollback", moment)
    assert tree_of(root) == {"todo.md": b"kept"}


@pytest.mark.parametrize("glob", ["drafts/", "plan.md"])
def test_a_projects_rollback_brings_back_an_ignored_note(serve, root, glob):
    put(root, {".postitignore": glob, "projects/shop/drafts/plan.md": "half done"})
    then = tree_of(root)
    moment = now()
    serve("--project", "shop").value("delete", name="drafts/plan")
    run_json(root, "rollback", moment, "--project", "shop")
    assert tree_of(root) == then


def test_an_empty_folder_that_was_there_before_stays(server, root):
    put(root, {"was/empty": None})
    then = tree_of(root)
    moment = now()
    server.value("create", name="was/empty/n", body="new")
    server.value("create", name="was/empty/new/n", body="new", parents=True)
    run_json(root, "rollback", moment)
    assert tree_of(root) == then


def test_an_empty_folder_that_was_deleted_with_its_topic_comes_back(server, root):
    put(root, {"w/n.md": "kept", "w/empty": None})
    then = tree_of(root)
    moment = now()
    server.value("topic_delete", dir="w", recursive=True)
    run_json(root, "rollback", moment)
    assert tree_of(root) == then


def test_a_dry_run_lists_the_changes_of_the_real_run(server, root):
    put(root, {**NAMESAKES, "w/old/n.md": "kept", "w/m.md": "beside it"})
    moment = now()
    server.value("delete", name="w/old/n")
    move_topics(server, [("w", "x"), *SWAP])
    server.value("create", name="new", body="new")
    before = snapshot(root)
    planned = run_json(root, "rollback", moment, "--dry-run")
    assert snapshot(root) == before
    done = run_json(root, "rollback", moment)
    assert planned["changes"] == done["changes"] != []
    assert planned["unsure"] == done["unsure"]


def test_the_printed_undo_gives_back_the_tree_from_before_the_rollback(server, root):
    put(root, {**NAMESAKES, "was/empty": None})
    moment = now()
    move_topics(server, SWAP)
    server.value("create", name="was/empty/n", body="new")
    server.value("create", name="emptied/n", body="new", parents=True)
    server.value("delete", name="emptied/n")
    server.value("topic_delete", dir="a", recursive=True)
    latest = tree_of(root)
    printed = run("--root", root, "rollback", moment).out
    assert tree_of(root) != latest
    undo_words = shlex.split(printed.rpartition("postit rollback ")[2])
    run_json(root, "rollback", *undo_words)
    assert tree_of(root) == latest


def test_where_1_1_recorded_too_little_it_names_its_doubt_and_moves_no_stranger(moved_by_1_1, root):
    """The user may as well have put the real picture back in `r`, and another one in `d`."""
    put(root, {"r/c.png": PNG + b"x"})
    os.utime(root / "r/c.png", (1e9, 1e9))
    report = run_json(root, "rollback", moved_by_1_1)
    found = tree_of(root)
    assert found.get("r/c.png") == PNG + b"x"
    assert PNG + b"a" in (found.get("a/c.png"), found.get("d/c.png"))
    assert found["a/n.md"] == b"of a: ![](c.png)"
    assert [path for path in report["unsure"] if path.endswith("c.png")]


def test_where_1_1_recorded_enough_the_picture_goes_back(moved_by_1_1, root, tmp_path):
    put(tmp_path / "then", NAMESAKES)
    run_json(root, "rollback", moved_by_1_1)
    assert tree_of(root) == tree_of(tmp_path / "then")
