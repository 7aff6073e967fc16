"""A regex runs in a child, which ends on time and with its server."""

import os
import time
from pathlib import Path

import pytest

from tests.support.calls import tool_call
from tests.support.files import put
from tests.support.marks import linux_only
from tests.support.processes import PATIENCE, run_process

RUNAWAY = {"n.md": "a" * 40 + "!"}


@pytest.mark.slow
def test_a_runaway_regex_times_out_and_the_next_request_is_served(server, root):
    put(root, RUNAWAY)
    assert server.code("search", pattern="(a+)+$") == "timeout"
    assert server.paths("search", pattern="a+!") == ["n"]


def wait_for(condition):
    deadline = time.monotonic() + PATIENCE
    while not (value := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.01)
    return value


def is_running(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().split()[2] != "Z"
    except OSError:
        return False


@pytest.mark.skipif(os.name == "nt" or not Path("/proc/self/task").exists(), reason="needs /proc")
@pytest.mark.parametrize("ending, seconds", [("terminate", 9999), ("kill", 1)])
@pytest.mark.slow
def test_no_child_outlives_the_server(serve_process, root, ending, seconds):
    put(root, RUNAWAY)
    server = serve_process(prelude=f"postit.REGEX_SECONDS = {seconds}")
    server.send(tool_call("postit_search", pattern="(a+)+$"))
    children = Path(f"/proc/{server.process.pid}/task/{server.process.pid}/children")
    child = wait_for(lambda: children.read_text().strip())
    time.sleep(0.2)
    getattr(server.process, ending)()
    assert wait_for(lambda: not is_running(child))


def test_a_frozen_host_searches_in_process(serve_process, root):
    put(root, RUNAWAY)
    assert serve_process(prelude="sys.frozen = True").paths("search", pattern="a{40}") == ["n"]


def test_a_child_that_fails_is_not_called_slow(serve_process, root):
    put(root, RUNAWAY)
    error = serve_process(prelude="postit.REGEX_CHILD = 'raise MemoryError'").error(
        "search", pattern="a+"
    )
    assert error.startswith("io_error") and "MemoryError" in error


@pytest.mark.slow
@linux_only("a cap on memory, and its peak in kilobytes")
def test_a_regex_cannot_take_a_gigabyte(root):
    put(root, {"n.md": "b"})
    peak = (
        "import atexit, resource\n"
        "atexit.register(lambda: print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss))"
    )
    done = run_process("--root", root, "search", "(?:(?:a?){60000}){60000}b", prelude=peak)
    assert done.returncode and 0 < int(done.out) < 600_000
