import pytest

from longloom.errors import InputError, RunError
from longloom.launch.ray.cluster import Cluster


def with_nodes(monkeypatch, *gpus):
    nodes = [{"Alive": True, "Resources": {"CPU": 8, "GPU": count}} for count in gpus]
    monkeypatch.setattr("ray.nodes", lambda: [*nodes, {"Alive": False, "Resources": {"CPU": 8, "GPU": 8}}])


@pytest.mark.parametrize(("workers", "actors", "share"), [(4, 3, 0), (3, 1, 1), (3, 2, 0.5), (2, 2, 0.6)])
def test_workers_and_actors_that_fit_four_gpus_and_one_more_worker_that_does_not(
    monkeypatch, workers, actors, share
):
    with_nodes(monkeypatch, 3, 1)
    Cluster(private=False).check_capacity(workers, 1, True, actors, share)
    with pytest.raises(InputError, match="wait_for_nodes"):
        Cluster(private=False).check_capacity(workers + 1, 1, True, actors, share)


def test_waiting_shows_an_autoscaler_the_demand_and_ends_in_time(shared_ray):
    from ray.util import placement_group_table

    with pytest.raises(RunError, match="not grown enough in 1 s"):
        Cluster(private=False).check_capacity(40, 3, False, wait=1)
    (asked,) = [group for group in placement_group_table().values() if len(group["bundles"]) == 40]
    assert asked["bundles"][0] == {"CPU": 3} and asked["state"] == "REMOVED"
