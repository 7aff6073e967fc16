"""Which Python and which script an entry starts, and how an upgrade knows them."""

import json
import os
import shutil
import subprocess
import sys

import pytest

from tests.support.agent import START
from tests.support.clients import (
    command_in,
    configs,
    handlers,
    handlers_of,
    install,
    run_handler,
    wiring,
)
from tests.support.files import SCRIPT, put
from tests.support.marks import posix_only
from tests.support.processes import run_process
from tests.support.replies import context_from

pytestmark = pytest.mark.slow


def test_a_launcher_of_another_shape_is_known_upgraded_and_removed(home, root):
    code = (
        "import sys; from importlib.machinery import SourceFileLoader as L; "
        "__file__ = sys.argv.pop(1); exec(L(__name__, __file__).get_code(__name__))"
    )
    start = ["-E", "-B", "-c", code, str(SCRIPT)]
    entry = {"command": sys.executable, "args": [*start, "--root", str(root)]}
    hook = {"type": "command", "command": sys.executable, "args": [*start, "hook"]}
    old = {
        ".claude.json": json.dumps({"mcpServers": {"postit": entry}}),
        ".claude/settings.json": json.dumps({"hooks": {"SessionStart": [{"hooks": [hook]}]}}),
    }
    put(home, old)
    found = wiring("--root", root)["claude-code", "user"]
    assert found["entry"].startswith("starts") and found["hooks"] == "hook" and found["fix"]
    run_process("uninstall", "claude-code", "--yes")
    assert not [name for name, data in configs(home).items() if b"postit" in data]
    put(home, old)
    install("claude-code")
    assert command_in(home / ".claude.json")[6:] == [
        "--root",
        str(root),
        "--project",
        "auto",
        "--has-hook",
    ]
    [handler] = handlers(home / ".claude/settings.json")
    assert handlers(home / ".claude/settings.json", "SubagentStart") == [handler]
    assert code not in json.dumps(handler)


def test_an_entry_and_a_hook_of_another_copy_are_upgraded_with_their_flags(home, root):
    put(root, {"work/n.md": "Seen.", "hush.md": "SECRET"})
    put(home, {"postit.py": SCRIPT.read_bytes()})
    old = [sys.executable, home / "postit.py", "--root", root, "--only", "work"]
    subprocess.run([*old, "install", "claude-code", "--hook", "--yes"], check=True)
    run_process("install", "claude-code", "--full", "--yes")
    flags = ["--root", str(root), "--project", "auto", "--only", "work"]
    flags += ["--always-load", "--has-hook"]
    assert command_in(home / ".claude.json")[6:] == flags
    [start] = handlers_of(home, "claude-code")
    text = context_from(run_handler(start, START))
    assert "Seen." in text and "SECRET" not in text
    run_process("install", "claude-code", "--yes", "--no-only")
    assert command_in(home / ".claude.json")[6:] == flags[:4] + flags[6:]
    assert "SECRET" in context_from(run_handler(handlers_of(home, "claude-code")[0], START))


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
    assert wiring()["claude-code", "user"]["entry"] == "starts"
    (tmp_path / "bin/memory-1.1").unlink()
    assert run_handler(handlers_of(home, "claude-code")[0], START).returncode == 1
    dead = wiring()["claude-code", "user"]
    assert "memory-1.1" in dead["entry"] and dead["fix"].startswith("postit install claude-code")
    run_process("install", "claude-code", "--yes")
    assert wiring()["claude-code", "user"]["entry"] == "starts"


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
    assert [found["entry"] for found in wiring().values()] == ["starts", "starts"]


@posix_only("symlinks for ordinary users")
@pytest.mark.parametrize("folder", ["app/.venv", "brew/opt/python@3.13"])
def test_the_entry_outlives_a_venv_and_homebrews_version(home, tmp_path, spawn, folder):
    real = os.path.realpath(sys.executable)
    for link in tmp_path / folder / "bin/python3", tmp_path / "brew/bin/python3":
        link.parent.mkdir(parents=True)
        link.symlink_to(real)
    put(tmp_path, {"app/.venv/pyvenv.cfg": f"home = {os.path.dirname(real)}\n"})
    command = [tmp_path / folder / "bin/python3", SCRIPT, "install", "cursor", "--yes"]
    subprocess.run(command, env={**os.environ, "PATH": str(command[0].parent)}, check=True)
    shutil.rmtree(tmp_path / folder)
    assert spawn(command_in(home / ".cursor/mcp.json")).tool_names()
