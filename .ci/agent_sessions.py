"""Claude Code and Codex kept running between prompts, as an editor keeps them.

A resumed session runs the start hook again, and so cannot show what the prompt's hook does alone.
"""

import json
import os
import signal
import subprocess
import threading

from agent_machine import TIMEOUT_SECONDS


class LiveSession:
    """A client that speaks JSON lines. A subclass gives its `command`, `turn` and `notices_in`."""

    def __init__(self, machine):
        self.model = machine.model
        self.folder = machine.folder / "shop"
        self.notices = []  # what hooks have had the client show to the user
        self.process = subprocess.Popen(
            self.command,
            cwd=self.folder,
            env=machine.env,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            text=True,
            start_new_session=True,
        )
        self.watchdog = threading.Timer(TIMEOUT_SECONDS, self.kill)
        self.watchdog.start()

    def __enter__(self):
        return self

    def __exit__(self, *error):
        self.watchdog.cancel()
        self.kill()
        self.process.wait()

    def kill(self):
        os.killpg(self.process.pid, signal.SIGKILL)

    def send(self, message):
        print(json.dumps(message), file=self.process.stdin, flush=True)

    def wait_for(self, key, value):
        """The next message that has this member."""
        for line in self.process.stdout:
            message = json.loads(line)
            self.notices += self.notices_in(message)
            if message.get(key) == value:
                return message
        raise AssertionError(f"the client ended before it sent {key}: {value}")

    def ask(self, prompt, calls=()):
        """The first request for a prompt, on which the model makes these calls."""
        self.model.start(calls)
        self.turn(prompt)
        return self.model.requests[0]


class ClaudeCode(LiveSession):
    command = [
        *["claude", "-p", "--verbose", "--include-hook-events"],
        *["--input-format=stream-json", "--output-format=stream-json"],
    ]

    def turn(self, prompt):
        self.send({"type": "user", "message": {"role": "user", "content": prompt}})
        self.wait_for("type", "result")

    def notices_in(self, message):
        if message.get("subtype") != "hook_response" or not message["stdout"]:
            return []
        return [json.loads(message["stdout"]).get("systemMessage", "")]


class Codex(LiveSession):
    command = ["codex", "app-server"]
    thread = None

    def request(self, method, **params):
        self.send({"id": method, "method": method, "params": params})
        reply = self.wait_for("id", method)
        assert "result" in reply, reply
        return reply["result"]

    def turn(self, prompt):
        if not self.thread:
            self.request("initialize", clientInfo={"name": "check", "version": "1"})
            self.send({"method": "initialized"})
            trusting = {"bypass_hook_trust": True}  # as the user does with /hooks
            started = self.request("thread/start", cwd=str(self.folder), config=trusting)
            self.thread = started["thread"]["id"]
        self.request("turn/start", threadId=self.thread, input=[{"type": "text", "text": prompt}])
        self.wait_for("method", "turn/completed")

    def notices_in(self, message):
        if message.get("method") != "hook/completed":
            return []
        entries = message["params"]["run"]["entries"]
        return [entry["text"] for entry in entries if entry["kind"] != "context"]


SESSIONS = {"claude-code": ClaudeCode, "codex": Codex}
