"""Compares never, always and conditional splitting: python -m tests.bench.split --help"""

import argparse
from bisect import bisect_left
from itertools import accumulate
from pathlib import Path
from statistics import fmean, quantiles

from tests.bench import traffic
from tests.bench.split_cluster import Cluster, Costs

COLUMNS = ("requests", "split", "TTFT", "p99", "gap", "p99", "total")


def figures(cluster):
    """Return a row of the table. Times are in ms, and are means unless they are called p99."""
    served, gaps = cluster.served, sorted(cluster.gaps.items())
    first = [request.first_token_seconds for request in served]
    counts = list(accumulate(tokens for _, tokens in gaps))
    times = (
        fmean(first),
        quantiles(first, n=100)[-1],
        sum(seconds * tokens for seconds, tokens in gaps) / counts[-1],
        gaps[bisect_left(counts, 0.99 * counts[-1])][0],
        fmean(request.total_seconds for request in served),
    )
    share = fmean(request.is_split for request in served)
    return len(served), f"{share:.0%}", *(f"{1000 * seconds:.1f}" for seconds in times)


def run(mode, args):
    """Every mode has the same number of workers. Under `never`, they all decode."""
    if args.trace:
        clients = ((at / args.speed, asks) for at, asks in traffic.trace(args.trace))
    else:
        clients = traffic.clients(args.traffic, args.clients, args.seed)
    prefillers = 0 if mode == "never" else args.prefill_workers
    costs = Costs(cache_tokens=args.cache_tokens, transfer_tokens_per_second=args.transfer_rate)
    cluster = Cluster(args.workers - prefillers, prefillers, mode, costs)
    cluster.play(clients, args.seconds)
    return cluster


def main():
    parser = argparse.ArgumentParser(formatter_class=argparse.ArgumentDefaultsHelpFormatter)
    add, shapes = parser.add_argument, list(traffic.SHAPES)
    add("--traffic", nargs="+", choices=shapes, default=["rollouts", "documents"], help="to mix")
    add("--clients", type=int, default=16, help="conversations at once")
    add("--seed", type=int, default=0, help="of the traffic")
    add("--trace", type=Path, help="play a trace in Mooncake's format instead")
    add("--speed", type=float, default=1, help="how much faster than recorded to play it")
    add("--seconds", type=float, default=120, help="during which requests arrive")
    add("--workers", type=int, default=8, help="of both roles together")
    add("--prefill-workers", type=int, default=2, help="how many of them only prefill")
    add("--cache-tokens", type=int, default=Costs.cache_tokens, help="of each worker")
    add("--transfer-rate", type=float, default=Costs.transfer_tokens_per_second, help="tokens/s")
    args = parser.parse_args()
    print(f"{'simulated':<10}", *(f"{name:>8}" for name in COLUMNS))
    for mode in ("never", "always", "auto"):
        row = figures(run(mode, args))
        print(f"{mode:<10}", *(f"{figure:>8}" for figure in row), flush=True)


if __name__ == "__main__":
    main()
