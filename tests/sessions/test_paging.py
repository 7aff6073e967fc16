"""Long replies are cut, and the call that each one names leads on to the whole."""

import json
import re

import pytest

from tests.support.files import put

FOOTER = re.compile(r"\n\[[^\n]*Continue: (\w+) (\{.*\})\]\Z")


def pages(server, tool, budget, **arguments):
    while True:
        text = server.result(tool, **arguments)["content"][0]["text"]
        assert len(text) <= budget
        if not (footer := FOOTER.search(text)):
            yield text
            return
        yield text[: footer.start()]
        tool = footer[1]
        arguments = json.loads(footer[2])


def joined(server, tool, budget=20_000, **arguments):
    return "".join(page.partition("\n")[2] for page in pages(server, tool, budget, **arguments))


@pytest.mark.slow
def test_a_2_mb_note_with_a_500_kb_line(server, root):
    body = "línea\r\n" * 200_000 + "x" * 250_000 + "NEEDLE" + "y" * 250_000 + "\nend"
    put(root, {"n.md": body})
    assert joined(server, "postit_read", name="n") == body
    assert next(pages(server, "postit_read", 20_000, name="n")).endswith("línea\r\n")
    found = server.text("search", pattern="needle")
    assert "xNEEDLEy" in found and len(found) < 300


def test_sections_lines_and_old_versions_continue(serve_process, root):
    server = serve_process("--max-chars", 1000)
    body = "## A\n" + "row\n" * 900
    put(root, {"n.md": "intro\n" + body})
    assert joined(server, "postit_read_section", 1000, name="n", heading="A") == body
    assert joined(server, "postit_read_lines", 1000, name="n", start=2, end=9999) == body
    version = server.value("read", name="n")["version"]
    server.value("delete", name="n")
    assert joined(server, "postit_history", 1000, name="n", at=version) == "intro\n" + body


def test_a_continuation_says_when_it_runs_past_the_part_asked_for(serve, root):
    server = serve("--max-chars", 1000)
    put(root, {"n.md": "".join(f"## {title}\n" + "row\n" * 900 for title in "AB")})
    assert "then the rest of the note" in server.text("read_section", name="n", heading="A")
    assert "then the rest" not in server.text("read_section", name="n", heading="B")


def test_lists_join_to_the_whole(server, root):
    names = [f"note{number:03}" for number in range(500)]
    put(root, {f"{name}.md": "a hit\n" * 10 for name in names})
    for tool, arguments in [
        ("postit_search", {"pattern": "hit"}),
        ("postit_search", {"pattern": "h.t", "limit": 5000}),
        ("postit_ls", {}),
        ("postit_recent", {"limit": 400}),
    ]:
        text = "\n".join(pages(server, tool, 8000, **arguments))
        assert sorted(re.findall(r"(?m)^note\d+", text)) == names
    assert "[7 more lines]" in server.text("search", pattern="hit")


@pytest.mark.slow
def test_outlines_and_errors_are_bounded(server, root):
    put(root, {"n.md": "".join(f"## H{n} #tag{n}x [[l{n}]]\n" for n in range(3000))})
    text = "\n".join(pages(server, "postit_ls", 8000, name="n"))
    assert re.findall(r"(?m)^(\d+): ##", text) == [str(n + 1) for n in range(3000)]
    assert len(server.text("read_section", name="n", heading="x" * 99_999)) < 4000
    assert len(server.error("write_section", name="n", heading="nope", content="")) < 4000
    assert len(server.error("read", name="x" * 99_999)) < 4000
