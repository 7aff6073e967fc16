"""Many writers on one folder."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.benchmarks import stress
from tests.support.marks import posix_only
from tests.support.processes import stuck_in_a_write


@pytest.mark.slow
def test_four_processes_make_one_note_and_leave_600_lines(serve_process, root):
    def work(number):
        created = not servers[number].result("postit_create", name="n", body="")["isError"]
        for line in range(150):
            servers[number].text("append", name="n", content=f"{number} {line}\n")
        return created

    servers = [serve_process() for _ in range(4)]
    with ThreadPoolExecutor(4) as pool:
        assert sum(pool.map(work, range(4))) == 1
    lines = (root / "n.md").read_text().splitlines()
    assert sorted(lines) == sorted(f"{number} {line}" for number in range(4) for line in range(150))


def test_a_held_lock_stops_only_writers_and_dies_with_its_holder(serve_process, stdio, root):
    stdio.value("create", name="n", body="a")
    holder = stuck_in_a_write(serve_process)
    impatient = serve_process(prelude="postit.LOCK_SECONDS = 0.1")
    assert impatient.rpc("initialize")["result"]
    assert impatient.value("read", name="n")["body"] == "a"
    assert impatient.code("append", name="n", content="x") == "busy"
    holder.kill()
    stdio.value("append", name="n", content="b")
    assert (root / "n.md").read_bytes() == b"a\nb" and not list(root.rglob("*.tmp"))


@posix_only("symlinks for ordinary users")
def test_a_linked_root_shares_the_lock(serve_process, root, tmp_path):
    (tmp_path / "link").symlink_to(root)
    linked = serve_process(root=tmp_path / "link", prelude="postit.LOCK_SECONDS = 0.1")
    linked.value("create", name="n", body="a")
    assert linked.paths("search", pattern="a") == ["n"]
    stuck_in_a_write(serve_process)
    assert linked.code("append", name="n", content="x") == "busy"


@pytest.mark.slow
def test_random_kills_lose_no_acknowledged_write(root):
    report = stress.run(root, processes=4, operations=120)
    assert report["acknowledged"] > 100 and report["kills"] > 0
    assert report["lost"] == report["faults"] == []
