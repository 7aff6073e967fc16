"""A model replaces only what it has seen."""

import json
import re

import pytest

from tests.support.agent import Agent
from tests.support.files import put, snapshot, version_of
from tests.support.in_process import run
from tests.support.replies import version_in

NOTE = "# Plan\n## Git\nRebase first.\n## Tests\nRun them all.\n"
THEIRS = "Sign each commit."
LONG = "".join(f"Line {number} of a note that is too long for one read.\n" for number in range(600))
DROPPING = {
    "overwrite": {"content": "New."},
    "write_section": {"heading": "Git", "content": "New."},
    "delete": {},
    "restore": {},
}


def read_on(server, reply):
    """Make the read that a reply spells out, and those that follow from it. Returns the pages."""
    pages = []
    while call := re.search(r"postit_read (\{.*?\})", reply):
        reply = server.text("read", **json.loads(call[1]))
        pages.append(reply)
    return pages


@pytest.fixture
def other(serve, root):
    """A second session, on a root with one note."""
    put(root, {"n.md": NOTE})
    return serve()


@pytest.mark.parametrize("tool", DROPPING)
def test_anothers_addition_is_shown_before_it_can_be_dropped(server, other, root, tool):
    server.text("read", name="n")
    other.text("append", name="n", heading="Git", content=THEIRS)
    before = snapshot(root)
    refusal = server.refusal(tool, name="n", **DROPPING[tool])
    assert refusal.startswith("conflict") and THEIRS in refusal and "Rebase" not in refusal
    assert snapshot(root) == before
    server.text(tool, name="n", **DROPPING[tool])
    assert THEIRS.encode() not in snapshot(root).get("n.md", b"")


@pytest.mark.parametrize("tool", ["delete", "restore"])
@pytest.mark.parametrize("meanwhile", ["append", "read_section", "write_section"])
def test_work_on_another_section_does_not_excuse_a_delete(server, other, tool, meanwhile):
    server.text("read", name="n")
    other.text("append", name="n", heading="Tests", content="Twice.")
    other.text("append", name="n", heading="Git", content=THEIRS)
    arguments = {} if meanwhile == "read_section" else {"content": "New."}
    server.result(f"postit_{meanwhile}", name="n", heading="Tests", **arguments)
    assert server.refusal(tool, name="n").startswith("conflict")


def test_an_unread_note_may_be_added_to_edited_deleted_and_restored(server, other, root):
    server.text("append", name="n", content="Mine.")
    server.text("edit", name="n", old="Rebase", new="Merge")
    assert "Merge first." in server.refusal("overwrite", name="n", content="New.")
    put(root, {"m.md": NOTE})
    server.text("delete", name="m")
    server.text("restore", name="m")
    assert "Rebase first." in server.refusal("overwrite", name="m", content="New.")


def test_a_section_that_was_read_may_be_replaced_and_no_other(server, other, root):
    server.text("read_section", name="n", heading="Git")
    other.text("append", name="n", heading="Tests", content=THEIRS)
    server.text("write_section", name="n", heading="Git", content="Merge.")
    assert THEIRS in server.refusal("write_section", name="n", heading="Tests", content="None.")
    assert THEIRS.encode() in (root / "n.md").read_bytes()


def test_what_a_session_wrote_needs_no_reading_even_under_a_new_name(server, root):
    server.text("create", name="a", body="One.\n")
    server.text("append", name="a", content="Two, see [[b]].\n")
    server.text("create", name="b", body="Back to [[a]].\n")
    server.text("edit", name="a", old="One", new="First")
    server.text("rename", name="a", new_name="t/c", parents=True)
    server.text("topic_move", dir="t", new_dir="u")
    for name in "u/c", "b":
        server.text("overwrite", name=name, content="Three.")
        server.text("overwrite", name=name, content="Four.")
        assert (root / f"{name}.md").read_bytes() == b"Four."


def test_a_page_is_guarded_and_the_brief_counts_as_reading_it(serve, root):
    put(root, {"TOPIC.md": "Use tabs.\n"})
    assert "Use tabs." in serve().refusal("topic_write", dir="/", description="Be brief.")
    for tool in "brief", "topic_read":
        put(root, {"TOPIC.md": "Use tabs.\n"})
        server = serve()
        server.text(tool)
        server.text("topic_write", dir="/", description="Be brief.")
        assert (root / "TOPIC.md").read_bytes() == b"Be brief."


def test_the_first_page_of_a_long_note_does_not_replace_it(server, root):
    put(root, {"n.md": LONG})
    first = server.text("read", name="n")
    page = "".join(re.findall(r"(?m)^Line.*\n", first)).replace("Line 7 ", "Line seven ")
    before = snapshot(root)
    refusal = server.refusal("overwrite", name="n", content=page)
    assert refusal.startswith("conflict") and len(refusal) < 200 and snapshot(root) == before
    read_on(server, refusal)
    server.text("overwrite", name="n", content=page)


@pytest.mark.parametrize("ending", ["\n", " ", "\r\n"])
def test_only_the_last_page_gives_the_version_and_then_all_is_seen(serve, root, ending):
    text = LONG.replace("\n", ending)
    put(root, {"n.md": text})
    server = serve("--max-chars", 5000)
    *pages, last = read_on(server, server.refusal("overwrite", name="n", content="New."))
    assert len(pages) > 4 and not any(map(version_in, pages))
    assert version_in(last) == version_of(text.encode())
    server.text("overwrite", name="n", content="New.")


