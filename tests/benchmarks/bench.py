"""Measures the real server over its pipe. Standard library only; not a test.

    python -m tests.benchmarks.bench [--notes 1000,10000,100000] [--release FILE] [--peer 'COMMAND']
    python -m tests.benchmarks.bench [--notes 200,10000,50000] [--release FILE] hooks
    python -m tests.benchmarks.bench [--notes 1000,10000] [--release FILE] upkeep
    python -m tests.benchmarks.bench recall|prompts FOLDER
    python -m tests.benchmarks.bench agents|reversals SET.json
    python -m tests.benchmarks.bench linear

FILE is an earlier postit.py. A peer is any stdio server that speaks agent-postit's calls; it
gets `--root DIR` added. FOLDER holds labelled sets, as quality.py describes.
"""

import argparse
import collections
import contextlib
import functools
import itertools
import os
import re
import shlex
import statistics
import subprocess
import sys
import tempfile
import threading
from pathlib import Path

from tests.benchmarks import quality
from tests.benchmarks.hooks import hook_speed
from tests.benchmarks.linear import linear
from tests.benchmarks.notes import generate
from tests.benchmarks.pipe import BARE_PYTHON, POSTIT, Http, Pipe, launched, median_ms
from tests.benchmarks.upkeep import upkeep_speed
from tests.support.files import REPO, put_notes

NO_NOTICES = [
    sys.executable, "-S", "-c",
    f"import sys; sys.path.append({str(REPO)!r}); import postit\n"
    "postit.NOTICES_FROM = 10**9; postit.main()",
]  # fmt: skip
FLOORS = {"start": "python", "append": "write"}  # by a figure's first word
FLOORS.update(dict.fromkeys(["recent", "brief", "search", "recall", "create"], "stat"))


def stat_all(folder):
    with os.scandir(folder) as entries:
        for entry in entries:
            if entry.name.endswith(".md"):
                entry.stat()
            elif entry.is_dir() and entry.name != ".postit":
                stat_all(entry.path)


def durable_write(folder):
    with open(folder / "floor.tmp", "wb") as file:
        file.write(b"x" * 2000)
        file.flush()
        os.fsync(file.fileno())
    os.replace(folder / "floor.tmp", folder / "floor")
    with contextlib.suppress(OSError):
        descriptor = os.open(folder, os.O_RDONLY)
        os.fsync(descriptor)
        os.close(descriptor)


