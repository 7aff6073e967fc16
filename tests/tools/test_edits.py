"""Small edits, on files as people really keep them."""

from tests.support.calls import tool_call
from tests.support.files import BOM, MIXED, files_of, put, snapshot

SECTIONS = "## A\nold\n### A1\n```\n## B\n```\n\n## B\nkeep\n"

EDITS = [
    (
        b"---\ndue: 2027-01-09 # firm\n---\nold\n",
        "edit",
        {"old": "old", "new": "new"},
        b"---\ndue: 2027-01-09 # firm\n---\nnew\n",
    ),
    (b"one\r\ntwo\r\nend\n", "edit", {"old": "one\ntwo", "new": "1\n2"}, b"1\r\n2\r\nend\n"),
    (b"a\r\nb\r\nc\r\n", "edit", {"old": "\nb\n", "new": " "}, b"a c\r\n"),
    (b"x", "edit", {"old": "x", "new": "$$5 D:\\new \\1"}, b"$$5 D:\\new \\1"),
    (b"a b", "edit", {"old": " b", "new": ""}, b"a"),
    (b"aaa\r\naa", "edit", {"old": "aa", "new": "b", "all": True}, b"ba\r\nb"),
    (BOM + b"a\r\n", "overwrite", {"content": "b\nc\n"}, BOM + b"b\r\nc\r\n"),
    (
        BOM + b"# Pets\ncat\n",
        "append",
        {"content": "dog", "heading": "Pets"},
        BOM + b"# Pets\ncat\ndog",
    ),
    (b"## A\n1\n\n## B\n", "append", {"content": "2", "heading": "a"}, b"## A\n1\n2\n\n## B\n"),
    (b"## A\n## B", "append", {"content": "2", "heading": "B"}, b"## A\n## B\n2"),
    (SECTIONS, "write_section", {"heading": "A", "content": "new"}, b"## A\nnew\n\n## B\nkeep\n"),
    (
        SECTIONS,
        "write_section",
        {"heading": "A", "content": "new\n\n"},
        b"## A\nnew\n\n## B\nkeep\n",
    ),
    *(
        (
            f"## A\n{item}\n## B\n",
            "write_section",
            {"heading": "A", "content": "x"},
            b"## A\nx\n## B\n",
        )
        for item in ("1. step\n   ```\n   # unclosed\n2. next", "- step\n  ```\n  code\n    ```")
    ),
    (b"## A\nx\n## B\n", "write_section", {"heading": "A", "content": ""}, b"## A\n## B\n"),
    (b"# A\n### A\nx\n", "write_section", {"heading": "### A", "content": "y"}, b"# A\n### A\ny\n"),
    (b"## A\r\nx\r\n", "write_section", {"heading": "A", "content": "y"}, b"## A\r\ny\r\n"),
    (b"## A\nx", "write_section", {"heading": "A", "content": "y"}, b"## A\ny"),
    (
        "## 🌱 Jardín\nx\n",
        "write_section",
        {"heading": "## 🌱 Jardín", "content": "## 🌱 Jardín\ny\n"},
        "## 🌱 Jardín\ny\n".encode(),
    ),
]


def test_only_the_bytes_asked_for_change_and_it_can_be_undone(server, root):
    for before, tool, arguments, after in EDITS:
        put(root, {"n.md": before})
        original = (root / "n.md").read_bytes()
        server.value(tool, name="n", **arguments)
        assert (root / "n.md").read_bytes() == after
        server.value("restore", name="n")
        assert (root / "n.md").read_bytes() == original


