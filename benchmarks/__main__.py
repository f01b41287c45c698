"""Measure, and print the results as a Markdown table."""

import argparse
import importlib
import pkgutil
import sys
import time
import traceback
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context

import pytest

import benchmarks
from benchmarks import _table
from benchmarks._load import private_settings

_FIRST = ("stamp", "receipt", "workflow", "ingest", "phoenix", "unfiltered", "million", "transports", "shapes")
_LAST = ("risk",)


def _modules() -> list[str]:
    found = {module.name for module in pkgutil.iter_modules(benchmarks.__path__) if module.name[0] != "_"}
    return [*_FIRST, *sorted(found - {*_FIRST, *_LAST}), *_LAST]


def _measure(name: str) -> tuple[list[str], bool]:
    """The module's lines, and whether it failed. One that lacks a program has not failed."""
    lines, failed = [], False

    def add(line: str) -> None:
        lines.append(line)
        print(line, flush=True)

    try:
        for row in importlib.import_module(f"benchmarks.{name}").measure():
            add(_table.line(name, row))
    except pytest.skip.Exception as reason:
        add(_table.remark(name, f"Not measured: {reason}"))
    except Exception as error:
        traceback.print_exc()
        add(_table.remark(name, f"Failed with {type(error).__name__}"))
        failed = True
    return lines, failed


def main() -> None:
    modules = _modules()
    parser = argparse.ArgumentParser("make bench ARGS=", description=__doc__)
    parser.add_argument("names", nargs="*", metavar="MODULE", help=f"by default all: {', '.join(modules)}")
    parser.add_argument(
        "--write", action="store_true", help="replace these modules' published rows in docs/performance.md"
    )
    options = parser.parse_args()
    if unknown := set(options.names) - set(modules):
        parser.error(f"no module {', '.join(sorted(unknown))}: choose from {', '.join(modules)}")
    hardware = _table.hardware()
    if options.write and options.names and not _table.is_from(hardware):
        parser.error("the table in docs/performance.md is from another machine, so only a whole run may write to it")

    print(hardware, "", *_table.HEADER, sep="\n", flush=True)
    failures = []
    for name in options.names or modules:
        began = time.monotonic()
        # A process for each, so that none inherits another's heap, threads or tracer provider.
        with private_settings(), ProcessPoolExecutor(1, get_context("fork")) as apart:
            lines, failed = apart.submit(_measure, name).result()
        print(f"{name} took {time.monotonic() - began:.0f} s", file=sys.stderr)
        if failed:
            failures.append(name)
        elif options.write:
            _table.write(hardware, name, lines)
    sys.exit(f"Failed: {', '.join(failures)}" if failures else 0)


if __name__ == "__main__":
    main()
