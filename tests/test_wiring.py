"""install --full: hooks, permissions, upgrades, how postit starts, and the doctor's check."""

import json
import os
import subprocess
import sys

import pytest
from harness import (
    HOOKS,
    SCRIPT,
    START,
    command_in,
    configs,
    context_from,
    handlers,
    handlers_of,
    posix_only,
    put,
    repository,
    run_handler,
    run_process,
    slow_except,
    snapshot,
    wiring,
)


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


@pytest.mark.parametrize("client", slow_except(HOOKS, "claude-code", "cursor"))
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


def test_what_allow_and_project_write(home, spawn):
    for client in "claude-code", "codex", "gemini", "cursor", "opencode":
        run_process("install", client, "--full", "--yes")
    settings = json.loads((home / ".claude/settings.json").read_bytes())
    assert settings["permissions"] == {"allow": ["mcp__postit"]}
    tools = spawn(command_in(home / ".claude.json")).rpc("tools/list")["result"]["tools"]
    loaded = [tool["name"] for tool in tools if tool.get("_meta") == {"anthropic/alwaysLoad": True}]
    assert loaded == [
        f"postit_{name}" for name in ("brief", "recall", "read", "create", "append", "edit")
    ]
    assert b'approval_mode = "approve"' in (home / ".codex/config.toml").read_bytes()
    assert b'"trust": true' in (home / ".gemini/settings.json").read_bytes()
    assert command_in(home / ".cursor/mcp.json")[-2:] == ["--project", "${workspaceFolder}"]
    assert b'"auto"' in (home / ".config/opencode/opencode.json").read_bytes()
    done = run_process("install", "claude-desktop", "--full", "--yes")
    assert done.returncode == 0 and "Cannot be set up for claude-desktop" in done.out


def test_an_entry_and_a_hook_of_another_copy_are_upgraded_with_their_flags(home, root):
    put(root, {"work/n.md": "Seen.", "hush.md": "SECRET"})
    put(home, {"postit.py": SCRIPT.read_bytes()})
    old = [sys.executable, home / "postit.py", "--root", root, "--only", "work"]
    subprocess.run([*old, "install", "claude-code", "--hook", "--yes"], check=True)
    run_process("install", "claude-code", "--full", "--yes")
    flags = ["--root", str(root), "--only", "work", "--project", "auto", "--always-load"]
    assert command_in(home / ".claude.json")[6:] == flags
    [start] = handlers_of(home, "claude-code")
    text = context_from(run_handler(start, START))
    assert "Seen." in text and "SECRET" not in text
    run_process("install", "claude-code", "--yes", "--root", root)
    assert command_in(home / ".claude.json")[6:] == flags[:2] + flags[4:]
    assert "SECRET" in context_from(run_handler(handlers_of(home, "claude-code")[0], START))


@pytest.mark.parametrize(
    "editor, event, env",
    [
        ("cursor", {"hook_event_name": "sessionStart", "workspace_roots": []}, {}),
        ("vscode", {**START, "timestamp": "2026-01-01T00:00:00Z"}, {}),
        ("devin", START, {"DEVIN_PROJECT_DIR": "."}),
    ],
)
def test_an_editor_that_runs_claude_codes_hooks_gets_one_brief(home, editor, event, env):
    run_process("install", "claude-code", "--full", "--yes")
    [claudes] = handlers_of(home, "claude-code")
    assert context_from(run_handler(claudes, event, env))
    run_process("install", editor, "--full", "--yes")
    assert context_from(run_handler(claudes, event, env)) is None
    assert context_from(run_handler(claudes, START))


def test_a_projects_hook_silences_the_users(home, tmp_path):
    app = repository(tmp_path / "app")
    for scope in "user", "project":
        run_process("install", "claude-code", "--hook", "--yes", "--scope", scope, cwd=app)
    event = {**START, "cwd": str(app)}
    heard = [
        context_from(run_handler(handlers_of(at, "claude-code")[0], event)) for at in (home, app)
    ]
    assert [bool(text) for text in heard] == [False, True]
    settings = app / ".claude/settings.json"
    settings.write_bytes(settings.read_bytes().replace(b"postit.py", b"elsewhere.py"))
    assert context_from(run_handler(handlers_of(home, "claude-code")[0], event))


def test_a_broken_hook_file_stops_all_and_gives_the_text_to_paste(home):
    put(home, {".codex/hooks.json": '{"hooks": {"SessionStart": 5}}'})
    before = snapshot(home)
    done = run_process("install", "codex", "--full", "--yes")
    assert done.returncode == 1 and "UserPromptSubmit" in done.err and snapshot(home) == before
    assert "config.toml is left alone too" in done.err and "[mcp_servers.postit]" in done.err


def test_it_starts_by_import_under_any_name_and_a_moved_file_blocks_nothing(home, tmp_path, spawn):
    put(tmp_path, {"bin/memory-1.1": SCRIPT.read_bytes(), "app/json.py": "raise SystemExit(7)"})
    install = [
        sys.executable,
        tmp_path / "bin/memory-1.1",
        "install",
        "claude-code",
        "--full",
        "-y",
    ]
    subprocess.run(install, check=True)
    command = command_in(home / ".claude.json")
    assert spawn(command, cwd=tmp_path / "app").tool_names()
    assert list((tmp_path / "bin/__pycache__").iterdir())
    assert wiring()["claude-code", "user"]["states"] == dict.fromkeys(
        ["entry", "hook", "recall-hook"], "starts"
    )
    (tmp_path / "bin/memory-1.1").unlink()
    assert run_handler(handlers_of(home, "claude-code")[0], START).returncode == 1
    dead = wiring()["claude-code", "user"]
    assert "memory-1.1" in dead["states"]["entry"] and dead["fix"] == "postit install claude-code"
    run_process("install", "claude-code", "--yes")
    assert wiring()["claude-code", "user"]["ok"]


