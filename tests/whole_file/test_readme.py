"""The README's examples run, and its tables match the code."""

import json
import re
import shlex
import shutil
import subprocess
import sys

import pytest

import postit
from tests.support.clients import command_in, run_handler
from tests.support.files import SCRIPT, logs, put, repository, snapshot
from tests.support.in_process import run
from tests.support.processes import run_process
from tests.support.readme import README, blocks, table
from tests.support.replies import context_from

# In place of the package, which the tests do without: a model that saves a note, runs a
# command until that gets through, and then answers.
ANTHROPIC = """
from types import SimpleNamespace as Block

class Anthropic:
    messages = property(lambda self: self)

    def create(self, system, tools, messages, **options):
        said = messages[-1]["content"]
        print(system, len(tools), said)
        note = {"name": "queue", "body": "Jobs wait in RabbitMQ."}
        call = Block(type="tool_use", id="1", name="postit_create", input=note)
        answer = Block(type="text", text="Saved.")
        if isinstance(said, str):
            return Block(content=[call])
        shell = Block(type="tool_use", id="2", name="bash", input={"command": "echo ran it"})
        return Block(content=[answer if said[0]["content"] == "ran it" else shell])
"""


def test_the_first_command_and_the_config_to_paste(home, spawn):
    assert run_process(*shlex.split(blocks("sh")[0])[2:], "--yes").returncode == 0
    assert {".claude.json", ".claude/settings.json"} <= set(snapshot(home))
    entry = json.loads(blocks("json")[0])["mcpServers"]["postit"]
    arguments = [word.replace("/path/to/postit.py", str(SCRIPT)) for word in entry["args"]]
    assert len(spawn([sys.executable, *arguments]).tool_names()) == 23


def test_the_tour(home, tmp_path, spawn):
    def heard(name, **fields):
        [group] = json.loads((home / ".claude/settings.json").read_bytes())["hooks"][name]
        event = {"hook_event_name": name, "cwd": str(shop), "session_id": "one", **fields}
        done = run_handler(group["hooks"][0], event)
        return (json.loads(done.stdout).get("reason") or context_from(done)) + "\n"

    def running(line):
        return {"tool_name": "Bash", "tool_input": {"command": line.removeprefix("$ ")}}

    shop = repository(tmp_path / "shop", "git@example.com:acme/shop.git")
    put(shop, {"docs/adr/0007-queue.md": "# 7. Queue\n\nBackground jobs wait in RabbitMQ.\n"})
    run_process("install", "claude-code", "--full", "--yes")
    run_process("install", "claude-code", "--repo-notes", "auto", "--yes")
    server = spawn(command_in(home / ".claude.json"), cwd=shop)
    server.rpc("initialize", clientInfo={"name": "claude-code"})
    calls, brief, asking, pausing, failing = blocks("text")
    for call in calls.splitlines():
        tool, _, arguments = call.partition(" ")
        server.text(tool.removeprefix("postit_"), **json.loads(arguments))
    advice, _, rest = heard("SessionStart").partition("\n\n")
    assert (len(advice.splitlines()), rest) == (4, brief)
    question, _, pointer = asking.partition("\n")
    assert heard("UserPromptSubmit", prompt=question.removeprefix("> ")) == pointer
    command, _, reason = pausing.partition("\n")
    assert heard("PreToolUse", **running(command)) == reason
    command, error, quotation = failing.split("\n", 2)
    assert heard("PostToolUseFailure", **running(command), error=error) == quotation
    steps = re.findall(r"\$ postit (.*)\n([^$]*)", blocks("console")[0])
    assert steps and [(line, run_process(*shlex.split(line)).out) for line, _ in steps] == steps


def test_the_client_table():
    rows = {}
    for names, *cells in table("| Client |"):
        rows |= dict.fromkeys(re.findall(r"[\w-]+", names.partition("(")[0]), cells)
    assert rows.keys() == postit.CLIENTS.keys()
    for name, client in postit.CLIENTS.items():
        *occasions, allows, _ = rows[name]
        assert bool(allows) == bool(client.allowing or client.permissions)
        for kind, cell in zip(postit.HOOK_KINDS, occasions):
            events = client.hooks.events if client.hooks else ()
            assert set(re.findall(r"\w+", cell)) == {
                e for e in events if postit.OCCASIONS[e] == kind
            }


