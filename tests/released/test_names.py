"""Released functions that nothing in the project calls any more, and that must keep working."""

from longloom.data_shards.build import Build
from longloom.data_shards.conventions import Conventions
from longloom.data_shards.pool import Pool
from longloom.data_shards.shards import write_shard


def test_a_pool_is_filled_and_read_by_records(tmp_path):
    (text := tmp_path / "text").write_text("Go. We Went.")
    reports, style = [], Conventions(lower_case=True)
    with Build.start(tmp_path / "out", False, [text], style, lambda *r: reports.append(r), Pool) as build:
        assert build.pool.add("train", build.reading([build.record("Go.", ["We Went."])], text)) == 1
        assert list(build.pool.records("train", True)) == [{"prompt": "go.", "sentences": ["we went."]}]
        assert reports == [(0, 1, "kB, reading text")]
        build.write("stories", (), {}, 10, None)


def test_a_shard_is_written_by_itself(tmp_path):
    shard = write_shard(tmp_path / "a.tar", [{"prompt": "Go.", "sentences": ["We went."]}])
    assert (shard.count, shard.size) == (1, (tmp_path / "a.tar").stat().st_size)
    assert (tmp_path / shard.index_name).exists()
