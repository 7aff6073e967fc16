"""What the doctor finds in a notes folder."""

import json
import sys

from tests.support.files import logs, put
from tests.support.in_process import findings_in, run
from tests.support.processes import run_process


def test_the_doctor_reads_each_record_of_a_damaged_log_once_for_each_check(server, root):
    server.value("create", name="n", body="first")
    for number in range(200):
        server.value("append", name="n", content=number)
    logs(root)[0].write_bytes(logs(root)[0].read_bytes().replace(b"first", b"f1rst"))
    counting = (
        "import atexit\nparse, calls = postit.parse_record, []\n"
        "postit.parse_record = lambda *arguments: calls.append(1) or parse(*arguments)\n"
        "atexit.register(lambda: print(len(calls), file=sys.stderr))"
    )
    done = run_process("--root", root, "doctor", prelude=counting)
    assert "201 damaged records" in done.out
    assert int(done.err) <= 2 * 201  # for damage, and for credentials


def test_the_doctor_calls_broken_only_what_is(root):
    put(
        root,
        {
            "docs/x.base": "",
            ".config": "",
            "t/n.md": "[[x.base]] [d](../docs/) [c](/.config) [g](gone.md)",
        },
    )
    [finding] = findings_in(root)
    assert finding["kind"] == "broken link" and "gone.md" in finding["problem"]


def test_the_doctor_knows_conflict_copies(root):
    copies = ["a-DESKTOP-7F3K", "a 2", "a (1)", "a (Kim's conflicted copy 2026-01-31)"]
    copies += ["a (conflicted copy 2026-01-31 120000)", "a.sync-conflict-20260131-120000-DEVICE"]
    put(root, {f"{name}.md": "" for name in ["a", "a-b", "chapter 2", *copies]})
    findings = findings_in(root)
    named = [
        one["problem"].partition(".md")[0] for one in findings if one["kind"] == "sync conflict"
    ]
    assert sorted(named) == sorted(copies)


def test_doctor(lived_in, root, tmp_path):
    def kinds(expected_exit):
        done = run("--root", root, "doctor", "--json")
        findings = json.loads(done.out)["findings"]
        assert done.returncode == expected_exit and all(finding["fix"] for finding in findings)
        return sorted(finding["kind"] for finding in findings)

    assert kinds(0) == ["encoding"]
    put(
        root,
        {"a b.md": "[[nowhere]] [[OLD]]", "b-a.md": "", "plan (conflicted copy 2026-01-02).md": ""},
    )
    put(root, {"huge.md": b"x" * (17 << 20), "merge-conflict-2.md": ""})
    expected = ["broken link", "encoding", "skipped", "sync conflict"]
    if sys.platform == "linux":
        put(root, {"Old.md": "", "what?.md": ""})
        expected += ["name clash"] * 2
    assert kinds(0) == sorted(expected)
    logs(root)[0].write_bytes(
        logs(root)[0].read_bytes().replace(b'"text":"', b'"text":"!') + b"torn"
    )
    assert kinds(1) == sorted([*expected, "history"])
    run("--root", root, "prune", "--yes", "--keep", 1_000_000)
    assert kinds(0) == sorted(expected)
    assert run("--root", tmp_path / "none", "doctor").returncode == 1


def test_a_link_out_of_reach_is_not_called_broken(serve, root):
    put(root, {"pub/a.md": "See [[work/plan]], [[plan]] and [[pub/gone]].", "work/plan.md": "x"})
    [message] = serve("--only", "pub").rpc("prompts/get", name="tidy")["result"]["messages"]
    text = message["content"]["text"].partition("Known faults")[2]
    assert "pub/gone" in text and "plan" not in text
