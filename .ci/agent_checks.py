"""What must hold in a real agent after one `install --full`. Each check gets a fresh machine.

Checks look for their own markers, and so do not depend on postit's wording. A note's marker ends
the note, out of a preview's reach: it arrives only if a hook quotes the note.
"""

import json
import shutil

from agent_clients import CLIENTS, codex_delegation, write
from agent_sessions import SESSIONS
from mock_model import Call

MAIN_TOOLS = ["brief", "recall", "read", "create", "append", "edit"]
RULE = "Always glaze the teapots in cobalt blue."
SHARED_RULE = "Never serve the oolong lukewarm."
NEW_RULE = "Wrap each saucer in felt before shipping."
GREETING = "Good morning, marmot."

PADDING = (
    "This was settled after a long afternoon of trial and error, and is written down so that "
    "nobody has to go through all of that a second time. It has held ever since, on every laptop. "
    "Ask whoever is on duty before you change any of it, and say so at the next meeting."
)
QUESTION = "Which port does the staging database listen on?"
ANSWER_MARKER = "quokka7291"
ANSWER = f"The staging database listens on port 6543. {PADDING} Ticket {ANSWER_MARKER}.\n"

ERROR = "error: linker cannot find libkiln, undefined symbol kiln_fire"
REMEDY_MARKER = "narwhal4418"
REMEDY = f"On `{ERROR}`, run make vendor. {PADDING} Ticket {REMEDY_MARKER}.\n"

CHECKS = {}  # each check, and the clients that it applies to


def check(*client_names):
    def register(function):
        CHECKS[function] = client_names
        return function

    return register


def install_with_notes(machine):
    machine.write_note("TOPIC", f"{SHARED_RULE}\n")
    machine.write_note("projects/shop/TOPIC", f"{RULE}\n")
    machine.write_note("projects/shop/staging-database", ANSWER)
    machine.write_note("projects/shop/linker-libkiln", REMEDY)
    machine.install()


def assert_count(request, text, expected):
    found = request.text.count(text)
    assert found == expected, f"{text!r} is in the request {found} times, and not {expected}"


def assert_one_start(machine, request):
    """Copilot runs the hooks of a start and of its first prompt at once, so both may give rules."""
    assert_count(request, "linker-libkiln", 1)
    is_raced = machine.client_name == "copilot" and request.text.count(RULE) == 2
    assert_count(request, RULE, 2 if is_raced else 1)


@check(*CLIENTS)
def start_text_comes_once(machine):
    install_with_notes(machine)
    first = machine.ask(GREETING)[0]
    assert_one_start(machine, first)
    assert_count(first, ANSWER_MARKER, 0)  # else the marker would prove nothing in other checks
    missing = [tool for tool in MAIN_TOOLS if f"postit_{tool}" not in first.tools]
    assert not missing, f"tools not in the first request: {missing}"


@check(*CLIENTS)
def save_and_edit_need_no_approval(machine):
    machine.install()
    save = Call("postit_create", {"name": "deploy", "body": "Deploy on Monday."})
    edit = Call("postit_edit", {"name": "deploy", "old": "Monday", "new": "Tuesday"})
    last = machine.ask("Save the day of the deploy.", [save, edit])[-1]
    note = machine.root / "projects/shop/deploy.md"
    assert note.exists(), f"nothing was saved: {last.text[-600:]}"
    assert note.read_text() == "Deploy on Tuesday.", f"nothing was edited: {last.text[-600:]}"


@check("claude-code", "codex")
def late_server_is_waited_for(machine):
    """Left to themselves these two wait a second or two, and other checks would race them."""
    machine.install(parts=["--allow"])
    machine.delay_python(seconds=4)
    assert "postit_create" in machine.ask(GREETING)[0].tools, "the first request has no tools"


@check(*CLIENTS)
def question_brings_its_note(machine):
    install_with_notes(machine)
    assert_count(machine.ask(QUESTION)[0], ANSWER_MARKER, 1)


