"""How well recall, the prompt hook and the repeat warning do on labelled sets.

Each set is a JSON file: {"notes": {path: text}, "questions": [{"dir", "query", "relevant":
[path], "evidence": [line]}]}, where evidence is optional. Weights are chosen on the even
questions, so the odd ones are held out.
"""

import json
import random
import tempfile
from pathlib import Path
from statistics import mean

from bench_pipe import POSTIT, Pipe, hook, write_notes

SMALL_TALK = [
    "ok, go on",
    "thanks, that works",
    "run the tests again",
    "yes please",
    "commit and push",
    "looks good to me",
    "no, undo that",
    "why did the build fail?",
    "try again",
    "sounds great, do it",
    "can you explain this function?",
    "add a unit test for it",
    "what's next?",
    "that is not what I meant",
    "refactor the parser",
    "show me the diff",
    "hmm, still broken",
    "good morning",
    "keep going",
    "rename the variable and update the docs",
]


def load(folder):
    return {
        file.stem: json.loads(file.read_bytes()) for file in sorted(Path(folder).glob("*.json"))
    }


def is_shown(line, text):
    most = len(line) * 9 // 10
    return line[:most] in text or line[-most:] in text


def recall(folder):
    print(f"{'':<30}{'all':>7}{'held out':>10}")
    for name, data in load(folder).items():
        figures = {}
        longest = 0
        with tempfile.TemporaryDirectory() as scratch:
            write_notes(scratch, data["notes"])
            server = Pipe(POSTIT, scratch)
            for number, question in enumerate(data["questions"]):
                asked = {"query": question["query"], "dir": question["dir"]}
                found = {item["path"] for item in server.call("recall", **asked)}
                text = server.text("postit_recall", **asked)
                longest = max(longest, len(text.encode()))
                language = f" {question['dir']}" if name == "xquad" else ""
                shares = {
                    f"{language} recall@5": [path in found for path in set(question["relevant"])]
                }
                shares[" evidence shown"] = [
                    is_shown(line, text) for line in question.get("evidence", [])
                ]
                for measure, hits in shares.items():
                    if hits:
                        figures.setdefault(name + measure, []).append((number % 2, mean(hits)))
            server.close()
        for label, scores in figures.items():
            held_out = mean(score for is_odd, score in scores if is_odd)
            print(f"{label:<30}{mean(score for _, score in scores):7.3f}{held_out:10.3f}")
        print(f"{name + ' longest reply, bytes':<30}{longest:7}")


def prompts(folder):
    """Each of LoCoMo's conversations is a project. Every prompt starts a real hook."""

    def shown(prompt, project):
        event = {"hook_event_name": "UserPromptSubmit", "prompt": prompt}
        return hook(scratch, event, "--project", project)

    def is_answered(question, prompt):
        text = shown(prompt, question["dir"])
        return any(f"projects/{path} (" in text for path in question["relevant"])

    rng = random.Random(1)
    sets = load(folder)
    questions = sets["locomo"]["questions"]
    foreign = [one["query"] for name in ("docs", "cranfield") for one in sets[name]["questions"]]
    with tempfile.TemporaryDirectory() as scratch:
        write_notes(Path(scratch, "projects"), sets["locomo"]["notes"])
        for name in "docs", "cranfield":
            write_notes(Path(scratch, "projects", name), sets[name]["notes"])
        amid = "Thanks, the build passes now. {}\n{}\nKeep the answer short."
        figures = {
            "a right note": (is_answered(one, one["query"]) for one in questions),
            "a right note, amid other sentences": (
                is_answered(one, amid.format(rng.choice(foreign), one["query"]))
                for one in questions
            ),
            "output for small talk": (
                shown(text, f"c{n}") for text in SMALL_TALK for n in range(5)
            ),
            "output for other sets' questions": (
                shown(text, f"c{rng.randrange(5)}") for text in foreign
            ),
            "output for LoCoMo's, in other sets": (
                shown(one["query"], rng.choice(["docs", "cranfield"])) for one in questions
            ),
        }
        for label, outcomes in figures.items():
            print(f"{label:<40}{mean(map(bool, outcomes)):7.3f}", flush=True)


def repeats(folder):
    """A set's distinct notes, added one by one. The warning should keep silent."""
    for name, data in load(folder).items():
        paths = {text: path for path, text in data["notes"].items()}
        with tempfile.TemporaryDirectory() as scratch:
            server = Pipe(POSTIT, scratch)
            receipts = [
                server.text("postit_create", name=path, body=text, parents=True)
                for text, path in paths.items()
            ]
            server.close()
        warned = sum("mostly repeats" in receipt for receipt in receipts)
        print(f"{name:<12} silent for {1 - warned / len(paths):.3f} of {len(paths):,}")
