"""Sessions work on the same notes at random. Each line that they write is unique, so that the
test knows who has been shown it."""

import itertools
import json
import random
import re
from collections import Counter

import pytest

from tests.support.files import files_of
from tests.support.replies import version_in

FLAGS = "--max-chars", 500, "--log", "off"  # so that most notes have several pages
HEADINGS = ["A", "B", "C"]
LINE = r"<\d+>\.*;"
WEIGHTS = {
    "read_whole": 3, "read_page": 2, "read_section": 2, "append": 5,
    "overwrite": 2, "write_section": 3, "delete": 1, "restore": 2,
}  # fmt: skip


class Model:
    """One session. Over HTTP it sends the versions that it is given, as it must."""

    def __init__(self, server, is_http, root, rng, numbers):
        self.server = server
        self.is_http = is_http
        self.root = root
        self.rng = rng
        self.numbers = numbers
        self.known = set()  # the lines that it has been shown, or has written
        self.versions = {}  # by name and heading, which is None for a whole note
        self.read_notes = set()  # that it has read whole, and not restored since
        self.outcomes = Counter()

    def lines_in(self, name):
        return set(re.findall(LINE, files_of(self.root).get(f"{name}.md", b"").decode()))

    def new_lines(self):
        count = self.rng.choice([1, 1, 3, 9])
        return "".join(f"<{next(self.numbers)}>{'.' * 40};\n" for _ in range(count))

    def new_note(self):
        return "".join(f"## {heading}\n{self.new_lines()}" for heading in HEADINGS)

    def call(self, tool, name, **arguments):
        """Make a call, check what it took from the note, and return its reply."""
        files = files_of(self.root)
        lines = self.lines_in(name)
        result = self.server.result(f"postit_{tool}", name=name, **arguments)
        reply = result["content"][0]["text"]
        outcome = reply.partition(":")[0] if result["isError"] else "done"
        assert outcome in ("done", "conflict", "no_op"), reply
        assert outcome == "done" or files_of(self.root) == files
        self.outcomes[tool, outcome] += 1
        is_watching = name in self.read_notes and not self.is_http
        if tool not in ("delete", "restore") or is_watching:
            assert lines - self.lines_in(name) <= self.known, (tool, name, arguments)
        self.known.update(re.findall(LINE, f"{reply} {arguments}"))
        return reply

    def create(self, name):
        self.call("create", name, body=self.new_note())

    def read_page(self, name):
        self.versions[name, None] = version_in(self.call("read", name))

    def _read_on(self, name, reply):
        """The version that the last page gives."""
        while call := re.search(r"postit_read (\{.*?\})", reply):
            reply = self.call("read", name, offset=json.loads(call[1]).get("offset", 0))
        return version_in(reply)

    def read_whole(self, name):
        self.versions[name, None] = self._read_on(name, self.call("read", name))
        self.read_notes.add(name)

    def read_section(self, name, heading=None):
        heading = heading or self.rng.choice(HEADINGS)
        reply = self.call("read_section", name, heading=heading)
        self.versions[name, heading] = self._read_on(name, reply)

    def append(self, name):
        self.call("append", name, heading=self.rng.choice(HEADINGS), content=self.new_lines())

    def _replace(self, tool, name, **arguments):
        """After a refusal, it does as told half of the time, which must then succeed."""
        version = self.versions.get((name, arguments.get("heading")))
        reply = self.call(tool, name, **arguments, **self._sending(version))
        if reply.startswith("conflict") and "not at version" not in reply and self.rng.randrange(2):
            version = self._read_on(name, reply)
            reply = self.call(tool, name, **arguments, **self._sending(version))
            assert not reply.startswith("conflict"), reply

    def _sending(self, version):
        return {"if_version": version} if version and self.is_http else {}

    def overwrite(self, name):
        self._replace("overwrite", name, content=self.new_note())

    def write_section(self, name, heading=None):
        heading = heading or self.rng.choice(HEADINGS)
        self._replace("write_section", name, heading=heading, content=self.new_lines())

    def delete(self, name):
        self.call("delete", name)

    def restore(self, name):
        self.call("restore", name)
        self.read_notes.discard(name)

    def choose(self):
        """A note, and what to do with it."""
        name = self.rng.choice(["m", "n"])
        if not (self.root / f"{name}.md").exists():
            return name, self.rng.choice(["create", "restore"])
        return name, self.rng.choices(list(WEIGHTS), list(WEIGHTS.values()))[0]


@pytest.fixture(params=["stdio", "http"])
def sessions(request, serve_process, serve_http, root):
    """Makes some sessions on one transport, and the notes that they start from."""

    def sessions(count, seed):
        is_http = request.param == "http"
        if is_http:
            servers = [serve_http(*FLAGS)] * count
        else:
            servers = [serve_process(*FLAGS) for _ in range(count)]
        shared = root, random.Random(seed), itertools.count()
        models = [Model(server, is_http, *shared) for server in servers]
        for name in "mn":
            models[0].create(name)
        return models

    return sessions


def test_no_line_leaves_by_a_session_that_was_not_shown_it(sessions, thinning):
    models = sessions(3, seed=thinning)
    for _ in range(1500 // thinning):
        model = models[0].rng.choice(models)
        name, operation = model.choose()
        getattr(model, operation)(name)
    outcomes = sum((model.outcomes for model in models), Counter())
    for tool in "overwrite", "write_section":
        assert outcomes[tool, "done"] and outcomes[tool, "conflict"]


def test_a_session_that_works_alone_and_reads_first_is_never_refused(sessions, thinning):
    [model] = sessions(1, seed=thinning)
    for _ in range(600 // thinning):
        name, operation = model.choose()
        if operation == "write_section":
            heading = model.rng.choice(HEADINGS)
            model.read_section(name, heading)
            model.write_section(name, heading)
            continue
        if operation == "overwrite":
            model.read_whole(name)
        getattr(model, operation)(name)
    assert model.outcomes["overwrite", "done"] and model.outcomes["write_section", "done"]
    assert [tool for tool, outcome in model.outcomes if outcome == "conflict"] == []
