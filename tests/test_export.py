"""An export is consistent while writes go on, and says when it is not whole."""

import pytest
from harness import PATIENCE, Process, command_line, put, run, run_process


def test_an_export_that_lacks_a_note_exits_1(root, tmp_path):
    put(root, {"n.md": "x", "run.sh": ""})
    assert run("--root", root, "export", tmp_path / "1.zip").returncode == 0
    put(root, {"huge.md": b"x" * (17 << 20)})
    done = run("--root", root, "export", tmp_path / "2.zip")
    assert done.returncode == 1 and "lacks huge.md" in done.out


@pytest.mark.parametrize("pause, expected", [("_add", ["a"]), ("_copy_notes", ["b"])])
def test_writes_go_on_during_an_export_which_stays_consistent(
    serve, serve_process, spawn, root, tmp_path, pause, expected
):
    server = serve_process(prelude="postit.LOCK_SECONDS = 1")
    server.value("create", name="a", body="1")
    prelude = (
        f"real, calls = postit.Export.{pause}, []\n"
        "def paused(*arguments):\n"
        "    result = real(*arguments)\n"
        "    calls.append(calls or (os.write(2, b'paused\\n'), input()))\n"
        "    return result\n"
        f"postit.Export.{pause} = paused"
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
    assert copy.paths("recent") == expected
    assert copy.value("history")[0]["version"] == copy.value("read", name=expected[0])["version"]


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
    assert done.returncode == 1 and "pruned" in done.out
