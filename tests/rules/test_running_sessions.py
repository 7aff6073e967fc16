"""A change to a page reaches a running session with its next prompt, once."""

import pytest

from tests.support.agent import NOTES, QUESTION, RULE, START, Agent, prompt
from tests.support.files import put
from tests.support.pages import IN_SHOP, OWN, SHARED, numbered_rules, page, told_user

PUSH = "- Always push."


@pytest.fixture
def agent(root):
    put(root, {**NOTES, OWN: page(PUSH, "- Use pnpm.")})
    agent = Agent(root, "one")
    agent.starts()
    return agent


@pytest.mark.parametrize("client", ["claude-code", "codex", "gemini"])
def test_a_changed_page_comes_whole_and_once_even_with_small_talk(root, client):
    put(root, {SHARED: RULE, OWN: page(PUSH, "- Use pnpm.")})
    agent = Agent(root, "one", client)
    agent.starts()
    assert agent.asks("go on") == ""
    put(root, {OWN: page("- Never push.", "- Use pnpm.")})
    text = agent.asks("go on")
    assert text.endswith("\n- Never push.\n- Use pnpm.") and "replace" in text
    assert PUSH not in text and RULE not in text
    assert agent.asks("go on") == ""


def test_a_label_above_old_rules_brings_the_page(agent, root):
    put(root, {OWN: page("Never:", PUSH, "- Use pnpm.")})
    assert agent.asks("ok").endswith(f"TOPIC):\nNever:\n{PUSH}\n- Use pnpm.")


def test_rules_that_were_cut_arrive_once_another_page_leaves_room(root):
    rules = numbered_rules(80)
    put(root, {SHARED: page(*rules).upper(), OWN: page(*rules)})
    agent = Agent(root, "one")
    assert rules[-1] not in agent.starts()
    put(root, {SHARED: RULE})
    assert rules[-1] in agent.asks("ok")


def test_a_session_whose_ledger_is_lost_gets_all_pages_once(agent, root, home):
    for ledger in home.rglob("postit/*.json"):
        ledger.unlink()
    put(root, {OWN: "- Never push."})
    text = agent.asks("ok")
    assert RULE in text and "- Never push." in text and "replace" in text
    assert agent.asks("ok") == ""


@pytest.mark.parametrize("left", [None, "", "<!-- - Always push. -->"])
def test_a_page_that_has_no_rules_left_is_said_to_be_gone(agent, root, left):
    (root / OWN).unlink()
    put(root, {} if left is None else {OWN: left})
    text = agent.asks("ok")
    assert "replace any" in text and text.endswith(f"(/TOPIC):\n{RULE}")
    assert agent.asks("ok") == ""


def test_the_first_page_of_a_store_reaches_a_session_that_began_without_one(root):
    agent = Agent(root, "one")
    agent.starts()
    put(root, {SHARED: RULE})
    assert agent.asks("ok").endswith(RULE)


def test_a_change_that_alters_no_rule_says_nothing(agent, root):
    put(root, {OWN: f"---\ntags: x\n---\n{PUSH}\r\n<!-- why -->\n- Use pnpm.\n\n"})
    put(root, {"projects/bank/TOPIC.md": "- Use yarn."})
    assert agent.send(prompt("ok")).out == ""


def test_the_rules_take_none_of_the_room_for_notes(agent, root):
    rules = numbered_rules(60)
    put(root, {OWN: page(*rules)})
    text = agent.asks(QUESTION)
    assert page(*rules) in text and "6543" in text


def test_the_longest_change_and_the_notes_stay_within_what_a_client_takes(agent, root):
    put(root, {OWN: page(*numbered_rules(200))})
    put(root, {f"n{number}.md": f"Zebra stripes. {'縞' * 400}" for number in range(3)})
    text = agent.asks("Always ask why zebra stripes.")
    assert "left out" in text and len(text) <= 10_000


def test_each_session_hears_it_but_none_that_would_at_every_prompt(agent, root):
    other = Agent(root, "two")
    other.starts()
    put(root, {OWN: "- Never push."})
    assert "- Never push." in agent.asks("ok") and "- Never push." in other.asks("ok")
    assert Agent(root).asks("ok") == ""


def test_it_still_comes_late_in_a_session_and_not_again_after_compaction(agent, root):
    for _ in range(35):  # past the prompts for which a note is remembered
        assert "push" not in agent.asks("ok")
    put(root, {OWN: "- Never push."})
    assert "- Never push." in agent.asks("ok")
    put(root, {OWN: "- Push on request."})
    assert "- Push on request." in agent.starts(source="compact")
    assert agent.asks("ok") == ""


def test_a_programs_conversation_hears_it_too(serve, root):
    put(root, {OWN: PUSH})
    talk = serve(*IN_SHOP).memory.conversation("test")
    talk.start()
    put(root, {OWN: "- Never push."})
    assert talk.prompt("go on").endswith("- Never push.")
    assert talk.prompt("go on") == ""


def test_a_page_that_can_no_longer_be_read_is_not_said_to_be_gone_without_the_cause(agent, root):
    put(root, {".postitignore": "projects/shop/TOPIC.md\n"})
    done = agent.send(prompt("ok"))
    assert ".postitignore" in told_user(done) and done.out.count(".postitignore") == 2
    assert ".postitignore" in told_user(agent.send(START))


@pytest.mark.parametrize("session_id", ["one", "fork"])
def test_a_fork_gets_a_rule_that_its_parent_had_yet_to_hear(agent, root, session_id):
    put(root, {OWN: page("- Never push.")})
    fork = Agent(root, session_id)
    text = fork.starts(source="fork")
    assert text.endswith("\n- Never push.") and "replace" in text and "deploy" not in text
    assert fork.asks("go on") == ""


def test_a_fork_hears_that_all_rules_have_gone(agent, root):
    put(root, {OWN: "", SHARED: ""})
    assert "no standing rules" in Agent(root, "fork").starts(source="fork")


def test_a_fork_gets_the_page_of_an_upstream_that_was_added_meanwhile(agent, root):
    put(root, {"projects/big-shop/TOPIC.md": "- Sign commits."})
    put(agent.folder, {".git/config": '[remote "upstream"]\nurl = git@example.com:big/shop.git\n'})
    agent.session_id = "fork"
    assert "- Sign commits." in agent.starts(source="fork")


def test_a_fork_with_no_page_in_reach_is_told_nothing(agent, root):
    assert Agent(root, "fork").starts("--only", "work", source="fork") == ""
