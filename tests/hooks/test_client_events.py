"""Events in each client's own shape: failed commands, subagents, and where the client works."""

import json

import pytest

from tests.support.agent import (
    DEPLOY,
    LINKER_ERROR,
    NOTES,
    QUESTION,
    RULE,
    START,
    SUBAGENT,
    Agent,
    failure,
    prompt,
    run_hook,
)
from tests.support.files import put, repository
from tests.support.in_process import run
from tests.support.marks import posix_only
from tests.support.processes import run_process
from tests.support.replies import context_from, indexed, pointed_to

LINKER = "projects/shop/linker"
OUTPUT = "Compiling one more unit\n" * 500 + LINKER_ERROR
TELL_OF_READS = """
def tell(event, arguments):
    if event in ("open", "os.scandir", "os.listdir") and "notes" in str(arguments[0]).split(os.sep):
        print(event, arguments[0], file=sys.stderr)
sys.addaudithook(tell)
"""


@pytest.fixture(autouse=True)
def notes(root):
    put(root, NOTES)


def claude_code(status, folder):
    if status:
        return failure(OUTPUT)
    response = {"stdout": OUTPUT, "stderr": "", "interrupted": False}
    return {"hook_event_name": "PostToolUse", "tool_name": "Bash", "tool_response": response}


def codex(status, folder):
    def line(call, exit_code):
        item = {"id": call, "aggregated_output": OUTPUT, "exit_code": exit_code}
        return json.dumps({"type": "event_msg", "payload": {"item": item}}) + "\n"

    long_past = line("exec-0", 1) * 400
    put(folder, {"rollout.jsonl": long_past + line("exec-1", status) + line("exec-12", 1 - status)})
    return {
        "hook_event_name": "PostToolUse",
        "transcript_path": str(folder / "rollout.jsonl"),
        "tool_name": "Bash",
        "tool_response": OUTPUT,
        "tool_use_id": "exec-1",
    }


def gemini(status, folder):
    code = f"Exit Code: {status}\n" if status else ""
    text = f"Output: {OUTPUT}\n{code}Process Group PGID: 9"
    return {
        "hook_event_name": "AfterTool",
        "tool_name": "run_shell_command",
        "tool_response": {"llmContent": f"<untrusted_context>\n{text}\n</untrusted_context>"},
    }


def copilot(status, folder):
    text = f"{OUTPUT}\n<shellId: 1 completed with exit code {status}>"
    result = {"result_type": "success", "text_result_for_llm": text}
    return {"hook_event_name": "PostToolUse", "tool_name": "Bash", "tool_result": result}


def qwen(status, folder):
    ending = f"Error: (none)\nExit Code: {status}\nSignal: (none)\nProcess Group PGID: (none)"
    text = f"Command: make\nDirectory: (root)\nOutput: {OUTPUT}\n{ending}"
    event = {"hook_event_name": "PostToolUse", "tool_response": {"llmContent": text}}
    if status:
        event = {"hook_event_name": "PostToolUseFailure", "error": text, "is_interrupt": False}
    return {**event, "tool_name": "run_shell_command"}


@pytest.mark.parametrize("shape", [claude_code, codex, gemini, copilot, qwen])
def test_a_failed_command_brings_its_note_and_one_that_succeeded_reads_none(shape, root, tmp_path):
    agent = Agent(root, client=shape.__name__.replace("_", "-"))
    command = {"tool_input": {"command": "make"}}
    event = {**shape(1, tmp_path), **command}
    reply = json.loads(agent.send(event, run=run_process).out)
    text = reply["hookSpecificOutput"]["additionalContext"]
    assert pointed_to(text) == [LINKER] and "-lz" in text
    assert reply["hookSpecificOutput"]["hookEventName"] == event["hook_event_name"]
    assert reply.keys() <= {"hookSpecificOutput", "additionalContext"}  # and so asks for no turn
    success = {**shape(0, tmp_path), **command}
    assert agent.send(success, run=run_process, prelude=TELL_OF_READS).out == ""


def test_codex_gets_nothing_where_its_transcript_does_not_tell(root, tmp_path):
    agent = Agent(root, client="codex")
    event = codex(1, tmp_path)
    for fields in (
        {"tool_use_id": "exec-2"},
        {"transcript_path": None},
        {"transcript_path": str(tmp_path)},
    ):
        assert agent.hears({**event, **fields}) == "", fields


def test_a_failure_brings_two_notes_at_most_and_only_a_commands_own(root):
    agent = Agent(root)
    assert agent.hears(failure(LINKER_ERROR, is_interrupt=True)) == ""
    assert agent.hears(failure(LINKER_ERROR, tool_name="Read")) == ""
    put(root, {f"zebra{number}.md": "zebractl sync needs the VPN." for number in range(4)})
    text = agent.hears(failure("", tool_input={"command": "zebractl sync --always"}))
    assert len(pointed_to(text)) == 2 and "postit_append" not in text


def test_the_lines_that_a_client_puts_around_an_output_are_not_searched(root, tmp_path):
    put(root, {"signals.md": "Process group PGID, signal, exit code, directory root, output."})
    for shape in gemini, qwen:
        event = json.loads(json.dumps(shape(1, tmp_path)).replace(LINKER_ERROR, "oops"))
        assert Agent(root, client=shape.__name__).hears(event) == ""


