"""What agent-postit's callers rely on, tool by tool, under the dotted names."""

import os

from tests.support.files import put, snapshot


def test_a_note_is_exactly_its_body(server, root):
    server.value("topic_create", dir="Work", description="")
    for name, body in [("My Note.v2", "no newline"), ("東京🦊", ""), ("crlf", "a\r\nb\n")]:
        note = server.value("create", name=name, body=body, dir="WORK")
        file = root / "work" / f"{name.lower()}.md"
        assert file.read_bytes() == body.encode() and file.name in os.listdir(file.parent)
        facts = {
            "mtime": file.stat().st_mtime,
            "size": len(body.encode()),
            "version": note["version"],
        }
        assert note == {"name": name.lower(), "dir": "work", "body": body, **facts}
        assert server.value("read", name=name, dir="work") == note
    assert (root / "work/TOPIC.md").read_bytes() == b""


def test_bad_and_reserved_names(server, root):
    for name in "", ".hidden", "a\0b", "a\rb", "a\nb":
        assert server.code("create", name=name, body="") == "invalid_name"
        assert server.code("read", name=name) == "invalid_name"
    put(root, {"TOPIC.md": "front", "n.md": ""})
    before = snapshot(root)
    for name in "topic", "TOPIC", "Topic.md":
        assert server.code("create", name=name, body="") == "reserved_name"
        assert server.code("overwrite", name=name, content="") == "reserved_name"
        assert server.code("delete", name=name) == "reserved_name"
        assert server.code("rename", name="n", new_name=name) == "reserved_name"
        assert server.value("read", name=name)["body"] == "front"
    assert snapshot(root) == before


def test_spellings_of_dir(server, root):
    put(root, {"n.md": "", "a/n.md": "", "a/b/n.md": ""})
    roots = dict.fromkeys([None, "", "/", ".", "./", "//"], "")
    for typed, meant in {**roots, "/a/": "a", "A": "a", "a//b": "a/b", "./a/./b/": "a/b"}.items():
        assert server.value("read", name="n", dir=typed)["dir"] == meant
    for typed in "..", "a/../a", "a\0":
        assert server.code("read", name="n", dir=typed) == "invalid_path"


def test_topics(server, root):
    made = server.value("topic_create", dir="a", description="About")
    mtime = (root / "a/TOPIC.md").stat().st_mtime
    assert made == {
        "dir": "a",
        "description": "About",
        "mtime": mtime,
        "size": 5,
        "version": "4efca0d10c5f",
    }
    assert server.value("topic_create", dir="a", description="About") == made
    assert server.value("topic_read", dir="a") == {"dir": "a", "topic": made}
    assert server.code("topic_create", dir="a", description="Other") == "dir_exists"
    assert server.code("topic_create", dir="x/y", description="") == "dir_missing"
    assert server.code("topic_create", dir="/", description="") == "invalid_path"
    assert server.code("topic_write", dir="x", description="") == "dir_missing"
    assert server.value("topic_read", dir="x") == {"dir": "x", "topic": None}
    (root / "bare").mkdir()
    assert server.code("topic_create", dir="bare", description="") == "dir_exists"
    assert server.value("topic_read", dir="bare")["topic"] is None
    server.value("create", name="n", body="", dir="bare")
    server.value("topic_create", dir="bare/sub", description="")
    server.value("topic_write", dir="bare", description="Now")
    server.value("topic_write", dir="", description="Front")
    server.value("topic_create", dir="x/y/z", description="Deep", parents=True)
    files = snapshot(root)
    assert [files[f"{d}TOPIC.md"] for d in ("bare/", "", "x/y/z/")] == [b"Now", b"Front", b"Deep"]


def test_create_append_and_overwrite(server, root):
    assert server.code("create", name="n", body="", dir="nope") == "dir_missing"
    assert server.code("append", name="n", content="x") == "not_found"
    assert server.code("overwrite", name="n", content="x") == "not_found"
    assert snapshot(root) == {}
    server.value("create", name="n", body="")
    assert server.code("create", name="N", body="") == "already_exists"
    for content, body in [("a", "a"), ("b\n", "a\nb\n"), ("c", "a\nb\nc"), ("", "a\nb\nc\n")]:
        assert server.value("append", name="n", content=content)["body"] == body
        assert (root / "n.md").read_bytes() == body.encode()
    assert server.value("overwrite", name="n", content="new")["body"] == "new"
    assert (root / "n.md").read_bytes() == b"new"


