"""Facts that go stale: retired notes, reversals, merge conflicts, and the tidy prompt."""

import re
from datetime import date, timedelta

import pytest

from tests.support.agent import FILLER, QUESTION, START, Agent, prompt, run_hook
from tests.support.files import data_set, put, put_notes, put_old, snapshot
from tests.support.in_process import findings_in
from tests.support.replies import context_from, indexed

SHOP = "projects/shop"
FACT = "Staging listens on port 6543."
REPLACEMENT = "Previews are reached through the mesh."  # shares no word with QUESTION
MERGE = f"<<<<<<< HEAD\n{FACT}\n=======\nStaging listens on port 7100.\n>>>>>>> feature\n"
PADDING = "Nothing of interest happens here.\n" * 20
CHOICES = "proposed | accepted | deprecated | superseded by ADR-0002"


def with_properties(*lines, body=FACT):
    return "\n".join(["---", *lines, "---", body, ""])


def with_status_section(*paragraphs, body=FACT):
    """A decision record as adr-tools lays it out."""
    parts = ["# 3. Reach the servers", "Date: 2021-04-05", "## Status", *paragraphs]
    return "\n\n".join([*parts, "## Decision", body]) + "\n"


def with_status_line(line):
    """A decision record as MADR 2 lays it out."""
    return f"# Reach the servers\n\n{line}\n* Date: 2021-04-05\n\n## Outcome\n\n{FACT}\n"


def days_from_today(days):
    return date.today() + timedelta(days=days)


RETIRED = {
    "by-successor": with_properties("superseded_by: plain"),
    "by-wiki-successor": with_properties('superseded_by: "[[plain]]"'),
    "flag-archived": with_properties("archived: true"),
    "pinned": with_properties("pinned: true", "archived: true"),
    "expired": with_properties(f"expires: {days_from_today(-2)}"),
    "expired-quoted": with_properties('expires: "2001-02-03"'),
    "expired-at-noon": with_properties("expires: 2001-02-03T12:00:00Z"),
    "archive/filed": FACT,
    "ops/Archived/deep/filed": FACT,
    "flag-capital": with_properties("archived: True"),
}
LABELLED = {  # a status with no successor, and how it is shown
    "superseded": (with_properties("status: superseded"), "superseded"),
    "deprecated": (with_properties("status: deprecated"), "deprecated"),
    "obsolete": (with_properties("status: 'obsolete'"), "obsolete"),
    "status-archived": (with_properties("status: archived"), "archived"),
    "pinned": (with_properties("pinned: true", "status: obsolete"), "obsolete"),
    "capitals": (with_properties("Status: SUPERSEDED"), "SUPERSEDED"),
    "bom-crlf": (
        "\ufeff" + with_properties("status: deprecated").replace("\n", "\r\n"),
        "deprecated",
    ),
    "utf-16": (with_properties("status: deprecated").encode("utf-16"), "deprecated"),
    "section": (with_status_section("Deprecated"), "Deprecated"),
    "madr-4": (with_properties('status: "superseded by ADR-0004"'), "superseded by ADR-0004"),
    "bare-line": (with_status_line("Status: Obsolete"), "Obsolete"),
    "with-a-reason": (with_status_line("Status: Dropped as slow"), "Dropped as slow"),
    "bold-line": (with_status_line("**Status:** Deprecated"), "Deprecated"),
    "rejected": (with_properties("status: rejected"), "rejected"),
}
LIVE = {
    "plain": FACT,
    "mention": f"{FACT}\nThe old flag is deprecated, and its manual is obsolete and archived.",
    "description": with_properties("description: What to use for the deprecated client"),
    "deprecated-calls": f"# Deprecated\n\n{FACT}",
    "supersedes": with_properties("supersedes: superseded"),
    "accepted": with_properties("status: accepted"),
    "on-hold": with_properties("status: on hold"),
    "negated": with_properties("status: not deprecated"),
    "other-status": with_properties("api_status: deprecated"),
    "blank": with_properties("status:", "superseded_by:", "archived:", "expires:"),
    "flag-false": with_properties("archived: false"),
    "commented": with_properties("# status: deprecated", "title: Ports"),
    "template": with_properties(f'status: "{{{CHOICES}}}"'),
    "template-line": with_status_line(f"* Status: [{CHOICES}]"),
    "expires-later": with_properties(f"expires: {days_from_today(2)}"),
    "archive-tools/usage": FACT,
    "ops/archive": FACT,
    "successor": with_status_section("Accepted", "Supersedes [2. Section](section.md)"),
    "successor-with-c": with_status_section("Accepted", "Supercedes [2. Section](section.md)"),
    "amended": with_status_section("Accepted", "Amended by [4. Plain](plain.md)"),
    "later-section": with_status_section("Accepted", body=f"Deprecated hosts go.\n{FACT}"),
    "wrapped": with_status_section("All good. We left the\ndeprecated, slow API last week."),
    "of-parts": with_status_section("- Cards: live\n- Deprecated: cheques"),
    "unticked": with_status_section("- [ ] Deprecated\n- [x] Accepted"),
    "struck-out": with_status_section("~~Deprecated~~ Accepted again"),
    "of-a-library": f"{FACT}\n- request\n  status: deprecated\n",
    "status-codes": f"## Status codes\n\nDeprecated routes answer 410.\n{FACT}",
    "fenced": f"{FACT}\n\n```\nStatus: deprecated\n\n## Status\n\nObsolete\n```\n",
    "inline-code": f"{FACT}\n\nWrite `Status: superseded` in a record that is replaced.",
}


