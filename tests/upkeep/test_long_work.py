"""Long logs are exported and pruned whole, in little memory and on a full disk."""

import json
import os
import shutil

import pytest

from tests.support.files import logs, snapshot, version_of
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
    lightly(copy, "prune", "--yes", "--keep", size - 2)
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
    done = run_process("--root", root, "prune", "--yes", "--keep", 5, prelude=full)
    assert done.returncode == 1 and "--keep 1" in done.err and snapshot(root) == before
    assert run_process("--root", root, "prune", "--yes", "--keep", 1, prelude=full).returncode == 0
    assert len(server.value("history", name="n")) == 1
