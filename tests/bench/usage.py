"""What stored usage costs, and whether the bill adds up through faults.

python -m tests.bench.usage read|cpu|faults
"""

import asyncio
import os
import sys
import tempfile
import time
from contextlib import closing
from datetime import date, timedelta
from pathlib import Path

import psutil
import yaml

from gateway.config import Config, LiveConfig
from gateway.config.valkey import ValkeyServer
from gateway.request.charge import Charge
from gateway.tenants.auth import Authenticator
from gateway.usage.ledger import Ledger
from gateway.usage.report import Days, open_store, report
from gateway.usage.store import Batch, Row
from tests.real.billed_traffic import bill_through_faults, valkey_server
from tests.support.rig import Rig, ask
from tests.support.tenants import secret, sent_by, tenancy

CHARGE = Charge(1, 12_345, 10_000, 321, 500, 0.0018516, 0.0036, 0.0000541)
ROWS = [Row(f"team-{k % 50}", f"key-{k}", f"org/model-{m}") for k in range(1000) for m in range(5)]
YEARS = {
    "a calendar year": Days(date(2026, 1, 1), date(2026, 12, 31)),
    "a year with 60 single days": Days(date(2026, 1, 2), date(2027, 1, 30)),
}


async def read(rig, folder):
    """Every key uses every model on every day."""
    _, shared_state = rig.enter_context(valkey_server(folder, "--save", ""))
    for name, server in (("SQLite", None), ("Valkey", ValkeyServer(**shared_state))):
        with closing(open_store(server)) as store:
            for number in range(396):
                day = date(2026, 1, 1) + timedelta(days=number)
                store.add(Batch("bench", number + 1, [((day, row), CHARGE) for row in ROWS]))
            for label, days in YEARS.items():
                began_at = time.perf_counter()
                rows = report(store, days)["rows"]
                seconds = time.perf_counter() - began_at
                assert {row["requests"] for row in rows} == {(days.last - days.first).days + 1}
                print(f"{name}, {label}: {len(rows)} rows in {seconds:.2f} s", flush=True)
            if server:
                print(f"Valkey: {store._client.info('memory')['used_memory'] / 1e6:.0f} MB")
            else:
                print(f"SQLite: {os.path.getsize(store.address) / 1e6:.0f} MB")  # noqa: ASYNC240, PTH202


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
        os.environ["XDG_STATE_HOME"] = folder
        async with Rig(None) as rig:
            await {"read": read, "cpu": cpu, "faults": faults}[name](rig, Path(folder))


if __name__ == "__main__":
    asyncio.run(main(*sys.argv[1:]))
