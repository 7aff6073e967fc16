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

# In place of the package, which the tests do without: a model that saves a note, then answers.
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
        return Block(content=[call if isinstance(said, str) else answer])
"""


def test_the_first_command_and_the_config_to_paste(home, spawn):
    assert run_process(*shlex.split(blocks("sh")[0])[2:], "--yes").returncode == 0
    assert {".claude.json", ".claude/settings.json"} <= set(snapshot(home))
    entry = json.loads(blocks("json")[1])["mcpServers"]["postit"]
    arguments = [word.replace("/path/to/postit.py", str(SCRIPT)) for word in entry["args"]]
    assert len(spawn([sys.executable, *arguments]).tool_names()) == 23
    assert arguments[:4] == postit.LAUNCHER


def test_the_tour(home, tmp_path, spawn):
    def heard(name, **fields):
        [group] = json.loads((home / ".claude/settings.json").read_bytes())["hooks"][name]
        event = {"hook_event_name": name, "cwd": str(shop), "session_id": "one", **fields}
        return context_from(run_handler(group["hooks"][0], event)) + "\n"

    shop = repository(tmp_path / "shop", "git@example.com:acme/shop.git")
    put(shop, {"docs/adr/0007-queue.md": "# 7. Queue\n\nBackground jobs wait in RabbitMQ.\n"})
    run_process("install", "claude-code", "--full", "--yes")
    run_process("install", "claude-code", "--repo-notes", "auto", "--yes")
    server = spawn(command_in(home / ".claude.json"), cwd=shop)
    server.rpc("initialize", clientInfo={"name": "claude-code"})
    calls, brief, asking, failing = blocks("text")[:4]
    for call in calls.splitlines():
        tool, _, arguments = call.partition(" ")
        server.text(tool.removeprefix("postit_"), **json.loads(arguments))
    advice, _, rest = heard("SessionStart").partition("\n\n")
    assert (len(advice.splitlines()), rest) == (3, brief)
    question, _, pointer = asking.partition("\n")
    assert heard("UserPromptSubmit", prompt=question.removeprefix("> ")) == pointer
    command, error, quotation = failing.split("\n", 2)
    ran = {"tool_name": "Bash", "tool_input": {"command": command.removeprefix("$ ")}}
    assert heard("PostToolUseFailure", **ran, error=error) == quotation
    steps = re.findall(r"\$ postit (.*)\n([^$]*)", blocks("console")[0])
    assert steps and [(line, run_process(*shlex.split(line)).out) for line, _ in steps] == steps


def test_the_client_table():
    rows = {name: row[1:] for row in table("| Client |") for name in re.findall(r"[\w-]+", row[0])}
    assert rows.keys() == postit.CLIENTS.keys()
    for name, client in postit.CLIENTS.items():
        can = [client.hooks, client.hooks, client.allowing or client.grant]
        assert list(map(bool, rows[name][:3])) == list(map(bool, can))
        occasions = {one for one, row in postit.OCCASIONS.items() if row.event_in(name)}
        assert set(re.findall(r"\w+", " ".join(rows[name][:2]))) == occasions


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
    put(tmp_path, {"anthropic.py": ANTHROPIC, "notes/TOPIC.md": "- Indent with tabs.\n"})
    put(tmp_path, {"notes/deploy.md": "Staging listens on port 6543.\n"})
    typed = b"Which port does staging listen on?\n\n"
    done = subprocess.run([sys.executable, "app.py"], input=typed, capture_output=True, check=True)
    for part in b"- Indent with tabs.", b"notes that may help", b"Created projects/", b"Saved.":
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
    rows = {row[0]: row[1:3] for row in table("| Tool | Arguments")}
    assert list(rows) == list(postit.TOOLS)
    for name, (arguments, effect) in rows.items():
        tool = postit.TOOLS[name]
        assert arguments == ", ".join(
            f"**{a}**" if a in tool.required else a for a in tool.arguments
        )
        assert [effect == "reads", effect == "changes"] == [
            tool.traits[t] for t in ("read_only", "destructive")
        ]


def test_the_help_has_every_flag_and_command():
    shown = run("--help").out
    flags = [f"--{name} {flag.value}".strip() for name, flag in postit.FLAGS.items()]
    assert set(flags) <= set(re.findall(r"(?m)^  (--\S+(?: [A-Z]+)?)", shown))
    assert set(postit.COMMANDS) <= set(re.findall(r"(?m)^  (\w+)", shown))


def test_the_readme_is_short():
    assert len(README.split()) <= 4200


def test_the_error_codes():
    raised = re.findall(r'PostitError\(\s*"(\w+)"', SCRIPT.read_text(encoding="utf-8"))
    listed = re.findall(r"`(\w+)`", README.partition("The codes are")[2].partition("\n\n")[0])
    assert set(raised) == set(listed)
