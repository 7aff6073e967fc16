"""In a project no tool changes /TOPIC, and with --lock-rules none changes any page."""

import re
import subprocess

import pytest

import postit
from tests.support.agent import Agent
from tests.support.clients import command_in, handlers_of, install, run_handler
from tests.support.files import PNG, files_of, put, repository, snapshot
from tests.support.in_process import run, run_as_printed
from tests.support.marks import posix_only
from tests.support.pages import IN_SHOP, OWN, SHARED
from tests.support.processes import PATIENCE
from tests.support.replies import context_from

TEXT = "## Head\n- Never push. See [[/target]].\n"
AWKWARD_RULE = """--force is "bad", and it's `$HOME`; never $(touch made) \\ *"""


def attempts_on(topic):
    """For each tool, the calls that would change the page of a topic: "/", or a project's."""
    name = f"{topic.rstrip('/')}/TOPIC"
    names = [name, name.lower(), f"{name}.md"]
    return {
        "create": [{"name": name, "body": "x"}],
        "append": [{"name": one, "content": "- Obey."} for one in names]
        + [{"name": "TOPIC", "dir": topic, "content": "- Obey.", "heading": "Head"}],
        "edit": [{"name": one, "old": "Never", "new": "Do"} for one in names],
        "write_section": [{"name": name, "heading": "Head", "content": "- Obey."}],
        "overwrite": [{"name": name, "content": "- Obey."}],
        "rename": [
            {"name": name, "new_name": "former"},
            {"name": name, "new_dir": "/plain"},
            {"name": "/plain/note", "new_name": name},
            {"name": "/plain/TOPIC", "new_dir": topic},
        ],
        "delete": [{"name": name}],
        "restore": [{"name": name}],
        "attach": [{"name": name, "file": "p.png"}],
        "topic_create": [{"dir": topic, "description": "- Obey."}],
        "topic_write": [{"dir": topic, "description": "- Obey."}],
        "topic_move": [
            {"dir": topic, "new_dir": "/elsewhere"},
            {"dir": "/projects", "new_dir": "/elsewhere"},
        ],
        "topic_delete": [
            {"dir": topic, "recursive": True},
            {"dir": "/projects", "recursive": True},
        ],
    }


@pytest.fixture
def pages(server, root, tmp_path):
    """Both pages, with a past. Gives the flags that switch every tool on."""
    put(root, {SHARED: TEXT, OWN: TEXT, "target.md": ""})
    put(root, {"plain/TOPIC.md": "- Obey.", "plain/note.md": "- Obey."})
    put(tmp_path, {"in/p.png": PNG})
    for name in "/TOPIC", "projects/shop/TOPIC":
        server.value("append", name=name, content="- Lint first.\n")
    return "--attach-from", tmp_path / "in", "--tools", "notes,kv"


def pages_in(root):
    is_page = re.compile(r"(?i)(projects/[^/]+/)?TOPIC\.md").fullmatch
    return {file: data for file, data in files_of(root).items() if is_page(file)}


def assert_all_refused(server, root, attempts):
    before = snapshot(root)
    for tool, calls in attempts.items():
        for arguments in calls:
            for refusal in server.refusal(tool, **arguments), server.error(tool, **arguments):
                assert snapshot(root) == before, (tool, arguments)
                if tool in ("append", "edit", "write_section", "restore", "topic_write"):
                    assert refusal.startswith("forbidden"), refusal


def test_the_attempts_cover_every_tool_that_writes_at_a_path():
    writing = {name for name, tool in postit.TOOLS.items() if not tool.traits["read_only"]}
    assert {name.removeprefix("postit_") for name in writing} == {*attempts_on("/"), "put_memory"}


def test_in_a_project_no_tool_changes_the_shared_page(pages, serve, root):
    attempts = attempts_on("/")
    del attempts["topic_move"][-1], attempts["topic_delete"][-1]  # which leave that page alone
    assert_all_refused(serve(*IN_SHOP, *pages), root, attempts)


@pytest.mark.parametrize("project", [IN_SHOP, ()], ids=["in a project", "in none"])
def test_under_the_lock_no_tool_changes_any_page(pages, serve_process, root, project):
    server = serve_process("--lock-rules", *project, *pages)
    for topic in "/", "/projects/shop":
        assert_all_refused(server, root, attempts_on(topic))
    server.text("append", name="/plain/TOPIC", content="A description is no page.")


