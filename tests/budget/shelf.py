"""A shelf in memory, whose summaries are written when the test says so."""


class MemoryShelf:
    def __init__(self, write=lambda commission: f"{commission.kind} {commission.key[-6:]}"):
        self.entries, self.orders, self.reads = {}, {}, 0
        self._write = write

    def read(self, keys):
        self.reads += 1
        return [self.entries.get(key) for key in keys]

    def settle(self, key, value):
        return self.entries.setdefault(key, value)

    def order(self, commission):
        self.orders[commission.key] = commission

    def write_all(self):
        while self.orders:
            key, commission = self.orders.popitem()
            if entry := commission.entry(self._write(commission)):
                self.settle(key, entry)


def material(commission):
    return commission.request()["messages"][0]["content"]
