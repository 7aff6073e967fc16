"""A write that races with another program loses neither text."""

import os
import subprocess

import pytest

from tests.benchmarks import stress
from tests.support.calls import tool_call, versions_of
from tests.support.marks import linux_only


@linux_only("leases or renameat2")
def test_a_note_that_is_held_open_keeps_both_texts(serve_process, server, root):
    server.value("create", name="n", body="start\n")
    script = "(echo open >&2; sleep 0.6; echo hand) >> n.md"
    with subprocess.Popen(["sh", "-c", script], cwd=root, stderr=subprocess.PIPE) as shell:
        shell.stderr.readline()
        serve_process(prelude="postit.WRITER_SECONDS = 60").value(
            "append", name="n", content="agent\n"
        )
    assert (root / "n.md").read_bytes() == b"start\nhand\nagent\n"
    with open(root / "n.md", "ab"):
        impatient = serve_process(prelude="postit.WRITER_SECONDS = 0.01")
        assert impatient.code("delete", name="n") == "conflict"


@pytest.mark.slow
@linux_only("leases or renameat2")
@pytest.mark.parametrize("style", stress.OUTSIDE_WRITERS)
def test_a_racing_editor_loses_no_text(root, style):
    assert stress.race(root, style, texts=200)["lost"] == []


@pytest.mark.parametrize("system", ["as it is", "with no exchange"])
@pytest.mark.parametrize("then", ["pass", "os._exit(9)"])
def test_text_written_in_the_last_moment_is_in_history(serve_process, server, root, system, then):
    server.value("create", name="n", body="old")
    prelude = (
        "real = postit.replace_keeping\n"
        "def late(temp, target, keep):\n"
        "    target.write_bytes(b'late')\n"
        "    real(temp, target, keep)\n"
        f"    {then}\n"
        "postit.replace_keeping = late\n"
    )
    prelude += "postit.c_library = lambda: None" if system == "with no exchange" else ""
    racing = serve_process(prelude=prelude)
    racing.text("read", name="n")
    if then == "pass":
        assert "same moment" in racing.text("overwrite", name="n", content="new")
    else:
        racing.send(tool_call("postit_overwrite", name="n", content="new"))
        racing.finish()
    server.value("create", name="other", body="")
    assert [text for _, _, text in versions_of(server, "n")] == ["new", "late", "new", "old"]
    assert (root / "n.md").read_bytes() == b"new" and not os.listdir(root / ".postit/tmp")
