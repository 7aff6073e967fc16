"""Regex search and the cache behind it."""

import os
import random
import re
import time
from pathlib import Path

import pytest
from harness import PATIENCE, put, tool_call

RUNAWAY = {"n.md": "a" * 40 + "!"}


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


@pytest.mark.slow
def test_a_runaway_regex_times_out_and_the_next_request_is_served(server, root):
    put(root, RUNAWAY)
    assert server.code("search", pattern="(a+)+$") == "timeout"
    assert server.paths("search", pattern="a+!") == ["n"]


def wait_for(condition):
    deadline = time.monotonic() + PATIENCE
    while not (value := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.01)
    return value


def is_running(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().split()[2] != "Z"
    except OSError:
        return False


@pytest.mark.skipif(os.name == "nt" or not Path("/proc/self/task").exists(), reason="needs /proc")
@pytest.mark.parametrize("ending, seconds", [("terminate", 9999), ("kill", 1)])
def test_no_child_outlives_the_server(serve_process, root, ending, seconds):
    put(root, RUNAWAY)
    server = serve_process(prelude=f"postit.REGEX_SECONDS = {seconds}")
    server.send(tool_call("postit_search", pattern="(a+)+$"))
    children = Path(f"/proc/{server.process.pid}/task/{server.process.pid}/children")
    child = wait_for(lambda: children.read_text().strip())
    time.sleep(0.2)
    getattr(server.process, ending)()
    assert wait_for(lambda: not is_running(child))


def test_a_frozen_host_searches_in_process(serve_process, root):
    put(root, RUNAWAY)
    assert serve_process(prelude="sys.frozen = True").paths("search", pattern="a{40}") == ["n"]


def test_literal(server, root):
    put(root, {"a.md": "f(x) = [1]", "b.md": "(?-i)" + "long " * 20})
    assert server.paths("search", pattern="F(X) = [", literal=True) == ["a"]
    assert server.paths("search", pattern="(?-i)" + "long " * 20, literal=True) == ["b"]


def test_the_prefilter_never_changes_what_re_would_find(server, root, thinning):
    rng = random.Random(3)
    letters = [*"abiks ", "I", "İ", "ı", "ſ", "K", "ß", "Σ", "ς", "東", "1", "٢"]
    notes = {f"{n:02}": ["".join(rng.choices(letters, k=6)) for _ in range(3)] for n in range(40)}
    put(root, {f"{name}.md": "\n".join(lines) for name, lines in notes.items()})
    shapes = [
        "{}{}",
        "{}|{}{}",
        "({}{})?{}",
        "^{}+{}",
        "{}(?!{})",
        "({}|){}$",
        "[^{}]{}",
        "({}{}|{}.)+",
        "[{}{}]{{2}}",
        "{}{}{}",
        r"\d{{2,}}{}?",
        r"(\s[a-k]){{1,2}}|{}",
        r"[h-l]{{2}}\s?\d*",
    ]
    for shape in shapes * (6 // thinning):
        pattern = shape.format(*rng.choices(letters, k=3))
        expected = [
            (name, no)
            for name, lines in notes.items()
            for no, line in enumerate(lines, 1)
            if re.search(pattern, line, re.IGNORECASE)
        ]
        hits = server.value("search", pattern=pattern, scope="body")
        assert [
            (hit["name"], m["line_no"]) for hit in hits for m in hit["body_matches"]
        ] == expected


def test_postings_never_hide_a_piece_of_text(server, root, thinning):
    rng = random.Random(4)
    pieces = ["git", "Hub", "v1", ".2", "34", "C++", "é", "e\u0301", "ß", "ſki", "İ", " ", "_"]
    pieces += ["йод", "Бар", "ΟΔΟΣ", "東京", "が", "مَكتب", "ﬁ", "\xad", "\x01"]
    notes = {f"{number:02}": "".join(rng.choices(pieces, k=12)) for number in range(50)}
    put(root, {f"{name}.md": text for name, text in notes.items()})
    for text in rng.choices(list(notes.values()), k=400 // thinning):
        start = rng.randrange(len(text))
        piece = rng.choice([str, str.upper])(text[start : start + rng.randint(2, 8)])
        expected = [name for name in notes if re.search(re.escape(piece), notes[name], re.I)]
        assert server.paths("search", pattern=piece, literal=True, scope="body") == expected


def test_a_pattern_that_re_warns_of_leaves_the_log_clean(serve_process, root):
    put(root, {"n.md": "d]"})
    server = serve_process("--log", "off")
    assert server.paths("search", pattern="[[deploy]]") == ["n"]
    assert server.paths("search", pattern="[[]") == []
    assert server.finish() == ""


def test_a_child_that_fails_is_not_called_slow(serve_process, root):
    put(root, RUNAWAY)
    error = serve_process(prelude="postit.REGEX_CHILD = 'raise MemoryError'").error(
        "search", pattern="a+"
    )
    assert error.startswith("io_error") and "MemoryError" in error
