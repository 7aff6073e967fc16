"""Other programs, big histories and bad luck lose nothing."""

import hashlib
import json
import os
import shutil
import subprocess
import sys
import time
import zipfile

import pytest
import stress
from harness import (
    PATIENCE,
    Process,
    command_line,
    logs,
    posix_only,
    put,
    request,
    run,
    snapshot,
    tool_call,
    versions_of,
)

linux_only = pytest.mark.skipif(sys.platform != "linux", reason="needs leases, renameat2 or /proc")
PEAK = (  # in KB, on stderr
    "import atexit, re\n"
    "status = lambda: open('/proc/self/status').read()\n"
    "atexit.register(lambda: print(re.search(r'VmHWM:\\s*(\\d+)', status())[1], file=sys.stderr))"
)


@linux_only
def test_a_note_that_is_held_open_keeps_both_texts(serve, server, root):
    server.value("create", name="n", body="start\n")
    script = "(echo open >&2; sleep 0.6; echo hand) >> n.md"
    with subprocess.Popen(["sh", "-c", script], cwd=root, stderr=subprocess.PIPE) as shell:
        shell.stderr.readline()
        serve(prelude="postit.WRITER_SECONDS = 60").value("append", name="n", content="agent\n")
    assert (root / "n.md").read_bytes() == b"start\nhand\nagent\n"
    with open(root / "n.md", "ab"):
        impatient = serve(prelude="postit.WRITER_SECONDS = 0.01")
        assert "is writing to" in impatient.error("delete", name="n")


@linux_only
@pytest.mark.parametrize("style", stress.OUTSIDE_WRITERS)
def test_a_racing_editor_loses_no_text(root, style):
    assert stress.race(root, style, texts=200)["lost"] == []


@pytest.mark.parametrize("system", ["as it is", "with no exchange"])
@pytest.mark.parametrize("then", ["pass", "os._exit(9)"])
def test_text_written_in_the_last_moment_is_in_history(serve, server, root, system, then):
    server.value("create", name="n", body="old")
    prelude = (
        "real = postit.replace_keeping\n"
        "def late(temp, target, keep):\n"
        "    target.write_bytes(b'late')\n"
        "    real(temp, target, keep)\n"
        f"    {then}\n"
        "postit.replace_keeping = late\n"
    )
    prelude += "postit.c_library = lambda: None" if system == "with no exchange" else ""
    racing = serve(prelude=prelude)
    if then == "pass":
        assert "same moment" in racing.text("overwrite", name="n", content="new")
    else:
        racing.send(tool_call("postit_overwrite", name="n", content="new"))
        racing.finish()
    server.value("create", name="other", body="")
    assert [text for _, _, text in versions_of(server, "n")] == ["new", "late", "new", "old"]
    assert (root / "n.md").read_bytes() == b"new" and not os.listdir(root / ".postit/tmp")


def grow_log(server, root, megabytes):
    server.value("create", name="n", body="first")
    with open(logs(root)[0], "ab") as log:
        for number in range(megabytes):
            text = f"{number:04}".ljust(1 << 20, "x")
            version = hashlib.sha256(text.encode()).hexdigest()[:12]
            stamp = f"2098-01-01T00:00:00.{number:06}Z"
            fields = {"time": stamp, "action": "overwrite", "path": "n.md", "version": version}
            log.write(json.dumps({**fields, "size": len(text), "text": text}).encode() + b"\n")


@linux_only
def test_a_big_log_is_exported_imported_and_pruned_in_little_memory(server, root, tmp_path):
    """BIG_LOG_MB=1000 runs it at full size."""
    size = int(os.environ.get("BIG_LOG_MB", 100))
    grow_log(server, root, size)
    archive = tmp_path / "e.zip"
    copy = tmp_path / "copy"

    def lightly(folder, *words):
        done = run("--root", folder, *words, prelude=PEAK)
        assert done.returncode == 0 and int(done.err) < 70_000, (words, done.err)

    lightly(root, "export", archive)
    lightly(copy, "import", archive)
    assert logs(copy)[0].stat().st_size == logs(root)[0].stat().st_size
    lightly(copy, "prune", "--keep", size - 2)
    assert logs(copy)[0].stat().st_size >> 20 == size - 2
    lightly(copy, "import", archive)
    assert logs(copy)[0].stat().st_size == logs(root)[0].stat().st_size
    shutil.rmtree(copy)
    logs(root)[0].unlink()


def test_an_export_that_lacks_a_note_exits_1(root, tmp_path):
    put(root, {"n.md": "x", "run.sh": ""})
    assert run("--root", root, "export", tmp_path / "1.zip").returncode == 0
    put(root, {"huge.md": b"x" * (17 << 20)})
    done = run("--root", root, "export", tmp_path / "2.zip")
    assert done.returncode == 1 and "lacks huge.md" in done.out


