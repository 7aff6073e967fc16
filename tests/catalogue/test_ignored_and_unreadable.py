"""Files that `.postitignore` hides, and files that cannot be read."""

import json

from tests.support.files import put, snapshot
from tests.support.in_process import run


def test_one_bad_file_spoils_nothing(serve_process, root):
    put(
        root,
        {"a.md": "word", "evicted.md": "word", "c.md": "word", "huge.md": b"word " * (4 << 20)},
    )
    prelude = (
        "real = os.open\n"
        "def flaky(path, *rest):\n"
        "    if 'evicted' in str(path): raise OSError(5, 'Input/output error')\n"
        "    return real(path, *rest)\n"
        "os.open = flaky"
    )
    server = serve_process(prelude=prelude)
    assert (
        server.paths("search", pattern="word") == server.paths("recall", query="word") == ["a", "c"]
    )
    assert "Skipped 2" in server.text("search", pattern="wo+rd")
    assert len(server.value("recent")) == len(server.value("ls")["items"]) == 4
    assert server.code("read", name="huge") == "too_large"
    assert server.code("append", name="evicted", content="x") == "unreadable"
    assert (root / "evicted.md").read_bytes() == b"word"


def test_ignored_notes_are_out_of_view_but_not_out_of_reach(server, save, root, tmp_path):
    hidden = ["web/node_modules/x/readme", "logseq/bak/p", "Archive/old", "a/n.TMP", "top"]
    save({f"{name}.md": "word [[nowhere]]" for name in hidden})
    save({"a/top.md": "word", "archive.md": "word"})
    save({".postitignore": "# mine\n\narchive/\n  *.tmp.md \n/top.md"})
    for found in server.paths("recall", query="word"), server.paths("search", pattern="word"):
        assert sorted(found) == ["a/top", "archive"]
    assert "node_modules" not in server.text("brief")
    assert all(server.value("read", name=name) for name in hidden)
    assert server.paths("recent", dir="archive") == ["Archive/old"]
    assert server.paths("recent", dir="web/node_modules") == hidden[:1]
    assert "broken link" not in run("--root", root, "doctor").out
    assert json.loads(run("--root", root, "export", tmp_path / "e.zip", "--json").out)["notes"] == 7
    run("--root", tmp_path / "copy", "import", tmp_path / "e.zip")
    assert snapshot(tmp_path / "copy", own_files=False) == snapshot(root, own_files=False)
    (root / ".postitignore").unlink()
    assert len(server.paths("search", pattern="word")) == 5


def test_a_glob_with_a_backward_range_spoils_nothing(server, root):
    """Python 3.9 turns `k-i` into a regex that does not compile."""
    put(root, {".postitignore": "[work-in-progress]*\nzoo.md\n", "zebra.md": "x", "zoo.md": "x"})
    assert server.paths("search", pattern="x") == ["zebra"]
    assert server.paths("recent") == ["zebra"]


def test_a_glob_that_hides_a_topics_files_hides_its_description(server, root):
    put(root, {".postitignore": "w/*", "w/TOPIC.md": "Quarterly layoffs", "w/n.md": "", "m.md": ""})
    assert "Quarterly" not in server.text("brief")
    assert "Quarterly" not in server.text("ls", recursive=True)
    assert server.paths("recall", query="quarterly layoffs") == []
    assert server.value("read", name="w/TOPIC")["body"] == "Quarterly layoffs"
