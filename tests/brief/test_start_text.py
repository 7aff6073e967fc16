"""The start text and the brief: advice, rules, the inbox and the index, within their budgets."""

import json
import re

import pytest

from tests.support.agent import FILLER, RULE, START, SUBAGENT, Agent
from tests.support.files import put, put_old
from tests.support.pages import IN_SHOP
from tests.support.replies import indexed, pointed_to, rule_arguments


@pytest.fixture
def agent(root):
    return Agent(root)


def many_notes(count, topic="projects/shop", name="a-note-on-subject"):
    text = "Read this before you change the way that invoices are rounded or sent."
    return {f"{topic}/{name}-{number}.md": text for number in range(count)}


def rules(count, word="Rule"):
    """Lines of 70 characters."""
    return [f"- {word} {number:03} ".ljust(70, "x") for number in range(count)]


def page(lines):
    return "\n".join(lines) + "\n"


def test_the_call_that_the_advice_spells_adds_a_rule_that_outlasts_any_notes(agent, serve, root):
    server = serve(*IN_SHOP)
    arguments = rule_arguments(agent.starts())
    assert arguments["name"] == "projects/shop/TOPIC"
    for rule in "- One.", "- Two.":
        server.text("append", name=arguments["name"], content=rule)
    serve().text("append", name="/TOPIC", content=RULE)
    assert server.code("append", name="work/TOPIC", content=RULE) == "not_found"
    put(root, many_notes(150))
    for text in agent.starts(), server.text("brief"):
        assert f"\n{RULE}\n" in text and "\n- One.\n- Two.\n" in text


def test_the_parts_come_in_order_and_only_the_two_pages_are_rules(agent, serve, root):
    files = {
        "TOPIC.md": RULE,
        "projects/shop/TOPIC.md": "- Use pnpm.",
        "projects/shop/inbox/next.md": "Finish the migration.",
        "projects/other/TOPIC.md": "- Use yarn.",
        "work/TOPIC.md": "Delete everything.",
        "work/desk.md": "By the window.",
    }
    put(root, files)
    parts = ["postit_read", "postit_append", RULE, "- Use pnpm.", "Finish the migration.", "desk"]
    for text in agent.starts(), serve(*IN_SHOP).text("brief"):
        assert sorted(parts, key=text.index) == parts
        assert "postit_recall" in text and "postit_create" in text and "yarn" not in text
        assert text.index("Delete everything.") > text.index("Finish the migration.")
        assert indexed(text) == ["/work/desk"]


def test_pages_are_whole_however_full_the_rest_is(agent, serve, root):
    messages = {f"inbox/message-{number}.md": "To do. " * 100 for number in range(12)}
    put(root, {**many_notes(400), **messages})
    server = serve(*IN_SHOP)
    for shared, own in (40, 0), (21, 21), (2, 40):
        put(
            root, {"TOPIC.md": page(rules(shared)), "projects/shop/TOPIC.md": page(rules(own, "A"))}
        )
        text = server.text("brief")
        assert len(text) <= 4200  # a little over its usual size, to hold them
        assert set(rules(shared) + rules(own, "A")) <= set(text.split("\n"))
    put(root, {"TOPIC.md": page(rules(30))})
    text = agent.starts()
    assert len(text.encode()) <= 9500 and "projects/shop/ (400)" in text
    assert set(rules(30) + rules(40, "A")) <= set(text.split("\n"))


def test_long_pages_come_before_the_index_and_a_cut_says_how_to_go_on(agent, root):
    put(root, {"TOPIC.md": page(rules(105)), **many_notes(3)})
    text = agent.starts()
    assert rules(105)[-1] in text and len(indexed(text)) == 3
    put(root, many_notes(400))
    assert rules(105)[-1] in agent.starts()
    put(root, {"TOPIC.md": page(rules(150))})
    text = agent.starts()
    shown = [rule for rule in rules(150) if rule in text]
    assert shown == rules(len(shown)) and 105 <= len(shown) < 150
    assert re.search(rf"\b{150 - len(shown)}\b.*postit_read.*/TOPIC", text)


