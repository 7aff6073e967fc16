"""History and undo, and the format on disk."""

import json
import os

import pytest
from harness import linux_only, logs, put, snapshot, texts_of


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
    assert server.code("restore", name="n", at="nope") == "not_found"
    assert [server.value("restore", name="n")["body"] for _ in "12"] == ["hand-made", "new"]
    put(root, {"n.md": "spoiled by hand"})
    assert server.value("restore", name="n")["body"] == "new"
    assert "spoiled by hand" in texts_of(server, "n")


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
    assert "renamed to 'b'" in server.error("history", name="a")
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


@pytest.mark.slow
@pytest.mark.parametrize("heading", [None, "Log"])
def test_an_append_costs_about_its_own_size(server, root, heading):
    server.text("create", name="n", body="## Log\n## Rest\n" + "0123456789\n" * 18_200)
    for number in range(300):
        server.text("append", name="n", content=f"entry {number}", heading=heading)
    assert sum(log.stat().st_size for log in logs(root)) < 600_000
    before = (root / "n.md").read_bytes()
    server.text("delete", name="n")
    server.text("restore", name="n")
    assert (root / "n.md").read_bytes() == before


COUNT_READS = """
import atexit
sizes, read = [], os.read
os.read = lambda *arguments: (data := read(*arguments), sizes.append(len(data)))[0]
atexit.register(lambda: print(sum(sizes), file=sys.stderr))
"""


def test_a_long_history_is_read_only_as_far_as_needed(serve_process, server, root):
    for number in range(60):
        server.text("topic_write", dir="/", description=f"{number}\n" + "x" * 50_000)
    counting = serve_process("--log", "off", prelude=COUNT_READS)
    assert len(counting.value("history", name="TOPIC", limit=2)) == 2
    assert counting.value("restore", name="TOPIC")["body"].startswith("58\n")
    assert 100_000 < int(counting.finish()) < logs(root)[0].stat().st_size // 3


PRUNE_MIDWAY = """
parse = postit.parse_record
postit.parse_record = lambda line, log, end: (os.truncate(log, 9), parse(line, log, end))[1]
"""


def test_a_log_that_shrinks_while_it_is_read_is_not_called_damaged(serve_process, server):
    server.value("create", name="n", body="x" * 9000)
    server.value("append", name="n", content="y")
    assert serve_process(prelude=PRUNE_MIDWAY).code("history", name="n") == "conflict"


def test_damage_is_reported_once_history_is_read_back_to_it(server, root):
    server.value("create", name="n", body="first")
    logs(root)[0].write_bytes(b'{"time":1}\n[]\n' + logs(root)[0].read_bytes())
    assert "Left out 2 damaged records" in server.text("history", name="n")


# Version 1 of the format as released. Every later postit must open these bytes.
FORMAT_1 = {
    "work/new.md": "one\ntwo\n",
    ".postit/history-v1/0123456789ab/old-9fe09c608da81468.jsonl": (
        '{"time":"2026-12-01T10:00:00.000000Z","action":"external","path":"old.md",'
        '"version":"de2e331d891a","size":1,"base64":"6Q=="}\n'
        '{"time":"2026-12-01T10:00:01.000000Z","action":"overwrite","path":"old.md",'
        '"version":"27dd8ed44a83","size":4,"text":"two\\n"}\n'
        '{"time":"2026-12-01T10:00:02.000000Z","action":"append","path":"old.md",'
        '"version":"c3f9c8c283a2","size":8,"extends":"27dd8ed44a83","at":0,"text":"one\\n"}\n'
        '{"time":"2026-12-01T10:00:03.000000Z","action":"moved","path":"old.md",'
        '"version":null,"size":0,"to":"work/new.md"}\n'
    ),
    ".postit/history-v1/0123456789ab/work-new-a93d8fcf382fd0a8.jsonl": (
        '{"time":"2026-12-01T10:00:03.000000Z","action":"rename","path":"work/new.md",'
        '"version":"c3f9c8c283a2","size":8,"from":"old.md",'
        '"seen":{"0123456789ab":"2026-12-01T10:00:02.000000Z"},"text":"one\\ntwo\\n"}\n'
    ),
}


