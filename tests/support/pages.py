"""Pages of rules, and what the user is told of them."""

import json

SHARED = "TOPIC.md"
OWN = "projects/shop/TOPIC.md"
IN_SHOP = ("--project", "shop")


def numbered_rules(count, width=70):
    return [f"- Rule {number:03} ".ljust(width, "x") for number in range(count)]


def page(*lines):
    return "".join(f"{line}\n" for line in lines)


def crowd(count=200):
    """Notes and messages that would fill any start text."""
    fact = "Read this before you change the way that invoices are rounded or sent."
    notes = {f"projects/shop/a-note-on-subject-{number}.md": fact for number in range(count)}
    return {**notes, **{f"inbox/message-{number}.md": "To do. " * 100 for number in range(12)}}


def told_user(done):
    """The message that a hook has for the user; "" if it has none."""
    return json.loads(done.out or "{}").get("systemMessage", "")


def instructions_of(server):
    return server.rpc("initialize")["result"]["instructions"]
