"""A page takes any rule that it lacks, where no heading changes its sense, and is then shown."""

import pytest

from tests.support.agent import Agent
from tests.support.files import files_of, put, snapshot
from tests.support.in_process import findings_in, run
from tests.support.pages import IN_SHOP, OWN, SHARED, numbered_rules, page

GO = "- Use Go 1.24."
NEWER_GO = "- Use Go 1.25."


@pytest.fixture
def in_shop(serve):
    return serve(*IN_SHOP)


def test_a_rule_said_three_times_is_stored_once(in_shop, root):
    in_shop.text("append", name="TOPIC", content="- Use pnpm.")
    before = snapshot(root)
    for again in "- Use pnpm.", "- Use pnpm.\n":
        assert "already" in in_shop.text("append", name="TOPIC", content=again)
    assert snapshot(root) == before and files_of(root) == {OWN: b"- Use pnpm.\n"}


def test_a_rule_that_is_commented_out_can_be_stated_again(in_shop, root):
    put(root, {OWN: "<!--\n- Use pnpm.\n-->\n"})
    in_shop.text("append", name="TOPIC", content="- Use pnpm.")
    assert "\n- Use pnpm." in Agent(root).starts()


def test_a_rule_with_code_is_taken_whole_and_once(in_shop, root):
    first = page("- To build:", "```", "cd web", "make", "```")
    second = page("- Before a release:", "```", "cd web", "npm audit", "```")
    put(root, {OWN: first})
    in_shop.text("append", name="TOPIC", content=second)
    assert "already" in in_shop.text("append", name="TOPIC", content=second)
    assert read(root) == f"{second}\n{first}" and second in Agent(root).starts() + "\n"


@pytest.mark.parametrize("rule", ["#release needs a changelog.", "### Testing\n- Run make test."])
def test_a_rule_that_starts_with_a_hash_does_not_come_under_never(in_shop, root, rule):
    put(root, {OWN: "## Never\n- Push on Fridays.\n"})
    in_shop.text("append", name="TOPIC", content=rule)
    assert read(root) == f"{rule}\n\n## Never\n- Push on Fridays.\n"


def read(root):
    return (root / OWN).read_text()


@pytest.mark.parametrize(
    "first, second",
    [
        ("- Never push on Fridays.", "- Never force-push to main."),
        (GO, NEWER_GO),
        ("- Name limits like MAX_SIZE.", "- Name limits like max_size."),
        ("- Use pnpm. Never yarn.", "- Use pnpm."),
    ],
)
def test_no_rule_is_refused_as_close_and_the_receipt_shows_both(in_shop, root, first, second):
    put(root, {OWN: page(first)})
    receipt = in_shop.text("append", name="TOPIC", content=second)
    assert read(root) == page(first, second)
    assert page(first, second) in receipt and "reverses" in receipt


def test_the_receipt_of_an_edit_shows_the_page_and_the_lines_that_went(in_shop, root):
    put(root, {OWN: page("- Be brief.", GO)})
    receipt = in_shop.text("edit", name="TOPIC", old="1.24", new="1.25")
    assert page("- Be brief.", NEWER_GO) in receipt and f"  {GO}" in receipt


def test_a_program_appends_just_what_it_sends(in_shop, root):
    for rule in GO, GO, NEWER_GO:
        in_shop.value("append", name="TOPIC", content=rule)
    assert read(root) == f"{GO}\n{GO}\n{NEWER_GO}"


@pytest.mark.parametrize("end", ["\n", "\r\n"])
def test_an_append_ends_its_line_as_the_page_does(in_shop, root, end):
    put(root, {OWN: f"- Be brief.{end}- Lint first."})
    in_shop.text("append", name="TOPIC", content=GO)
    assert files_of(root) == {OWN: f"- Be brief.{end}- Lint first.{end}{GO}{end}".encode()}


def test_one_rule_may_stand_under_two_headings(in_shop, root):
    put(root, {OWN: page("## Web", "- Run tests.", "## Server", "- Be brief.")})
    adding = {"name": "TOPIC", "content": "- Run tests.", "heading": "Server"}
    in_shop.text("append", **adding)
    assert "already" in in_shop.text("append", **adding)
    assert read(root) in Agent(root).starts() + "\n" and findings_in(root) == []


def test_a_repeated_line_that_has_details_under_it_is_given_again(root):
    text = page(
        "- In Go", "  - use tabs", "- In YAML", "  - use spaces", "- In Go", "  - wrap at 100"
    )
    put(root, {OWN: text})
    assert text in Agent(root).starts() + "\n"


def test_a_heading_with_its_rule_is_stored_once(in_shop, root):
    in_shop.text("append", name="TOPIC", content=f"## Go\n{GO}")
    assert "already" in in_shop.text("append", name="TOPIC", content=f"## Go\n{GO}")
    assert read(root) == page("## Go", GO)


@pytest.mark.parametrize("label", ["## Never", "Never:", "**Never**"])
@pytest.mark.parametrize("head", ["", "---\ntags: style\n---\n"])
def test_a_rule_never_lands_under_a_heading(in_shop, root, head, label):
    put(root, {OWN: head + page(label, "- Force push")})
    in_shop.text("append", name="TOPIC", content="- Run make test.")
    assert read(root) == head + page("- Run make test.", "", label, "- Force push")
    run("--root", root, *IN_SHOP, "rules", "--add", "Lint first.")
    assert read(root) == head + page("- Lint first.", "- Run make test.", "", label, "- Force push")


def test_a_small_model_gets_every_rule_and_can_add_one(serve, root):
    rules = numbered_rules(60, width=80)
    put(root, {OWN: page(*rules)})
    small = "--max-chars", 4000
    server = serve(*IN_SHOP, *small)
    assert page(*rules, GO) in server.text("append", name="TOPIC", content=GO)
    for text in server.text("brief"), Agent(root).starts(*small):
        assert page(*rules, GO) in text + "\n"


def test_a_rule_that_the_user_has_deleted_does_not_come_back(in_shop, root):
    put(root, {OWN: page("- Be brief.", GO)})
    in_shop.text("topic_read", dir="projects/shop")
    put(root, {OWN: page("- Be brief.")})
    stale = page("- Be brief.", GO, "- Lint first.")
    assert in_shop.refusal("topic_write", dir="projects/shop", description=stale)[:8] == "conflict"
    assert read(root) == page("- Be brief.")


def test_a_rule_may_stand_under_each_of_two_bold_labels(root):
    text = page("**Frontend**", "- Pin versions.", "**Backend**", "- Use uv.", "- Pin versions.")
    put(root, {OWN: text})
    assert Agent(root).starts().endswith(text.strip())
    assert findings_in(root) == []


@pytest.mark.parametrize(
    "copy", ["TOPIC.md.conflict1", "TOPIC (SFConflict 2026-03-01-10-00-00).md"]
)
def test_rclones_and_seafiles_copies_of_a_page_are_told_of(root, copy):
    put(root, {SHARED: GO, copy: NEWER_GO})
    assert "is a sync tool's copy of /TOPIC" in Agent(root).starts()
