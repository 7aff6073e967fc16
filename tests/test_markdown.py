"""Notes as Obsidian, Logseq and CommonMark read them."""

import json

import pytest
from harness import findings_in, outline, put, run, snapshot

BOARD = '## Doing\n\n- [ ] a\n\n\n%% kanban:settings\n```\n{"kanban-plugin":"board"}\n```\n%%'


@pytest.mark.parametrize(
    "before, tool, heading, content, after",
    [
        ("## Seeds\nold\n\nTools\n-----\nspade\n", "write_section", "Seeds", "new", ("old", "new")),
        ("## Seeds\n***\nTools\n-----\n", "write_section", "Seeds", "x", ("***\n", "x\n\n")),
        ("A\n===\nold\n# B\n", "write_section", "A", "<div>", ("old\n", "<div>\n\n")),
        (BOARD, "append", "Doing", "- [ ] b", ("a\n", "a\n- [ ] b\n")),
        (BOARD, "append", None, "- [ ] b", ("a\n", "a\n- [ ] b\n")),
        (BOARD, "write_section", "Doing", "- [x] a", ("\n- [ ] a", "- [x] a")),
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


def test_every_kind_of_link_is_a_link_and_a_backlink(server, save, root):
    sources = {
        "inline": ("[plan](Roof%20plan.md#top 'title')", "Roof%20plan.md"),
        "angled": ("[![x](http://example.com/x.png)](<Roof plan.md>)", "Roof plan.md"),
        "sub/relative": ("[plan](../Roof%20plan.md)", "../Roof%20plan.md"),
        "reference": ("See [it][p].\n\n[P]: Roof%20plan.md\n[unused]: none.md", "Roof%20plan.md"),
        "property": ('---\nrelated: "[[Roof plan]]"\n---\n', "Roof plan"),
        "logseq": ("related:: [[roof plan]]\n", "roof plan"),
        "table": ("| [[Roof plan\\|label]] |", "Roof plan"),
        "alias": ("[[the roof]]", "the roof"),
    }
    save({f"{name}.md": text for name, (text, _) in sources.items()})
    save({"Roof plan.md": "---\naliases:\n  - The Roof\n---\n"})
    assert outline(server, "Roof plan")["backlinks"] == sorted(sources)
    for name, (_, target) in sources.items():
        assert outline(server, name)["links"] == [target]
    assert findings_in(root) == []


def test_other_names_of_a_note(server, save):
    save({
        "NOTE.MD": "", "drinks_1.md": "---\nname: tea\n---\n", "pages/a___b.md": "",
        "page.md": "alias:: chai, [[green leaf]]\ntags:: drink, hot stuff\n\n- text",
        "n.md": "[[NOTE]] [[tea]] [[a/b]] [[Green leaf]]",
    })  # fmt: skip
    for name in "NOTE.MD", "drinks_1", "pages/a___b", "page":
        assert outline(server, name)["backlinks"] == ["n"]
    assert outline(server, "page")["tags"] == ["drink", "hot stuff"]
    save({"talk.md": "Some tea, please."})
    assert server.paths("recall", query="tea")[0] == "drinks_1"


def test_what_is_no_link_and_no_tag(server, save):
    save({"n.md": (
        "- a\n\t~~~\n\tif [[ -f x ]] #todo\n\t~~~\n\n"
        '<span style="color: #c0ffee">\n\ntext <b style="color: #c0ffee">b</b> %% #no [[no]] %%\n'
        "<!-- #no --> \n\nf[0](x is) a](b) \\[[no]] [web](https://example.com) [top](#top)\n"
        "#📚 #2027-03 #123 #--"
    )})  # fmt: skip
    assert (outline(server, "n")["links"], outline(server, "n")["tags"]) == ([], ["📚", "2027-03"])


def test_a_description_is_the_preview_and_odd_front_matter_hides_nothing(server, save):
    previews = {
        "---\ndescription: 'Kim''s tea' \nmetadata:\n  description: no\n---\nbody": "Kim's tea",
        "---\ndescription: >-\n  Two\n  lines\nx: y\n---\nbody": "Two lines",
        "description:: From Logseq\n\n- body": "From Logseq",
        '---\n{[: "\n\tdescription\ndescription:\n---\nbody': "body",
    }
    for text, preview in previews.items():
        save({"n.md": text})
        assert [item["preview"] for item in server.value("recent")] == [preview]


def test_ignored_notes_are_out_of_view_but_not_out_of_reach(server, save, root, tmp_path):
    hidden = ["web/node_modules/x/readme", "logseq/bak/p", "Archive/old", "a/n.TMP", "top"]
    save({f"{name}.md": "word [[nowhere]]" for name in hidden})
    save({"a/top.md": "word", "archive.md": "word"})
    save({".postitignore": "# mine\n\narchive/\n  *.tmp.md \n/top.md"})
    for found in server.paths("recall", query="word"), server.paths("search", pattern="word"):
        assert sorted(found) == ["a/top", "archive"]
    assert "node_modules" not in server.text("brief")
    assert all(server.value("read", name=name) for name in hidden)
    assert server.paths("recent", dir="archive") == ["Archive/old"]
    assert server.paths("recent", dir="web/node_modules") == hidden[:1]
    assert "broken link" not in run("--root", root, "doctor").out
    assert json.loads(run("--root", root, "export", tmp_path / "e.zip", "--json").out)["notes"] == 7
    run("--root", tmp_path / "copy", "import", tmp_path / "e.zip")
    assert snapshot(tmp_path / "copy", own_files=False) == snapshot(root, own_files=False)
    (root / ".postitignore").unlink()
    assert len(server.paths("search", pattern="word")) == 5


def test_the_doctor_calls_broken_only_what_is(root):
    put(
        root,
        {
            "docs/x.base": "",
            ".config": "",
            "t/n.md": "[[x.base]] [d](../docs/) [c](/.config) [g](gone.md)",
        },
    )
    [finding] = findings_in(root)
    assert finding["problem"] == "t/n links to gone.md, which does not exist."


def test_the_doctor_knows_conflict_copies(root):
    copies = ["a-DESKTOP-7F3K", "a 2", "a (1)", "a (Kim's conflicted copy 2026-01-31)"]
    copies += ["a (conflicted copy 2026-01-31 120000)", "a.sync-conflict-20260131-120000-DEVICE"]
    put(root, {f"{name}.md": "" for name in ["a", "a-b", "chapter 2", *copies]})
    findings = findings_in(root)
    named = [
        one["problem"].partition(".md")[0] for one in findings if one["kind"] == "sync conflict"
    ]
    assert sorted(named) == sorted(copies)


def test_content_may_not_hide_sections_by_closing_a_stray_comment_mark(server, root):
    note = b"%% todo\n\n## A\nx\n\n## B\ny\n"
    put(root, {"n.md": note})
    content = '```c\nprintf("100%%");\n```\n'  # whose closing fence would then open one
    assert server.code("append", name="n", heading="A", content=content) == "invalid_argument"
    assert (root / "n.md").read_bytes() == note


def test_bare_carriage_returns_are_named_as_the_cause(server, root):
    put(root, {"n.md": b"text\r## A\rx\r"})
    assert "bare CR" in server.text("ls", name="n")
    assert "bare CR" in server.error("write_section", name="n", heading="A", content="y")


def test_a_listing_previews_a_description_past_its_front_matter(server, root):
    put(root, {"t/TOPIC.md": f"---\ncreated: {'x' * 90}\n---\nDay job"})
    assert server.text("ls").endswith("\nt/ Day job")


def test_an_ignore_file_past_the_limit_is_named(server, root):
    put(root, {".postitignore": "x\n" * 40_000})
    assert server.error("brief").startswith("too_large: .postitignore is 80,000 bytes")