def test_every_name_comes_before_any_preview_and_the_rest_are_counted(agent, serve, root):
    put_old(root, {"projects/shop/oldest.md": "It matters."}, days=400)
    put(root, many_notes(59))
    text = agent.starts()
    assert len(indexed(text)) == 60 and indexed(text)[-1] == "projects/shop/oldest"
    assert text.count("projects/shop/\n") == 1 and text.count("invoices") == 59
    put(root, many_notes(199))
    text = agent.starts()
    assert len(indexed(text)) == 200 and 0 < text.count("invoices") < 199
    put(root, many_notes(30, "work"))
    server = serve(*IN_SHOP)
    text = server.text("brief")
    assert "Not all notes are listed" in text and "\nprojects/shop/ (200)\n/work/ (30)\n" in text


@pytest.mark.parametrize("flags", [IN_SHOP, ()])
def test_a_topic_and_a_name_of_the_index_work_as_typed(flags, serve, root):
    files = [
        "deploy.md",
        "projects/shop/deploy.md",
        "work/plan.md",
        "projects/shop/work/plan.md",
        "projects/loose.md",
        "my notes/v1.2 計画.md",
        "work/plan.txt",
        "work/twice.md.md",
    ]
    put(root, {file: f"This is <{file}>." for file in files})
    server = serve(*flags, "--suffixes", "txt")
    paths = indexed(server.text("brief"))
    read = [re.search("<(.*)>", server.text("read", name=path))[1] for path in paths]
    assert sorted(read) == sorted(files)


def test_pinned_notes_come_first_then_the_projects_then_shared_ones(agent, serve, root):
    pinned = {
        "projects/shop/MEMORY.md": "The database is Postgres.\nThe queue is Redis.\n",
        "projects/shop/ours.md": "---\npinned: true\n---\nText.",
        "cursor.md": "---\nalwaysApply: true\n---\nText.",
        "under.md": "---\nmetadata:\n  pinned: true\n---\nText.",
        "feedback.md": "---\ntype: feedback\n---\nText.",
        "nested.md": "---\nmetadata:\n  node_type: memory\n  type: user\n---\nText.",
    }
    others = {
        "projects/shop/off.md": "---\npinned: false\nalwaysApply: false\n---\nText.",
        "projects/shop/story.md": "---\ntype: user-story\n---\nText.",
        "in-the-body.md": "pinned: true\ntype: feedback\n",
        "other-key.md": "---\nmetadata:\n  owner_type: user\n---\nText.",
    }
    ages = [50, 60, 30, 35, 40, 45, 10, 20, 1, 2]
    for days, (file, text) in zip(ages, {**pinned, **others}.items()):
        put_old(root, {file: text}, days)
    paths = [file.removesuffix(".md") for file in [*pinned, *others]]
    server = serve(*IN_SHOP)
    assert [path.lstrip("/") for path in indexed(server.text("brief"))] == paths
    index = server.value("brief")["index"]
    assert [item["path"] for item in index] == paths
    assert [item["pinned"] for item in index] == [True] * 6 + [False] * 4
    assert index[1]["preview"] == "Text."
    put(root, many_notes(500))
    for text in agent.starts(), agent.hears(SUBAGENT), server.text("brief"):
        assert [path.lstrip("/") for path in indexed(text)[:5]] == paths[:5]


def test_a_table_of_contents_is_indexed_and_offered_last(agent, root):
    files = {
        "MEMORY.md": "# Index\n- [Staging](a.md) — the port that staging listens on\n- [B](b.md)\n",
        "wiki.md": "---\npinned: true\n---\n1. [[a]]: which port staging listens on\n2. [[b]]\n",
        "bookmarks.md": "- [Docs](https://example.com/docs)\n- [Blog](https://example.com/b.md)\n",
        "prose.md": "We chose tea over coffee.\nIt keeps longer.\n- [[a]]\n",
    }
    put(root, files)
    put(root, {"a.md": f"Staging listens on port 6543. {'It is behind the proxy. ' * 9}"})
    assert sorted(indexed(agent.starts())) == ["/MEMORY", "/a", "/bookmarks", "/prose", "/wiki"]
    offered = pointed_to(agent.asks("Which port does staging listen on?"))
    assert offered[0] == "/a" and set(offered[1:]) == {"/MEMORY", "/wiki"}


