"""Lines on stdio that are broken, oversized, batched or need no answer."""

import json

import pytest

from tests.support.calls import request, tool_call
from tests.support.files import put


def test_bad_input_gets_one_error_and_the_server_goes_on(stdio):
    for line, code in [
        (b"{broken", -32700),
        (b'{"jsonrpc":"2.0","id":1,"method":"\xff"}', -32700),
        (b"[" * 200_000, -32700),
        (b'{"jsonrpc":"2.0","id":NaN,"method":"ping"}', -32700),
        (b"[]", -32600),
        (b"5", -32600),
        (b'{"jsonrpc":"2.0","id":null,"method":"ping"}', -32600),
        (b'{"jsonrpc":"2.0","id":true,"method":"ping"}', -32600),
        (b'{"jsonrpc":"2.0","id":{},"method":"ping"}', -32600),
        (b"x" * (17 << 20), -32600),
    ]:
        reply = stdio.ask(line + b"\n")
        assert (reply["jsonrpc"], reply["error"]["code"]) == ("2.0", code)
        assert "id" not in reply
        assert stdio.ask(request("ping", id=0)) == {"jsonrpc": "2.0", "id": 0, "result": {}}
    assert stdio.ask({"id": "a", "method": "ping"})["id"] == "a"
    assert stdio.ask(request("ping", [1]))["error"]["code"] == -32602


@pytest.mark.parametrize(
    "order", [["jsonrpc", "id", "method", "params"], ["params", "method", "id"]]
)
def test_an_oversized_request_is_answered_by_its_id(stdio, order):
    call = tool_call("postit_create", id=7, name="n", body="x" * (17 << 20))
    reply = stdio.ask({key: call[key] for key in order})
    assert (reply["id"], reply["error"]["code"]) == (7, -32600)


def test_notifications_responses_and_blank_lines_get_no_answer(stdio, root):
    notification = tool_call("postit_create", name="n", body="x")
    del notification["id"]
    for message in (
        notification,
        [notification],
        {"jsonrpc": "2.0", "id": 4, "result": {}},
        b" \r\n",
    ):
        stdio.send(message)
    marked = b"\xef\xbb\xbf" + json.dumps(request("ping", id="last")).encode() + b"\r\n"
    assert stdio.ask(marked)["id"] == "last"
    assert list(root.iterdir()) == []


def test_batch(stdio):
    replies = stdio.ask(
        [request("ping", id=1), {"jsonrpc": "2.0", "method": "x"}, 3, request("x", id=2)]
    )
    assert [reply.get("id") for reply in replies] == [1, None, 2]
    assert [reply.get("error", {}).get("code") for reply in replies] == [None, -32600, -32601]


def test_the_wire_is_compact(stdio, root):
    put(root, {"n.md": "x"})
    stdio.send(tool_call("postit.brief"))
    line = stdio.stdout.get()
    assert line == json.dumps(json.loads(line), separators=(",", ":")).encode() + b"\n"
