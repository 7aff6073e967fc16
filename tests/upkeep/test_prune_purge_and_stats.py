"""Erasing old versions and whole notes, and counting what is kept."""

import json
import time

import pytest

from tests.support.calls import versions_of
from tests.support.files import PNG, logs, now, put, snapshot
from tests.support.in_process import run, run_json


@pytest.mark.parametrize("keep", [1, 2, 5])
def test_prune_keeps_the_newest_versions_restorable(lived_in, root, keep):
    def kept(name):
        versions = [item["version"] for item in lived_in.value("history", name=name)]
        return [lived_in.value("history", name=name, at=at)["body"] for at in versions if at]

    before = {name: kept(name) for name in ("t/n", "old", "gone")}
    notes = snapshot(root, False)
    assert run("--root", root, "prune", "--yes", "--keep", keep).returncode == 0
    assert {name: kept(name) for name in before} == {
        name: texts[:keep] for name, texts in before.items()
    }
    assert snapshot(root, False) == notes


def test_prune_removes_attachments_that_nothing_links_to_any_more(lived_in, root):
    lived_in.value("overwrite", name="t/n", content="no pictures")
    for keep, left in (2, 2), (1, 1):
        run("--root", root, "prune", "--yes", "--keep", keep)
        assert len(snapshot(root / "attachments")) == left


def test_purge_leaves_no_trace_and_spares_the_rest(lived_in, root):
    others = lived_in.value("history", name="old")
    put(root, {log.with_suffix(".sync-conflict.jsonl"): log.read_bytes() for log in logs(root)})
    assert run("--root", root, "purge", "--yes", "t/n").returncode == 0
    left = b"".join(filter(None, snapshot(root).values()))
    assert b"SECRET" not in left and b"t/n" not in left
    assert list(snapshot(root / "attachments").values()) == [PNG + b"2"]
    assert lived_in.code("restore", name="t/n") == "not_found"
    assert lived_in.value("history", name="old") == others
    run("--root", root, "purge", "--yes", "gone")
    assert not any(b"deleted" in log.read_bytes() for log in logs(root))
    assert run("--root", root, "purge", "--yes", "gone").returncode == 1


def test_purge_erases_damaged_history_too(server, root):
    server.value("create", name="n", body="SECRET")
    server.value("delete", name="n")
    logs(root)[0].write_bytes(b"torn SECRET")
    assert run("--root", root, "purge", "--yes", "n").returncode == 0 and logs(root) == []


def test_stats(lived_in, root):
    stats = json.loads(run("--root", root, "stats", "--json").out)
    assert (stats["notes"], stats["versions"]) == (3, 11)
    assert stats["history_size"] == sum(log.stat().st_size for log in logs(root))


def test_prune_by_age(serve_process, server, root):
    past = serve_process(
        prelude="import time\nnow = time.time_ns\ntime.time_ns = lambda: now() - 10**16"
    )
    for name in "stale", "busy", "gone", "just-gone":
        past.value("create", name=name, body="1")
        past.value("overwrite", name=name, content="2")
    past.value("delete", name="gone")
    server.value("delete", name="just-gone")
    server.value("overwrite", name="busy", content="3")
    assert run_json(root, "prune", "--yes", "--older-than", "30d", "--keep", 3)["versions"] == 0
    run("--root", root, "prune", "--yes", "--older-than", "30d")
    kept = {
        name: [text for _, _, text in versions_of(server, name)]
        for name in ("stale", "busy", "just-gone")
    }
    assert kept == {"stale": ["2"], "busy": ["3"], "just-gone": [None, "2"]}
    assert server.code("history", name="gone") == "not_found"


def backdate_history(root, seconds):
    second = time.strftime("%Y-%m-%dT%H:%M:%S", time.gmtime(time.time() - seconds))
    for log in logs(root):
        lines = []
        for number, line in enumerate(log.read_bytes().splitlines()):
            record = json.loads(line)
            record["time"] = f"{second}.{number:06}Z"
            record.pop("clock", None)
            lines.append(json.dumps(record).encode() + b"\n")
        log.write_bytes(b"".join(lines))


def test_prune_refuses_an_age_that_may_mean_minutes_or_months(server, root):
    server.value("create", name="n", body="an hour old")
    backdate_history(root, seconds=3600)
    server.value("overwrite", name="n", content="recent")
    server.value("overwrite", name="n", content="newest")
    before = snapshot(root)
    for words in (
        ["prune", "--older-than", "6M"],
        ["prune", "--older-than", "6m"],
        ["rollback", "6M"],
    ):
        refused = run("--root", root, *words, "--yes")
        assert snapshot(root) == before
        assert refused.returncode == 2
        assert "month" in refused.err.lower() and "180d" in refused.err
    assert run("--root", root, "prune", "--yes", "--older-than", "6minutes").returncode == 0
    assert [text for _, _, text in versions_of(server, "n")] == ["newest", "recent"]


def test_a_purge_names_other_history_that_has_the_same_text(server, root):
    for name in "x", "other":
        server.value("create", name=name, body=f"private to {name}")
    moment = now()
    server.value("rename", name="x", new_name="y")
    server.value("delete", name="y")
    run("--root", root, "rollback", moment)
    assert "stays" not in run("--root", root, "purge", "--yes", "other").out
    assert run_json(root, "purge", "--yes", "x")["left"] == ["x", "y"]
    assert "stays" not in run("--root", root, "purge", "--yes", "y").out
    assert not any(b"private" in log.read_bytes() for log in logs(root))
