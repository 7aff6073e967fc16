"""A long history costs little to write and to read."""

import pytest

from tests.support.calls import versions_of
from tests.support.files import logs


def test_a_log_beyond_what_is_kept_in_memory_reads_the_same(serve_process, server):
    server.value("create", name="a", body="0")
    for number, (old, new) in enumerate(["ab", "ba"] * 3):
        server.value("append", name=old, content=number)
        server.value("rename", name=old, new_name=new)
    frugal = serve_process(prelude="postit.Lineage.SHARED_RECORDS = 2")
    assert (
        versions_of(frugal, "a") == versions_of(server, "a") and len(versions_of(server, "a")) == 13
    )


@pytest.mark.slow
@pytest.mark.parametrize("heading", [None, "Log"])
def test_an_append_costs_about_its_own_size(server, root, heading):
    server.text("create", name="n", body="## Log\n## Rest\n" + "0123456789\n" * 18_200)
    for number in range(300):
        server.text("append", name="n", content=f"entry {number}", heading=heading)
    assert sum(log.stat().st_size for log in logs(root)) < 600_000
    before = (root / "n.md").read_bytes()
    server.text("delete", name="n")
    server.text("restore", name="n")
    assert (root / "n.md").read_bytes() == before


COUNT_READS = """
import atexit
sizes, read = [], os.read
os.read = lambda *arguments: (data := read(*arguments), sizes.append(len(data)))[0]
atexit.register(lambda: print(sum(sizes), file=sys.stderr))
"""


def test_a_long_history_is_read_only_as_far_as_needed(serve_process, server, root):
    for number in range(60):
        server.value("topic_write", dir="/", description=f"{number}\n" + "x" * 50_000)
    counting = serve_process("--log", "off", prelude=COUNT_READS)
    assert len(counting.value("history", name="TOPIC", limit=2)) == 2
    assert counting.value("restore", name="TOPIC")["body"].startswith("58\n")
    assert 100_000 < int(counting.finish()) < logs(root)[0].stat().st_size // 3