def test_rename_and_delete(server, root):
    put(root, {"t/a.md": "A", "t/b.md": "B"})
    os.utime(root / "t/a.md", (1e9, 1e9))
    assert server.code("rename", name="x", new_name="X", dir="t") == "not_found"
    assert server.code("rename", name="a", new_name="A", dir="t") == "no_op"
    assert server.code("rename", name="a", new_name="b", dir="t") == "already_exists"
    note = server.value("rename", name="a", new_name="C", dir="t")
    assert (note["name"], note["body"], note["mtime"]) == ("c", "A", 1e9)
    assert (root / "t/c.md").stat().st_mtime == 1e9
    for name in "bc":
        assert server.value("delete", name=name, dir="t") == {"ok": True}
    assert server.code("delete", name="b", dir="t") == "not_found"
    assert snapshot(root, own_files=False) == {"t": None}


def test_what_counts_as_a_heading(server, root):
    lines = [
        "---",
        "# in front matter",
        "---",
        "# One ##",
        "   ###### C#  ",
        "    # indented",
        "####### seven",
        "#tight",
        "Setext",
        "======",
        "````",
        "```",
        "# fenced",
        "````",
        "~~~",
        "# tilde",
        "~~~",
        "```inline``` code",
        "## Two",
        "- ```sh",
        "  # listed",
        "  ```",
        "## Three",
        "```",
        "# unclosed",
    ]
    put(root, {"n.md": "\n".join(lines)})
    listed = server.value("ls", name="n")
    assert listed["items"] is None and listed["note_mode"]["total_lines"] == len(lines)
    assert listed["note_mode"]["headings"] == [
        {"level": level, "heading": heading, "line_no": line_no}
        for level, heading, line_no in [
            (1, "One", 4),
            (6, "C#", 5),
            (1, "####### seven #tight Setext", 7),
            (2, "Two", 19),
            (2, "Three", 23),
        ]
    ]


def test_read_section(server, root):
    put(root, {"n.md": "# Straße\ntop\n## STRASSE\na\n### Sub\nb\n\n## Straße\nsecond\n"})
    assert server.value("read_section", name="n", heading="straße") == {
        "name": "n",
        "dir": "",
        "heading": "straße",
        "level": 2,
        "body": "## STRASSE\na\n### Sub\nb\n\n",
    }
    for asked, level, body in [
        ({"heading": "Sub"}, 3, "### Sub\nb\n\n"),
        ({"heading": "### sub"}, 3, "### Sub\nb\n\n"),
        ({"heading": "Sub", "level": 4}, 4, None),
        ({"heading": "Su"}, 2, None),
        ({"heading": "strasse", "level": 1}, 1, (root / "n.md").read_bytes().decode()),
    ]:
        section = server.value("read_section", name="n", **asked)
        assert (section["level"], section["body"]) == (level, body)
    assert "### Sub" in server.text("read_section", name="n", heading="missing")
    assert server.code("read_section", name="x", heading="h") == "not_found"


def test_read_lines(server, root):
    put(root, {"n.md": "a\nb\r\nc\n"})
    for start, end, last, lines in [(1, 2, 2, "a\nb\r\n"), (3, 99, 3, "c\n"), (7, 9, 3, "")]:
        assert server.value("read_lines", name="n", start=start, end=end) == {
            "name": "n",
            "dir": "",
            "start": start,
            "end": last,
            "total_lines": 3,
            "lines": lines,
        }
    assert server.code("read_lines", name="n", start=0, end=1) == "invalid_range"
    assert server.code("read_lines", name="n", start=2, end=1) == "invalid_range"
    assert server.code("read_lines", name="x", start=1, end=1) == "not_found"


