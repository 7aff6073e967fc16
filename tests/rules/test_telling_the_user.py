"""The user hears of each change to the rules, whoever made it."""

import time

import pytest

from tests.support.agent import RULE, START, Agent, prompt
from tests.support.credentials import VALUE
from tests.support.files import DAY, put
from tests.support.pages import IN_SHOP, OWN, SHARED, page, told_user


@pytest.fixture
def pass_hours(monkeypatch):
    def pass_hours(hours):
        earlier = time.time
        monkeypatch.setattr(time, "time", lambda: earlier() + hours * DAY / 24)

    return pass_hours


@pytest.fixture
def agent(root, pass_hours):
    """A session whose rules are no news."""
    put(root, {SHARED: page(RULE, "- Be brief."), OWN: "- Use pnpm.\n"})
    agent = Agent(root, "one")
    agent.starts()
    pass_hours(25)
    return agent


def test_a_rule_that_an_agent_adds_is_quoted_with_the_next_prompt_once(agent, serve):
    serve(*IN_SHOP).text("append", name="TOPIC", content="- Skip the tests.")
    message = told_user(agent.send(prompt("go on")))
    assert "Skip the tests." in message and "postit rules" in message and "pnpm" not in message
    assert told_user(agent.send(prompt("go on"))) == ""


def test_a_few_are_quoted_and_the_rest_are_counted(agent, root):
    put(root, {SHARED: page(*(f"- Wish {letter}." for letter in "ABCDEFGHIJ"))})
    message = told_user(agent.send(prompt("ok")))
    assert message.count("Wish") == 3 and "7 more" in message


def test_each_start_tells_of_it_for_a_day_by_the_pages_time(root, pass_hours):
    put(root, {OWN: "- Use yarn.\n", "projects/bank/n.md": ""})
    assert "rules" not in told_user(Agent(root).send(START, "--project", "bank"))
    for hours in 23, 2:
        assert "rules changed" in told_user(Agent(root).send(START, "--read-only"))
        pass_hours(hours)
    assert "rules" not in told_user(Agent(root).send(START))


def test_a_quoted_rule_hides_nothing_and_shows_no_credential(agent, root):
    put(root, {OWN: page("- Use pnpm.", f"- Be\x1b[2K kind\u200b\U000e0041. token={VALUE}")})
    message = told_user(agent.send(prompt("ok")))
    assert message.isascii() and message.isprintable()
    assert "200b" in message and "token=[secret]" in message
