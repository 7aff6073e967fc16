"""The index spends its room on whole facts, and gives way to a map where it could name few."""

import pytest

from tests.support.agent import Agent
from tests.support.files import put, put_old
from tests.support.replies import indexed

FACT = "Invoices are rounded half up, and only once, after tax. " * 4 + "That is the point."


def test_spare_room_goes_to_longer_previews_and_first_to_pinned_notes(root):
    put(root, {"n.md": FACT, "long.md": FACT * 2})
    start = Agent(root).starts()
    assert f"\n  n (just now): {FACT}" in start and f": {(FACT * 2)[:299]}…" in start
    put_old(root, {"pinned.md": f"---\npinned: true\n---\n{FACT}"}, days=9)
    put(root, {f"n{number}.md": FACT for number in range(200)})
    start = Agent(root).starts()
    assert len(indexed(start)) == 203 and len(start.encode()) <= 9500
    assert f"pinned (9 days ago): {FACT[:99]}…" in start


@pytest.mark.parametrize(
    "opening",
    ["%% fold %%", '<div align="center">', "<!-- generated -->", '<p><img src="logo.png"></p>'],
)
def test_a_preview_has_words_in_place_of_markup(root, opening):
    put(root, {"n.md": f"{opening}\n\nInvoices are rounded."})
    assert Agent(root).starts().endswith("n (just now): Invoices are rounded.")


def test_a_time_in_the_future_is_said_to_be(server, root):
    put_old(root, {"n.md": "Invoices are rounded."}, days=-400)
    for text in Agent(root).starts(), server.text("recall", query="invoices"), server.text("ls"):
        assert "future" in text and "just now" not in text


def test_a_tables_header_is_no_preview(root):
    put(root, {"ports.md": "| Service | Port |\n|---|---|\n| staging | 6543 |\n"})
    assert Agent(root).starts().endswith("ports (just now): | staging | 6543 |")


def test_a_big_store_gets_a_map(root):
    sizes = {f"subject-{number}": 20 + number for number in range(30)}
    for topic, size in sizes.items():
        put(root / topic, {f"how-to-do-thing-{number}.md": "Text." for number in range(size)})
    put(root, {"subject-3/TOPIC.md": "Shell tricks"})
    old = {"me/editor.md": "Uses Vim.", "subject-1/style.md": "---\npinned: true\n---\nBe brief."}
    put_old(root, old, days=400)
    sizes["subject-1"] += 1
    start = Agent(root).starts()
    assert all(f"\n/{topic}/ ({size})" in start for topic, size in sizes.items())
    assert "\n/me/ (1)" in start and "(23): Shell tricks" in start
    assert (
        indexed(start.partition("Pinned notes")[2])[0] == "/subject-1/style"
        and "Be brief." in start
    )
    assert len(start) < 4000


def test_one_link_makes_no_table_of_contents(root):
    put(root, {"move.md": "[[deploy]]: staging moved to port 7000 after the outage."})
    agent = Agent(root)
    assert indexed(agent.starts()) == ["/move"] and "7000" in agent.asks(
        "Which port is staging on?"
    )
