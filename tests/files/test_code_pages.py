"""Notes in a code page are not guessed at or changed, and `convert` cures them."""

import re
import shlex
import subprocess

import pytest

from tests.support.agent import FILLER, Agent
from tests.support.files import BOM, MIXED, PNG, files_of, put, snapshot, texts_in_history
from tests.support.in_process import findings_in, run, run_as_printed, run_json
from tests.support.marks import posix_only

WORDS = {
    "gbk": "部署在星期五之前",
    "shift_jis": "金曜日の表示ソフト",  # two of these end in the byte of a backslash
    "cp1251": "Развёртывание в пятницу",
    "cp1252": "Déploiement à 5 € près",
}
MARK = "not UTF-8"
CHANGES = {
    "append": {"content": "More."},
    "edit": {"old": "zebra", "new": "okapi"},
    "write_section": {"heading": "Head", "content": "New."},
    "overwrite": {"content": "New."},
    "attach": {"file": "p.png"},
}
for_each_codec = pytest.mark.parametrize("codec", WORDS)


def text_in(codec):
    return f"## Head\r\nThe zebra stripes: {WORDS[codec]}\r\n{WORDS[codec]}\r\n"


def cure_in(message, codec):
    """The command that a message gives, with the encoding filled in."""
    return re.search(r"Run `(.*?)`", message)[1].replace("ENCODING", codec)


@for_each_codec
def test_it_is_shown_as_bytes_and_marked_wherever_it_is_shown(server, root, codec):
    data = text_in(codec).encode(codec)
    put(root, {"n.md": data, "inbox/message.md": data, "TOPIC.md": data, **FILLER})
    before = snapshot(root)
    assert server.value("read", name="n")["body"] == data.decode(errors="backslashreplace")
    agent = Agent(root)
    views = {
        "read": server.text("read", name="n"),
        "read_section": server.text("read_section", name="n", heading="Head"),
        "read_lines": server.text("read_lines", name="n", start=2, end=2),
        "topic_read": server.text("topic_read"),
        "recall": server.text("recall", query="zebra"),
        "search": server.text("search", pattern="zebra"),
        "recent": server.text("recent", limit=99),
        "outline": server.text("ls", name="n"),
        "command": run("--root", root, "read", "n").out,
        "prompt": agent.asks("What of the zebra stripes?"),
    }
    assert [name for name, text in views.items() if MARK not in text] == []
    assert server.text("brief").count(MARK) == 3  # the page, the message and the index
    assert agent.starts().count(MARK) == 3
    listed = [one["problem"] for one in findings_in(root) if one["kind"] == "encoding"]
    assert len(listed) == 3 and snapshot(root) == before


@for_each_codec
def test_every_change_is_refused_and_passes_after_the_cure(serve, root, tmp_path, codec):
    data = text_in(codec).encode(codec)
    put(root, {"n.md": data, "t/TOPIC.md": data})
    put(tmp_path, {"in/p.png": PNG})
    server = serve("--attach-from", tmp_path / "in")
    before = files_of(root)
    refusals = {server.refusal(tool, name="n", **CHANGES[tool]) for tool in CHANGES}
    refusals |= {server.error(tool, name="n", **CHANGES[tool]) for tool in CHANGES}
    [refusal] = refusals
    for text in refusal, server.error("topic_write", dir="t", description="New."):
        assert text.startswith("unreadable") and MARK in text
    assert files_of(root) == before and not texts_in_history(root) - {b""}
    assert run_as_printed(cure_in(refusal, codec)).returncode == 0
    assert files_of(root) == {**before, "n.md": text_in(codec).encode()}
    assert MARK not in server.text("read", name="n")
    assert server.paths("search", pattern=WORDS[codec]) == ["n"]
    for tool, arguments in CHANGES.items():
        server.value(tool, name="n", **arguments)
    assert data in texts_in_history(root)


@pytest.mark.parametrize(
    "file, flags",
    [
        ("it's a -note.md", []),
        ("twin.md", []),
        ("n.txt", ["--suffixes", "txt"]),
        ("shared.md", ["--project", "shop"]),
        ("projects/shop/own.md", ["--project", "shop"]),
    ],
)
@pytest.mark.parametrize("giver", ["tool", "command", "doctor"])
def test_the_cure_reaches_the_note_that_it_is_given_for(serve, root, shop, file, flags, giver):
    put(root, {file: b"caf\xe9", "twin/other.md": ""})
    name = file.removesuffix(".md")
    if giver == "tool":
        message = serve(*flags).refusal("append", name=name, content="x")
    elif giver == "command":
        message = run("--root", root, *flags, "append", name, "x").err
    else:
        message = run("--root", root, *flags, "doctor").out
    assert run_as_printed(cure_in(message, "cp1252"), cwd=shop).returncode == 0
    assert (root / file).read_bytes() == "café".encode()


