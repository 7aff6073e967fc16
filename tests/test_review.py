"""Seeing what was changed and by whom, going back in time, and the receipts' warnings."""

import json
import os
import random
import re

import pytest
from harness import (
    META,
    MODERN,
    PNG,
    command_line,
    files_of,
    now,
    posix_only,
    put,
    run,
    shown_on_terminal,
    snapshot,
)

TOKEN = "ghp_" + "a1" * 18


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
    assert ", by an-agent and terminal)" in server.text("history", since=since, diff=True)


def test_restoring_a_new_note_says_how_to_remove_it(server):
    server.value("create", name="n", body="one")
    assert "no other recorded text. postit_delete removes it." in server.error("restore", name="n")


def test_a_long_diff_is_bounded_and_says_how_to_go_on(server):
    server.value("create", name="n", body="".join(f"line {number}\n" for number in range(3000)))
    text = server.text("history", diff=True)
    seen = ""
    assert len(text) <= 8000
    while call := re.search(r"Continue: postit_history (\{.*\})\]", text):
        text = server.text("history", **json.loads(call[1]))
        seen += text
    assert re.findall(r"\+line (\d+)", seen) == [str(number) for number in range(3000)]


@posix_only("ptys")
def test_diffs_are_coloured_on_a_terminal_only(server, root):
    server.value("create", name="n", body="added\n")
    command = command_line("--root", root, "history", "--diff")
    for env, is_coloured in ({}, True), ({"NO_COLOR": "1"}, False):
        assert (b"\x1b[32m+added\x1b[0m" in shown_on_terminal(command, env=env)) == is_coloured
    assert "\x1b" not in run("--root", root, "history", "--diff").out


def test_restore_goes_to_a_time_and_says_how_to_go_further(server):
    before = now()
    server.value("create", name="n", body="1")
    for content in "2324":
        server.value("overwrite", name="n", content=content)
    moment = now()
    server.value("overwrite", name="n", content="5")
    receipt = server.text("restore", name="n", at=moment)
    visited = ""
    while True:
        visited += server.value("read", name="n")["body"]
        if "Further back" not in receipt:
            break
        receipt = server.text("restore", **json.loads(receipt.partition("postit_restore ")[2]))
    assert visited == "4231"
    assert "did not exist" in server.error("restore", name="n", at=before)


def test_small_edits_to_a_description(server, root):
    put(root, {"TOPIC.md": "## A\nold\n", "work/TOPIC.md": "job"})
    stale = server.value("topic_read")["topic"]["version"]
    server.value("write_section", name="TOPIC", heading="A", content="tabs")
    server.value("edit", name="topic", old="tabs", new="spaces")
    version = server.value("append", name="work/TOPIC", content="more")["version"]
    assert server.code("topic_write", dir="/", description="", if_version=stale) == "conflict"
    assert files_of(root) == {"TOPIC.md": b"## A\nspaces\n", "work/TOPIC.md": b"job\nmore"}
    assert server.value("topic_write", dir="work", description="x", if_version=version)["size"] == 1


def test_a_repeat_and_a_credential_are_saved_with_a_warning(server, root):
    fact = "The staging database listens on port 6543 behind the proxy."
    put(root, {"ops/db.md": f"# Databases\nBackups run nightly to cold storage.\n{fact}\n"})
    assert "\nIt mostly repeats ops/db;" in server.text("create", name="port", body=fact)
    receipt = server.text("create", name="live", body="The live database is on port 5432.")
    assert "repeats" not in receipt and "closest note" in receipt
    receipt = server.text("append", name="live", content=f"token {TOKEN}")
    assert receipt.count("\n") == 1 and "purge" in receipt and TOKEN not in receipt
    assert TOKEN in (root / "live.md").read_text()
    harmless = (
        "postgres://user:${PASSWORD}@db, task-runner-for-the-long-nightly-build-jobs, sk-learn, "
        "password: in-the-1password-vault-named-Prod, token = loadTokenFromTheEnvironmentFile()"
    )
    assert "\n" not in server.text("append", name="live", content=harmless)
    done = run("--root", root, "doctor", "--json")
    assert [one["kind"] for one in json.loads(done.out)["findings"]] == [
        "repeated note",
        "credential",
    ]
    assert done.returncode == 0 and TOKEN not in done.out