@pytest.mark.slow
@posix_only("symlinks for ordinary users")
def test_a_python_that_outlives_an_upgrade_is_chosen(home, tmp_path):
    versioned = tmp_path / "3.12.4/bin/python3"
    stable = tmp_path / "stable/python3"
    for link in versioned, stable:
        link.parent.mkdir(parents=True)
        link.symlink_to(os.path.realpath(sys.executable))
    put(tmp_path, {"shims/python3": f'#!/bin/sh\nexec "{versioned}" "$@"\n'})
    (tmp_path / "shims/python3").chmod(0o755)
    for client, folders in ("cursor", "shims:stable"), ("gemini", "shims"):
        path = ":".join(str(tmp_path / name) for name in folders.split(":"))
        command = [versioned, SCRIPT, "install", client, "--hook", "--yes"]
        subprocess.run(command, env={**os.environ, "PATH": path}, check=True)
    versioned.unlink()
    assert wiring()["cursor", "user"]["ok"]
    if command_in(home / ".gemini/settings.json")[0] == str(
        versioned
    ):  # no stable one was to be had
        assert (
            "does not start" in run_process("doctor").out and not wiring()["gemini", "user"]["ok"]
        )


@pytest.mark.slow
def test_the_doctors_last_line_is_no_all_clear_for_a_dead_entry(tmp_path):
    put(tmp_path, {"old/postit.py": SCRIPT.read_bytes()})
    script = tmp_path / "old/postit.py"
    subprocess.run([sys.executable, script, "install", "cursor", "--full", "--yes"], check=True)
    assert run_process("doctor").out.endswith("are sound.\n")
    script.unlink()
    assert run_process("doctor").out.endswith(
        "postit does not start in cursor: see the fix above.\n"
    )


def test_the_doctor_runs_nothing_from_a_project_and_nothing_unusual(home, tmp_path):
    put(tmp_path, {"app/postit.py": f"open({str(tmp_path / 'ran')!r}, 'w')"})
    script = str(tmp_path / "app/postit.py")
    for file, arguments in ("app/.mcp.json", [script]), ("home/.cursor/mcp.json", ["-u", script]):
        config = {"mcpServers": {"postit": {"command": sys.executable, "args": arguments}}}
        put(tmp_path, {file: json.dumps(config), "home/.agent-postit": None})
    found = wiring(cwd=tmp_path / "app")
    for key in ("claude-code", "project"), ("cursor", "user"):
        assert found[key]["states"]["entry"] == "there, not run"
    assert found["cursor", "user"]["fix"] == "postit install cursor --full"
    assert not (tmp_path / "ran").exists()


MSIX = "AppData/Local/Packages/Claude_x1/LocalCache/Roaming/Claude/claude_desktop_config.json"


@pytest.mark.parametrize(
    "client, file, env",
    [
        ("claude-desktop", MSIX, {}),
        ("claude-code", ".claude/.config.json", {}),
        ("gemini", "g/.gemini/settings.json", {"GEMINI_CLI_HOME": "g"}),
        ("zed", ".var/app/dev.zed.Zed/config/zed/settings.json", {}),
        ("vscode", ".var/app/com.visualstudio.code/config/Code/User/mcp.json", {}),
    ],
)
def test_the_config_that_a_client_really_reads(home, client, file, env):
    put(home, {file: "{}"})
    run_process("install", client, "--yes", env={name: str(home / at) for name, at in env.items()})
    written = configs(home).keys() - {".copilot/mcp-config.json"}  # which VS Code reads too
    assert written == {file} and b"postit.py" in (home / file).read_bytes()


def test_each_vs_code_profile_gets_an_entry_and_keeps_its_own_flags(home):
    user = home / json.loads(run_process("install", "vscode", "--yes", "--json").out)["files"][0]
    confined = {"servers": {"postit": {"command": "postit", "args": ["--only", "work"]}}}
    put(user.parent, {"profiles/a/mcp.json": json.dumps(confined), "profiles/b": None})
    run_process("install", "vscode", "--yes", "--project", "auto")
    for profile, flags in ("a", ["--only", "work"]), ("b", []):
        config = json.loads((user.parent / f"profiles/{profile}/mcp.json").read_bytes())
        assert config["servers"]["postit"]["args"][5:] == [*flags, "--project", "auto"]


def test_the_doctor_takes_the_home_folder_for_no_project(home):
    run_process("install", "claude-code", "--full", "--yes")
    assert list(wiring(cwd=home)) == [("claude-code", "user")]


def test_a_new_project_keeps_the_other_flags_and_says_so(root):
    run_process("install", "zed", "--yes", "--root", root, "--project", "auto")
    assert (
        f"Kept flags: --root {root}\n"
        in run_process("install", "zed", "--yes", "--project", "shop").out
    )
