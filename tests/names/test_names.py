"""Names and paths: spelling, case, suffixes, and what is suggested after a miss."""

import sys

from tests.support.files import put, snapshot
from tests.support.marks import WINDOWS, linux_only


def test_paths_as_names_and_parents(server, root):
    assert "parents" in server.error("create", name="work/ops/deploy", body="x")
    note = server.value("create", name="Work/ops/Deploy", body="x", parents=True)
    assert (note["dir"], note["name"]) == ("work/ops", "deploy")
    assert server.value("read", name=server.paths("search", pattern="x")[0])["body"] == "x"
    assert server.code("read", name="ops/deploy", dir="work") == "invalid_name"
    assert (root / "work/ops/deploy.md").read_bytes() == b"x"


def test_dots_and_a_typed_suffix(server, root):
    server.value("create", name="python-3.12", body="")
    assert server.value("create", name="x.md", body="plain")["name"] == "x"
    assert server.value("read", name="x.md")["body"] == "plain"
    put(root, {"x.md.md": "doubled"})
    assert server.value("read", name="x.md")["body"] == "doubled"
    assert sorted(snapshot(root, own_files=False)) == ["python-3.12.md", "x.md", "x.md.md"]


def test_a_hand_made_name_is_edited_in_place_and_reported_as_on_disk(server, root):
    put(root, {"My Vault/Meeting Notes.md": "a", "cre\u0300me.md": "nfd"})
    note = server.value("append", name="my vault/meeting notes", content="b")
    assert (note["dir"], note["name"]) == ("My Vault", "Meeting Notes")
    assert server.value("read", name="cr\xe8me")["name"] == "cre\u0300me"
    assert server.code("create", name="cr\xe8me", body="") == "already_exists"
    server.value("create", name="E\u0301", body="", dir="my vault")
    assert snapshot(root, own_files=False) == {
        "My Vault": None,
        "My Vault/Meeting Notes.md": b"a\nb",
        "My Vault/\xe9.md": b"",
        "cre\u0300me.md": b"nfd",
    }


def test_an_upper_case_suffix_is_listed_as_well_as_read(server, root):
    put(root, {"UP.MD": "x"})
    assert server.paths("search", pattern="x") == ["UP.MD"]
    assert server.value("read", name="UP.MD") == server.value("read", name="up")


def test_each_listed_name_reads_its_own_file(server, root):
    names = ["a b", "a_b", "🦊", "plan (conflicted copy 2026-01-02)"]
    names += ["A_b", "tab\there", "back\\slash", " "] if sys.platform == "linux" else []
    put(root, {f"{name}.md": name for name in names})
    listed = [item["name"] for item in server.value("ls")["items"]]
    assert listed == sorted(names)
    assert [server.value("append", name=name, content="")["body"] for name in listed] == [
        f"{n}\n" for n in listed
    ]


@linux_only("a disk that minds case")
def test_a_name_that_fits_two_files_is_not_guessed(server, root):
    put(root, {"Ab.md": "", "AB.md": ""})
    assert server.code("delete", name="ab") == "ambiguous"


def test_unfit_new_names(server, root):
    for name in "a\\b", "a\tb", "a\x1b", "  ", "a/", *(["con", "a:b", "a?"] if WINDOWS else []):
        assert server.code("create", name=name, body="") == "invalid_name"
    for dir in "a\\b", " ", "x/" + "y" * 300:
        assert server.code("create", name="n", body="", dir=dir, parents=True) == "invalid_path"
    error = server.error("create", name="記" * 100, body="")
    assert error.startswith("invalid_name") and "255" in error
    assert server.code("read", name="記" * 100) == "not_found"
    assert snapshot(root) == {}


def test_a_miss_suggests_and_never_guesses(server, root):
    put(root, {"plan-east.md": "a", "plan-west.md": "a", "work/deploy.md": ""})
    before = snapshot(root)
    error = server.error("edit", name="plan-north", old="a", new="b")
    assert error.startswith("not_found") and "plan-east" in error and "plan-west" in error
    assert "'work/deploy'" in server.error("read", name="deploy")
    assert "'work'" in server.error("create", name="n", body="", dir="works")
    assert snapshot(root) == before


def test_a_note_moved_by_hand_is_suggested(server, root):
    server.value("create", name="work/deploy", body="x", parents=True)
    (root / "work").rename(root / "archive")
    error = server.error("read", name="work/deploy")
    assert "'archive/deploy'" in error and "by hand" in error