@pytest.fixture
def shop_topic(root):
    """The project's folder, beside enough other notes for a word to be rare."""
    put(root, {**FILLER, SHOP: None})
    return root / SHOP


@pytest.fixture
def server(serve, shop_topic):
    return serve("--project", "shop")


@pytest.fixture
def hook(root, shop_topic):
    def hook(event, *flags):
        done = run_hook(event, "--root", root, "--project", "shop", *flags)
        return context_from(done) or ""

    return hook


def in_shop(paths):
    """The names of those paths that are the project's."""
    return [path.removeprefix(f"{SHOP}/") for path in paths if path.startswith(f"{SHOP}/")]


def offered(text):
    """The project's notes that have a line of their own in a prompt's hook."""
    return in_shop(line.partition(" ")[0] for line in text.splitlines())


def in_index(server):
    return in_shop(entry["path"] for entry in server.value("brief")["index"])


def retired_by_name(server):
    hits = server.value("recall", query=QUESTION, limit=50)
    return {hit["path"].removeprefix(f"{SHOP}/"): hit["retired"] for hit in hits}


def closest_in(receipt):
    """The project's notes that a receipt names after its first line."""
    remarks = receipt.partition("\n")[2]
    return in_shop(re.findall(r"projects/[\w/-]+", remarks))


def test_each_way_to_retire_leaves_the_index_and_stays_within_reach(server, shop_topic):
    put_notes(shop_topic, {**RETIRED, "plain": FACT})
    assert retired_by_name(server) == {**dict.fromkeys(RETIRED, True), "plain": False}
    assert in_index(server) == ["plain"]
    found = server.paths("search", pattern="6543", limit=50)
    assert set(in_shop(found)) == {*RETIRED, "plain"}
    for name in RETIRED:
        text = server.text("read", name=f"{SHOP}/{name}")
        assert FACT in text and "retired" in text.lower(), name
    assert server.value("read", name="expired")["body"] == RETIRED["expired"]


def test_a_status_alone_hides_nothing_and_stands_beside_the_note(server, hook, shop_topic):
    for text, status in LABELLED.values():
        put_notes(shop_topic, {"ports": text})
        assert retired_by_name(server) == {"ports": False}
        assert f"\n  ports (just now, status: {status}): " in hook(START)
        answer = hook(prompt(QUESTION))
        assert offered(answer) == ["ports"] and FACT in answer
        assert f"ports (just now, status: {status}" in answer


def test_what_only_looks_retired_stays_live(server, shop_topic):
    put_notes(shop_topic, LIVE)
    assert retired_by_name(server) == dict.fromkeys(LIVE, False)
    assert set(in_index(server)) == set(LIVE)
    assert "(status: " not in server.text("ls", recursive=True)
    for name in LIVE:
        assert "retired" not in server.text("read", name=f"{SHOP}/{name}").lower(), name


