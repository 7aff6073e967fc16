"""Real coding agents against a mock model on loopback, set up by `install --full` alone.

The clients must be on PATH. Each check runs in a scratch home, with a dummy key.
"""

import argparse
import shutil
import sys
import tempfile
import time
import traceback
from concurrent.futures import ThreadPoolExecutor, as_completed
from pathlib import Path

import agent_pauses  # noqa: F401, as importing it adds its checks
from agent_checks import CHECKS
from agent_clients import CLIENTS
from agent_machine import Machine
from mock_model import MockModel


def parse_arguments():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("script", type=Path, metavar="POSTIT.py")
    parser.add_argument("clients", nargs="*", metavar="CLIENT", help=", ".join(CLIENTS))
    parser.add_argument("-k", default="", metavar="TEXT", help="only checks with this in the name")
    parser.add_argument("--jobs", type=int, default=3, help="how many checks run at once")
    parser.add_argument("--keep", action="store_true", help="keep the files of a failed check")
    arguments = parser.parse_intermixed_args()
    for name in arguments.clients:
        if name not in CLIENTS:
            parser.error(f"unknown client {name}; choose from {', '.join(CLIENTS)}")
    return arguments


def run_check(check, client_name, arguments):
    """Whether the check passed, and its report."""
    started = time.monotonic()
    folder = Path(tempfile.mkdtemp(prefix="postit-agent-")).resolve()
    problem = ""
    with MockModel() as model:
        try:
            check(Machine(client_name, arguments.script.resolve(), folder, model))
        except Exception:
            problem = traceback.format_exc()
    if problem and arguments.keep:
        requests = [*model.requests, *model.subagent_requests]
        (folder / "requests.jsonl").write_text("".join(f"{each.text}\n" for each in requests))
        problem += f"Its files and last requests are in {folder}\n"
    else:
        shutil.rmtree(folder, ignore_errors=True)  # a client's child may still be writing
    seconds = time.monotonic() - started
    verdict = "FAILED" if problem else "ok"
    report = f"{verdict:6} {client_name:11} {check.__name__} ({seconds:.0f} s)\n{problem}"
    return not problem, report


def main():
    arguments = parse_arguments()
    chosen = [
        (check, name)
        for name in arguments.clients or CLIENTS
        for check, names in CHECKS.items()
        if name in names and arguments.k in check.__name__
    ]
    if not chosen:
        sys.exit("No check matches.")
    passes = 0
    with ThreadPoolExecutor(arguments.jobs) as pool:
        runs = [pool.submit(run_check, check, name, arguments) for check, name in chosen]
        for run in as_completed(runs):
            passed, report = run.result()
            passes += passed
            print(report, end="", flush=True)
    print(f"{passes} of {len(chosen)} checks passed")
    sys.exit(passes < len(chosen))


if __name__ == "__main__":
    main()
