"""A real server on HTTP, and its clients."""

import http.client
import json
import re
import socket
import sys

from tests.support.calls import Calls, request
from tests.support.processes import PATIENCE, Process

PING = json.dumps(request("ping")).encode()
HEAD = b"POST /mcp HTTP/1.1\r\nHost: localhost\r\nContent-Type: application/json\r\n"
KNOWS_USERS = sys.platform == "linux"  # elsewhere, a server needs a token or --allow-open-lan


class Client(Calls):
    def __init__(self, host, port):
        self.connection = http.client.HTTPConnection(host, port, timeout=PATIENCE)

    def fetch(self, method="POST", path="/mcp", body=PING, **headers):
        headers = {
            "Content-Type": "application/json",
            **{k.replace("_", "-"): v for k, v in headers.items()},
        }
        self.connection.request(method, path, body if method == "POST" else None, headers)
        self.response = self.connection.getresponse()
        return self.response.status, self.response.read()

    def status(self, *args, **headers):
        return self.fetch(*args, **headers)[0]

    def ask(self, message):
        status, body = self.fetch(body=json.dumps(message))
        assert status == 200
        return json.loads(body)


class Web(Process, Client):
    def __init__(self, command, env=None):
        env = env or {}
        if not (KNOWS_USERS or "POSTIT_TOKEN" in env or "--token-file" in command):
            env = {**env, "POSTIT_ALLOW_OPEN_LAN": "1"}
        Process.__init__(self, command, env=env)
        self.banner = ""
        while not (url := re.search(r"http://\[?(.*?)\]?:(\d+)/mcp", self.banner)):
            line = self.stderr.get(timeout=PATIENCE)
            assert line, self.banner
            self.banner += line.decode()
        self.address = url[1].replace("0.0.0.0", "127.0.0.1"), int(url[2])
        Client.__init__(self, *self.address)

    def open(self, data=b""):
        connection = socket.create_connection(self.address, PATIENCE)
        connection.sendall(data)
        return connection

    def raw(self, data):
        with self.open(data) as connection:
            return status_of(connection)

    def kill(self):
        self.connection.close()
        Process.kill(self)
        while not self.stderr.empty():
            assert b"Traceback" not in self.stderr.get()


def status_of(connection):
    with connection.makefile("rb") as stream:
        line = stream.readline()
    return int(line.split()[1]) if line else None


def posted(message):
    """A message as the bytes of a request."""
    body = json.dumps(message).encode()
    return HEAD + b"Content-Length: %d\r\n\r\n%s" % (len(body), body)


def has_ipv6():
    try:
        socket.create_server(("::1", 0), family=socket.AF_INET6).close()
    except OSError:
        return False
    return True
