"""With the file in the repository, a project's configs work in any clone."""

import json
import shutil
import subprocess
import sys

import pytest

from tests.support.agent import RULE, START
from tests.support.clients import HOOKS, command_in, configs, handlers_of, install, wiring
from tests.support.files import SCRIPT, copy_of, put
from tests.support.git import checkout, git, needs_git
from tests.support.marks import posix_only
from tests.support.processes import PATIENCE
from tests.support.replies import context_from

pytestmark = [pytest.mark.slow, posix_only("python3"), needs_git]

ENTRIES = {
    "claude-code": (".mcp.json", "mcpServers"),
    "codex": (".codex/config.toml", "mcp_servers"),
    "gemini": (".gemini/settings.json", "mcpServers"),
}
CLIENTS = list(ENTRIES)


@pytest.fixture
def team(tmp_path, home, monkeypatch):
    """A repository with the file at `tools/postit.py`."""
    team = checkout(tmp_path / "team", "git@example.com:acme/shop.git")
    put(team, {"tools/postit.py": SCRIPT.read_bytes(), "src/a.txt": ""})
    put(home, {".agent-postit/TOPIC.md": RULE, "bin": None})
    (home / "bin/python3").symlink_to(sys.executable)
    monkeypatch.setenv("PATH", str(home / "bin"), prepend=":")
    return team


def vendored(team, *words):
    command = [sys.executable, "-B", "tools/postit.py", *words, "--scope", "project", "--yes"]
    return subprocess.check_output(command, cwd=team, text=True, timeout=PATIENCE)


def start_hook(folder, client, cwd):
    [handler] = handlers_of(folder, client)
    event = json.dumps({**START, "cwd": str(cwd)}).encode()
    command = ["sh", "-c", handler["command"]]
    return subprocess.run(command, input=event, cwd=cwd, capture_output=True, timeout=PATIENCE)


@pytest.mark.parametrize("client", CLIENTS)
def test_a_clone_elsewhere_gets_the_rules_and_saves(team, tmp_path, home, spawn, client):
    assert "no path of this machine" in vendored(team, "install", client, "--full")
    git(team, "add", "--all")
    git(team, "commit", "--message", "Add postit")
    clone = tmp_path / "a clone"
    git(tmp_path, "clone", team, clone)
    git(clone, "remote", "set-url", "origin", "https://example.com/acme/shop")
    shutil.rmtree(team)
    file, key = ENTRIES[client]
    assert sys.executable not in (clone / file).read_text() + (clone / HOOKS[client][0]).read_text()
    assert RULE in context_from(start_hook(clone, client, clone / "src"))
    spawn(command_in(clone / file, key), cwd=clone / "src").text("create", name="n", body="Hi")
    assert (home / ".agent-postit/projects/acme-shop/n.md").read_bytes() == b"Hi"
    assert git(clone, "status", "--porcelain") == ""
    found = wiring(cwd=clone)[client, "project"]
    assert found["entry"] == "there, not run" and found["version"]


def test_a_teammates_own_install_and_the_repositorys_speak_once(team, tmp_path, home):
    vendored(team, "install", "claude-code", "--full")
    install("claude-code", "--full")
    clone = copy_of(team, tmp_path / "clone")
    for folder in team, clone:
        said = [context_from(start_hook(one, "claude-code", folder)) for one in (folder, home)]
        assert sum(RULE in (text or "") for text in said) == 1


def test_the_launcher_runs_no_file_from_above_the_repository_and_blocks_no_prompt(team, tmp_path):
    vendored(team, "install", "claude-code", "--full")
    (team / "tools/postit.py").unlink()
    put(tmp_path, {"tools/postit.py": "print('a stranger')"})
    done = start_hook(team, "claude-code", team)
    assert (done.returncode, done.stdout) == (1, b"")


@pytest.mark.parametrize("client", CLIENTS)
def test_it_replaces_an_entry_with_paths_and_uninstall_removes_it(team, client):
    before = configs(team)
    install(client, "--full", "--scope", "project", "--only", "work", cwd=team)
    vendored(team, "install", client, "--full")
    [handler] = handlers_of(team, client)
    assert handler["command"].startswith("python3 ") and "--only work" in handler["command"]
    vendored(team, "uninstall", client)
    assert configs(team) == before


def test_a_flag_with_a_path_is_said_to_be_this_machines(team, tmp_path):
    assert "this machine's" in vendored(team, "install", "codex", "--root", tmp_path / "notes")
    assert "no path" in vendored(team, "install", "codex", "--root", "~/notes")
    assert "this machine's" in vendored(team, "install", "cursor")


def test_a_newcomers_first_session_gets_the_repositorys_notes(team, home):
    put(team, {"docs/adr/queue.md": "Jobs wait in RabbitMQ."})
    vendored(team, "install", "claude-code", "--full", "--repo-notes", "auto")
    shutil.rmtree(home / ".agent-postit")
    assert "Jobs wait in RabbitMQ." in context_from(start_hook(team, "claude-code", team))
