"""Long logs are read, exported and pruned whole, in little memory and on a full disk."""

import json
import os
import shutil
import zipfile

import pytest
from harness import (
    command_line,
    linux_only,
    logs,
    posix_only,
    run,
    run_process,
    shown_on_terminal,
    snapshot,
    version_of,
    versions_of,
)

PEAK = (  # in KB, on stderr
    "import atexit, re\n"
    "status = lambda: open('/proc/self/status').read()\n"
    "atexit.register(lambda: print(re.search(r'VmHWM:\\s*(\\d+)', status())[1], file=sys.stderr))"
)


def grow_log(server, root, megabytes):
    server.value("create", name="n", body="first")
    with open(logs(root)[0], "ab") as log:
        for number in range(megabytes):
            text = f"{number:04}".ljust(1 << 20, "x")
            version = version_of(text.encode())
            stamp = f"2098-01-01T00:00:00.{number:06}Z"
            fields = {"time": stamp, "action": "overwrite", "path": "n.md", "version": version}
            log.write(json.dumps({**fields, "size": len(text), "text": text}).encode() + b"\n")


@pytest.mark.slow
@linux_only("/proc")
def test_a_big_log_is_exported_imported_and_pruned_in_little_memory(server, root, tmp_path):
    """BIG_LOG_MB=1000 runs it at full size."""
    size = int(os.environ.get("BIG_LOG_MB", 100))
    grow_log(server, root, size)
    archive = tmp_path / "e.zip"
    copy = tmp_path / "copy"

    def lightly(folder, *words):
        done = run_process("--root", folder, *words, prelude=PEAK)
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
    done = run_process("--root", root, "prune", "--keep", 5, prelude=full)
    assert done.returncode == 1 and "--keep 1" in done.err and snapshot(root) == before
    assert run_process("--root", root, "prune", "--keep", 1, prelude=full).returncode == 0
    assert len(server.value("history", name="n")) == 1


def test_prune_by_age(serve_process, server, root):
    past = serve_process(
        prelude="import time\nnow = time.time_ns\ntime.time_ns = lambda: now() - 10**16"
    )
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


def test_a_log_beyond_what_is_kept_in_memory_reads_the_same(serve_process, server):
    server.value("create", name="a", body="0")
    for number, (old, new) in enumerate(["ab", "ba"] * 3):
        server.value("append", name=old, content=number)
        server.value("rename", name=old, new_name=new)
    frugal = serve_process(prelude="postit.Lineage.SHARED_RECORDS = 2")
    assert (
        versions_of(frugal, "a") == versions_of(server, "a") and len(versions_of(server, "a")) == 13
    )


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
    done = run_process("--root", root, "doctor", prelude=counting)
    assert "201 damaged records" in done.out and int(done.err) == 201


@posix_only("ptys")
def test_long_work_shows_progress_on_a_terminal(server, root, tmp_path):
    server.value("create", name="n", body="x")
    hurried = "import itertools, time\ntime.monotonic = itertools.count().__next__"
    for words in (
        ["export", tmp_path / "e.zip"],
        ["import", tmp_path / "e.zip"],
        ["prune", "--keep", 1],
    ):
        command = command_line("--root", root, *words, "-y", prelude=hurried)
        assert b" B " in shown_on_terminal(command, "stderr")
    assert zipfile.is_zipfile(tmp_path / "e.zip")
