"""Takes the README's tour with an installed `postit`, and compares each reply with the README's.

Usage: tour.py README.md POSTIT. It works in a scratch home and repository.
"""

import json
import os
import re
import subprocess
import sys
import tempfile
from pathlib import Path

RECORD = "# 7. Queue\n\nBackground jobs wait in RabbitMQ.\n"


def take_tour(blocks, postit, home):
    calls, start, prompt, pause, failure, rollback = blocks
    shop = home / "shop"
    env = {"PATH": os.environ["PATH"], "HOME": str(home)}

    def run(*words, stdin=""):
        return subprocess.check_output(words, input=stdin, cwd=shop, env=env, text=True, timeout=60)

    def hears(event, **fields):
        settings = json.loads((home / ".claude/settings.json").read_text())
        [group] = settings["hooks"][event]
        sent = {"hook_event_name": event, "session_id": "tour", "cwd": str(shop), **fields}
        reply = run("sh", "-c", group["hooks"][0]["command"], stdin=json.dumps(sent))
        nested = json.loads(reply)["hookSpecificOutput"]
        return nested.get("permissionDecisionReason") or nested["additionalContext"]

    (shop / "docs/adr").mkdir(parents=True)
    (shop / "docs/adr/0007-queue.md").write_text(RECORD)
    run("git", "init", "-q")
    run("git", "remote", "add", "origin", "git@example.com:acme/shop.git")
    run(postit, "install", "claude-code", "--full", "--repo-notes", "auto", "--yes")
    entry = json.loads((home / ".claude.json").read_text())["mcpServers"]["postit"]
    for line in calls.splitlines():
        tool, arguments = line.split(" ", 1)
        params = {"name": tool, "arguments": json.loads(arguments)}
        message = {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params}
        reply = run(entry["command"], *entry["args"], stdin=json.dumps(message))
        assert json.loads(reply)["result"]["isError"] is False, reply

    expect(start, hears("SessionStart", source="startup"))
    typed, notes = prompt.split("\n", 1)
    expect(notes, hears("UserPromptSubmit", prompt=typed.removeprefix("> ")))
    typed, reason = pause.split("\n", 1)
    command = {"command": typed.removeprefix("$ ")}
    expect(reason, hears("PreToolUse", tool_name="Bash", tool_input=command))
    typed, error, notes = failure.split("\n", 2)
    command = {"command": typed.removeprefix("$ ")}
    expect(notes, hears("PostToolUseFailure", tool_name="Bash", tool_input=command, error=error))
    typed, steps = rollback.split("\n", 1)
    expect(steps, run(postit, *typed.removeprefix("$ postit ").split()))


def expect(shown, said):
    assert shown.strip() in said, f"The README shows:\n{shown}\nBut postit said:\n{said}"


def main(readme, postit):
    tour = Path(readme).read_text().partition("\n## A tour\n")[2].partition("\n## ")[0]
    blocks = re.findall(r"(?s)```\w+\n(.*?)```", tour)
    with tempfile.TemporaryDirectory() as home:
        take_tour(blocks, os.path.abspath(postit), Path(home).resolve())
    print("The tour goes as the README shows.")


if __name__ == "__main__":
    main(*sys.argv[1:])
