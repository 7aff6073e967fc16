"""Seeing what was changed, and by whom."""

import json
import random
import re

from tests.support.calls import META, MODERN
from tests.support.files import now, put
from tests.support.in_process import run


def patched(old, diff):
    lines = old.splitlines(keepends=True)
    result = []
    at = 0
    for hunk in re.split(r"(?m)^@@ ", diff.replace("\n\\ No newline at end of file\n", "\0\n"))[1:]:
        head, *body = hunk.splitlines(keepends=True)
        start, count = re.match(r"-(\d+)(?:,(\d+))?", head).groups()
        first = int(start) - (count != "0")
        gone = [line[1:].replace("\0\n", "") for line in body if line[0] != "+"]
        assert lines[first : first + len(gone)] == gone
        result += lines[at:first] + [line[1:] for line in body if line[0] != "-"]
        at = first + len(gone)
    return "".join(result + lines[at:]).replace("\0\n", "")


def test_each_record_says_who_wrote_it(server, root):
    server.rpc("initialize", clientInfo={"name": "opencode\n"})
    server.value("create", name="n", body="1")
    meta = {**MODERN, f"{META}clientInfo": {"name": "claude-code"}}
    server.rpc(
        "tools/call", name="postit_append", arguments={"name": "n", "content": "2"}, _meta=meta
    )
    put(root, {"n.md": "by hand"})
    run("--root", root, "append", "n", "3")
    authors = [item["by"] for item in server.value("history", name="n")]
    assert authors == ["terminal", None, "claude-code", "opencode"]
    assert "by claude-code" in server.text("history")


def test_each_diff_leads_from_the_version_before(server):
    rng = random.Random(1)
    texts = [""]
    server.value("create", name="n", body="")
    for _ in range(60):
        lines = texts[-1].split("\n")
        for _ in range(rng.randint(1, 4)):
            at = rng.randrange(len(lines) + 1)
            lines[at : at + rng.randint(0, 2)] = [
                str(rng.randrange(30)) for _ in range(rng.randint(0, 4))
            ]
        texts.append(server.value("overwrite", name="n", content="\n".join(lines))["body"])
    diffs = [item["diff"] for item in server.value("history", name="n", diff=True, limit=60)]
    assert [patched(old, diff) for old, diff in zip(texts, reversed(diffs))] == texts[1:]


def test_a_review_gives_one_net_change_a_note(server, root):
    put(root, {"hand.md": "kept\nold\n"})
    for name in "quiet", "a", "gone":
        server.value("create", name=name, body="one\n")
    since = now()
    for content in "two\n", "three\n":
        server.value("overwrite", name="a", content=content)
    server.value("rename", name="a", new_name="b")
    server.value("delete", name="gone")
    server.value("edit", name="hand", old="old", new="new")
    assert {
        item["path"]: item["diff"] for item in server.value("history", since=since, diff=True)
    } == {
        "b": "--- a\n+++ b\n@@ -1 +1 @@\n-one\n+three\n",
        "gone": "--- gone\n+++ /dev/null\n@@ -1 +0,0 @@\n-one\n",
        "hand": "--- hand\n+++ hand\n@@ -1,2 +1,2 @@\n kept\n-old\n+new\n",
    }
    assert len(server.value("history", name="b", since=since)) == 3
    assert "quiet" not in server.paths("history", since=since)
    assert server.code("history", since="soon") == "invalid_argument"


def test_a_net_change_names_all_its_writers(server, root):
    server.rpc("initialize", clientInfo={"name": "an-agent"})
    server.value("create", name="n", body="one\n")
    since = now()
    run("--root", root, "append", "n", "two")
    assert ", by terminal)" in server.text("history", since=since, diff=True)
    server.value("append", name="n", content="three")
    assert ", by terminal and an-agent)" in server.text("history", since=since, diff=True)


def test_a_long_diff_is_bounded_and_says_how_to_go_on(server):
    server.value("create", name="n", body="".join(f"line {number}\n" for number in range(3000)))
    text = server.text("history", diff=True)
    seen = ""
    assert len(text) <= 8000
    while call := re.search(r"Continue: postit_history (\{.*\})\]", text):
        text = server.text("history", **json.loads(call[1]))
        seen += text
    assert re.findall(r"\+line (\d+)", seen) == [str(number) for number in range(3000)]
