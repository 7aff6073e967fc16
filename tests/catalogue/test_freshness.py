"""Whatever other programs do, a long-running server answers as a fresh process would."""

import os
import random
import shutil
import sys
import time

import pytest

import postit
from tests.support.files import put, snapshot
from tests.support.marks import linux_only

WORDS = ["alpha", "beta", "gamma", "delta", "no", "東京", "база", "ops-12", "#tag", "[[n1]]"]
CALLS = [
    ("recall", {"query": "alpah beta no 東京"}),
    ("search", {"pattern": "gamma"}),
    ("search", {"pattern": "база", "dir": "t1"}),
    ("recent", {"limit": 99, "tag": "tag"}),
    ("brief", {}),
    ("ls", {"name": "n1"}),
]
NOTICES = "postit.NOTICES_FROM = 0\n"
WAYS = {
    "sweeps": "",
    "notices": NOTICES,
    "few watches": NOTICES
    + (
        "c = postit.c_library()\nreal = c.inotify_add_watch\n"
        "c.inotify_add_watch = lambda fd, path, mask: -1 if b't1' in path else real(fd, path, mask)"
    ),
}


def change_something(rng, root):
    folders = [root, *sorted(path for path in root.rglob("*") if path.is_dir())]
    folder = rng.choice(folders)
    other = rng.choice(folders)
    note = folder / f"n{rng.randrange(2, 5)}.md"
    text = " ".join(rng.choices(WORDS, k=5)).encode()
    deed = rng.choice(["write", "write", "save", "remove", "folder", "move", "remake", "swap"])
    if deed == "write":
        note.write_bytes(text)
    elif deed == "save":
        (root.parent / "saving").write_bytes(text)
        (root.parent / "saving").replace(note)
    elif deed == "remove":
        note.unlink(missing_ok=True)
    elif deed == "folder":
        put(folder, {f"t{rng.randrange(3)}/n2.md": text})
    elif deed == "move" and folder != root and not other.is_relative_to(folder):
        if not (target := other / f"t{rng.randrange(3)}").exists():
            folder.rename(target)
    elif deed == "remake" and folder != root:
        shutil.rmtree(folder)
        put(folder, {"n3.md": text})
    elif deed == "swap" and rng.random() < 0.3:
        put(root.parent / "new", snapshot(root))
        root.rename(root.parent / f"old{rng.random()}")
        (root.parent / "new").rename(root)


