"""JSON-RPC and MCP over stdio, in both eras."""

import json

import pytest
from harness import META, MODERN, put, request, snapshot, tool_call

import postit

LEGACY = ["2024-11-05", "2025-03-26", "2025-06-18", "2025-11-25"]
LISTS = ["tools/list", "prompts/list", "resources/list", "resources/templates/list"]


def test_initialize_echoes_legacy_versions_and_offers_the_newest_otherwise(server):
    for asked, answered in [*zip(LEGACY, LEGACY), *((v, LEGACY[-1]) for v in ("2026-07-28", []))]:
        result = server.rpc("initialize", protocolVersion=asked)["result"]
        assert result["protocolVersion"] == answered
        assert set(result) == {"protocolVersion", "serverInfo", "capabilities", "instructions"}
    assert result["serverInfo"]["name"] == "postit"
    assert result["capabilities"] == {
        "tools": {},
        "resources": {},
        "prompts": {},
        "completions": {},
    }
    assert server.rpc("ping")["result"] == {}


def test_the_start_of_the_instructions_stands_alone(server):
    instructions = server.rpc("initialize")["result"]["instructions"]
    assert len(instructions) <= 2048
    for essential in "postit_brief", "postit_recall", "postit_create", "twin.":
        assert essential in instructions[:250]


def test_modern_results_carry_their_marks_and_legacy_ones_do_not(server):
    for method in [*LISTS, "server/discover", "resources/read"]:
        result = server.rpc(method, _meta=MODERN, uri="postit://brief")["result"]
        assert (result["resultType"], result["ttlMs"], result["cacheScope"]) == (
            "complete",
            0,
            "private",
        )
        assert result["_meta"][f"{META}serverInfo"]["name"] == "postit"
    for method in LISTS:
        assert len(server.rpc(method)["result"]) == 1
    called = server.rpc("tools/call", _meta=MODERN, name="postit_brief")["result"]
    assert called["resultType"] == "complete" and "ttlMs" not in called
    discovered = server.rpc("server/discover", _meta=MODERN)["result"]
    assert sorted(discovered["supportedVersions"]) == [*LEGACY, "2026-07-28"]
    assert discovered["instructions"]


def test_modern_faults(server):
    assert server.rpc("server/discover")["error"]["code"] == -32602
    version_only = {f"{META}protocolVersion": "1900-01-01"}
    assert server.rpc("tools/list", _meta=version_only)["error"]["code"] == -32602
    error = server.rpc("nonsense", _meta={**MODERN, **version_only})["error"]
    assert (error["code"], error["data"]["requested"]) == (-32022, "1900-01-01")
    assert "2026-07-28" in error["data"]["supported"]
    for method in "initialize", "ping", "logging/setLevel", "resources/subscribe", "nonsense":
        assert server.rpc(method, _meta=MODERN)["error"]["code"] == -32601


def test_unknown_tool_prompt_and_cursor(server):
    assert "postit_read" in server.rpc("tools/call", name="postit_raed")["error"]["message"]
    for method, params in [
        ("tools/call", {"name": "postit.read.section"}),
        ("tools/call", {"name": 5}),
        ("prompts/get", {"name": "nope"}),
        ("completion/complete", {}),
        *((method, {"cursor": "nope"}) for method in LISTS),
    ]:
        assert server.ask(request(method, params))["error"]["code"] == -32602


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


def test_tool_list_is_small_and_portable(stdio):
    stdio.send(request("tools/list"))
    line = stdio.stdout.get()
    tools = json.loads(line)["result"]["tools"]
    assert len(tools) == 23 and len(line) <= 13_000
    for tool in tools:
        assert set(tool) == {"name", "description", "inputSchema", "annotations"}
        assert "." not in tool["name"]
        schema = tool["inputSchema"]
        assert set(schema) - {"required"} == {"type", "properties"}
        for spec in schema["properties"].values():
            assert set(spec) - {"enum"} == {"type", "description"}
            assert spec["type"] in ("string", "integer", "boolean")


