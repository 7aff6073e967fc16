"""How well recall, the prompt hook and a new note's receipt do on labelled sets.

Each set is a JSON file: {"notes": {path: text}, "questions": [{"dir", "query", "relevant":
[path], "evidence": [line]}]}, where evidence is optional. Recall's weights are chosen on the even
questions, so the odd ones are held out. For the hooks, each `dir` is a project, and a question
with nothing relevant should bring little.
"""

import json
import random
import tempfile
from pathlib import Path
from statistics import mean

from tests.benchmarks.pipe import POSTIT, Pipe, hook
from tests.support.files import data_set, put_notes, repository
from tests.support.replies import indexed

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
            put_notes(scratch, data["notes"])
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


def prompt_hook(root, prompt, *flags, cwd=None):
    event = {"hook_event_name": "UserPromptSubmit", "prompt": prompt, "cwd": cwd}
    return hook(root, event, *flags)


def names_any(text, paths):
    return any(line.startswith(f"{path} (") for line in text.split("\n") for path in paths)


def hook_figures(data, scratch, in_checkouts=False):
    """On a set of coding agents' notes, in the root or else in each repository's own folder."""
    root = Path(scratch, "root")
    root.mkdir()
    places = {}
    for path, text in data["notes"].items():
        project, _, name = path.partition("/")
        repository(Path(scratch, project))
        if in_checkouts:
            put_notes(Path(scratch, project, "docs/solutions"), {name: text})
        else:
            put_notes(root / "projects", {path: text})
        places[path] = f"repo:docs/solutions/{name}" if in_checkouts else f"projects/{path}"
    flags = ["--repo-notes", "auto"] if in_checkouts else ["--project", "auto"]
    folders = {one["dir"]: str(Path(scratch, one["dir"])) for one in data["questions"]}
    listed = set()
    for project, folder in folders.items():
        text = hook(root, {"hook_event_name": "SessionStart", "cwd": folder}, *flags)
        listed.update((project, place) for place in indexed(text))
    notes = [path for path in places if not path.endswith("/MEMORY")]  # tables of contents
    answerable = []
    silent = []
    for one in data["questions"]:
        text = prompt_hook(root, one["query"], *flags, cwd=folders[one["dir"]])
        if one["relevant"]:
            right = [places[path] for path in one["relevant"]]
            answerable.append((names_any(text, right), len(text)))
        else:
            silent.append(len(text))
    return {
        "notes named at the start": mean((p.partition("/")[0], places[p]) in listed for p in notes),
        "prompts with a right note named": mean(is_right for is_right, _ in answerable),
        "characters, answerable prompt": mean(size for _, size in answerable),
        "characters, silent prompt": mean(silent),
    }


def agents(file):
    """Every start and every prompt runs a real hook."""
    data = json.loads(Path(file).read_bytes())
    columns = []
    for in_checkouts in False, True:
        with tempfile.TemporaryDirectory() as scratch:
            columns.append(hook_figures(data, scratch, in_checkouts))
    print(f"{'':<34}{'in the root':>12}{'in checkouts':>14}")
    for label in columns[0]:
        print(f"{label:<34}{columns[0][label]:12.3f}{columns[1][label]:14.3f}")


def prompts(folder):
    """Each of LoCoMo's conversations is a project. Every prompt starts a real hook."""

    def shown(prompt, project):
        return prompt_hook(scratch, prompt, "--project", project)

    def is_answered(question, prompt):
        paths = [f"projects/{path}" for path in question["relevant"]]
        return names_any(shown(prompt, question["dir"]), paths)

    rng = random.Random(1)
    sets = load(folder)
    questions = sets["locomo"]["questions"]
    foreign = [one["query"] for name in ("docs", "cranfield") for one in sets[name]["questions"]]
    with tempfile.TemporaryDirectory() as scratch:
        put_notes(Path(scratch, "projects"), sets["locomo"]["notes"])
        for name in "docs", "cranfield":
            put_notes(Path(scratch, "projects", name), sets[name]["notes"])
        amid = "Thanks, the build passes now. {}\n{}\nKeep the answer short."
        answered = {
            "a right note": (is_answered(one, one["query"]) for one in questions),
            "a right note, amid other sentences": (
                is_answered(one, amid.format(rng.choice(foreign), one["query"]))
                for one in questions
            ),
        }
        for label, outcomes in answered.items():
            print(f"{label:<36}{mean(outcomes):7.3f}", flush=True)
        unwanted = {
            "small talk": (shown(text, f"c{n}") for text in SMALL_TALK for n in range(5)),
            "other sets' questions": (shown(text, f"c{rng.randrange(5)}") for text in foreign),
            "LoCoMo's, in other sets": (
                shown(one["query"], rng.choice(["docs", "cranfield"])) for one in questions
            ),
        }
        for label, outcomes in unwanted.items():
            texts = list(outcomes)
            quoted = mean("\n  " in text for text in texts)
            print(
                f"{label:<36}{mean(map(bool, texts)):7.3f} named, {quoted:.3f} quoted", flush=True
            )


def reversal_figures(notes, scratch):
    """How many of data/reversals.json's new facts get a receipt that names a related note."""
    facts = data_set("reversals.json")
    put_notes(scratch, notes)
    put_notes(scratch, {pair["old"]["name"]: pair["old"]["body"] for pair in facts["pairs"]})
    server = Pipe(POSTIT, scratch)

    def remarks(fact):
        receipt = server.text("postit_create", **fact)
        Path(scratch, f"{fact['name']}.md").unlink()
        return receipt.partition("\n")[2]

    noticed = sum(pair["old"]["name"] in remarks(pair["new"]) for pair in facts["pairs"])
    false_alarms = sum(bool(remarks(fact)) for fact in facts["unrelated"])
    server.close()
    return noticed, false_alarms


def reversals(file):
    """Among all of a set's notes, and among each repository's alone."""
    notes = json.loads(Path(file).read_bytes())["notes"]
    for start in ["", *sorted({path.partition("/")[0] for path in notes})]:
        chosen = {path: text for path, text in notes.items() if path.startswith(start)}
        with tempfile.TemporaryDirectory() as scratch:
            noticed, false_alarms = reversal_figures(chosen, scratch)
        print(
            f"{start or 'all':<14} old fact named: {noticed} of 30; unrelated: {false_alarms} of 30"
        )
