"""`purge --text` takes a string out of every note and version, and damages nothing else."""

import base64
import json
import random
import shutil
import threading

import pytest

from tests.support.calls import versions_of
from tests.support.credentials import VALUE, pieces_in
from tests.support.files import copy_of, files_of, logs, now, put, reset, snapshot, texts_in_history
from tests.support.in_process import findings_in, run, run_json
from tests.support.processes import crash_at, run_process, steps

NAMES = ["a", "b", "t/c", "t/d"]
CODECS = ["utf-8", "utf-16-le", "utf-16-be"]


def purge(root, *flags, text=VALUE, run=run, **options):
    return run("--root", root, "purge", "--text", *flags, stdin=f"{text}\n".encode(), **options)


def scrubbed(data):
    """Bytes or text as a purge should leave them."""
    if isinstance(data, str):
        return data.replace(VALUE, "[removed]")
    for codec in CODECS:
        data = data and data.replace(VALUE.encode(codec), "[removed]".encode(codec))
    return data


def assert_is_nowhere(root):
    stored = [*filter(None, snapshot(root).values()), *texts_in_history(root)]
    for line in b"".join(log.read_bytes() for log in logs(root)).splitlines():
        stored.append(base64.b64decode(json.loads(line).get("base64", "")))
    assert all(scrubbed(data) == data for data in stored)
    assert [one for one in findings_in(root) if one["kind"] in ("history", "credential")] == []


def work_at_random(rng, server, root):
    """Make a history in which the string comes, moves and goes."""
    for step in range(25):
        name, other = rng.sample(NAMES, 2)
        text = rng.choice([f"line {step}\n", f"token={VALUE} {step}\n", f"é{VALUE}{VALUE}\r\n"])
        calls = [
            ("create", {"body": text, "parents": True}),
            ("create", {"body": text, "parents": True}),
            ("append", {"content": text}),
            ("append", {"content": text}),
            ("overwrite", {"content": text}),
            ("edit", {"old": VALUE, "new": "gone", "all": True}),
            ("rename", {"new_name": f"/{other}", "parents": True}),
            ("delete", {}),
            ("restore", {}),
        ]
        if rng.random() < 0.2:
            put(root, {f"{name}.md": text.encode(rng.choice(["utf-8", "utf-16", "cp1252"]))})
        else:
            tool, arguments = rng.choice(calls)
            server.result(f"postit.{tool}", name=name, **arguments)


def histories(server):
    known = [name for name in NAMES if not server.result("postit.history", name=name)["isError"]]
    return {name: versions_of(server, name) for name in known}


