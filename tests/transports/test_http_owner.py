"""With no token, a server on loopback answers only its own user, and root."""

import json
import os
import subprocess
import sys

import pytest

from tests.support.calls import tool_call
from tests.support.files import files_of, put
from tests.support.processes import PATIENCE, run_process
from tests.support.web import KNOWS_USERS, has_ipv6, posted

pytestmark = pytest.mark.slow

needs_root = pytest.mark.skipif(
    not KNOWS_USERS or os.geteuid() != 0, reason="needs root on Linux, to be other users"
)
needs_ipv6 = pytest.mark.skipif(not has_ipv6(), reason="this machine has no IPv6")
ADDRESSES = [  # that the server listens on, and that the client calls
    ("127.0.0.1", "127.0.0.1"),
    pytest.param("::1", "::1", marks=needs_ipv6),
    pytest.param("127.0.0.1", "::ffff:127.0.0.1", marks=needs_ipv6),
]
OWNER = 61001
STRANGER = 61002
CLIENT = """
import encodings.idna, os, socket, struct, sys
user, host, port, ending = sys.argv[1:]
os.setuid(int(user))
with socket.create_connection((host, int(port))) as connection:
    connection.sendall(sys.stdin.buffer.read())
    if ending == "reset":
        connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
    if ending == "wait":
        connection.shutdown(socket.SHUT_WR)
        sys.stdout.buffer.write(connection.makefile("rb").read())
"""
READ = posted(tool_call("postit_read", name="n"))
CREATE = posted(tool_call("postit_create", name="planted", body="x"))


def send_as(user, web, data, host="127.0.0.1", ending="wait"):
    """Send a request to the test's server from a process of some user. Returns the reply."""
    words = map(str, [user, host, web.address[1], ending])
    command = [sys.executable, "-I", "-S", "-c", CLIENT, *words]
    return subprocess.check_output(command, input=data, timeout=PATIENCE).decode()


def get(path):
    return f"GET {path} HTTP/1.1\r\nHost: localhost\r\n\r\n".encode()


@pytest.fixture(autouse=True)
def notes(root):
    put(root, {"n.md": "SECRET"})


@needs_root
@pytest.mark.parametrize("bound, called", ADDRESSES)
def test_another_user_is_refused(serve_http, root, bound, called):
    web = serve_http("--host", bound)
    for data in READ, CREATE, get("/stats"):
        reply = send_as(STRANGER, web, data, called)
        assert reply.startswith("HTTP/1.1 403") and "--token-file" in reply
        assert "SECRET" not in reply
    assert send_as(STRANGER, web, get("/healthz"), called).endswith("ok")
    assert "SECRET" in send_as(0, web, READ, called)
    assert files_of(root) == {"n.md": b"SECRET"}


@needs_root
@pytest.mark.parametrize("ending", ["close", "reset"])
@pytest.mark.parametrize("bound, called", ADDRESSES[:2])
def test_a_socket_that_was_closed_at_once_is_not_taken_for_roots(
    serve_http, root, tmp_path, bound, called, ending
):
    is_closed = tmp_path / "closed"
    after_the_close = f"""
import time
def late(connection, real=postit.is_from_owner):
    while not os.path.exists({str(is_closed)!r}): time.sleep(0.01)
    time.sleep(0.1)  # for the close to be acknowledged; only then is the socket listed as root's
    try: return real(connection)
    finally: print("checked", file=sys.stderr, flush=True)
postit.is_from_owner = late
"""
    web = serve_http("--host", bound, prelude=after_the_close)
    send_as(STRANGER, web, CREATE, called, ending)
    is_closed.touch()
    assert web.stderr.get(timeout=PATIENCE) == b"checked\n"
    assert web.paths("recent") == ["n"]
    web.process.terminate()  # which lets any write finish
    assert "Traceback" not in web.finish() and files_of(root) == {"n.md": b"SECRET"}


@needs_root
def test_an_ordinary_users_server_answers_that_user_and_root(serve_http):
    web = serve_http(prelude=f"os.geteuid = lambda: {OWNER}")
    statuses = [send_as(user, web, READ).split()[1] for user in (OWNER, 0, STRANGER)]
    assert statuses == ["200", "200", "403"]


@needs_root
def test_a_token_or_consent_admits_another_user(serve_http):
    web = serve_http(env={"POSTIT_TOKEN": "made-up"})
    with_token = READ.replace(b"Host:", b"Authorization: Bearer made-up\r\nHost:")
    assert send_as(STRANGER, web, READ).startswith("HTTP/1.1 401")
    assert "SECRET" in send_as(STRANGER, web, with_token)
    assert "SECRET" in send_as(STRANGER, serve_http("--allow-open-lan"), READ)


def test_where_the_system_does_not_tell_who_calls_a_token_is_needed(serve_http, root, tmp_path):
    untold = f"postit.SOCKET_LISTS = {str(tmp_path / 'none')!r}"
    done = run_process("--root", root, "--port", 0, prelude=untold)
    assert done.returncode == 2 and "--token-file" in done.err and "--host" not in done.err
    web = serve_http(prelude=untold, env={"POSTIT_TOKEN": "made-up"})
    assert web.status(Authorization="Bearer made-up") == 200


def test_a_misspelt_parameter_is_refused(serve_http, root):
    web = serve_http()
    create = json.dumps(tool_call("postit_create", name="planted", body="x"))
    for query in "projet=x", "project=x&only=y", "shop", "project=":
        assert web.status(path=f"/mcp?{query}", body=create) == 400, query
    assert files_of(root) == {"n.md": b"SECRET"}
