"""Attaching files to notes, and looking at them."""

import base64
import hashlib

import pytest

from tests.support.files import PNG, put, snapshot
from tests.support.in_process import run
from tests.support.marks import posix_only
from tests.support.processes import run_process


@pytest.fixture
def server(serve, root, tmp_path):
    put(tmp_path, {"in/shot.txt": PNG, "in/doc.pdf": b"%PDF-1.7", "in/fake.png": b"#!/bin/sh"})
    put(tmp_path, {"inside/secret.png": PNG, "notes/t/n.md": "text"})
    return serve("--attach-from", tmp_path / "in")


def pictures(result):
    images = [block for block in result["content"] if block["type"] == "image"]
    return [(image["mimeType"], base64.b64decode(image["data"])) for image in images]


def test_attach_move_and_look(server, root, tmp_path):
    stored = f"attachments/{hashlib.sha256(PNG).hexdigest()[:32]}.png"
    server.value(
        "attach", name="t/n", file=str(tmp_path / "in/shot.txt"), caption="The [new]\nlogo"
    )
    assert (root / "t/n.md").read_bytes() == f"text\n![The \\[new\\] logo](/{stored})\n".encode()
    assert (root / stored).read_bytes() == PNG
    server.value("attach", name="n", dir="t", file="doc.pdf")
    server.value("rename", name="t/n", new_dir="/")
    result = server.result("postit_look", name="n")
    assert pictures(result) == [("image/png", PNG)]
    assert ".pdf (pdf, 8 B)" in result["content"][0]["text"]


def test_refusals_change_nothing(server, root, tmp_path):
    put(tmp_path, {"in/big.png": PNG + bytes(32 << 20)})
    before = snapshot(root)
    for file, code in [
        ("../inside/secret.png", "forbidden"),
        (str(tmp_path / "inside/secret.png"), "forbidden"),
        (str(tmp_path / "inside/none.png"), "forbidden"),
        ("http://127.0.0.1:9/a.png", "forbidden"),
        ("none.png", "not_found"),
        ("fake.png", "invalid_argument"),
        ("big.png", "too_large"),
    ]:
        assert server.code("attach", name="t/n", file=file) == code
    assert server.code("attach", name="missing", file="doc.pdf") == "not_found"
    assert snapshot(root) == before


@posix_only("symlinks for ordinary users")
def test_links_lead_nowhere(server, root, tmp_path):
    for link in tmp_path / "in/link.png", root / "t/link.png":
        link.symlink_to(tmp_path / "inside/secret.png")
    assert server.code("attach", name="t/n", file="link.png") == "forbidden"
    put(root, {"t/n.md": "![](link.png) ![](../../inside/secret.png)"})
    assert pictures(server.result("postit_look", name="t/n")) == []


def test_look_is_bounded_and_names_the_rest(server, root):
    put(root, {f"t/p {number}.png": PNG + bytes(1 << 20) for number in range(4)})
    put(root, {"t/n.md": "".join(f"![](p%20{number}.png)\n" for number in range(4))})
    result = server.result("postit_look", name="t/n")
    assert len(pictures(result)) == 2 and result["content"][0]["text"].count("Not shown") == 2


def test_look_finds_pictures_as_obsidian_links_them(server, root):
    put(root, {"Media/Pasted image.png": PNG + b"1", "t/shot(1).png": PNG + b"2"})
    put(root, {"t/n.md": "![](shot(1).png) ![[Pasted image.png|300]] ![[lost.png]] [[v1.2]]"})
    result = server.result("postit_look", name="t/n")
    assert pictures(result) == [("image/png", PNG + b"2"), ("image/png", PNG + b"1")]
    assert result["content"][0]["text"].endswith("Not shown: /lost.png (not in the notes folder)")


def test_a_vaults_own_attachments_folder_is_used(server, root, tmp_path):
    put(root, {"Attachments": None})
    assert server.value("attach", name="t/n", file="shot.txt")["attachment"][:13] == "/Attachments/"
    run("--root", root, "export", tmp_path / "e.zip")
    run("--root", tmp_path / "copy", "import", tmp_path / "e.zip")
    assert list(snapshot(tmp_path / "copy/Attachments").values()) == [PNG]
    put(root, {"other.md": (root / "t/n.md").read_bytes().lower()})
    run("--root", root, "purge", "--yes", "t/n")
    assert pictures(server.result("postit_look", name="other")) == [("image/png", PNG)]
    run("--root", root, "purge", "--yes", "other")
    assert snapshot(root / "Attachments") == {}


def test_purge_spares_an_embedded_attachment_and_another_programs_file(server, root):
    theirs = f"attachments/{'0' * 32}.png"
    put(root, {theirs: PNG, "t/n.md": f"![](/{theirs})"})
    ours = server.value("attach", name="t/n", file="shot.txt")["attachment"].rpartition("/")[2]
    put(root, {"other.md": f"![[{ours}]]"})
    assert run("--root", root, "purge", "--yes", "t/n").returncode == 0
    assert len(snapshot(root / "attachments")) == 2


def test_purge_spares_attachments_while_some_folder_cannot_be_read(server, root):
    server.value("attach", name="t/n", file="shot.txt")
    put(root, {"locked/n.md": (root / "t/n.md").read_bytes()})
    prelude = (
        "real = postit.scanned\n"
        "def scanned(folder):\n"
        "    if folder.endswith('locked'): raise PermissionError(13, 'Permission denied')\n"
        "    return real(folder)\n"
        "postit.scanned = scanned"
    )
    assert run_process("--root", root, "purge", "--yes", "t/n", prelude=prelude).returncode == 0
    assert list(snapshot(root / "attachments").values()) == [PNG]
