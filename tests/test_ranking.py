"""What recall prefers, which lines it shows, and the forms of words and dates that it knows."""

import pytest
from harness import put

import postit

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


@pytest.mark.parametrize("signal", postit.SIGNAL_WEIGHTS)
def test_each_signal_sets_a_better_note_apart(serve_process, server, root, signal):
    def lead(server):
        scores = {item["path"]: item["score"] for item in server.value("recall", query=query)}
        return scores["better"] - scores["worse"]

    query, worse, better = SIGNALS[signal]
    put(root, {"worse.md": worse, "better.md": better, **{f"{n}.md": FILL for n in range(9)}})
    without = serve_process(prelude=f"postit.SIGNAL_WEIGHTS[{signal!r}] = 0")
    assert lead(server) > max(lead(without), 0) + 0.02


def test_length_alone_lowers_a_score(serve_process, root):
    put(root, {"long.md": f"kiwi\n{FILL * 9}", "short.md": "kiwi"})
    others = "postit.SIGNAL_WEIGHTS.update(note=0, window=0, title=0, early=0, pairs=0)"
    assert serve_process(prelude=others).paths("recall", query="kiwi") == ["short", "long"]


def test_the_line_after_a_question_counts_for_more_than_another_neighbour(serve_process, root):
    put(root, {"n.md": f"The kiwi.\nRemark\n{FILL * 3}The kiwi?\nAnswer\n"})
    [hit] = serve_process(prelude="postit.POOL_LINES = 3").value("recall", query="kiwi")
    assert [one["line"] for one in hit["lines"]] == ["The kiwi.", "The kiwi?", "Answer"]


def test_a_whole_word_beats_a_part_and_a_typo_counts_for_less(server, root):
    put(root, {"a.md": "portals", "b.md": "porting", "c.md": "kiwifruit", "d.md": "mangosteen"})
    assert server.paths("recall", query="port") == ["b", "a"]
    assert server.paths("recall", query="kiwifriut mangosteen") == ["d", "c"]


def test_inflected_attached_and_compound_words(server, root):
    notes = {
        "Обновили базу в пятницу": ["база"],
        "حضرت الاجتماع في المكتب": ["اجتماع", "مكتب", "بالمكتب"],
        "Das Routerpasswort steht im Keller": ["Passwort"],
    }
    put(root, {f"{number}.md": text for number, text in enumerate(notes)})
    for text, queries in notes.items():
        for query in queries:
            assert [item["snippet"] for item in server.value("recall", query=query)] == [text]


SPELLINGS = [
    "March 4", "4th of March, 2026", "Mar. 4", "2026/3/4", "20260304", "4.3.2026", "am 4. März",
    "le 4 mars", "el 4 de marzo de 2026", "4 марта", "٤ مارس", "2026年3月4日", "04.03.26",
]  # fmt: skip


@pytest.mark.parametrize(
    "name, text",
    [
        ("log/2026-{:02}-{:02}", "Worked."),
        ("journals/2026_{:02}_{:02}", "Worked."),
        ("n{0}x{1}", "---\ndate: 2026-{0:02}-{1:02}\n---\nWorked."),
        ("n{0}x{1}", "# {1} {2} 2026\nWorked."),
        ("n{0}x{1}", "Intro\r\n\r\n{1} {2} 2026\r\n===\r\nWorked."),
        ("n{0}x{1}", "date:: [[{2} {1}th, 2026]]\n- Worked."),
    ],
)
def test_a_date_is_found_however_it_is_spelled(server, root, name, text):
    dates = [(3, 3, "March"), (3, 4, "March"), (4, 4, "April"), (5, 3, "May")]
    put(root, {f"{name.format(*date)}.md": text.format(*date) for date in dates})

    def first(when):
        return server.paths("recall", query=f"what happened on {when}?")[0]

    assert {when: first(when) for when in SPELLINGS} == dict.fromkeys(SPELLINGS, name.format(3, 4))
    assert [first("March 3"), first("May")] == [name.format(3, 3), name.format(5, 3)]


def test_an_ambiguous_date_has_both_readings(server, root):
    put(root, {f"{name}.md": "" for name in ("March 4 2026", "April 3 2026", "March 3 2026")})
    assert sorted(server.paths("recall", query="03/04")[:2]) == ["April 3 2026", "March 4 2026"]


def test_the_reply_holds_the_line_that_answers(server, root):
    exchange = "Where did you hide the spare key?\n\nUnder the red pot.\n"
    chat = f"{FILL * 5}{exchange}{FILL * 15}A key point."
    put(root, {"chat.md": chat, "other.md": "spare tyre"})
    best = server.value("recall", query="where is the spare key?")[0]
    assert {"line_no": 8, "line": "Under the red pot."} in best["lines"]
    text = server.text("recall", query="where is the spare key?")
    assert "\n  6: Where did you hide the spare key?\n  8: Under the red pot.\n" in text
    assert text.endswith("other (just now, whole note)\n  spare tyre")
