"""The log of calls, and where it goes."""

import json
import os
import re
import subprocess

from tests.support.calls import tool_call
from tests.support.files import put
from tests.support.marks import posix_only
from tests.support.processes import PATIENCE, command_line


def test_call_log(stdio):
    stdio.value("create", name="n", body="SECRET", dir="t", parents=True)
    stdio.code("search", pattern="SECRET(")
    log = stdio.finish()
    assert "SECRET" not in log and " " not in log
    ok, failed = map(json.loads, log.splitlines())
    assert re.fullmatch(r"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d\.\d{3}Z", ok.pop("ts"))
    assert ok.pop("duration_ms") >= 0
    assert ok == {
        "session_id": None,
        "tool": "postit.create",
        "dir": "t",
        "name": "n",
        "outcome": "ok",
    }
    assert (failed["outcome"], failed["error_code"]) == ("error", "invalid_argument")


def test_log_to_a_file_nowhere_or_an_unwritable_place(serve_process, tmp_path):
    put(tmp_path, {"log": "earlier\n"})
    for target, complaints in (tmp_path / "log", 0), ("off", 0), (tmp_path / "no/log", 1):
        server = serve_process(env={"POSTIT_LOG": str(target)})
        assert server.value("recent") == server.value("recent") == []
        assert len(server.finish().splitlines()) == complaints
    lines = (tmp_path / "log").read_text().splitlines()
    assert lines[0] == "earlier" and len(lines) == 3


@posix_only("select on pipes")
def test_a_client_that_never_reads_stderr_is_still_served(root):
    calls = b"".join(json.dumps(tool_call("postit_ls")).encode() + b"\n" for _ in range(2000))
    unread, stderr = os.pipe()
    command = command_line("--root", root)
    done = subprocess.run(
        command, input=calls, stdout=subprocess.PIPE, stderr=stderr, timeout=PATIENCE
    )
    os.close(unread)
    os.close(stderr)
    assert done.stdout.count(b"\n") == 2000
