"""A slow call or a big batch does not stop the server from answering."""

import pytest

from tests.support.calls import request, tool_call
from tests.support.files import put, snapshot
from tests.support.marks import linux_only

PING = request("ping", id="ping")


def test_a_cancellation_is_heard_during_a_slow_call(serve_process, root, tmp_path):
    put(root, {"a.md": "", "b.md": "", "c.md": ""})
    prelude = (
        "import time\n"
        "def slow(*arguments):\n"
        f"    while not os.path.exists({str(tmp_path / 'go')!r}): time.sleep(0.01)\n"
        "    return []\n"
        "receive = postit.StdioServer._receive\n"
        "def receiving(server, message, size):\n"
        "    receive(server, message, size)\n"
        f"    if message == {PING!r}: open({str(tmp_path / 'go')!r}, 'w').close()\n"
        "postit.StdioServer._receive = receiving\n"
        "postit.search_notes = slow"
    )
    server = serve_process(prelude=prelude)
    server.send(tool_call("postit_search", id="slow", pattern="x"))
    server.send(tool_call("postit_delete", id="a", name="a"))
    server.send([tool_call("postit_delete", id=name, name=name) for name in "bc"])
    for id in "ab":
        server.send(
            {"jsonrpc": "2.0", "method": "notifications/cancelled", "params": {"requestId": id}}
        )
    server.send(PING)  # once that is read, the slow call ends
    assert server.receive()["id"] == "slow"
    assert [reply["id"] for reply in server.receive()] == ["c"]
    assert snapshot(root, own_files=False) == {"a.md": b"", "b.md": b""}


@pytest.mark.slow
@linux_only("RLIMIT_AS")
def test_a_big_batch_is_answered_in_little_memory(serve_process, root):
    put(root, {"n.md": "x" * 1_000_000})
    server = serve_process(
        prelude="import resource\nresource.setrlimit(resource.RLIMIT_AS, (250 << 20,) * 2)"
    )
    replies = server.ask([tool_call("postit.read", id=id, name="n") for id in range(150)])
    sizes = {one["id"]: one["result"]["structuredContent"]["result"]["size"] for one in replies}
    assert sizes == dict.fromkeys(range(150), 1_000_000)
