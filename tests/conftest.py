import os

import pytest
from harness import Server, command_line

CONFIG_VARIABLES = (
    "XDG_CONFIG_HOME", "CODEX_HOME", "CLAUDE_CONFIG_DIR", "GEMINI_CLI_HOME", "LOCALAPPDATA",
    "CLAUDE_PROJECT_DIR", "DEVIN_PROJECT_DIR", "NO_COLOR", "XDG_CACHE_HOME", "COPILOT_HOME",
    "COPILOT_PROJECT_DIR", "COPILOT_CLI", "QWEN_HOME", "QWEN_PROJECT_DIR",
)  # fmt: skip


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    """No test sees the real home, or settings from the shell that runs it."""
    home = tmp_path / "home"
    home.mkdir()
    for name in list(os.environ):
        if name.startswith("POSTIT_") or name in CONFIG_VARIABLES:
            monkeypatch.delenv(name)
    monkeypatch.setenv("HOME", str(home))
    monkeypatch.setenv("USERPROFILE", str(home))
    monkeypatch.setenv("APPDATA", str(home / "AppData/Roaming"))
    return home


@pytest.fixture
def root(tmp_path):
    root = tmp_path / "notes"
    root.mkdir()
    return root


@pytest.fixture
def spawn():
    """Starts processes, and ends them after the test."""
    started = []

    def spawn(command, kind=Server, **options):
        started.append(kind(command, **options))
        return started[-1]

    yield spawn
    for process in started:
        process.kill()


@pytest.fixture
def serve(spawn, root):
    def serve(*flags, root=root, prelude=None, entry="main", **options):
        flags = [*(["--root", root] if root else []), *flags]
        return spawn(command_line(*flags, prelude=prelude, entry=entry), **options)

    return serve


@pytest.fixture
def server(serve):
    return serve()
