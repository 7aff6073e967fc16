"""What the benchmarks share: a light client, and a timer."""

import http.client
import json
import re
import statistics
import subprocess
import sys
import time

from postit import LAUNCHER
from tests.support.files import SCRIPT


def launched(script):
    """The command that `install` writes."""
    return [sys.executable, *LAUNCHER, str(script)]


POSTIT = launched(SCRIPT)
BARE_PYTHON = [sys.executable, "-I", "-S", "-c", "import json"]  # the floor for any start
HELLO = {
    "protocolVersion": "2025-11-25",
    "capabilities": {},
    "clientInfo": {"name": "bench", "version": "1"},
}


class Pipe:
    def __init__(self, command, root, **options):
        self.process = subprocess.Popen(
            [*command, "--root", str(root)],
            stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, **options,
        )  # fmt: skip
        self.ask("initialize", HELLO)
        self.process.stdin.write(b'{"jsonrpc":"2.0","method":"notifications/initialized"}\n')
        self.ask("tools/list", {})

    def exchange(self, message):
        self.process.stdin.write(message + b"\n")
        self.process.stdin.flush()
        return self.process.stdout.readline()

    def ask(self, method, params):
        message = {"jsonrpc": "2.0", "id": 1, "method": method, "params": params}
        return json.loads(self.exchange(json.dumps(message).encode()))["result"]

    def call(self, tool, /, **arguments):
        result = self.ask("tools/call", {"name": f"postit.{tool}", "arguments": {"arg": arguments}})
        value = result["structuredContent"]["result"]
        if "code" in value:
            raise RuntimeError(value)
        return value

    def text(self, tool, /, **arguments):
        result = self.ask("tools/call", {"name": tool, "arguments": arguments})
        if result["isError"]:
            raise RuntimeError(result)
        return result["content"][0]["text"]

    def close(self):
        self.process.stdin.close()
        self.process.wait()


class Http(Pipe):
    def __init__(self, root, checks_owner):
        command = [*POSTIT, "--root", str(root), "--port", "0"]
        command += [] if checks_owner else ["--allow-open-lan"]
        self.process = subprocess.Popen(command, stderr=subprocess.PIPE)
        banners = (re.search(rb":(\d+)/mcp", line) for line in self.process.stderr)
        port = next(filter(None, banners))[1]
        self.connection = http.client.HTTPConnection("127.0.0.1", int(port))

    def exchange(self, message):
        self.connection.request("POST", "/mcp", message, {"Content-Type": "application/json"})
        return self.connection.getresponse().read()

    def close(self):
        self.process.terminate()
        self.process.wait()


def median_ms(action, runs):
    times = []
    for _ in range(runs):
        started = time.perf_counter()
        action()
        times.append((time.perf_counter() - started) * 1000)
    return statistics.median(times)


def hook(root, event, *flags):
    """What the hook adds to the conversation."""
    command = [*POSTIT, "hook", "--root", str(root), *flags]
    output = subprocess.run(command, input=json.dumps(event).encode(), capture_output=True).stdout
    return json.loads(output)["hookSpecificOutput"]["additionalContext"] if output else ""
