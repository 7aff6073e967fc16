"""Headings and sections as CommonMark, Obsidian and Logseq read them."""

import re

import pytest

from tests.support.calls import outline
from tests.support.files import put, snapshot


@pytest.mark.parametrize(
    "before, tool, heading, content, after",
    [
        ("## Seeds\nold\n\nTools\n-----\nspade\n", "write_section", "Seeds", "new", ("old", "new")),
        ("## Seeds\n***\nTools\n-----\n", "write_section", "Seeds", "x", ("***\n", "x\n\n")),
        ("A\n===\nold\n# B\n", "write_section", "A", "<div>", ("old\n", "<div>\n\n")),
    ],
)
def test_an_edit_leaves_what_follows_the_section(
    server, root, before, tool, heading, content, after
):
    put(root, {"n.md": before})
    server.value(tool, name="n", heading=heading, content=content)
    assert (root / "n.md").read_bytes() == before.replace(*after, 1).encode()


@pytest.mark.parametrize("content", ["```\ncode", "<!-- open", "<pre>"])
def test_content_that_would_hide_later_sections_is_refused(server, root, content):
    put(root, {"n.md": "## A\nold\n## B\nkeep\n"})
    before = snapshot(root)
    for tool in "write_section", "append":
        assert "would hide" in server.error(tool, name="n", heading="A", content=content)
    assert snapshot(root) == before
    assert server.value("write_section", name="n", heading="B", content=content)


def test_headings(server, save):
    notes = {
        "<pre>\n```\n</pre>\n\n## B\n": ["B"],
        "<!--\n# no\n-->\nOne\n===\ntext\n\n---\n": ["One"],
        "%%\n# no\n%%\n#\tTab\n100%% sure\n# Two\n%%time\n": ["Tab", "Two"],
        "> # quoted\n- item\n  # listed\n\n\t# no\n# Top\n": ["Top"],
        "[ref]: target\n===\n": [],
    }
    for text, titles in notes.items():
        save({"n.md": text})
        assert [heading["heading"] for heading in outline(server, "n")["headings"]] == titles


def test_content_may_not_hide_sections_by_closing_a_stray_comment_mark(server, root):
    note = b"%% todo\n\n## A\nx\n\n## B\ny\n"
    put(root, {"n.md": note})
    content = '```c\nprintf("100%%");\n```\n'  # whose closing fence would then open one
    assert server.code("append", name="n", heading="A", content=content) == "invalid_argument"
    assert (root / "n.md").read_bytes() == note


def test_bare_carriage_returns_are_named_as_the_cause(server, root):
    put(root, {"n.md": b"text\r## A\rx\r"})
    assert "bare CR" in server.text("read_section", name="n", heading="A")
    assert "bare CR" in server.error("write_section", name="n", heading="A", content="y")


@pytest.mark.parametrize("underline", ["---", "==="])
def test_an_appended_rule_makes_no_heading_unless_the_receipt_says_so(server, root, underline):
    put(root, {"n.md": "Last line\n"})
    receipt = server.text("append", name="n", content=f"{underline}\nNext")
    headings = server.value("ls", name="n")["note_mode"]["headings"]
    assert headings == [] or "heading" in receipt.lower()
    pattern = rf"Last line\n+{underline}\nNext\n?"
    assert re.fullmatch(pattern.encode(), (root / "n.md").read_bytes())
