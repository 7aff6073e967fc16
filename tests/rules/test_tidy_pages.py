"""A page takes no rule twice, and none that may reverse another without a second look."""

import re

import pytest

from tests.support.agent import Agent
from tests.support.files import files_of, put, snapshot
from tests.support.in_process import findings_in
from tests.support.pages import IN_SHOP, OWN, SHARED, page

GO = "- Use Go 1.24."
NEWER_GO = "- Use Go 1.25."


@pytest.fixture
def in_shop(serve):
    return serve(*IN_SHOP)


def test_a_rule_said_three_times_is_stored_once(in_shop, root):
    in_shop.text("append", name="TOPIC", content="- Use pnpm.")
    before = snapshot(root)
    for again in "- Use pnpm.", "- Use pnpm.\n", "* use  PNPM":
        assert "already" in in_shop.text("append", name="TOPIC", content=again)
    assert snapshot(root) == before and files_of(root) == {OWN: b"- Use pnpm.\n"}


def test_of_several_lines_only_the_new_are_written(in_shop, root):
    put(root, {OWN: "- Use pnpm.\n"})
    receipt = in_shop.text("append", name="TOPIC", content="- Use pnpm.\n- Lint first.")
    assert "1 line" in receipt and files_of(root) == {OWN: b"- Use pnpm.\n- Lint first.\n"}


def test_a_rule_that_is_commented_out_can_be_stated_again(in_shop, root):
    put(root, {OWN: "<!--\n- Use pnpm.\n-->\n"})
    in_shop.text("append", name="TOPIC", content="- Use pnpm.")
    assert "\n- Use pnpm." in Agent(root).starts()


def test_a_rule_with_code_is_taken_whole_and_once(in_shop, root):
    first = page("- To build:", "```", "cd web", "make", "```")
    second = page("- Before a release:", "```", "cd web", "npm audit", "```")
    put(root, {OWN: first})
    assert "cd web" in in_shop.refusal("append", name="TOPIC", content=second)
    in_shop.text("append", name="TOPIC", content=second)
    assert "already" in in_shop.text("append", name="TOPIC", content=second)
    assert read(root) == first + second and second in Agent(root).starts() + "\n"


def read(root):
    return (root / OWN).read_text()


@pytest.mark.parametrize("file", [SHARED, OWN])
def test_a_close_rule_is_refused_once_with_the_first_quoted(in_shop, root, file):
    put(root, {file: page("- Be brief.", GO)})
    before = snapshot(root)
    refusal = in_shop.refusal("append", name="TOPIC", content=NEWER_GO)
    assert refusal.startswith("conflict") and GO in refusal and "brief" not in refusal
    assert "edit" in refusal and "again" in refusal and snapshot(root) == before
    in_shop.text("append", name="TOPIC", content=NEWER_GO)
    assert read(root).endswith(page(NEWER_GO))


def test_a_rule_that_was_added_before_is_checked_anew(in_shop, root):
    in_shop.text("append", name="TOPIC", content=GO)
    put(root, {OWN: page(NEWER_GO)})
    assert NEWER_GO in in_shop.refusal("append", name="TOPIC", content=GO)


@pytest.mark.parametrize(
    "first, second, is_close",
    [
        ("Always push after a commit.", "Never push after a commit.", True),
        ("Indent with tabs.", "Indent with spaces.", True),
        ("Write commit messages in German.", "Commit messages are in English.", True),
        ("Always run the linter.", "Always ask before deleting a branch.", False),
        ("Never use emojis.", "Never use global variables.", False),
        ("Use pnpm.", "Use tabs.", False),
    ],
)
def test_reversals_are_close_and_other_rules_are_not(in_shop, root, first, second, is_close):
    put(root, {OWN: f"- {first}\n"})
    assert in_shop.result("postit_append", name="TOPIC", content=second)["isError"] == is_close


@pytest.mark.parametrize("file", [SHARED, OWN])
def test_on_http_the_second_append_takes_the_version(serve_http, root, file):
    put(root, {file: page(GO)})
    web = serve_http(*IN_SHOP)
    web.refusal("append", name="TOPIC", content=NEWER_GO)
    refusal = web.refusal("append", name="TOPIC", content=NEWER_GO)
    version = re.search(r"if_version (\w+)", refusal)[1]
    assert "changed" in web.refusal("append", name="TOPIC", content=NEWER_GO, if_version="0" * 12)
    web.text("append", name="TOPIC", content=NEWER_GO, if_version=version)
    assert read(root).endswith(page(NEWER_GO))


def test_a_program_appends_just_what_it_sends(in_shop, root):
    for rule in GO, GO, NEWER_GO:
        in_shop.value("append", name="TOPIC", content=rule)
    assert read(root) == f"{GO}\n{GO}\n{NEWER_GO}"


