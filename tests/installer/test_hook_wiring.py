"""The hooks that `install` writes run, in any shell, and spare a person's own."""

import json
import re

import pytest

from tests.support.agent import QUESTION, START, prompt
from tests.support.clients import (
    AS_ON_WINDOWS,
    COPILOT_HOOKS,
    HOOKS,
    configs,
    handlers,
    handlers_of,
    install,
    load,
    run_handler,
)
from tests.support.files import put, repository, snapshot
from tests.support.marks import posix_only
from tests.support.processes import run_process
from tests.support.replies import context_from

pytestmark = pytest.mark.slow


@posix_only("a POSIX shell")
@pytest.mark.parametrize("client", HOOKS)
def test_both_hooks_work_from_an_awkward_path(client, home, tmp_path):
    root = tmp_path / """it's "my" $HOME ${HOME} `id` notes"""
    app = repository(tmp_path / "app")
    assert run_process("install", client, "--full", "--yes", "--root", root).returncode == 0
    [start] = handlers_of(home, client)
    [recall] = handlers(home / HOOKS[client][0], HOOKS[client][2])
    event = {"hook_event_name": HOOKS[client][1], "cwd": str(app)}
    assert "projects/app" in context_from(run_handler(start, event))
    put(root, {"projects/app/deploy.md": "Staging listens on port 6543."})
    event.update(hook_event_name=HOOKS[client][2], prompt="Which port is staging on?")
    assert "6543" in context_from(run_handler(recall, event))


@pytest.mark.parametrize("client", HOOKS)
def test_a_second_run_changes_nothing_and_uninstall_gives_the_bytes_back(client, home):
    file, start, _ = HOOKS[client]
    theirs = {"command": "date"}
    config = {"version": 1, "permissions": {"allow": ["Bash(ls)"], "deny": []}}
    config["hooks"] = {start: [theirs if client in ("cursor", "vscode") else {"hooks": [theirs]}]}
    put(home, {file: b"\xef\xbb\xbf" + json.dumps(config).encode() + b"\r\n"})
    original = (home / file).read_bytes()
    for options in ["--hook"], ["--full"]:
        run_process("install", client, "--yes", "--root", home / "it's $HOME", *options)
    assert handlers_of(home, client)[0] == theirs and len(handlers_of(home, client)) == 2
    before = snapshot(home)
    for options in ["--full"], [], ["--full", "--root", home / "it's $HOME"]:
        assert "Nothing to change" in run_process("install", client, "--yes", *options).out
    assert snapshot(home) == before
    run_process("uninstall", client, "--yes")
    assert (home / file).read_bytes() == original
    assert not [name for name, data in configs(home).items() if b"postit" in data]


def test_uninstall_keeps_later_changes_and_removes_a_hook_file_of_its_own(home):
    run_process("install", "claude-code", "--full", "--yes")
    run_process("install", "cursor", "--full", "--yes")
    settings = home / ".claude/settings.json"
    settings.write_text(json.dumps({**json.loads(settings.read_bytes()), "model": "x"}))
    for client in "claude-code", "cursor":
        run_process("uninstall", client, "--yes")
    assert json.loads(settings.read_bytes()) == {"model": "x"}
    assert not (home / ".cursor/hooks.json").exists()


def test_a_broken_hook_file_stops_all_and_gives_the_text_to_paste(home):
    put(home, {".codex/hooks.json": '{"hooks": {"SessionStart": 5}}'})
    before = snapshot(home)
    done = run_process("install", "codex", "--full", "--yes")
    assert done.returncode == 1 and "UserPromptSubmit" in done.err and snapshot(home) == before
    assert "Nothing was changed" in done.err and "[mcp_servers.postit]" in done.err


def test_the_start_hook_shows_the_brief(home, root):
    theirs = {"hooks": {"SessionStart": [{"hooks": [{"type": "command", "command": "date"}]}]}}
    settings = home / ".claude/settings.json"
    put(home, {".claude/settings.json": json.dumps(theirs, indent=2)})
    put(root, {"TOPIC.md": "Prefers tabs."})
    run_process("install", "claude-code", "--hook", "--yes")
    run_process("install", "claude-code", "--yes", "--root", root)
    kept, ours = json.loads(settings.read_bytes())["hooks"]["SessionStart"]
    assert [kept] == theirs["hooks"]["SessionStart"]
    assert "Prefers tabs." in context_from(run_handler(ours["hooks"][0], START))
    run_process("uninstall", "claude-code", "--yes")
    assert settings.read_text() == json.dumps(theirs, indent=2)


