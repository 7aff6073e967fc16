"""The reminder to keep a rule hears corrections, and not descriptions of bugs."""

import pytest

import postit
from tests.support.files import data_set


@pytest.fixture
def reminds(root):
    memory = postit.Postit(root, project="shop")
    return lambda prompt: "postit_append" in memory.conversation("test").prompt(prompt)


def test_it_catches_most_rules_and_few_lookalikes(reminds):
    _, rules, lookalikes = data_set("rule-phrases.json").values()
    assert len(rules) == len(lookalikes) >= 30
    assert sum(map(reminds, rules)) >= 0.75 * len(rules)
    assert sum(map(reminds, lookalikes)) <= 0.1 * len(lookalikes)


@pytest.mark.parametrize(
    "prompt",
    [
        "use pnpm, not npm",
        "stop adding emojis",
        "**Never** push to main",
        "pls dont touch the migrations",
        "next time ask first",
        "Rule: times are UTC",
        "Ne jamais pousser sur main.",
        "That failed. Don’t touch `package.json` again.",
        "记住：以后都用 pnpm。",
        "今後はタブを使ってください。",
        "앞으로 pnpm을 써 주세요.",
        "Ab jetzt bitte nur Tabs.",
        "Nunca subas a main.",
        "Désormais, réponds en français.",
        "Sempre rode os testes.",
        "Никогда не трогай этот файл.",
    ],
)
def test_a_rule_is_heard(reminds, prompt):
    assert reminds(prompt)


@pytest.mark.parametrize(
    "prompt",
    [
        "the spinner never stops",
        "Sum up this page:\n```\nalways use --force\n```",
        "Sum up this page:\n> Always use --force.",
        'The banner says "note: always use --force".',
        "Never mind.",
        "It worked once, but next time it crashed.",
        "Don't commit yet.",
    ],
)
def test_a_bug_a_quotation_or_a_passing_wish_is_not(reminds, prompt):
    assert not reminds(prompt)
