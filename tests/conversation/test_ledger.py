"""Nothing is said twice in a session, and what keeps track of that tells nobody anything."""

import json
import re
import stat
import sys

import pytest

from tests.support.agent import (
    DEPLOY,
    LINKER_ERROR,
    NOTES,
    QUESTION,
    RULE,
    SCATTERED,
    START,
    SUBAGENT,
    VAGUE_PROMPT,
    Agent,
    failure,
    prompt,
)
from tests.support.files import put, put_old, snapshot
from tests.support.marks import WINDOWS, posix_only
from tests.support.processes import run_process
from tests.support.replies import indexed, pointed_to, quotation

CACHES = {"win32": "AppData/Local", "darwin": "Library/Caches"}


@pytest.fixture
def agent(root):
    put(root, NOTES)
    return Agent(root, "session-one")


@pytest.fixture
def cache(home):
    return home / CACHES.get(sys.platform, ".cache") / "postit"


def test_a_note_comes_once_and_again_after_an_edit_compaction_or_clear(agent, root):
    heard = [agent.hears(prompt(QUESTION), run=run_process) for _ in range(3)]
    assert list(map(bool, heard)) == [True, False, False]
    put(root, {f"{DEPLOY}.md": "Staging listens on port 7654."})
    assert "7654" in agent.asks(QUESTION)
    for source, comes_again in ("resume", False), ("compact", True), ("clear", True):
        agent.starts(source=source)
        assert bool(agent.asks(QUESTION)) == comes_again, source


def test_each_session_and_subagent_has_its_own_and_failures_share_it_with_prompts(agent, root):
    agent.starts()
    assert agent.hears(failure(LINKER_ERROR))
    assert agent.asks(LINKER_ERROR) == ""
    assert agent.hears(failure(LINKER_ERROR, agent_id="a1"))
    assert agent.hears(failure(LINKER_ERROR, agent_id="a1")) == ""
    assert Agent(root, "session-two").asks(LINKER_ERROR)


def test_no_weaker_note_takes_the_place_of_one_that_was_given(agent, root):
    put(root, {f"zebra{number}.md": "Zebra stripes confuse flies." for number in range(6)})
    assert len(pointed_to(agent.asks("Why zebra stripes?"))) == 3
    assert agent.asks("Why zebra stripes?") == ""


def test_a_note_that_was_only_named_is_still_quoted_once(agent, root):
    put(root, {"money.md": f"{SCATTERED}Refunds take nine days.\n"})
    text = agent.asks(VAGUE_PROMPT)
    assert pointed_to(text) == ["/money"] and not quotation(text)
    assert "nine days" in quotation(agent.asks("How many days do refunds take?"))
    assert agent.asks("How many days do refunds take?") == agent.asks(VAGUE_PROMPT) == ""


def test_a_note_whose_quotation_did_not_fit_counts_as_only_named(agent, root):
    animals = ["okapi", "tapir", "quagga"]
    filler = "Gardens need water.\n" * 21
    for animal in animals:
        put(
            root, {f"{animal}.md": f"Zebra stripes confuse flies.\n{filler}The {animal} eats figs."}
        )
    text = agent.asks("Why zebra stripes?")
    [left_out] = [animal for animal in animals if animal not in quotation(text)]
    assert f"/{left_out}" in pointed_to(text)
    question = f"What about the {left_out}?"
    assert left_out in quotation(Agent(root, "session-two").asks(question))
    assert left_out in quotation(agent.asks(question))


def test_a_message_that_the_start_gave_whole_does_not_come_with_a_prompt(agent, root):
    put(root, {"inbox/next.md": "Finish the Zanzibar migration."})
    assert "Zanzibar" in agent.starts()
    assert agent.asks("What about the Zanzibar migration?") == ""