@pytest.mark.parametrize(
    "command",
    [
        "date && python3 postit.py brief",
        "POSTIT_ROOT=/other postit brief",
        *(
            f"/bin/python3 /postit.py brief {rest}"
            for rest in ("| head", "--root /n work", "--dir work")
        ),
    ],
)
def test_a_hook_that_a_person_wrote_is_left_alone(home, command):
    theirs = json.dumps({"hooks": {"SessionStart": [{"hooks": [{"command": command}]}]}})
    put(home, {".claude/settings.json": theirs})
    for verb in "install", "uninstall":
        assert run_process(verb, "claude-code", "--yes").returncode == 0
        assert load(home / ".claude/settings.json")["hooks"] == json.loads(theirs)["hooks"]
    assert (home / ".claude/settings.json").read_text() == theirs


@posix_only("a POSIX shell")
@pytest.mark.parametrize(
    "settings",
    [{"env": {"POSTIT_ROOT": "${UNSET:-~/my notes}"}}, {"args": ["--root", "${HOME}/my notes"]}],
)
def test_the_hook_reads_the_root_that_the_server_does(home, settings):
    config = {"mcpServers": {"postit": {"command": "postit", **settings}}}
    put(home, {".claude.json": json.dumps(config), "my notes/TOPIC.md": "Prefers tabs."})
    for _ in range(2):
        run_process("install", "claude-code", "--hook", "--yes")
    [group] = json.loads((home / ".claude/settings.json").read_bytes())["hooks"]["SessionStart"]
    assert "Prefers tabs." in context_from(run_handler(group["hooks"][0], START))


PROJECT_HOOKS = {
    "claude-code": ".claude/settings.json",
    "codex": ".codex/hooks.json",
    "gemini": ".gemini/settings.json",
    "qwen": ".qwen/settings.json",
    "copilot": ".github/hooks/postit.json",
}


def test_each_option_wires_its_second_event_and_only_a_shell_starts_the_failure_hook(home):
    for client, file, subagent, failed, shell in (
        ("claude-code", ".claude/settings.json", ["SubagentStart"], "PostToolUseFailure", "Bash"),
        ("codex", ".codex/hooks.json", ["SubagentStart"], "PostToolUse", "Bash"),
        ("copilot", COPILOT_HOOKS, ["SubagentStart"], "PostToolUse", "bash"),
        ("gemini", ".gemini/settings.json", [], "AfterTool", "run_shell_command"),
        ("qwen", ".qwen/settings.json", [], "PostToolUseFailure", "run_shell_command"),
    ):
        install(client, "--hook")
        before = "BeforeTool" if client == "gemini" else "PreToolUse"
        assert list(load(home / file)["hooks"]) == ["SessionStart", *subagent, before]
        install(client, "--recall-hook")
        [item] = load(home / file)["hooks"][failed]
        assert re.fullmatch(item["matcher"], shell) and not re.search(item["matcher"], "read_file")


@posix_only("a POSIX shell")
def test_a_prompt_goes_through_when_the_python_of_geminis_hook_is_gone(home):
    install("gemini", "--full")
    file = home / ".gemini/settings.json"
    python = load(file)["mcpServers"]["postit"]["command"]
    [handler] = handlers(file, "BeforeAgent")
    dead = {"command": handler["command"].replace(python, str(home / "gone/python3"), 1)}
    done = run_handler(dead, prompt(QUESTION, hook_event_name="BeforeAgent"))
    assert (done.returncode, done.stdout) == (1, b"")


@posix_only("a POSIX shell")
@pytest.mark.parametrize("client", PROJECT_HOOKS)
def test_a_projects_hook_from_windows_blocks_no_prompt_in_sh(client, shop, tmp_path):
    root = tmp_path / """it's "my" $HOME (notes) & ‘more’"""
    flags = ["--full", "--scope", "project", "--root", root]
    assert "machine" in install(client, *flags, cwd=shop, prelude=AS_ON_WINDOWS)
    file = shop / PROJECT_HOOKS[client]
    [handler] = handlers(file)
    assert "args" not in handler  # which Copilot CLI drops, leaving a bare Python
    done = run_handler(handler, START)
    assert done.returncode != 2 and done.stdout == b""
    install(client, *flags, cwd=shop)
    [handler] = handlers(file)
    assert handler.keys() == {"type", "command"}
    assert context_from(run_handler(handler, START))
