"""Each write is recorded, follows its note, and can be undone."""

import json
import os

import pytest

from tests.support.calls import texts_of
from tests.support.files import logs, now, put, snapshot
from tests.support.marks import linux_only


def actions(server, **arguments):
    return [(item["action"], item["path"]) for item in server.value("history", **arguments)]


def test_each_write_and_each_hand_edit_is_recorded(server, root):
    server.value("create", name="n", body="one")
    server.value("append", name="n", content="two")
    put(root, {"n.md": "stale buffer"})
    note = server.value("edit", name="n", old="stale", new="fresh")
    items = server.value("history", name="n")
    assert [item["action"] for item in items] == ["edit", "external", "append", "create"]
    assert items[0] == {
        "version": note["version"], "time": pytest.approx(note["mtime"], abs=1),
        "action": "edit", "size": 12, "path": "n", "by": None,
    }  # fmt: skip
    assert texts_of(server, "n") == ["fresh buffer", "stale buffer", "one\ntwo", "one"]
    assert server.value("history", name="n", offset=1, limit=2) == items[1:3]


def test_restore(server, root):
    put(root, {"n.md": "hand-made"})
    assert server.code("restore", name="n") == "no_op"
    assert (
        server.code("restore", name="never") == server.code("history", name="never") == "not_found"
    )
    version = server.value("overwrite", name="n", content="new")["version"]
    assert server.code("restore", name="n", at=version) == "no_op"
    assert server.code("restore", name="n", at="abcdefabcdef") == "not_found"
    assert server.code("restore", name="n", at="nope") == "invalid_argument"
    assert [server.value("restore", name="n")["body"] for _ in "12"] == ["hand-made", "new"]
    put(root, {"n.md": "spoiled by hand"})
    assert server.value("restore", name="n")["body"] == "new"
    assert "spoiled by hand" in texts_of(server, "n")


@pytest.mark.slow
def test_a_deleted_note_revives_with_its_spelling_and_folder(server, root):
    put(root, {"My Vault/Big Note.md": b"\xff" * (2 << 20)})
    before = snapshot(root)
    server.value("delete", name="my vault/big note")
    assert actions(server)[0] == ("delete", "My Vault/Big Note")
    (root / "My Vault").rmdir()
    server.text("restore", name="my vault/big note")
    assert snapshot(root, own_files=False) == before


def test_a_hand_made_note_leaves_its_date_in_history(server, root):
    put(root, {"n.md": "old"})
    os.utime(root / "n.md", (1_600_000_000, 1_600_000_000))
    server.value("delete", name="n")
    assert json.loads(logs(root)[0].read_bytes().splitlines()[0])["mtime"] == 1_600_000_000


def test_descriptions_have_history(server, root):
    server.value("topic_create", dir="t", description="first")
    server.value("topic_write", dir="t", description="second")
    server.value("restore", name="t/TOPIC")
    assert (root / "t/TOPIC.md").read_bytes() == b"first"


def test_history_follows_moves_and_a_deleted_name_continues(server):
    server.value("create", name="a", body="1")
    server.value("rename", name="a", new_name="b")
    assert "moved to 'b'" in server.error("history", name="a")
    server.value("create", name="a", body="other")
    assert texts_of(server, "a") == ["other"]
    server.value("overwrite", name="b", content="2")
    server.value("delete", name="a")
    server.value("rename", name="b", new_name="a")
    assert texts_of(server, "a") == ["2", "2", "other", "1", "1"]
    server.value("delete", name="a")
    server.value("create", name="a", body="3")
    assert texts_of(server, "a") == ["3", "2", "2", "other", "1", "1"]


@linux_only("a disk that minds case")
def test_notes_that_differ_in_case_keep_their_own_histories(server, root):
    put(root, {"A.md": "upper", "a.md": "lower"})
    for name in "Aa":
        server.value("append", name=name, content="+")
    assert texts_of(server, "A") == ["upper\n+", "upper"]
    server.value("delete", name="A")
    server.value("edit", name="a", old="lower", new="later")
    server.value("restore", name="A")
    server.value("restore", name="a")
    assert snapshot(root, own_files=False) == {"A.md": b"upper\n+", "a.md": b"lower\n+"}


def test_the_latest_changes_of_all_notes(server):
    expected = []
    for number in range(30):
        path = f"t{number % 2}/n{number % 7}"
        tool = "append" if number >= 14 else "create"
        server.value(tool, name=path, body="x", **({"parents": True} if tool == "create" else {}))
        expected.insert(0, (tool, path))
    assert actions(server, limit=3, offset=2) == expected[2:5]
    assert actions(server, dir="t1", limit=99) == expected[::2]


def test_a_name_respelled_by_hand_is_revived_with_its_last_text(server, root):
    server.value("create", name="keys", body="1")
    (root / "keys.md").rename(root / "moving")
    (root / "moving").rename(root / "Keys.md")
    server.value("overwrite", name="keys", content="2")
    server.value("delete", name="keys")
    assert texts_of(server, "keys") == ["2", "1"]
    server.value("restore", name="keys")
    assert (root / "Keys.md").read_bytes() == b"2"


def test_a_deleted_note_with_a_doubled_suffix_revives(server, root):
    put(root, {"x.md.md": "doubled", "x.md": "plain"})
    server.value("delete", name="x.md")
    server.value("restore", name="x.md")
    assert snapshot(root, own_files=False) == {"x.md.md": b"doubled", "x.md": b"plain"}


def test_a_new_note_has_nothing_to_restore(server):
    server.value("create", name="n", body="one")
    assert server.code("restore", name="n") == "no_op"


def test_restore_goes_to_a_time(server):
    before = now()
    server.value("create", name="n", body="1")
    server.value("overwrite", name="n", content="2")
    moment = now()
    for content in "34":
        server.value("overwrite", name="n", content=content)
    assert server.value("restore", name="n", at=moment)["body"] == "2"
    assert "did not exist" in server.error("restore", name="n", at=before)


def test_a_time_after_an_unrecorded_hand_edit_gives_no_older_text(server, root):
    server.value("create", name="n", body="port 1111")
    before = now()
    put(root, {"n.md": "port 2222"})
    after = now()
    for tool in "history", "restore":
        assert "present text" in server.refusal(tool, name="n", at=after)
    assert (root / "n.md").read_bytes() == b"port 2222"
    assert server.value("restore", name="n", at=before)["body"] == "port 1111"
    assert server.value("restore", name="n", at=after)["body"] == "port 2222"
