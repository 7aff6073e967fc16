"""The parts of the README, for tests that run or check them."""

import re

from tests.support.files import REPO

README = (REPO / "README.md").read_text(encoding="utf-8")


def blocks(language, text=README):
    return re.findall(rf"(?s)```{language}\n(.*?)```", text)


def table(header):
    rows = README.partition(f"\n{header}")[2].partition("\n\n")[0].splitlines()[2:]
    return [[cell.strip(" `") for cell in re.split(r"(?<!\\)\|", row)[1:-1]] for row in rows]


def jobs():
    """The text of each everyday job, by its title."""
    part = README.partition("\n## Everyday jobs\n")[2].partition("\n## ")[0]
    return dict(job.split("\n", 1) for job in part.split("\n### ")[1:])
