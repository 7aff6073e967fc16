"""A credential in a note is shown by a read of that note, and by nothing else."""

import json
import zipfile

import pytest

import postit
from tests.support.agent import START, SUBAGENT, Agent, failure, prompt
from tests.support.credentials import GITHUB_TOKEN, VALUE, pieces_in
from tests.support.files import PNG, put, snapshot
from tests.support.in_process import findings_in, run, run_as_printed
from tests.support.pages import instructions_of

FACT = "The zebra deploy needs a login to the staging registry"
SPELLINGS = {"known": GITHUB_TOKEN, "named": f"secret: `{VALUE}`"}
BY_NAME = ("read", "read_section", "read_lines", "topic_read")
CALLS = [  # in an order in which each has something to show
    ("brief", {}),
    ("brief", {"dir": "work"}),
    ("recall", {"query": "zebra deploy login"}),
    ("recall", {"query": VALUE[:-1] + "x"}),
    ("search", {"pattern": "zebra"}),
    ("search", {"pattern": "registry.{12}"}),
    ("recent", {}),
    ("ls", {"recursive": True}),
    ("ls", {"name": "work/deploy"}),
    ("history", {"diff": True}),
    ("history", {"name": "work/deploy", "diff": True}),
    ("history", {"name": "work/deploy", "at": "0s", "diff": True}),
    ("history", {"since": "1d", "diff": True}),
    ("capabilities", {}),
    ("look", {"name": "work/deploy"}),
    ("read_section", {"name": "work/deploy", "heading": "Missing"}),
    ("create", {"name": "twin", "body": f"{FACT}."}),
    ("append", {"name": "work/deploy", "content": f"{FACT}, token."}),
    ("append", {"name": "TOPIC", "content": f"- {FACT}."}),
    ("attach", {"name": "work/deploy", "file": "p.png"}),
    ("edit", {"name": "work/deploy", "old": f"{FACT}, tokn", "new": "x"}),
    ("edit", {"name": "work/deploy", "old": "zebra", "new": "x"}),
    ("overwrite", {"name": "work/deploy", "content": "x"}),
    ("write_section", {"name": "work/deploy", "heading": "Zebra", "content": "x"}),
    ("topic_write", {"dir": "work", "description": "x"}),
    ("topic_create", {"dir": "work", "description": "x"}),
    ("rename", {"name": "work/deploy", "new_name": "shipping"}),
    ("delete", {"name": "work/shipping"}),
    ("restore", {"name": "work/shipping"}),
    ("topic_move", {"dir": "work", "new_dir": "job"}),
    ("topic_delete", {"dir": "job", "recursive": True}),
]


@pytest.fixture(params=SPELLINGS)
def line(request, server, root):
    """The line that holds the credential, in every kind of place."""
    line = f"{FACT}, {SPELLINGS[request.param]}"
    put(root, {"TOPIC.md": f"- {line}\n- {line}\n", "work/TOPIC.md": line, "inbox/m.md": line})
    put(root, {"pinned.md": f"---\npinned: true\ndescription: {line}\n---\n# {line}\n"})
    put(root, {"long.md": f"{'word ' * 14}{SPELLINGS[request.param]} zebra {'word ' * 99}"})
    server.value("create", name="work/deploy", body="First.\n")
    server.value("append", name="work/deploy", content=f"## Zebra\n{line}\n")
    return line


def test_only_a_read_by_name_shows_it_to_a_model(serve, line, tmp_path):
    put(tmp_path, {"in/p.png": PNG})
    reader = serve()
    assert line in reader.text("read", name="work/deploy")
    assert line in reader.text("read_section", name="work/deploy", heading="Zebra")
    assert line in reader.text("read_lines", name="work/deploy", start=3, end=3)
    assert line in reader.text("topic_read", dir="work")
    assert line in reader.text("history", name="work/deploy", at="0s")
    assert line in reader.value("recall", query="zebra deploy")[0]["snippet"]
    server = serve("--attach-from", tmp_path / "in")
    names = {name.removeprefix("postit_") for name in server.tool_names()}
    assert names == {*BY_NAME, *(tool for tool, _ in CALLS)}
    for tool, arguments in CALLS:
        name = tool if tool.startswith("topic") else f"postit_{tool}"
        reply = json.dumps(server.result(name, **arguments))
        assert not pieces_in(reply.replace(VALUE[:-1].lower() + "x", "")), (tool, reply)


