"""Where Copilot CLI, VS Code, Qwen Code, OpenCode and Devin differ from the rest."""

import re

import pytest

from tests.support.agent import NOTES, RULE, START
from tests.support.clients import (
    COPILOT_HOOKS,
    DEVIN,
    command_in,
    configs,
    handlers,
    install,
    install_report,
    load,
    run_handler,
    wiring,
)
from tests.support.files import put, snapshot
from tests.support.marks import posix_only
from tests.support.pages import instructions_of
from tests.support.processes import run_process
from tests.support.replies import context_from

pytestmark = pytest.mark.slow


@pytest.mark.parametrize(
    "client, files, to_know",
    [
        ("copilot", [".copilot/mcp-config.json", COPILOT_HOOKS], "memory"),
        ("vscode", [".copilot/mcp-config.json", COPILOT_HOOKS], "Copilot"),
        ("qwen", [".qwen/settings.json"], "enableManagedAutoMemory"),
        ("opencode", [".config/opencode/opencode.json"], "offline"),
        ("devin", [f"{DEVIN}/mcp_config.json", f"{DEVIN}/config.json"], ""),
    ],
)
def test_a_full_install_starts_and_uninstall_gives_the_bytes_back(
    client, files, to_know, home, root
):
    theirs = b'{\r\n\t"version": 1,\r\n\t"permissions": {"allow": ["Read"]}\r\n}'
    put(home, dict.fromkeys(files, theirs))
    assert to_know in install(client, "--full", "--root", root)
    assert all(b"postit" in (home / file).read_bytes() for file in files)
    before = snapshot(home)
    install(client, "--full")
    assert snapshot(home) == before
    found = wiring("--root", root)[client, "user"]
    assert (found["entry"], found["hooks"], found["fix"]) == ("starts", "hook, recall-hook", "")
    run_process("uninstall", client, "--yes")
    left = configs(home)
    assert [left[file] for file in files] == [theirs] * len(files)
    assert not [name for name, data in left.items() if b"postit" in data]


@posix_only("a POSIX shell")
@pytest.mark.parametrize("client", ["copilot", "qwen"])
def test_the_entry_and_the_hook_serve_one_awkward_root(client, home, tmp_path, spawn):
    def as_the_client_expands(word):
        """Both expand a variable that is set. Only Copilot CLI knows of defaults."""
        word = re.sub(r"\$\{HOME\}|\$HOME", "/elsewhere", word)
        return re.sub(r"\$\{\w+:-(.*?)\}", r"\1", word) if client == "copilot" else word

    root = tmp_path / """it's "my" $HOME ${HOME} notes"""
    put(root, NOTES)
    install(client, "--hook", "--root", root)
    files = [".copilot/mcp-config.json", COPILOT_HOOKS]
    entry_file, hooks_file = files if client == "copilot" else [".qwen/settings.json"] * 2
    entry = load(home / entry_file)["mcpServers"]["postit"]
    server = spawn([entry["command"], *map(as_the_client_expands, entry["args"])])
    assert RULE in server.text("brief")
    [handler] = handlers(home / hooks_file)
    assert "$HOME" not in handler["command"] and "${HOME}" not in handler["command"]
    assert RULE in context_from(run_handler(handler, START))


def test_uninstalling_copilot_from_a_project_spares_claude_code_or_says_so(root, shop):
    for client in "claude-code", "copilot":
        install(client, "--full", "--scope", "project", "--root", root, cwd=shop)
    done = run_process("uninstall", "copilot", "--scope", "project", "--yes", cwd=shop)
    is_kept = b"postit" in configs(shop).get(".mcp.json", b"")
    assert is_kept or re.search("(?i)claude.code", done.out)


def test_codex_has_the_rules_before_its_hooks_are_trusted(home, root, spawn):
    put(root, {"TOPIC.md": RULE})
    install("codex", "--full", "--root", root)
    assert RULE in instructions_of(spawn(command_in(home / ".codex/config.toml", "mcp_servers")))


def test_antigravity_gets_an_entry_and_no_hooks(home):
    assert len(install_report("antigravity", "--full")["not_possible_in_this_client"]) == 3
    assert list(configs(home)) == [".gemini/config/mcp_config.json"]
