"""A run as a decorator, over other decorators."""

import asyncio
import functools

import pytest

import otel_deadline as od


def logged(function):
    @functools.wraps(function)
    def plain(*args):
        return function(*args)

    return plain


async def test_the_run_goes_on_in_a_coroutine_that_a_plain_decorator_hides(seen):
    @od.run("export", timeout=100, expect="report")
    @logged
    async def export(seconds):
        await seen.sleep(seconds)
        od.current().verify(True)
        return od.current()

    pending = export(1)
    assert od.current() is None
    assert seen.verdict(await pending) == "complete"
    with pytest.raises(TimeoutError):
        await export(1000)


def test_a_decorator_may_run_the_coroutine_by_itself(seen):
    async def work():
        return od.current()

    blocking = functools.wraps(work)(lambda: asyncio.run(work()))
    assert seen.verdict(od.run("export", expect=None)(blocking)()) == "unverified"


def test_a_class_method(seen):
    class Exporter:
        @od.run("export", expect=None)
        @classmethod
        def export(cls):
            return cls, od.current().task

    assert Exporter.export() == (Exporter, "export")
