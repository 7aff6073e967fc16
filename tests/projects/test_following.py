"""A stdio server keeps to its folder's project, and that follows the client's session."""

import json
import re

import pytest

from tests.support.agent import START, prompt, run_hook
from tests.support.calls import META, MODERN
from tests.support.files import put, repository
from tests.support.pages import instructions_of
from tests.support.replies import context_from

MODERN_WITH_ROOTS = {**MODERN, f"{META}clientCapabilities": {"roots": {}}}


@pytest.fixture
def folders(root, tmp_path):
    """The repositories `alpha` and `beta`, each with a rule and a note."""
    for name in "alpha", "beta":
        put(root / "projects" / name, {"TOPIC.md": f"- Rule of {name}.", "n.md": f"In {name}."})
    return [repository(tmp_path / name) for name in ("alpha", "beta")]


def roots(*folders):
    return {"roots": [{"uri": folder.as_uri()} for folder in folders]}


def shake_hands(server):
    """Declare roots. Returns the server's request for them."""
    server.rpc("initialize", capabilities={"roots": {"listChanged": True}})
    return server.ask({"jsonrpc": "2.0", "method": "notifications/initialized"})


def topic_of_a_new_note(server, name="new"):
    return server.value("create", name=name, body="x")["dir"]


def test_a_bare_entry_keeps_to_its_repository(serve_process, folders):
    server = serve_process(cwd=folders[0])
    told = instructions_of(server) + server.text("brief") + server.text("recall", query="in beta")
    assert "Rule of alpha." in told and "In alpha." in told
    assert "Rule of beta." not in told and "In beta." not in told
    assert topic_of_a_new_note(server) == "projects/alpha"


def test_no_project_and_other_ways_in_share_all(serve_process, serve_http, folders, monkeypatch):
    monkeypatch.chdir(folders[0])
    stand_in = serve_process("--transport", "stdio", entry="agent_postit")
    for number, server in enumerate([serve_process("--no-project"), serve_http(), stand_in]):
        assert topic_of_a_new_note(server, f"new{number}") == ""


def test_a_folder_that_is_plainly_no_project_is_none(serve_process, tmp_path):
    put(tmp_path, {"downloads": None})
    assert topic_of_a_new_note(serve_process(cwd=tmp_path / "downloads")) == ""


@pytest.mark.parametrize("flags", [[], ["--project", "auto"]])
def test_after_a_handshake_the_first_root_beats_home(serve_process, folders, home, flags):
    server = serve_process(*flags, cwd=home)
    question = shake_hands(server)
    assert question["method"] == "roots/list"
    server.send({"jsonrpc": "2.0", "id": question["id"], "result": roots(*folders)})
    assert topic_of_a_new_note(server) == "projects/alpha"
    question = server.ask({"jsonrpc": "2.0", "method": "notifications/roots/list_changed"})
    bare_path = {"roots": [{"uri": str(folders[1])}]}
    server.send({"jsonrpc": "2.0", "id": question["id"], "result": bare_path})
    assert topic_of_a_new_note(server) == "projects/beta"


@pytest.mark.parametrize(
    "answer",
    [
        None,
        {"error": {"code": -32601, "message": "No."}},
        {"result": {"roots": []}},
        {"result": {"roots": [{"uri": "file://elsewhere/share"}, 7]}},
        {"result": "nonsense"},
    ],
)
def test_no_call_waits_for_roots_or_fails_with_them(serve_process, folders, answer):
    server = serve_process(cwd=folders[1])
    question = shake_hands(server)
    if answer:
        server.send({"jsonrpc": "2.0", "id": question["id"], **answer})
    assert topic_of_a_new_note(server) == "projects/beta"


def test_a_root_that_is_no_project_leaves_the_servers_own(serve_process, folders, home):
    server = serve_process(cwd=folders[1])
    server.send({"jsonrpc": "2.0", "id": shake_hands(server)["id"], "result": roots(home)})
    assert topic_of_a_new_note(server) == "projects/beta"


@pytest.mark.parametrize("flags", [["--project", "named"], ["--no-project"]])
def test_a_project_that_was_chosen_asks_for_no_roots(serve_process, folders, flags):
    server = serve_process(*flags, cwd=folders[0])
    server.rpc("initialize", capabilities={"roots": {}})
    server.send({"jsonrpc": "2.0", "method": "notifications/initialized"})
    result = server.rpc("tools/call", name="postit_brief", _meta=MODERN_WITH_ROOTS)["result"]
    assert result["resultType"] == "complete"


def test_with_no_handshake_each_call_is_asked_once(serve_process, folders, home):
    def create(name, answer):
        call = {"name": "postit.create", "arguments": {"name": name, "body": "x"}}
        asked = server.rpc("tools/call", **call, _meta=MODERN_WITH_ROOTS)["result"]
        assert asked["resultType"] == "input_required"
        [key] = asked["inputRequests"]
        if answer:
            call |= {"inputResponses": {key: answer}, "requestState": asked["requestState"]}
        result = server.rpc("tools/call", **call, _meta=MODERN_WITH_ROOTS)["result"]
        return result["structuredContent"]["result"]["dir"]

    server = serve_process(cwd=home)
    assert create("a", roots(folders[0])) == "projects/alpha"
    assert create("b", roots(folders[1])) == "projects/beta"
    assert create("c", roots()) == create("d", None) == "projects/beta"
    undeclared = server.rpc("tools/call", name="postit_brief", _meta=MODERN)["result"]
    assert "Rule of beta." in undeclared["content"][0]["text"]


def hook_in(root, client, event, cwd, env=None, **fields):
    event = {"session_id": "one", **event, "cwd": str(cwd), **fields}
    return context_from(run_hook(event, "--root", root, "--client", client, env=env)) or ""


def test_claude_codes_hook_follows_its_session_and_not_its_shell(root, home, folders):
    def hears(event, cwd, session_folder):
        slug = re.sub(r"[^A-Za-z0-9]", "-", str(session_folder))
        transcript = str(home / ".claude/projects" / slug / "one.jsonl")
        env = {"CLAUDE_PROJECT_DIR": str(alpha)}
        return hook_in(root, "claude-code", event, cwd, env, transcript_path=transcript)

    alpha, beta = folders
    put(beta, {"src": None})
    assert "Rule of alpha." in hears(START, alpha, alpha)
    assert hears(prompt("go on"), beta, alpha) == ""
    moved = hears(prompt("go on"), beta, beta)
    assert "Rule of beta." in moved and "In beta." in moved and "replace" in moved
    assert "alpha" not in moved
    assert hears(prompt("go on"), beta / "src", beta) == ""


def test_codex_moves_by_a_fork_which_gets_the_new_projects_start(root, tmp_path, folders):
    alpha, beta = folders
    hook_in(root, "codex", START, alpha)
    put(tmp_path, {"two.jsonl": json.dumps({"payload": {"forked_from_id": "one"}})})
    fork = {**START, "source": "fork", "session_id": "two"}
    moved = hook_in(root, "codex", fork, beta, transcript_path=str(tmp_path / "two.jsonl"))
    assert "Rule of beta." in moved and "In beta." in moved and "alpha" not in moved


def test_other_hooks_keep_to_the_folder_in_which_the_session_started(root, folders):
    alpha, beta = folders
    hook_in(root, "qwen", START, alpha)
    put(root, {"projects/alpha/TOPIC.md": "- New rule of alpha."})
    later = hook_in(root, "qwen", prompt("go on"), beta)
    assert "New rule of alpha." in later and "beta" not in later
