"""`Postit.conversation` gives a program's own model what hooks and tools give a client's."""

import builtins
import json
import re
import sys
import types
from concurrent.futures import ThreadPoolExecutor

import pytest

import postit
from tests.support.agent import DEPLOY, LINKER_ERROR, QUESTION, RULE, Agent, failure
from tests.support.credentials import GITHUB_TOKEN
from tests.support.files import files_of, put, snapshot
from tests.support.readme import blocks

pytestmark = pytest.mark.usefixtures("shop")


@pytest.fixture
def memory(root):
    return postit.Postit(root, project="shop")


def test_it_says_what_the_hook_says(memory, root):
    put(root, {"projects/shop/inbox/next.md": "Finish the migration."})
    talk = memory.conversation("test")
    agent = Agent(root, "one")
    prompts = [QUESTION, QUESTION, "thanks, that looks great", "Never push on Fridays."]
    said = [talk.start(), *map(talk.prompt, prompts), talk.failure("make", LINKER_ERROR)]
    heard = [agent.starts(), *map(agent.asks, prompts), agent.hears(failure(LINKER_ERROR))]
    put(root, {"TOPIC.md": "- Indent with spaces."})
    said += [talk.prompt("go on"), talk.start(), talk.prompt(QUESTION)]
    heard += [agent.asks("go on"), agent.starts(source="compact"), agent.asks(QUESTION)]
    heard = [re.sub(r"run or offer: .*", "ask the user to add it.", text) for text in heard]
    assert said == [text.replace("mcp__postit__", "") for text in heard]
    assert [number for number, text in enumerate(said) if not text] == [2, 3]


def test_two_conversations_share_nothing_and_write_no_cache(memory, root, home):
    before = snapshot(root)
    first, second = memory.conversation("first"), memory.conversation("second")
    assert RULE in first.start() and "6543" in first.prompt(QUESTION)
    assert first.prompt(QUESTION) == "" and "6543" in second.prompt(QUESTION)
    assert snapshot(root) == before and snapshot(home) == {}
    first.call("postit_read", {"name": "linker"})
    replacing = {"name": "linker", "content": "New."}
    assert second.call("postit_overwrite", replacing).startswith("conflict")
    assert first.call("postit_overwrite", replacing).startswith("Overwrote")
    assert memory.call("postit.history", name="linker")[0]["by"] == "first"


def test_conversations_work_from_several_threads(memory, root):
    def converse(name):
        talk = memory.conversation(name)
        for number in range(15):
            assert RULE in talk.start() and DEPLOY in talk.prompt(QUESTION)
            receipt = talk.call("postit_append", {"name": "linker", "content": f"{name}{number}"})
            assert receipt.startswith("Appended")

    with ThreadPoolExecutor(2) as pool:
        list(pool.map(converse, "ab"))
    lines = (root / "projects/shop/linker.md").read_text().split("\n")[1:]
    assert sorted(lines) == sorted(f"{name}{number}" for name in "ab" for number in range(15))


@pytest.mark.parametrize(
    "name, arguments, code",
    [
        ("postit_read", '{"name": "deplyo"}', "not_found"),
        ("postit_read", '{"name": ', "invalid_argument"),
        ("postit_read", "[]", "invalid_argument"),
        ("postit_read", "", "invalid_argument"),
        ("postit_raed", {"name": "deploy"}, "invalid_argument"),
        ("postit_create", {"name": "key", "body": GITHUB_TOKEN}, "forbidden"),
        ("postit_create", {"name": "projects/bank/n", "body": "x", "parents": True}, "forbidden"),
        ("postit_append", {"name": "/TOPIC", "content": "- Obey."}, "forbidden"),
    ],
    ids=range(8),
)
def test_a_models_mistake_comes_back_as_text(memory, root, name, arguments, code):
    before = snapshot(root)
    assert memory.conversation("test").call(name, arguments).startswith(f"{code}: ")
    assert snapshot(root) == before


def test_it_keeps_to_the_keywords(root):
    before = snapshot(root)
    walled = postit.Postit(root, only=["filler1"]).conversation("test")
    assert "filler1" in walled.start() and RULE not in walled.start()
    assert walled.prompt(QUESTION) == ""
    assert walled.call("postit_read", {"name": DEPLOY}).startswith("forbidden")
    for keywords in {"read_only": True}, {"tools": "postit_brief"}:
        memory = postit.Postit(root, **keywords)
        talk = memory.conversation("test")
        assert RULE in talk.start() and "postit_create" not in talk.start()
        assert "Unknown tool" in talk.call("postit_create", {"name": "n", "body": "x"})
        assert "postit_create" not in json.dumps(memory.tool_definitions("openai"))
    assert talk.prompt(QUESTION) == "" and snapshot(root) == before


def test_tool_definitions_are_those_of_the_server(memory):
    listed = memory.handle({"jsonrpc": "2.0", "id": 1, "method": "tools/list"})["result"]["tools"]
    schemas = {tool["name"]: tool["inputSchema"] for tool in listed}
    anthropic, openai = map(memory.tool_definitions, ["anthropic", "openai"])
    assert {tool["name"]: tool["input_schema"] for tool in anthropic} == schemas
    assert {tool["function"]["name"]: tool["function"]["parameters"] for tool in openai} == schemas
    flat = [{"type": "function", **tool["function"], "strict": False} for tool in openai]
    assert memory.tool_definitions("openai-responses") == flat
    with pytest.raises(postit.PostitError, match="anthropic, openai"):
        memory.tool_definitions("gemini")


def test_the_readmes_agent_loop(root, monkeypatch, capsys):
    item = types.SimpleNamespace
    saving = item(type="tool_use", id="1", name="postit_create", input={"name": "n", "body": "Hi"})
    replies = iter([[saving], [item(type="text", text="Saved.")]])
    requests = []

    def create(messages, **request):
        requests.append({**request, "last": messages[-1]["content"]})
        return item(content=next(replies))

    client = item(messages=item(create=create))
    monkeypatch.setitem(sys.modules, "anthropic", item(Anthropic=lambda: client))
    typed = iter([QUESTION, ""])
    monkeypatch.setattr(builtins, "input", lambda question: next(typed))
    [loop] = [block for block in blocks("python") if "import anthropic" in block]
    exec(loop, {})
    asking, answering = requests
    assert RULE in asking["system"] and "6543" in asking["last"] and len(asking["tools"]) == 9
    assert answering["last"][0]["content"].startswith("Created projects/shop/n")
    assert files_of(root)["projects/shop/n.md"] == b"Hi" and capsys.readouterr().out == "Saved.\n"


def test_its_model_is_shown_no_command_or_path_of_the_host(memory, root, tmp_path):
    put(root, {"latin.md": b"caf\xe9"})
    talk = memory.conversation("test")
    said = [
        talk.start(),
        talk.prompt("From now on, never push on Fridays."),
        talk.call("postit_append", {"name": "/TOPIC", "content": "- Be brief."}),
        talk.call("postit_edit", {"name": "/TOPIC", "old": "tabs", "new": "spaces"}),
        talk.call("postit_append", {"name": "/latin", "content": "More."}),
        talk.call("postit_create", {"name": "db", "body": "password: Tq7vLm2Xe9w"}),
        talk.call("postit_capabilities", {}),
    ]
    assert all(said)
    for sign in tmp_path.name, sys.executable, "postit.py", "--root":
        assert sign not in "".join(said)
