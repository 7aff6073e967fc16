"""What `ls` and `recent` list, and what they say when there is nothing."""

import os
import time

import pytest

from tests.support.files import put


def test_an_empty_list_gives_its_reason(server, root):
    put(root, {"n.md": "word"})
    assert "does not exist" in server.text("ls", dir="n")


def test_recent_since_offset_and_ages(server, root):
    for days in 0, 3, 400:
        put(root, {f"d{days}.md": "---\nx: y\n---\n# Title\n\nFirst  words\n"})
        os.utime(root / f"d{days}.md", (time.time() - days * 86_400 - 5,) * 2)
    assert server.paths("recent", since="7d") == ["d0", "d3"]
    assert server.paths("recent", since="12h") == ["d0"]
    assert server.paths("recent", since="2001-02-03", offset=1) == ["d3", "d400"]
    assert server.paths("recent", since="2999-01-01T00:00:00Z") == []
    assert "d3 (3 days ago): Title · First words\n" in server.text("recent")


@pytest.mark.slow
def test_an_outline_among_many_notes_of_one_name_takes_linear_work(serve_process, root):
    put(root, {f"t{number}/index.md": "[[t7/index]]" for number in range(2000)})
    counting = (
        "import atexit, itertools\nsteps = itertools.count()\n"
        "sys.setprofile(lambda *event: next(steps))\n"
        "atexit.register(lambda: print(next(steps), file=sys.stderr))"
    )
    server = serve_process("--log", "off", prelude=counting)
    assert len(server.value("ls", name="t7/index")["note_mode"]["backlinks"]) == 1999
    assert int(server.finish()) < 2000 * 1500