@pytest.mark.parametrize("pause, expected", [("_add", ["a"]), ("_copy_notes", ["b"])])
def test_writes_go_on_during_an_export_which_stays_consistent(
    serve, spawn, root, tmp_path, pause, expected
):
    server = serve(prelude="postit.LOCK_SECONDS = 1")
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
    done = run("--root", root, "export", tmp_path / "e.zip", prelude=prelude)
    assert done.returncode == 1 and "pruned" in done.out


def test_a_prune_on_a_full_disk_loses_nothing_and_has_a_way_out(server, root):
    grow_log(server, root, 6)
    full = (
        "import errno\nreal = postit.stage\n"
        "def limited(chunks):\n"
        "    for count, chunk in enumerate(chunks):\n"
        "        if count > 1: raise OSError(errno.ENOSPC, 'No space left on device')\n"
        "        yield chunk\n"
        "postit.stage = lambda folder, chunks, *rest: real(folder, limited(chunks), *rest)"
    )
    before = snapshot(root)
    done = run("--root", root, "prune", "--keep", 5, prelude=full)
    assert done.returncode == 1 and "--keep 1" in done.err and snapshot(root) == before
    assert run("--root", root, "prune", "--keep", 1, prelude=full).returncode == 0
    assert len(server.value("history", name="n")) == 1


def test_prune_by_age(serve, server, root):
    past = serve(prelude="import time\nnow = time.time_ns\ntime.time_ns = lambda: now() - 10**16")
    for name in "stale", "busy", "gone", "just-gone":
        past.value("create", name=name, body="1")
        past.value("overwrite", name=name, content="2")
    past.value("delete", name="gone")
    server.value("delete", name="just-gone")
    server.value("overwrite", name="busy", content="3")
    assert "Erased 0" in run("--root", root, "prune", "--older-than", "30d", "--keep", 3).out
    run("--root", root, "prune", "--older-than", "30d")
    kept = {
        name: [text for _, _, text in versions_of(server, name)]
        for name in ("stale", "busy", "just-gone")
    }
    assert kept == {"stale": ["2"], "busy": ["3"], "just-gone": [None, "2"]}
    assert server.code("history", name="gone") == "not_found"


def test_a_log_beyond_what_is_kept_in_memory_reads_the_same(serve, server):
    server.value("create", name="a", body="0")
    for number, (old, new) in enumerate(["ab", "ba"] * 3):
        server.value("append", name=old, content=number)
        server.value("rename", name=old, new_name=new)
    frugal = serve(prelude="postit.Lineage.SHARED_RECORDS = 2")
    assert (
        versions_of(frugal, "a") == versions_of(server, "a") and len(versions_of(server, "a")) == 13
    )


@pytest.mark.skipif(os.name == "nt" or os.geteuid() != 0, reason="needs root")
def test_what_root_writes_in_a_users_folder_is_the_users(server, root):
    os.chown(root, 1234, 5678)
    server.value("create", name="a/b/n", body="x", parents=True)
    server.value("append", name="a/b/n", content="y")
    server.value("topic_move", dir="a", new_dir="c")
    run("--root", root, "prune", "--keep", 1)
    assert {(path.stat().st_uid, path.stat().st_gid) for path in root.rglob("*")} == {(1234, 5678)}


def test_a_root_that_disappears_is_an_error_and_is_not_made_again(server, root, tmp_path):
    server.value("create", name="n", body="x")
    root.rename(tmp_path / "away")
    for error in server.error("brief"), server.error("create", name="m", body=""):
        assert "has disappeared" in error
    assert "has disappeared" in server.rpc("resources/list")["error"]["message"]
    assert not root.exists()
    (tmp_path / "away").rename(root)
    assert server.paths("recent") == ["n"]


def test_a_clock_that_jumped_ahead_does_not_stick(serve, root):
    prelude = "import time\nnow, jumps = time.time_ns, [41 * 10**17]\n"
    prelude += "time.time_ns = lambda: jumps.pop() if jumps else now()"
    server = serve(prelude=prelude)
    server.value("create", name="n", body="1")
    server.value("create", name="other", body="")
    server.value("append", name="n", content="2")
    latest = [item["mtime"] for item in server.value("recent")]
    latest.append(server.value("history", name="n")[0]["time"])
    assert latest == [pytest.approx(time.time(), abs=PATIENCE)] * 3
    times = [json.loads(line)["time"] for line in logs(root)[0].read_bytes().splitlines()]
    assert times == sorted(set(times)) and times[0] > "2099"


def test_a_ping_and_a_cancellation_are_heard_during_a_slow_call(serve, root, tmp_path):
    put(root, {"a.md": "", "b.md": "", "c.md": ""})
    prelude = (
        "import time\n"
        "def slow(*arguments):\n"
        f"    while not os.path.exists({str(tmp_path / 'go')!r}): time.sleep(0.01)\n"
        "    return []\n"
        "postit.search_notes = slow"
    )
    server = serve(prelude=prelude)
    server.send(tool_call("postit_search", id="slow", pattern="x"))
    server.send(tool_call("postit_delete", id="a", name="a"))
    server.send([tool_call("postit_delete", id=name, name=name) for name in "bc"])
    for id in "ab":
        server.send(
            {"jsonrpc": "2.0", "method": "notifications/cancelled", "params": {"requestId": id}}
        )
    assert server.ask(request("ping", id="ping"))["id"] == "ping"
    (tmp_path / "go").touch()
    assert server.receive()["id"] == "slow"
    assert [reply["id"] for reply in server.receive()] == ["c"]
    assert snapshot(root, own_files=False) == {"a.md": b"", "b.md": b""}