def test_a_resumed_session_gets_only_the_pages_that_have_changed(root):
    put(root, {**NOTES, "projects/shop/TOPIC.md": "- Use pnpm."})
    agent = Agent(root, "one", "codex")
    assert RULE in agent.starts()
    assert agent.starts(source="resume") == ""
    put(root, {"projects/shop/TOPIC.md": "- Use yarn.", "new.md": "A new note."})
    text = agent.starts(source="resume")
    assert "- Use yarn." in text and RULE not in text and not indexed(text)
    assert agent.starts(source="resume") == ""
    (root / "projects/shop/TOPIC.md").unlink()
    text = agent.starts(source="resume")
    assert "replace any" in text and RULE in text and "yarn" not in text


def test_a_resumed_session_hears_that_a_page_is_gone_though_another_has_come(root):
    put(root, {"projects/shop/TOPIC.md": RULE, f"{DEPLOY}.md": "Text."})
    agent = Agent(root, "one", "codex")
    agent.starts()
    (root / "projects/shop/TOPIC.md").unlink()
    put(root, {"TOPIC.md": "- Indent with spaces."})
    text = agent.starts(source="resume")
    assert "replace any" in text and text.endswith("- Indent with spaces.")


@pytest.mark.parametrize("client", ["copilot", "qwen"])
def test_a_client_that_drops_the_start_text_on_resume_gets_all_of_it_again(client, root):
    put(root, NOTES)
    agent = Agent(root, "one", client)
    first = agent.starts(source="new")
    assert RULE in first and agent.starts(source="resume") == first


def test_it_is_the_owners_alone_and_holds_no_name_or_text(agent, root, home, cache):
    before = snapshot(root)
    agent.starts()
    agent.asks(f"Always ask. {QUESTION}")
    files = [path for path in home.rglob("*") if path.is_file()]
    assert len(files) == 1 and snapshot(root) == before
    for file in files:
        stored = file.name + file.read_text().replace(json.dumps(str(agent.folder)), "")
        assert file.parent == cache
        assert not re.search("(?i)session-one|deploy|shop|staging|tabs|topic|always", stored)
        if not WINDOWS:
            assert [stat.S_IMODE(path.stat().st_mode) for path in (cache, file)] == [0o700, 0o600]


def test_those_of_over_a_week_ago_are_removed_from_the_cache_that_the_user_chose(agent, tmp_path):
    cache = tmp_path / "cache/postit"
    put_old(cache, {"old.json": "{}"}, days=8)
    put_old(cache, {"recent.json": "{}"}, days=6)
    agent.hears(START, env=dict.fromkeys(["XDG_CACHE_HOME", "LOCALAPPDATA"], str(cache.parent)))
    names = {path.name for path in cache.glob("*.json")}
    assert len(names) == 2 and "recent.json" in names and "old.json" not in names


def test_a_damaged_one_costs_one_repeat(agent, cache):
    agent.asks(QUESTION)
    [file] = cache.iterdir()
    sound = file.read_bytes()
    for damaged in (
        sound[:-9],
        b"\xff\0",
        b"[]",
        re.sub(rb":\s*1\b", b':"x"', sound),
        re.sub(rb":\s*1\b", b":1e999", sound),
    ):
        file.write_bytes(damaged)
        assert pointed_to(agent.asks(QUESTION)) == [DEPLOY], damaged
    assert agent.asks(QUESTION) == ""


def test_without_a_session_under_read_only_or_with_no_cache_there_is_none(agent, root, home):
    for _ in range(2):
        assert Agent(root).asks(QUESTION) and agent.asks(QUESTION, "--read-only")
    assert snapshot(home) == {}
    put(home, dict.fromkeys([".cache", "AppData", "Library"], "A file in the folder's place."))
    assert agent.asks(QUESTION) and agent.asks(QUESTION)


@posix_only("symlinks for ordinary users")
def test_a_hook_works_where_the_cache_folder_cannot_be_read(agent, cache):
    cache.parent.mkdir(parents=True)
    cache.symlink_to(cache)
    assert agent.asks(QUESTION)


def test_a_variable_silences_every_hook(agent, home):
    for event in START, SUBAGENT, prompt(QUESTION), failure(LINKER_ERROR):
        assert agent.send(event, env={"POSTIT_HOOKS": "0"}).out == ""
    assert snapshot(home) == {}
    assert agent.hears(START, env={"POSTIT_HOOKS": "1"})
