"""What it costs to find one request's causes, in microseconds of CPU, for prompts near 15k tokens.

python -m tests.bench.insight_cost
"""

import time
from statistics import mean, median

from gateway.diagnostics.findings import Findings
from gateway.diagnostics.observer import Observer, uncached_counter
from gateway.diagnostics.timeline import Timeline
from gateway.metrics.series import Metrics
from gateway.offline.setups import body_of, load_setups
from gateway.protocols.chat import CHAT
from gateway.request.outcome import RelayResult, RequestOutcome
from router import Usage
from tests.gateway.diagnostics.traffic import scripts, with_clock
from tests.support.models import model_folder


def costs(setup, spoil):
    observer = Observer(uncached_counter(Metrics()), Findings(), Timeline(2))
    for script in scripts(60, turns=30):
        for request in spoil(script):
            prepared, now = CHAT.prepare(body_of(request), setup.context), time.monotonic()
            tokens, _ = prepared.prefix.tokens, prepared.pools()
            attempts = (RelayResult(first_token_at=now, usage=Usage(tokens, 0, 8)),)
            outcome = RequestOutcome(CHAT.path, now, now, 200, prepared=prepared, attempts=attempts)
            started = time.thread_time()
            observer.observe(outcome, now, 16)
            if 12_000 < tokens < 18_000:
                yield 1e6 * (time.thread_time() - started)


if __name__ == "__main__":
    (setup,) = load_setups([], model_folder(), 32_768)
    for name, spoil in (("only grew", iter), ("with a clock", with_clock)):
        times = list(costs(setup, spoil))
        print(f"{name}: median {median(times):.0f}, mean {mean(times):.0f}, of {len(times)}")