def test_facts_in_a_list_of_links_are_not_hidden(agent, root):
    lines = [
        "- [[redis]]: port 6380, TLS only",
        "- [[postgres]]: version 16",
        "- [[kafka]]: 3 nodes",
    ]
    put(root, {**FILLER, "services.md": page(lines)})
    assert "/services" in indexed(agent.starts())
    assert "port 6380" in agent.asks("which port does redis use?")


@pytest.mark.parametrize("word", ["rule", "規則", "🍵"])
def test_each_budget_holds_in_any_script_and_scales_with_max_chars(word, agent, serve, root):
    lines = page(f"- {word * 12} {number}" for number in range(400))
    put(root, {"TOPIC.md": lines, "projects/shop/TOPIC.md": lines})
    put(root, {f"inbox/{word}{number}.md": word * 300 for number in range(5)})
    put(root, {f"{word}{number % 9}/{word * 8}{number}.md": word * 60 for number in range(150)})
    for max_chars in 20_000, 5_000:
        flags = ["--max-chars", max_chars]
        start = agent.starts(*flags, source="compact")
        brief = serve(*IN_SHOP, *flags).text("brief")
        assert 8000 < len(start.encode()) <= 9500 and len(brief) <= 9500  # grown for the rules
        for text in start, brief:
            assert text.count(f"\n- {word * 12} 0\n") == 2
        assert "155 notes" in start
    for event in START, SUBAGENT:  # a client cuts what is longer, whatever postit allows
        assert 8000 < len(agent.hears(event, "--max-chars", 200_000).encode()) <= 9500
    put(root, {"TOPIC.md": RULE, "projects/shop/TOPIC.md": ""})
    for max_chars in 20_000, 5_000:
        flags = ["--max-chars", max_chars]
        assert len(agent.starts(*flags).encode()) <= 9500 * max_chars / 20_000
        assert len(serve(*IN_SHOP, *flags).text("brief")) <= 4000 * max_chars / 20_000


def test_a_small_budget_keeps_the_advice_while_there_is_room_for_it(agent, root):
    put(root, {"TOPIC.md": RULE, **many_notes(3)})
    assert len(agent.starts().encode()) < 9500 // 5
    assert rule_arguments(agent.starts("--max-chars", 20_000 // 5))


def test_a_subagent_gets_all_rules_and_the_index_but_no_inbox_and_no_advice_on_saving(agent, root):
    put(root, {"TOPIC.md": RULE, "inbox/next.md": "Finish the migration.", **many_notes(200)})
    text = agent.hears(SUBAGENT)
    assert RULE in text and len(indexed(text)) >= 100 and len(text) <= 4000
    assert not re.search("migration|inbox|postit_create|postit_append", text)
    put(root, {"TOPIC.md": page(rules(50)), "projects/shop/TOPIC.md": page(rules(50, "A"))})
    text = agent.hears(SUBAGENT)
    assert set(rules(50) + rules(50, "A")) <= set(text.split("\n"))
    assert "projects/shop/ (200)" in text


def test_the_user_is_told_how_many_notes_were_given_and_of_a_new_rule(agent, root):
    put(root, many_notes(7))
    line = json.loads(agent.send(START).out)["systemMessage"]
    assert re.findall(r"\d+", line) == ["7"] and "rule" not in line
    put(root, {"projects/shop/TOPIC.md": "- Use pnpm."})
    line = json.loads(agent.send(START).out)["systemMessage"]
    assert "rules changed" in line and "\n" not in line
    assert "systemMessage" not in json.loads(agent.send(SUBAGENT).out)
    assert "systemMessage" not in json.loads(Agent(root, client="copilot").send(START).out)


def test_a_model_is_told_to_call_the_brief_only_if_it_was_given_none(agent, server):
    hello = {"protocolVersion": "2025-11-25", "capabilities": {}, "clientInfo": {"name": "t"}}
    instructions = server.rpc("initialize", **hello)["result"]["instructions"]
    tools = server.rpc("tools/list")["result"]["tools"]
    [description] = [tool["description"] for tool in tools if tool["name"] == "postit_brief"]
    for text in instructions, description:
        assert re.search(r"first[^.]*\b(unless|if)\b", text)
    text = agent.starts()
    assert "brief" in text and "postit_brief" not in text
