"""A reply does not depend on other calls, the process's age, the cache or Python's internals."""

import errno
import json
import os
import re
import threading

import pytest
from harness import context_from, put, run_process

import postit

# --- Other calls -----------------------------------------------------------------------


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


# --- The age of the process ------------------------------------------------------------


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


# --- The size of the cache -------------------------------------------------------------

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


# --- Python's private regex parser -----------------------------------------------------

# postit is imported anew, and gets a copy of `re` in which the parser is `stand_in`, or missing.
# The functions of `re` keep their own globals, so `re.compile` works as ever.
WITH_ANOTHER_PARSER = """
import re, types
parser = getattr(re, "_parser", None) or re.sre_parse
stand_in = types.ModuleType("parser")
vars(stand_in).update(vars(parser))
{change}
public_re = types.ModuleType("re")
vars(public_re).update(vars(re))
for name in {{"_parser", "sre_parse"}} & vars(re).keys():
    delattr(public_re, name)
    if stand_in:
        setattr(public_re, name, stand_in)
sys.modules.update({{"re": public_re, "re._parser": stand_in, "sre_parse": stand_in}})
del sys.modules["postit"]
import postit
"""
PARSER_CHANGES = {
    "missing": "stand_in = None",
    "other arguments": "stand_in.parse = lambda source, flags, state, version: None",
    "plain numbers for opcodes": """
stand_in.parse = lambda *given: [(int(op), value) for op, value in parser.parse(*given)]
""",
    "a repeat's bounds swapped": """
def swapped(op, value):
    return op, (value[1], value[0], value[2]) if op.name.endswith("_REPEAT") else value

stand_in.parse = lambda *given: [swapped(*item) for item in parser.parse(*given)]
""",
}
SEARCHED = {
    "american": "The color is red.",
    "british": "The Colour is grey.",
    "open": "ops-1234 is open",
    "short": "ops-12 is done",
    "sum": "a+b (c)",
}
PATTERNS = ["color", "colou?r", r"ops-\d{4} is (open|done)", r"\d{2,}", "^a.b", "x*grey", "absent"]


@pytest.mark.parametrize("change", PARSER_CHANGES)
def test_regex_search_is_right_whatever_becomes_of_the_private_parser(serve_process, root, change):
    put(root, {f"{name}.md": text for name, text in SEARCHED.items()})
    server = serve_process(prelude=WITH_ANOTHER_PARSER.format(change=PARSER_CHANGES[change]))
    for pattern in PATTERNS:
        matching = [name for name, text in SEARCHED.items() if re.search(pattern, text, re.I)]
        assert server.paths("search", pattern=pattern, scope="body") == matching, pattern
    assert server.paths("search", pattern="a+b (", literal=True) == ["sum"]
    assert server.paths("search", pattern="(?-i)Colou?r") == ["british"]
    assert server.paths("search", pattern="^brit.sh$", scope="name") == ["british"]
    assert server.code("search", pattern="(unclosed") == "invalid_argument"
