"""The server's entry in each client's config, in a scratch home."""

import json
import re
import shlex
import stat
import subprocess
import sys

import pytest

from tests.support.clients import command_in, configs, install, install_report
from tests.support.files import SCRIPT, put, snapshot
from tests.support.marks import WINDOWS, posix_only, slow_except
from tests.support.processes import PATIENCE, command_line, run_at_keyboard, run_process

APPS = {"win32": "AppData/Roaming", "darwin": "Library/Application Support"}.get(
    sys.platform, ".config"
)
SCRIPT_AT = 5  # after python -I -S -c CODE
CLIENTS = {
    "claude-code": (".claude.json", ".mcp.json", "mcpServers"),
    "claude-desktop": (f"{APPS}/Claude/claude_desktop_config.json", None, "mcpServers"),
    "cursor": (".cursor/mcp.json", ".cursor/mcp.json", "mcpServers"),
    "vscode": (f"{APPS}/Code/User/mcp.json", ".vscode/mcp.json", "servers"),
    "zed": (
        f"{APPS}/Zed/settings.json" if WINDOWS else ".config/zed/settings.json",
        ".zed/settings.json",
        "context_servers",
    ),
    "devin": (
        f"{APPS if WINDOWS else '.config'}/devin/mcp_config.json",
        ".devin/mcp_config.json",
        "mcpServers",
    ),
    "windsurf": (".codeium/windsurf/mcp_config.json", ".devin/mcp_config.json", "mcpServers"),
    "codex": (".codex/config.toml", ".codex/config.toml", "mcp_servers"),
    "gemini": (".gemini/settings.json", ".gemini/settings.json", "mcpServers"),
    "opencode": (".config/opencode/opencode.json", "opencode.json", "mcp"),
}
WORKSPACE = "${workspaceFolder}"
PROJECT_FLAGS = {"claude-desktop": [], "cursor": ["--project", WORKSPACE]}
MSIX = "AppData/Local/Packages/Claude_x1/LocalCache/Roaming/Claude/claude_desktop_config.json"


@pytest.mark.parametrize("client", slow_except(CLIENTS, "claude-code", "codex", "opencode"))
def test_each_entry_starts_a_working_server(client, home, tmp_path, spawn):
    user_file, project_file, key = CLIENTS[client]
    assert (
        run_process("install", client, "--yes", "--root", "my nötes", cwd=tmp_path).returncode == 0
    )
    command = command_in(home / user_file, key)
    project = PROJECT_FLAGS.get(client, ["--project", "auto"])
    assert command[SCRIPT_AT:] == [str(SCRIPT), "--root", str(tmp_path / "my nötes"), *project]
    expanded = [word.replace(WORKSPACE, str(home)) for word in command]
    spawn(expanded, cwd=home).value("create", name="n", body="x")
    assert (tmp_path / "my nötes/n.md").read_bytes() == b"x"
    before = snapshot(home)
    again = run_process("install", client, "--json", "--root", "my nötes", cwd=tmp_path)
    assert json.loads(again.out)["files"] == [] and snapshot(home) == before
    found = list(json.loads(run_process("install", "--json").out)["found"])
    assert found == (["vscode", "copilot"] if client == "vscode" else [client])
    run_process("uninstall", client, "--yes")
    assert b"postit" not in (home / user_file).read_bytes()
    local = run_process("install", client, "--scope", "project", "-y", cwd=tmp_path)
    if project_file:
        project = ["--project", WORKSPACE] if client == "vscode" else project
        assert command_in(tmp_path / project_file, key) == command[: SCRIPT_AT + 1] + project
    else:
        assert local.returncode == 2


