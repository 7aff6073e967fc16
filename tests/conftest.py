import os

import pytest

from tests.support.agent import NOTES
from tests.support.files import PNG, put, repository
from tests.support.in_process import LocalServer
from tests.support.marks import posix_only
from tests.support.processes import StdioServer, command_line
from tests.support.web import Web

CONFIG_VARIABLES = (
    "XDG_CONFIG_HOME", "CODEX_HOME", "CLAUDE_CONFIG_DIR", "GEMINI_CLI_HOME", "LOCALAPPDATA",
    "CLAUDE_PROJECT_DIR", "DEVIN_PROJECT_DIR", "NO_COLOR", "XDG_CACHE_HOME", "COPILOT_HOME",
    "COPILOT_PROJECT_DIR", "COPILOT_CLI", "QWEN_HOME", "QWEN_PROJECT_DIR", "XDG_STATE_HOME",
    "GIT_CONFIG_GLOBAL",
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
    # A version manager's `python3` is slow to start, and each install would try it.
    folders = (folder for folder in os.get_exec_path() if os.path.basename(folder) != "shims")
    monkeypatch.setenv("PATH", os.pathsep.join(folders))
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
def serve_http(spawn, root):
    """Starts a real server on HTTP, on a free port."""

    def serve_http(*flags, env=None, **program):
        return spawn(command_line("--root", root, "--port", 0, *flags, **program), Web, env=env)

    return serve_http


@pytest.fixture
def server(serve):
    return serve()


@pytest.fixture
def stdio(serve_process):
    return serve_process()


@pytest.fixture(params=[
    pytest.param(10, id="short"),
    pytest.param(1, id="full", marks=[pytest.mark.slow, posix_only("quick system calls")]),
])  # fmt: skip
def thinning(request):
    """What a long loop is divided by. The test runs twice: short, and whole in the slow tier."""
    return request.param


@pytest.fixture
def shop(root, tmp_path):
    """The repository `shop`, with the usual notes of the hooks' tests in the root."""
    put(root, NOTES)
    return repository(tmp_path / "shop")


@pytest.fixture
def lived_in(serve, root, tmp_path):
    """A server on a root with history, attachments, a deleted note and one made by hand."""
    put(tmp_path, {"in/own.png": PNG + b"1", "in/shared.png": PNG + b"2"})
    server = serve("--attach-from", tmp_path / "in")
    server.value("topic_create", dir="t", description="About")
    server.value("create", name="old", body="SECRET")
    for line in "123":
        server.value("append", name="old", content=line)
    server.value("rename", name="old", new_name="t/n")
    server.value("create", name="old", body="innocent")
    for name, file in ("t/n", "own.png"), ("t/n", "shared.png"), ("old", "shared.png"):
        server.value("attach", name=name, file=file)
    server.value("create", name="gone", body="deleted")
    server.value("delete", name="gone")
    put(root, {"Hand Made é.md": b"caf\xe9\r\n"})
    os.utime(root / "Hand Made é.md", (1e6, 1e6))
    (root / "empty").mkdir()
    return server


SAVINGS = {
    "clean": lambda text: text,
    "windows": lambda text: "\ufeff" + text.replace("\n", "\r\n") + "\r\n\r\n",
}


@pytest.fixture(params=SAVINGS)
def save(request, root):
    """As `put` in the root. The test runs twice: with clean files, and as Windows saves them."""
    return lambda files: put(
        root, {name: SAVINGS[request.param](text) for name, text in files.items()}
    )
