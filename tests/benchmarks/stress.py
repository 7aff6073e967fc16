"""Mixed operations from many servers that are killed at random; then an audit.

    python -m tests.benchmarks.stress [PROCESSES [OPERATIONS_EACH]]

Every write carries a token of its own. The audit finds each token appended to a journal
exactly once, and the version of each other acknowledged write in history. The doctor then
rebuilds every version and checks it against its hash.

Then other programs write to a note beside a busy server, in each of the ways that editors
and shells do. Each of their texts must be in the note or in its history.
"""

import itertools
import json
import random
import re
import subprocess
import sys
import tempfile
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from tests.support.calls import tool_call
from tests.support.files import logs, put
from tests.support.processes import StdioServer, command_line, run_process

NAMES = [f"n{number}" for number in range(12)]
JOURNALS = [f"journal{number}" for number in range(4)]  # only ever appended to
EXPECTED = {None, "not_found", "already_exists", "no_op", "no_match"}

OUTSIDE_WRITERS = {  # shell commands that save the line $text in n.md
    "appending": "echo $text >> n.md",
    "rewriting in place": "{ cat n.md; echo $text; } > .copy; cat .copy > n.md",
    "saving by rename": "{ cat n.md; echo $text; } > .copy; mv .copy n.md",
}


def start(root):
    server = StdioServer(command_line("--root", root, "--log", "off"))
    server.rpc("ping")
    return server


def operation(rng, token):
    name = rng.choice(NAMES)
    return rng.choice([
        *[("append", {"name": rng.choice(JOURNALS), "content": token})] * 3,
        ("append", {"name": name, "content": token}),
        ("create", {"name": name, "body": token}),
        ("overwrite", {"name": name, "content": token}),
        ("edit", {"name": name, "old": "\n", "new": f" {token} ", "all": True}),
        ("rename", {"name": name, "new_name": rng.choice(NAMES)}),
        (rng.choice(["delete", "restore", "read"]), {"name": name}),
        rng.choice([("search", {"pattern": "w1-1."}), ("recall", {"query": "w1"})]),
    ])  # fmt: skip


def work(root, seed, operations):
    rng = random.Random(seed)
    server = start(root)
    acknowledged = []
    faults = []
    kills = 0
    for number in range(operations):
        token = f"w{seed}-{number}"
        tool, arguments = operation(rng, token)
        server.send(tool_call(f"postit.{tool}", **arguments))
        if doomed := rng.random() < 0.03:
            time.sleep(rng.random() * 0.004)
            server.kill()
        try:
            value = server.receive()["result"]["structuredContent"]["result"]
        except EOFError:
            faults += [] if doomed else ["a server died"]
        else:
            code = value.get("code") if isinstance(value, dict) else None
            if code not in EXPECTED:
                faults.append(value)
            if not code and arguments.keys() & {"content", "body", "new"}:
                acknowledged.append((arguments["name"], token, value["version"]))
        if doomed:
            server = start(root)
            kills = kills + 1
    server.finish()
    return acknowledged, faults, kills


def audit(root, acknowledged):
    server = start(root)
    journals = {name: Counter((root / f"{name}.md").read_text().split()) for name in JOURNALS}
    kept = set()
    for name in NAMES:
        items = server.result("postit.history", name=name, limit=10**6)["structuredContent"]
        if isinstance(items["result"], list):
            kept.update(item["version"] for item in items["result"])
    lost = [
        token
        for name, token, version in acknowledged
        if not (journals[name][token] == 1 if name in journals else version in kept)
    ]
    server.finish()
    return lost


def run(root, processes, operations):
    put(root, {f"{name}.md": "" for name in JOURNALS})
    with ThreadPoolExecutor(processes) as pool:
        done, faults, kills = zip(
            *pool.map(lambda seed: work(root, seed, operations), range(processes))
        )
    acknowledged = list(itertools.chain(*done))
    findings = json.loads(run_process("--root", root, "doctor", "--json").out)["findings"]
    return {
        "acknowledged": len(acknowledged),
        "kills": sum(kills),
        "lost": audit(root, acknowledged),
        "faults": [*itertools.chain(*faults), *findings],
    }


def race(root, style, texts):
    put(root, {"n.md": ""})
    server = start(root)
    loop = f"for n in $(seq {texts}); do text=hand-$n; {OUTSIDE_WRITERS[style]}; sleep 0.002; done"
    outcomes = Counter()
    with subprocess.Popen(["sh", "-c", loop], cwd=root) as shell:
        while shell.poll() is None:
            reply = server.result("postit.append", name="n", content="agent\n")
            outcomes["refused" if reply["isError"] else "acknowledged"] += 1
            outcomes["rescued"] += "_meta" in reply
    server.finish()
    in_note = set(re.findall(r"hand-\d+", (root / "n.md").read_text()))
    kept = {text for log in logs(root) for text in re.findall(r"hand-\d+", log.read_text())}
    lost = {f"hand-{number + 1}" for number in range(texts)} - in_note - kept
    counts = {"texts": texts, "in the note": len(in_note), "only in history": len(kept - in_note)}
    return {**counts, "lost": sorted(lost), "server": dict(outcomes)}


if __name__ == "__main__":
    processes, operations = [*map(int, sys.argv[1:]), *[16, 1000][len(sys.argv) - 1 :]]
    with tempfile.TemporaryDirectory() as scratch:
        report = run(Path(scratch), processes, operations)
    print(report)
    failed = report["lost"] or report["faults"]
    for style in OUTSIDE_WRITERS:
        with tempfile.TemporaryDirectory() as scratch:
            report = race(Path(scratch), style, 600)
        print(style, report)
        failed = failed or report["lost"]
    sys.exit(bool(failed))
