"""A store in memory, whose summaries are written when the test says so."""


class MemoryStore:
    def __init__(self, write=lambda job: f"{job.kind} {job.key[-6:]}"):
        self.entries, self.orders, self.reads = {}, {}, 0
        self._write = write

    def read(self, keys):
        self.reads += 1
        return [self.entries.get(key) for key in keys]

    def set_if_absent(self, key, value):
        return self.entries.setdefault(key, value)

    def enqueue(self, job):
        self.orders[job.key] = job

    def write_all(self):
        while self.orders:
            key, job = self.orders.popitem()
            if entry := job.to_entry(self._write(job)):
                self.set_if_absent(key, entry)


def material(job):
    return job.build_request()["messages"][0]["content"]
