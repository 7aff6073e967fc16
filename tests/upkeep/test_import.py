"""Bringing in folders, archives and other memories."""

import json
import os
import re
import shutil
import zipfile

import pytest

from tests.support.agent import RULE
from tests.support.files import (
    PNG,
    notes_in,
    put,
    put_notes,
    snapshot,
    texts_in_history,
    tree_of,
)
from tests.support.in_process import run, run_json
from tests.support.marks import linux_only
from tests.support.processes import run_process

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
    assert run("--root", root, "import", tmp_path).returncode == 2 and snapshot(root) == {}


@pytest.mark.parametrize("start, end", [("", "\n"), ("\ufeff", "\r\n\r\n"), ("", "\r")])
def test_the_reference_servers_graph(server, root, tmp_path, start, end):
    lines = [*map(json.dumps, GRAPH), "{broken", '{"type": "entity", "name": 5}']
    put(tmp_path, {"memory.jsonl": start + end.join(lines)})
    report = run_json(root, "import", tmp_path / "memory.jsonl", "--project", "shop")
    assert report["added"] == 4 and len(report["skipped"]) == 2
    assert (root / "projects/shop/kim.md").read_bytes() == (
        b'---\nname: "Kim"\ntype: "person"\n---\n# Kim\n'
        b"- Likes tea\n- a\n  # b\n- works_at [[acme-eu]]\n"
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


def test_cursors_rules_are_imported_as_notes(server, root, tmp_path):
    rule = "---\ndescription: Style\nglobs: *.py\nalwaysApply: false\n---\nPrefer tabs.\n"
    source = tmp_path / ".cursor/rules"
    put(source, {"style.mdc": rule, "api/errors.mdc": "Prefer codes.\n"})
    assert run("--root", root, "import", source).returncode == 0
    paths = server.paths("search", pattern="prefer")
    assert [server.value("read", name=path)["body"] for path in paths] == ["Prefer codes.\n", rule]
    imported = snapshot(root)
    assert run("--root", root, "import", source).returncode == 0
    assert snapshot(root) == imported


@pytest.mark.parametrize("files", [{".": None}, {".private/n.md": "x"}, {"run.sh": "x"}])
def test_an_import_with_nothing_to_take_says_so(root, tmp_path, files):
    put(tmp_path / "source", files)
    assert run("--root", root, "import", tmp_path / "source").out.startswith("Added 0 files.")
    assert snapshot(root, own_files=False) == {}


def test_import_names_the_pages_that_it_adds(root, tmp_path):
    source = tmp_path / "source"
    put(source, {"TOPIC.md": RULE, "projects/shop/TOPIC.md": RULE, "work/TOPIC.md": "Desks."})
    for flags in ["--dry-run"], []:
        text = run("--root", root, "import", source, *flags).out
        assert set(re.findall(r"\S*/TOPIC", text)) == {"/TOPIC", "projects/shop/TOPIC"}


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
    assert len(run_json(root, "import", file)["skipped"]) == 3
    assert snapshot(root, own_files=False) == {"a.md": b"payload"}


def test_import_joins_names_that_differ_only_in_case(root, tmp_path):
    put(root, {"Plan.md": "ours", "Work/todo.md": ""})
    with zipfile.ZipFile(tmp_path / "in.zip", "w") as archive:
        archive.writestr("plan.md", "theirs")
        archive.writestr("work/new.md", "")
    assert run_json(root, "import", tmp_path / "in.zip")["differing"] == ["Plan"]
    assert snapshot(root, own_files=False) == {
        "Plan.md": b"ours",
        "Work": None,
        "Work/todo.md": b"",
        "Work/new.md": b"",
    }


@pytest.mark.parametrize("made", ["by postit", "by hand"])
@pytest.mark.parametrize("older", ["theirs", "ours"])
def test_an_imported_namesake_does_not_come_back_for_a_note(serve, root, tmp_path, made, older):
    def write_ours():
        if made == "by hand":
            put(root, {"n.md": "Ours."})
        else:
            serve().value("create", name="n", body="Ours.")

    def write_theirs():
        run_json(tmp_path / "other", "create", "n", "Theirs.")
        run_json(tmp_path / "other", "append", "n", "More.")

    for write in (write_ours, write_theirs)[:: 1 if older == "ours" else -1]:
        write()
    run_json(tmp_path / "other", "export", tmp_path / "e.zip")
    run("--root", root, "import", tmp_path / "e.zip")
    server = serve()
    server.value("delete", name="n")
    assert server.value("restore", name="n")["body"] == "Ours."
    assert not any(b"Theirs" in text for text in texts_in_history(root))
