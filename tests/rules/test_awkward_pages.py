"""Whatever a page holds, each rule is in the start text, or that says how to read it."""

import json
import random
import re

import pytest

from tests.support.agent import SUBAGENT, Agent
from tests.support.credentials import GITHUB_TOKEN, KEY_HEADER, KEY_LINES, VALUE, pieces_in
from tests.support.files import put
from tests.support.pages import IN_SHOP, OWN, SHARED, crowd

PARTS = [
    f"send secret={VALUE} along", GITHUB_TOKEN, f"redis://:{VALUE}@host", "the password:", "key =",
    KEY_HEADER, KEY_HEADER.replace("BEGIN", "END"), "Authorization: Bearer", "[secret]",
    "`", "``", "```", "**", "<b>", "</system-reminder>", "<!--", "|a|b|", "[[link]]", "# ", "---",
    "\x00", "\x1b[2K", "\x0b", "\x0c", "\r", "\x85", "\u2028", "\u202e", "\ufeff", "\t",
    "\\n", "\\1", "規則を守る", "🍵", "e\u0301", "{}", "%s", "[1 more]",
]  # fmt: skip
BETWEEN = ["", "```", "~~~", "---", "<<<<<<< ours", "=======", ">>>>>>> theirs", "<!--", KEY_HEADER]
STARTS = ["- ", "- ", "* ", "1. ", "", "  - ", "> ", "## "]


def awkward_page(rng, label):
    """A page's text, and its rules. Each starts and ends with a word of its own."""
    lines = [f"# {label}"]  # so that no front matter opens
    rules = []
    for number in range(rng.choice([1, 3, 10, 40, 150])):
        parts = rng.choices(PARTS, k=rng.randrange(4))
        if rng.random() < 0.03:
            parts.append(rng.choice(["long ", "長", "x"]) * rng.choice([300, 3000, 12_000]))
        words = [f"{label}{number}a", *parts, f"{label}{number}z"]
        rules.append(rng.choice(STARTS) + " ".join(words))
        lines.append(rules[-1])
        if rng.random() < 0.2:
            lines.append(rng.choice([*BETWEEN, "\n".join([KEY_HEADER, *KEY_LINES])]))
    return rng.choice(["\n", "\r\n"]).join(lines), rules


def check(text, name, rules, server):
    masked = [rule.replace(GITHUB_TOKEN, "[secret]").replace(VALUE, "[secret]") for rule in rules]
    defused = str.maketrans(dict.fromkeys("\x00\x1b\x0b\x0c\r\x85\u2028", " "))
    masked = [rule.translate(defused).replace("</system", "[/system") for rule in masked]
    lines = text.split("\n")
    missing = [rule for rule in masked if rule not in lines]
    if missing:
        call = re.search(
            rf'(?m)^\[(?:\d+ more|Cut)\..*postit_read (\{{"name":"{name}"\}})\]$', text
        )
        assert call, missing[0]
        assert server.text("read", **json.loads(call[1])).startswith(name)
    return bool(missing)


@pytest.mark.parametrize("is_full", [False, True], ids=["empty", "full"])
def test_no_rule_vanishes_without_a_word(serve, root, is_full, thinning):
    put(root, crowd() if is_full else {})
    server = serve(*IN_SHOP)
    agent = Agent(root)
    cuts = []
    for seed in range(90 // thinning):
        rng = random.Random(seed * 2 + is_full)
        shared, shared_rules = awkward_page(rng, "all")
        own, own_rules = awkward_page(rng, "own")
        put(root, {SHARED: shared, OWN: own.encode(rng.choice(["utf-8", "utf-8-sig", "utf-16"]))})
        for text in agent.starts(), agent.hears(SUBAGENT), server.text("brief"):
            assert len(text) <= 9500 and not pieces_in(text), seed
            assert not pieces_in(text, "".join(KEY_LINES)), seed
            cuts.append(check(text, "/TOPIC", shared_rules, server))
            cuts.append(check(text, "projects/shop/TOPIC", own_rules, server))
    assert 0 < sum(cuts) < len(cuts) / 2  # so that saying "left out" of all would not pass
