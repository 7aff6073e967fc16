"""A clone dates every note now, so its first write gives them back their ages."""

import os

import pytest

from tests.support.files import files_of, notes_in, put
from tests.support.git import checkout, git, needs_git
from tests.support.in_process import run

pytestmark = needs_git
COMMITS = {"old.md": 1_500_000_000, "work/é b.md": 1_600_000_000, "edited.md": 1_600_000_100}


@pytest.fixture
def clone(tmp_path, monkeypatch):
    source = checkout(tmp_path / "source")
    for name, seconds in COMMITS.items():
        put(source, {name: "Text."})
        monkeypatch.setenv("GIT_COMMITTER_DATE", f"{seconds} +0000")
        git(source, "add", "--all")
        git(source, "commit", "--message", "Save")
    git(tmp_path, "clone", source, "clone")
    put(tmp_path / "clone", {"edited.md": "Changed since.", "untracked.md": "New."})
    return tmp_path / "clone"


def old_times(folder):
    times = {name: (folder / name).stat().st_mtime for name in notes_in(files_of(folder))}
    return {name: seconds for name, seconds in times.items() if seconds < 1_700_000_000}


@pytest.mark.parametrize("words", [["create", "n", "x"], ["install", "zed", "--yes"]])
def test_the_first_write_dates_the_notes_that_git_finds_unchanged(clone, words):
    assert run("--root", clone, "brief").returncode == 0 and old_times(clone) == {}
    assert run("--root", clone, *words).returncode == 0
    assert old_times(clone) == {name: COMMITS[name] for name in ("old.md", "work/é b.md")}
    assert " old (" not in run("--root", clone, "review").out
    os.utime(clone / "old.md")
    run("--root", clone, "create", "m", "x")
    assert list(old_times(clone)) == ["work/é b.md"]


def test_without_git_nothing_happens(clone, tmp_path):
    assert run("--root", clone, "create", "n", "x", env={"PATH": str(tmp_path)}).returncode == 0
    assert old_times(clone) == {}