def test_rollback_lists_leaves_hands_alone_and_names_what_it_cannot_know(server, root):
    put(root, {"hands.md": "1", "t/kept.md": "1"})
    os.utime(root / "t/kept.md", (1e9, 1e9))
    server.value("create", name="pruned", body="1")
    moment = now()
    server.value("overwrite", name="pruned", content="2")
    run("--root", root, "prune", "--keep", 1)
    put(root, {"hands.md": "2"})
    server.value("rename", name="t/kept", new_name="/moved")
    server.value("create", name="new", body="by an agent")
    put(root, {"new.md": ""})
    before = snapshot(root)
    planned = run("--root", root, "rollback", moment, "--dry-run").out
    assert "move moved to t/kept" in planned and "delete new (and a hand edit" in planned
    assert "unsure of pruned" in planned and snapshot(root) == before
    assert run("--root", root, "--only", "t", "rollback", moment).returncode == 1
    assert run("--root", root, "rollback", "soon").returncode == 2 and snapshot(root) == before
    run("--root", root, "rollback", moment, "t")
    assert files_of(root) == {"hands.md": b"2", "t/kept.md": b"1", "pruned.md": b"2", "new.md": b""}
    assert (root / "t/kept.md").stat().st_mtime == 1e9


def test_rollback_keeps_to_the_project_and_spares_a_note_made_by_hand(server, root):
    put(root, {"a.md": "old"})
    moment = now()
    for name in "projects/ours/n", "projects/theirs/n":
        server.value("create", name=name, body="x", parents=True)
    server.value("rename", name="a", new_name="b")
    put(root, {"a.md": "by hand"})
    report = run("--root", root, "--project", "ours", "rollback", moment).out
    assert "made by hand" in report and report.endswith(" --project=ours\n")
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


@pytest.mark.parametrize("seed", [1, 2, 3])
def test_random_work_rolls_back_to_any_moment_and_forth_again(serve, root, seed, thinning):
    def place():
        return f"{rng.choice(topics)}/{rng.choice('abc')}"

    def rollback(moment):
        done = run("--root", root, "rollback", moment, "--json")
        assert done.returncode == 0 and json.loads(done.out)["unsure"] == {}, done
        return json.loads(done.out)["undo"]

    rng = random.Random(seed)
    server = serve()
    topics = ["t", "u", "t/v", "w"]
    put(root, {"t/p.png": PNG, "t/a.md": "[[b]] ![](p.png)"})
    moments = []
    for number in range(120 // thinning):
        if number % 8 == 0:
            moments.append((now(), files_of(root)))
        text = f"{number} [[{place()}]]\n"
        tool, arguments = rng.choice([
            *[("postit_create", {"name": place(), "body": text, "parents": True})] * 3,
            (rng.choice(["postit_append", "postit_overwrite"]), {"name": place(), "content": text}),
            ("postit_rename", {"name": place(), "new_name": place(), "links": True}),
            (rng.choice(["postit_delete", "postit_restore"]), {"name": place()}),
            ("topic_move", {"dir": rng.choice(topics), "new_dir": rng.choice(topics)}),
            ("topic_delete", {"dir": rng.choice(topics), "recursive": rng.random() < 0.3}),
        ])  # fmt: skip
        server.result(tool, **arguments)
        name = place()
        if (
            rng.random() < 0.3
            and not server.result("postit_append", name=name, content="")["isError"]
        ):
            put(root, {f"{name}.md": f"by hand {number}"})
            server.value("append", name=name, content="seen")
        if number % 20 == 19:
            moment, then = rng.choice(moments)
            latest = files_of(root)
            undo = rollback(moment)
            assert files_of(root) == then
            if undo and rng.random() < 0.5:
                rollback(undo)
                assert files_of(root) == latest


def test_rollback_leaves_what_another_project_has_adopted(server, root):
    server.value("create", name="old/deploy", body="1", parents=True)
    moment = now()
    server.value("topic_move", dir="old", new_dir="projects/theirs")
    server.value("overwrite", name="projects/theirs/deploy", content="2")
    server.value("create", name="projects/ours/n", body="x", parents=True)
    report = run("--root", root, "--project", "ours", "rollback", moment).out
    assert "old/deploy: another project has moved it" in report
    assert files_of(root) == {"projects/theirs/deploy.md": b"2"}
    run("--root", root, "--project", "theirs", "rollback", moment)
    assert files_of(root) == {"old/deploy.md": b"1"}
