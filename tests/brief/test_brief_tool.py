"""What `postit_brief` holds, at any size and in a project."""

import re

from tests.support.files import put


def test_the_brief_of_a_project(serve, root):
    handoff = "Stopped halfway.\n" + "Then do the next step. " * 70 + "END"
    put(root, {f"t{number}/n.md": "filler " * 50 for number in range(60)})
    put(root, {"TOPIC.md": "Prefers tabs.", "projects/shop/TOPIC.md": "A web shop."})
    put(root, {"projects/shop/own.md": "Ours.", "projects/shop/inbox/next.md": handoff})
    put(root, {"inbox/all.md": "For everyone.", "newest.md": "Shared."})
    text = serve("--project", "shop").text("brief")
    order = ["projects/shop.", "Prefers tabs.", "A web shop.", "Inbox", "Stopped halfway."]
    order += ["END", "For everyone.", "Ours.", "Shared."]
    assert sorted(order, key=text.index) == order and len(text) <= 4000
    assert handoff.replace("\n", "\n  ") in text


def test_brief(server, root):
    assert "postit_create" in server.text("brief")
    put(root, {"TOPIC.md": "Prefers tabs.", "work/TOPIC.md": "Day job", "work/ops/a.md": "Alpha"})
    server.value("create", name="inbox/next", body="Finish the migration.", parents=True)
    server.value("create", name="solo", body="Alone")
    assert server.text("brief").partition("\n\n")[2] == (
        "Memory: 3 notes.\n\n"
        "The user's standing rules. Follow them, unless the user now says otherwise.\n"
        "For every project (/TOPIC):\nPrefers tabs.\n\n"
        "Inbox: postit_delete each once it is handled.\n"
        "- inbox/next (just now): Finish the migration.\n\n"
        "Notes (a note's path is its topic and its name):\n"
        "/\n  solo (just now): Alone\nwork/ops/\n  a (just now): Alpha"
    )
    scoped = server.text("brief", dir="work")
    assert "Day job" in scoped and "migration" in scoped and "solo" not in scoped


def test_the_brief_fits_at_any_size_and_counts_the_rest(serve, root):
    put(root, {f"topic-{n}/{'long' * 10}.md": "text " * 99 for n in range(400)})
    put(root, {f"inbox/m{n}.md": "do " * 300 for n in range(50)})
    put(root, {"TOPIC.md": "".join(f"front line {n}\n" for n in range(900))})
    serve().value("create", name="newest", body="x")
    for max_chars in 20_000, 5000, 500:  # which does not shrink the rules' room
        text = serve("--max-chars", max_chars).text("brief")
        assert 8000 < len(text) <= 9500 and "451 notes" in text
        lines_left = int(re.search(r"front line \d+\n\[(\d+) more", text)[1])
        assert text.count("front line") + lines_left == 900
    (root / "TOPIC.md").unlink()
    text = serve().text("brief")
    assert text.count("- inbox/m") + int(re.search(r"\[(\d+) more", text)[1]) == 50
    topics = text.partition("their counts")[2]
    assert len(text) <= 4000 and "\n/ (1)" in topics
    assert topics.count("/ (1)") + int(re.search(r"\[(\d+) more", topics)[1]) == 401
