"""The HTTP transport, on loopback."""

import base64
import http.client
import json
import re
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.calls import MODERN, request, tool_call
from tests.support.files import put
from tests.support.marks import posix_only
from tests.support.processes import PATIENCE, command_line, run_process
from tests.support.web import HEAD, KNOWS_USERS, PING, Client, Web, has_ipv6, posted, status_of

# Lets a test ask for an open address while the socket stays on loopback.
BIND_LOOPBACK = """
import socket
bind = socket.socket.bind
socket.socket.bind = lambda self, address: bind(self, ("127.0.0.1", address[1]))
"""


def test_routes(serve_http, root):
    web = serve_http()
    assert str(root) in web.banner and web.address[0] == "127.0.0.1"
    assert web.banner.count("\n") == (1 if KNOWS_USERS else 2)  # with a warning
    assert web.fetch(path="/mcp/", Authorization="ignored") == (
        200,
        b'{"jsonrpc":"2.0","id":1,"result":{}}',
    )
    assert web.response.getheader("Content-Type") == "application/json"
    assert web.response.getheader("Mcp-Session-Id") is None and not web.response.will_close
    assert web.fetch(body=b'{"jsonrpc":"2.0","method":"notifications/initialized"}') == (202, b"")
    assert web.fetch("GET", "/healthz") == (200, b"ok") and web.fetch("HEAD", "/healthz") == (
        200,
        b"",
    )
    assert [web.status(method) for method in ("GET", "DELETE", "PUT")] == [405] * 3
    assert web.status("GET", "/.well-known/oauth-authorization-server") == 404
    assert b"/mcp" in web.fetch("GET", "/sse")[1]
    assert b"/mcp" in web.fetch(path="/")[1]
    assert web.status(body=b"{") == web.status(MCP_Protocol_Version="1999-01-01") == 400
    assert web.rpc("nonsense")["error"]["code"] == -32601
    web.value("create", name="n", body="x")
    assert json.loads(web.stderr.get(timeout=PATIENCE))["tool"] == "postit.create"


def test_modern_headers_must_mirror_the_body(serve_http):
    def ask(method="tools/call", meta=MODERN, **changes):
        headers = {
            "MCP_Protocol_Version": "2026-07-28",
            "Mcp_Method": method,
            "Mcp_Name": "postit_ls",
            **changes,
        }
        body = json.dumps(request(method, {"name": "postit_ls", "_meta": meta}))
        status, reply = web.fetch(body=body, **{k: v for k, v in headers.items() if v})
        return status, json.loads(reply).get("error", {}).get("code")

    web = serve_http()
    assert (
        ask()
        == ask(Mcp_Name=f"=?base64?{base64.b64encode(b'postit_ls').decode()}?= ")
        == (200, None)
    )
    for header in "MCP_Protocol_Version", "Mcp_Method", "Mcp_Name":
        assert ask(**{header: None}) == ask(**{header: "other"}) == (400, -32020)
    assert ask(meta={}) == (400, -32602)
    assert ask("ping") == (404, -32601)


def test_host_origin_and_content_type(serve_http):
    web = serve_http("--allow-host", "notes.example", "--allow-origin", "https://app.example/")
    for host in "localhost:1", "[::1]:80", "Notes.Example:443":
        assert web.status(Host=host) == 200
    for origin in "http://localhost:3000", "https://app.example":
        assert web.status(Origin=origin) == 200
    for host in "evil.example", "localhost.evil.example", "localhost@evil.example", "192.0.2.1", "":
        assert web.status(Host=host) == web.status("GET", "/stats", Host=host) == 403
    for origin in (
        "http://evil.example",
        "null",
        "http://app.example",
        "http://localhost.evil.example",
    ):
        assert web.status(Origin=origin) == 403
    assert web.status(**{"Content-Type": "text/plain"}) == 415
    assert web.status(**{"Content-Type": "application/json; charset=utf-8"}) == 200


