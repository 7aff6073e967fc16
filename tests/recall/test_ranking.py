"""What recall prefers, and which lines it shows."""

import pytest

from tests.support.agent import Agent
from tests.support.files import put, put_old

FILL = "lorem ipsum dolor sit amet\n"
# For each signal, a query, and a worse and a better note that differ in little else.
SIGNALS = {
    "note": (
        "kiwi",
        f"kiwi\n{FILL * 4}lime\n{FILL * 4}lime",
        f"kiwi\n{FILL * 4}kiwi\n{FILL * 4}kiwi",
    ),
    "window": ("kiwi mango", "kiwi\nlorem\nipsum\ndolor\nmango", "kiwi\nlorem ipsum dolor\nmango"),
    "exact": ("walking", "walked a", "walking"),
    "title": ("kiwi", f"> kiwi\n{FILL}", f"# kiwi\n{FILL}"),
    "early": ("kiwi", f"{FILL * 3}kiwi\n{FILL * 6}", f"{FILL}kiwi\n{FILL * 8}"),
    "pairs": ("kiwi mango", "mango kiwi kiwi", "kiwi mango kiwi"),
}


@pytest.mark.parametrize("signal", SIGNALS)
def test_each_signal_sets_a_better_note_apart(server, root, signal):
    query, worse, better = SIGNALS[signal]
    put(root, {"worse.md": worse, "better.md": better, **{f"{n}.md": FILL for n in range(9)}})
    scores = {item["path"]: item["score"] for item in server.value("recall", query=query)}
    assert scores["better"] > scores["worse"] + 0.02


def test_length_lowers_a_score(server, root):
    put(root, {"long.md": f"kiwi\n{FILL * 9}", "short.md": "kiwi"})
    assert server.paths("recall", query="kiwi") == ["short", "long"]


def test_the_line_after_a_question_counts_for_more_than_another_neighbour(serve_process, root):
    put(root, {"n.md": f"The kiwi.\nRemark\n{FILL * 3}The kiwi?\nAnswer\n"})
    [hit] = serve_process(prelude="postit.RECALL_LINES = 3").value("recall", query="kiwi")
    assert [one["line"] for one in hit["lines"]] == ["The kiwi.", "The kiwi?", "Answer"]


def test_a_whole_word_beats_a_part(server, root):
    put(root, {"a.md": "portals", "b.md": "porting"})
    assert server.paths("recall", query="port") == ["b", "a"]


@pytest.mark.parametrize("repeats", [12, 100])
def test_old_repeats_do_not_bury_the_news(server, root, repeats):
    old = "The staging database is on host pg-old."
    new = "Moved the staging database to host pg-new; the earlier one is off."
    put_old(root, {f"filler{number}.md": "Gardens need water." for number in range(400)}, 100)
    put_old(root, {f"log-{number}.md": old for number in range(repeats)}, days=90)
    put_old(root, {"moved.md": new}, days=1)
    question = "Which host is the staging database on?"
    for text in server.text("recall", query=question), Agent(root).asks(question):
        assert "pg-new" in text and "pg-old" in text


def test_the_reply_holds_the_line_that_answers(server, root):
    exchange = "Where did you hide the spare key?\n\nUnder the red pot.\n"
    chat = f"{FILL * 5}{exchange}{FILL * 15}A key point."
    put(root, {"chat.md": chat, "other.md": "spare tyre"})
    best = server.value("recall", query="where is the spare key?")[0]
    assert {"line_no": 8, "line": "Under the red pot."} in best["lines"]
    text = server.text("recall", query="where is the spare key?")
    assert "\n  6: Where did you hide the spare key?\n  8: Under the red pot.\n" in text
    assert text.endswith("other (just now, whole note)\n  spare tyre")
