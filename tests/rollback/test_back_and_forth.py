"""Random work is rolled back to earlier moments, and forth again."""

import json
import random

import pytest

from tests.support.files import PNG, files_of, now, put
from tests.support.in_process import run


@pytest.mark.parametrize("seed", [1, 2, 3])
def test_random_work_rolls_back_to_any_moment_and_forth_again(serve, root, seed, thinning):
    def place():
        return f"{rng.choice(topics)}/{rng.choice('abc')}"

    def rollback(moment):
        done = run("--root", root, "rollback", moment, "--json")
        assert done.returncode == 0 and json.loads(done.out)["unsure"] == {}, done
        return json.loads(done.out)["undo"]

    rng = random.Random(seed)
    server = serve()
    topics = ["t", "u", "t/v", "w"]
    put(root, {"t/p.png": PNG, "t/a.md": "[[b]] ![](p.png)"})
    moments = []
    for number in range(120 // thinning):
        if number % 8 == 0:
            moments.append((now(), files_of(root)))
        text = f"{number} [[{place()}]]\n"
        tool, arguments = rng.choice([
            *[("postit_create", {"name": place(), "body": text, "parents": True})] * 3,
            (rng.choice(["postit_append", "postit_overwrite"]), {"name": place(), "content": text}),
            ("postit_rename", {"name": place(), "new_name": place(), "links": True}),
            (rng.choice(["postit_delete", "postit_restore"]), {"name": place()}),
            ("topic_move", {"dir": rng.choice(topics), "new_dir": rng.choice(topics)}),
            ("topic_delete", {"dir": rng.choice(topics), "recursive": rng.random() < 0.3}),
        ])  # fmt: skip
        server.result(tool, **arguments)
        name = place()
        if (
            rng.random() < 0.3
            and not server.result("postit_append", name=name, content="")["isError"]
        ):
            put(root, {f"{name}.md": f"by hand {number}"})
            server.value("append", name=name, content="seen")
        if number % 20 == 19:
            moment, then = rng.choice(moments)
            latest = files_of(root)
            undo = rollback(moment)
            assert files_of(root) == then
            if undo and rng.random() < 0.5:
                rollback(undo)
                assert files_of(root) == latest