@pytest.mark.parametrize("source", ["variable", "file"])
def test_a_token_covers_all_but_the_health_check(serve_http, tmp_path, source):
    put(tmp_path, {"token": "s3cret\r\n"})
    web = (
        serve_http("--token-file", tmp_path / "token")
        if source == "file"
        else serve_http(env={"POSTIT_TOKEN": "s3cret"})
    )
    for route in ("POST", "/mcp"), ("GET", "/"), ("GET", "/stats"):
        assert web.status(*route) == 401
        for wrong in "Bearer s3cre", "Basic s3cret", "Bearer é":
            assert web.status(*route, Authorization=wrong) == 401
        status, body = web.fetch(*route, Authorization="bearer s3cret")
        assert status == 200 and b"s3cret" not in body
    assert web.status("GET", "/healthz") == 200 and "s3cret" not in web.banner


def test_an_open_address_needs_a_token_or_consent(serve_http, root):
    refused = run_process("--root", root, "--host", "0.0.0.0", "--port", 0, prelude=BIND_LOOPBACK)
    assert refused.returncode == 2
    assert all(way in refused.err for way in ("POSTIT_TOKEN", "--allow-open-lan"))
    web = serve_http("--host", "0.0.0.0", "--allow-open-lan", prelude=BIND_LOOPBACK)
    assert "warning" in web.banner
    assert (web.status(Host="192.0.2.1:8000"), web.status(Host="evil.example")) == (200, 403)
    assert (
        "warning"
        not in serve_http(
            "--host", "0.0.0.0", prelude=BIND_LOOPBACK, env={"POSTIT_TOKEN": "t"}
        ).banner
    )


def test_a_taken_port_is_named(serve_http, root):
    port = serve_http().address[1]
    second = run_process("--root", root, "--port", port, env={"POSTIT_TOKEN": "made-up"})
    assert second.returncode == 1 and str(port) in second.err and second.err.count("\n") == 1


@pytest.mark.skipif(not has_ipv6(), reason="this machine has no IPv6")
def test_ipv6_loopback(serve_http):
    assert serve_http("--host", "::1").status() == 200


def test_the_agent_postit_command_serves_http_by_default(spawn, root):
    env = {"POSTIT_PORT": "0", "POSTIT_ROOT": str(root)}
    assert "postit.read" in spawn(command_line(entry="agent_postit"), Web, env=env).tool_names()
    for transport in "http", "streamable_http", "streamable-http":
        assert spawn(command_line("--transport", transport), Web, env=env).status() == 200


def test_bodies_and_their_limits(serve_http):
    web = serve_http()
    chunked = HEAD + b"Transfer-Encoding: chunked\r\n\r\n"
    for data, status in [
        (
            chunked
            + b"5;x=y\r\n%s\r\n%x\r\n%s\r\n0\r\nT: 1\r\n\r\n" % (PING[:5], len(PING) - 5, PING[5:]),
            200,
        ),
        (chunked + b"zz\r\n", 400),
        (chunked + (b"800000\r\n" + b" " * 0x800000 + b"\r\n") * 2 + b"1\r\n", 413),
        (HEAD + b"Content-Length: 99999999\r\n\r\n", 413),
        (HEAD + b"Content-Length: -1\r\n\r\n", 400),
        (HEAD + b"Content-Length: 1\r\nContent-Length: 2\r\n\r\n", 400),
        (HEAD + b"\r\n", 411),
        (HEAD + b"X: y\r\n" * 200 + b"\r\n", 431),
        (b"GET /" + b"x" * 70_000 + b" HTTP/1.1\r\n\r\n", 414),
        (b"\x16\x03 not http at all\r\n\r\n", 400),
    ]:
        assert web.raw(data) == status
    web.open(HEAD + b"Content-Length: 50\r\n\r\n{").close()
    assert web.status() == 200


@pytest.mark.slow
def test_slow_and_idle_connections_are_ended(serve_http):
    web = serve_http(prelude="postit.REQUEST_SECONDS = postit.IDLE_SECONDS = 1")
    with (
        web.open(b"POST /m") as head,
        web.open(HEAD + b"Content-Length: 9\r\n\r\n{") as body,
        web.open() as idle,
    ):
        assert [status_of(connection) for connection in (head, body, idle)] == [408, 408, None]


def test_too_many_connections(serve_http):
    web = serve_http(prelude="postit.MAX_CONNECTIONS = 2")
    assert web.status() == 200
    with web.open(HEAD + b'Content-Length: 32\r\n\r\n{"jsonrpc": "2.0", "result": {}}') as second:
        assert status_of(second) == 202
        assert web.raw(HEAD + b"\r\n") == 503
    assert web.status() == 200