@pytest.mark.parametrize(
    "client, config",
    [
        (
            "cursor",
            '// top\n{\n\t"mcpServers": {\n\t\t"a": {"url": "http://x//y"}, // mine\n'
            '\t},\n\t/* "b": } */\n}\n',
        ),
        ("cursor", '\ufeff{\r\n    "mcpServers": {\r\n        "é": {} // last\r\n    }\r\n}'),
        (
            "codex",
            '# mine\r\nnote = """\r\n[mcp_servers.postit]\r\n"""\r\n'
            '[mcp_servers.a]\r\nargs = [\r\n  "]", # x\r\n]\r\n',
        ),
    ],
)
def test_all_else_in_a_config_stays(home, client, config):
    file = home / CLIENTS[client][0]
    put(home, {CLIENTS[client][0]: config})
    report = json.loads(run_process("install", client, "--yes", "--json").out)
    changed = iter(file.read_bytes())
    assert all(byte in changed for byte in config.encode()) and b"postit.py" in file.read_bytes()
    assert [(home / backup).read_bytes() for backup in report["backups"]] == [config.encode()]
    assert run_process("install", client, "--yes", "--read-only").returncode == 0
    assert file.read_bytes().count(b"--read-only") == file.read_bytes().count(b"postit.py") == 1
    run_process("uninstall", client, "--yes")
    assert file.read_bytes() == config.encode()


def test_an_update_keeps_the_entrys_other_keys_and_turns_variables_into_flags(home):
    entry = {"command": "python3", "args": ["/old/postit.py"], "env": {"A": "1"}}
    put(home, {".cursor/mcp.json": json.dumps({"mcpServers": {"postit": entry}})})
    run_process("install", "cursor", "--yes", env={"POSTIT_ONLY": "a,b"})
    entry = json.loads((home / ".cursor/mcp.json").read_bytes())["mcpServers"]["postit"]
    assert entry["args"][SCRIPT_AT:] == ["--project", WORKSPACE, "--only", "a", "--only", "b"]
    assert entry["env"] == {"A": "1"}


@pytest.mark.parametrize(
    "client, config",
    [
        ("cursor", '{"mcpServers": {'),
        ("cursor", "[]"),
        ("cursor", '{"mcpServers": []}'),
        ("cursor", '{"mcpServers": {}, "mcpServers": {}}'),
        ("cursor", '{"mcpServers": {"postit": {"command": "npx", "args": ["postit"]}}}'),
        ("cursor", '{"mcpServers": {"postit": {"command": "ssh", "args": ["box", "postit.py"]}}}'),
        ("cursor", '{"mcpServers": {"postit": {"command": "python", "args": ["a", "postit.py"]}}}'),
        ("codex", '[mcp_servers.postit]\ncommand = "npx"\n'),
        ("codex", "mcp_servers = { a = {} }\n"),
        ("codex", '[mcp_servers]\npostit = { command = "postit" }\n'),
        ("codex", 'a = "unclosed\n'),
    ],
)
def test_what_cannot_be_edited_safely_is_left_alone(home, client, config):
    put(home, {CLIENTS[client][0]: config})
    before = snapshot(home)
    done = run_process("install", client, "--yes")
    assert done.returncode == 1 and "by hand" in done.err and "postit.py" in done.err
    assert run_process("uninstall", client, "--yes").returncode == ("postit" in config)
    assert snapshot(home) == before


def test_a_repeat_keeps_the_flags_that_are_not_given_anew(home):
    def flags():
        return " ".join(command_in(home / ".claude.json")[SCRIPT_AT + 1 :])

    install("claude-code", "--only", "a", "--no-project")
    assert "--no-project --only a" in install("claude-code", "--hook", env={"POSTIT_ONLY": "b"})
    assert flags() == "--no-project --only a --has-hook"
    hooks = re.sub(rb'",\s+"', b" ", (home / ".claude/settings.json").read_bytes())
    assert b"hook --no-project --only a" in hooks
    install("claude-code", env={"POSTIT_LOG": "off"})
    assert flags() == "--no-project --only a --has-hook --log off"
    install("claude-code", "--read-only", "--only", "b")
    assert flags() == "--no-project --read-only --only b --has-hook --log off"


