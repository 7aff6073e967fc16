"""Names, paths and confinement to the root."""

import os
import stat
import sys

from harness import WINDOWS, linux_only, posix_only, put, snapshot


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
    for tool, arguments in ("create", {"body": ""}), ("read", {}):
        error = server.error(tool, name="記" * 100, **arguments)
        assert error.startswith("invalid_name") and "255" in error
    assert snapshot(root) == {}


def test_a_miss_suggests_and_never_guesses(server, root):
    put(root, {"plan-east.md": "a", "plan-west.md": "a", "work/deploy.md": ""})
    before = snapshot(root)
    error = server.error("edit", name="plan-north", old="a", new="b")
    assert error.startswith("not_found") and "plan-east" in error and "plan-west" in error
    assert "'work/deploy'" in server.error("read", name="deploy")
    assert "'work'" in server.error("create", name="n", body="", dir="works")
    assert snapshot(root) == before


def test_create_names_near_twins(server, root):
    put(root, {"deploy_notes.md": "", "Notes Deploy.md": "", "deploy.md": ""})
    assert "Similar: Notes Deploy, deploy_notes;" in server.text(
        "create", name="deploy-notes", body=""
    )


def test_other_dates_and_versions_are_no_twins(server, root):
    put(root, {"2026-01-02.md": "", "python-3.12.md": ""})
    for name, is_twin in ("2026-02-01", False), ("python-3.1.2", False), ("2026_01_02", True):
        assert ("Similar" in server.text("create", name=name, body="")) == is_twin


def test_a_note_moved_by_hand_is_suggested_and_not_called_deleted(server, root):
    server.value("create", name="work/deploy", body="x", parents=True)
    (root / "work").rename(root / "archive")
    error = server.error("read", name="work/deploy")
    assert "'archive/deploy'" in error and "by hand" in error and "deleted" not in error


def test_an_empty_list_gives_its_reason(server, root):
    put(root, {"n.md": "word"})
    assert "name of a note" in server.text("ls", dir="n")
    assert "limit is 0" in server.text("recall", query="word", limit=0)


def test_nothing_outside_the_root_or_hidden_in_it_is_reached(server, root, tmp_path):
    put(
        tmp_path,
        {
            "n.md": "SECRET",
            "notes/.git/config.md": "SECRET",
            "notes/.dot.md": "SECRET",
            "notes/ok.md": "",
        },
    )
    before = snapshot(tmp_path)
    for name in "../n", "a\\..\\..\\n", ".git/config", ".dot", str(tmp_path / "n"), "GIT~1/config":
        assert server.code("read", name=name) in ("invalid_name", "not_found")
        assert server.code("create", name=name, body="") in ("invalid_name", "dir_missing")
        assert server.code("rename", name="ok", new_name=name) in ("invalid_name", "dir_missing")
    if WINDOWS:
        assert server.code("create", name="D:n", body="") == "invalid_name"
        assert server.code("ls", dir="D:") == "invalid_path"
    assert server.code("ls", dir=".git") == "invalid_path"
    assert server.paths("search", pattern="") == ["ok"]
    assert snapshot(tmp_path) == before


@posix_only("symlinks for ordinary users")
def test_links_and_special_files_are_not_followed(server, root, tmp_path):
    put(tmp_path, {"out/n.md": "SECRET"})
    (root / "note.md").symlink_to(tmp_path / "out/n.md")
    (root / "folder").symlink_to(tmp_path / "out")
    (root / "loop").symlink_to(root / "loop")
    os.mkfifo(root / "pipe.md")
    assert server.value("ls", recursive=True)["items"] == server.value("search", pattern="") == []
    for name in "note", "folder/n", "loop/n", "pipe":
        assert server.code("read", name=name) == "not_found"
        assert server.code("append", name=name, content="x") == "not_found"
        assert server.code("create", name=name, body="x", parents=True) == "forbidden"
    assert snapshot(tmp_path / "out") == {"n.md": b"SECRET"}
    assert (root / "note.md").is_symlink()


@posix_only("symlinks for ordinary users")
def test_a_linked_own_folder_is_refused(server, root, tmp_path):
    (tmp_path / "out").mkdir()
    (root / ".postit").symlink_to(tmp_path / "out")
    assert server.code("create", name="n", body="x") == "forbidden"
    assert snapshot(tmp_path / "out") == {}


@posix_only("file modes")
def test_modes(server, root):
    for mode in 0o644, 0o600:
        put(root, {"n.md": "a"})
        (root / "n.md").chmod(mode)
        server.value("append", name="n", content="b")
        assert stat.S_IMODE((root / "n.md").stat().st_mode) == mode
    server.value("create", name="a/b/c", body="", parents=True)
    for path in root.rglob("*"):
        assert stat.S_IMODE(path.stat().st_mode) == (0o700 if path.is_dir() else 0o600)
    assert (root / ".postit/.gitignore").read_bytes() == b"*\n"
