"""The format on disk, and logs that are damaged, cut short or newer."""

import pytest

from tests.support.calls import texts_of
from tests.support.files import logs, put, snapshot

PRUNE_MIDWAY = """
parse = postit.parse_record
sizes = iter([None, 9])  # the first look only asks whether there is any history
def parse_and_prune(line, log, end):
    if size := next(sizes, None):
        os.truncate(log, size)
    return parse(line, log, end)
postit.parse_record = parse_and_prune
"""


def test_a_log_that_shrinks_while_it_is_read_is_not_called_damaged(serve_process, server):
    server.value("create", name="n", body="x" * 9000)
    server.value("append", name="n", content="y")
    assert serve_process(prelude=PRUNE_MIDWAY).code("history", name="n") == "conflict"


def test_damage_is_reported_once_history_is_read_back_to_it(server, root):
    server.value("create", name="n", body="first")
    logs(root)[0].write_bytes(b'{"time":1}\n[]\n' + logs(root)[0].read_bytes())
    assert "Left out damaged records" in server.text("history", name="n")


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
    assert texts_of(server, "work/new") == ["one\ntwo\n", "one\ntwo\n", "two\n", "\\xe9"]
    assert server.value("restore", name="work/new")["body"] == "two\n"


def test_history_stays_with_the_old_name_if_the_rename_is_lost(server, root):
    server.value("create", name="a", body="text")
    server.value("rename", name="a", new_name="b")
    logs(root)[1].write_bytes(b"damaged")
    assert texts_of(server, "a") == ["text"]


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
