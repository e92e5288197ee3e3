"""What every usage store must do."""

import random
from collections import Counter
from datetime import date, timedelta

from gateway.request.charge import Charge
from gateway.usage.report import Days, report
from gateway.usage.store import Batch, Row

DAY = date(2026, 3, 14)


def assert_a_repeated_batch_counts_once(store):
    row = Row('=red "team",\\', "läptop", "a/b")
    charge = Charge(1, 2**31, 3, 4, 5, 1e-07, 0.25, 0)
    for writer, number in (("a", 1), ("a", 1), ("a", 2), ("a", 1), ("b", 1), ("a", 2)):
        store.add(Batch(writer, number, [((DAY, row), charge)]))
    (found,) = report(store, Days(DAY, DAY))["rows"]
    assert found == row._asdict() | Charge(3, 3 * 2**31, 9, 12, 15, 3e-07, 0.75, 0)._asdict()


def assert_any_range_is_the_sum_of_its_days(store):
    rng, start = random.Random(0), date(2027, 11, 20)
    days = [start + timedelta(days=n) for n in range(140)]
    charges = [
        ((day, Row(tenant, "", "m")), Charge(1, rng.randrange(1000)))
        for day in days
        for tenant in rng.sample("abcd", 2)
    ]
    store.add(Batch("a", 1, charges))
    edges = [day for day in days if day.day in (1, 2, 15, 28, 29, 30, 31)]
    for _ in range(60):
        first, last = sorted(rng.choices(edges, k=2))
        expected = Counter()
        for (day, row), charge in charges:
            if first <= day <= last:
                expected[row.tenant] += charge.prompt_tokens
        rows = report(store, Days(first, last))["rows"]
        assert {row["tenant"]: row["prompt_tokens"] for row in rows} == expected
