"""Real git, in the scratch home."""

import shutil
import subprocess

import pytest

from tests.support.processes import PATIENCE

needs_git = pytest.mark.skipif(not shutil.which("git"), reason="needs git")
SETTINGS = ["-c", "user.name=Test", "-c", "user.email=test@example.com"]


def git(folder, *words):
    """Run a command that must succeed. Returns its output."""
    command = ["git", *SETTINGS, "-C", str(folder), *map(str, words)]
    done = subprocess.run(command, capture_output=True, text=True, timeout=PATIENCE)
    assert done.returncode == 0, done.stderr
    return done.stdout


def checkout(folder, origin=None):
    """A new repository with one commit."""
    folder.mkdir(parents=True, exist_ok=True)
    git(folder, "init")
    git(folder, "commit", "--allow-empty", "--message", "Start")
    if origin:
        git(folder, "remote", "add", "origin", origin)
    return folder
