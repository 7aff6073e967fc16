"""Reads what a hook, the brief or a tool has said."""

import json
import re


def context_from(done):
    """What a hook adds to the conversation; None for nothing."""
    assert done.returncode == 0, done.stderr
    if not done.stdout:
        return None
    reply = json.loads(done.stdout)
    return reply.get("additional_context") or reply["hookSpecificOutput"]["additionalContext"]


def indexed(text):
    """The paths that an index names, in order: a topic's line and a name indented under it."""
    paths = []
    topic = None
    for line in text.split("\n"):
        name = re.sub(r" \(.*", "", line.partition(": ")[0])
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


def version_in(text):
    """The version that a reply gives, or None."""
    found = re.search(r"version ([0-9a-f]{12})", text)
    return found and found[1]
