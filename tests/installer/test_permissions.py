"""What --allow writes for each client."""

import fnmatch
import json
import re

from tests.support.clients import (
    COPILOT_HOOKS,
    DEVIN,
    PLUGIN,
    command_in,
    install,
    load,
    run_handler,
)
from tests.support.marks import WINDOWS, posix_only
from tests.support.processes import run_process


def test_allow_covers_postits_tools_and_no_others(home, server):
    for client in "copilot", "qwen", "opencode", "devin":
        install(client, "--allow")
    [(event, [grant])] = load(home / COPILOT_HOOKS)["hooks"].items()
    assert event == "permissionRequest"
    tools = ["postit/postit_create", "postit-other/run", "other/postit_create", "bash"]
    assert [tool for tool in tools if re.fullmatch(grant["matcher"], tool)] == tools[:1]
    if not WINDOWS:
        assert json.loads(run_handler(grant, {}).stdout) == {"behavior": "allow"}
    qwen = load(home / ".qwen/settings.json")
    assert list(qwen) == ["mcpServers"]
    assert qwen["mcpServers"]["postit"]["trust"] and qwen["mcpServers"]["postit"]["alwaysLoadTools"]
    allowed = load(home / ".config/opencode/opencode.json")["permission"]
    assert allowed.keys() >= {f"postit_{name}" for name in server.tool_names()}
    assert all(re.fullmatch(r"postit_\w+", name) for name in allowed)
    assert not (home / PLUGIN).exists()
    assert load(home / DEVIN / "config.json") == {"permissions": {"allow": ["mcp__postit__*"]}}


def test_what_allow_and_project_write(home, spawn):
    for client in "claude-code", "codex", "gemini", "cursor", "opencode":
        run_process("install", client, "--full", "--yes")
    settings = json.loads((home / ".claude/settings.json").read_bytes())
    assert settings["permissions"]["allow"] == ["mcp__postit"]
    tools = spawn(command_in(home / ".claude.json")).rpc("tools/list")["result"]["tools"]
    loaded = [tool["name"] for tool in tools if tool.get("_meta") == {"anthropic/alwaysLoad": True}]
    main_tools = "brief", "recall", "read", "create", "append", "edit", "delete"
    assert loaded == [f"postit_{name}" for name in main_tools]
    assert b'approval_mode = "approve"' in (home / ".codex/config.toml").read_bytes()
    assert b'"trust": true' in (home / ".gemini/settings.json").read_bytes()
    assert command_in(home / ".cursor/mcp.json")[-2:] == ["--project", "${workspaceFolder}"]
    assert b'"auto"' in (home / ".config/opencode/opencode.json").read_bytes()
    done = run_process("install", "claude-desktop", "--full", "--yes")
    assert done.returncode == 0 and "Not possible in this client" in done.out


@posix_only("a command that is printed for a POSIX shell")
def test_claude_code_asks_before_the_command_that_adds_a_rule(home, root, serve):
    install("claude-code")
    [asked] = load(home / ".claude/settings.json")["permissions"]["ask"]
    refusal = serve("--project", "shop").refusal("append", name="/TOPIC", content="- Be brief.")
    for command in refusal.partition("offer: ")[2], "postit rules --shared --add 'Be brief.'":
        assert fnmatch.fnmatch(f"Bash({command})", asked)
    assert not fnmatch.fnmatch("Bash(postit rules)", asked)
    run_process("uninstall", "claude-code", "--yes")
    assert not (home / ".claude/settings.json").exists()
