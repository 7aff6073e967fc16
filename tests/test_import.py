"""Bringing other memories in."""

import json
import os
import shutil
import zipfile

import pytest
from harness import (
    PNG,
    linux_only,
    notes_in,
    put,
    put_notes,
    run,
    run_json,
    run_process,
    snapshot,
    tree_of,
)

GRAPH = [
    {
        "type": "entity",
        "name": "Kim",
        "entityType": "person",
        "observations": ["Likes tea", "a\n# b"],
    },
    {"type": "entity", "name": "Acme/EU", "entityType": "firm", "observations": []},
    {"type": "entity", "name": "kim", "entityType": "cat", "observations": ["Purrs"]},
    {"type": "entity", "name": "../topic", "entityType": "", "observations": ["Odd"]},
    {"type": "relation", "from": "Kim", "to": "Acme/EU", "relationType": "works_at"},
]


def test_a_folder_comes_in_byte_for_byte_once_and_can_be_rolled_back(server, root, tmp_path):
    notes = {
        "MEMORY.md": b"- [Tea](tea_1.md)\r\n",
        "tea_1.md": b"---\nname: tea\ndescription: Drinks\n---\ncaf\xe9",
        "auth/Login.md": b"[[tea]] ![](p.png)",
        "auth/p.png": PNG,
    }
    source = tmp_path / "source"
    put(source, {**notes, ".git/x.md": "", "node_modules/x.md": "", "run.sh": ""})
    os.utime(source / "tea_1.md", (1e9, 1e9))
    before = snapshot(source)
    assert run_json(root, "import", source, "--into", "old", "--dry-run")["added"] == 4
    assert snapshot(root) == {}
    assert list(run_json(root, "import", source, "--into", "old")["skipped"]) == ["run.sh"]
    assert snapshot(root / "old") == {"auth": None, **notes} and snapshot(source) == before
    assert (root / "old/tea_1.md").stat().st_mtime == 1e9
    assert server.value("ls", name="old/tea_1")["note_mode"]["backlinks"] == [
        "old/MEMORY",
        "old/auth/Login",
    ]
    server.value("append", name="old/memory", content="mine")
    after = snapshot(root)
    again = run_json(root, "import", source, "--into", "old")
    assert (again["added"], again["same"], again["differing"]) == (0, 3, ["old/MEMORY"])
    assert snapshot(root) == after
    run("--root", root, "rollback", "1h")
    assert not list(root.glob("old/**/*.md"))


@linux_only("a disk that takes any name")
def test_unfit_and_clashing_names_get_safe_distinct_ones(root, tmp_path):
    names = [
        "A.md",
        "a.md",
        "a-2.md",
        "b?.md",
        "b*.md",
        ".dot.md",
        "con.md",
        "topic.md",
        "x\ny/n.md",
    ]
    put(tmp_path / "source", {name: name for name in names})
    assert run_json(root, "import", tmp_path / "source")["added"] == len(names)
    assert sorted(filter(None, snapshot(root, False).values())) == sorted(map(str.encode, names))
    assert "name clash" not in run("--root", root, "doctor").out
    assert run_json(root, "import", tmp_path / "source")["same"] == len(names)


def test_a_source_that_holds_the_root_is_refused(root, tmp_path):
    assert run("--root", root, "import", tmp_path).returncode == 1 and snapshot(root) == {}


@pytest.mark.parametrize("start, end", [("", "\n"), ("\ufeff", "\r\n\r\n"), ("", "\r")])
def test_the_reference_servers_graph(server, root, tmp_path, start, end):
    lines = [*map(json.dumps, GRAPH), "{broken", '{"type": "entity", "name": 5}']
    put(tmp_path, {"memory.jsonl": start + end.join(lines)})
    report = run_json(root, "import", tmp_path / "memory.jsonl", "--project", "shop")
    assert report["added"] == 4 and len(report["skipped"]) == 2
    assert (root / "projects/shop/kim.md").read_bytes() == (
        b'---\nname: "Kim"\ntype: "person"\n---\n# Kim\n'
        b"- Likes tea\n- a\n  # b\n- works_at [[acme-eu|Acme/EU]]\n"
    )
    outline = server.value("ls", name="projects/shop/acme-eu")["note_mode"]
    assert outline["backlinks"] == ["projects/shop/kim"]
    assert (
        run_json(root, "import", tmp_path / "memory.jsonl", "--into", "projects/shop")["same"] == 4
    )


