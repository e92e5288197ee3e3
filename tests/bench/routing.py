"""Compares the routing policies: python -m tests.bench.routing --help"""

import argparse
import asyncio
from collections import Counter
from dataclasses import replace
from math import inf
from pathlib import Path
from statistics import fmean, quantiles

from gateway.simulator import Client, EngineSpec, SimulatedEngine, Turn, play
from gateway.simulator.cache import BlockCache
from router import Prefix, RoutingConfig, cache_scope
from tests.bench import traffic
from tests.bench.live import Result, measure

POOLED = "pooled"
POLICIES = ("warm", "round_robin", "least_loaded", "prefix_hash", POOLED)
COLUMNS = ("requests", "prompt", "prefill", "saved", "mean ms", "p99 ms", "busiest")


def fleet(spec, workers, *, first_holds=1, says_so=False):
    """The first engine holds a multiple of the others' size, and states theirs unless `says_so`."""
    tokens = int(first_holds * spec.cache_tokens)
    first = SimulatedEngine(replace(spec, cache_tokens=tokens) if says_so else spec)
    first.cache = BlockCache(tokens, spec.block_tokens)
    return [first, *(SimulatedEngine(spec) for _ in range(workers - 1))]


def pooled(spec, workers, *, first_holds=1):
    """The engines share one cache as large as all of theirs, so the choice of one costs no hit."""
    engines = fleet(spec, workers)
    cache = BlockCache(int((workers - 1 + first_holds) * spec.cache_tokens), spec.block_tokens)
    for engine in engines:
        engine.cache = cache
    return engines


def simulate(clients, config, engines, *, warm_up_seconds=0, **options):
    def turns(asks):
        for ask in asks:
            prefix = Prefix.of(ask.ids, scope=cache_scope(), session_id=ask.conversation.encode())
            yield Turn(prefix, ask.output_tokens, ask.pause_seconds)

    scripts = (Client(turns(asks), start_at) for start_at, asks in clients)
    return [
        Result(
            s.lease.worker, s.turn.prefix.tokens, s.cached_tokens, s.first_token_at - s.arrived_at
        )
        for s in play(scripts, engines, config, **options)
        if s.arrived_at >= warm_up_seconds
    ]


def figures(results, workers, scale):
    prompt = scale * fmean(result.prompt_tokens for result in results)
    prefill = prompt - scale * fmean(result.cached_tokens for result in results)
    waits = [1000 * result.first_token_seconds for result in results]
    busiest = max(Counter(result.worker for result in results).values()) * workers / len(results)
    whole = (f"{number:.0f}" for number in (len(results), prompt, prefill))
    times = (f"{number:.0f}" for number in (fmean(waits), quantiles(waits, n=100)[-1]))
    return *whole, f"{1 - prefill / prompt:.1%}", *times, f"{busiest:.2f}"


def run(policy, args):
    name = "least_loaded" if policy == POOLED else policy
    config = RoutingConfig(policy=name, max_wait_seconds=args.max_wait_seconds)
    if args.trace:
        clients = traffic.trace(args.trace)
    elif args.agent_traces:
        clients = traffic.agent_traces(args.agent_traces, args.clients, args.seed, args.scale)
    else:
        clients = traffic.clients(args.traffic, args.clients, args.seed)
    seconds = args.seconds or (inf if args.trace else 1200)
    if args.worker:
        return asyncio.run(measure(clients, config, args.worker, args.replicas, seconds))
    spec = EngineSpec(
        cache_tokens=args.cache_tokens // args.scale,
        block_tokens=64,
        prefill_tokens_per_second=args.prefill_rate / args.scale,
        output_token_seconds=args.output_token_seconds * args.scale,
    )
    if policy == POOLED:
        engines = pooled(spec, args.workers, first_holds=args.first_holds)
    else:
        engines = fleet(spec, args.workers, first_holds=args.first_holds, says_so=args.says_so)
    return simulate(
        clients,
        config,
        engines,
        warm_up_seconds=args.warm_up_seconds,
        replicas=args.replicas,
        sharing_seconds=args.sharing_seconds,
        has_kv_events=args.kv_events and policy != POOLED,
        seed=args.seed,
        until=seconds,
    )


def arguments():
    parser = argparse.ArgumentParser(formatter_class=argparse.ArgumentDefaultsHelpFormatter)
    add = parser.add_mutually_exclusive_group().add_argument
    add("--traffic", nargs="+", choices=traffic.SHAPES, default=["agents"], help="shapes to mix")
    add("--trace", type=Path, help="play arrivals in Mooncake's format")
    add("--agent-traces", type=Path, help="play recorded agents' sizes and pauses")
    add = parser.add_argument
    add("--policies", nargs="+", choices=POLICIES, default=POLICIES, help="what to compare")
    add("--clients", type=int, default=192, help="conversations at once")
    add("--seconds", type=float, help="of each run: 1200, or the whole of --trace")
    add("--replicas", type=int, default=1, help="gateways, chosen at random for each request")
    add("--max-wait-seconds", type=float, default=RoutingConfig().max_wait_seconds, help="for room")
    add("--seed", type=int, default=0, help="of the traffic")
    add("--worker", action="append", metavar="URL", help="a real worker, used in real time")
    add = parser.add_argument_group("simulated workers, if there is no --worker").add_argument
    add("--workers", type=int, default=8, help="how many")
    add("--cache-tokens", type=int, default=262_144, help="of each")
    add("--prefill-rate", type=float, default=30_000, help="prompt tokens a second")
    add("--output-token-seconds", type=float, default=0.01, help="in a request that runs alone")
    add("--scale", type=int, default=1, help="divides the tokens of --agent-traces, for speed")
    add("--sharing-seconds", type=float, help="replicas share state, with this delay")
    add("--kv-events", action="store_true", help="they publish KV events")
    add("--first-holds", type=float, default=1, help="this multiple of the size that it states")
    add("--says-so", action="store_true", help="the first states its true size")
    add("--warm-up-seconds", type=float, default=0, help="earlier requests are not counted")
    args = parser.parse_args()
    if args.scale != 1 and (args.worker or not args.agent_traces):
        parser.error("--scale needs --agent-traces and simulated workers")
    return args


def main():
    args = arguments()
    workers = len(args.worker) if args.worker else args.workers
    print(f"{'real' if args.worker else 'simulated':<12}", *(f"{name:>8}" for name in COLUMNS))
    for policy in args.policies:
        if not (args.worker and policy == POOLED):
            row = figures(run(policy, args), workers, args.scale)
            print(f"{policy:<12}", *(f"{figure:>8}" for figure in row), flush=True)


if __name__ == "__main__":
    main()
