"""Installs postit for a client, and reads and runs what that wrote."""

import json
import os
import subprocess

import pytest

from tests.support.files import snapshot
from tests.support.marks import WINDOWS
from tests.support.processes import PATIENCE, run_process

DEVIN = "AppData/Roaming/devin" if WINDOWS else ".config/devin"
COPILOT_HOOKS = ".copilot/hooks/postit.json"
PLUGIN = ".config/opencode/plugins/postit.js"
AS_ON_WINDOWS = "postit.WINDOWS = True"  # a prelude
# For each client: its hook file, and its names for the start and for a prompt.
HOOKS = {
    "claude-code": (".claude/settings.json", "SessionStart", "UserPromptSubmit"),
    "codex": (".codex/hooks.json", "SessionStart", "UserPromptSubmit"),
    "gemini": (".gemini/settings.json", "SessionStart", "BeforeAgent"),
    "cursor": (".cursor/hooks.json", "sessionStart", "beforeSubmitPrompt"),
    "vscode": (".copilot/hooks/postit.json", "SessionStart", "UserPromptSubmit"),
    "devin": (f"{DEVIN}/config.json", "SessionStart", "UserPromptSubmit"),
}


def install(client, *flags, **options):
    """Run the installer, which must succeed, in a real process. Returns its output."""
    done = run_process("install", client, "--yes", *flags, **options)
    assert done.returncode == 0, done.err
    return done.out


def wiring(*flags, cwd=None):
    """What the doctor says of each client, by client and scope."""
    done = run_process("doctor", "--json", *flags, cwd=cwd)
    assert done.returncode == 0
    return {(one["client"], one["scope"]): one for one in json.loads(done.out)["clients"]}


def install_report(client, *flags, **options):
    return json.loads(install(client, "--json", *flags, **options))


def load(file):
    return json.loads(file.read_bytes())


def configs(folder):
    """The files in a folder, without the backups."""
    return {name: data for name, data in snapshot(folder).items() if data and ".bak" not in name}


def command_in(file, key="mcpServers"):
    """The words of postit's entry in a config, whose servers are under `key`."""
    text = file.read_text(encoding="utf-8")
    if file.suffix == ".toml":
        lines = text.partition(f"[{key}.postit]\n")[2].splitlines()[:2]
        entry = {
            name: json.loads(value) for name, value in (line.split(" = ", 1) for line in lines)
        }
    else:
        entry = json.loads(text)[key]["postit"]
    return entry["command"] if key == "mcp" else [entry["command"], *entry["args"]]


def handlers(file, event="SessionStart"):
    return [handler for item in load(file)["hooks"][event] for handler in item.get("hooks", [item])]


def handlers_of(folder, client):
    """A client's handlers for the start, in a home or a project."""
    file, start, _ = HOOKS[client]
    return handlers(folder / file, start)


def run_handler(handler, event, env=None):
    """Run an installed hook as its client would."""
    if handler.get("shell") == "powershell":
        pytest.skip("Wine lacks PowerShell")
    command = [handler["command"], *handler["args"]] if "args" in handler else handler["command"]
    return subprocess.run(
        command,
        shell=isinstance(command, str),
        input=json.dumps(event).encode(),
        capture_output=True,
        env={**os.environ, **(env or {})},
        timeout=PATIENCE,
    )
