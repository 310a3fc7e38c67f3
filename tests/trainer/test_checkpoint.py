import json
import shutil

import pytest

from longloom.errors import InputError
from longloom.trainer.backbones.files import find_backbone
from longloom.trainer.plan import plan_run
from longloom.trainer.record.checkpoint import MANIFEST, Checkpoints, Progress
from longloom.trainer.run_folder import RunFolder
from tests.samples import begun, make_corpus, stories, tiny_recipe


def commit(checkpoints, step, best=None):
    checkpoints.commit(Progress(step, best or step), lambda folder: (folder / "weights").write_text("12345"))


@pytest.fixture
def checkpoints(tmp_path):
    made = Checkpoints(tmp_path / "checkpoints")
    for step in (1, 2):
        commit(made, step)
    return made


def test_a_checkpoint_cut_off_while_it_was_written_is_skipped(checkpoints):
    def die(folder):
        (folder / "weights").write_text("12")
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        checkpoints.commit(Progress(3, 3), die)
    assert checkpoints.steps() == [1, 2] and checkpoints.newest_whole().step == 2


@pytest.mark.parametrize("file", ["weights", MANIFEST])
def test_a_damaged_checkpoint_is_skipped_and_kept_aside(checkpoints, file, caplog):
    (checkpoints.folder(2) / file).write_text("12346")
    assert checkpoints.newest_whole().step == 1 and file in caplog.text
    checkpoints.set_aside_after(1)
    assert checkpoints.steps() == [1]
    assert (checkpoints.root / "step-00000002.damaged-1" / file).read_text() == "12346"


def test_a_run_whose_checkpoints_are_all_damaged_does_not_start_afresh(checkpoints):
    for step in (1, 2):
        (checkpoints.folder(step) / "weights").unlink()
    with pytest.raises(InputError, match="No checkpoint"):
        checkpoints.newest_whole()


def test_a_newer_format_is_refused_and_not_taken_for_damage(checkpoints):
    manifest = checkpoints.folder(2) / MANIFEST
    manifest.write_text(json.dumps(json.loads(manifest.read_text()) | {"format_version": 3}))
    with pytest.raises(InputError, match="Upgrade"):
        checkpoints.newest_whole()


def test_pruning_spares_the_newest_the_best_and_the_one_being_read(checkpoints):
    for step in (3, 4, 5, 6):
        commit(checkpoints, step, best=2)
    checkpoints.pin(3).touch()
    checkpoints.prune(keep=2)
    assert checkpoints.steps() == [2, 3, 5, 6]


def test_rewinding_drops_later_lines_and_a_torn_one(tmp_path):
    run = RunFolder(tmp_path)
    run.metrics.path.write_text('{"step": 1, "loss": 3.0}\n{"step": 2, "loss": 2.0}\n{"step": 3, "lo')
    run.rewind(1)
    run.metrics.append({"step": 2, "loss": 1.0})
    assert run.metrics.read() == [{"step": 1, "loss": 3.0}, {"step": 2, "loss": 1.0}]


@pytest.mark.parametrize("change", [{"seed": 1}, {"batch": 5}, {"random_model__width": 16}, {"lr": 0.5}])
def test_another_experiment_in_the_same_folder_is_refused_by_name(corpus, tmp_path, change):
    begun(tiny_recipe(corpus, tmp_path))
    with pytest.raises(InputError, match=f"{next(iter(change)).replace('__', '.')} was"):
        plan_run(tiny_recipe(corpus, tmp_path, **change))


def test_another_corpus_in_the_same_folder_is_refused(corpus, tmp_path):
    begun(tiny_recipe(corpus, tmp_path / "run"))
    with pytest.raises(InputError, match="data was the corpus"):
        plan_run(tiny_recipe(make_corpus(tmp_path / "other", stories(3)), tmp_path / "run"))


def test_what_a_resumed_run_may_change(corpus, tmp_path, caplog):
    begun(tiny_recipe(corpus, tmp_path, precision="bf16"))
    changes = {"workers": 3, "zero": 2, "micro_batch": 1, "log_every": 5, "evaluation__limit": 2, "steps": 30}
    assert plan_run(tiny_recipe(corpus, tmp_path, precision="auto", **changes)).recipe.precision == "bf16"
    assert "schedule is recomputed" in caplog.text


def test_epochs_set_the_length_when_steps_do_not(corpus, tmp_path):
    assert plan_run(tiny_recipe(corpus, tmp_path, steps="null", epochs=2)).recipe.steps == 12  # 46 / 4


def test_a_run_whose_checkpoints_were_deleted_is_not_overwritten(corpus, exported, tmp_path):
    shutil.copytree(exported, begun(tiny_recipe(corpus, tmp_path)).run.model)
    with pytest.raises(InputError, match="no checkpoint to go on from"):
        plan_run(tiny_recipe(corpus, tmp_path))


def test_an_unfinished_run_as_init_is_pointed_out(corpus, exported, tmp_path, caplog):
    origin = begun(tiny_recipe(corpus, tmp_path / "origin")).run
    shutil.copytree(exported, origin.model)
    commit(origin.checkpoints, 1)
    plan_run(tiny_recipe(corpus, tmp_path / "next", init=origin.path))
    assert "only 1 of its 20 steps" in caplog.text


def test_a_backbone_without_an_embedding_for_mask_is_refused(corpus, exported, tmp_path):
    folder = shutil.copytree(exported, tmp_path / "backbone")
    shutil.copyfile(find_backbone("facebook/bart-base") / "tokenizer.json", folder / "tokenizer.json")
    with pytest.raises(InputError, match="261 embeddings for 50265 tokens"):
        plan_run(tiny_recipe(corpus, tmp_path / "run", backbone=folder))


def test_a_damaged_older_manifest_does_not_stop_pruning(checkpoints):
    commit(checkpoints, 3)
    (checkpoints.folder(2) / MANIFEST).write_text("{")
    checkpoints.prune(keep=2)
    assert checkpoints.steps() == [2, 3]


def test_weights_are_as_readable_as_the_files_beside_them(task, checkpoints):
    checkpoints.commit(Progress(3, 3), lambda to: task.save_model(task.build_model().state_dict(), 3, to))
    assert len({file.stat().st_mode & 0o044 for file in checkpoints.folder(3).iterdir()}) == 1


def test_a_bad_copy_on_a_node_does_not_condemn_a_checkpoint_in_object_storage(s3):
    checkpoints = Checkpoints(s3 / "checkpoints")
    for step in (1, 2, 3):
        commit(checkpoints, step)
    checkpoints.prune(keep=2)
    (checkpoints.local_folder(3) / "weights").write_text("")
    assert checkpoints.newest_whole().step == 3 and checkpoints.steps() == [2, 3]
    assert (checkpoints.local_folder(3) / "weights").read_text() == "12345"


@pytest.mark.parametrize("place", ["tmp_path", "s3"])
def test_a_reader_of_the_metrics_gets_each_new_line_and_all_after_a_rewind(place, request):
    metrics, cursor = RunFolder(request.getfixturevalue(place)).metrics, (0, b"")

    def news(*steps, loss=1.0):
        nonlocal cursor
        for step in steps:
            metrics.append({"step": step, "loss": loss})
        lines, cursor = metrics.read_on(cursor)
        return [line["step"] for line in lines]

    assert [news(), news(1, 2), news(), news(3, 4), news(5)] == [[], [1, 2], [], [3, 4], [5]]
    metrics.rewind(1)
    assert [news(), news(2)] == [[1], [2]]
    metrics.rewind(1)
    assert news(2, 3, loss=2.0) == [1, 2, 3]