@linux_only
def test_a_big_batch_is_answered_in_little_memory(serve, root):
    put(root, {"n.md": "x" * 1_000_000})
    server = serve(
        prelude="import resource\nresource.setrlimit(resource.RLIMIT_AS, (250 << 20,) * 2)"
    )
    replies = server.ask([tool_call("postit.read", id=id, name="n") for id in range(150)])
    sizes = {one["id"]: one["result"]["structuredContent"]["result"]["size"] for one in replies}
    assert sizes == dict.fromkeys(range(150), 1_000_000)


def test_a_deep_path_is_refused_by_its_limit(server, root):
    error = server.error("create", name="a/" * 1000 + "n", body="", parents=True)
    assert error.startswith("invalid_path") and "64" in error and snapshot(root) == {}


def test_the_doctor_reads_each_record_of_a_damaged_log_once(server, root):
    server.value("create", name="n", body="first")
    for number in range(200):
        server.value("append", name="n", content=number)
    logs(root)[0].write_bytes(logs(root)[0].read_bytes().replace(b"first", b"f1rst"))
    counting = (
        "import atexit\nparse, calls = postit.parse_record, []\n"
        "postit.parse_record = lambda *arguments: calls.append(1) or parse(*arguments)\n"
        "atexit.register(lambda: print(len(calls), file=sys.stderr))"
    )
    done = run("--root", root, "doctor", prelude=counting)
    assert "201 damaged records" in done.out and int(done.err) == 201


@posix_only("flock")
def test_a_file_system_without_locks_is_named(serve, root):
    prelude = (
        "import errno, fcntl\n"
        "def flock(*arguments): raise OSError(errno.ENOLCK, 'No locks available')\n"
        "fcntl.flock = flock"
    )
    error = serve(prelude=prelude).error("create", name="n", body="")
    assert f"file system of {root}" in error and "No locks" in error
    assert snapshot(root, own_files=False) == {}


TRACE = """
def traced(name, real, describe):
    def call(*arguments):
        os.write(2, f"{name} {describe(*arguments)}\\n".encode())
        return real(*arguments)
    return call
kind = lambda fd, *rest: os.path.splitext(os.readlink(f"/proc/self/fd/{fd}"))[1] or "folder"
os.fsync = traced("fsync", os.fsync, kind)
postit.Commit._apply = traced("apply", postit.Commit._apply, lambda self, change: change.action)
"""


@linux_only
def test_text_and_record_reach_the_disk_before_the_rename_and_the_rename_after(serve, server, root):
    server.value("create", name="n", body="1")
    traced = serve("--log", "off", prelude=TRACE)
    traced.value("append", name="n", content="2")
    traced.value("rename", name="n", new_name="m")
    assert traced.finish().splitlines() == [
        *["fsync .tmp", "fsync .jsonl", "apply append", "fsync folder"],
        *["fsync .jsonl", "fsync folder", "apply rename", "fsync folder", "fsync .jsonl"],
    ]
    assert run("--root", root, "prune", "--keep", 1, prelude=TRACE).err.count("fsync folder") == 1
    assert "fsync .tmp" in run("--root", root, "export", root.parent / "e.zip", prelude=TRACE).err


@linux_only
def test_macos_by_substitution(serve, root):
    for host in "home.local", "cafe.lan":
        prelude = (
            "import fcntl, select, subprocess, types\nsys.platform = 'darwin'\ndel select.poll\n"
            f"os.uname = lambda: types.SimpleNamespace(nodename={host!r})\n"
            "fcntl.F_FULLFSYNC = 51\n"
            "fcntl.fcntl = lambda descriptor, command: os.write(2, b'%d\\n' % command)"
        )
        server = serve("--log", "off", prelude=prelude)
        server.value("topic_write", dir="/", description=host)
        full_syncs = server.finish().split()
    assert full_syncs == ["51", "51"]  # before the rename, and after it
    assert len(logs(root)) == 1 and (root / "TOPIC.md").read_bytes() == b"cafe.lan"


@posix_only("ptys")
def test_long_work_shows_progress_on_a_terminal(server, root, tmp_path):
    server.value("create", name="n", body="x")
    hurried = "import itertools, time\ntime.monotonic = itertools.count().__next__"
    for words in (
        ["export", tmp_path / "e.zip"],
        ["import", tmp_path / "e.zip"],
        ["prune", "--keep", 1],
    ):
        screen, terminal = os.openpty()
        subprocess.run(command_line("--root", root, *words, "-y", prelude=hurried), stderr=terminal)
        assert b" B " in os.read(screen, 9999)
        os.close(screen)
        os.close(terminal)
    assert zipfile.is_zipfile(tmp_path / "e.zip")
