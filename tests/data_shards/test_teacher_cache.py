import numpy as np
import pytest
import torch
from safetensors.numpy import load_file, save_file

from longloom.data_shards.corpus.stream import HeldOut
from longloom.data_shards.corpus.teacher_cache import TeacherCache
from longloom.data_shards.teacher import Teacher, load_teacher
from longloom.errors import InputError
from longloom.launch.ray.parallel_map import ray_map
from longloom.storage.locations import copy_file


def test_cached_vectors_are_the_teachers(corpus):
    cache, records = TeacherCache(corpus, corpus.teacher), HeldOut(corpus, "train", None)
    for index in (0, 7, 22):
        entry = records[index].entry
        expected = load_teacher(corpus.teacher).embed(entry.record["sentences"])
        np.testing.assert_allclose(cache.vectors(entry), expected, atol=1e-3)


def test_a_shard_is_embedded_once_unless_its_file_is_damaged(corpus, tmp_path):
    cache, shards = TeacherCache(corpus, corpus.teacher, tmp_path), corpus.shards("train")

    def records_embedded(wanted):
        totals = [0]
        cache.fill(wanted, lambda done, total: totals.append(total))
        return totals[-1]

    assert records_embedded(shards[:1]) == 6
    assert records_embedded(shards[:2]) == 6
    assert records_embedded(shards[:2]) == 0
    next(cache.folder.iterdir()).write_bytes(b"cut")
    assert records_embedded(shards[:2]) == 6


def assert_is_the_corpus_cache_within_one_step_of_fp16(cache, corpus):
    own, records = TeacherCache(corpus, corpus.teacher), HeldOut(corpus, "train", None)
    for entry in (records[index].entry for index in range(len(records))):
        np.testing.assert_allclose(cache.vectors(entry), own.vectors(entry), rtol=2**-10, atol=1e-6)


def test_more_threads_give_the_same_vectors(corpus, tmp_path):
    cache = TeacherCache(corpus, corpus.teacher, tmp_path)
    torch.set_num_threads(2)
    cache.fill(corpus.shards("train"), lambda done, total: None)
    assert_is_the_corpus_cache_within_one_step_of_fp16(cache, corpus)


def test_a_node_never_takes_its_copy_of_another_or_an_earlier_cache(corpus, s3, tmp_path):
    entry = HeldOut(corpus, "train", None)[0].entry
    local = TeacherCache(corpus, corpus.teacher)
    (name,) = [file.name for file in local.folder.glob(f"{entry.shard.sha256}.*")]
    tensors = load_file(local.folder / name)
    for root, factor in (("a", 1), ("b", -1), ("a", -1)):
        cache = TeacherCache(corpus, corpus.teacher, s3 / root)
        save_file(tensors | {"vectors": factor * tensors["vectors"]}, tmp_path / name)
        copy_file(tmp_path / name, cache.folder / name)
        np.testing.assert_array_equal(cache.vectors(entry), factor * local.vectors(entry))


@pytest.mark.parametrize("place", ["tmp_path", "s3"])
def test_a_later_request_adds_what_is_missing_and_changes_nothing(corpus, place, request):
    root, shard, totals = request.getfixturevalue(place), corpus.shards("train")[0], []
    entries = [HeldOut(corpus, "train", None)[row].entry for row in range(shard.count)]
    reader = TeacherCache(corpus, corpus.teacher, root)

    def fill(rows):
        totals.append(0)
        cache = TeacherCache(corpus, corpus.teacher, root)
        cache.fill([shard], lambda done, total: totals.append(total), only={shard: rows})
        return totals[-1]

    assert fill({1, 4}) == 2
    first = reader.vectors(entries[4])
    with pytest.raises(InputError, match="cannot reach the teacher's embeddings"):
        reader.vectors(entries[0])
    assert [fill({1, 4}), fill({4}), fill({0, 4, 5}), fill(range(6))] == [0, 0, 2, 2]
    for entry in entries:
        expected = load_teacher(corpus.teacher).embed(entry.record["sentences"])
        np.testing.assert_allclose(reader.vectors(entry), expected, atol=1e-3)
    np.testing.assert_array_equal(reader.vectors(entries[4]), first)

    min(reader.folder.glob("*"), key=str).unlink()
    assert [fill(range(6)), fill(range(6))] == [2, 0]
    fresh = TeacherCache(corpus, corpus.teacher, root)
    assert [len(fresh.vectors(entry)) for entry in entries] == [len(e.record["sentences"]) for e in entries]


def test_another_commit_of_a_teacher_has_another_cache(corpus):
    assert len({TeacherCache(corpus, f"a/b@{digit * 40}").folder for digit in "01"}) == 2


def test_a_folder_that_holds_no_teacher_is_refused(tmp_path):
    with pytest.raises(InputError, match="Cannot load the teacher"):
        Teacher(str(tmp_path))


def test_ray_fills_it_with_the_same_vectors(shared_ray, corpus, tmp_path):
    on_cluster = TeacherCache(corpus, corpus.teacher, tmp_path)
    with ray_map(workers=1) as on_ray:
        on_cluster.fill(corpus.shards("train"), lambda done, total: None, on_ray)
    assert_is_the_corpus_cache_within_one_step_of_fp16(on_cluster, corpus)