@pytest.mark.parametrize("way", WAYS if sys.platform == "linux" else ["sweeps"])
def test_each_answer_is_that_of_a_fresh_process(serve_process, root, way, thinning):
    rng = random.Random(7)
    server = serve_process("--log", "off", prelude=WAYS[way])
    put(root, {"n1.md": "alpha"})
    for _ in range(250 // thinning):
        for _ in range(rng.randint(1, 3)):
            change_something(rng, root)
        for tool, arguments in rng.sample(CALLS, 2):
            fresh = postit.Postit(root).call(f"postit.{tool}", **arguments)
            assert server.value(tool, **arguments) == fresh


@linux_only("inotify and ctime")
def test_notices_spare_the_sweep_until_they_overflow_or_a_minute_passes(
    serve_process, root, tmp_path
):
    def watching(prelude=""):
        server = serve_process(prelude=NOTICES + prelude)
        assert server.paths("recent") == server.paths("recent")
        return server

    put(root, {"n.md": "old", "x.txt": "", "y.txt": ""})
    os.link(root / "n.md", tmp_path / "link")
    time.sleep(0.1)
    server = watching()
    sweeping = watching("postit.SWEEP_SECONDS = 0")
    if not postit.is_on_a_local_disk(root):
        pytest.skip("this file system gets no notices")
    (tmp_path / "link").write_bytes(b"new")  # which gives no notice
    assert [one.value("recent")[0]["preview"] for one in (server, sweeping)] == ["old", "new"]
    with open("/proc/sys/fs/inotify/max_queued_events") as limit:
        for number in range(int(limit.read()) + 9):
            os.utime(root / ("x.txt" if number % 2 else "y.txt"))
    put(root, {"late.md": "late"})
    assert [item["preview"] for item in server.value("recent")] == ["late", "new"]


def with_stat(fields):
    """A prelude in which `stat` tells no more than some disks do."""
    return (
        "import types\nreal = postit.signature\n"
        "names = 'st_size', 'st_mtime_ns', 'st_ctime_ns', 'st_ino'\n"
        "postit.signature = lambda info: real(types.SimpleNamespace(\n"
        f"    **{{name: getattr(info, name) * (name in {fields!r}) for name in names}}))"
    )


@linux_only("inotify and ctime")
@pytest.mark.parametrize("field", ["st_size", "st_mtime_ns", "st_ctime_ns", "st_ino"])
def test_each_part_of_the_signature_is_enough_alone(serve_process, root, tmp_path, field):
    put(root, {"n.md": "old"})
    time.sleep(0.1)  # so that what is read is trusted
    server = serve_process(prelude=with_stat([field]))
    assert server.paths("search", pattern="old") == ["n"]
    put(tmp_path, {"saving": "newer"})
    (tmp_path / "saving").replace(root / "n.md")
    assert server.paths("search", pattern="newer") == ["n"]


# A prelude in which the disk's clock stands at STAMP, and the system's is ELAPSED later.
STOPPED_CLOCKS = """
import time

class Stamped:
    st_mtime_ns = st_ctime_ns = STAMP
    st_mtime = st_ctime = STAMP / 1e9
    def __init__(self, real): self.real = real
    def __getattr__(self, name): return getattr(self.real, name)

class Listed:
    def __init__(self, real): self.real = real
    def __getattr__(self, name): return getattr(self.real, name)
    def stat(self, **options): return Stamped(self.real.stat(**options))

class Listing:
    def __init__(self, folder, scandir=os.scandir): self.real = scandir(folder)
    def __enter__(self): return self
    def __exit__(self, *error): self.real.close()
    def __iter__(self): return self
    def __next__(self): return Listed(next(self.real))

def stamping(stat):
    return lambda *arguments, **options: Stamped(stat(*arguments, **options))

os.stat, os.fstat, os.lstat = map(stamping, [os.stat, os.fstat, os.lstat])
os.scandir = Listing
time.time_ns = lambda: STAMP + ELAPSED
time.time = lambda: time.time_ns() / 1e9
"""
MILLISECOND = 10**6
EVEN_SECOND = 1_700_000_000 * 10**9


@pytest.mark.parametrize(
    "stamp, elapsed, expected",
    [
        pytest.param(EVEN_SECOND + 1_234_567, 10 * MILLISECOND, "new", id="a kernel's tick"),
        pytest.param(EVEN_SECOND, 1_900 * MILLISECOND, "new", id="FAT's two seconds"),
        pytest.param(EVEN_SECOND, 60_000 * MILLISECOND, "old", id="control"),
    ],
)
def test_a_note_read_within_a_tick_of_its_change_is_read_again(
    serve_process, root, stamp, elapsed, expected
):
    """Both texts have one size, inode and time, so `stat` cannot tell them apart.

    No real disk does that a minute later. The control shows that the first text is kept, and
    that nothing else gives the change away: without that, the other cases could not fail.
    """
    put(root, {"n.md": "old"})
    server = serve_process(prelude=f"STAMP = {stamp}\nELAPSED = {elapsed}\n{STOPPED_CLOCKS}")

    def found_line():
        [hit] = server.value("search", pattern="old|new")
        return hit["body_matches"][0]["line"]

    for _ in range(3):  # as a text may be kept only once it is asked for again
        assert found_line() == "old"
    put(root, {"n.md": "new"})
    assert found_line() == expected