def resident_mb(pid):
    """Of a process and its children, where /proc tells."""
    with contextlib.suppress(OSError, TypeError):
        own = int(re.search(r"VmRSS:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())[1]) / 1000
        children = Path(f"/proc/{pid}/task/{pid}/children").read_text().split()
        # Until it starts its own program, a child shares its parent's memory.
        program = Path(f"/proc/{pid}/cmdline").read_bytes()
        started = [one for one in children if Path(f"/proc/{one}/cmdline").read_bytes() != program]
        return own + sum(map(resident_mb, started))
    return 0.0


def peak_mb(server, actions):
    def watch():
        while not done.wait(0.005):
            samples.append(resident_mb(server.process.pid))

    samples = [0.0]
    done = threading.Event()
    watcher = threading.Thread(target=watch)
    watcher.start()
    for action in actions:
        action()
    done.set()
    watcher.join()
    return max(*samples, resident_mb(server.process.pid))


def start_ms(command, root, **options):
    servers = []
    elapsed = median_ms(lambda: servers.append(Pipe(command, root, **options)), 9)
    for server in servers:
        server.close()
    return elapsed


def measure(command, root, question, runs):
    """Each figure for one server. Without a `question` it is a peer, which has fewer tools."""
    figures = {"start to tools/list": start_ms(command, root)}
    server = Pipe(command, root)
    idle = resident_mb(server.process.pid)
    scans = {
        "recent": lambda: server.call("recent"),
        "search, a word": lambda: server.call("search", pattern="ticket"),
        "search, a regex": lambda: server.call("search", pattern=r"ops-\d+ is (open|closed)"),
        r"search, \d{6}": lambda: server.call("search", pattern=r"\d{6}"),
    }
    if question:
        scans["recall"] = lambda: server.call("recall", query=question)
        scans["recall, an unknown word too"] = lambda: server.call(
            "recall", query=f"{question} decided"
        )
        scans["brief"] = lambda: server.text("postit_brief")
        figures["recall, first call"] = median_ms(scans["recall"], 1)
        figures["recall, second call"] = median_ms(scans["recall"], 1)
    peak = peak_mb(server, scans.values())
    figures.update((name, median_ms(action, runs)) for name, action in scans.items())
    if question:
        figures["create"] = create_ms(server, root, "t1")
    server.close()
    return {**figures, "memory, idle (MB)": idle, "memory, peak (MB)": peak}


def in_turns(root, commands):
    """Calls so short that they must take turns, or the machine's drift would decide."""
    servers = {name: Pipe(command, root) for name, command in commands.items()}
    put_notes(root, {f"t0/log-{name}": "x" * 2000 for name in servers})
    times = collections.defaultdict(list)
    for _ in range(15):
        times["floor", "append"].append(median_ms(lambda: durable_write(root / "t0"), 20))
        for name, server in servers.items():
            read = functools.partial(server.call, "read", dir="t0", name="n1")
            append = functools.partial(
                server.call, "append", dir="t0", name=f"log-{name}", content="x"
            )
            times[name, "read"].append(median_ms(read, 100))
            times[name, "append"].append(median_ms(append, 20))
    for server in servers.values():
        server.close()
    return {key: statistics.median(samples) for key, samples in times.items()}


def create_ms(server, root, dir):
    """Of 400 characters, in text form, which looks for a related note."""
    notes = sorted(root.glob("t2/n*.md"))
    bodies = (" ".join(sorted(file.read_text().split()[::4]))[:400] for file in notes)
    name = f"{dir}/new-{server.process.pid}"
    numbers = itertools.count()
    return median_ms(
        lambda: server.text("postit_create", name=f"{name}x{next(numbers)}", body=next(bodies)), 15
    )


def http_figures(root):
    """A read on a kept connection and on a new one, with and without the check of who calls."""

    def read(web, is_kept):
        if not is_kept:
            web.connection.close()
        web.call("read", dir="t0", name="n1")

    servers = {"open": Http(root, checks_owner=False)}
    if sys.platform == "linux":
        servers["checked"] = Http(root, checks_owner=True)
    times = collections.defaultdict(list)
    for _, (gate, web), is_kept in itertools.product(range(5), servers.items(), [True, False]):
        name = f"read, HTTP, {'kept' if is_kept else 'new'}, {gate}"
        times[name].append(median_ms(functools.partial(read, web, is_kept), 30))
    for web in servers.values():
        web.close()
    return {name: statistics.median(samples) for name, samples in times.items()}


def extras(root):
    """Figures of postit alone, each on a folder changed to suit."""
    figures = http_figures(root)
    figures["resources, all pages, cold"] = resources_ms(root)
    put_notes(root, {f"t0/more{number}": "" for number in range(5000)})
    server = Pipe(POSTIT, root)
    figures["create, in a topic of 5,000"] = create_ms(server, root, "t0")
    figures["read, in that topic"] = median_ms(
        lambda: server.call("read", dir="t0", name="n1"), 300
    )
    change = functools.partial(server.call, dir="t0", name="n2")
    for _ in range(1000):
        change("overwrite", content="x" * 2000)
    figures["append, with a long history"] = median_ms(lambda: change("append", content="x"), 200)
    figures["restore, with a long history"] = median_ms(lambda: change("restore"), 50)
    put_notes(root, {f"web/n{n}": f"[[web/n{(n + 1) % 1000}]] {'x' * 2000}" for n in range(1000)})
    figures["move of 1,000 linked notes"] = median_ms(
        lambda: server.text("topic_move", dir="web", new_dir="net"), 1
    )
    server.close()
    return figures


def resources_ms(root):
    def list_all():
        page = server.ask("resources/list", {})
        while "nextCursor" in page:
            page = server.ask("resources/list", {"cursor": page["nextCursor"]})

    server = Pipe(POSTIT, root)
    elapsed = median_ms(list_all, 1)
    server.close()
    return elapsed


def speed(count, release, peer):
    runs = 15 if count <= 10_000 else 5
    with tempfile.TemporaryDirectory() as scratch:
        root = Path(scratch)
        question = generate(root, count)
        if hasattr(os, "sync"):
            os.sync()
        commands = {"postit": POSTIT, "sweeping": NO_NOTICES}
        commands.update({"release": launched(release)} if release else {})
        commands.update({"peer": shlex.split(peer)} if peer else {})
        columns = {"floor": {}}
        scans = []
        for name, command in commands.items():
            columns[name] = measure(command, root, None if name == "peer" else question, runs)
            scans.append(median_ms(lambda: stat_all(root), runs))
        for (name, call), figure in in_turns(root, commands).items():
            columns[name][call] = figure
        floors = {
            "stat": statistics.median(scans),
            "python": median_ms(lambda: subprocess.run(BARE_PYTHON), 15),
            "write": columns.pop("floor")["append"],
        }
        ours = {**columns.pop("postit"), **extras(root)}
    others = columns.values()
    titles = "postit", "floor", "x floor", *columns
    print(f"\n{f'{count:,} notes, median ms':<32}" + "".join(f"{title:>9}" for title in titles))
    for name, figure in sorted(ours.items()):
        floor = floors.get(FLOORS.get(re.match(r"\w+", name)[0]))
        cells = [figure, floor, floor and figure / floor, *(other.get(name) for other in others)]
        print(f"{name:<32}" + "".join(f"{cell:9.2f}" if cell else " " * 9 for cell in cells))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("--notes")
    parser.add_argument("--release", type=os.path.abspath)
    parser.add_argument("--peer")
    modes = parser.add_subparsers(dest="mode")
    for mode in "recall", "prompts", "agents", "reversals":
        modes.add_parser(mode).add_argument("sets", type=os.path.abspath)
    for mode in "linear", "hooks", "upkeep":
        modes.add_parser(mode)
    arguments = parser.parse_args()
    os.chdir(tempfile.gettempdir())  # as postit would take the checkout for its project
    if arguments.mode == "linear":
        linear()
    elif arguments.mode == "hooks":
        for count in (arguments.notes or "200,10000,50000").split(","):
            hook_speed(int(count), arguments.release)
    elif arguments.mode == "upkeep":
        for count in (arguments.notes or "1000,10000").split(","):
            upkeep_speed(int(count), arguments.release)
    elif arguments.mode:
        getattr(quality, arguments.mode)(arguments.sets)
    else:
        for count in (arguments.notes or "1000,10000,100000").split(","):
            speed(int(count), arguments.release, arguments.peer)
