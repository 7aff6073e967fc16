"""Thousands of random operations, checked against a model that is only a dict."""

import random

import pytest

from tests.support.files import put, snapshot, version_of

PATHS = ["a", "b", "c", "t/a", "t/d"]
PIECES = ["x", "y\n", "é東\n", "\n", "long line " * 20]


class Model:
    def __init__(self):
        self.notes = {}
        self.kept = {path: [] for path in PATHS}  # (clock, bytes or None), oldest first
        self.clock = 0

    def record(self, path, data):
        self.clock += 1
        self.kept[path].append((self.clock, data))

    def notice_hand_edit(self, path):
        last = self.kept[path][-1][1] if self.kept[path] else None
        if path in self.notes and self.notes[path] != last:
            self.record(path, self.notes[path])

    def write(self, path, data):
        self.notice_hand_edit(path)
        self.record(path, data)
        self.notes[path] = data
        if data is None:
            del self.notes[path]

    def apply(self, tool, path, text, other):
        """The error code that is due, or None after doing what the tool should."""
        old = self.notes.get(path)
        if tool == "create":
            return "already_exists" if old is not None else self.write(path, text)
        if tool == "restore":
            earlier = [data for _, data in self.kept[path] if data not in (None, old)]
            if earlier:
                return self.write(path, earlier[-1])
            return "not_found" if old is None and not self.kept[path] else "no_op"
        if old is None:
            return "not_found"
        if tool == "rename":
            return self.rename(path, other)
        if tool == "edit" and b"x" not in old:
            return "no_match"
        gap = b"\n" if old and not old.endswith(b"\n") else b""
        results = {"append": old + gap + text, "overwrite": text, "edit": old.replace(b"x", text)}
        return self.write(path, results.get(tool))

    def rename(self, path, other):
        if other in self.notes:
            return "no_op" if other == path else "already_exists"
        self.notice_hand_edit(path)
        self.kept[other] = sorted(self.kept[other] + self.kept[path])
        self.kept[path] = []
        self.notes[other] = self.notes.pop(path)
        return self.record(other, self.notes[other])


@pytest.mark.parametrize("seed", [1, 2])
def test_random_operations_match_the_model_and_every_version_restores(serve, root, seed, thinning):
    rng = random.Random(seed)
    model = Model()
    servers = [serve() for _ in "12"]
    (root / "t").mkdir()
    tools = ["create", "append", "append", "overwrite", "edit", "rename", "delete", "restore"]
    for _ in range(1200 // thinning):
        path = rng.choice(PATHS)
        other = rng.choice(PATHS)
        text = "".join(rng.choices(PIECES, k=2))
        tool = rng.choice([*tools, "hand edit"])
        if tool == "hand edit":
            model.notes[path] = f"by hand {text}".encode()
            put(root, {f"{path}.md": model.notes[path]})
            if rng.random() < 0.2:
                del model.notes[path]
                (root / f"{path}.md").unlink()
            continue
        arguments = {
            "edit": {"old": "x", "new": text, "all": True},
            "rename": {"new_name": f"/{other}"},
            **dict.fromkeys(["delete", "restore"], {}),
        }.get(tool, {"content": text})
        result = rng.choice(servers).result(f"postit.{tool}", name=path, **arguments)
        assert result["structuredContent"]["result"].get("code") == model.apply(
            tool, path, text.encode(), other
        )
        files = {f"{path}.md": data for path, data in model.notes.items()}
        assert snapshot(root, own_files=False) == {"t": None, **files}
    for path, kept in model.kept.items():
        if kept:
            listed = servers[0].value("history", name=path, limit=9999)
            assert [item["version"] for item in listed] == [
                None if data is None else version_of(data) for _, data in reversed(kept)
            ]
        for data in {data for _, data in kept} - {None}:
            servers[0].result("postit_restore", name=path, at=version_of(data))
            assert (root / f"{path}.md").read_bytes() == data