@check(*CLIENTS)
def another_repository_gets_none(machine):
    install_with_notes(machine)
    first = machine.ask(QUESTION, repository="blog")[0]
    assert SHARED_RULE in first.text, "the hooks did not run"
    for private in RULE, ANSWER_MARKER, "port 6543", "staging-database":
        assert_count(first, private, 0)


@check(*CLIENTS)
def only_a_failed_command_brings_its_note(machine):
    install_with_notes(machine)
    write(machine.folder / "shop/build.sh", f'echo "{ERROR}" >&2\nexit "$1"\n')
    calls = [machine.client.shell(f"sh build.sh {status}") for status in (0, 3)]
    before, passed, failed, *_ = machine.ask(GREETING, calls, machine.client.shell_flags)
    assert passed.text.count(ERROR) > before.text.count(ERROR), f"no output: {passed.text[-600:]}"
    assert_count(passed, "linker-libkiln", before.text.count("linker-libkiln"))
    assert_count(passed, REMEDY_MARKER, 0)
    assert_count(failed, REMEDY_MARKER, 1)


@check(*CLIENTS)
def resume_keeps_one_start_text_and_the_prompts(machine):
    install_with_notes(machine)
    machine.ask(GREETING)
    resumed = machine.resume("Carry on.")
    assert GREETING in resumed.text, "the earlier prompt is gone"
    assert_one_start(machine, resumed)


@check(*CLIENTS)
def missing_python_blocks_no_prompt(machine):
    install_with_notes(machine)
    machine.python.unlink()
    first = machine.ask(GREETING)[0]
    assert GREETING in first.text, "the prompt did not reach the model"
    assert RULE not in first.text, "the hook still ran, so `install` named another Python"


@check(*(name for name, client in CLIENTS.items() if client.briefs_subagents))
def subagent_has_the_rules(machine):
    install_with_notes(machine)
    first = machine.delegate(machine.client.delegate)
    assert_count(first, RULE, 1)
    for marker in ANSWER_MARKER, REMEDY_MARKER:
        assert_count(first, marker, 0)  # Copilot hands the index to the prompt hook as a prompt


@check("codex")
def forked_subagent_has_the_rules_once(machine):
    install_with_notes(machine)
    assert_count(machine.delegate(codex_delegation("all")), RULE, 1)


@check("claude-code")
def appended_rule_comes_whole_among_600_notes(machine):
    machine.write_note("projects/shop/TOPIC", f"{RULE}\n")
    for number in range(600):
        machine.write_note(f"projects/shop/batch-{number}", f"Batch {number} is fired. {PADDING}")
    machine.install()
    rule = (
        "Before any release, pack each teapot in straw, weigh the crate twice, write the weight "
        "on its lid in chalk, and have a second person read it back; if the two figures differ by "
        "more than ten grams, unpack the crate and start again, however late in the day it is."
    )
    append = Call("postit_append", {"name": "projects/shop/TOPIC", "content": rule})
    machine.ask("Add my rule on packing.", [append])
    first = machine.ask(GREETING)[0]
    assert_count(first, rule, 1)
    assert_count(first, RULE, 1)


@check("claude-code")
def repeated_question_brings_its_note_once(machine):
    install_with_notes(machine)
    assert_count(machine.ask(QUESTION)[0], ANSWER_MARKER, 1)
    again = machine.resume(QUESTION)
    assert_count(again, QUESTION, 2)
    assert_count(again, ANSWER_MARKER, 1)


@check("claude-code")
def repository_notes_are_listed_and_recalled(machine):
    write(machine.folder / "shop/docs/adr/0001-staging-database.md", ANSWER)
    write(machine.folder / "shop/docs/adr/0002-linker.md", REMEDY)
    machine.git("add", ".")
    machine.git("commit", "-q", "-m", "Record two decisions")
    machine.install("--repo-notes", "auto")
    assert "repo:docs/adr" in machine.ask(GREETING)[0].text, "the start text lists no record"
    asked = machine.ask(QUESTION)[0]
    assert_count(asked, ANSWER_MARKER, 1)
    assert_count(asked, REMEDY_MARKER, 0)
    changes = machine.git("status", "--porcelain")
    assert not changes, f"the checkout changed:\n{changes}"