REFUSALS = [
    ("a", "edit", {"old": "a"}, "invalid_argument", "`new`"),
    ("a", "edit", {"old": "", "new": "b"}, "invalid_argument", "postit_append"),
    (
        "x\nport is 5432\n",
        "edit",
        {"old": "port is 5433", "new": ""},
        "no_match",
        "2: port is 5432",
    ),
    ("a\nb\na\n", "edit", {"old": "a", "new": "c"}, "ambiguous", "lines 1, 3"),
    ("aaa", "edit", {"old": "aa", "new": "c"}, "ambiguous", "more than once"),
    ("a" * 5000, "edit", {"old": "a", "new": "b" * 500_000, "all": True}, "too_large", "1,048,576"),
    (
        "## Chores #weekly\n",
        "write_section",
        {"heading": "Chores", "content": ""},
        "no_match",
        "## Chores #weekly",
    ),
    ("## A\n## A\n", "write_section", {"heading": "A", "content": ""}, "ambiguous", "line 2"),
    ("text", "append", {"heading": "A", "content": "x"}, "no_match", "Headings: none"),
    (b"caf\xe9\n", "append", {"content": "東"}, "unreadable", "UTF-8"),
    (b"caf\xe9 \x81\n", "append", {"content": "5 €"}, "unreadable", "convert"),
    (b"caf\xe9\n", "overwrite", {"content": "東"}, "unreadable", "convert"),
    (b"caf\xe9", "overwrite", {"content": "Ã©"}, "unreadable", "convert"),
    (b"\xe9\n\xc3\xa9\n", "append", {"content": "x"}, "unreadable", "convert"),
    (MIXED, "append", {"content": "é"}, "unreadable", "convert"),
    (MIXED, "edit", {"old": "東京", "new": "京都"}, "unreadable", "convert"),
    (MIXED, "edit", {"old": "caf", "new": "th"}, "unreadable", "convert"),
    (BOM + MIXED, "overwrite", {"content": "café\n"}, "unreadable", "convert"),
    ("a", "overwrite", {"content": "\ud83d"}, "invalid_argument", "surrogate"),
    (b"\xff\xfe\x3d\xd8", "append", {"content": "x"}, "unreadable", "editor"),
    (MIXED, "edit", {"old": "é", "new": "è", "all": True}, "unreadable", "convert"),
    (b"\xe9\n\xc3\xa9\nx", "edit", {"old": "é\nx", "new": ""}, "unreadable", "convert"),
    (b"caf\xe9\n", "append", {"content": "Ã©"}, "unreadable", "convert"),
    ("---\na: 1\n---\nText", "edit", {"old": "1\n---", "new": "2"}, "invalid_argument", "both"),
    ("a", "rename", {}, "invalid_argument", "new_dir"),
    ("a", "rename", {"new_dir": "nope"}, "dir_missing", "parents=true"),
]


def test_a_refusal_says_how_to_succeed_and_changes_nothing(server, root):
    for before, tool, arguments, code, advice in REFUSALS:
        put(root, {"n.md": before})
        files = snapshot(root)
        error = server.error(tool, name="n", **arguments)
        assert error.startswith(code) and advice in error
        assert snapshot(root) == files


def test_a_stale_version_is_a_conflict(server, root):
    put(root, {"n.md": "## A\none\n"})
    version = server.value("read", name="n")["version"]
    put(root, {"n.md": "## A\none\ntwo\n"})
    for tool, arguments in [
        ("overwrite", {"content": "x"}),
        ("edit", {"old": "one", "new": "x"}),
        ("write_section", {"heading": "A", "content": "x"}),
    ]:
        assert server.code(tool, name="n", if_version=version, **arguments) == "conflict"
    assert (root / "n.md").read_bytes() == b"## A\none\ntwo\n"
    version = server.value("read", name="n")["version"]
    assert server.value("overwrite", name="n", content="x", if_version=version)["body"] == "x"


def test_a_one_line_fix_takes_one_call_and_a_short_reply(stdio, root):
    put(root, {"n.md": "filler text\n" * 1700 + "port 5432\n"})
    stdio.send(tool_call("postit_edit", name="n", old="5432", new="6543"))
    assert len(stdio.stdout.get()) < 600
    assert (root / "n.md").read_bytes().endswith(b"filler text\nport 6543\n")


def test_small_edits_to_a_description(server, root):
    put(root, {"TOPIC.md": "## A\nold\n", "work/TOPIC.md": "job"})
    stale = server.value("topic_read")["topic"]["version"]
    server.value("write_section", name="TOPIC", heading="A", content="tabs")
    server.value("edit", name="topic", old="tabs", new="spaces")
    version = server.value("append", name="work/TOPIC", content="more")["version"]
    assert server.code("topic_write", dir="/", description="", if_version=stale) == "conflict"
    assert files_of(root) == {"TOPIC.md": b"## A\nspaces\n", "work/TOPIC.md": b"job\nmore"}
    assert server.value("topic_write", dir="work", description="x", if_version=version)["size"] == 1


def test_an_edit_does_not_leave_front_matter_open(server, root):
    put(root, {"n.md": "---\ntitle: Plan\n---\nText.\n"})
    assert server.code("edit", name="n", old="Plan\n---", new="Roadmap") == "invalid_argument"
    assert (root / "n.md").read_bytes() == b"---\ntitle: Plan\n---\nText.\n"
