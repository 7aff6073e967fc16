"""Seeded fuzzing of every parser. FUZZ_ROUNDS=100 runs a hundred times as much."""

import json
import os
import random

import postit
from tests.support.calls import MODERN, request, tool_call
from tests.support.files import logs, put, snapshot
from tests.support.in_process import run

ROUNDS = int(os.environ.get("FUZZ_ROUNDS", 1))
MARKDOWN = [
    "# A", "## A", "## B ##", "### C#", "#", "```", "~~~", "````", "- ```", "---", "...", "tags:",
    "- t", "[", "]]", "[[n]]", "`", "#tag", " ", "    ", "\n", "\n", "\n", "\r\n", "\r", "word",
    "é", "東", "\0", "\ufeff", "\u2028", "](", "C++", "1.2", "\x01", "camelCase", "㍿", "ﷺ",
    "\t", "> ", "1. ", "===", "%%", "<pre>", "</pre>", "<!--", "-->", "<a b='", "[a]: b", "[a](b)",
    "alias:: ", "description: ", "\\",
]  # fmt: skip
VALUES = [
    None, True, 0, -1, 1, 3, 2.5, 10**30, 1e300, "", " ", "n", "t", "t/n", "/", "..", "TOPIC",
    "A", "## A", "\0", "\ud83d", "é" * 300, "(", "7d", "9999-12-31", "a:b", "a:b:c", "{}", [], {},
    {"name": "n"},
]  # fmt: skip


def mutated(rng, data):
    data = bytearray(data)
    for _ in range(rng.randint(1, 3)):
        at = rng.randrange(len(data) + 1)
        junk = rng.choice(
            [b"", b'"', b"{", b"]", b",", b"\\", b"null", b"9", b"\xff", b"/", data[:at][-20:]]
        )
        data[at : at + rng.choice([0, 1, 1, 9])] = junk
    return bytes(data)


def assert_answered(reply):
    assert reply["jsonrpc"] == "2.0" and ("result" in reply) != ("error" in reply)
    assert "A fault in postit" not in json.dumps(reply)


