"""Compares the routing policies: python -m tests.bench.routing --help"""

import argparse
import asyncio
from collections import Counter
from pathlib import Path
from statistics import fmean, quantiles

from gateway.simulator import Client, EngineSpec, SimulatedEngine, Turn, play
from router import Prefix, RoutingConfig
from tests.bench import traffic
from tests.bench.live import Result, measure

POLICIES = ("warm", "round_robin", "least_loaded", "prefix_hash")
COLUMNS = ("requests", "prompt", "prefill", "saved", "mean ms", "p99 ms", "busiest")


def simulate(clients, config, spec, workers, **options):
    def turns(asks):
        for ask in asks:
            prefix = Prefix.of(ask.ids, scope="", session_id=ask.conversation.encode())
            yield Turn(prefix, ask.output_tokens, ask.pause_seconds)

    engines = [SimulatedEngine(spec) for _ in range(workers)]
    scripts = (Client(turns(asks), start_at) for start_at, asks in clients)
    return [
        Result(
            s.lease.worker, s.turn.prefix.tokens, s.cached_tokens, s.first_token_at - s.arrived_at
        )
        for s in play(scripts, engines, config, **options)
    ]


def figures(results, workers):
    prompt = fmean(result.prompt_tokens for result in results)
    prefill = prompt - fmean(result.cached_tokens for result in results)
    waits = [1000 * result.first_token_seconds for result in results]
    busiest = max(Counter(result.worker for result in results).values()) * workers / len(results)
    whole = (f"{number:.0f}" for number in (len(results), prompt, prefill))
    times = (f"{number:.0f}" for number in (fmean(waits), quantiles(waits, n=100)[-1]))
    return *whole, f"{1 - prefill / prompt:.1%}", *times, f"{busiest:.2f}"


def run(policy, args):
    config = RoutingConfig(policy=policy, max_wait_seconds=args.max_wait_seconds)
    if args.trace:
        clients = traffic.trace(args.trace)
    else:
        clients = traffic.clients(args.traffic, args.clients, args.seed)
    seconds = args.seconds or (float("inf") if args.trace else 120)
    if args.worker:
        return asyncio.run(measure(clients, config, args.worker, args.replicas, seconds))
    spec = EngineSpec(
        cache_tokens=args.cache_tokens, block_tokens=64, prefill_tokens_per_second=args.prefill_rate
    )
    options = {"replicas": args.replicas, "seed": args.seed, "until": seconds}
    return simulate(clients, config, spec, args.workers, **options)


def main():
    parser = argparse.ArgumentParser(formatter_class=argparse.ArgumentDefaultsHelpFormatter)
    add = parser.add_argument
    add("--traffic", nargs="+", choices=traffic.SHAPES, default=["agents"], help="shapes to mix")
    add("--trace", type=Path, help="play a trace in Mooncake's format instead")
    add("--policies", nargs="+", choices=POLICIES, default=POLICIES, help="what to compare")
    add("--clients", type=int, default=64, help="conversations at once")
    add("--seconds", type=float, help="of each run: 120, or the whole trace")
    add("--replicas", type=int, default=1, help="gateways, chosen at random for each request")
    add("--max-wait-seconds", type=float, default=RoutingConfig().max_wait_seconds, help="for room")
    add("--seed", type=int, default=0, help="of the traffic")
    add("--worker", action="append", metavar="URL", help="a real worker, used in real time")
    add("--workers", type=int, default=8, help="simulated workers, if there is no --worker")
    add("--cache-tokens", type=int, default=262_144, help="of each simulated worker")
    add("--prefill-rate", type=float, default=30_000, help="its prompt tokens a second")
    args = parser.parse_args()
    workers = len(args.worker) if args.worker else args.workers
    print(f"{'real' if args.worker else 'simulated':<12}", *(f"{name:>8}" for name in COLUMNS))
    for policy in args.policies:
        row = figures(run(policy, args), workers)
        print(f"{policy:<12}", *(f"{figure:>8}" for figure in row), flush=True)


if __name__ == "__main__":
    main()