def test_a_date_that_cannot_be_read_retires_nothing(server, shop_topic):
    dates = ["soon", "2001-13-45", "2001-02-30", "0000-00-00", "30", "-1", "9" * 400, "{a: b}"]
    notes = {f"n{number}": with_properties(f"expires: {bad}") for number, bad in enumerate(dates)}
    notes["last-day"] = with_properties("expires: 9999-12-31")
    put_notes(shop_topic, notes)
    assert retired_by_name(server) == dict.fromkeys(notes, False)
    assert set(in_index(server)) == set(notes)


def test_no_hook_offers_a_retired_note(hook, shop_topic):
    put_notes(shop_topic, {"ports": LIVE["mention"]})
    assert offered(hook(prompt(QUESTION))) == ["ports"]
    for way in "flag-archived", "expired":
        put_notes(shop_topic, {"ports": RETIRED[way]})
        text = hook(prompt(QUESTION))
        assert offered(text) == [] and "6543" not in text, way
    put_notes(shop_topic, {"ports": REPLACEMENT, "archive/filed": FACT})
    assert "6543" not in hook(prompt(QUESTION))
    put_notes(shop_topic, {"favourite": RETIRED["pinned"]})
    start = hook(START)
    assert re.search(r"(?m)^\W*ports\b", start)
    assert not re.search("6543|filed|favourite", start)


def test_retiring_and_reviving_show_in_the_next_call(server, shop_topic):
    put_notes(shop_topic, {"ports": with_properties("archived: false")})
    assert retired_by_name(server) == {"ports": False}
    server.value("edit", name="ports", old="false", new="true")
    assert retired_by_name(server) == {"ports": True}
    put_notes(shop_topic, {"ports": FACT})
    assert retired_by_name(server) == {"ports": False}
    server.value("rename", name="ports", new_dir=f"{SHOP}/archive", parents=True)
    assert retired_by_name(server) == {"archive/ports": True}


def test_a_hook_offers_the_successor_instead(hook, shop_topic):
    put_notes(shop_topic, {"0004-mesh": REPLACEMENT, "0002-proxy": "Previews sit behind a proxy."})
    put_notes(
        shop_topic, {"tunnel": with_properties("superseded_by: 0004-mesh", body="Dig a tunnel.")}
    )
    for old in (
        with_properties("status: superseded", "superseded_by: 0004-mesh"),
        with_properties('superseded_by: "[[tunnel]]"'),
    ):
        put_notes(shop_topic, {"ports": old})
        text = hook(prompt(QUESTION))
        assert offered(text) == ["0004-mesh"] and "6543" not in text, old


def test_a_successor_stays_one_when_it_is_renamed(server, shop_topic):
    put_notes(
        shop_topic, {"ports": with_properties("superseded_by: mesh # since May"), "mesh": "Mesh."}
    )
    server.value("rename", name="mesh", new_name="grid", links=True)
    assert (
        (shop_topic / "ports.md").read_bytes().startswith(b"---\nsuperseded_by: grid # since May\n")
    )
    assert in_index(server) == ["grid"]


def test_a_link_in_passing_is_no_successor(hook, shop_topic):
    old = with_properties("status: superseded", body=f"{FACT} Hosts are in [[hosts]].")
    put_notes(shop_topic, {"ports": old, "hosts": REPLACEMENT})
    assert offered(hook(prompt(QUESTION))) == ["ports"]


def test_a_successor_is_named_once_and_never_from_behind_the_wall(hook, root, shop_topic):
    old = with_properties("status: superseded", "superseded_by: mesh")
    put_notes(shop_topic, {"ports": old, "older": old, "mesh": "Staging listens on port 7100."})
    assert offered(hook(prompt(QUESTION))) == ["mesh"]
    (shop_topic / "mesh.md").unlink()
    put_notes(root, {"mesh": "SECRET"})
    text = hook(prompt(QUESTION), "--only", SHOP)
    assert sorted(offered(text)) == ["older", "ports"] and text.count("status: superseded") == 2
    assert not re.search("SECRET|mesh", text)


def test_a_successor_that_is_missing_or_circular_breaks_no_call(server, hook, shop_topic):
    successors = {"lost": "nowhere", "out": "../../../x", "own": "own", "yin": "yang"}
    successors["yang"] = "yin"
    for name, successor in successors.items():
        text = with_properties("archived: true", f"superseded_by: {successor}")
        put_notes(shop_topic, {name: text})
    put_notes(shop_topic, {"ports": "Staging listens on port 7100."})
    assert retired_by_name(server) == {**dict.fromkeys(successors, True), "ports": False}
    assert in_index(server) == ["ports"]
    assert offered(hook(prompt("Staging listens on which ports?"))) == ["ports"]
    for name in successors:
        assert FACT in server.text("read", name=name)


