"""Finding a note by asking; tags, links and the brief."""

import json
import os
import re
import time

import pytest
from harness import put, tool_call

NOTES = {
    "deploy.md": "# Deploy\nWe use blue-green.\n\n## Staging\nStaging listens on port 6543.\n",
    "portal.md": "The portal is staged for portability.",
    "quote.md": "it's NOT a/b",
    "cpp.md": "Written in C++.",
    "csharp.md": "Written in C#.",
    "c.md": "Written in C.",
    "versions/old.md": "Pinned to v1.2.3",
    "versions/new.md": "Pinned to 3.2.1",
    "japan.md": "明日は東京で会議 修改nginx配置",
    "kyoto.md": "京都の東",
    "hindi.md": "हिन्दी",
    "job.md": "My résumé",
    "code.md": "def parseHTTPHeader(user_id): see GitHub",
    "shop.md": "Bought two libraries 🦊",
    "russian.md": "Настройки сервера",
    "garden/TOPIC.md": "Vegetables and compost",
}
ANSWERS = {
    "which port did we pick for staging?": "deploy", "blue-green": "deploy", "it's": "quote",
    "a/b": "quote", "NOT": "quote", "the": "portal", "C++": "cpp", "c#": "csharp",
    "1.2.3": "versions/old", "東京": "japan", "nginx": "japan", "हिन्दी": "hindi", "resume": "job",
    "parse header": "code", "userId": "code", "github": "code", "buying": "shop", "library": "shop",
    "🦊": "shop", "сервер": "russian", "compost": "garden/TOPIC", "lisetns": "deploy",
    "egetables": "garden/TOPIC", "kyoto": "kyoto",
}  # fmt: skip


def test_each_question_finds_its_note_first(server, root):
    put(root, NOTES)
    assert {query: server.paths("recall", query=query)[0] for query in ANSWERS} == ANSWERS
    assert server.value("read", name="garden/TOPIC")["body"] == "Vegetables and compost"


def test_identifiers_are_found_whether_joined_or_apart(server, root):
    notes = {"3.12": "python3.12", "ubuntu22.04": "Ubuntu 22.04", "nodejs": "Node.js"}
    notes.update(wifi="the Wi-Fi", maxretries="max_retries = 3")
    put(root, {f"n{number}.md": text for number, text in enumerate(notes.values())})
    for query, text in notes.items():
        assert [item["snippet"] for item in server.value("recall", query=query)] == [text]
    put(root, {"colour.md": "Red is warm."})
    assert server.value("recall", query="redis") == []


def test_a_result_points_at_its_best_lines(server, root):
    put(root, NOTES)
    best = server.value("recall", query="port listens", limit=1)
    assert list(best[0]) == [
        "path",
        "name",
        "mtime",
        "score",
        "heading",
        "line_no",
        "snippet",
        "lines",
        "retired",
    ]
    assert (len(best), best[0]["heading"], best[0]["line_no"]) == (1, "Staging", 5)
    assert server.text("recall", query="6543") == (
        "deploy (just now, whole note)\n  # Deploy\n  We use blue-green.\n  ## Staging\n"
        "  Staging listens on port 6543."
    )
    assert server.paths("recall", query="pinned written", dir="versions") == [
        "versions/new",
        "versions/old",
    ]


def test_any_text_is_a_query_and_a_miss_says_what_to_try(server, root):
    assert server.value("recall", query="anything") == []
    put(root, NOTES)
    for query in "", "???", '"(*', "\0", "zzzz " * 9999:
        assert server.value("recall", query=query) == []
    text = server.text("recall", query="xylophone")
    assert "15 notes" in text and "postit_search" in text


def test_a_default_reply_is_small_and_shows_the_match(server, root):
    for filler in "lorem ipsum ", "無関係":
        put(
            root,
            {
                f"n{n}.md": f"# {filler * 50}\n" + f"{filler * 900} needle {filler * 900}\n" * 4
                for n in range(9)
            },
        )
        text = server.text("recall", query="needle")
        assert len(text.encode()) < 3000 and text.count("needle") >= 5


def test_tags(server, root):
    tagged = {
        "flow": "---\ntags: [Home, 'two words']\n---\n",
        "long-flow": '---\ntags: [\n  "home",\n  x\n]\n---\n',
        "block": '---\ntitle: t\ntags:\n  - x # note\n  - "#home"\nother:\n  - no\n---\n',
        "flush": "---\ntags:\n- home\n---\n",
        "commas": "---\ntags: x, home\n---\n",
        "spaces": "---\ntag: x home\n---\n",
        "nested": "- item\n\n    more #home",
        "inline": "Chores #home/garden, soon.",
    }
    plain = {
        "code": "`#home` and ``a ` #home``\n```\n#home\n```\n",
        "other": "# home\na#home http://x/#home #homely #123 [x](#home)",
        "indented": "Code:\n\n    #home\n\n",
        "unclosed": "---\ntags: home\n",
    }
    put(root, {f"{name}.md": f"{text}\nword" for name, text in {**tagged, **plain}.items()})
    assert sorted(server.paths("recent", tag="#HOME", limit=20)) == sorted(tagged)
    assert sorted(server.paths("recall", query="word", tag="home", limit=20)) == sorted(tagged)
    for name, tags in (
        ("flow", ["home", "two words"]),
        ("block", ["x", "home"]),
        ("other", ["homely"]),
    ):
        assert server.value("ls", name=name)["note_mode"]["tags"] == tags


