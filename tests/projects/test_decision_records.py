"""A repository's decision records: what each is about, and none passing for accepted."""

import pytest

from tests.support.agent import FILLER, Agent
from tests.support.files import put
from tests.support.in_process import run
from tests.support.replies import indexed

AUTO = ("--repo-notes", "auto")
FACT = "Background jobs wait in RabbitMQ."
QUESTION = "Where do background jobs wait?"
FORMS = {
    "property": "---\nstatus: {status}\n---\n# Queue\n\n{fact}\n",
    "line": "# Queue\n\n* Status: {status}\n* Date: 2026-01-31\n\n{fact}\n",
    "section": "# Queue\n\nDate: 2026-01-31\n\n## Status\n\n{status}\n\n## Context\n\n{fact}\n",
    "dated line": "# Queue\n\n**Date:** 2026-01-31 | **Status:** {status}\n\n{fact}\n",
    "heading": "# Queue\n\n## Status: {status}\n\n{fact}\n",
    "numbered": "# Queue\n\n## 1. Status\n\n{status}\n\n## Context\n\n{fact}\n",
    "bare table": "Date | Status\r\n--- | ---\r\n2026-01-31 | {status}\r\n\r\n{fact}\r\n",
    "table": "| Status | Date |\n|:--|:--|\n| {status} | 2026-01-31 |\n\n## Context\n\n{fact}\n",
}


@pytest.fixture
def agent(root):
    put(root, FILLER)
    return Agent(root)


def records(text):
    return [path for path in indexed(text) if path.startswith("repo:")]


@pytest.mark.parametrize("status", ["Rejected", "proposed", "On hold", "Accepted"])
@pytest.mark.parametrize("form", FORMS)
def test_any_status_but_accepted_stands_beside_a_record(agent, serve, form, status):
    put(agent.folder, {"docs/adr/001-queue.md": FORMS[form].format(status=status, fact=FACT)})
    server = serve(*AUTO, cwd=agent.folder)
    texts = [
        agent.starts(*AUTO),
        agent.asks(QUESTION, *AUTO),
        server.text("recall", query=QUESTION),
        server.text("search", pattern="rabbit"),
        server.text("ls", dir="repo:docs/adr"),
    ]
    for text in texts:
        [line] = [line for line in text.split("\n") if "001-queue" in line]
        assert (f"status: {status}" in line) == (status != "Accepted"), line
    [listed] = [line for line in texts[0].split("\n") if "001-queue" in line]
    assert listed.endswith(FACT) and "2026" not in listed


@pytest.mark.parametrize("status", ["Accepted (2020), later rejected", "Superseded by ADR-0123"])
def test_a_status_is_shown_as_written_and_retires_nothing(agent, status):
    old = FORMS["section"].format(status=status, fact=FACT)
    put(agent.folder / "docs/adr", {"0001-queue.md": old, "0123-kafka.md": "We use Kafka."})
    assert f"0001-queue (undated, status: {status})" in agent.starts(*AUTO)


@pytest.mark.parametrize("named, found", [("arch/log", ["repo:arch/log/a"]), ("../outside", [])])
def test_auto_takes_the_folder_of_adr_tools_if_it_is_inside(agent, tmp_path, named, found):
    put(agent.folder, {".adr-dir": f"{named}\r\n", "arch/log/a.md": FACT})
    put(tmp_path, {"outside/a.md": FACT})
    assert records(agent.starts(*AUTO)) == found


def test_a_folder_outside_the_repository_is_not_read(agent, root, tmp_path):
    put(tmp_path, {"outside/a.md": FACT})
    for command in "brief", "doctor":
        done = run("--root", root, command, "--repo-notes", "../outside", cwd=agent.folder)
        assert done.returncode == 0 and "RabbitMQ" not in done.out
