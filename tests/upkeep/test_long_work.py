"""Upkeep on long logs and many notes: in little memory, on a full disk, and beside a writer."""

import json
import os
import shutil
import threading
import zipfile

import pytest

from tests.support.files import files_of, logs, now, put, snapshot, version_of
from tests.support.in_process import findings_in, run
from tests.support.marks import linux_only
from tests.support.processes import run_process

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
def test_a_big_log_is_exported_imported_pruned_and_purged_in_little_memory(server, root, tmp_path):
    """BIG_LOG_MB=1000 runs it at full size."""
    size = int(os.environ.get("BIG_LOG_MB", 100))
    grow_log(server, root, size)
    archive = tmp_path / "e.zip"
    copy = tmp_path / "copy"

    def lightly(folder, *words, stdin=b""):
        done = run_process("--root", folder, *words, stdin=stdin, prelude=PEAK)
        assert done.returncode == 0 and int(done.err) < 70_000, (words, done.err)

    lightly(root, "export", archive)
    lightly(copy, "import", archive)
    assert logs(copy)[0].stat().st_size == logs(root)[0].stat().st_size
    lightly(copy, "prune", "--yes", "--keep", size - 2)
    assert logs(copy)[0].stat().st_size >> 20 == size - 2
    lightly(copy, "import", archive)
    assert logs(copy)[0].stat().st_size == logs(root)[0].stat().st_size
    lightly(copy, "purge", "--text", "--yes", stdin=b"0007xxxx")
    with open(logs(copy)[0], "rb") as log:
        assert sum(b'"[removed]xxx' in line for line in log) == 1
    shutil.rmtree(copy)
    logs(root)[0].unlink()


def test_a_prune_on_a_full_disk_loses_nothing_and_has_a_way_out(server, root):
    grow_log(server, root, 6)
    full = (
        "import errno\nreal = postit.stage\n"
        "def limited(chunks):\n"
        "    for count, chunk in enumerate(filter(None, chunks)):\n"
        "        if count > 1: raise OSError(errno.ENOSPC, 'No space left on device')\n"
        "        yield chunk\n"
        "postit.stage = lambda folder, chunks, *rest: real(folder, limited(chunks), *rest)"
    )
    before = snapshot(root)
    done = run_process("--root", root, "prune", "--yes", "--keep", 5, prelude=full)
    assert done.returncode == 1 and "No space" in done.err and snapshot(root) == before
    assert run_process("--root", root, "prune", "--yes", "--keep", 1, prelude=full).returncode == 0
    assert len(server.value("history", name="n")) == 1


@pytest.mark.slow
@linux_only("a cap on memory, and sparse files")
def test_a_line_longer_than_any_record_blocks_no_command(server, root, tmp_path):
    server.value("create", name="n", body="first")
    [log] = logs(root)
    with open(log, "r+b") as stream:
        stream.seek(500 << 20)
        stream.write(b"\n")
    cap = "import resource\nresource.setrlimit(resource.RLIMIT_AS, (1 << 30, 1 << 30))"
    commands = [
        ["append", "n", "second"], ["history"], ["history", "n", "--diff"], ["restore", "n"],
        ["review"], ["explain"], ["stats"], ["doctor"], ["rollback", "1h", "--dry-run"],
        ["export", "e.zip"], ["purge", "n", "--dry-run"], ["purge", "--text", "--yes"],
        ["prune", "--keep", "9", "--yes"],
    ]  # fmt: skip
    for words in commands:
        done = run_process("--root", root, *words, stdin=b"not in any note", prelude=cap)
        assert done.returncode == (words == ["doctor"]) and done.out, (words, done.err)
    assert "Damaged: 1" in done.out and log.stat().st_size < 2000
    assert len(server.value("history", name="n")) == 3 and findings_in(root) == []


@pytest.mark.slow
@pytest.mark.parametrize("junk", [b"x\n" * 20_000, b"x" * (12 << 20)], ids=["lines", "one line"])
def test_an_export_whose_log_is_junk_brings_only_its_notes(server, root, tmp_path, junk):
    server.value("create", name="n", body="first")
    name = logs(root)[0].relative_to(root).as_posix()
    with zipfile.ZipFile("e.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("n.md", "first")
        archive.writestr(name, junk * 10)
    done = run("--root", tmp_path / "copy", "import", "e.zip")
    assert done.returncode == 0 and logs(tmp_path / "copy") == []
    assert (tmp_path / "copy/n.md").read_bytes() == b"first"


@pytest.mark.slow
@linux_only("quick system calls")
@pytest.mark.parametrize("command", ["rollback", "prune"])
def test_upkeep_of_many_notes_lets_a_writer_in(serve_process, root, tmp_path, command):
    put(tmp_path / "vault", {f"t/n{number}.md": "text" for number in range(1500)})
    moment = now()
    run("--root", root, "import", tmp_path / "vault")
    words = ["rollback", moment, "t"]
    if command == "prune":
        run("--root", root, *words)
        words = ["prune", "--older-than", "0s"]
    impatient = serve_process(prelude="postit.LOCK_SECONDS = 5")
    impatient.value("create", name="other", body="")
    upkeep = threading.Thread(target=run_process, args=["--root", root, *words, "--yes"])
    upkeep.start()
    count = 0
    while upkeep.is_alive():
        count += bool(impatient.value("append", name="other", content="x\n"))
    assert count > 1 and files_of(root) == {"other.md": b"x\n" * count}
    assert command == "rollback" or len(logs(root)) == 1