@pytest.mark.slow
def test_a_slow_client_and_a_runaway_regex_hold_up_nobody(serve_http, root):
    put(root, {"n.md": "a" * 40 + "!"})
    web = serve_http("--log", "off", prelude="postit.REGEX_SECONDS = 8")
    call = tool_call("postit_search", pattern="(a+)+$")
    with (
        web.open(b"POST"),
        web.open(posted(call)) as runaway,
    ):
        web.value("append", name="n", content="served")
        runaway.settimeout(0)
        with pytest.raises(BlockingIOError):
            runaway.recv(1)
        runaway.settimeout(PATIENCE)
        response = http.client.HTTPResponse(runaway)
        response.begin()
        assert b"timeout" in response.read()


@posix_only("SIGTERM")
@pytest.mark.parametrize("signal", [15, 2])
@pytest.mark.slow
def test_a_signal_lets_writes_finish(serve_http, root, signal):
    prelude = (
        "import time\nutime = os.utime\n"
        f"os.utime = lambda *a, **k: (setattr(os, 'utime', utime), "
        f"os.kill(os.getpid(), {signal}), time.sleep(1))"
    )
    web = serve_http("--log", "off", prelude=prelude)
    assert web.value("create", name="n", body="x")["body"] == "x"
    assert (web.finish(), web.process.returncode) == ("", 0)
    assert (root / "n.md").read_bytes() == b"x"


def test_status_shows_counts_and_nothing_of_any_note(serve_http):
    web = serve_http()
    web.value("create", name="hush/hush", body="hush", parents=True)
    note = web.value("append", name="hush/hush", content="hush")
    body = web.fetch("GET", "/stats")[1]
    page = web.fetch("GET", "/")[1]
    stats = json.loads(body)
    assert [stats[key] for key in ("notes", "topics", "versions", "size")] == [1, 1, 2, 9]
    assert stats["last_write"] == pytest.approx(note["mtime"], abs=1) and stats["uptime"] >= 0
    assert b"<dt>Versions</dt><dd>2</dd>" in page and b":%d/mcp" % web.address[1] in page
    assert not re.search(rb"hush|<script|src=|href=|url\(", body + page)


@pytest.mark.slow
def test_32_clients_and_a_stdio_server_lose_nothing(serve_http, stdio, root):
    def work(number):
        client = Client(*web.address) if number else stdio
        for line in range(10):
            client.text("append", name="n", content=f"{number}-{line}\n")
            assert client.paths(
                "recall" if line % 2 else "search", query="start", pattern="start"
            ) == ["n"]
        if number:
            client.connection.close()

    web = serve_http()
    web.value("create", name="n", body="start\n")
    with ThreadPoolExecutor(33) as pool:
        list(pool.map(work, range(33)))
    lines = (root / "n.md").read_text().split()[1:]
    assert sorted(lines) == sorted(f"{number}-{line}" for number in range(33) for line in range(10))


def test_each_request_may_name_its_project(serve_http, root):
    web = serve_http()
    create = json.dumps(tool_call("postit.create", name="n", body="x"))
    assert web.status(path="/mcp?project=Shop", body=create, User_Agent="zed/1.0") == 200
    assert (root / "projects/shop/n.md").read_bytes() == b"x"
    assert web.value("history")[0]["by"] == "zed"
    recent = json.dumps(tool_call("postit.recent"))
    assert b"shop" not in web.fetch(path="/mcp?project=other", body=recent)[1]
    for name in "..", "a%2Fb":
        assert web.status(path=f"/mcp?project={name}", body=create) == 400


def test_a_notification_with_an_unsupported_version_is_refused(serve_http):
    web = serve_http()
    notification = b'{"jsonrpc": "2.0", "method": "notifications/initialized"}'
    assert web.status(body=notification, MCP_Protocol_Version="1900-01-01") == 400
    assert web.status(body=notification, MCP_Protocol_Version="2025-06-18") == 202


def test_a_long_reply_to_a_batch_arrives_whole(serve_http, root):
    put(root, {"n.md": "x" * 1_000_000})
    replies = serve_http().ask([tool_call("postit.read", id=id, name="n") for id in range(9)])
    assert [reply["id"] for reply in replies] == list(range(9))