def test_the_recovery_script(server, root, tmp_path):
    put(root, {"n.md": "## A\ncafé\n## B\n".encode("utf-16")})
    expected = {server.value("read", name="n")["version"] + ".md": (root / "n.md").read_bytes()}
    for arguments in {"heading": "A"}, {}:
        version = server.value("append", name="n", content="x", **arguments)["version"]
        expected[f"{version}.md"] = (root / "n.md").read_bytes()
    server.value("delete", name="n")
    logs(root)[0].write_bytes(b'{"time":"2026-\n' + logs(root)[0].read_bytes())  # a torn line
    (tmp_path / "out").mkdir()
    comment = SCRIPT.read_text(encoding="utf-8").partition("each version to a file:\n#\n")[2]
    script = re.sub(r"(?m)^#   ", "", comment.partition("\n#\n")[0])
    subprocess.run([sys.executable, "-c", script, logs(root)[0]], cwd=tmp_path / "out")
    assert snapshot(tmp_path / "out") == expected


def test_the_vendoring_example(tmp_path):
    put(tmp_path, {"postit.py": SCRIPT.read_bytes(), "app.py": blocks("python")[0]})
    done = subprocess.run([sys.executable, "app.py"], cwd=tmp_path, capture_output=True, check=True)
    assert b"not_found No note 'deplyo'. Did you mean 'deploy'?" in done.stdout


def test_the_agent_loop(tmp_path):
    put(tmp_path, {"postit.py": SCRIPT.read_bytes(), "app.py": blocks("python")[1]})
    put(tmp_path, {"anthropic.py": ANTHROPIC, "notes/TOPIC.md": "- Never `echo`.\n"})
    put(tmp_path, {"notes/deploy.md": "Staging listens on port 6543.\n"})
    typed = b"Which port does staging listen on?\n\n"
    done = subprocess.run([sys.executable, "app.py"], input=typed, capture_output=True, check=True)
    for part in b"- Never `echo`.", b"notes that may help", b"Created pro", b"paused", b"Saved.":
        assert part in done.stdout
    assert (tmp_path / "notes/projects/shop/queue.md").read_bytes() == b"Jobs wait in RabbitMQ."


@pytest.mark.skipif(not shutil.which("systemd-analyze"), reason="needs systemd")
def test_the_service_unit(tmp_path):
    put(tmp_path, {"postit.service": blocks("ini")[0].replace("/usr/bin/python3", sys.executable)})
    done = subprocess.run(
        ["systemd-analyze", "verify", tmp_path / "postit.service"], capture_output=True
    )
    assert done.returncode == 0 and b"postit.service" not in done.stderr


def test_the_tool_table():
    rows = dict(table("| Tool | Arguments"))
    assert list(rows) == list(postit.TOOLS)
    for name, tool in postit.TOOLS.items():
        marked = (f"**{one}**" if one in tool.required else one for one in tool.arguments)
        assert rows[name] == ", ".join(marked)


def test_the_help_has_every_flag_and_command():
    shown = run("--help").out
    flags = [f"--{usage}" for usage in postit.STORE_FLAGS | postit.HTTP_FLAGS]
    assert set(flags) <= set(re.findall(r"(?m)^  (--\S+(?: [A-Z]+)?)", shown))
    assert set(postit.COMMANDS) <= set(re.findall(r"(?m)^  (\w+)", shown))


def test_the_readme_is_short():
    assert len(README.split()) < 4200


def test_the_error_codes():
    raised = re.findall(r'PostitError\(\s*"(\w+)"', SCRIPT.read_text(encoding="utf-8"))
    listed = re.findall(r"`(\w+)`", README.partition("The codes are")[2].partition("\n\n")[0])
    assert set(raised) == set(listed)
