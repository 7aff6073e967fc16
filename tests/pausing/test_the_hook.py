"""A hook pauses a command once for each rule, and is never the reason that work stops."""

import json
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

import postit
from tests.support.agent import Agent, run_hook
from tests.support.clients import COPILOT_HOOKS, handlers, run_handler
from tests.support.files import SCRIPT, put, repository
from tests.support.marks import posix_only, slow_except
from tests.support.processes import run_process

RULE = "- Use `pnpm`, never `npm`."
SHELLS = {  # each client's event, its name for the tool, and the file of its hooks
    "claude-code": ("PreToolUse", "Bash", ".claude/settings.json"),
    "codex": ("PreToolUse", "Bash", ".codex/hooks.json"),
    "copilot": ("PreToolUse", "Bash", COPILOT_HOOKS),
    "gemini": ("BeforeTool", "run_shell_command", ".gemini/settings.json"),
    "qwen": ("PreToolUse", "run_shell_command", ".qwen/settings.json"),
}


def about_to_run(command, client="claude-code", **fields):
    event, tool, _ = SHELLS[client]
    return {
        "hook_event_name": event,
        "tool_name": tool,
        "tool_input": {"command": command},
        **fields,
    }


def is_paused(agent, *flags, **fields):
    return RULE in agent.send(about_to_run("npm test", agent.client, **fields), *flags).out


@pytest.fixture
def agent(root):
    put(root, {"projects/shop/TOPIC.md": f"{RULE}\n"})
    return Agent(root, "one")


@pytest.mark.parametrize("client", SHELLS)
def test_the_first_match_is_refused_and_nothing_else_is_answered(agent, client):
    agent.client = client
    assert agent.send(about_to_run("ls", client)).out == ""
    reply = json.loads(agent.send(about_to_run("npm test", client)).out)
    assert reply["decision"] == "block" and RULE in reply["reason"]
    assert reply["hookSpecificOutput"] == {
        "hookEventName": "PreToolUse",
        "permissionDecision": "deny",
        "permissionDecisionReason": reply["reason"],
    }
    for command in "npm test", "npm install":
        assert agent.send(about_to_run(command, client)).out == ""


def test_each_session_and_subagent_is_paused_for_itself(agent, root):
    for is_first in True, False:
        assert is_paused(agent) == is_first
        assert is_paused(agent, agent_id="a1") == is_first
        assert is_paused(Agent(root, "two")) == is_first


def test_a_compaction_or_a_change_to_that_rule_starts_it_afresh(agent, root):
    assert is_paused(agent)
    agent.asks("go on")
    agent.starts(source="resume")
    put(root, {"projects/shop/TOPIC.md": f"- Be brief.\n{RULE}\n"})
    assert not is_paused(agent)
    agent.starts(source="compact")
    assert is_paused(agent) and not is_paused(agent)
    put(root, {"projects/shop/TOPIC.md": f"{RULE} Really.\n"})
    assert is_paused(agent) and not is_paused(agent)


def test_another_projects_rule_and_another_tool_pause_nothing(agent, tmp_path):
    assert not is_paused(agent, tool_name="Read")
    agent.folder = repository(tmp_path / "bank")
    assert not is_paused(agent)


def test_codex_keeps_to_its_sessions_project_wherever_the_command_runs(agent, tmp_path):
    agent.client = "codex"
    agent.starts()
    assert is_paused(agent, cwd=str(repository(tmp_path / "bank")))


def test_where_it_could_not_remember_the_pause_the_command_runs(agent, root, home):
    assert not is_paused(Agent(root))
    assert not is_paused(agent, "--read-only")
    put(home, dict.fromkeys([".cache", "AppData", "Library"], "A file in the folder's place."))
    assert not is_paused(agent)


@pytest.mark.parametrize(
    "tool_input", [None, "npm test", {"command": ["npm"]}, {"command": "\ud800"}]
)
def test_an_odd_event_lets_the_command_run(agent, tool_input):
    assert not is_paused(agent, tool_input=tool_input)


def test_a_fault_lets_the_command_run(agent, root):
    event = about_to_run("npm test", session_id="one", cwd=str(agent.folder))
    done = run_hook(event, "--root", root, run=run_process, prelude="postit.simple_commands = None")
    assert (done.returncode, done.out) == (0, "")


def test_of_parallel_calls_at_least_one_is_paused_and_no_later_one(agent):
    with ThreadPoolExecutor(6) as pool:
        sent = [
            pool.submit(agent.send, about_to_run("npm test"), run=run_process) for _ in range(6)
        ]
    assert any(RULE in future.result().out for future in sent)
    assert not is_paused(agent)


def test_parallel_pauses_for_several_rules_are_all_remembered(agent, root):
    programs = [f"tool{number}" for number in range(6)]
    put(root, {"TOPIC.md": "".join(f"- Never run `{program}`.\n" for program in programs)})
    with ThreadPoolExecutor(6) as pool:
        sent = [pool.submit(agent.send, about_to_run(one), run=run_process) for one in programs]
    assert all(future.result().out for future in sent)
    assert not any(agent.send(about_to_run(program)).out for program in programs)


def test_a_password_from_another_line_is_masked_in_the_rule(agent, root):
    put(root, {"TOPIC.md": "- The password: plum-Otter-4471\n- Never `echo` plum-Otter-4471.\n"})
    said = agent.send(about_to_run("echo hi")).out
    assert "Never `echo` [secret]." in said and "Otter" not in said


def test_it_reads_the_pages_and_no_note(agent, root):
    put(root, {"projects/shop/n.md": "A note.", "m.md": "Another."})
    watch = "sys.addaudithook(lambda name, a: name == 'open' and print(a[0], file=sys.stderr))"
    event = about_to_run("ls", session_id="one", cwd=str(agent.folder))
    opened = run_hook(event, "--root", root, run=run_process, prelude=watch).err.splitlines()
    assert [Path(path).name for path in opened if path.endswith(".md")] == ["TOPIC.md"]


def test_a_programs_conversation_pauses_alike(agent, root):
    talk = postit.Postit(root, project="shop").conversation("a")
    assert talk.before("npm test") == json.loads(agent.send(about_to_run("npm test")).out)["reason"]
    assert talk.before("npm test") == ""
    talk.start()
    assert RULE in talk.before("npm test")


@posix_only("a POSIX shell")
@pytest.mark.parametrize("client", slow_except(SHELLS, "copilot"))
def test_the_installed_hook_refuses_and_passes_once_its_file_is_gone(agent, root, home, client):
    name, _, file = SHELLS[client]
    script = home / "postit.py"
    put(home, {"postit.py": SCRIPT.read_bytes()})
    subprocess.run(
        [sys.executable, script, "install", client, "--hook", "-y", "--root", root], check=True
    )
    [handler] = handlers(home / file, name)
    event = about_to_run("npm test", client, session_id="one", cwd=str(agent.folder))
    assert RULE in json.loads(run_handler(handler, event).stdout)["reason"]
    script.unlink()
    for command in handler["command"], f"/gone{handler['command']}":
        done = run_handler({"command": command}, {**event, "session_id": "two"})
        assert (done.returncode, done.stdout) == (0, b"")
