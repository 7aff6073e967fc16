"""Where a client runs several of postit's hooks, only one of them speaks."""

import json

import pytest

from tests.support.agent import RULE, START
from tests.support.clients import COPILOT_HOOKS, handlers, handlers_of, install, run_handler
from tests.support.files import repository
from tests.support.marks import posix_only
from tests.support.processes import run_process
from tests.support.replies import context_from


@posix_only("a POSIX shell")
def test_of_the_hooks_that_copilot_runs_one_speaks_in_its_shape(home, root, shop):
    def replies():
        event = {**START, "source": "new", "timestamp": "2026-01-01T00:00:00Z", "cwd": str(shop)}
        env = dict.fromkeys(["COPILOT_PROJECT_DIR", "CLAUDE_PROJECT_DIR"], str(shop))
        outputs = [run_handler(handlers(file)[0], event, env).stdout for file in files]
        return [json.loads(output) for output in outputs if output]

    files = []
    for client, scope, file in (
        ("claude-code", "project", shop / ".claude/settings.json"),
        ("vscode", "user", home / COPILOT_HOOKS),
        ("copilot", "project", shop / ".github/hooks/postit.json"),
    ):
        install(client, "--full", "--scope", scope, "--root", root, cwd=shop)
        files.append(file)
        [reply] = replies()
        assert RULE in reply["additionalContext"]
        assert "postit-postit_read" in reply["additionalContext"]


@pytest.mark.parametrize(
    "editor, event, env",
    [
        ("cursor", {"hook_event_name": "sessionStart", "workspace_roots": []}, {}),
        ("vscode", {**START, "timestamp": "2026-01-01T00:00:00Z"}, {}),
        ("devin", START, {"DEVIN_PROJECT_DIR": "."}),
    ],
)
def test_an_editor_that_runs_claude_codes_hooks_gets_one_brief(home, editor, event, env):
    run_process("install", "claude-code", "--full", "--yes")
    [claudes] = handlers_of(home, "claude-code")
    assert context_from(run_handler(claudes, event, env))
    run_process("install", editor, "--full", "--yes")
    assert context_from(run_handler(claudes, event, env)) is None
    assert context_from(run_handler(claudes, START))


def test_a_projects_hook_silences_the_users(home, tmp_path):
    app = repository(tmp_path / "app")
    for scope in "user", "project":
        run_process("install", "claude-code", "--hook", "--yes", "--scope", scope, cwd=app)
    event = {**START, "cwd": str(app)}
    heard = [
        context_from(run_handler(handlers_of(at, "claude-code")[0], event)) for at in (home, app)
    ]
    assert [bool(text) for text in heard] == [False, True]
    settings = app / ".claude/settings.json"
    settings.write_bytes(settings.read_bytes().replace(b"postit.py", b"elsewhere.py"))
    assert context_from(run_handler(handlers_of(home, "claude-code")[0], event))
