"""The topics and their cases, by name."""

import importlib
import inspect
import pkgutil

from benchmarks import cases
from benchmarks.rows import UNMEASURED, Row
from gramian._bench.errors import BenchError, reason_for

# The page starts with these. Other topics follow by name.
FIRST = ("formulations", "dense", "accuracy", "products", "neighbours", "gradients", "tensors")
GPU = "gpu"


def topics():
    found = sorted(module.name for module in pkgutil.iter_modules(cases.__path__))
    return [*(name for name in FIRST if name in found), *(n for n in found if n not in FIRST)]


def module_of(topic):
    return importlib.import_module(f"{cases.__name__}.{topic}")


def cases_of(topic):
    module = module_of(topic)
    return [
        f"{topic}.{name}"
        for name, member in vars(module).items()
        if inspect.isgeneratorfunction(member)
        and member.__module__ == module.__name__
        and not name.startswith("_")
    ]


def chosen(names):
    """The cases that these names of topics and cases stand for; by default all of the CPU's."""
    found = []
    for name in names or [topic for topic in topics() if topic != GPU]:
        topic = name.partition(".")[0]
        if topic not in topics():
            raise BenchError(f"There is no topic {topic!r}: use {', '.join(topics())}.")
        if name != topic and name not in cases_of(topic):
            raise BenchError(f"There is no case {name!r}: use {', '.join(cases_of(topic))}.")
        found += cases_of(topic) if name == topic else [name]
    return list(dict.fromkeys(found))


def rows_of(name):
    topic, _, case = name.partition(".")
    return getattr(module_of(topic), case)()


def collected(name):
    """A case's rows. What it yielded before it failed is kept."""
    rows = []
    try:
        rows.extend(rows_of(name))
    except Exception as error:
        rows.append(Row(name, detail=reason_for(error), verdict=UNMEASURED))
    return rows