def test_resources(server, root):
    put(
        root,
        {"work/a b.md": "spaced", "100%25.md": "percent", "東.md": "east", "TOPIC.md": "Front"},
    )
    listed = server.rpc("resources/list")["result"]["resources"]
    uris = [resource["uri"] for resource in listed]
    texts = [server.rpc("resources/read", uri=uri)["result"]["contents"][0]["text"] for uri in uris]
    assert uris[0] == "postit://brief" and "Front" in texts[0]
    assert texts[1:] == ["percent", "spaced", "east"]
    for raw, text in ("work/a b", "spaced"), ("100%25", "percent"):
        found = server.rpc("resources/read", uri=f"postit://note/{raw}")["result"]
        assert found["contents"][0]["text"] == text
    templates = server.rpc("resources/templates/list")["result"]["resourceTemplates"]
    assert templates[0]["uriTemplate"] == "postit://note/{+path}"
    for uri in "postit://note/nope", "postit://note/../x", "file:///x":
        legacy = server.rpc("resources/read", uri=uri)["error"]
        modern = server.rpc("resources/read", uri=uri, _meta=MODERN)["error"]
        assert (legacy["code"], modern["code"], modern["data"]) == (-32002, -32602, {"uri": uri})


def test_resource_pages_join_to_the_whole(server, root):
    names = [f"n {number:03}" for number in range(450)]
    put(root, {f"{name}.md": "" for name in names})
    seen = []
    page = {"nextCursor": None}
    while "nextCursor" in page:
        page = server.rpc("resources/list", cursor=page["nextCursor"])["result"]
        assert len(page["resources"]) <= 201
        seen += [resource["name"] for resource in page["resources"]]
    assert seen == ["brief", *names]


def test_prompts_and_completion(server, root):
    put(root, {"work/deploy.md": "port 6543", "work/ops/x.md": "", "dentist.md": ""})
    assert [p["name"] for p in server.rpc("prompts/list")["result"]["prompts"]] == [
        "resume",
        "remember",
        "tidy",
    ]
    resume = server.rpc("prompts/get", name="resume", arguments={"dir": "work"})["result"]
    assert "6543" in resume["messages"][0]["content"]["text"]
    assert "dentist" not in resume["messages"][0]["content"]["text"]
    remember = server.rpc("prompts/get", name="remember")["result"]
    assert "postit_create" in remember["messages"][0]["content"]["text"]

    def complete(ref, name, value):
        reply = server.rpc("completion/complete", ref=ref, argument={"name": name, "value": value})
        return reply["result"]["completion"]["values"]

    template = {"type": "ref/resource", "uri": "postit://note/{+path}"}
    assert complete(template, "path", "De") == ["dentist", "work/deploy"]
    assert complete({"type": "ref/prompt", "name": "resume"}, "dir", "w") == ["work", "work/ops"]
    assert complete({"type": "ref/prompt", "name": "nope"}, "dir", "") == []


def test_handle_answers_a_batch_in_order_and_only_where_a_reply_is_due(root):
    memory = postit.Postit(root)
    notification = {"jsonrpc": "2.0", "method": "notifications/initialized"}
    replies = memory.handle([
        tool_call("postit.create", id="first", name="n", body="a"),
        notification,
        3,
        request("nonsense", id="unknown"),
        tool_call("postit.append", id="last", name="n", content="b"),
    ])  # fmt: skip
    assert [reply.get("id") for reply in replies] == ["first", None, "unknown", "last"]
    assert [reply.get("error", {}).get("code") for reply in replies] == [None, -32600, -32601, None]
    assert (root / "n.md").read_bytes() == b"a\nb"
    assert memory.handle([notification, notification]) is None


def test_handle_refuses_an_empty_batch_and_one_past_the_limit(server, root):
    pings = [request("ping", id=id) for id in range(1000)]
    assert [reply["id"] for reply in server.ask(pings)] == list(range(1000))
    for batch in [], [tool_call("postit_create", name="n", body=""), *pings]:
        assert server.ask(batch)["error"]["code"] == -32600
    assert snapshot(root) == {}
