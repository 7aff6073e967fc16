"""A model's near miss is taken as it was meant, or the reply says what to send."""

import pytest

from tests.support.files import put


@pytest.fixture(autouse=True)
def notes(root):
    put(root, {"work/deploy.md": "## Ports\nThe stack listens on 6543.\n"})


def test_zero_means_the_default(server):
    assert "6543" in server.text("recall", query="ports", limit=0)
    assert "6543" in server.text("read_section", name="work/deploy", heading="Ports", level=0)
    assert server.value("recall", query="ports", limit=0) == []


def test_a_glob_is_answered_with_what_a_regex_needs(server):
    refusal = server.refusal("search", pattern="*.md")
    assert "`.*`" in refusal and "literal=true" in refusal


@pytest.mark.parametrize(
    "tool, arguments, advice",
    [
        ("recall", {"pattern": "x"}, "Missing `query`"),
        ("search", {"query": "x"}, "Missing `pattern`"),
        ("read", {"path": "work/deploy"}, "Missing `name`"),
        ("create", {"title": "n", "body": "x"}, "Missing `name`"),
        ("edit", {"name": "work/deploy", "old_string": "a", "new": "b"}, "Missing `old`"),
        ("read", {"name": "deploy"}, "Did you mean 'work/deploy'"),
    ],
)
def test_the_error_names_what_was_meant(server, tool, arguments, advice):
    assert advice in server.refusal(tool, **arguments)


def test_recall_says_which_words_no_note_has(server):
    assert server.text("recall", query="ports kubernetes").startswith("No note has: kubernetes.")
    missed = server.text("recall", query="stuck")
    assert missed.startswith("No match") and "No note has: stuck." in missed
