from gateway.diagnostics.causes.recent import GenerationalCache, SeenBlocks
from gateway.diagnostics.timeline import Timeline


def test_old_turns_go_and_a_shared_part_counts_once():
    def kept(part_of):
        recent = GenerationalCache(2000)
        for number in range(1, 1001):
            recent.put([number], number, 10, (part_of(number), 490))
        return [number for number in range(1, 1001) if recent.get(number)]

    assert kept(lambda number: number) == [997, 998, 999, 1000]
    assert 50 < len(kept(lambda number: 7)) <= 102


def test_old_blocks_go_unless_they_are_in_use():
    seen = SeenBlocks(100)
    for now in range(1, 200):
        assert seen.add([0, -1, now], now) == (2 if now > 1 else 0)
    assert (seen.add([0, -1, 199], 200), seen.add([0, -1, 1], 200)) == (3, 2)


def test_a_timeline_keeps_its_newest_buckets_and_merges_by_weight():
    timeline = Timeline(1, max_buckets=4)
    for now, part, whole in ((0, 1, 1), (1, 1, 1), (2, 0, 3), (3, 1, 1), (6, 1, 2), (7, 1, 2)):
        timeline.add(now, [("hits", part, whole)])
    plot = timeline.plot(3)
    assert (plot.seconds, plot.series) == (6, {"hits": [0.25, None, 0.5]})