def test_a_subagent_that_codex_has_forked_has_the_rules_already(root, tmp_path):
    agent = Agent(root, "one", "codex")
    event = {**SUBAGENT, "transcript_path": str(tmp_path / "rollout.jsonl")}
    for payload, is_told in ({"id": "a1"}, True), ({"id": "a1", "forked_from_id": "one"}, False):
        put(tmp_path, {"rollout.jsonl": json.dumps({"type": "session_meta", "payload": payload})})
        assert (RULE in agent.hears(event)) == is_told


def test_copilots_subagent_gets_the_rules_and_its_task_does_not_search_them(root):
    agent = Agent(root, client="copilot")
    reply = json.loads(agent.send({"sessionId": "one", "timestamp": 1, "agent_id": "a1"}).out)
    text = reply["additionalContext"]
    assert RULE in text and DEPLOY in indexed(text)
    assert agent.hears(prompt(f"{text}\n\nCount the teaspoons.", agent_id="a1")) == ""


def test_qwens_empty_prompt_after_each_tool_is_not_a_prompt(root):
    put(root, {"TOPIC.md": "- Be brief."})
    assert Agent(root, "one", "qwen").asks("") == ""


def test_cursor_with_no_folder_open_is_in_no_project(root, home):
    put(home, {".cursor": None})
    event = json.dumps({"hook_event_name": "sessionStart", "workspace_roots": []}).encode()
    words = ["hook", "--root", root, "--project", "auto", "--client", "cursor"]
    text = context_from(run(*words, stdin=event, cwd=home / ".cursor"))
    assert RULE in text and "cursor" not in text


@posix_only("the removal of a working folder")
def test_from_a_folder_that_was_removed_come_the_shared_notes(root, tmp_path):
    put(tmp_path, {"gone": None})
    words = ["hook", "--root", root, "--project", "auto", "--client", "claude-code"]
    stdin = json.dumps(START).encode()
    done = run_process(*words, stdin=stdin, cwd=tmp_path / "gone", prelude="os.rmdir(os.getcwd())")
    assert RULE in context_from(done) and "/filler0" in indexed(context_from(done))


def test_geminis_start_text_comes_once_with_a_prompt_where_both_hooks_are_installed(root):
    def asks(text):
        return agent.send(prompt(text, hook_event_name="BeforeAgent"))

    agent = Agent(root, "one", "gemini")
    run("install", "gemini", "--hook", "--yes", "--root", root)
    assert RULE in agent.starts()
    run("install", "gemini", "--recall-hook", "--yes")
    assert RULE in agent.starts("--read-only")  # which keeps no ledger
    agent.session_id = "two"
    assert agent.starts() == ""
    first = asks(QUESTION)
    assert RULE in context_from(first) and pointed_to(context_from(first))[-1] == DEPLOY
    assert "systemMessage" in json.loads(first.out)
    assert agent.starts(source="resume") == "" and asks("go on").out == ""
    put(root, {"TOPIC.md": "- Use spaces."})
    text = context_from(asks("go on"))
    assert "- Use spaces." in text and not indexed(text)
    assert agent.starts(source="clear") == ""
    assert DEPLOY in indexed(context_from(asks("go on")))


def test_cursor_gets_its_own_shape(root, tmp_path):
    shop = repository(tmp_path / "shop")
    event = {
        **prompt(QUESTION, hook_event_name="beforeSubmitPrompt"),
        "workspace_roots": [str(shop)],
    }
    reply = json.loads(run_hook({**event, "cwd": None}, "--root", root, "--project", "auto").out)
    assert list(reply) == ["additional_context", "continue"] and reply["continue"] is True
    assert "6543" in reply["additional_context"]


def test_whatever_is_wrong_it_exits_0_and_prints_nothing(root, tmp_path):
    start = json.dumps(START).encode()
    for stdin, words in [
        (b"", ["hook"]),
        (b"\xff{broken", ["hook"]),
        (b"[]", ["hook"]),
        (b'{"hook_event_name": "Stop"}', ["hook"]),
        (b'{"hook_event_name": "UserPromptSubmit", "prompt": 5}', ["hook"]),
        (start, ["hook", "--no-such-flag"]),
        (start, ["--no-such-flag", "hook"]),
        (start, ["hook", "extra"]),
        (start, ["hook", "--max-chars", "many"]),
    ]:
        done = run_process("--root", root, *words, stdin=stdin)
        assert (done.returncode, done.out) == (0, ""), words


def test_a_root_that_is_not_there_yet_is_an_empty_memory_and_is_not_made(tmp_path):
    assert "0 notes" in context_from(run_hook(START, "--root", tmp_path / "none"))
    assert not (tmp_path / "none").exists()


@pytest.mark.parametrize("config", ["[postit] hooks = false", "[postit]hooks=off # quiet"])
def test_gits_config_on_one_line_silences_it(root, config):
    agent = Agent(root)
    assert agent.starts()
    put(agent.folder, {".git/config": config})
    assert agent.starts() == ""
