"""A read-only note stays as it is, and a call that was given up writes nothing."""

import json
import time

import pytest

from tests.support.calls import request, tool_call
from tests.support.files import put, snapshot
from tests.support.in_process import run
from tests.support.processes import PATIENCE, stuck_in_a_write
from tests.support.web import posted, status_of


def test_a_read_only_note_is_not_changed(server, root):
    server.value("create", name="t/n", body="## Head\n[[target]]\n", parents=True)
    server.value("append", name="t/n", content="More.\n")
    put(root, {"target.md": ""})
    (root / "t/n.md").chmod(0o444)
    before = snapshot(root)
    for tool, arguments in {
        "append": {"content": "x"},
        "edit": {"old": "More", "new": "Less"},
        "write_section": {"heading": "Head", "content": "x"},
        "overwrite": {"content": "x"},
        "restore": {},
        "delete": {},
    }.items():
        assert server.code(tool, name="t/n", **arguments) == "forbidden"
    assert server.code("topic_delete", dir="t", recursive=True) == "forbidden"
    assert "read-only" in run("--root", root, "append", "t/n", "x").err
    assert snapshot(root) == before
    assert server.text("rename", name="target", new_name="moved").endswith("by hand in: t/n.")
    assert "read-only" in run("--root", root, "rollback", "1h").out
    assert (root / "t/n.md").read_bytes() == before["t/n.md"]


@pytest.fixture
def holder(serve_process, server):
    """A process that holds the lock until it is killed."""
    server.value("create", name="n", body="a")
    return stuck_in_a_write(serve_process)


@pytest.mark.parametrize("hangs_up", [True, pytest.param(False, marks=pytest.mark.slow)])
def test_a_write_that_waits_lands_only_if_its_client_waits_too(serve_http, holder, root, hangs_up):
    web = serve_http(prelude="postit.SLOW_SECONDS = 0")  # so that any wait counts as long
    assert web.status() == 200  # and so the connection is known to be the owner's
    web.connection.sock.sendall(posted(tool_call("postit_append", name="n", content="late")))
    if hangs_up:
        web.connection.close()
    holder.kill()
    assert json.loads(web.stderr.get(timeout=PATIENCE))["tool"] == "postit_append"
    assert hangs_up or status_of(web.connection.sock) == 200
    assert (root / "n.md").read_bytes() == (b"a" if hangs_up else b"a\nlate")


def test_a_write_that_is_cancelled_while_it_waits_does_not_land(stdio, holder, root):
    stdio.send(tool_call("postit_append", id="late", name="n", content="late"))
    time.sleep(0.2)  # so that the write is waiting
    cancel = {"method": "notifications/cancelled", "params": {"requestId": "late"}}
    stdio.send({"jsonrpc": "2.0", **cancel})
    stdio.send(request("ping", id="ping"))
    time.sleep(0.5)  # for the server to read those
    holder.kill()
    while (reply := stdio.receive())["id"] != "ping":
        assert reply["result"]["isError"]
    assert (root / "n.md").read_bytes() == b"a"