def test_links_and_backlinks(server, root):
    put(root, {
        "work/plan.md": "[[Budget|money]] [[nowhere#top]] `[[code]]`",
        "a.md": "[[Plan#Goals]]", "b.md": "![[work/plan.md]]",
        "home/plan.md": "", "home/c.md": "[[plan]]", "work/d.md": "[[plan]]",
    })  # fmt: skip
    outline = server.value("ls", name="work/plan")["note_mode"]
    assert (outline["links"], outline["backlinks"]) == (["Budget", "nowhere"], ["b", "work/d"])
    assert server.value("ls", name="home/plan")["note_mode"]["backlinks"] == ["a", "home/c"]
    receipt = server.text("rename", name="work/plan", new_name="roadmap")
    assert receipt.endswith("Still linking to the old name: b, work/d.")


def test_recent_since_offset_and_ages(server, root):
    for days in 0, 3, 400:
        put(root, {f"d{days}.md": "---\nx: y\n---\n# Title\n\nFirst  words\n"})
        os.utime(root / f"d{days}.md", (time.time() - days * 86_400 - 5,) * 2)
    assert server.paths("recent", since="7d") == ["d0", "d3"]
    assert server.paths("recent", since="12h") == ["d0"]
    assert server.paths("recent", since="2001-02-03", offset=1) == ["d3", "d400"]
    assert server.paths("recent", since="2999-01-01T00:00:00Z") == []
    assert "d3 (3 days ago): Title · First words\n" in server.text("recent")


def test_brief(server, root):
    assert "postit_create" in server.text("brief")
    put(root, {"TOPIC.md": "Prefers tabs.", "work/TOPIC.md": "Day job", "work/ops/a.md": "Alpha"})
    server.value("create", name="inbox/next", body="Finish the migration.", parents=True)
    server.value("create", name="solo", body="Alone")
    assert server.text("brief").partition("\n\n")[2] == (
        "Memory: 3 notes.\n\n"
        "The user's standing rules. Follow them, unless the user now says otherwise.\n"
        "For every project (/TOPIC):\nPrefers tabs.\n\n"
        "Inbox (delete each once handled):\n- inbox/next (just now): Finish the migration.\n\n"
        "Notes (a note's path is its topic and its name):\n/\n  solo: Alone\nwork/ops/\n  a: Alpha"
    )
    scoped = server.text("brief", dir="work")
    assert "Day job" in scoped and "migration" in scoped and "solo" not in scoped


def test_the_brief_fits_at_any_size_and_counts_the_rest(serve, root):
    put(root, {f"topic-{n}/{'long' * 10}.md": "text " * 99 for n in range(400)})
    put(
        root,
        {"TOPIC.md": "front line\n" * 900, **{f"inbox/m{n}.md": "do " * 300 for n in range(50)}},
    )
    serve().value("create", name="newest", body="x")
    for max_chars, budget in (20_000, 4000), (5000, 1000), (500, 500):
        text = serve("--max-chars", max_chars).text("brief")
        assert budget / 2 < len(text) <= budget and "451 notes" in text
        lines_left = int(re.search(r"front line\n\[(\d+) more", text)[1])
        assert text.count("front line") + lines_left == 900
    (root / "TOPIC.md").unlink()
    text = serve().text("brief")
    assert text.count("- inbox/m") + int(re.search(r"\[(\d+) more", text)[1]) == 50
    index, _, rest = text.partition("its name):")[2].partition("Not listed:")
    assert index.startswith("\n/\n  newest")
    assert index.count("\n  ") + sum(map(int, re.findall(r"(\d+) in ", rest))) == 401


def test_the_wire_is_compact(stdio, root):
    put(root, {"n.md": "x"})
    stdio.send(tool_call("postit.brief"))
    line = stdio.stdout.get()
    assert line == json.dumps(json.loads(line), separators=(",", ":")).encode() + b"\n"


@pytest.mark.slow
def test_an_outline_among_many_notes_of_one_name_takes_linear_work(serve_process, root):
    put(root, {f"t{number}/index.md": "[[t7/index]]" for number in range(2000)})
    counting = (
        "import atexit, itertools\nsteps = itertools.count()\n"
        "sys.setprofile(lambda *event: next(steps))\n"
        "atexit.register(lambda: print(next(steps), file=sys.stderr))"
    )
    server = serve_process("--log", "off", prelude=counting)
    assert len(server.value("ls", name="t7/index")["note_mode"]["backlinks"]) == 1999
    assert int(server.finish()) < 2000 * 1500
