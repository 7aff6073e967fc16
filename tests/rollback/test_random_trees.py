"""Random work is rolled back, and the tree is compared with a snapshot of that moment.

Each seed makes some files by hand, does random operations, marks one moment among them, and
rolls back to it. A failure prints the seed and the fewest operations found to fail alike.
For a long run, on a RAM disk:

    ROLLBACK_SEEDS=2000 pytest tests/rollback/test_random_trees.py --basetemp /dev/shm/postit
"""

import os
import posixpath
import random
import shutil
import time
from datetime import datetime, timedelta
from typing import NamedTuple

import pytest

import postit
from tests.support.files import PNG, notes_in, put, snapshot, texts_in_history, tree_of
from tests.support.in_process import run, run_as_printed, run_json

SEEDS = int(os.environ.get("ROLLBACK_SEEDS", 18))
TOPICS = ["a", "b", "r", "a/sub", "drafts"]
NOTE_NAMES = ["n", "m", "secret"]
PICTURE_NAMES = ["c.png", "c.png", "d.png"]
IGNORE_FILE = "drafts/\nsecret.md\n"
ORDINARY_REFUSALS = {
    "already_exists", "dir_exists", "dir_missing", "invalid_path", "no_op", "not_empty",
    "not_found",
}  # fmt: skip
WEIGHTS = {
    "create": 5, "edit": 3, "delete": 3, "rename": 3, "swap_notes": 1, "create_topic": 1,
    "delete_topic": 2, "move_topic": 5, "merge_topics": 2, "swap_topics": 1, "import_folder": 2,
    "work_elsewhere": 3, "import_export": 1,
}  # fmt: skip


class Scope(NamedTuple):
    """What is rolled back, and where the work is done.

    An operation stays within one group of `areas`. Unless `is_crossed`, a group is wholly
    inside or wholly outside of what is rolled back, so the right result is known exactly.
    The undo that a rollback prints must be exact in any scope.
    """

    dir: str
    project: str
    areas: list
    is_crossed: bool = False

    def covers(self, path):
        if self.dir:
            return is_within(path, self.dir)
        return not (self.project and is_within(path, "projects/theirs"))

    def words(self):
        dir = [f"/{self.dir}"] if self.dir else []
        project = ["--project", self.project] if self.project else []
        return [*dir, *project]


SCOPES = [
    Scope("", "", [[""]]),
    Scope("w", "", [["w"], ["w"], [""]]),
    Scope("", "ours", [["", "projects/ours"], ["projects/ours"], ["projects/theirs"]]),
    Scope("", "", [["", "projects/ours", "projects/theirs"]]),
    Scope("w", "", [["w", ""]], is_crossed=True),
    Scope("", "ours", [["", "projects/ours", "projects/theirs"]], is_crossed=True),
    Scope("projects/ours", "ours", [["projects/ours"], ["", "projects/theirs"]]),
    Scope("review", "", [["todo", "review", "done"]], is_crossed=True),
    Scope("projects/ours", "ours", [["", "projects/ours", "projects/theirs"]], is_crossed=True),
]


def is_within(path, folder):
    return path == folder or path.startswith(f"{folder}/")


def folders_above(paths):
    folders = set()
    for path in paths:
        while path := posixpath.dirname(path):
            folders.add(path)
    return folders


def pictures_in(tree):
    return {path: data for path, data in tree.items() if path.endswith(".png")}


