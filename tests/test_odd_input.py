"""Globs, ages, Markdown and folders that are easy to misread, or to pass over in silence."""

import json
import re
import subprocess
import sys
import time

import pytest
from harness import PATIENCE, SCRIPT, logs, put, run, snapshot, versions_of

BOM = b"\xef\xbb\xbf"

# --- .postitignore ---------------------------------------------------------------------


def test_a_glob_with_a_backward_range_spoils_nothing(server, root):
    """Python 3.9 turns `k-i` into a regex that does not compile."""
    put(root, {".postitignore": "[work-in-progress]*\nzoo.md\n", "zebra.md": "x", "zoo.md": "x"})
    assert server.paths("search", pattern="x") == ["zebra"]
    assert server.paths("recent") == ["zebra"]


def test_a_glob_that_hides_a_topics_files_hides_its_description(server, root):
    put(root, {".postitignore": "w/*", "w/TOPIC.md": "Quarterly layoffs", "w/n.md": "", "m.md": ""})
    assert "Quarterly" not in server.text("brief")
    assert "Quarterly" not in server.text("ls", recursive=True)
    assert server.paths("recall", query="quarterly layoffs") == []
    assert server.value("read", name="w/TOPIC")["body"] == "Quarterly layoffs"


# --- Ages ------------------------------------------------------------------------------


def backdate_history(root, seconds):
    second = time.strftime("%Y-%m-%dT%H:%M:%S", time.gmtime(time.time() - seconds))
    for log in logs(root):
        lines = []
        for number, line in enumerate(log.read_bytes().splitlines()):
            record = json.loads(line)
            record["time"] = f"{second}.{number:06}Z"
            record.pop("clock", None)
            lines.append(json.dumps(record).encode() + b"\n")
        log.write_bytes(b"".join(lines))


def test_prune_refuses_an_age_that_may_mean_minutes_or_months(server, root):
    server.value("create", name="n", body="an hour old")
    backdate_history(root, seconds=3600)
    server.value("overwrite", name="n", content="recent")
    server.value("overwrite", name="n", content="newest")
    before = snapshot(root)
    refused = run("--root", root, "prune", "--older-than", "6M")
    assert snapshot(root) == before
    assert refused.returncode == 2
    assert "month" in refused.err.lower()
    assert run("--root", root, "prune", "--older-than", "6m").returncode == 0
    assert [text for _, _, text in versions_of(server, "n")] == ["newest", "recent"]


# --- Markdown --------------------------------------------------------------------------


@pytest.mark.parametrize("underline", ["---", "==="])
def test_an_appended_rule_makes_no_heading_unless_the_receipt_says_so(server, root, underline):
    put(root, {"n.md": "Last line\n"})
    receipt = server.text("append", name="n", content=f"{underline}\nNext")
    headings = server.value("ls", name="n")["note_mode"]["headings"]
    assert headings == [] or "heading" in receipt.lower()
    pattern = rf"Last line\n+{underline}\nNext\n?"
    assert re.fullmatch(pattern.encode(), (root / "n.md").read_bytes())


def test_properties_after_two_boms_are_read(server, root):
    note = BOM * 2 + b"---\ndescription: Drinks\ntags: [tea]\n---\nGreen.\n"
    put(root, {"n.md": note})
    assert [item["preview"] for item in server.value("recent")] == ["Drinks"]
    assert server.paths("recent", tag="tea") == ["n"]
    server.value("edit", name="n", old="Green", new="Black")
    assert (root / "n.md").read_bytes() == note.replace(b"Green", b"Black")


# --- Imports ---------------------------------------------------------------------------


def test_cursors_rules_are_imported_as_notes(server, root, tmp_path):
    rule = "---\ndescription: Style\nglobs: *.py\nalwaysApply: false\n---\nPrefer tabs.\n"
    source = tmp_path / ".cursor/rules"
    put(source, {"style.mdc": rule, "api/errors.mdc": "Prefer codes.\n"})
    assert run("--root", root, "import", source).returncode == 0
    paths = server.paths("search", pattern="prefer")
    assert [server.value("read", name=path)["body"] for path in paths] == ["Prefer codes.\n", rule]
    imported = snapshot(root)
    assert run("--root", root, "import", source).returncode == 0
    assert snapshot(root) == imported


@pytest.mark.parametrize(
    ("files", "cause"),
    [
        ({".": None}, r"empty|no (\S+ )?(note|file)|markdown|\.md"),
        ({".private/n.md": "x"}, r"\bdot\b|hidden|\.private"),
        ({"run.sh": "x"}, r"run\.sh|markdown|\.md"),
    ],
    ids=["empty", "a dot folder", "a script"],
)
def test_an_import_with_nothing_to_take_says_so_and_why(root, tmp_path, files, cause):
    put(tmp_path / "source", files)
    done = run("--root", root, "import", tmp_path / "source")
    said = (done.out + done.err).replace(str(tmp_path), "").lower()
    assert re.search(r"\bnothing\b|\bno (\S+ )?(note|file)", said)
    assert re.search(cause, said)
    assert snapshot(root, own_files=False) == {}


# --- The script's own folder -----------------------------------------------------------


def test_doctor_says_when_the_scripts_folder_cannot_hold_bytecode(root, tmp_path):
    def doctor_speaks_of_bytecode(folder):
        put(folder, {"postit.py": SCRIPT.read_bytes()})
        command = [sys.executable, "-I", "-S", str(folder / "postit.py"), "--root", str(root)]
        done = subprocess.run([*command, "doctor"], capture_output=True, timeout=PATIENCE)
        assert done.returncode == 0, done.stderr
        said = done.stdout.decode(errors="replace").replace(tmp_path.name, "")
        return bool(re.search("bytecode|__pycache__", said, re.IGNORECASE))

    put(tmp_path, {"blocked/__pycache__": "a file, as no mode would stop the superuser"})
    assert not doctor_speaks_of_bytecode(tmp_path / "ordinary")
    assert doctor_speaks_of_bytecode(tmp_path / "blocked")