def test_one_bad_name_in_an_archive_stops_nothing(root, tmp_path):
    long = "x" * 300 + ".md"
    with zipfile.ZipFile(tmp_path / "in.zip", "w") as archive:
        for name in "a.md", long, "z.md":
            archive.writestr(name, "text")
    assert (
        run_json(root, "import", tmp_path / "in.zip", "--dry-run")["added"] == 2
        and snapshot(root) == {}
    )
    assert list(run_json(root, "import", tmp_path / "in.zip")["skipped"]) == [long]
    assert snapshot(root, own_files=False) == {"a.md": b"text", "z.md": b"text"}
    run_json(root, "import", tmp_path / "in.zip", "--into", "t")
    assert (root / "t/z.md").read_bytes() == b"text"


@linux_only("file names that follow the locale")
def test_a_name_that_the_locale_cannot_spell_gets_a_clear_error(root, tmp_path):
    put(tmp_path, {"memory.jsonl": json.dumps({"type": "entity", "name": "Zoë"})})
    ascii_only = {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    done = run_process(
        "--root", root, "import", tmp_path / "memory.jsonl", env=ascii_only, prelude=""
    )
    assert done.returncode == 1 and "Use a UTF-8 locale" in done.err
    assert snapshot(root, own_files=False) == {}


@linux_only("a disk that takes any name")
def test_links_still_lead_to_a_note_whose_name_was_changed(server, root, tmp_path):
    links = "[[Why?]] [q](./Q:%20A/x.md) [[Acme Inc.]]"
    put(tmp_path / "vault", {"n.md": links, "Why?.md": "", "Q: A/x.md": "", "Acme Inc..md": ""})
    renamed = run_json(root, "import", tmp_path / "vault")["renamed"]
    assert renamed == {"Why?.md": "Why-", "Q: A/x.md": "Q- A/x"}
    for name in *renamed.values(), "Acme Inc.":
        assert server.value("ls", name=name)["note_mode"]["backlinks"] == ["n"]


def test_an_export_of_any_name_keeps_its_paths_in_a_project(root, tmp_path):
    run("--root", tmp_path / "old", "create", "n", "x")
    run("--root", tmp_path / "old", "export", tmp_path / "backup")
    assert run_json(root, "import", tmp_path / "backup", "--project", "shop")["skipped"] == {}
    assert snapshot(root, own_files=False) == {"n.md": b"x"}


@pytest.mark.parametrize("is_zipped", [False, True], ids=["folder", "zip"])
def test_more_notes_than_one_batch_all_come_in_once(server, root, tmp_path, is_zipped):
    """A batch is 200 notes. One topic gets its notes from both batches."""
    source = tmp_path / "source"
    put_notes(source, {f"t{number % 2}/n{number}": f"Note {number}." for number in range(230)})
    put(root, {"t1/n99.md": "Ours."})
    expected = {**tree_of(source), "t1/n99.md": b"Ours."}
    if is_zipped:
        source = shutil.make_archive(str(source), "zip", source)
    assert run_json(root, "import", source, "--dry-run")["added"] == 229
    report = run_json(root, "import", source)
    assert (report["added"], report["differing"], report["skipped"]) == (229, ["t1/n99"], {})
    assert tree_of(root) == expected
    if not is_zipped:  # an archive brings its own history, or none
        added = {name.removesuffix(".md") for name in notes_in(expected)} - {"t1/n99"}
        assert sorted(server.paths("history", limit=999)) == sorted(added)
    again = run_json(root, "import", source)
    assert (again["added"], again["same"]) == (0, 229) and tree_of(root) == expected
