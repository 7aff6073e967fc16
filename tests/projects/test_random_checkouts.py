"""Random work on real checkouts: none is given a stranger's note, or loses its own unawares."""

import itertools
import os
import random

import pytest

import postit
from tests.support.git import checkout, git, needs_git
from tests.support.marks import slow_except

pytestmark = needs_git
FOLDER_NAMES = ["app", "api", "acme-app"]
ORIGINS = ["acme/app", "acme/api", "rival/app", "acme-app", "x/acme/app", "x-acme/app"]


class Repository:
    """One `.git`, with its worktrees, and the origin under which it saved each note."""

    def __init__(self, folder, origin):
        self.folders = [folder]
        self.origin = origin
        self.saved = {}


class World:
    def __init__(self, base, seed):
        self.base = base
        self.random = random.Random(seed)
        self.numbers = itertools.count()
        self.repositories = []
        self.log = []

    def free_folder(self):
        """Often the very path that a checkout has left."""
        name = self.random.choice(FOLDER_NAMES)
        paths = (self.base / f"side{number}" / name for number in itertools.count())
        return next(path for path in paths if not path.exists())

    def init(self, _):
        self.repositories.append(Repository(checkout(self.free_folder()), None))

    def set_origin(self, repository):
        action = "set-url" if repository.origin else "add"
        repository.origin = self.random.choice(ORIGINS)
        git(repository.folders[0], "remote", action, "origin", url(repository.origin))

    def remove_origin(self, repository):
        if repository.origin:
            git(repository.folders[0], "remote", "remove", "origin")
            repository.origin = None

    def clone(self, repository):
        if repository.origin:
            folder = self.free_folder()
            git(self.base, "clone", repository.folders[0], folder)
            git(folder, "remote", "set-url", "origin", url(repository.origin))
            self.repositories.append(Repository(folder, repository.origin))

    def add_worktree(self, repository):
        repository.folders.append(self.free_folder())
        git(repository.folders[0], "worktree", "add", "--detach", repository.folders[-1])

    def move(self, repository):
        target = self.free_folder()
        target.parent.mkdir(exist_ok=True)
        repository.folders[0] = repository.folders[0].rename(target)
        git(target, "worktree", "repair")

    def save(self, repository):
        memory = postit.Postit(self.base / "notes", project=self.random.choice(repository.folders))
        note = memory.call("postit.create", name=f"note{next(self.numbers)}", body="A fact.")
        repository.saved[f"{note['dir']}/{note['name']}"] = repository.origin

    def step(self):
        actions = [self.init, self.remove_origin, self.clone, self.add_worktree, self.move]
        action = self.random.choice(actions + [self.set_origin] * 2 + [self.save] * 4)
        repository = self.random.choice(self.repositories)
        self.log.append((action.__name__, repository.folders[0].relative_to(self.base).as_posix()))
        action(repository)
        self.log[-1] += (repository.origin,)

    def check(self, repository, folder):
        memory = postit.Postit(self.base / "notes", project=folder)
        given = {item["path"] for item in memory.call("postit.brief")["index"]}
        notice = memory.call("postit_brief").partition("Not given")[2].partition("\n")[0]
        log = "\n".join(map(str, self.log))
        allowed = set(repository.saved)
        origins = {repository.origin} if repository.origin else set(repository.saved.values())
        for other, origin in itertools.product(self.repositories, origins - {None}):
            if origin in other.saved.values():  # and then what it saved with none is that one's too
                allowed |= {path for path in other.saved if other.saved[path] in (None, origin)}
        assert given <= allowed, log
        for path in repository.saved.keys() - given:
            assert not repository.origin or repository.saved[path] != repository.origin, log
            assert path.rpartition("/")[0] in notice or " more" in notice, log


def url(origin):
    return f"https://example.com/{origin}.git"


@pytest.mark.parametrize(
    "seed", slow_except(range(int(os.environ.get("CHECKOUT_SEEDS", 20))), 0, 1)
)
def test_no_checkout_gets_a_strangers_note_or_loses_its_own_unawares(tmp_path, seed):
    world = World(tmp_path, seed)
    world.init(None)
    for _ in range(25):
        world.step()
        for repository in world.repositories:
            world.check(repository, world.random.choice(repository.folders))
