"""What release 1.0.0 stored opens whole, and that release can share a folder with this one.

Everything in data/release-1.0.0 was written by 1.0.0. history.json is what it read back.
"""

import json
import random
import subprocess

import pytest
from harness import REPO, THINNING, put, run, snapshot, versions_of

DATA = REPO / "tests/data/release-1.0.0"
HISTORY = json.loads((DATA / "history.json").read_bytes())


@pytest.mark.parametrize("source", ["folder", "export"])
def test_what_the_release_stored_opens_whole(serve, root, source):
    if source == "folder":
        put(root, snapshot(DATA / "notes"))
    else:
        assert run("--root", root, "import", DATA / "export.zip").returncode == 0
    assert snapshot(DATA / "notes").items() <= snapshot(root).items()
    server = serve("--tools", "notes,kv")
    assert {name: versions_of(server, name) for name in HISTORY} == HISTORY
    assert json.loads(server.text("get_memory", project_id="a:b:c", key="k:v"))["value"] == {"n": 1}
    assert json.loads(run("--root", root, "doctor", "--json").out)["findings"] == []
    server.value("restore", name="gone")
    server.value("restore", name="menu")
    assert (root / "gone.md").read_bytes() == b"Deleted, and still in history."
    assert (root / "menu.md").read_bytes() == b"caf\xe9\r\n"


def test_both_releases_write_one_folder_and_read_all_its_history(server, spawn, released, root):
    rng = random.Random(1)
    old = spawn(released)
    names = ["a", "b", "c", "d"]
    written = set()
    for number in range(250 // THINNING):
        name = rng.choice(names)
        tool, arguments = rng.choice([
            *[(tool, {"content": f"é {number}\n"}) for tool in ("create", "append", "overwrite")],
            ("append", {"content": f"{number}\n"}),
            ("rename", {"new_name": rng.choice(names)}),
            (rng.choice(["delete", "restore"]), {}),
        ])  # fmt: skip
        if rng.random() < 0.1:
            put(root, {f"{name}.md": f"by hand {number}"})
        result = rng.choice([server, old]).result(f"postit.{tool}", name=name, **arguments)
        written.add(result["structuredContent"]["result"].get("body"))
    for name in names:
        server.result("postit_create", name=name, body="")
    histories = [versions_of(server, name) for name in names]
    assert histories == [versions_of(old, name) for name in names]
    assert written <= {text for history in histories for _, _, text in history}
    assert subprocess.run([*released, "doctor"], capture_output=True).returncode == 0
    assert run("--root", root, "doctor").returncode == 0
