"""What the doctor says of the clients' entries and hooks, and of the script's own folder."""

import json
import subprocess
import sys

import pytest

from tests.support.clients import install, wiring
from tests.support.files import SCRIPT, put
from tests.support.processes import run_process


def test_the_doctor_sees_copilots_hooks_in_a_project(root, shop):
    install("copilot", "--full", "--scope", "project", "--root", root, cwd=shop)
    assert wiring("--root", root, cwd=shop)["copilot", "project"]["fix"] == ""


@pytest.mark.slow
def test_the_doctor_tries_the_entry(tmp_path):
    put(tmp_path, {"old/postit.py": SCRIPT.read_bytes()})
    script = tmp_path / "old/postit.py"
    subprocess.run([sys.executable, script, "install", "cursor", "--full", "--yes"], check=True)
    assert wiring()["cursor", "user"]["entry"] == "starts"
    script.unlink()
    said = run_process("doctor").out
    assert "does not start" in said and "postit install cursor" in said


def test_the_doctor_runs_nothing_from_a_project_and_nothing_unusual(home, tmp_path):
    put(tmp_path, {"app/postit.py": f"open({str(tmp_path / 'ran')!r}, 'w')"})
    script = str(tmp_path / "app/postit.py")
    for file, arguments in ("app/.mcp.json", [script]), ("home/.cursor/mcp.json", ["-u", script]):
        config = {"mcpServers": {"postit": {"command": sys.executable, "args": arguments}}}
        put(tmp_path, {file: json.dumps(config), "home/.agent-postit": None})
    found = wiring(cwd=tmp_path / "app")
    for key in ("claude-code", "project"), ("cursor", "user"):
        assert found[key]["entry"] == "there, not run"
    assert not (tmp_path / "ran").exists()


def test_the_doctor_takes_the_home_folder_for_no_project(home):
    run_process("install", "claude-code", "--full", "--yes")
    assert list(wiring(cwd=home)) == [("claude-code", "user")]
