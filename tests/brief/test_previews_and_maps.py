"""The index spends its room on whole facts, and gives way to a map where it could name few."""

from tests.support.agent import Agent
from tests.support.files import put, put_old
from tests.support.replies import indexed

FACT = "Invoices are rounded half up, and only once, after tax. " * 4 + "That is the point."


def test_spare_room_goes_to_longer_previews_and_first_to_pinned_notes(root):
    put(root, {"n.md": FACT, "long.md": FACT * 2})
    start = Agent(root).starts()
    assert f"\n  n: {FACT}" in start and f"\n  long: {(FACT * 2)[:299]}…" in start
    put_old(root, {"pinned.md": f"---\npinned: true\n---\n{FACT}"}, days=9)
    put(root, {f"n{number}.md": FACT for number in range(60)})
    start = Agent(root).starts()
    assert len(indexed(start)) == 63 and len(start.encode()) > 9400
    assert (
        start.count(FACT) == 1
        and f"pinned: {FACT}" in start
        and start.count(f": {FACT[:99]}") == 63
    )


def test_a_tables_header_is_no_preview(root):
    put(root, {"ports.md": "| Service | Port |\n|---|---|\n| staging | 6543 |\n"})
    assert Agent(root).starts().endswith("ports: | staging | 6543 |")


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
    order = ["style: Be brief.", "postit_recall for a note", "/me/ (1): editor", "The newest:"]
    assert sorted(order, key=start.index) == order and "(23) Shell tricks" in start
    assert len(start) < 4000


def test_one_link_makes_no_table_of_contents(root):
    put(root, {"move.md": "[[deploy]]: staging moved to port 7000 after the outage."})
    agent = Agent(root)
    assert indexed(agent.starts()) == ["/move"] and "7000" in agent.asks(
        "Which port is staging on?"
    )
