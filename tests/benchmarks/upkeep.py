"""What the owner's commands cost, on many notes and on one note with a long history."""

import shutil
import subprocess
import tempfile
import time
from pathlib import Path

import postit
from tests.benchmarks.notes import generate
from tests.benchmarks.pipe import POSTIT, Pipe, launched, median_ms

SECRET = "a-leaked-value"
RUNS = 3


def many_notes(root, count):
    """The notes are imported, and 50 are then changed. Returns the moment between."""
    vault = root.with_name("vault")
    vault.mkdir()
    generate(vault, count)
    subprocess.run([*POSTIT, "--root", root, "import", vault], capture_output=True, check=True)
    time.sleep(3)  # as logs are chosen by their mtime, with some slack
    since = str(time.time())
    memory = postit.Postit(root)
    for number in range(50):
        memory.call("postit.append", name=f"t0/n{number}", content=f"A new fact: {SECRET}.")
    return since


def many_appends(root, count):
    """The first line holds the secret, and so does every version. Returns a moment after that."""
    memory = postit.Postit(root)
    memory.call("postit.create", name="t0/n0", body=f"{SECRET}\n", parents=True)
    since = str(time.time())
    for number in range(count):
        memory.call(
            "postit.append", name="t0/n0", content=f"Line {number} of a long log of work.\n"
        )
    return since


def jobs(scratch, since):
    """Each command's words. Those that change the notes come last."""
    archive = scratch / "export.zip"
    return {
        "review": ["review", since],
        "doctor": ["doctor"],
        "history --diff": ["history", "t0/n0", "--diff", "--limit", "200"],
        "history --since --diff": ["history", "--since", since, "--diff"],
        "rollback, dry, of all": ["rollback", "1d", "--dry-run"],
        "export": ["export", archive, "--yes"],
        "import of that": ["import", archive, "--root", scratch / "imported"],
        "import of a folder": ["import", scratch / "stored", "--root", scratch / "imported"],
        "rollback": ["rollback", since],
        "purge --text": ["purge", "--text", "--yes"],
        "prune": ["prune", "--keep", "1", "--yes"],
    }


def command_ms(command, words, scratch):
    """One run. A command that changes the notes gets a copy of them."""
    root = scratch / "stored"
    shutil.rmtree(scratch / "imported", ignore_errors=True)
    if words[0] in ("rollback", "purge", "prune") and "--dry-run" not in words:
        shutil.rmtree(scratch / "copy", ignore_errors=True)
        root = shutil.copytree(root, scratch / "copy")
    line = [*command, "--root", root, *words]
    return median_ms(
        lambda: subprocess.run(line, input=SECRET.encode(), capture_output=True, check=True), 1
    )


def tidy_ms(command, root):
    server = Pipe(command, root)
    elapsed = median_ms(lambda: server.ask("prompts/get", {"name": "tidy"}), 1)
    server.close()
    return elapsed


def upkeep_speed(count, release):
    """The best of a few runs, taken in turns."""
    commands = {"postit": POSTIT, **({"release": launched(release)} if release else {})}
    for make, unit in (many_notes, "notes"), (many_appends, "appends"):
        with tempfile.TemporaryDirectory() as folder:
            scratch = Path(folder)
            since = make(scratch / "stored", count)
            print(f"\n{f'{count:,} {unit}, ms':<24}" + "".join(f"{name:>10}" for name in commands))
            for label, words in {**jobs(scratch, since), "the prompt tidy": None}.items():
                runs = [
                    [
                        command_ms(one, words, scratch)
                        if words
                        else tidy_ms(one, scratch / "stored")
                        for one in commands.values()
                    ]
                    for _ in range(RUNS)
                ]
                best = "".join(f"{min(times):10.0f}" for times in zip(*runs))
                print(f"{label:<24}{best}", flush=True)
