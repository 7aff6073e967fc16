"""What the owner's commands cost on a store that has history."""

import subprocess
import tempfile
import time
from pathlib import Path

from tests.benchmarks.notes import generate
from tests.benchmarks.pipe import POSTIT, Pipe, launched, median_ms


def upkeep_speed(count, release):
    """The notes are imported, and 50 are then changed. An earlier release may lack a command."""

    def run(command, *words):
        return subprocess.run([*command, "--root", root, *words], cwd=scratch, capture_output=True)

    commands = {"postit": POSTIT, **({"release": launched(release)} if release else {})}
    with tempfile.TemporaryDirectory() as scratch:
        root, vault = Path(scratch, "notes"), Path(scratch, "vault")
        vault.mkdir()
        generate(vault, count)
        start = str(time.time())
        run(POSTIT, "import", vault)
        time.sleep(3)  # as logs are chosen by their mtime, with some slack
        since = str(time.time())
        server = Pipe(POSTIT, root)
        for number in range(50):
            server.call("append", name=f"t0/n{number}", content="A new fact.")
        server.close()
        print(f"\n{f'{count:,} notes, ms':<24}" + "".join(f"{name:>10}" for name in commands))
        for words in ["doctor"], ["review", since], ["rollback", start, "--dry-run"]:
            row = f"{words[0]:<24}"
            for command in commands.values():
                started = time.perf_counter()
                has_run = run(command, *words).returncode == 0
                row += f"{(time.perf_counter() - started) * 1000:10.0f}" if has_run else ""
            print(row)
        print(f"{'tidy':<24}" + "".join(f"{tidy_ms(one, root):10.0f}" for one in commands.values()))


def tidy_ms(command, root):
    server = Pipe(command, root)
    elapsed = median_ms(lambda: server.ask("prompts/get", {"name": "tidy"}), 1)
    server.close()
    return elapsed