def test_a_random_history_reads_as_before_without_the_string(serve, tmp_path, thinning):
    for seed in range(60 // thinning):
        rng = random.Random(seed)
        root = tmp_path / f"notes{seed}"
        elsewhere = tmp_path / "laptop"  # a root at another path logs as another machine
        work_at_random(rng, serve(root=elsewhere), elsewhere)
        elsewhere.rename(root)
        moment = now()
        here = serve(root=root)
        work_at_random(rng, here, root)
        assert len({log.parent for log in logs(root)}) == 2
        twin = copy_of(root, tmp_path / f"twin{seed}")
        files, before = files_of(root), histories(here)
        assert purge(root, "--yes").returncode == 0, seed
        assert_is_nowhere(root)
        assert files_of(root) == {name: scrubbed(data) for name, data in files.items()}, seed
        for name, versions in before.items():
            expected = [[action, path, text and scrubbed(text)] for action, path, text in versions]
            assert versions_of(here, name) == expected, (seed, name)
        for folder in root, twin:
            run_json(folder, "rollback", moment, "--yes")
            run("--root", folder, "restore", "a")
        assert files_of(root) == {name: scrubbed(one) for name, one in files_of(twin).items()}, seed


def test_a_string_that_two_appends_put_together(server, root):
    first, second = "first half of it", "second half of it"
    server.value("create", name="n", body="Start. " * 50)
    for part in first, second, "end":
        server.value("append", name="n", content=part)
    assert purge(root, "--yes", text=f"{first}\n{second}").returncode == 0
    assert (root / "n.md").read_bytes().endswith(b"\n[removed]\nend")
    assert not any(second.encode() in text for text in texts_in_history(root))
    assert len(versions_of(server, "n")) == 4 and findings_in(root) == []


@pytest.fixture
def leaky(server, root):
    """A root with the string in a page, a moved note, a deleted one and an ignored one."""
    for name in "kept", "gone", "clean":
        server.value("create", name=name, body="Start.\n")
    for name in "kept", "gone":
        server.value("append", name=name, content=f"token={VALUE}\n")
    server.value("rename", name="kept", new_name="moved")
    server.value("delete", name="gone")
    put(root, {"TOPIC.md": f"- Send {VALUE}.\n", "drafts/d.md": VALUE, ".postitignore": "drafts/"})
    return root


def test_it_lists_the_notes_asks_and_says_what_it_cannot_reach(leaky):
    put(leaky, {"data.csv": VALUE, f"{VALUE}.md": VALUE})
    before = snapshot(leaky)
    unasked, dry = purge(leaky), purge(leaky, "--dry-run")
    assert unasked.returncode == 2 and "--yes" in unasked.err and snapshot(leaky) == before
    done = purge(leaky, "--yes")
    for text in unasked.err, dry.out, done.out:
        assert all(name in text for name in ("moved", "gone", "TOPIC", "drafts/d", "data.csv"))
        assert "clean" not in text and not pieces_in(text)
    assert all(word in done.out for word in ("file names", "git", "other machines", "Revoke"))
    assert (leaky / "data.csv").read_text() == VALUE
    assert (leaky / "drafts/d.md").read_text() == "[removed]"


def test_a_string_that_is_nowhere_is_said_to_be(leaky):
    before = snapshot(leaky)
    done = purge(leaky, "--yes", text="no note has this")
    assert done.returncode == 0 and done.out.startswith("Nothing was found.")
    assert snapshot(leaky) == before


@pytest.mark.parametrize(
    "flags, text",
    [([], "7 chars"), (["--only", "moved"], VALUE), (["--read-only"], VALUE), (["moved"], VALUE)],
)
def test_a_refusal_changes_nothing(leaky, flags, text):
    before = snapshot(leaky)
    assert purge(leaky, "--yes", *flags, text=text).returncode and snapshot(leaky) == before


def test_a_space_that_was_pasted_with_the_text_is_no_part_of_it(root):
    put(root, {"n.md": f"token: {VALUE}\n"})
    assert purge(root, "--yes", text=f"{VALUE} ").returncode == 0
    assert (root / "n.md").read_bytes() == b"token: [removed]\n"


def test_the_text_is_removed_from_copies_of_logs_and_as_json_spells_it(server, root):
    secret = f"ä{VALUE}"
    server.value("create", name="n", body=secret)
    server.value("create", name="config", body=json.dumps({"key": secret}))
    shutil.copyfile(logs(root)[0], f"{logs(root)[0]}.conflict1")
    put(root, {".a.md.swp": f"\0\0{secret}"})
    report = json.loads(purge(root, "--yes", "--json", text=secret).out)
    holders = [name for name, data in snapshot(root).items() if data and VALUE.encode() in data]
    assert holders == report["left"] == [".a.md.swp"]


def test_a_kill_at_any_step_tears_nothing_and_a_second_run_finishes(leaky, server, thinning):
    start = snapshot(leaky)
    old = files_of(leaky)
    expected = {scrubbed(text) for text in texts_in_history(leaky)}
    for step in steps(thinning):
        killed = purge(leaky, "--yes", run=run_process, prelude=crash_at(step))
        assert files_of(leaky).keys() == old.keys(), step
        assert all(
            data in (old[name], scrubbed(old[name])) for name, data in files_of(leaky).items()
        )
        assert purge(leaky, "--yes").returncode == 0
        assert_is_nowhere(leaky)
        assert texts_in_history(leaky) == expected, step
        assert server.value("restore", name="gone")["body"] == "Start.\ntoken=[removed]\n"
        if killed.returncode == 0:
            break
        reset(leaky, start)
    assert step > 15


def test_a_running_server_loses_no_write_and_serves_no_old_text(leaky, stdio):
    for number in range(30):
        stdio.value("create", name=f"n{number}", body=f"Zebra {VALUE}\n")
    assert len(stdio.value("search", pattern=VALUE)) > 30
    purging = threading.Thread(target=lambda: purge(leaky, "--yes", run=run_process))
    purging.start()
    lines = []
    while purging.is_alive() or not lines:
        lines.append(f"line {len(lines)}\n")
        stdio.value("append", name="moved", content=lines[-1])
    assert stdio.value("read", name="moved")["body"] == "Start.\ntoken=[removed]\n" + "".join(lines)
    served = [stdio.value("recall", query="zebra"), stdio.value("search", pattern=".")]
    assert not pieces_in(json.dumps([*served, versions_of(stdio, "moved")]))
    assert_is_nowhere(leaky)


@pytest.mark.slow
def test_a_second_run_clears_what_a_kill_left_of_a_note_that_has_no_history(root):
    for step in steps():
        reset(root, {"n.md": VALUE})
        killed = purge(root, "--yes", run=run_process, prelude=crash_at(step))
        assert purge(root, "--yes").returncode == 0
        assert_is_nowhere(root)
        if killed.returncode == 0:
            break
    assert step > 5
