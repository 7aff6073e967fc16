"""`install` loses no flag of an entry, and leaves no backup where git would take it."""

import re
import shlex
import stat
from pathlib import Path

import pytest

import postit
from tests.support.clients import command_in, configs, install, install_report, load
from tests.support.files import files_of, put, repository
from tests.support.git import checkout, git, needs_git
from tests.support.marks import WINDOWS
from tests.support.processes import run_process

pytestmark = pytest.mark.slow

IN_A_PROJECT = [name for name, client in postit.CLIENTS.items() if client.project]


def flags_of(client, *flags, **options):
    """Install. Returns the entry's flags as a dict, as a further run reads them from the config."""
    install(client, *flags, **options)
    words = shlex.split(install_report(client, "--dry-run", **options)["flags"])
    pairs = (flag.partition("\n") for flag in "\n".join(["", *words]).split("\n--")[1:])
    return {name: value for name, _, value in pairs}


@pytest.mark.parametrize("client", postit.CLIENTS)
def test_every_flag_stays_when_one_is_given_anew(client, root, tmp_path):
    flags = {
        "root": str(root), "project": "shop", "repo-notes": "docs", "read-only": "",
        "only": "work", "suffixes": "txt", "tools": "core", "attach-from": str(tmp_path),
        "dotted-names": "", "always-load": "", "max-chars": "900", "log": "off", "lock-rules": "",
    }  # fmt: skip
    names = {usage.split()[0] for usage in postit.STORE_FLAGS}
    assert {*flags, "has-hook"} == names  # `install` alone decides that one
    words = [f"--{name}={value}" if value else f"--{name}" for name, value in flags.items()]
    assert flags_of(client, *words) == flags
    flags["max-chars"] = "800"
    assert flags_of(client, "--max-chars", 800) == flags
    del flags["always-load"], flags["only"]
    assert flags_of(client, "--no-always-load", "--no-only") == flags


@pytest.mark.parametrize("client", postit.CLIENTS)
def test_a_new_entry_gets_the_project_and_an_old_one_keeps_its_choice(client):
    expected = {"claude-desktop": None, "cursor": "${workspaceFolder}"}.get(client, "auto")
    assert flags_of(client).get("project") == expected
    assert flags_of(client, "--no-project") == {"no-project": ""}
    assert flags_of(client, "--read-only") == {"no-project": "", "read-only": ""}


@pytest.mark.parametrize(
    "variables",
    ['env = { POSTIT_PROJECT = "shop" }', '[mcp_servers.postit.env]\nPOSTIT_PROJECT = "shop"'],
)
def test_a_variable_of_the_entry_is_not_overruled_and_reaches_the_hooks(home, variables):
    entry = f'[mcp_servers.postit]\ncommand = "postit"\n{variables}\n'
    put(home, {".codex/config.toml": entry})
    assert "project" not in flags_of("codex", "--hook")
    assert variables in (home / ".codex/config.toml").read_text()
    assert re.search(r"--project\W+shop", (home / ".codex/hooks.json").read_text())


@needs_git
@pytest.mark.parametrize("client", IN_A_PROJECT)
def test_git_sees_only_the_config(client, home, tmp_path):
    app = checkout(tmp_path / "app")

    def install_here(*flags):
        return install_report(client, "--scope", "project", *flags, cwd=app)

    def status():
        return git(app, "status", "--porcelain", "--untracked-files=all", "--ignored").splitlines()

    install_here("--full", "--only", "work")
    configs = {name: data for name, data in files_of(app).items() if not name.startswith(".git/")}
    assert sorted(status()) == sorted(f"?? {name}" for name in configs)
    assert all(name.endswith((".json", ".toml", ".js")) for name in configs)
    report = install_here("--read-only")
    assert {"--only", "--read-only"} <= set(report["flags"].split())
    assert sorted(status()) == sorted(f"?? {name}" for name in configs)
    backups = list(map(Path, report["backups"]))
    assert backups and {backup.read_bytes() for backup in backups} <= set(configs.values())
    for backup in backups:
        assert home in backup.parents
        assert WINDOWS or stat.S_IMODE(backup.parent.stat().st_mode) == 0o700


def test_the_folder_for_backups_can_be_chosen(home, tmp_path):
    put(home, {".cursor/mcp.json": "{}"})
    state = str(tmp_path / "state")
    env = {"XDG_STATE_HOME": state, "LOCALAPPDATA": state}
    [backup] = install_report("cursor", env=env)["backups"]
    assert Path(backup).parent == tmp_path / "state/postit/backups"
    assert list(files_of(home)) == [".cursor/mcp.json"]


@pytest.mark.parametrize("client", postit.CLIENTS)
def test_hooks_and_the_permission_can_be_taken_off(client, home):
    install(client, "--always-load")
    plain = configs(home)
    install(client, "--full")
    install(client, "--no-hook", "--no-recall-hook", "--no-allow")
    assert configs(home) == plain


def test_one_kind_of_hook_is_taken_off_and_the_other_stays(home):
    install("claude-code", "--full")
    assert "--has-hook" in command_in(home / ".claude.json")
    install("claude-code", "--no-hook")
    assert "--has-hook" not in command_in(home / ".claude.json")
    settings = load(home / ".claude/settings.json")
    assert list(settings["hooks"]) == ["UserPromptSubmit", "PostToolUseFailure"]
    assert settings["permissions"]["allow"] == ["mcp__postit"]


def test_rules_stay_in_the_instructions_where_no_hook_may_run(home):
    put(home, {".claude/settings.json": '{"disableAllHooks": true}'})
    install("claude-code", "--full")
    assert "--has-hook" not in command_in(home / ".claude.json")


def test_a_projects_entry_keeps_the_rules_as_its_hooks_may_be_passed_over(tmp_path):
    shop = repository(tmp_path / "shop")
    install("claude-code", "--scope", "project", "--full", cwd=shop)
    assert "--has-hook" not in command_in(shop / ".mcp.json")


@pytest.mark.parametrize("words", [["install", "copilot", "--no-hook"], ["uninstall", "copilot"]])
def test_no_entry_lacks_the_rules_once_another_client_drops_their_hook(home, words):
    install("vscode", "--full")
    assert run_process(*words, "--yes").returncode == 0
    assert [name for name, data in configs(home).items() if b"has-hook" in data] == []


def test_taking_the_permission_off_leaves_the_users_own_setting(home):
    install("codex")
    config = home / ".codex/config.toml"
    stricter = config.read_bytes() + b'default_tools_approval_mode = "prompt"\n'
    config.write_bytes(stricter)
    install("codex", "--no-allow")
    assert config.read_bytes() == stricter


@pytest.mark.parametrize("where", ["home", "project"])
def test_no_projects_entry_leaves_the_rules_to_a_disabled_hook(home, tmp_path, where):
    shop = repository(tmp_path / "shop")
    put(home if where == "home" else shop, {".claude/settings.json": '{"disableAllHooks": true}'})
    for words in ["claude-code", "--full"], ["copilot"]:
        install(*words, "--scope", "project", cwd=shop)
        assert "--has-hook" not in command_in(shop / ".mcp.json")
