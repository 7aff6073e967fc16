"""JSON-RPC and MCP, in both eras."""

import json

import postit
from tests.support.calls import META, MODERN, request, tool_call
from tests.support.files import snapshot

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
