"""Times the choice among many workers: python -m tests.bench.choice [WORKERS]"""

import sys
import time
from statistics import quantiles
from unittest.mock import patch

from gateway.simulator import EngineSpec
from router import Router, RoutingConfig
from tests.bench import traffic
from tests.bench.routing import fleet, simulate

workers = int(sys.argv[1]) if sys.argv[1:] else 256
admit, milliseconds = Router.admit, []


def timed(*arguments, **options):
    start = time.thread_time()
    lease = admit(*arguments, **options)
    milliseconds.append(1000 * (time.thread_time() - start))
    return lease


with patch.object(Router, "admit", timed):
    clients = traffic.clients(["rollouts", "documents", "support"], 4 * workers, seed=0)
    spec = EngineSpec(cache_tokens=262_144, block_tokens=128)
    simulate(clients, RoutingConfig(), fleet(spec, workers), until=30)
cuts = quantiles(milliseconds, n=100)
print(
    f"{workers} workers, {len(milliseconds)} choices with their bookkeeping, in ms of CPU: "
    f"p50 {cuts[49]:.2f}, p90 {cuts[89]:.2f}, p99 {cuts[98]:.2f}"
)
