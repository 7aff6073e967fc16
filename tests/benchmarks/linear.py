"""Every parser on hostile input of two sizes. Linear time gives a ratio near 4."""

import contextlib
import json
import subprocess
import tempfile
from pathlib import Path

from tests.benchmarks.pipe import POSTIT, Pipe, hook, median_ms

UNITS = [
    "#", "`", "[[", " ", "# ", "#a ", "# a\n", "` ``", "```\n", "[[a]]", "](", "aB", "\r\n", "- ",
    "1.", "東", "> ", "- a\n  ", "a\n=\n", "\t", "%%", "%%\n", "<!--", "<a ", "<a b='", "[a]: b\n",
    "[a](b ", "[", "a:: b\n", "\"a, ", "# 1 may\n", "sk-", "://a:", "-----BEGIN PRIVATE KEY",
    "token=", "1\n--\n", "[[a?/", "10.1.", "## Status\nDeprecated Decision\n", "<channel x>", "</b",
    "- [a](b.md)\n", "`mem:a` ", "<<<<<<<\n=======\n>>>>>>>\n", "replaced by [[",
    "key", "key a1", "password: ", "pwd=a1b2c3d4 ", "token for a ", "eyJ", "</content> ",
    "never ", "use a ", "| a |\n|-|\n", "Status: a\n", "mem:", "- a <!-- %% `\n",
    "-----BEGIN PRIVATE KEY-----\n", "-----BEGIN PRIVATE KEY-----" + "1 " * 50, "key\n", "a: [\n",
    "a|", "a|b\n", "status date ", "[x] ",
]  # fmt: skip


def linear():
    print(f"{'repeated':<26}{'256 KiB, ms':>13}{'1 MiB, ms':>13}{'ratio':>7}")
    for unit in UNITS:
        times = []
        for size in 1 << 18, 1 << 20:
            with tempfile.TemporaryDirectory() as scratch:
                filler = unit * ((size - 99) // len(unit.encode()))
                times.append(parse_all_ms(Path(scratch), filler))
        print(f"{unit!a:<26}{times[0]:13.0f}{times[1]:13.0f}{times[1] / times[0]:7.1f}", flush=True)


def parse_all_ms(root, filler):
    def calls():
        server.call("ls", name="body")
        server.call("recall", query="word a")
        server.call("recent", tag="tag")
        server.call("search", pattern="word")
        server.call("read_section", name="body", heading="missing")
        server.call("overwrite", name="front", content=filler)
        server.call("history", diff=True)
        server.text("postit_recall", query="word a")
        server.text("postit_history", diff=True)
        server.text("postit_create", name="new", body=filler)
        with contextlib.suppress(RuntimeError):
            server.call("edit", name="body", old="missing", new="")
        hook(root, {"hook_event_name": "UserPromptSubmit", "prompt": filler})
        hook(root, {"hook_event_name": "SessionStart"})
        subprocess.run([*POSTIT, "--root", root, "import", root / "in.jsonl"], capture_output=True)

    (root / "body.md").write_bytes(f"word\n{filler}x".encode())
    (root / "TOPIC.md").write_bytes(filler.encode())
    properties = "".join(
        f"{key}: {filler[: len(filler) // 3]}\n" for key in ("tags", "alias", "title")
    )
    (root / "front.md").write_bytes(f"---\nstatus: superseded\n{properties}---\n".encode())
    entity = {"type": "entity", "name": filler[:999], "observations": [filler]}
    (root / "in.jsonl").write_bytes(f"{json.dumps(entity)}\n{filler}".encode())
    server = Pipe(POSTIT, root)
    elapsed = median_ms(calls, 1)
    server.close()
    return elapsed
