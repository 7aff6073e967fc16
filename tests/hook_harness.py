"""Plays a coding agent: it sends events to `postit hook`, and reads the replies."""

import json
import os
import re
import time

from harness import START, context_from, put, repository, run

QUESTION = "Which port does staging listen on?"
FILLER = {f"filler{number}.md": f"Remark {number} about gardens." for number in range(20)}
DEPLOY = "projects/shop/deploy"
RULE = "- Indent with tabs."
NOTES = {
    "TOPIC.md": f"{RULE}\n",
    f"{DEPLOY}.md": "# Deploy\nStaging listens on port 6543.\n",
    "projects/shop/linker.md": "The linker error `undefined symbol zlibVersion` means: pass -lz.\n",
    **{f"filler{number}.md": f"Remark {number} about gardens." for number in range(8)},
}
LINKER_ERROR = "linker error: undefined symbol zlibVersion"
SUBAGENT = {"hook_event_name": "SubagentStart", "agent_id": "a1", "agent_type": "default"}
MONEY_WORDS = ["invoices", "rounding", "currency", "ledgers", "taxes", "coupons", "tariffs", "fees"]
VAGUE_PROMPT = f"rework {', '.join(MONEY_WORDS)}"
SCATTERED = "".join(  # a note that has all of that prompt's words, but never two together
    f"See {word}.\n" + "Gardens need water.\n" * 6 for word in MONEY_WORDS
)
DAY = 24 * 3600


def prompt(text, **fields):
    return {"hook_event_name": "UserPromptSubmit", "prompt": text, **fields}


def failure(output, **fields):
    """In Claude Code's shape."""
    return {
        "hook_event_name": "PostToolUseFailure",
        "tool_name": "Bash",
        "tool_input": {"command": "make"},
        "error": f"Exit code 2\n{output}",
        **fields,
    }


class Agent:
    """One session in the repository `shop`. With no `session_id`, its hooks keep no ledger."""

    def __init__(self, root, session_id=None, client="claude-code"):
        self.root = root
        self.folder = repository(root.parent / "shop")
        self.session_id = session_id
        self.client = client

    def send(self, event, *flags, **options):
        fields = {"session_id": self.session_id, "cwd": str(self.folder), **event}
        words = ["--root", self.root, "--project", "auto", "--client", self.client, *flags]
        done = run_hook(fields, *words, **options)
        assert done.err == ""  # a hook exits 0 whatever happens, so only this tells of a fault
        return done

    def hears(self, event, *flags, **options):
        return context_from(self.send(event, *flags, **options)) or ""

    def starts(self, *flags, source="startup"):
        return self.hears({**START, "source": source}, *flags)

    def asks(self, text, *flags):
        return self.hears(prompt(text), *flags)


def put_old(root, files, days):
    put(root, files)
    then = time.time() - days * DAY
    for name in files:
        os.utime(root / name, (then, then))


def indexed(text):
    """The paths that an index names, in order: a topic's line and a name indented under it."""
    paths = []
    topic = None
    for line in text.split("\n"):
        name = line.partition(": ")[0]
        if line.startswith("  ") and topic:
            paths.append(topic + name.strip())
        else:
            topic = name if name.endswith("/") else None
    return paths


def pointed_to(text):
    """The paths that a reply to a prompt or a failure names."""
    return re.findall(r"(?m)^(\S+) \(", text)


def quotation(text):
    return "\n".join(line for line in text.split("\n") if line.startswith("  "))


def rule_arguments(text):
    """Those of the first call of `postit_append` that a text spells out."""
    call = re.search(r"postit_append (\{.*?\})", text)
    return call and json.loads(call[1])


def run_hook(event, *flags, run=run, **options):
    """Send one event. With `run=run_process`, it goes through a real pipe."""
    return run("hook", *flags, stdin=json.dumps(event).encode(), **options)