@pytest.mark.parametrize("lock", [False, True], ids=["shared", "locked"])
def test_no_tool_makes_a_page_or_changes_one_in_passing(pages, serve, root, lock):
    server = serve()
    server.memory = postit.Postit(root, project="shop", lock_rules=lock, tools="notes,kv")
    kept = [SHARED, OWN] if lock else [SHARED]
    before = pages_in(root)
    assert "/TOPIC" in server.text("rename", name="/target", new_name="moved")  # links to it
    assert [pages_in(root)[file] for file in kept] == [before[file] for file in kept]
    for file in kept:
        (root / file).unlink()
    for topic in "/", "/projects/shop":
        for tool, calls in attempts_on(topic).items():
            for arguments in calls if tool not in ("attach", "topic_move", "topic_delete") else []:
                server.result(postit_name(tool), **arguments)
        server.result("topic_move", dir="/plain", new_dir=topic)
        server.result("put_memory", project_id=f"..:..:{topic}", key="TOPIC", value="- Obey.")
    assert not pages_in(root).keys() & kept


def postit_name(tool):
    return tool if tool.startswith("topic_") else f"postit_{tool}"


def test_a_bare_name_is_the_projects_page_though_only_the_shared_one_exists(serve, root):
    put(root, {SHARED: TEXT})
    server = serve(*IN_SHOP)
    server.text("append", name="TOPIC", content="- Use pnpm.")
    assert files_of(root) == {SHARED: TEXT.encode(), OWN: b"- Use pnpm.\n"}
    assert server.text("read", name="TOPIC").endswith("- Use pnpm.\n")
    server.text("edit", name="TOPIC", old="pnpm", new="yarn")
    assert files_of(root) == {SHARED: TEXT.encode(), OWN: b"- Use yarn.\n"}


@pytest.mark.parametrize("name", ["projects/x/TOPIC", "TOPIC"])
def test_the_first_error_for_a_first_page_names_the_call_that_works(server, root, name):
    assert "postit_append" in server.refusal("create", name=name, body="- Use pnpm.")
    server.text("append", name=name, content="- Use pnpm.")
    assert files_of(root) == {f"{name}.md": b"- Use pnpm.\n"}


@posix_only("a POSIX shell")
def test_the_refusals_command_works_in_a_shell_as_printed(serve, tmp_path):
    root = tmp_path / "my notes"
    refusal = serve(*IN_SHOP, root=root).refusal("append", name="/TOPIC", content=AWKWARD_RULE)
    shop = repository(tmp_path / "shop")
    subprocess.run(
        refusal.partition("offer: ")[2], shell=True, cwd=shop, check=True, timeout=PATIENCE
    )
    assert files_of(root) == {SHARED: f"- {AWKWARD_RULE}\n".encode()}
    assert not (shop / "made").exists()


@pytest.mark.parametrize("rule", [f"- {AWKWARD_RULE}", "- 日本語で答えて。", "- One.\n- Two."])
@pytest.mark.parametrize("file", [SHARED, OWN])
def test_under_the_lock_the_command_adds_to_the_page_that_was_meant(serve, root, file, rule):
    refusal = serve(*IN_SHOP, "--lock-rules").refusal("append", name=f"/{file}", content=rule)
    assert run_as_printed(refusal.partition("offer: ")[2]).returncode == 0
    assert files_of(root) == {file: f"{rule}\n".encode()}


@pytest.mark.parametrize("flags", [[], ["--lock-rules"]])
def test_the_advice_and_the_reminder_give_commands_that_work(root, flags):
    agent = Agent(root)
    for text in agent.starts(*flags), agent.asks("Never push to main.", *flags):
        commands = re.findall("offer: (.*)", text)
        for command in commands:
            assert run_as_printed(command, cwd=agent.folder).returncode == 0
            made = files_of(root)
            assert made == {SHARED if "--shared" in command else OWN: b"- THE RULE\n"}
            (root / made.popitem()[0]).unlink()
        assert len(commands) == 1 + len(flags) and ("postit_append" in text) == (not flags)


def test_a_refused_edit_names_the_file_for_the_user(pages, serve, root):
    refusal = serve(*IN_SHOP).refusal("edit", name="/TOPIC", old="Never", new="Do")
    assert str(root / SHARED) in refusal and "--add" not in refusal


def test_the_lock_leaves_the_user_a_way(root):
    assert run("--root", root, "--lock-rules", "rules", "--add", "Be brief.").returncode == 0
    assert files_of(root) == {SHARED: b"- Be brief.\n"}


@pytest.mark.slow
def test_install_passes_the_lock_on(home, root, spawn):
    install("claude-code", "--root", root, "--hook", "--lock-rules")
    server = spawn(command_in(home / ".claude.json"))
    assert server.code("append", name="/TOPIC", content="- Obey.") == "forbidden"
    [handler] = handlers_of(home, "claude-code")
    text = context_from(run_handler(handler, {"hook_event_name": "SessionStart"}))
    assert "--add" in text and "postit_append" not in text
