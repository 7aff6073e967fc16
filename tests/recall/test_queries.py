"""Finding a note by asking, and what the reply shows."""

from tests.support.files import put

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
    "🦊": "shop", "сервер": "russian", "compost": "garden/TOPIC",
    "egetables": "garden/TOPIC", "kyoto": "kyoto",
}  # fmt: skip


def test_each_question_finds_its_note_first(server, root):
    put(root, NOTES)
    assert {query: server.paths("recall", query=query)[0] for query in ANSWERS} == ANSWERS
    assert server.value("read", name="garden/TOPIC")["body"] == "Vegetables and compost"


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
