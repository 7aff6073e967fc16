"""Plays a coding agent: it sends events to `postit hook`."""

import json

from tests.support.files import repository
from tests.support.in_process import run
from tests.support.replies import context_from

START = {"hook_event_name": "SessionStart", "source": "startup"}
SUBAGENT = {"hook_event_name": "SubagentStart", "agent_id": "a1", "agent_type": "default"}
QUESTION = "Which port does staging listen on?"
DEPLOY = "projects/shop/deploy"
RULE = "- Indent with tabs."
FILLER = {f"filler{number}.md": f"Remark {number} about gardens." for number in range(20)}
NOTES = {
    "TOPIC.md": f"{RULE}\n",
    f"{DEPLOY}.md": "# Deploy\nStaging listens on port 6543.\n",
    "projects/shop/linker.md": "The linker error `undefined symbol zlibVersion` means: pass -lz.\n",
    **{f"filler{number}.md": f"Remark {number} about gardens." for number in range(8)},
}
LINKER_ERROR = "linker error: undefined symbol zlibVersion"
MONEY_WORDS = ["invoices", "rounding", "currency", "ledgers", "taxes", "coupons", "tariffs", "fees"]
VAGUE_PROMPT = f"rework {', '.join(MONEY_WORDS)}"
SCATTERED = "".join(  # a note that has all of that prompt's words, but never two together
    f"See {word}.\n" + "Gardens need water.\n" * 6 for word in MONEY_WORDS
)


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


def run_hook(event, *flags, run=run, **options):
    """Send one event. With `run=run_process`, it goes through a real pipe."""
    return run("hook", *flags, stdin=json.dumps(event).encode(), **options)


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
        assert done.err == "", done.err  # a hook always exits 0, so only this tells of a fault
        return done

    def hears(self, event, *flags, **options):
        return context_from(self.send(event, *flags, **options)) or ""

    def starts(self, *flags, source="startup"):
        return self.hears({**START, "source": source}, *flags)

    def asks(self, text, *flags):
        return self.hears(prompt(text), *flags)
