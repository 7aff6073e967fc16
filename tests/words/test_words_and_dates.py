"""The forms of words, identifiers and dates that recall knows."""

import pytest

from tests.support.files import put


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
        ("n{0}x{1}", "Intro\r\n\r\n## {1} {2} 2026\r\nWorked."),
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


def test_identifiers_are_found_whether_joined_or_apart(server, root):
    notes = {"3.12": "python3.12", "ubuntu22.04": "Ubuntu 22.04", "NodeJs": "Node.js"}
    notes.update(WiFi="the Wi-Fi", maxRetries="max_retries = 3")
    put(root, {f"n{number}.md": text for number, text in enumerate(notes.values())})
    for query, text in notes.items():
        assert [item["snippet"] for item in server.value("recall", query=query)] == [text]
    put(root, {"colour.md": "Red is warm."})
    assert server.value("recall", query="redis") == []