@check(*SESSIONS)
def running_session_and_user_hear_of_a_changed_rule_once(machine):
    install_with_notes(machine)
    mended = RULE.replace("cobalt blue", "jade green")
    append = Call("postit_append", {"name": "TOPIC", "content": f"- {NEW_RULE}"})
    with SESSIONS[machine.client_name](machine) as session:
        assert_count(session.ask(GREETING), RULE, 1)
        machine.write_note("projects/shop/TOPIC", f"{mended}\n")
        assert_count(session.ask("go on", [append]), mended, 1)
        given = session.ask("go on").text.count(mended)  # the page has changed again
        assert_count(session.ask("go on"), mended, given)
    for rule in mended, NEW_RULE:
        quoting = [notice for notice in session.notices if rule in notice]
        assert len(quoting) == 1, f"the user did not hear {rule!r} once: {session.notices}"


@check("claude-code")
def rules_come_once_with_no_hooks(machine):
    machine.write_note("TOPIC", f"{SHARED_RULE}\n")
    machine.write_note("projects/shop/TOPIC", f"{RULE}\n")
    machine.install(parts=[])
    assert "hooks" not in json.loads((machine.home / ".claude/settings.json").read_text())
    first = machine.ask(GREETING)[0]
    assert_count(first, SHARED_RULE, 1)
    assert_count(first, RULE, 1)


@check("claude-code")
def server_that_starts_at_home_saves_in_the_project_of_its_root(machine):
    """The entry is made by hand, with no --project, and hides the folder as VS Code does."""
    at_home = ["-u", "CLAUDE_PROJECT_DIR", "-C", machine.home, machine.python, machine.script]
    entry = {"command": "env", "args": [*map(str, at_home), "--always-load"]}
    write(machine.home / ".claude.json", json.dumps({"mcpServers": {"postit": entry}}))
    save = Call("postit_create", {"name": "deploy", "body": "Deploy on Monday."})
    machine.ask(GREETING, [save], ["--allowedTools=mcp__postit"])
    root = machine.home / ".agent-postit"
    saved = [note.relative_to(root).as_posix() for note in root.rglob("*.md")]
    assert saved == ["projects/shop/deploy.md"], saved


@check("claude-code", "codex")
def committed_config_works_in_a_teammates_clone(machine):
    write(machine.folder / "shop/tools/postit.py", machine.script.read_text())
    words = ["tools/postit.py", "install", machine.client_name, "--scope=project", "--full", "-y"]
    machine.run([machine.python, *words], machine.folder / "shop")
    machine.git("add", ".")
    machine.git("commit", "-q", "-m", "Add postit")
    machine.git("clone", "-q", ".", "../my work/shop")
    clone = machine.folder / "my work/shop"
    machine.git("-C", clone, "remote", "set-url", "origin", "git@example.com:shop.git")
    shutil.rmtree(machine.folder / "shop")  # so that no path into it can work
    for name in "newcomer", "veteran":
        machine.log_in(name)
        machine.root = machine.home / ".agent-postit"
        trust = {"projects": {str(clone): {"hasTrustDialogAccepted": True}}}
        write(machine.home / ".claude.json", json.dumps(trust))  # as Claude Code asks a person
        machine.write_note("TOPIC", f"{SHARED_RULE}\n")
        machine.write_note("kettle", f"It is descaled by {REMEDY_MARKER}.\n")
        if name == "veteran":
            machine.install()
        save = Call("postit_create", {"name": "deploy", "body": "Deploy on Monday."})
        first, last = machine.ask(GREETING, [save], repository="my work/shop")
        assert SHARED_RULE in first.text, f"the {name} got no rules"
        assert_count(first, REMEDY_MARKER, 1)  # so one hook gave the index
        note = machine.root / "projects/shop/deploy.md"
        assert note.exists(), f"the {name} saved nothing: {last.text[-600:]}"
