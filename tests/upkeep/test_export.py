"""An export comes back whole, is consistent while writes go on, and says what it lacks."""

from tests.support.files import PNG, files_of, logs, put, snapshot, tree_of
from tests.support.in_process import findings_in, run, run_json
from tests.support.marks import posix_only
from tests.support.processes import PATIENCE, Process, command_line, run_process


def test_an_export_that_lacks_a_note_exits_1(root, tmp_path):
    put(root, {"n.md": "x", "run.sh": ""})
    assert run("--root", root, "export", tmp_path / "1.zip").returncode == 0
    put(root, {"huge.md": b"x" * (17 << 20)})
    done = run("--root", root, "export", tmp_path / "2.zip")
    assert done.returncode == 1 and "Incomplete without: huge.md" in done.out


def test_writes_go_on_during_an_export_which_stays_consistent(
    serve, serve_process, spawn, root, tmp_path
):
    server = serve_process(prelude="postit.LOCK_SECONDS = 1")
    server.value("create", name="a", body="1")
    prelude = (
        "real, calls = postit.Export._add, []\n"
        "def paused(*arguments):\n"
        "    result = real(*arguments)\n"
        "    calls.append(calls or (os.write(2, b'paused\\n'), input()))\n"
        "    return result\n"
        "postit.Export._add = paused"
    )
    export = spawn(
        command_line("--root", root, "export", tmp_path / "e.zip", prelude=prelude), Process
    )
    assert export.stderr.get(timeout=PATIENCE) == b"paused\n"
    server.value("append", name="a", content="2")
    server.value("rename", name="a", new_name="b")
    export.process.stdin.write(b"\n")
    export.finish()
    run("--root", tmp_path / "copy", "import", tmp_path / "e.zip")
    copy = serve(root=tmp_path / "copy")
    assert copy.paths("recent") == ["a"]
    assert copy.value("history")[0]["version"] == copy.value("read", name="a")["version"]


def test_a_log_that_is_replaced_during_an_export_fails_it(server, root, tmp_path):
    server.value("create", name="n", body="x")
    prelude = (
        "real = postit.Export._add\n"
        "def add(self, *arguments):\n"
        "    [log] = self.store.history.logs()\n"
        "    postit.write_file(log, [log.read_bytes() * 2], log.parent)\n"
        "    real(self, *arguments)\n"
        "postit.Export._add = add"
    )
    done = run_process("--root", root, "export", tmp_path / "e.zip", prelude=prelude)
    assert done.returncode == 1 and "pruned" in done.err and not (tmp_path / "e.zip").exists()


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
    assert "Skipped: \\odd.md" in run("--root", root, "export", tmp_path / "e.zip").out
    assert run("--root", tmp_path / "copy", "import", tmp_path / "e.zip").returncode == 0
    assert snapshot(tmp_path / "copy", own_files=False) == {"n.md": b"x"}


def test_a_vaults_pictures_come_through_a_backup(root, tmp_path):
    vault = {
        "trip.md": b"![](img/map.png) ![[Photo 1.JPG]] ![](plan.svg) [t](docs/ticket.pdf)",
        "img/map.png": PNG,
        "Photo 1.JPG": b"\xff\xd8\xff photo",
        "plan.svg": b"<svg/>",
        "docs/ticket.pdf": b"%PDF-1.4",
    }
    put(tmp_path / "vault", vault)
    run_json(root, "import", tmp_path / "vault")
    run_json(root, "export", tmp_path / "e.zip")
    run_json(tmp_path / "copy", "import", tmp_path / "e.zip")
    assert files_of(tmp_path / "copy") == files_of(root) == vault


def test_no_import_that_would_share_a_projects_notes_is_advised(root, tmp_path):
    put(root, {"projects/bank/n.md": "Old."})
    run("--root", root, "export", tmp_path / "e.zip")
    put(root, {"projects/bank/n.md": "New."})
    report = run("--root", root, "import", tmp_path / "e.zip").out
    assert "projects/bank/n" in report and "--into" not in report


def test_finders_files_are_no_damage_and_keep_no_topic(server, root, tmp_path):
    server.value("create", name="work/n", body="x", parents=True)
    log = logs(root)[0]
    put(root, {"work/.DS_Store": b"\0\0\0\1Bud1", log.with_name(f"._{log.name}"): b"\0\5\26\7"})
    server.text("topic_delete", dir="work", recursive=True)
    assert tree_of(root) == {} and findings_in(root) == []
    assert run("--root", root, "export", tmp_path / "e.zip").returncode == 0
