import os

import pytest
from harness import LocalServer, StdioServer, command_line, posix_only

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


@pytest.fixture(autouse=True)
def working_folder(tmp_path, monkeypatch):
    """No test runs in the checkout, which postit would take for its project."""
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def root(tmp_path):
    root = tmp_path / "notes"
    root.mkdir()
    return root


@pytest.fixture
def spawn():
    """Starts processes, and ends them after the test."""
    started = []

    def spawn(command, kind=StdioServer, **options):
        started.append(kind(command, **options))
        return started[-1]

    yield spawn
    for process in started:
        process.kill()


@pytest.fixture
def serve(root):
    """Opens a server in this process, with the command line's flags."""

    def serve(*flags, root=root, cwd=None):
        return LocalServer("--root", root, *flags, cwd=cwd)

    return serve


@pytest.fixture
def serve_process(spawn, root):
    """Starts a real server on stdio. With `root=None`, it gets no --root."""

    def serve_process(*flags, root=root, prelude=None, entry="main", **options):
        flags = [*(["--root", root] if root else []), *flags]
        return spawn(command_line(*flags, prelude=prelude, entry=entry), **options)

    return serve_process


@pytest.fixture
def server(serve):
    return serve()


@pytest.fixture
def stdio(serve_process):
    return serve_process()


@pytest.fixture(params=[
    pytest.param(6, id="short"),
    pytest.param(1, id="full", marks=[pytest.mark.slow, posix_only("quick system calls")]),
])  # fmt: skip
def thinning(request):
    """What a long loop is divided by. The test runs twice: short, and whole in the slow tier."""
    return request.param
