"""Export, import, prune, purge, stats and the doctor."""

import json
import sys
import zipfile

import pytest
from harness import PNG, logs, posix_only, put, run, snapshot


def stored(root):
    scratch = (".postit/lock", ".postit/tmp")
    return {name: data for name, data in snapshot(root).items() if name not in scratch}


def test_export_then_import_is_identical(lived_in, serve, root, tmp_path):
    archive = tmp_path / "backup.zip"
    copy = tmp_path / "copy"
    assert run("--root", root, "export", archive).returncode == 0
    assert run("--root", root, "export", archive).returncode == 1
    for _ in range(2):
        assert run("--root", copy, "import", archive).returncode == 0
        assert stored(copy) == stored(root)
    for tool in "recent", "history":
        assert serve(root=copy).value(tool) == lived_in.value(tool)


@posix_only("backslashes in names")
def test_export_leaves_out_a_name_that_import_would_refuse(root, tmp_path):
    put(root, {"\\odd.md": "", "n.md": "x"})
    assert "Skipped \\odd.md" in run("--root", root, "export", tmp_path / "e.zip").out
    assert run("--root", tmp_path / "copy", "import", tmp_path / "e.zip").returncode == 0
    assert snapshot(tmp_path / "copy", own_files=False) == {"n.md": b"x"}


def test_import_keeps_a_differing_note_and_merges_history(lived_in, serve, root, tmp_path):
    first = tmp_path / "1.zip"
    second = tmp_path / "2.zip"
    copy = tmp_path / "copy"
    run("--root", root, "export", first)
    run("--root", copy, "import", first)
    version = lived_in.value("append", name="old", content="later")["version"]
    run("--root", root, "export", second)
    before = (copy / "old.md").read_bytes()
    assert json.loads(run("--root", copy, "import", second, "--json").out)["differing"] == ["old"]
    assert (copy / "old.md").read_bytes() == before
    other = serve(root=copy)
    assert other.value("history", name="old") == lived_in.value("history", name="old")
    assert other.value("restore", name="old", at=version)["body"].endswith("later")


@pytest.mark.parametrize(
    "name, size",
    [
        ("../out.md", 1),
        ("/out.md", 1),
        ("a/../../out.md", 1),
        ("..\\out.md", 1),
        ("big.md", 17 << 20),
    ],
)
def test_a_bad_archive_imports_nothing(root, tmp_path, name, size):
    with zipfile.ZipFile(tmp_path / "bad.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("fine.md", "x")
        archive.writestr(name, b"x" * size)
    before = snapshot(tmp_path)
    assert run("--root", root, "import", tmp_path / "bad.zip").returncode == 1
    assert snapshot(tmp_path) == before


def test_import_takes_only_notes_and_only_from_a_sound_zip(root, tmp_path):
    file = tmp_path / "mixed.zip"
    with zipfile.ZipFile(file, "w") as archive:
        for name in "a.md", ".git/hooks/x.md", "run.sh", ".postit/lock":
            archive.writestr(name, "payload")
    for damaged in b"not a zip", file.read_bytes().replace(b"payload", b"pay1oad"):
        put(tmp_path, {"damaged.zip": damaged})
        assert run("--root", root, "import", tmp_path / "damaged.zip").returncode == 1
    assert snapshot(root) == {}
    assert run("--root", root, "import", file).out.count("Skipped") == 3
    assert snapshot(root, own_files=False) == {"a.md": b"payload"}


@pytest.mark.parametrize("keep", [1, 2, 5])
def test_prune_keeps_the_newest_versions_restorable(lived_in, root, keep):
    def kept(name):
        versions = [item["version"] for item in lived_in.value("history", name=name)]
        return [lived_in.value("history", name=name, at=at)["body"] for at in versions if at]

    before = {name: kept(name) for name in ("t/n", "old", "gone")}
    notes = snapshot(root, False)
    assert run("--root", root, "prune", "--keep", keep).returncode == 0
    assert {name: kept(name) for name in before} == {
        name: texts[:keep] for name, texts in before.items()
    }
    assert snapshot(root, False) == notes


def test_prune_removes_attachments_that_nothing_links_to_any_more(lived_in, root):
    lived_in.value("overwrite", name="t/n", content="no pictures")
    for keep, left in (2, 2), (1, 1):
        run("--root", root, "prune", "--keep", keep)
        assert len(snapshot(root / "attachments")) == left


def test_import_joins_names_that_differ_only_in_case(root, tmp_path):
    put(root, {"Plan.md": "ours", "Work/todo.md": ""})
    with zipfile.ZipFile(tmp_path / "in.zip", "w") as archive:
        archive.writestr("plan.md", "theirs")
        archive.writestr("work/new.md", "")
    assert "Kept plan" in run("--root", root, "import", tmp_path / "in.zip").out
    assert snapshot(root, own_files=False) == {
        "Plan.md": b"ours",
        "Work": None,
        "Work/todo.md": b"",
        "Work/new.md": b"",
    }


def test_purge_leaves_no_trace_and_spares_the_rest(lived_in, root):
    others = lived_in.value("history", name="old")
    put(root, {log.with_suffix(".sync-conflict.jsonl"): log.read_bytes() for log in logs(root)})
    assert run("--root", root, "purge", "t/n").returncode == 0
    left = b"".join(filter(None, snapshot(root).values()))
    assert b"SECRET" not in left and b"t/n" not in left
    assert list(snapshot(root / "attachments").values()) == [PNG + b"2"]
    assert lived_in.code("restore", name="t/n") == "not_found"
    assert lived_in.value("history", name="old") == others
    run("--root", root, "purge", "gone")
    assert not any(b"deleted" in log.read_bytes() for log in logs(root))
    assert run("--root", root, "purge", "gone").returncode == 1


def test_purge_erases_damaged_history_too(server, root):
    server.value("create", name="n", body="SECRET")
    server.value("delete", name="n")
    logs(root)[0].write_bytes(b"torn SECRET")
    assert run("--root", root, "purge", "n").returncode == 0 and logs(root) == []


def test_stats(lived_in, root):
    stats = json.loads(run("--root", root, "stats", "--json").out)
    assert (stats["notes"], stats["versions"]) == (3, 11)
    assert stats["history_size"] == sum(log.stat().st_size for log in logs(root))


def test_doctor(lived_in, root, tmp_path):
    def kinds(expected_exit):
        done = run("--root", root, "doctor", "--json")
        findings = json.loads(done.out)["findings"]
        assert done.returncode == expected_exit and all(finding["fix"] for finding in findings)
        return sorted(finding["kind"] for finding in findings)

    assert kinds(0) == []
    put(
        root,
        {"a b.md": "[[nowhere]] [[OLD]]", "b-a.md": "", "plan (conflicted copy 2026-01-02).md": ""},
    )
    put(root, {"huge.md": b"x" * (17 << 20), "merge-conflict-2.md": ""})
    expected = ["broken link", "skipped", "sync conflict", "twin notes"]
    if sys.platform == "linux":
        put(root, {"Old.md": "", "what?.md": ""})
        expected += ["name clash"] * 2
    assert kinds(0) == sorted(expected)
    logs(root)[0].write_bytes(
        logs(root)[0].read_bytes().replace(b'"text":"', b'"text":"!') + b"torn"
    )
    assert kinds(1) == sorted([*expected, "history"])
    run("--root", root, "prune", "--keep", 1_000_000)
    assert kinds(0) == sorted(expected)
    assert run("--root", tmp_path / "none", "doctor").returncode == 1