def await_tick():
    """Return a time in microseconds that is later than all before the call, on any clock."""
    start = time.time_ns() // 1000
    while (microseconds := time.time_ns() // 1000) < start + 50:
        time.sleep(0)
    return microseconds


def take_moment():
    moment = datetime(1970, 1, 1) + timedelta(microseconds=await_tick())
    await_tick()
    return moment.isoformat(timespec="microseconds") + "Z"


def call(memory, tool, **arguments):
    """Random work is often refused, which is fine unless the cause is out of the ordinary."""
    try:
        memory.call(tool, **arguments)
    except postit.PostitError as error:
        assert error.code in ORDINARY_REFUSALS, f"{tool} fails\n{error.message}"


# --- The operations --------------------------------------------------------------------


class World:
    """A notes folder, and what the checks need to know of its past.

    An operation is a tuple: the name of a method, and its arguments.
    """

    def __init__(self, folder, scope):
        self.folder = folder
        self.scope = scope
        self.root = folder / "notes"
        put(self.root, {".postitignore": IGNORE_FILE})
        self.memory = postit.Postit(self.root)  # in no project, as it works in them all
        self.operations = []
        self.tree = tree_of(self.root)
        self.moment = None
        self.tree_then = {}
        self.late_pictures = {}  # the places that each has had since its import after the moment
        self.exports_then = {}  # by topic: what another notes folder held at the moment
        self.late_exports = []  # the topics of those that were imported after the moment

    def apply(self, operation):
        self.operations.append(operation)
        name, *arguments = operation
        getattr(self, name)(*arguments)
        self.tree = tree_of(self.root)
        if self.moment:
            self._follow_late_pictures()

    def _follow_late_pictures(self):
        for path, data in pictures_in(self.tree).items():
            if data not in self.tree_then.values():
                self.late_pictures.setdefault(data, []).append(path)

    def mark_moment(self):
        self.tree_then = self.tree
        for other_root in self.folder.glob("elsewhere/*"):
            self.exports_then[other_root.name] = tree_of(other_root)
        self.moment = take_moment()

    def folder_by_hand(self, path):
        put(self.root, {path: None})

    def picture_by_hand(self, path):
        put(self.root, {path: PNG + path.encode()})

    def note_by_hand(self, name, text):
        put(self.root, {f"{name}.md": text})

    def create(self, name, text):
        call(self.memory, "postit.create", name=f"/{name}", body=text, parents=True)

    def append(self, name, text):
        call(self.memory, "postit.append", name=f"/{name}", content=text)

    def overwrite(self, name, text):
        call(self.memory, "postit.overwrite", name=f"/{name}", content=text)

    def delete(self, name):
        call(self.memory, "postit.delete", name=f"/{name}")

    def rename(self, name, new_name):
        names = {"name": f"/{name}", "new_name": f"/{new_name}"}
        call(self.memory, "postit.rename", **names, links=True, parents=True)

    def create_topic(self, topic, text):
        call(self.memory, "topic.create", dir=f"/{topic}", description=text, parents=True)

    def delete_topic(self, topic):
        call(self.memory, "topic.delete", dir=f"/{topic}", recursive=True)

    def move_topic(self, topic, new_topic):
        call(self.memory, "topic.move", dir=f"/{topic}", new_dir=f"/{new_topic}")

    def import_folder(self, topic, files, text):
        source = self.folder / f"source-{len(self.operations)}"
        for file in files:
            picture = PNG + f"{file} of {text}".encode()
            put(source, {file: picture if file.endswith(".png") else text})
        run_json(self.root, "import", source, "--into", f"/{topic}")

    def _other_root(self, topic):
        """Each export comes from a notes folder of its own, which has only that topic."""
        return self.folder / "elsewhere" / posixpath.basename(topic)

    def write_elsewhere(self, topic, name, text):
        memory = postit.Postit(self._other_root(topic))
        call(memory, "postit.create", name=f"{topic}/{name}", body="", parents=True)
        call(memory, "postit.append", name=f"{topic}/{name}", content=text)

    def delete_elsewhere(self, topic, name):
        memory = postit.Postit(self._other_root(topic))
        call(memory, "postit.delete", name=f"{topic}/{name}")

    def rename_elsewhere(self, topic, name, new_name):
        memory = postit.Postit(self._other_root(topic))
        call(memory, "postit.rename", name=f"{topic}/{name}", new_name=new_name)

    def import_export(self, topic):
        other_root = self._other_root(topic)
        other_root.mkdir(parents=True, exist_ok=True)
        archive = self.folder / f"{other_root.name}.zip"
        run_json(other_root, "export", archive, "--yes")
        run_json(self.root, "import", archive)
        if self.moment:
            self.late_exports.append(topic)


class RandomWork:
    """Chooses operations, mostly such as will succeed in the world as it is."""

    def __init__(self, world, seed):
        self.world = world
        self.random = random.Random(seed)
        self.areas = []
        self.imported_exports = []
        self._start_export()

    def operations(self):
        for _ in range(self.random.randint(2, 10)):
            self.areas = self.random.choice(self.world.scope.areas)
            yield self._by_hand()
        count = self.random.randint(4, 24)
        moment_at = self.random.randrange(count)
        for number in range(count):
            if number == moment_at:
                yield ("mark_moment",)
            self.areas = self.random.choice(self.world.scope.areas)
            [kind] = self.random.choices(list(WEIGHTS), list(WEIGHTS.values()))
            yield from getattr(self, kind)()

    def _start_export(self):
        area = self.random.choice(self.random.choice(self.world.scope.areas))
        self.export_topic = posixpath.join(area, f"export{len(self.imported_exports)}")

    def _topics(self):
        topics = [posixpath.join(area, topic) for area in self.areas for topic in TOPICS]
        topics += [area for area in self.areas if area]
        return topics + [top for top in self.imported_exports if self._is_in_an_area(top)]

    def _is_in_an_area(self, topic):
        return posixpath.dirname(topic) in self.areas

    def _any_topic(self):
        return self.random.choice(self._topics())

    def _present_topic(self):
        present = [topic for topic in self._topics() if topic in self.world.tree]
        return self.random.choice(present or self._topics())

    def _any_note(self):
        return f"{self._any_topic()}/{self.random.choice(NOTE_NAMES)}"

    def _present_note(self):
        names = [f"{topic}/{name}" for topic in self._topics() for name in NOTE_NAMES]
        present = [name for name in names if f"{name}.md" in self.world.tree]
        return self.random.choice(present or names)

    def _text(self):
        link = self.random.choice(["", "", " ![](c.png)", f" [[{self._present_note()}]]"])
        return f"text {len(self.world.operations)}{link}"

    def _by_hand(self):
        topic = self._any_topic()
        picture = ("picture_by_hand", f"{topic}/{self.random.choice(PICTURE_NAMES)}")
        note = ("note_by_hand", self._any_note(), self._text())
        return self.random.choice([picture, picture, note, ("folder_by_hand", topic)])

    def create(self):
        yield "create", self._any_note(), self._text()

    def edit(self):
        yield self.random.choice(["append", "overwrite"]), self._present_note(), self._text()

    def delete(self):
        yield "delete", self._present_note()

    def rename(self):
        yield "rename", self._present_note(), self._any_note()

    def swap_notes(self):
        yield from self._swap("rename", self._present_note(), self._present_note())

    def create_topic(self):
        yield "create_topic", self._any_topic(), self._text()

    def delete_topic(self):
        yield "delete_topic", self._present_topic()

    def move_topic(self):
        yield "move_topic", self._present_topic(), self._any_topic()

    def merge_topics(self):
        yield "move_topic", self._present_topic(), self._present_topic()

    def swap_topics(self):
        yield from self._swap("move_topic", self._present_topic(), self._present_topic())

    def _swap(self, move, first, second):
        spare = posixpath.join(self.areas[0], "spare")
        yield move, first, spare
        yield move, second, first
        yield move, spare, second

    def import_folder(self):
        files = self.random.sample(["n.md", "m.md", "c.png", "sub/n.md", "sub/c.png"], 2)
        yield "import_folder", self._any_topic(), files, self._text()

    def work_elsewhere(self):
        name, new_name = self.random.sample(NOTE_NAMES, 2)
        write = ("write_elsewhere", self.export_topic, name, self._text())
        delete = ("delete_elsewhere", self.export_topic, name)
        rename = ("rename_elsewhere", self.export_topic, name, new_name)
        yield self.random.choice([write, write, write, delete, rename])

    def import_export(self):
        yield from self.work_elsewhere()
        yield "import_export", self.export_topic
        self.imported_exports.append(self.export_topic)
        self._start_export()


# --- The checks ------------------------------------------------------------------------
# The first line of an assertion's message names the kind of fault, which shrinking keeps.


def shown(tree, path):
    if path not in tree:
        return "nothing"
    if tree[path] is None:
        return "a folder"
    return repr(tree[path].replace(PNG, b"the picture ").decode())


def assert_same_tree(found, wanted, stage):
    paths = sorted(found.keys() | wanted.keys())
    wrong = [path for path in paths if shown(found, path) != shown(wanted, path)]
    lines = [f"{path}: {shown(found, path)}, not {shown(wanted, path)}" for path in wrong]
    kind = "folders"
    if pictures_in(found) != pictures_in(wanted):
        kind = "pictures"
    if notes_in(found) != notes_in(wanted):
        kind = "notes"
    assert not lines, "\n".join([f"wrong {kind} after {stage}", *lines])


def assert_nothing_is_lost(world, found):
    pictures_before = sorted(pictures_in(world.tree).values())
    assert sorted(pictures_in(found).values()) == pictures_before, "a picture is lost or doubled"
    texts = {*notes_in(world.tree).values(), *notes_in(world.tree_then).values()}
    lost = texts - set(notes_in(found).values()) - texts_in_history(world.root)
    assert not lost, f"a text is lost\n{lost}"


def wanted_tree(world):
    """Inside the scope, the tree of the moment; outside, that of the present."""
    past = dict(world.tree_then)
    for topic in world.late_exports:  # an export counts by its own history
        past.update(notes_in(world.exports_then.get(posixpath.basename(topic), {})))
    inside = {path: data for path, data in past.items() if world.scope.covers(path)}
    outside = {path: data for path, data in world.tree.items() if not world.scope.covers(path)}
    return {**inside, **outside}


def optional_folders(world):
    """Those that may stay or go when empty: an export's, and the one that projects share."""
    folders = {*world.late_exports, *folders_above(world.late_exports)}
    if world.scope.project:
        folders.add("projects")
    return folders


def is_a_picture_place_contested(world):
    """An imported picture stays, so no other can return to the place at which it came in."""
    arrivals = [places[0] for places in world.late_pictures.values()]
    claims = [*arrivals, *pictures_in(world.tree_then)]
    return len(set(claims)) < len(claims)


def assert_rolled_back(world, found):
    wanted = wanted_tree(world)
    if is_a_picture_place_contested(world):
        assert_same_tree(notes_in(found), notes_in(wanted), "the rollback")
        return
    for path, data in pictures_in(found).items():
        if path in world.late_pictures.get(data, []) and world.scope.covers(path):
            wanted.setdefault(path, data)  # at any place that it has had
    for folder in optional_folders(world):
        wanted.pop(folder, None)
    wanted.update(dict.fromkeys(optional_folders(world) & found.keys()))
    wanted.update(dict.fromkeys(folders_above(wanted)))
    assert_same_tree(found, wanted, "the rollback")


def check_rollback(world):
    def rollback(*flags):
        """The lines for its changes and doubts, and its last line."""
        await_tick()
        done = run("--root", world.root, "rollback", world.moment, *world.scope.words(), *flags)
        assert done.returncode == 0, f"the rollback fails\n{done.err}"
        *listed, ending = done.out.splitlines()
        return listed, ending

    before = snapshot(world.root)
    planned, _ = rollback("--dry-run")
    assert snapshot(world.root) == before, "the dry run changes something"
    listed, ending = rollback()
    assert planned == listed, "the dry run lists other changes or doubts"
    found = tree_of(world.root)
    assert_nothing_is_lost(world, found)
    if not world.scope.is_crossed:
        assert_rolled_back(world, found)
        assert rollback()[1] == "Nothing to roll back.", "a second rollback has something to do"
        assert_same_tree(tree_of(world.root), found, "a second rollback")
    if undo := ending.partition("To undo: ")[2]:
        await_tick()
        undone = run_as_printed(undo)
        assert undone.returncode == 0, f"the printed undo fails\n{undone.err}"
    assert_same_tree(tree_of(world.root), world.tree, "the printed undo")


def fault_of(world, operations):
    """Do the work and the checks. Returns what went wrong, or an empty string."""
    try:
        for operation in operations:
            world.apply(operation)
        check_rollback(world)
    except Exception as error:  # a crash needs its operations too
        return f"{type(error).__name__}: {error}"
    finally:
        shutil.rmtree(world.folder)
    return ""


def shrunk(world, fault):
    """Drop each operation without which the same kind of fault remains."""
    kind = fault.splitlines()[0]
    operations = world.operations
    length_before = None
    while len(operations) != length_before:
        length_before = len(operations)
        for index in reversed(range(length_before)):
            if operations[index] == ("mark_moment",):
                continue
            fewer = operations[:index] + operations[index + 1 :]
            new_fault = fault_of(World(world.folder, world.scope), fewer)
            if new_fault.partition("\n")[0] == kind:
                operations = fewer
                fault = new_fault
    return operations, fault


def failure_report(seed, world, fault):
    operations, fault = shrunk(world, fault)
    rollback = " ".join(["rollback", "MOMENT", *world.scope.words()])
    return "\n".join([f"Seed {seed}:", *map(repr, operations), rollback, fault])


@pytest.mark.parametrize("seed", range(SEEDS))
def test_a_rollback_gives_the_tree_of_its_moment(tmp_path, seed):
    world = World(tmp_path / "world", SCOPES[seed % len(SCOPES)])
    fault = fault_of(world, RandomWork(world, seed).operations())
    assert not fault, failure_report(seed, world, fault)
