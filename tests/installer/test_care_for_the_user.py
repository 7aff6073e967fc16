"""`install`, `uninstall` and `doctor` keep the user's choices, and say what they cannot do."""

import json
import subprocess
import sys

import pytest

import postit
from tests.support.agent import RULE, START, Agent
from tests.support.clients import (
    AS_ON_WINDOWS,
    COPILOT_HOOKS,
    DEVIN,
    command_in,
    handlers,
    install,
    load,
    run_handler,
    wiring,
)
from tests.support.files import SCRIPT, put, snapshot
from tests.support.in_process import run
from tests.support.marks import posix_only
from tests.support.processes import PATIENCE, run_process
from tests.support.replies import context_from

OPENCODE = ".config/opencode/opencode.json"


def run_copy(file, *words):
    command = [sys.executable, "-B", file, *words]
    return subprocess.run(command, capture_output=True, text=True, timeout=PATIENCE)


@pytest.mark.parametrize("permission", [{"postit_postit_delete": "deny"}, "ask"])
def test_what_the_user_denies_in_opencode_stays_denied(home, permission):
    put(home, {OPENCODE: json.dumps({"permission": permission})})
    install("opencode", "--allow")
    installed = load(home / OPENCODE)
    assert installed["mcp"]["postit"]["codemode"] is False
    assert installed["permission"] == "ask" or permission.items() < installed["permission"].items()
    run_process("uninstall", "opencode", "--yes")
    assert load(home / OPENCODE) == {"permission": permission}


@pytest.mark.parametrize(
    "permission, allowed",
    [({"*_delete": "deny"}, ["read"]), ({"*": "deny"}, []), ({"*": "ask"}, ["read", "delete"])],
)
def test_no_allowance_overrides_a_denial_by_a_pattern(home, permission, allowed):
    put(home, {OPENCODE: json.dumps({"permission": permission})})
    install("opencode", "--allow")
    keys = load(home / OPENCODE)["permission"]
    assert [tool for tool in ("read", "delete") if f"postit_postit_{tool}" in keys] == allowed


@posix_only("a shell like Git Bash")
def test_devins_hook_from_windows_runs_in_sh_and_can_block_no_prompt(home, root):
    put(root, {"TOPIC.md": RULE})
    install("devin", "--hook", "--root", root, prelude=AS_ON_WINDOWS)
    [handler] = handlers(home / "AppData/Roaming/devin/config.json")
    assert RULE in context_from(run_handler(handler, START))
    dead = {"command": f"/gone{handler['command']}"}
    assert run_handler(dead, START).returncode == 1 and not (home / DEVIN).exists()


def test_a_projects_hook_for_cursor_on_windows_passes_its_input_on(shop):
    install("cursor", "--hook", "--scope", "project", cwd=shop, prelude=AS_ON_WINDOWS)
    [handler] = handlers(shop / ".cursor/hooks.json", "sessionStart")
    assert handler["command"].startswith("Set-Variable piped; Invoke-Expression '$piped | & ")
    run_process("uninstall", "cursor", "--scope", "project", "--yes", cwd=shop)
    assert not (shop / ".cursor/hooks.json").exists()


def test_a_copy_in_a_tools_cache_is_not_installed(home, tmp_path):
    put(tmp_path / "uv", {"CACHEDIR.TAG": "", "archive/postit.py": SCRIPT.read_bytes()})
    done = run_copy(tmp_path / "uv/archive/postit.py", "install", "cursor", "--yes")
    assert done.returncode == 1 and "in a cache" in done.stderr and snapshot(home) == {}


@pytest.mark.slow
def test_doctor_gives_each_clients_copy_and_version(root, tmp_path):
    other = tmp_path / "other/postit.py"
    source = SCRIPT.read_bytes().replace(postit.__version__.encode(), b"9.9.9")
    put(tmp_path, {"other/postit.py": source})
    run_copy(other, "install", "cursor", "--yes")
    install("codex")
    clients = wiring("--root", root).values()
    found = {one["client"]: (one["script"], one["version"]) for one in clients}
    assert found == {"cursor": (str(other), "9.9.9"), "codex": (str(SCRIPT), postit.__version__)}


def test_a_fork_has_its_parents_brief_and_gets_no_second(shop, root):
    fork = Agent(root, "fork")
    text = fork.starts(source="fork")
    assert RULE in text and "deploy" not in text
    put(root, {"TOPIC.md": "- Indent with spaces."})
    assert "- Indent with spaces." in fork.asks("go on")


def test_gemini_is_told_of_its_own_memory():
    assert "own memory competes" in install("gemini")


def test_copilots_file_has_its_version_with_a_permission_alone(home):
    install("copilot", "--allow")
    assert load(home / COPILOT_HOOKS)["version"] == 1


def test_uninstalling_vs_code_names_copilots_files_too():
    for client in "copilot", "vscode":
        install(client, "--full")
    assert "mcp-config.json" in run_process("uninstall", "vscode", "--yes").out


@posix_only("paths as on macOS")
def test_an_entry_names_no_python_inside_xcode(home):
    inside = "/Applications/Xcode.app/Contents/Developer/usr/bin/python3"
    install("cursor", prelude=f"sys.executable = {inside!r}")
    assert command_in(home / ".cursor/mcp.json")[0] == "/usr/bin/python3"


def test_the_home_folders_configs_are_never_taken_for_a_projects(home):
    done = run("install", "claude-code", "--scope", "project", "--full", "--yes", cwd=home)
    assert done.returncode == 2 and "leave out --scope project" in done.err
    assert not (home / ".claude").exists()


def test_a_config_that_is_no_object_is_left_and_the_cause_is_named(home):
    put(home, {".cursor/mcp.json": "[]"})
    done = run("install", "cursor", "--yes")
    assert done.returncode == 1 and "not an object" in done.err
    assert (home / ".cursor/mcp.json").read_bytes() == b"[]"