def test_framing(stdio, thinning):
    rng = random.Random(1)
    seeds = [
        tool_call("postit_read", name="n"),
        request("resources/read", {"uri": "postit://note/n", "_meta": MODERN}),
        [request("completion/complete", {"ref": {"name": "resume"}, "argument": {"name": "dir"}})],
    ]
    for _ in range(500 * ROUNDS // thinning):
        stdio.send(mutated(rng, json.dumps(rng.choice(seeds)).encode()) + b"\n")
        stdio.send(request("ping", id="alive"))
        replies = list(iter(stdio.receive, {"jsonrpc": "2.0", "id": "alive", "result": {}}))
        assert len(replies) <= 1
        for reply in replies:
            for one in reply if isinstance(reply, list) else [reply]:
                assert_answered(one)


def test_arguments(serve, root, tmp_path, thinning):
    rng = random.Random(2)
    server = serve("--tools", "notes,kv", "--attach-from", root)
    methods = [
        "initialize",
        "resources/list",
        "resources/read",
        "prompts/get",
        "completion/complete",
    ]
    keys = ["uri", "cursor", "name", "arguments", "ref", "argument", "_meta", "protocolVersion"]
    for _ in range(1500 * ROUNDS // thinning):
        put(root, {"n.md": "## A\nn", "t/n.md": ""})
        tool = rng.choice(list(postit.TOOLS.values()))
        names = [name for name in tool.arguments if name in tool.required or rng.random() < 0.3]
        arguments = {name: rng.choice(VALUES) for name in names}
        assert_answered(
            server.rpc("tools/call", name=rng.choice([tool.name, tool.dotted]), arguments=arguments)
        )
        assert_answered(
            server.rpc(
                rng.choice(methods), **{key: rng.choice(VALUES) for key in rng.sample(keys, 4)}
            )
        )
    assert sorted(os.listdir(tmp_path)) == ["home", "notes"]


def test_markdown_and_front_matter(serve, root, thinning):
    rng = random.Random(3)
    server = serve()
    for _ in range(250 * ROUNDS // thinning):
        text = rng.choice(["x", "---\n"]) + "".join(rng.choices(MARKDOWN, k=40))
        put(root, {"n.md": text})
        outline = server.value("ls", name="n")["note_mode"]
        lines = text.split("\n")
        assert (
            server.value("read_lines", name="n", start=1, end=outline["total_lines"])["lines"]
            == text
        )
        for hit in server.value("recall", query="word 東 " + rng.choice(MARKDOWN)):
            assert 1 <= hit["line_no"] <= outline["total_lines"]
        assert server.text("brief")
        for heading in outline["headings"]:
            first = lines[heading["line_no"] - 1]  # an underlined heading may have more
            assert heading["heading"] in first or heading["heading"].startswith(first.strip())
            section = server.value(
                "read_section", name="n", heading=heading["heading"], level=heading["level"]
            )
            assert section["body"] in text
        if not server.result("postit_append", name="n", content="NEW", heading="A")["isError"]:
            before, _, after = (root / "n.md").read_bytes().decode().partition("NEW")
            assert text.startswith(before.rstrip("\r\n")) and text.endswith(after.lstrip("\r\n"))


def test_an_edit_of_any_bytes_keeps_the_rest_or_is_refused(serve, root):
    rng = random.Random(5)
    server = serve()
    pieces = [
        b"a",
        b"\n",
        b"\n",
        b"\r\n",
        b"\xe9",
        b"\xc3",
        b"\xa9",
        b"\x81",
        *map(str.encode, "é東"),
    ]
    refusals = 0
    for _ in range(300 * ROUNDS):
        usable = rng.choice([pieces, pieces[:4] + pieces[8:]])  # any bytes, or only UTF-8
        parts = [b"".join(rng.choices(usable, k=rng.randint(0, 6))) for _ in range(3)]
        parts[0] = rng.choice([b"", b"\xef\xbb\xbf"]) + parts[0]
        put(root, {"n.md": b"OLD".join(parts)})
        refused = server.result("postit_edit", name="n", old="OLD", new="NEW", all=True)["isError"]
        assert (root / "n.md").read_bytes() == (b"OLD" if refused else b"NEW").join(parts)
        data = b"OLD".join(parts)
        assert refused == (data.decode(errors="ignore").encode() != data)
        refusals += refused
    assert 50 * ROUNDS < refusals < 250 * ROUNDS


def test_an_import_takes_what_it_can_and_nothing_twice(root, tmp_path, thinning):
    def report():
        done = run("--root", root, "import", source, "--json", "--into", into)
        assert done.returncode == 0 or not done.out
        return json.loads(done.out or "{}")

    rng = random.Random(7)
    source = tmp_path / "memory.jsonl"
    for number in range(40 * ROUNDS // thinning):
        into = f"t{number}"
        names = [rng.choice(VALUES + MARKDOWN) for _ in range(4)]
        items = [
            {"type": "entity", "name": name, "observations": rng.sample(MARKDOWN, 3)}
            for name in names
        ]
        items.append({"type": "relation", "from": names[0], "to": names[1], "relationType": "r"})
        source.write_bytes(mutated(rng, "\n".join(map(json.dumps, items)).encode()))
        added = report().get("added")
        assert (added or 0) == len(snapshot(root / into)) and report().get("same") == added
    assert sorted(os.listdir(tmp_path)) == ["home", "memory.jsonl", "notes"]


def test_history(serve, root, thinning):
    rng = random.Random(4)
    server = serve()
    notes = [server.value("create", name="m", body="one")]
    notes += [server.value("append", name="m", content=text) for text in ("two", "é")]
    server.value("rename", name="m", new_name="n")
    sound = {log: log.read_bytes() for log in logs(root)}
    for _ in range(150 * ROUNDS // thinning):
        for log, data in sound.items():
            log.write_bytes(mutated(rng, data) if rng.random() < 0.7 else data)
        put(root, {"n.md": notes[-1]["body"]})
        for name in "n", None:
            assert_answered(server.ask(tool_call("postit_history", name=name)))
        for note in notes:
            old = server.result("postit.history", name="n", at=note["version"])
            assert old["isError"] or old["structuredContent"]["result"]["body"] == note["body"]
        server.value("overwrite", name="n", content="new")
        assert (
            server.value("restore", name="n", at=notes[-1]["version"])["body"] == notes[-1]["body"]
        )
