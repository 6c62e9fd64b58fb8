"""cases.json: the machine, and the rows of every case that has run on it."""

import datetime
import json

from benchmarks.rows import UNMEASURED, Row
from gramian._bench import store
from gramian._bench.errors import BenchError
from gramian._bench.machine import Machine

FILE = "cases.json"


class Record:
    """Saves after every case. Without a folder it keeps nothing."""

    def __init__(self, folder, machine=None):
        self.path, self.machine, self.cases = folder and folder / FILE, machine, {}
        if self.path and self.path.exists():
            stored = json.loads(self.path.read_text(encoding="utf-8"))
            earlier, self.cases = Machine(**stored["machine"]), stored["cases"]
            self.machine = machine or earlier
            if _hardware(earlier) != _hardware(self.machine):
                raise BenchError(
                    f"{self.path} is from {_hardware(earlier)}, and this is "
                    f"{_hardware(self.machine)}. Delete it, or give another --out."
                )

    def add(self, name, rows, seconds):
        self.cases[name] = {
            "day": datetime.datetime.now(datetime.UTC).date().isoformat(),
            "source": self.machine.source,
            "seconds": round(seconds, 1),
            "rows": [vars(row) for row in rows],
        }
        if self.path:
            stored = {"machine": vars(self.machine), "cases": self.cases}
            store.write_text(self.path, json.dumps(stored, indent=1, ensure_ascii=False) + "\n")

    def rows(self, name):
        return [Row(**row) for row in self.cases.get(name, {}).get("rows", ())]

    def is_done(self, name):
        return name in self.cases and all(row.verdict != UNMEASURED for row in self.rows(name))


def _hardware(machine):
    return machine.name("gpu" if machine.gpu else "cpu")
