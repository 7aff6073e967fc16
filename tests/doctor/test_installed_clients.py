"""What the doctor says of the clients' entries and hooks, and of the script's own folder."""

import json
import re
import subprocess
import sys

import pytest

from tests.support.clients import install, wiring
from tests.support.files import SCRIPT, put
from tests.support.processes import PATIENCE, run_process


def test_the_doctor_sees_copilots_hooks_in_a_project(root, shop):
    install("copilot", "--full", "--scope", "project", "--root", root, cwd=shop)
    assert wiring("--root", root, cwd=shop)["copilot", "project"]["fix"] is None


def test_doctor_says_when_the_scripts_folder_cannot_hold_bytecode(root, tmp_path):
    def doctor_speaks_of_bytecode(folder):
        put(folder, {"postit.py": SCRIPT.read_bytes()})
        command = [sys.executable, "-I", "-S", str(folder / "postit.py"), "--root", str(root)]
        done = subprocess.run([*command, "doctor"], capture_output=True, timeout=PATIENCE)
        assert done.returncode == 0, done.stderr
        said = done.stdout.decode(errors="replace").replace(tmp_path.name, "")
        return bool(re.search("bytecode|__pycache__", said, re.IGNORECASE))

    put(tmp_path, {"blocked/__pycache__": "a file, as no mode would stop the superuser"})
    assert not doctor_speaks_of_bytecode(tmp_path / "ordinary")
    assert doctor_speaks_of_bytecode(tmp_path / "blocked")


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


def test_the_doctor_takes_the_home_folder_for_no_project(home):
    run_process("install", "claude-code", "--full", "--yes")
    assert list(wiring(cwd=home)) == [("claude-code", "user")]