def test_a_successor_that_is_missing_or_circular_does_not_retire_by_itself(server, shop_topic):
    successors = {"lost": "nowhere", "own": "own", "yin": "yang", "yang": "yin"}
    for name, successor in successors.items():
        put_notes(shop_topic, {name: with_properties(f"superseded_by: {successor}")})
    assert retired_by_name(server) == dict.fromkeys(successors, False)


def test_recall_puts_a_retired_note_below_its_equals_and_marks_it(server, shop_topic):
    live = with_properties("status: accepted", body=f"{FACT} Ask before restarting.")
    put_notes(shop_topic, {"m": live, "weak": f"{PADDING}A ship is in port."})
    assert "retired" not in server.text("recall", query=QUESTION).lower()
    put_notes(shop_topic, {"a": RETIRED["flag-archived"], "z": RETIRED["flag-archived"]})
    first, *middle, last = in_shop(server.paths("recall", query=QUESTION))
    assert (first, sorted(middle), last) == ("m", ["a", "z"], "weak")
    assert in_shop(server.paths("recall", query=QUESTION, limit=1)) == ["m"]
    text = server.text("recall", query=QUESTION).lower()
    entries = text.split(f"{SHOP}/")[1:]
    assert ["retired" in entry for entry in entries] == [False, True, True, False]


def test_conflict_markers_mark_a_note_unless_they_are_code(server, root, shop_topic):
    conflicted = {
        "merged": MERGE,
        "merged-crlf": "\ufeff" + MERGE.replace("\n", "\r\n"),
        "three-way": MERGE.replace("=======", "||||||| base\nIt has none.\n======="),
        "after-code": f"```\nmake\n```\n\n{MERGE}",
        "far-below": f"{FACT}\n{PADDING}\n<<<<<<< HEAD\ntabs\n=======\nspaces\n>>>>>>> feature\n",
    }
    clean = {
        "fenced": f"A merge looks like this:\n\n```\n{MERGE}```\n",
        "indented": "A merge looks like this:\n\n" + re.sub(r"(?m)^(?=.)", "    ", MERGE),
        "inline": f"{FACT}\nLook for `<<<<<<<`, `=======` and `>>>>>>>`.",
        "underlined": f"Servers\n=======\n\n{FACT}",
    }
    notes = {**conflicted, **clean}
    for name, text in notes.items():
        put_notes(shop_topic, {"ports": text})
        replies = [server.text("recall", query=QUESTION), server.text("read", name="ports")]
        marked = ["conflict" in reply.lower() for reply in replies]
        assert marked == [name in conflicted] * 2, name
    (shop_topic / "ports.md").unlink()
    put_notes(shop_topic, notes)
    findings = findings_in(root)
    problems = [finding["problem"] for finding in findings if "conflict" in finding["kind"]]
    reported = re.findall(r"projects/[\w/-]+", " ".join(problems))
    assert set(in_shop(reported)) == set(conflicted)


def test_a_hook_says_that_a_note_is_conflicted(hook, shop_topic):
    put_notes(shop_topic, {"ports": f"```\n{MERGE}```\n"})
    text = hook(prompt(QUESTION))
    assert offered(text) == ["ports"] and "conflict" not in text.lower()
    for note in MERGE, f"{PADDING}\n{MERGE}":
        put_notes(shop_topic, {"ports": note})
        text = hook(prompt(QUESTION))
        assert offered(text) == ["ports"] and "conflict" in text.lower()


def test_no_line_seems_to_be_under_another_lines_heading(server, hook, shop_topic):
    headings = {"6543": "Staging", "7100": "Production"}
    sections = [
        f"## {heading}\n\n{PADDING}\nThe zebra gateway listens on port {port}.\n\n"
        for port, heading in headings.items()
    ]
    put_notes(shop_topic, {"servers": "".join(sections)})
    question = "Which port does the zebra gateway listen on?"
    for reply in server.text("recall", query=question), hook(prompt(question)):
        for port, heading in headings.items():
            through_its_line = re.match(rf"(?s).*?{port}[^\n]*", reply)
            assert through_its_line, reply
            mentioned = re.findall("Staging|Production", through_its_line[0])
            assert mentioned[-1:] in ([], [heading]), reply