@pytest.mark.parametrize(
    "client, config",
    [
        (
            "cursor",
            '{"mcpServers": {"postit": {"command": "py", "args": [\n'
            '  "-I", // mine\n  "/old/postit.py", "--root", "/n" // also mine\n]}}}',
        ),
        (
            "codex",
            '[mcp_servers.postit]\ncommand = "python3.12"\n'
            'args = [\n  "-m", "postit", # mine\n  "--root", "/n", # also mine\n]\n',
        ),
    ],
)
def test_comments_among_the_arguments_stay(home, client, config):
    put(home, {CLIENTS[client][0]: config})
    install(client, "--read-only", "--no-project")
    assert (home / CLIENTS[client][0]).read_bytes().count(b" mine\n") == 2
    assert install_report(client)["flags"] == "--no-project --root /n --read-only"


def test_the_output_names_each_file(home):
    shown = run_process("install", "claude-code", "--full", "--dry-run").out
    settings = home / ".claude/settings.json"
    assert f"In {home / '.claude.json'}:\n{{" in shown and f"In {settings}:\n{{" in shown
    run_process("install", "claude-code", "--full", "--yes")
    said = run_process("uninstall", "claude-code", "--yes").out
    assert str(settings) in said and not settings.exists()


def test_nothing_is_written_without_consent(home):
    assert run_process("install", "cursor").returncode == 2
    assert "postit.py" in run_process("install", "cursor", "--dry-run").out
    for words in (
        ["emacs"],
        ["cursor", "--port", "1"],
        ["cursor", "--tools", "x"],
    ):
        assert run_process("install", *words, "--yes").returncode == 2
    assert snapshot(home) == {}


def test_the_null_device_is_no_terminal(home):
    command = command_line("install", "cursor")
    done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, timeout=PATIENCE)
    assert done.returncode == 2 and b"--yes" in done.stderr and snapshot(home) == {}


@posix_only("ptys")
def test_it_asks_on_a_terminal(home):
    for answer, written in (b"\n", False), (b"y\n", True):
        done = run_at_keyboard(command_line("install", "cursor"), answer)
        assert b"[y/N]" in done.stderr and (home / ".cursor/mcp.json").exists() == written


@posix_only("symlinks for ordinary users")
def test_a_linked_config_stays_linked_and_keeps_its_mode(home):
    put(home, {"dotfiles/claude.json": "{}"})
    (home / "dotfiles/claude.json").chmod(0o640)
    (home / ".claude.json").symlink_to(home / "dotfiles/claude.json")
    run_process("install", "claude-code", "--yes")
    assert (home / ".claude.json").is_symlink() and b"postit" in (
        home / ".claude.json"
    ).read_bytes()
    assert stat.S_IMODE((home / ".claude.json").stat().st_mode) == 0o640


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
    written = configs(home).keys() - {".copilot/mcp-config.json", ".claude/settings.json"}
    assert written == {file} and b"postit.py" in (home / file).read_bytes()


def test_each_vs_code_profile_gets_an_entry_and_keeps_its_own_flags(home):
    user = home / json.loads(run_process("install", "vscode", "--yes", "--json").out)["files"][0]
    confined = {"servers": {"postit": {"command": "postit", "args": ["--only", "work"]}}}
    put(user.parent, {"profiles/a/mcp.json": json.dumps(confined), "profiles/b": None})
    run_process("install", "vscode", "--yes", "--project", "auto")
    for profile, flags in ("a", ["--only", "work"]), ("b", []):
        config = json.loads((user.parent / f"profiles/{profile}/mcp.json").read_bytes())
        assert config["servers"]["postit"]["args"][5:] == ["--project", "auto", *flags]


def test_a_new_project_keeps_the_other_flags_and_says_so(root):
    install("zed", "--root", root, "--project", "auto")
    assert shlex.join(["--root", str(root), "--project", "shop"]) in install(
        "zed", "--project", "shop"
    )


def test_uninstall_removes_an_emptied_holder_but_no_comment(home):
    def after_both(config):
        put(home, {".cursor/mcp.json": config})
        for verb in "install", "uninstall":
            assert run_process(verb, "cursor", "--yes").returncode == 0
        return (home / ".cursor/mcp.json").read_text()

    assert after_both('{\n  "a": 1\n}\n') == '{\n  "a": 1\n}\n'
    assert '// "old": {}\n' in after_both('{\n  "mcpServers": {\n    // "old": {}\n  }\n}\n')