@pytest.mark.parametrize("lines", range(6, 14))
def test_text_that_does_not_fit_a_refusal_is_not_taken_for_seen(serve, root, lines):
    text = "".join(LONG.splitlines(keepends=True)[:lines])
    put(root, {"n.md": text})
    server = serve("--max-chars", 500)
    refusal = server.refusal("overwrite", name="n", content="New.")
    is_shown = text in refusal and refusal.endswith("call again.")
    assert server.result("postit_overwrite", name="n", content="New.")["isError"] != is_shown


def test_a_version_only_tests_for_a_change_and_a_restore_may_say_where_to(server, other, root):
    version = version_of(NOTE.encode())
    assert "Rebase first." in server.refusal("overwrite", name="n", content="x", if_version=version)
    assert server.refusal("overwrite", name="n", content="x", if_version="0" * 12)[:8] == "conflict"
    server.text("overwrite", name="n", content="New.", if_version=version)
    other.text("append", name="n", content=THEIRS)
    assert THEIRS in server.text("restore", name="n", at=version)
    assert (root / "n.md").read_bytes() == NOTE.encode()


@pytest.mark.parametrize("transport", ["serve_process", "serve_http"])
def test_a_version_from_history_does_not_stand_for_reading(request, other, root, transport):
    other.value("append", name="n", content=THEIRS)
    before = snapshot(root, own_files=False)
    server = request.getfixturevalue(transport)()
    texts = [server.text("history"), server.text("history", name="n", diff=True)]
    texts.append(server.text("history", name="n", at="0s", offset=50))
    versions = set(re.findall(r"\b[0-9a-f]{8,}\b", " ".join(texts)))
    assert len(versions) == 2
    for version in versions:
        call = {"name": "n", "content": "New.", "if_version": version}
        server.refusal("write_section", heading="Missing", **call)
        assert server.refusal("overwrite", **call).startswith("conflict")
    assert snapshot(root, own_files=False) == before


@pytest.mark.parametrize(
    "tool, arguments",
    [
        ("delete", {"name": "inbox/next"}),
        ("restore", {"name": "inbox/next"}),
        ("topic_delete", {"dir": "inbox", "recursive": True}),
    ],
)
def test_news_that_goes_unseen_is_quoted_in_the_receipt(serve, root, tool, arguments):
    serve().text("create", name="inbox/next", body="Finish the migration.\n" * 300)
    assert "Finish the migration." in Agent(root).starts()
    serve().text("append", name="inbox/next", content="URGENT: stop.")
    assert "URGENT: stop." in serve().text(tool, **arguments)


@pytest.mark.parametrize("blank", ["", None])
@pytest.mark.parametrize("tool, argument", [("overwrite", "if_version"), ("restore", "at")])
def test_a_blank_argument_opens_no_way_round(server, other, tool, argument, blank):
    server.text("read", name="n")
    other.text("append", name="n", content=THEIRS)
    assert THEIRS in server.refusal(tool, name="n", **DROPPING[tool], **{argument: blank})


def test_programs_and_people_are_not_held_to_it(server, other, root):
    for number, replace in enumerate(
        [
            lambda: server.value("overwrite", name="n", content="New."),
            lambda: server.memory.call("postit_overwrite", name="n", content="New."),
            lambda: run("--root", root, "overwrite", "n", "New."),
        ]
    ):
        put(root, {"n.md": f"Unseen {number}."})
        replace()
        assert (root / "n.md").read_bytes() == b"New."


def test_a_key_is_replaced_unread(serve):
    key = {"project_id": "a:b:c", "key": "k:v"}
    for value in 1, 2:
        serve("--tools", "kv").text("put_memory", **key, value=value)
    assert json.loads(serve("--tools", "kv").text("get_memory", **key))["value"] == 2


def test_over_http_a_refusal_leads_to_the_version_to_send(serve_http, root):
    put(root, {"n.md": NOTE, "long.md": LONG})
    web = serve_http()
    for name in "n", "long":
        before = snapshot(root, own_files=False)
        refusal = web.refusal("overwrite", name=name, content="New.")
        assert "if_version" in refusal and not version_in(refusal)
        assert snapshot(root, own_files=False) == before
        version = version_in(read_on(web, refusal)[-1])
        web.text("overwrite", name=name, content="New.", if_version=version)


def test_over_http_no_reply_gives_a_version_that_would_replace_unseen_text(serve_http, root):
    put(root, {"n.md": LONG})
    web = serve_http()
    assert not version_in(web.text("append", name="n", content="More."))
    assert not version_in(web.text("read_lines", name="n", start=599, end=601))
    assert not version_in(web.text("read", name="n"))
    assert not version_in(web.text("read", name="n", offset=len(LONG) + 5))


def test_over_http_a_sections_version_replaces_that_section_and_no_more(serve_http, root):
    put(root, {"n.md": NOTE})
    web = serve_http()
    git = {"name": "n", "if_version": version_in(web.text("read_section", name="n", heading="Git"))}
    assert "not seen" in web.refusal("overwrite", **git, content="New.")
    assert "not seen" in web.refusal("write_section", **git, heading="Tests", content="New.")
    assert (root / "n.md").read_bytes() == NOTE.encode()
    assert not version_in(web.text("write_section", **git, heading="Git", content="Merge."))
    assert (root / "n.md").read_bytes() == NOTE.replace("Rebase first", "Merge").encode()
    assert "not at version" in web.refusal("edit", **git, old="Merge", new="Squash")
    git["if_version"] = version_in(web.text("read_section", name="n", heading="Git"))
    web.text("edit", **git, old="Merge", new="Squash")
    assert (root / "n.md").read_bytes() == NOTE.replace("Rebase first", "Squash").encode()