def test_format_1_opens(server, root):
    put(root, FORMAT_1)
    assert texts_of(server, "work/new") == ["one\ntwo\n", "one\ntwo\n", "two\n", "é"]
    assert server.value("restore", name="work/new")["body"] == "two\n"


def test_two_machines_never_write_the_same_file(serve, root, tmp_path):
    other = tmp_path / "other"
    here = serve()
    here.value("create", name="n", body="base")
    put(other, snapshot(root))
    there = serve(root=other)
    synced = snapshot(root)
    here.value("append", name="n", content="here")
    there.value("append", name="n", content="there")
    changed = [
        {k: v for k, v in snapshot(side).items() if v and v != synced.get(k)}
        for side in (root, other)
    ]
    assert changed[0].keys() & changed[1].keys() == {"n.md"}
    put(root, changed[1])
    assert sorted(texts_of(here, "n")) == ["base", "base\nhere", "base\nthere"]


def test_a_rename_takes_only_the_history_that_it_saw(serve, root, tmp_path):
    here = serve()
    there = serve(root=tmp_path / "other")
    here.value("create", name="todo", body="ours")
    there.value("create", name="todo", body="theirs")
    there.value("rename", name="todo", new_name="done")
    put(root, snapshot(tmp_path / "other"))
    assert (texts_of(here, "todo"), texts_of(here, "done")) == (["ours"], ["theirs", "theirs"])


def test_history_stays_with_the_old_name_if_the_rename_is_lost(server, root):
    server.value("create", name="a", body="text")
    server.value("rename", name="a", new_name="b")
    logs(root)[1].write_bytes(b"damaged")
    assert texts_of(server, "a") == ["text"]


def test_a_name_respelled_by_hand_keeps_its_history(server, root):
    server.value("create", name="keys", body="1")
    (root / "keys.md").rename(root / "moving")
    (root / "moving").rename(root / "Keys.md")
    server.value("overwrite", name="keys", content="2")
    server.value("delete", name="keys")
    assert texts_of(server, "keys") == ["2", "1", "1"]
    server.value("create", name="keys", body="3")
    assert texts_of(server, "keys") == ["3", "2", "1", "1"]


def test_a_deleted_note_with_a_doubled_suffix_revives(server, root):
    put(root, {"x.md.md": "doubled", "x.md": "plain"})
    server.value("delete", name="x.md")
    server.value("restore", name="x.md")
    assert snapshot(root, own_files=False) == {"x.md.md": b"doubled", "x.md": b"plain"}


def test_order_survives_a_clock_that_goes_back(serve, serve_process):
    serve_process(prelude="import time\ntime.time_ns = lambda: 4 * 10**18").value(
        "create", name="n", body="1"
    )
    server = serve()
    server.value("overwrite", name="n", content="2")
    assert texts_of(server, "n") == ["2", "1"]


@pytest.mark.parametrize(
    "damage",
    [
        lambda data: b"\0garbage",
        lambda data: data[:-9],
        lambda data: data.replace(b"first", b"f1rst"),
        lambda data: data.replace(b"}\n", b'}\n{"time":1}\n[]\n', 1),
    ],
)
def test_damage_is_reported_and_the_next_write_is_still_safe(server, root, damage):
    server.value("create", name="n", body="first")
    server.value("append", name="n", content="second")
    log = logs(root)[0]
    log.write_bytes(damage(log.read_bytes()))
    note = server.value("read", name="n")
    assert note["body"] == "first\nsecond"
    assert "damaged" in server.result("postit_restore", name="n")["content"][0]["text"]
    server.value("overwrite", name="n", content="third")
    assert server.value("restore", name="n", at=note["version"])["body"] == "first\nsecond"


def test_a_newer_format_leaves_notes_readable_and_untouched(server, root):
    put(root, {"n.md": "text", ".postit/history-v2/x": ""})
    before = snapshot(root)
    assert server.value("read", name="n")["body"] == "text"
    assert server.paths("recall", query="text") == ["n"]
    assert "newer format" in server.error("history", name="n")
    assert "newer format" in server.error("delete", name="n")
    assert snapshot(root) == before
