import json
import os
import time
from itertools import count, islice

import psutil
import pytest

from longloom.data_shards import parallel_map
from longloom.errors import InputError, RunError
from longloom.launch.ray import parallel_map as on_ray
from longloom.launch.ray.parallel_map import actor_map, ray_map

pytestmark = pytest.mark.usefixtures("shared_ray")


def mapped(function, items, **options):
    with ray_map(**options) as parallel:
        yield from parallel(function, items)


def test_endless_items_are_read_a_little_ahead_and_come_back_in_order_and_in_silence(capfd):
    numbers = count()
    results = mapped(lambda number: time.sleep(0.2 * (number % 3 == 0)) or number, numbers, workers=2)
    assert list(islice(results, 5)) == [0, 1, 2, 3, 4]
    results.close()
    assert next(numbers) == 7
    assert capfd.readouterr() == ("", "")


def test_slow_items_run_side_by_side_and_are_yielded_as_they_finish(tmp_path):
    def meet(item):
        mine, awaited = item
        (tmp_path / mine).touch()
        deadline = time.monotonic() + 60
        while not (tmp_path / awaited).exists() and time.monotonic() < deadline:
            time.sleep(0.02)
        return (tmp_path / awaited).exists()

    results = mapped(meet, [("first", "second"), ("second", "yielded")])
    assert next(results)
    (tmp_path / "yielded").touch()
    assert list(results) == [True]


@pytest.mark.parametrize("failing", [1, None])
def test_our_errors_arrive_unchanged_and_in_their_turn(failing):
    def items():
        yield from range(2)
        raise InputError("In reading.")

    def work(item):
        if item == failing:
            raise RunError("In working.")
        return item

    seen = []
    with pytest.raises((InputError, RunError)) as caught:
        seen.extend(mapped(work, items(), workers=2))
    expected = ([0], RunError, "In working.") if failing else ([0, 1], InputError, "In reading.")
    assert (seen, caught.type, str(caught.value)) == expected


def test_any_other_failure_is_one_line(capfd):
    with pytest.raises(RunError, match=r"^A task failed.*ZeroDivisionError.*memory\.$"):
        list(mapped(lambda item: 1 / item, [0]))
    assert capfd.readouterr() == ("", "")
    with pytest.raises(InputError, match="No node of the cluster has 64 GPU"), actor_map(1, 1, gpus=64):
        pass


@pytest.mark.slow
def test_actors_take_turns_outlive_a_crash_and_end_with_the_block(tmp_path):
    def work(item):
        if item == 2 and not (tmp_path / "crashed").exists():
            (tmp_path / "crashed").touch()
            os._exit(1)
        return item, os.getpid()

    with actor_map(2, 1) as parallel:
        items, processes = zip(*parallel(work, range(6)), strict=True)
    assert items == (0, 1, 2, 3, 4, 5)
    assert processes[1] == processes[3] == processes[5] != processes[2] == processes[4]
    running = [psutil.Process(process) for process in processes if psutil.pid_exists(process)]
    assert not psutil.wait_procs(running, timeout=60)[1]


@pytest.mark.slow
def test_a_task_that_kills_its_process_is_not_tried_for_ever():
    with pytest.raises(RunError, match="A task failed"):
        list(mapped(os._exit, [1]))


def tale(number, sentences):
    return " ".join(f"Anna rang bell {number} on day {day}, didn't she?" for day in range(sentences))


def story_input(folder):
    rows = [{"prompt": f"Prompt {n % 17}.", "story": tale(n % 17, 1 + n % 17 % 5)} for n in range(20)]
    rows += [{"story": "Alone."}, {"prompt": "Nothing.", "story": "<newline>"}]
    files = {"a.jsonl": rows, "test.jsonl": rows[3:6]}
    for name, content in files.items():
        (folder / name).write_text("\n".join(map(json.dumps, content)))
    (folder / "names").write_text("Anna\n")
    return "stories a.jsonl --test test.jsonl --max-sentences 3 --female-names names --paper-style"


def book_input(folder):
    for number, paragraphs in enumerate((9, 0, 12, 1, 7)):
        text = "\n\n".join(tale(100 * number + each, 2) for each in range(paragraphs))
        (folder / f"{number}.txt").write_text(f"CHAPTER I\n\n{text}")
    return "books . --sentences 2"


def parallel_input(folder):
    for language in ("en", "de"):
        lines = [f"{language} ü {number % 50}" if number % 4 else "" for number in range(1, 60)]
        (folder / f"documents.{language}").write_text("\n".join(lines), encoding="utf-8")
        (folder / f"lone.{language}").write_text("\n".join(filter(None, lines)), encoding="utf-8")
    return "parallel documents.en documents.de lone.en lone.de --split 6/2/2"


@pytest.mark.parametrize(
    ("write_input", "fingerprint"),
    [
        (story_input, "6fdb36a33d274f4e"),
        (book_input, "cb68ecd647a75744"),
        (parallel_input, "3e3143424ed223dd"),
    ],
)
def test_a_cluster_prepares_what_one_process_does(write_input, fingerprint, cli, tmp_path, monkeypatch):
    (tmp_path / "in").mkdir()
    monkeypatch.chdir(tmp_path / "in")  # Ray's workers are elsewhere, and cannot follow these paths.
    command = ["prepare", *write_input(tmp_path / "in").split(), "--shard-size", 8, "--json", "--out"]
    tasks, result = [], on_ray._result
    monkeypatch.setattr(on_ray, "_result", lambda task: tasks.append(task) or result(task))
    monkeypatch.setenv("RAY_ADDRESS", "auto")  # As in a Ray job.
    alone = cli(*command, "../alone")
    assert alone.json["fingerprint"] == fingerprint and not tasks

    monkeypatch.setattr(parallel_map, "_CHUNK_CHARACTERS", 700)
    monkeypatch.setattr(on_ray, "_MOST_TASKS", 2)
    on_cluster = cli(*command, "../together", "--cluster", "auto")
    assert on_cluster.json == alone.json and notices(on_cluster) == notices(alone) != []
    files = [
        {path.name: path.read_bytes() for path in (tmp_path / out).iterdir()} for out in ("alone", "together")
    ]
    assert files[0] == files[1]
    assert len(tasks) > len(files[0]) // 2 + 2


def notices(outcome):
    return [line for line in outcome.err.splitlines() if not line.startswith("Preparing:")]


def test_a_cluster_stops_at_the_first_fault_and_says_nothing_of_later_files(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(parallel_map, "_CHUNK_CHARACTERS", 700)
    story_input(tmp_path)
    (tmp_path / "empty.jsonl").write_text('{"story": "..."}')
    command = ["prepare", "stories", "test.jsonl", "empty.jsonl", "a.jsonl", "--out", "corpus"]
    alone, on_cluster = cli(*command), cli(*command, "--cluster", "auto")
    assert (on_cluster.code, notices(on_cluster)) == (2, notices(alone))
    assert "empty.jsonl holds no stories" in on_cluster.err and not (tmp_path / "corpus").exists()


def test_a_bad_address_is_refused_before_any_input_is_read(cli, tmp_path, monkeypatch):
    monkeypatch.setattr("ray.is_initialized", lambda: False)
    outcome = cli(
        "prepare", "books", tmp_path / "absent.txt", "--out", tmp_path / "c", "--cluster", "no-port"
    )
    assert outcome.code == 2 and "Cannot join the Ray cluster at no-port" in outcome.err
