"""Writing and reading folders by hand, without postit."""

import base64
import hashlib
import json
import os
import shutil
import time
from pathlib import Path

REPO = Path(__file__).resolve().parents[2]
SCRIPT = REPO / "postit.py"
DATA = REPO / "tests/data"
PNG = b"\x89PNG\r\n\x1a\n" + bytes(range(256))
BOM = b"\xef\xbb\xbf"
MIXED = "é 東京\n".encode() + b"caf\xe9\n"  # as PowerShell's Add-Content leaves a UTF-8 note
DAY = 24 * 3600


def data_set(name):
    return json.loads((DATA / name).read_bytes())


def put(root, files):
    """Write files by hand, as a person's editor would. None makes a folder."""
    for name, content in files.items():
        path = root / name
        (path if content is None else path.parent).mkdir(parents=True, exist_ok=True)
        if content is not None:
            path.write_bytes(content.encode() if isinstance(content, str) else content)


def put_notes(folder, notes):
    """As `put`, by the notes' names."""
    put(Path(folder), {f"{name}.md": text for name, text in notes.items()})


def put_old(root, files, days):
    put(root, files)
    then = time.time() - days * DAY
    for name in files:
        os.utime(root / name, (then, then))


def reset(root, files):
    """Make the folder hold these files and nothing else."""
    for child in root.iterdir():
        shutil.rmtree(child) if child.is_dir() else child.unlink()
    put(root, files)


def copy_of(folder, target):
    """Copy a folder with its files' times. `shutil`'s usual way needs a call that Wine lacks."""

    def copy(source, file):
        shutil.copystat(source, shutil.copyfile(source, file))

    return shutil.copytree(folder, target, copy_function=copy)


def snapshot(root, own_files=True):
    """Every file's bytes, and None for every folder. `own_files` are those in `.postit`."""
    found = {}
    for path in root.iterdir() if root.is_dir() else []:
        if path.is_symlink() or (path.name == ".postit" and not own_files):
            continue
        if path.is_dir():
            inside = snapshot(path, own_files)
            found[path.name] = None
            found.update({f"{path.name}/{name}": data for name, data in inside.items()})
        else:
            found[path.name] = path.read_bytes()
    return found


def tree_of(root):
    """A snapshot without postit's own files."""
    return snapshot(root, own_files=False)


def files_of(root):
    """The tree without its folders."""
    return {name: data for name, data in tree_of(root).items() if data is not None}


def notes_in(tree):
    return {path: data for path, data in tree.items() if path.endswith(".md")}


def logs(root):
    return sorted(root.glob(".postit/history-v1/*/*.jsonl"))


def texts_in_history(root):
    """The bytes of every version, by the README's recipe, so without postit."""
    versions = {None: b""}
    for log in logs(root):
        for record in map(json.loads, log.read_bytes().splitlines()):
            added = base64.b64decode(record.get("base64", "")) or record.get("text", "").encode()
            base = versions[record.get("extends")]
            at = record.get("at", 0)
            if record["version"]:
                versions[record["version"]] = base[:at] + added + base[at:]
    return set(versions.values())


def version_of(data):
    return hashlib.sha256(data).hexdigest()[:12]


def now():
    """A moment that no file system's coarse clock confuses with what comes before or after."""
    time.sleep(0.02)
    moment = f"{time.time():.6f}"
    time.sleep(0.02)
    return moment


def repository(folder, origin=None):
    """As much of a git repository as postit reads."""
    remote = f'[remote "origin"]\n\turl = {origin}\n' if origin else ""
    put(folder, {".git/config": f"[core]\n\tbare = false\n{remote}"})
    return folder


def worktree_of(main):
    """A worktree of this repository, in the folder `feature` beside it."""
    worktree = main.with_name("feature")
    put(main, {".git/worktrees/w/commondir": "../..\n"})
    put(worktree, {".git": f"gitdir: {main / '.git/worktrees/w'}\n"})
    return worktree
