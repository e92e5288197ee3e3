"""The default rule for splitting, beside never and always, on equal simulated workers."""

from statistics import fmean

import pytest

from tests.bench import traffic
from tests.bench.split_cluster import Cluster, Costs


def served(mode, clients):
    prefillers = 0 if mode == "never" else 1
    cluster = Cluster(4 - prefillers, prefillers, mode, Costs())
    cluster.play(traffic.clients(["agents", "documents"], clients, seed=1), until=30)
    return cluster.served


@pytest.mark.parametrize("clients", [8, 64])
def test_the_default_is_within_a_tenth_of_the_better_fixed_rule(clients):
    runs = {mode: served(mode, clients) for mode in ("never", "always", "auto")}
    means = {mode: fmean(request.total_seconds for request in run) for mode, run in runs.items()}
    assert means["auto"] <= 1.1 * min(means["never"], means["always"])
    assert 0.1 < fmean(request.is_split for request in runs["auto"]) < 0.5
