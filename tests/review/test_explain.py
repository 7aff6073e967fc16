"""`explain` prints what the hook gives a new session, and why each note is there or not."""

import json

import pytest

from tests.support.agent import DEPLOY, QUESTION, SCATTERED, START, VAGUE_PROMPT, prompt, run_hook
from tests.support.files import data_set, put, put_notes, repository, snapshot
from tests.support.in_process import run
from tests.support.replies import context_from, pointed_to

FACT = "Staging listens on port 6543."


@pytest.fixture
def explain(root, shop):
    def explain(*words, cwd=shop):
        done = run("--root", root, "explain", *words, "--json", cwd=cwd)
        assert done.returncode == 0, done.err
        return json.loads(done.out)

    return explain


def given_by_hook(root, folder, event, *flags):
    event = {**event, "cwd": str(folder)}
    return context_from(run_hook(event, "--root", root, "--project", "auto", *flags)) or ""


def verdicts(explained):
    return {
        one["path"].removeprefix("projects/shop/"): (one["shown"], one["reason"])
        for one in explained["candidates"]
    }


def test_its_text_is_the_hooks_for_every_prompt_of_a_set(explain, root, tmp_path, thinning):
    labelled = data_set("coding-notes.json")
    put_notes(root / "projects", labelled["notes"])
    answered = 0
    for number, question in enumerate(labelled["questions"][::thinning]):
        folder = repository(tmp_path / question["dir"])
        event = prompt(question["query"], session_id=f"s{number}")
        explained = explain(question["query"], cwd=folder)
        given_by_hook(root, folder, {**START, "session_id": f"s{number}"})
        assert explained["text"] == given_by_hook(root, folder, event)
        shown = [one["path"] for one in explained["candidates"] if one["shown"]]
        assert sorted(shown) == sorted(path.lstrip("/") for path in pointed_to(explained["text"]))
        answered += bool(shown)
    assert answered >= 15 // thinning


@pytest.mark.parametrize("client", [[], ["--client", "claude-code"], ["--client", "codex"]])
def test_its_text_is_the_hooks_at_a_start_and_with_a_reminder(explain, root, shop, client):
    put(root, {"projects/shop/inbox/next.md": "Finish the cart."})
    start = explain(*client)["text"]
    assert "Finish the cart." in start
    assert start == given_by_hook(root, shop, START, *client)
    rule = "From now on, check which port staging listens on."
    reminded = explain(rule, *client)["text"]
    assert "lasting rule" in reminded
    assert reminded == given_by_hook(root, shop, prompt(rule), *client)


@pytest.mark.parametrize("flags", [
    ["--repo-notes", "auto"], ["--max-chars", "3000"], ["--read-only"], ["--tools", "core"],
    ["--only", "projects/shop"], ["--lock-rules"], ["--dotted-names"],
], ids=lambda flags: flags[0])  # fmt: skip
def test_a_servers_flags_mean_the_same_to_both(explain, root, shop, flags):
    put(shop, {"docs/adr/0001-ports.md": "Staging listens on a port above 6000."})
    assert explain(*flags)["text"] == given_by_hook(root, shop, START, *flags)
    assert explain(QUESTION, *flags)["text"] == given_by_hook(root, shop, prompt(QUESTION), *flags)


def test_a_start_has_no_candidates(explain, root):
    put(root, {"projects/shop/inbox/next.md": "Finish the cart."})
    assert explain()["candidates"] == []


def test_it_keeps_no_ledger_and_writes_nothing(explain, tmp_path):
    before = snapshot(tmp_path)
    assert explain(QUESTION) == explain(QUESTION)
    assert explain() == explain()
    assert snapshot(tmp_path) == before


def test_a_candidate_has_its_words_and_score(explain):
    [candidate] = explain(QUESTION)["candidates"]
    assert list(candidate) == ["path", "score", "words", "shown", "reason"]
    assert (candidate["path"], candidate["shown"]) == (DEPLOY, "quoted")
    assert candidate["words"] == ["port", "staging", "listen"]
    assert candidate["score"] > 0


def test_it_says_why_a_note_is_left_out(explain, root):
    notes = {"archive/old": FACT, "ship": "A ship is in port.", "TOPIC": FACT}
    put_notes(root / "projects/shop", notes)
    found = verdicts(explain(QUESTION))
    assert found.pop("deploy")[0] == "quoted"
    assert found == {
        "archive/old": (None, "retired"),
        "ship": (None, "too weak"),
        "TOPIC": (None, "a page, whose rules come at the start"),
    }


def test_of_many_good_notes_it_lists_eight_of_which_three_are_shown(explain, root):
    put_notes(root / "projects/shop", {f"twin{number}": FACT for number in range(10)})
    put_notes(root, {f"more{number}": "Gardens need water." for number in range(60)})
    candidates = explain(QUESTION)["candidates"]
    scores = [one["score"] for one in candidates]
    assert scores == sorted(scores, reverse=True)
    assert [one["reason"] for one in candidates if not one["shown"]] == ["3 others come first"] * 5
    assert len(candidates) == 8


def test_a_pointer_and_a_successor_are_named(explain, root):
    put_notes(root / "projects/shop", {"money": SCATTERED})
    assert verdicts(explain(VAGUE_PROMPT))["money"][0] == "named"
    notes = {"deploy": f"---\nsuperseded_by: mesh\n---\n{FACT}", "mesh": "Go through the mesh."}
    put_notes(root / "projects/shop", notes)
    found = verdicts(explain(QUESTION))
    assert (found["mesh"][0], found["deploy"]) == ("named", (None, "retired"))


def test_small_talk_gets_nothing(explain, root, shop):
    put(root, {"manners.md": "Thanks, that works."})
    assert verdicts(explain("thanks, that works")) == {}
    shown = run("--root", root, "explain", "thanks, that works", cwd=shop).out
    assert shown.startswith("Nothing would be added")


def test_a_person_reads_the_text_and_then_the_reasons(explain, root, shop):
    text = explain(QUESTION)["text"]
    shown = run("--root", root, "explain", QUESTION, cwd=shop).out
    assert shown.startswith(f"{text}\n\n")
    reasons = shown.removeprefix(text)
    assert f"{DEPLOY}: quoted" in reasons and "port, staging, listen" in reasons
    assert max(map(len, reasons.splitlines())) <= 80


def test_nothing_can_hide_in_what_it_prints(root, shop):
    put(root, {"TOPIC.md": "- Be kind.\u202e\u200b\U000e0041\n"})
    assert r"Be kind.\u202e\u200b\U000e0041" in run("--root", root, "explain", cwd=shop).out


@pytest.mark.parametrize("words", [[], [QUESTION]])
def test_where_the_tools_silence_a_hook_nothing_is_added(root, shop, words):
    done = run("--root", root, "explain", *words, "--tools", "postit_read", cwd=shop)
    assert done.returncode == 0 and done.out.startswith("Nothing would be added.")