def test_ls(server, root):
    put(
        root,
        {
            "t/b/TOPIC.md": "x" * 99,
            "t/b/n.md": "",
            "t/a.md": "12",
            "t/c/x.txt": "",
            "t/topic.md": "",
        },
    )
    assert server.value("ls", dir="t") == {
        "items": [
            {"type": "postit", "name": "a", "mtime": (root / "t/a.md").stat().st_mtime, "size": 2},
            {"type": "dir", "name": "b", "has_topic": True, "topic_preview": "x" * 80},
            {"type": "dir", "name": "c", "has_topic": False, "topic_preview": None},
        ],
        "note_mode": None,
    }
    deep = server.value("ls", dir="t", recursive=True)["items"]
    assert [item["name"] for item in deep] == ["a", "b", "b/n", "c"]
    assert server.code("ls", name="x") == "not_found"


def test_search(server, root):
    put(
        root,
        {
            "cat.md": "dog\n",
            "a/b-c.md": "Cat\nx\ncat",
            "a/b.md": "cat",
            "TOPIC.md": "cat",
            "x.txt": "cat",
        },
    )
    lines = [{"line_no": 1, "line": "Cat"}, {"line_no": 3, "line": "cat"}]
    for pattern in "cat", "c.t", "(?i)CAT":
        assert server.value("search", pattern=pattern)[1:] == [
            {"path": "a/b-c", "name": "b-c", "body_matches": lines, "name_match": False},
            {"path": "cat", "name": "cat", "body_matches": [], "name_match": True},
        ]
    for arguments, paths in [
        ({"scope": "name"}, ["cat"]),
        ({"scope": "body"}, ["a/b", "a/b-c"]),
        ({"recursive": False}, ["cat"]),
        ({"dir": "a", "limit": 1}, ["a/b"]),
        ({"limit": 0}, []),
        ({"pattern": "(?-i)Cat"}, ["a/b-c"]),
        ({"pattern": r"cat\sx"}, []),
        ({"pattern": "^a", "scope": "name"}, []),
    ]:
        assert server.paths("search", **{"pattern": "cat", **arguments}) == paths


def test_recent(server, root):
    for name, mtime in {"old": 1e9, "t/deep/new": 1.2e9, "tie-b": 1.1e9, "tie": 1.1e9}.items():
        put(root, {f"{name}.md": "abc"})
        os.utime(root / f"{name}.md", (mtime, mtime))
    assert server.paths("recent") == ["t/deep/new", "tie", "tie-b", "old"]
    item = {"path": "t/deep/new", "name": "new", "mtime": 1.2e9, "size": 3, "preview": "abc"}
    assert server.value("recent", dir="t") == server.value("recent", limit=1) == [item]
    assert server.value("recent", limit=0) == []
    put(root, {f"{number}.md": "" for number in range(60)})
    assert (len(server.value("recent")), len(server.value("search", pattern=""))) == (10, 50)


def test_a_missing_dir_is_empty(server):
    assert server.value("ls", dir="nope")["items"] == []
    assert (
        server.value("search", pattern="x", dir="nope") == server.value("recent", dir="nope") == []
    )
    assert "does not exist" in server.text("ls", dir="nope")


def test_capabilities_and_hints(server, root):
    hints = {
        "topic.create": "I",
        "topic.read": "RI",
        "topic.write": "DI",
        "postit.create": "",
        "postit.append": "",
        "postit.overwrite": "D",
        "postit.rename": "I",
        "postit.delete": "DI",
        **dict.fromkeys(
            ["postit.read", "postit.read_section", "postit.read_lines", "postit.ls"], "RI"
        ),
        **dict.fromkeys(["postit.search", "postit.recent", "postit.capabilities"], "RI"),
    }
    value = server.value("capabilities")
    assert (value["server_name"], value["store_root"], value["tool_count"]) == (
        "postit",
        str(root),
        23,
    )
    assert value["server_version"] == server.rpc("initialize")["result"]["serverInfo"]["version"]
    entries = {tool.pop("name"): tool for tool in value["tools"]}
    listed = {
        tool["name"]: tool["annotations"] for tool in server.rpc("tools/list")["result"]["tools"]
    }
    assert entries["topic.create"]["title"] == "Topic: Create"
    for name, letters in hints.items():
        expected = [letter in letters for letter in "RDI"] + [False]
        keys = "read_only", "destructive", "idempotent", "open_world"
        assert [entries[name][key] for key in keys] == expected
        keys = "readOnlyHint", "destructiveHint", "idempotentHint", "openWorldHint"
        assert [listed[name.replace(".", "_")][key] for key in keys] == expected