def test_no_prompt_resource_list_or_instruction_shows_it(server, line):
    texts = [instructions_of(server), server.rpc("tools/list"), server.rpc("resources/list")]
    texts.append(server.rpc("resources/read", uri="postit://brief"))
    for listed in server.rpc("prompts/list")["result"]["prompts"]:
        arguments = {one["name"]: "zebra" for one in listed.get("arguments", []) if one["required"]}
        texts.append(server.rpc("prompts/get", name=listed["name"], arguments=arguments)["result"])
    assert FACT in texts[0] and not pieces_in(json.dumps(texts))


def test_no_hook_shows_it(root, line):
    for event in START, SUBAGENT, prompt(f"{FACT}?"), failure(FACT):
        said = Agent(root).send(event).out
        assert "[secret]" in said and not pieces_in(said)
    agent = Agent(root, "one")
    agent.starts()
    put(root, {"TOPIC.md": f"- Now: {line}\n"})
    said = agent.send(prompt("go on")).out
    assert said.count("[secret]") == 2 and not pieces_in(said)


def test_no_command_shows_it(root, line):
    commands = [
        ["rules", "--all"], ["rules", "--add", FACT], ["review", "--diff"], ["explain"],
        ["explain", FACT], ["doctor"], ["doctor", "--json"], ["stats"], ["brief"], ["recent"],
        ["recall", FACT], ["search", "zebra"], ["ls", "--recursive"], ["history", "--diff"],
        ["export", "e.zip"], ["import", "e.zip"], ["convert", "--from", "gbk"],
        ["rollback", "1h", "--dry-run"], ["prune", "--keep", "1", "--dry-run"],
        ["purge", "work/deploy", "--dry-run"],
    ]  # fmt: skip
    untried = set(postit.COMMANDS) - {words[0] for words in commands}
    assert untried == {"install", "uninstall", "hook"}
    for words in commands:
        done = run("--root", root, *words)
        assert done.returncode < 2 and not pieces_in(done.out + done.err), words


def test_a_model_that_was_shown_the_mask_cannot_write_it_over_the_value(server, root, line):
    masked = server.text("search", pattern="registry", dir="work").rpartition("3: ")[2]
    assert "[secret]" in masked
    before = snapshot(root)
    version = server.value("read", name="work/deploy")["version"]
    for more in {}, {}, {"if_version": version}:
        for tool, place in ("overwrite", {}), ("write_section", {"heading": "Zebra"}):
            refusal = server.refusal(tool, name="work/deploy", content=masked, **place, **more)
            assert refusal.startswith("conflict")
    assert "no_match" in server.refusal("edit", name="work/deploy", old=masked, new=f"{masked}!")
    assert snapshot(root) == before


def test_doctor_and_export_name_one_that_is_only_in_history(server, root, tmp_path):
    for name in "edited", "deleted":
        server.value("create", name=name, body=f"Use token={VALUE} here.")
    assert "purge" in server.text("edit", name="edited", old=f"token={VALUE}", new="the vault")
    assert "purge" in server.text("delete", name="deleted")
    findings = findings_in(root)
    assert sorted(one["problem"].split()[0] for one in findings) == ["deleted", "edited"]
    exported = run("--root", root, "export", tmp_path / "e.zip").out
    assert all(one["problem"] in exported for one in findings) and "purge" in exported
    command = findings[0]["fix"].split("`")[1]
    assert run_as_printed(f"{command} --yes", stdin=VALUE.encode()).returncode == 0
    assert findings_in(root) == []
    assert "purge" not in run("--root", root, "export", tmp_path / "f.zip").out
    with zipfile.ZipFile(tmp_path / "f.zip") as archive:
        assert not any(VALUE.encode() in archive.read(name) for name in archive.namelist())


def test_a_password_that_a_status_or_a_heading_repeats_is_masked_there(server, root):
    password = "plum-Otter-4471"
    put(root, {"db.md": f"Status: on {password}\n\n## Use {password}\npassword: {password}\n"})
    replies = [
        server.text("ls"),
        server.text("read_section", name="db", heading="Missing"),
        server.refusal("append", name="db", content="x", heading="Missing"),
    ]
    assert all("[secret]" in reply and password not in reply for reply in replies)
