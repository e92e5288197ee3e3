"""What stored usage costs, and whether the bill adds up through faults.

python -m tests.bench.usage read|cpu|faults
"""

import asyncio
import sys
import tempfile
import time
from contextlib import closing, suppress
from datetime import date, timedelta
from itertools import count
from pathlib import Path

import psutil
import yaml
from valkey import Valkey

from gateway.config import Config, LiveConfig
from gateway.config.valkey import ValkeyServer
from gateway.request.charge import Charge, total
from gateway.tenants.auth import Authenticator
from gateway.tenants.quota import next_month
from gateway.usage.ledger import Ledger
from gateway.usage.report import Days, open_store, report
from gateway.usage.store import Batch, Row, StoreError
from tests.real.billed_traffic import bill_through_faults, valkey_server
from tests.support.rig import Rig, ask
from tests.support.tenants import secret, sent_by, tenancy

CHARGE = Charge(1, 12_345, 10_000, 321, 500, 0.0018516, 0.0036, 0.0000541)
ROWS = [Row(f"team-{k % 50}", f"key-{k}", f"org/model-{m}") for k in range(1000) for m in range(5)]
YEARS = {
    "a calendar year": Days(date(2026, 1, 1), date(2026, 12, 31)),
    "a year with 60 single days": Days(date(2026, 1, 2), date(2027, 1, 30)),
}


def fill(store):
    """Every key uses every model on every day. A month that is read only whole gets one batch."""
    day = date(2026, 1, 1)
    for number in count(1):
        end = day + timedelta(days=1) if day.month == 1 else next_month(day)
        charge = total([CHARGE] * (end - day).days)
        batch = Batch("bench", number, [((day, row), charge) for row in ROWS])
        for _ in range(10):
            with suppress(StoreError):  # on a busy machine
                store.add(batch)
                break
        if (day := end) == date(2027, 2, 1):
            return


async def read(rig, folder):
    valkey, shared_state = rig.enter_context(valkey_server(folder, "--save", ""))

    def cpu_seconds():
        return time.process_time() + sum(psutil.Process(valkey.pid).cpu_times()[:2])

    for name, server in (("SQLite", None), ("Valkey", ValkeyServer(**shared_state))):
        with closing(open_store(server)) as store:
            fill(store)
            for label, days in YEARS.items():
                began_at, before = time.perf_counter(), cpu_seconds()
                rows = report(store, days)["rows"]
                took = f"{time.perf_counter() - began_at:.2f} s, CPU {cpu_seconds() - before:.2f} s"
                assert {row["requests"] for row in rows} == {(days.last - days.first).days + 1}
                print(f"{name}, {label}: {len(rows)} rows in {took}", flush=True)
    with Valkey.from_url(shared_state["url"]) as client:
        size = client.memory_usage("warmgate:usage:v1:2026-01-02", samples=0)
        print(f"Valkey: {size / len(ROWS):.0f} bytes a row")


async def cpu(rig, folder, requests=3000, seconds=10):
    """Compare the ledger's CPU with the whole gateway's, at the same rate of requests."""
    worker = await rig.stub(window=32_768)
    keys = [{"name": f"key-{k}", **secret(folder, f"{k}-key")} for k in range(1000)]
    settings = tenancy(folder, red={"keys": keys, "tokens_per_day": 10**12})
    settings |= {"workers": [worker.url], "prices": {"input": 0.4}}
    (path := folder / "warmgate.yaml").write_text(yaml.safe_dump(settings))
    process, client = await rig.process("--config", path)
    times = psutil.Process(process.process.pid).cpu_times
    before = sum(times()[:2])
    for number in range(requests):
        text = "A prompt of about two thousand tokens. " * 250 + str(number)
        assert (await client.post(ask(text), headers=sent_by(number % 1000))).status == 200
    whole = (sum(times()[:2]) - before) / requests
    print(f"A request: {1e6 * whole:.0f} µs")

    _, shared_state = rig.enter_context(valkey_server(folder, "--save", ""))
    await worker.stop()
    for name, server in (("SQLite", None), ("Valkey", shared_state)):
        for key_count in (10, 1000):
            config = Config(**settings, shared_state=server)
            tenants = Authenticator(config)
            callers = [tenants.identify({"x-api-key": f"{k}-key"}) for k in range(key_count)]
            ledger = Ledger(LiveConfig(config), tenants)
            await ledger.start()
            before = time.process_time()
            for number in range(requests):
                ledger.add(callers[number % key_count], "stub", CHARGE)
                if number % (requests // seconds) == 0:
                    await asyncio.sleep(1)
            await ledger.close()
            own = (time.process_time() - before) / requests
            print(f"{name}, {key_count} keys: {1e6 * own:.1f} µs, {own / whole:.2%}", flush=True)


async def faults(rig, folder):
    expected, stored = await bill_through_faults(rig, folder, requests=5000, frozen_seconds=60)
    for tenant, totals in expected.items():
        print(f"{tenant}: told {dict(totals)}\n{tenant}: stored {dict(stored[tenant])}")
    assert stored == expected


async def main(name):
    with tempfile.TemporaryDirectory() as folder:
        async with Rig(None) as rig:
            await {"read": read, "cpu": cpu, "faults": faults}[name](rig, Path(folder))


if __name__ == "__main__":
    asyncio.run(main(*sys.argv[1:]))