@posix_only("a shell that quotes as postit does")
def test_a_models_cure_runs_in_a_shell(server, root):
    put(root, {"it's.md": b"caf\xe9"})
    cure = cure_in(server.refusal("append", name="it's", content="x"), "cp1252")
    assert shlex.split(cure)[1].endswith("postit.py")
    subprocess.run(cure, shell=True, check=True, capture_output=True)
    assert (root / "it's.md").read_bytes() == "café".encode()


@for_each_codec
def test_moves_history_and_exports_carry_the_bytes(server, root, tmp_path, codec):
    data = text_in(codec).encode(codec) + b"[[target]]\n"
    put(root, {"t/n.md": data, "target.md": ""})
    assert server.text("rename", name="target", new_name="moved").endswith("by hand in: t/n.")
    server.value("rename", name="t/n", new_name="m")
    server.value("topic_move", dir="t", new_dir="u")
    server.value("delete", name="u/m")
    server.value("restore", name="u/m")
    run_json(root, "export", tmp_path / "e.zip")
    run_json(tmp_path / "copy", "import", tmp_path / "e.zip")
    assert files_of(root) == files_of(tmp_path / "copy") == {"u/m.md": data, "moved.md": b""}


def test_convert_takes_a_topic_and_only_the_lines_that_need_it(server, root):
    utf16 = "\ufeffé".encode("utf-16-le")
    put(root, {"t/a.md": MIXED, "t/sub/b.md": BOM + MIXED, "t/c.md": utf16, "out.md": MIXED})
    before = snapshot(root)
    assert "t/a" in run("--root", root, "convert", "t", "--from", "cp1252", "--dry-run").out
    assert snapshot(root) == before
    assert run("--root", root, "convert", "t", "--from", "cp1252").returncode == 0
    cured = "é 東京\ncafé\n".encode()
    assert files_of(root) == {
        "t/a.md": cured,
        "t/sub/b.md": cured,
        "t/c.md": utf16,
        "out.md": MIXED,
    }
    server.value("restore", name="t/a")
    assert (root / "t/a.md").read_bytes() == MIXED


def test_a_conversion_that_cannot_be_right_changes_nothing(root):
    put(root, {"a.md": b"caf\xe9", "b.md": b"\x81", "cut.md": b"\xff\xfe\x3d\xd8"})
    for words, named in [
        (["a"], "--from"),
        (["a", "--from", "klingon"], "klingon"),
        (["a", "--from", "hex"], "hex"),
        (["--from", "cp1252"], "'b'"),
        (["cut", "--from", "cp1252"], "UTF-16"),
        (["none", "--from", "cp1252"], "none"),
    ]:
        before = files_of(root)
        done = run("--root", root, "convert", *words)
        assert done.returncode and named in done.out + done.err and files_of(root) == before, words


def test_stdin_and_imports_are_decoded_as_notes_are(root, tmp_path):
    assert run("--root", root, "create", "a", stdin="東京".encode("utf-16")).returncode == 0
    assert MARK in run("--root", root, "create", "b", stdin=b"caf\xe9").err
    put(tmp_path, {"vault/c.md": b"caf\xe9"})
    run_json(root, "import", tmp_path / "vault")
    assert files_of(root) == {"a.md": "東京".encode(), "c.md": b"caf\xe9"}


@pytest.mark.parametrize(
    "mixed",
    [
        "Hello.\r\n".encode("utf-16") + b"From bash.\n",
        b"Hello, there.\r\n" + "From PowerShell.\r\n".encode("utf-16-le"),
    ],
    ids=["first", "last"],
)
def test_a_note_that_is_utf_16_in_part_is_marked_and_holds_up_no_other(server, root, mixed):
    put(root, {"mixed.md": mixed, "western.md": b"caf\xe9\n"})
    assert MARK in server.text("read", name="mixed")
    assert server.code("append", name="mixed", content="More.") == "unreadable"
    done = run("--root", root, "convert", "--from", "cp1252")
    assert done.returncode == 1 and "mixed: " in done.out and "editor" in done.out
    assert files_of(root) == {"mixed.md": mixed, "western.md": "café\n".encode()}
