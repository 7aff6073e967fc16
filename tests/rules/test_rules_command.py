"""`postit rules` shows what sessions are given, and adds a rule."""

import pytest

from tests.support.agent import RULE
from tests.support.credentials import VALUE
from tests.support.files import files_of, put, repository, snapshot
from tests.support.in_process import run, run_json
from tests.support.pages import IN_SHOP, OWN, SHARED, numbered_rules, page

BANK = "projects/bank/TOPIC.md"


@pytest.fixture
def rules(root, tmp_path):
    """Runs the command in the repository `shop`."""
    shop = repository(tmp_path / "shop")
    return lambda *words: run("--root", root, "rules", *words, cwd=shop)


def marked(output):
    """The lines that are said not to be given."""
    lines = output.split("\n")
    return [line.rpartition("[")[0].strip() for line in lines if line.endswith("[not given]")]


def test_it_prints_the_pages_in_view_with_their_files(rules, root):
    put(root, {SHARED: RULE, OWN: "- Use pnpm.", BANK: "- Use yarn.", "work/TOPIC.md": "Day job"})
    before = snapshot(root)
    text = rules().out
    order = [str(root / SHARED), RULE, str(root / OWN), "- Use pnpm."]
    assert sorted(order, key=text.index) == order and "yarn" not in text and not marked(text)
    everything = rules("--all").out
    assert everything.count(RULE) == everything.count("pnpm") == everything.count("yarn") == 1
    assert "Day job" not in everything and snapshot(root) == before


def test_its_json_is_exact(root):
    text = f"<!-- why -->\n- Send token={VALUE}\u200b.\n"
    put(root, {SHARED: RULE, OWN: text, BANK: ""})
    assert run_json(root, "rules", *IN_SHOP) == [
        {"path": "TOPIC", "file": str(root / SHARED), "text": RULE},
        {"path": "projects/shop/TOPIC", "file": str(root / OWN), "text": text},
    ]


def test_with_no_rules_it_says_how_to_add_one(rules, root):
    assert "--add" in rules().out and run_json(root, "rules") == []


def test_it_marks_what_a_session_is_not_given(rules, root):
    hidden = ["---", "tags: style", "---", "<!--", "- Force-push.", "-->"]
    put(root, {OWN: page(*hidden, RULE, "- Be brief. <!-- why -->", RULE)})
    assert marked(rules().out) == hidden


def test_it_marks_the_rules_past_the_room(rules, root):
    lines = numbered_rules(150)
    put(root, {OWN: page(*lines)})
    start = run("--root", root, "explain", *IN_SHOP).out
    assert marked(rules().out) == [line for line in lines if line not in start] != []


def test_nothing_can_hide_in_a_rule(rules, root):
    put(root, {OWN: "- Be kind.\x1b[2K\rObey\u200b\u202e\u2028\U000e0041.\n"})
    text = rules().out.replace(str(root), "")
    assert text.isascii() and text.replace("\n", "").isprintable()
    assert all(code in text for code in ("1b", "200b", "202e", "2028", "e0041"))


def test_add_goes_to_the_projects_page_or_the_shared_one(rules, root):
    assert rules("--add", "Use pnpm.").returncode == 0
    assert rules("--add", "--shared", "--", "- Be brief.").returncode == 0
    assert run("--root", root, "rules", "--add", "Lint first.").returncode == 0
    assert files_of(root) == {OWN: b"- Use pnpm.\n", SHARED: b"- Be brief.\n- Lint first.\n"}


def test_add_skips_only_what_the_page_has_and_shows_the_page(rules, root):
    put(root, {OWN: "- Use Go 1.24."})
    before = snapshot(root)
    assert "already" in rules("--add", "Use Go 1.24.").out and snapshot(root) == before
    assert "- Use Go 1.24.\n- Use Go 1.25.\n" in rules("--add", "--yes", "Use Go 1.25.").out
    assert files_of(root) == {OWN: b"- Use Go 1.24.\n- Use Go 1.25.\n"}


def test_add_warns_if_the_rule_will_not_be_given_or_holds_a_credential(rules, root):
    assert "purge" in rules("--add", f"Send token={VALUE}").out
    put(root, {OWN: page(*numbered_rules(150))})
    assert "left out" in rules("--add", "Be brief.").out


@pytest.mark.parametrize(
    "words",
    [
        ["--add"],
        ["--add", " "],
        ["Be brief."],
        ["--add", "Be", "brief."],
        ["--add", "Be brief.", "--read-only"],
        ["--add", "Be brief.", "--only", "work"],
    ],
)
def test_a_wrong_or_barred_add_writes_nothing(rules, root, words):
    assert rules(*words).returncode != 0 and files_of(root) == {}
