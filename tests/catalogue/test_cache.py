"""A reply depends neither on the cache, nor on the process's age, nor on other calls."""

import errno
import json
import os
import threading
import time

import postit
from tests.support.files import put
from tests.support.processes import run_process
from tests.support.replies import context_from


def test_a_move_reports_the_note_it_cannot_read_though_another_call_runs(root, monkeypatch):
    put(root, {"linker.md": "[[work/plan]]", "work/plan.md": "", "far/down/n.md": ""})
    memory = postit.Postit(root)
    other_calls = []
    has_just_failed = threading.Event()
    real_open = os.open

    def open_with_fault(path, *arguments, **keywords):
        """`linker.md` cannot be read. Another call runs as the move opens its next note."""
        is_the_move = threading.current_thread() not in other_calls
        if is_the_move and str(path).endswith("linker.md"):
            has_just_failed.set()
            raise OSError(errno.EIO, "Input/output error")
        if is_the_move and str(path).endswith(".md") and has_just_failed.is_set():
            has_just_failed.clear()
            other_calls.append(threading.Thread(target=memory.call, args=["postit.ls"]))
            other_calls[-1].start()
            other_calls[-1].join(2)  # it may have to wait for the move
        return real_open(path, *arguments, **keywords)

    monkeypatch.setattr(os, "open", open_with_fault)
    try:
        reply = memory.call("topic_move", dir="work", new_dir="job")
    except postit.PostitError as error:
        reply = error.message
    for other_call in other_calls:
        other_call.join()
    assert other_calls, "no call ran during the move"
    assert "linker" in reply


def test_a_near_copy_gets_the_same_receipt_as_a_first_create_and_as_a_tenth(
    serve_process, tmp_path
):
    """Its longest words are its own, so they do not lead to the note that it repeats."""
    original = " ".join(f"w{number}x" for number in range(60))
    own_words = " ".join(f"afterthought{number}x" for number in range(12))

    def receipt(root, is_restarted):
        put(root, {"original.md": original})
        server = serve_process(root=root)
        for number in range(9):
            server.text("create", name=f"filler{number}", body=f"Remark {number} on garden tools.")
        if is_restarted:
            server = serve_process(root=root)
        return server.text("create", name="second", body=f"{original} {own_words}")

    as_tenth = receipt(tmp_path / "old", is_restarted=False)
    assert "original" in as_tenth
    assert receipt(tmp_path / "young", is_restarted=True) == as_tenth


COST_METER = """
import atexit, json, tracemalloc
reads = []

def count_read(event, details):
    if event == "open" and str(details[0]).endswith(".md"):
        reads.append(details[0])
        tracemalloc.start()  # only now, as the buffer for stdin would outweigh the notes

def report():
    _, peak = tracemalloc.get_traced_memory()
    print(json.dumps({"reads": len(reads), "bytes": peak}), file=sys.stderr)

sys.addaudithook(count_read)
atexit.register(report)
"""


def test_a_prompts_hook_costs_about_the_same_on_either_side_of_the_cache_limit(root):
    """The notes have many distinct words, so an index built for one prompt shows in memory."""
    notes = {"deploy.md": "Staging listens on port 6543.\n"}
    for note in range(200):
        notes[f"n{note}.md"] = " ".join(f"w{note}x{word}" for word in range(250))
    put(root, notes)
    size = sum(map(len, notes.values()))
    event = {"hook_event_name": "UserPromptSubmit", "prompt": "Which port does staging listen on?"}

    def cost(limit):
        prelude = f"postit.MAX_CACHED = {limit}\n{COST_METER}"
        done = run_process(
            "hook", "--root", root, stdin=json.dumps(event).encode(), prelude=prelude
        )
        assert "6543" in context_from(done)
        return json.loads(done.err.splitlines()[-1])

    within = cost(limit=size * 64 // 62)
    beyond = cost(limit=size * 64 // 66)
    assert 0 < beyond["reads"] <= within["reads"] * 1.5
    assert beyond["bytes"] <= within["bytes"] * 1.5


def test_the_next_search_shows_every_hand_edit(server, root):
    put(root, {"gone.md": "word", "same.md": "none"})
    time.sleep(0.1)  # so that the cache trusts what it reads
    assert server.paths("search", pattern="word") == ["gone"]
    (root / "gone.md").unlink()
    put(root, {"new.md": "word", "same.md": "word"})
    os.utime(root / "same.md", (1e9, 1e9))
    assert server.paths("search", pattern="word") == ["new", "same"]
    assert sorted(server.paths("recall", query="word")) == ["new", "same"]


def test_a_change_within_one_clock_tick_is_seen(server, root):
    for word in [f"w{number}x" for number in range(10, 60)]:
        put(root, {"n.md": word})
        assert server.paths("search", pattern=word) == ["n"]


def test_a_full_cache_gives_the_same_answers(serve_process, server, root):
    put(
        root,
        {
            f"n{number}.md": f"#t{number % 2} alpha [[n0]] " + "beta " * number
            for number in range(40)
        },
    )
    small = serve_process(prelude="postit.MAX_CACHED = 2000")
    for tool, arguments in [
        ("search", {"pattern": "be+ta"}),
        ("recall", {"query": "alpah beta", "tag": "t1"}),
        ("ls", {"name": "n0"}),
    ] * 2:
        assert small.value(tool, **arguments) == server.value(tool, **arguments) != []
