"""The README lists all that postit touches outside its root, as Python's audit events show it."""

import json
import os
import re
import sys

from tests.support.files import SCRIPT, put
from tests.support.git import checkout, git, needs_git
from tests.support.marks import linux_only
from tests.support.processes import run_process
from tests.support.readme import README, blocks, table

pytestmark = [linux_only("the paths in the README"), needs_git]

RECORDER = """
import json
record = os.open(os.environ["AUDIT_FILE"], os.O_WRONLY | os.O_APPEND | os.O_CREAT)
postit.NOTICES_FROM = 0
READS = "os.listdir", "os.scandir", "os.getxattr", "os.listxattr"
WRITES = "os.mkdir os.rmdir os.remove os.rename os.link os.symlink os.truncate os.utime os.chmod"
STARTS = "subprocess.Popen os.system os.exec os.fork os.posix_spawn os.spawn"

def audit(event, args):
    touched = []
    if event == "open":
        touched = [("Writes" if args[2] & (os.O_WRONLY | os.O_RDWR) else "Reads", args[0])]
    elif event in READS:
        touched = [("Reads", args[0])]
    elif event in [*WRITES.split(), "os.chown", "os.setxattr", "os.removexattr"]:
        touched = [("Writes", path) for path in args[: 2 if event[3:] in ("rename", "link") else 1]]
    elif event in STARTS.split():
        touched = [("Starts", " ".join(map(str, args[1])))]
    elif event == "ctypes.dlsym":
        touched = [("Calls", args[1])]
    elif event.startswith(("socket.", "urllib.", "http.")):
        touched = [("Network", event)]
    for kind, what in touched:
        if not isinstance(what, int):  # a descriptor, whose opening was recorded
            os.write(record, json.dumps([kind, str(what)]).encode() + b"\\n")

sys.addaudithook(audit)
"""
CONFIGS = r"~(/\.claude(\.json|/settings\.json)?)?|~(/\.claude)?/\.postit-\w+\.tmp"
STATE = r"~/\.local(/state(/postit.*)?)?"
CACHE = r"~/\.cache(/postit.*)?"
# For each row of the README's table: a regex for what was touched, and the words that cover it.
COVERED = {
    "Reads": {
        r"shop/\.git(/.*)?|(.*/)?\.git(/commondir|/config)?": "`.git` files",
        r"shop/(docs/adr.*|\.adr-dir)": "`--repo-notes`",
        r"~/\.gitconfig": "`~/.gitconfig`",
        r"~/\.config/git/config": "`~/.config/git/config`",
        f"{CONFIGS}|~/AppData/Local/Packages": "clients' configs",
        f"{STATE}|{CACHE}": "what it writes",
        r"~/transcript": "transcript",
        r"/etc/machine-id": "`/etc/machine-id`",
        r"/proc/self/mounts": "`/proc/self/mounts`",
    },
    "Writes": {
        CONFIGS: "clients' configs",
        STATE: "`~/.local/state/postit`",
        CACHE: "`~/.cache/postit`",
    },
    "Starts": {
        r"(?s)\S+python\S* -I -S -W ignore -c .*def matching.*": "for a regex search",
        r"\S+python\S* -I -S -c import sys; print\(sys\.version_info.*": "each candidate Python",
        r"git -C ~/\.agent-postit/ .* (ls-files|status|log) .*": "`git`, once",
        r"\S+python.* --read-only --transport=stdio --log=off": "your own entries",
    },
    "Calls": {name: name for name in ("renameat2", "inotify_init1", "inotify_add_watch")},
}


def take_the_tour(run, home, shop):
    """The README's tour in a cloned root, with an install, each hook, and a regex search."""
    run("install", "claude-code", "--full", "--repo-notes", "auto", "--yes")
    messages = []
    for line in [*blocks("text")[0].splitlines(), 'postit_search {"pattern": "po+rt"}']:
        tool, arguments = line.split(" ", 1)
        params = {"name": tool, "arguments": json.loads(arguments)}
        messages.append({"jsonrpc": "2.0", "id": tool, "method": "tools/call", "params": params})
    assert "6543" in run(stdin=json.dumps(messages).encode())
    event = {"session_id": "one", "cwd": str(shop), "transcript_path": str(home / "transcript")}
    event |= {"prompt": "Which port?", "tool_name": "Bash", "tool_input": {"command": "npm i"}}
    for name in json.loads((home / ".claude/settings.json").read_bytes())["hooks"]:
        sent = json.dumps({**event, "hook_event_name": name, "error": "vips.h is missing"}).encode()
        assert run("hook", "--client", "claude-code", "--repo-notes", "auto", stdin=sent), name
    run("doctor")
    run("rollback", "4h")
    run("uninstall", "claude-code", "--yes")


def test_all_that_is_touched_is_listed(home, tmp_path):
    def run(*words, **options):
        env = {"AUDIT_FILE": str(tmp_path / "audit")}
        done = run_process(*words, cwd=shop, env=env, prelude=RECORDER, **options)
        assert done.returncode == 0, done.err
        return done.out

    shop = checkout(tmp_path / "shop", "git@example.com:acme/shop.git")
    put(shop, {"docs/adr/0007-queue.md": "Jobs wait in RabbitMQ.\n"})
    put(home, {".agent-postit/old.md": "From another machine.\n", "transcript": "{}\n"})
    git(home / ".agent-postit", "init")
    take_the_tour(run, home, shop)

    listed = {row[0].split()[0]: row[1] for row in table("| It |")}
    own = str(home / ".agent-postit"), sys.base_prefix, sys.prefix, str(SCRIPT.parent)
    used = set()
    for kind, what in map(json.loads, set((tmp_path / "audit").read_text().splitlines())):
        if kind == "Starts" or not os.path.normpath(what).startswith(own):
            what = what.replace(str(home), "~").replace(f"{tmp_path}/", "")
            covering = [one for one in COVERED.get(kind, ()) if re.fullmatch(one, what)]
            assert covering, f"{kind} {what}"
            assert COVERED[kind][covering[0]] in listed[kind]
            used.add((kind, covering[0]))
    assert {kind for kind, _ in used} == COVERED.keys() and len(used) > 15


def test_each_call_by_ctypes_is_listed():
    source = SCRIPT.read_text(encoding="utf-8")
    called = re.findall(r'(?:library(?:\(\))?(?:\.|, ")|kernel32\.)(\w+)', source)
    assert set(called) == set(re.findall(r"`(\w+)`", re.search(r"`ctypes` \|.*", README)[0][8:]))