def test_a_receipt_names_the_closest_live_note_in_view(server, serve, root, shop_topic):
    old = "Deploys go out by rsync."
    reversal = "Deploys now go out as a container."
    put_notes(shop_topic, {"shipping": f"Tag the commit first.\n\n{old}\n"})
    put_notes(shop_topic, {"archive/trial": "Deploys now go out as a container, on trial."})
    put_notes(root, {"projects/other/hush": "Deploys now go out as a container. SECRET"})
    receipt = server.text("create", name="rollout", body=reversal)
    assert closest_in(receipt) == ["shipping"] and old in receipt
    assert not re.search("hush|SECRET", receipt)
    assert (shop_topic / "rollout.md").read_bytes() == reversal.encode()
    confined = serve("--project", "shop", "--only", f"{SHOP}/own")
    receipt = confined.text("create", name=f"{SHOP}/own", body=old)
    assert closest_in(receipt) == [] and "rsync" not in receipt


def test_reversals_are_noticed_and_unrelated_facts_are_not(serve, root):
    facts = data_set("reversals.json")
    put_notes(root / SHOP, data_set("coding-notes.json")["notes"])
    put_notes(root / SHOP, {pair["old"]["name"]: pair["old"]["body"] for pair in facts["pairs"]})
    server = serve("--project", "shop")

    def closest_to(fact):
        receipt = server.text("create", **fact)
        (root / SHOP / f"{fact['name']}.md").unlink()
        return closest_in(receipt)

    missed = [pair for pair in facts["pairs"] if pair["old"]["name"] not in closest_to(pair["new"])]
    false_alarms = [fact for fact in facts["unrelated"] if closest_to(fact)]
    assert len(facts["pairs"]) - len(missed) >= 26, missed
    assert len(false_alarms) <= 4, false_alarms


def test_tidy_lists_the_notes_oldest_first_and_then_what_is_exact(server, serve, root, shop_topic):
    def tidy(server):
        [message] = server.rpc("prompts/get", name="tidy")["result"]["messages"]
        return message["content"]["text"]

    notes = {
        "inbox/forgotten.md": "Finish the migration.",
        "healthy.md": "Prefer tabs.",
        "half-merged.md": MERGE,
        "dangling.md": "See [[nowhere]].",
    }
    for days, (file, text) in zip([40, 30, 20, 10], notes.items()):
        put_old(shop_topic, {file: text}, days)
    put_notes(root / "projects/other", {"hush": f"{MERGE}[[nowhere]]"})
    before = snapshot(root)
    task, listed, faults = tidy(server).split("\n\n")
    assert all(word in task for word in ("twins", "reversed", "diaries"))
    assert listed.splitlines()[1:3] == [
        f"{SHOP}/inbox/forgotten (40 days ago): Finish the migration.",
        f"{SHOP}/healthy (30 days ago): Prefer tabs.",
    ]
    assert [name for name in notes if name.removesuffix(".md") not in faults] == ["healthy.md"]
    assert "hush" not in listed + faults and snapshot(root) == before
    assert re.search(r"newer notes\. Continue: postit_recent", tidy(serve("--max-chars", 500)))


@pytest.mark.parametrize(
    "name, spelled",
    [("new", " [new]"), ("new", "\n  - new"), ("new", " /new"), ("bob's-plan", " bob's-plan")],
)
def test_each_spelling_of_a_successor_outlasts_its_rename(server, root, name, spelled):
    put(root, {"old.md": f"---\nsuperseded_by:{spelled}\n---\nPort 1.", f"{name}.md": "Port 2."})
    assert "/old" not in indexed(Agent(root).starts())
    server.text("rename", name=name, new_name="newer")
    assert "retired: see /newer" in server.text("read", name="old")


@pytest.mark.parametrize("owner, named", [("shop", "projects/shop/port"), ("bank", "/port")])
def test_a_successor_in_one_project_retires_a_shared_note_only_there(root, owner, named):
    shared = f"---\nsuperseded_by: projects/{owner}/port\n---\nPort 1."
    put(root, {"port.md": shared, f"projects/{owner}/port.md": "Port 2."})
    assert [path for path in indexed(Agent(root).starts()) if "port" in path] == [named]
