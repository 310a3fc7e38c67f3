import os
import time
from itertools import count, islice

import pytest

from longloom.data_shards.errors import InputError, RunError
from longloom.launch import ray_data
from longloom.launch.ray_data import ray_data_map

pytestmark = pytest.mark.usefixtures("shared_ray")


def test_endless_items_are_read_in_windows_and_come_back_in_order_and_in_silence(monkeypatch, capfd):
    monkeypatch.setattr(ray_data, "_WINDOW_BYTES", 3000)
    numbers = count()
    items = ((number, bytes(1000)) for number in numbers)
    results = ray_data_map(lambda item: time.sleep(0.2 * (item[0] % 3 == 0)) or item[0], items, workers=2)
    assert list(islice(results, 5)) == [0, 1, 2, 3, 4]
    results.close()
    assert next(numbers) <= 9
    assert capfd.readouterr() == ("", "")


def test_slow_items_run_side_by_side_and_are_yielded_as_they_finish(tmp_path):
    def meet(item):
        mine, awaited = item
        (tmp_path / mine).touch()
        deadline = time.monotonic() + 60
        while not (tmp_path / awaited).exists() and time.monotonic() < deadline:
            time.sleep(0.02)
        return (tmp_path / awaited).exists()

    results = ray_data_map(meet, [("first", "second"), ("second", "yielded")])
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
        seen.extend(ray_data_map(work, items(), workers=2))
    expected = ([0], RunError, "In working.") if failing else ([0, 1], InputError, "In reading.")
    assert (seen, caught.type, str(caught.value)) == expected


def test_any_other_failure_is_one_line(capfd):
    with pytest.raises(RunError, match=r"^A task failed.*ZeroDivisionError.*memory\.$"):
        list(ray_data_map(lambda item: 1 / item, [0]))
    assert capfd.readouterr() == ("", "")
    with pytest.raises(InputError, match="No node of the cluster has 64 GPU"):
        list(ray_data_map(str, [0], gpus=64))


@pytest.mark.slow
def test_a_task_that_kills_its_process_is_not_tried_for_ever():
    with pytest.raises(RunError, match="A task failed"):
        list(ray_data_map(os._exit, [1]))
