"""What each release stored opens whole.

Everything in data/release-VERSION was written by that release:

    notes, export.zip   a folder with its history, and the export of it
    history.json        what the release read back from that history
    before-moves.json   a moment in it, and the files then, with bytes as Latin-1 (from 1.1.0),
                        and the folders (from 1.2.0)
    moved-twice         a folder in which the topic `a` became `r`, and then `d` (1.1.0)
    checkouts           a folder with its records of the checkouts in checkouts.json (1.3.0)
    installs.json       what `install --full` wrote for each client and scope (1.3.0)
"""

import codecs
import json
import os

import pytest

from tests.support.files import DATA, data_set, put, snapshot, texts_in_history, version_of
from tests.support.in_process import findings_in, run

RELEASES = ["1.0.0", "1.1.0", "1.2.0", "1.3.0"]
EMPTY_FOLDERS = {  # which git cannot keep
    "1.2.0": ["team/bare", "team/ops/empty"],
    "1.3.0": ["team/ops/empty"],
}
NOT_EXPORTED = {"team/ops/racks.png"}  # of pictures, an export holds only the attachments
EARLIER_MENU = {
    "1.0.0": b"caf\xe9\r\n",
    "1.1.0": b"caf\xe9\r\n",
    "1.2.0": b"caf\xe9\r\nth\xe9 5 \x80\r\n",
    "1.3.0": b"caf\xe9\r\n",
}


def put_stored_folder(root, version):
    """git keeps no mtimes, so the notes get some that put them in a fixed order."""
    files = snapshot(DATA / f"release-{version}/notes")
    put(root, files)
    put(root, dict.fromkeys(EMPTY_FOLDERS.get(version, [])))
    for number, name in enumerate(sorted(files)):
        if not name.startswith(".postit/"):  # a log is never older than its records
            mtime = 1_700_000_000 + number
            os.utime(root / name, (mtime, mtime))


def as_the_releases_read(data):
    """They took a line that is not UTF-8 for Windows-1252."""
    if data.startswith(codecs.BOM_UTF16_LE):
        return data.decode("utf-16")
    lines = data.splitlines(keepends=True)
    return "".join(line.decode("utf-8" if is_unicode(line) else "cp1252") for line in lines)


def is_unicode(data):
    return data.startswith(codecs.BOM_UTF16_LE) or data.decode(errors="ignore").encode() == data


def restored_bytes(server, root, name, version):
    result = server.result("postit.restore", name=name, at=version)
    assert result["structuredContent"]["result"].get("code") in (None, "no_op")
    return (root / f"{name}.md").read_bytes()


@pytest.fixture(params=["folder", "export"])
def opened(request, serve, root, version):
    """A server on what a release stored."""
    files = snapshot(DATA / f"release-{version}/notes")
    if request.param == "folder":
        put(root, files)
    else:
        assert run("--root", root, "import", DATA / f"release-{version}/export.zip").returncode == 0
        put(root, {name: files[name] for name in NOT_EXPORTED & files.keys()})
    assert files.items() <= snapshot(root).items()
    return serve("--tools", "notes,kv")


@pytest.mark.parametrize("version", RELEASES)
def test_what_a_release_stored_opens_whole(opened, root, version):
    assert json.loads(opened.text("get_memory", project_id="a:b:c", key="k:v"))["value"] == {"n": 1}
    findings = findings_in(root)
    assert [
        finding for finding in findings if finding["kind"] not in ("encoding", "old message")
    ] == []
    opened.value("restore", name="gone")
    opened.value("restore", name="menu")
    assert (root / "gone.md").read_bytes() == b"Deleted, and still in history."
    assert (root / "menu.md").read_bytes() == EARLIER_MENU[version]


@pytest.mark.parametrize("version", RELEASES)
def test_every_version_of_every_note_restores_byte_for_byte(opened, root, version):
    restored = set()
    for name, expected in data_set(f"release-{version}/history.json").items():
        items = opened.value("history", name=name, limit=9999)
        assert [[item["action"], item["path"]] for item in items] == [one[:2] for one in expected]
        for item, (_, _, text) in zip(items, expected):
            if text is None:
                assert item["version"] is None
                continue
            data = restored_bytes(opened, root, name, item["version"])
            assert version_of(data) == item["version"]
            assert as_the_releases_read(data) == text
            if is_unicode(data):
                assert opened.value("history", name=name, at=item["version"])["body"] == text
            restored.add(data)
    assert restored == texts_in_history(DATA / f"release-{version}/notes") - {b""}


@pytest.mark.parametrize("version", RELEASES[1:])
def test_the_moves_and_the_rollback_of_a_release_can_be_rolled_back(root, version):
    put_stored_folder(root, version)
    before = data_set(f"release-{version}/before-moves.json")
    assert run("--root", root, "rollback", before["time"]).returncode == 0
    tree = snapshot(root, own_files=False)
    tree = {name: data for name, data in tree.items() if not name.startswith("attachments")}
    texts = {name: data.decode("latin-1") for name, data in tree.items() if data is not None}
    assert texts == before["files"]
    if "folders" in before:
        assert sorted(tree.keys() - texts.keys()) == before["folders"]
