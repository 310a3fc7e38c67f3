"""Scores from two teachers never share a signature, and no signature or setting holds a teacher's path."""

import json
import shutil
from dataclasses import replace

import pytest

from longloom.data_shards.teacher import DEFAULT_TEACHER
from longloom.errors import InputError
from longloom.eval.compare.systems import compare
from longloom.eval.stories import score_references
from longloom.storage.hub import TEACHER_FILES, cached_folder
from longloom.trainer.recipe import Judges
from tests.compared import entry


def test_a_teachers_folder_is_known_by_what_it_holds(corpus, tmp_path):
    folder = shutil.copytree(cached_folder(DEFAULT_TEACHER, TEACHER_FILES), tmp_path / "teacher")

    def golden(teacher):
        return score_references(
            corpus, "test", 4, ["sr-1"], teacher=str(teacher), judges=Judges(), device="cpu"
        )

    def beside(*findings):
        return compare([replace(entry(str(name)), findings=found) for name, found in enumerate(findings)])

    before = golden(folder)
    assert str(tmp_path) not in json.dumps(before.figures())
    folder = folder.rename(tmp_path / "moved")
    assert beside(before, golden(folder)).columns[0].cells["1"].gap.p == 1

    pooling = folder / "1_Pooling" / "config.json"
    by_first_token = {"pooling_mode_mean_tokens": False, "pooling_mode_cls_token": True}
    pooling.write_text(json.dumps(json.loads(pooling.read_text()) | by_first_token))
    after = golden(folder)
    assert after.metrics["sr-1"] != pytest.approx(before.metrics["sr-1"], abs=0.01)
    with pytest.raises(InputError, match="signatures of sr-1 differ"):
        beside(before, after)


def systems(*teachers):
    return [entry(f"system {seed}", seed, teacher=teacher) for seed, teacher in enumerate(teachers)]


def test_an_evaluation_without_the_teachers_revision_is_compared_with_a_note():
    comparison = compare(systems("lab/mini", "lab/mini@0123456789ab|style:prose"), metrics=["sr-1"])
    assert comparison.columns[0].cells["system 1"].gap
    for lacking in ("teacher's revision", "style"):
        assert sum(lacking in note and "system 0" in note for note in comparison.notes) == 1


@pytest.mark.parametrize(
    "teachers",
    [
        ("lab/mini", "lab/other@0123456789ab"),
        ("mini", "mini@sha256-0123456789ab"),
        ("lab/mini", "lab/mini@0123456789ab", "lab/mini@ba9876543210"),
        ("lab/mini", "lab/mini|style:prose", "lab/mini|style:lower"),
    ],
)
def test_other_teachers_and_styles_are_not_compared(teachers):
    with pytest.raises(InputError, match="signatures of sr-1 differ"):
        compare(systems(*teachers), metrics=["sr-1"])
