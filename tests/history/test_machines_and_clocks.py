"""History from several machines, and clocks that jump."""

import json
import time

import pytest

from tests.support.calls import texts_of
from tests.support.files import logs, put, snapshot
from tests.support.processes import PATIENCE


def test_two_machines_never_write_the_same_file(serve, root, tmp_path):
    other = tmp_path / "other"
    here = serve()
    here.value("create", name="n", body="base")
    put(other, snapshot(root))
    there = serve(root=other)
    synced = snapshot(root)
    here.value("append", name="n", content="here")
    there.value("append", name="n", content="there")
    changed = [
        {k: v for k, v in snapshot(side).items() if v and v != synced.get(k)}
        for side in (root, other)
    ]
    assert changed[0].keys() & changed[1].keys() == {"n.md"}
    put(root, changed[1])
    assert sorted(texts_of(here, "n")) == ["base", "base\nhere", "base\nthere"]


def test_a_rename_takes_only_the_history_that_it_saw(serve, root, tmp_path):
    here = serve()
    there = serve(root=tmp_path / "other")
    here.value("create", name="todo", body="ours")
    there.value("create", name="todo", body="theirs")
    there.value("rename", name="todo", new_name="done")
    put(root, snapshot(tmp_path / "other"))
    assert (texts_of(here, "todo"), texts_of(here, "done")) == (["ours"], ["theirs", "theirs"])


def test_order_survives_a_clock_that_goes_back(serve, serve_process):
    serve_process(prelude="import time\ntime.time_ns = lambda: 4 * 10**18").value(
        "create", name="n", body="1"
    )
    server = serve()
    server.value("overwrite", name="n", content="2")
    assert texts_of(server, "n") == ["2", "1"]


def test_a_clock_that_jumped_ahead_does_not_stick(serve_process, root):
    prelude = "import time\nnow, jumps = time.time_ns, [41 * 10**17]\n"
    prelude += "time.time_ns = lambda: jumps.pop() if jumps else now()"
    server = serve_process(prelude=prelude)
    server.value("create", name="n", body="1")
    server.value("create", name="other", body="")
    server.value("append", name="n", content="2")
    latest = [item["mtime"] for item in server.value("recent")]
    latest.append(server.value("history", name="n")[0]["time"])
    assert latest == [pytest.approx(time.time(), abs=PATIENCE)] * 3
    times = [json.loads(line)["time"] for line in logs(root)[0].read_bytes().splitlines()]
    assert times == sorted(set(times)) and times[0] > "2099"
