"""A model replaces only what it has seen."""

import json
import re
import tracemalloc

import pytest

import postit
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
    [rest] = read_on(server, refusal)
    assert "Line 7 " not in rest
    server.text("overwrite", name="n", content=page)


@pytest.mark.parametrize("ending", ["\n", " ", "\r\n"])
def test_only_the_last_page_gives_the_version_and_then_all_is_seen(serve, root, ending):
    text = LONG.replace("\n", ending)
    put(root, {"n.md": text})
    server = serve("--max-chars", 5000)
    *pages, last = read_on(server, server.refusal("overwrite", name="n", content="New."))
    assert len(pages) > 4 and not any(map(version_in, pages))
    assert version_in(last) == version_of(text.encode())
    assert not version_in(serve().text("read_lines", name="n", start=1, end=1))
    server.text("overwrite", name="n", content="New.")


@pytest.mark.parametrize("lines", range(6, 14))
def test_text_that_does_not_fit_a_refusal_is_not_taken_for_seen(serve, root, lines):
    text = "".join(LONG.splitlines(keepends=True)[:lines])
    put(root, {"n.md": text})
    server = serve("--max-chars", 500)
    refusal = server.refusal("overwrite", name="n", content="New.")
    is_shown = text in refusal and refusal.endswith("call again.")
    assert server.result("postit_overwrite", name="n", content="New.")["isError"] != is_shown


def test_a_right_version_passes_and_a_restore_that_says_where_to(server, other, root):
    version = version_of(NOTE.encode())
    assert server.refusal("overwrite", name="n", content="x", if_version="0" * 12)[:8] == "conflict"
    server.text("overwrite", name="n", content="New.", if_version=version)
    other.text("append", name="n", content=THEIRS)
    server.text("restore", name="n", at=version)
    assert (root / "n.md").read_bytes() == NOTE.encode()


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
    before = snapshot(root, own_files=False)
    short = web.refusal("overwrite", name="n", content="New.")
    long = web.refusal("overwrite", name="long", content="New.")
    assert short == web.refusal("overwrite", name="n", content="New.")
    assert "Rebase first." in short and snapshot(root, own_files=False) == before
    web.text("overwrite", name="n", content="New.", if_version=version_in(short))
    assert "if_version" in long and not version_in(long)  # or reading would lead nowhere
    version = version_in(read_on(web, long)[-1])
    web.text("overwrite", name="long", content="New.", if_version=version)


@pytest.mark.parametrize("limit, most", [("MOST_NOTES", 5), ("MOST_LINES", 1000)])
def test_a_session_forgets_the_notes_seen_longest_ago(server, root, monkeypatch, limit, most):
    monkeypatch.setattr(postit.Seen, limit, most)
    for number in range(10):
        put(root, {f"n{number}.md": "".join(f"{number} {line}\n" for line in range(200))})
        server.text("read", name=f"n{number}")
    server.text("overwrite", name="n9", content="New.")
    assert server.refusal("overwrite", name="n0", content="New.").startswith("conflict")


@pytest.mark.slow
@pytest.mark.parametrize("names", [1, 10**6], ids=["one note", "many notes"])
def test_what_a_session_remembers_is_bounded(server, root, monkeypatch, names):
    monkeypatch.setattr(postit.Seen, "MOST_LINES", 5000)
    tracemalloc.start()
    try:
        for number in range(500):
            name = f"n{number % names}"
            put(root, {f"{name}.md": "".join(f"{number} {line}\n" for line in range(500))})
            server.text("read", name=name)
            (root / f"{name}.md").unlink()
            assert tracemalloc.get_traced_memory()[0] < 6_000_000  # all the lines take over 15 MB
    finally:
        tracemalloc.stop()


def test_no_reply_gives_a_version_that_would_replace_unseen_text(server, root):
    put(root, {"n.md": "## A\none\n## B\ntwo\n"})
    assert not version_in(server.text("append", name="n", content="three"))
    assert not version_in(server.text("read_section", name="n", heading="A"))
    assert not version_in(server.text("write_section", name="n", heading="A", content="1"))
    assert version_in(server.text("read_section", name="n", heading="B"))
    assert version_in(server.text("append", name="n", content="four"))


def test_over_http_a_sections_version_replaces_that_section_and_no_more(serve_http, root):
    put(root, {"n.md": NOTE})
    web = serve_http()
    git = {"name": "n", "if_version": version_in(web.text("read_section", name="n", heading="Git"))}
    assert "Run them all." in web.refusal("overwrite", **git, content="New.")
    assert "Run them all." in web.refusal("write_section", **git, heading="Tests", content="New.")
    assert (root / "n.md").read_bytes() == NOTE.encode()
    assert not version_in(web.text("write_section", **git, heading="Git", content="Merge."))
    assert (root / "n.md").read_bytes() == NOTE.replace("Rebase first", "Merge").encode()
    assert "since version" in web.refusal("edit", **git, old="Merge", new="Squash")
    git["if_version"] = version_in(web.text("read_section", name="n", heading="Git"))
    web.text("edit", **git, old="Merge", new="Squash")
    assert (root / "n.md").read_bytes() == NOTE.replace("Rebase first", "Squash").encode()


def test_the_end_of_a_note_alone_gives_no_version(server, root):
    put(root, {"n.md": LONG})
    version = version_of(LONG.encode())
    assert version not in server.text("read_lines", name="n", start=599, end=600)
    for offset in len(LONG) - 100, len(LONG):
        assert version not in server.text("read", name="n", offset=offset)
    assert version in read_on(server, server.text("read", name="n"))[-1]
