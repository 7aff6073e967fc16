"""The hooks' figures on a small set of coding notes, held to floors that only a collapse breaks."""

import pytest

from tests.benchmarks.quality import hook_figures
from tests.support.files import data_set
from tests.support.marks import posix_only


@pytest.mark.slow
@posix_only("quick process starts")
def test_the_hooks_name_the_right_notes_in_few_characters(tmp_path):
    data = data_set("coding-notes.json")
    figures = hook_figures(data, tmp_path)
    assert figures["notes named at the start"] == 1
    assert figures["prompts with a right note named"] >= 0.8
    assert figures["characters, answerable prompt"] <= 650
    assert figures["characters, silent prompt"] <= 150