def test_a_note_takes_a_reworded_repeat_and_the_receipt_quotes_the_first(server, root):
    first = "Run the migrations before the integration tests."
    second = "Before the integration tests, run the migrations."
    put(root, {"n.md": page("The tests need Postgres.", first)})
    assert server.text("append", name="n", content=second).endswith(first)
    assert "\n" not in server.text("append", name="n", content="The linter runs before each push.")
    assert second in (root / "n.md").read_text()


def test_a_line_that_a_page_has_twice_is_given_once_and_listed(in_shop, root):
    put(root, {OWN: page(GO, "- Be brief.", GO)})
    [finding] = findings_in(root)
    [message] = in_shop.rpc("prompts/get", name="tidy")["result"]["messages"]
    assert Agent(root).starts().count(GO) == in_shop.text("brief").count(GO) == 1
    assert GO in finding["problem"] and finding["problem"] in message["content"]["text"]


@pytest.mark.parametrize("end", ["\n", "\r\n"])
def test_an_append_ends_its_line_as_the_page_does(in_shop, root, end):
    put(root, {OWN: f"- Be brief.{end}- Lint first."})
    in_shop.text("append", name="TOPIC", content=GO)
    assert files_of(root) == {OWN: f"- Be brief.{end}- Lint first.{end}{GO}{end}".encode()}


def test_one_rule_may_stand_under_two_headings(in_shop, root):
    put(root, {OWN: page("## Web", "- Run tests.", "## Server", "- Be brief.")})
    adding = {"name": "TOPIC", "content": "- Run tests.", "heading": "Server"}
    assert "Run tests." in in_shop.refusal("append", **adding)
    in_shop.text("append", **adding)
    assert "already" in in_shop.text("append", **adding)
    assert read(root) in Agent(root).starts() + "\n" and findings_in(root) == []


@pytest.mark.parametrize(
    "rule", ["- Pass -V to curl.", "- Pass `V` to curl.", "  - Pass -v to curl."]
)
def test_a_line_that_only_looks_like_a_repeat_can_be_added(in_shop, root, rule):
    before = page("- Pass -v to curl.", "- Pass `v` to curl.", "- On CI:", "  - Pass -v to curl.")
    put(root, {OWN: f"{before}- At home:\n"})
    if in_shop.result("postit_append", name="TOPIC", content=rule)["isError"]:
        in_shop.text("append", name="TOPIC", content=rule)
    assert (
        read(root) == f"{before}- At home:\n{rule}\n" and read(root) in Agent(root).starts() + "\n"
    )


def test_one_append_stores_a_line_once(in_shop, root):
    in_shop.text("append", name="TOPIC", content=page(GO, GO))
    assert read(root) == page(GO)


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


def test_the_receipt_says_when_a_comment_is_taken_out_of_a_rule(in_shop, root):
    bare = in_shop.text("append", name="TOPIC", content="- Keep <!-- prettier-ignore --> lines.")
    in_code = in_shop.text("append", name="TOPIC", content="- End a summary with `<!-- more -->`.")
    assert "No session is given its comment" in bare and "comment" not in in_code
    assert "- End a summary with `<!-- more -->`." in Agent(root).starts()


def test_the_receipt_names_a_heading_that_a_rule_has_landed_under(in_shop, root):
    put(root, {OWN: page("## Never", "- Force push")})
    receipt = in_shop.text("append", name="TOPIC", content="- Write a changelog.")
    assert "under '## Never'" in receipt
    assert "under" not in in_shop.text("append", name="TOPIC", content="## Always\n- Lint first.")


def test_a_rule_may_stand_under_each_of_two_bold_labels(root):
    text = page("**Frontend**", "- Pin versions.", "**Backend**", "- Use uv.", "- Pin versions.")
    put(root, {OWN: text})
    assert Agent(root).starts().endswith(text.strip())
    assert findings_in(root) == []


def test_a_rule_that_differs_in_the_case_of_an_identifier_is_no_repeat(in_shop):
    in_shop.text("append", name="TOPIC", content="- Name limits like MAX_SIZE.")
    refusal = in_shop.refusal("append", name="TOPIC", content="- Name limits like max_size.")
    assert "has a rule close to this" in refusal


@pytest.mark.parametrize(
    "copy", ["TOPIC.md.conflict1", "TOPIC (SFConflict 2026-03-01-10-00-00).md"]
)
def test_rclones_and_seafiles_copies_of_a_page_are_told_of(root, copy):
    put(root, {SHARED: GO, copy: NEWER_GO})
    assert "is a sync tool's copy of /TOPIC" in Agent(root).starts()
