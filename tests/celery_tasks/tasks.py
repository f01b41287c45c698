"""The Celery app that the tests send to, and that their workers run."""

import os
import signal
import time
from pathlib import Path

from celery import Celery, group
from celery.exceptions import Ignore, Reject

import otel_deadline as od

app = Celery("tasks", set_as_current=False)
app.conf.update(worker_prefetch_multiplier=1)


def task(name=None, **options):
    return lambda function: app.task(name=name or function.__name__, shared=False, **options)(function)


def verify(passed=True):
    od.current().verify(passed, source="destination")


def hang(started):
    """Say where the task runs, by a file that appears whole, and never return."""
    od.current().progress("begun")
    Path(f"{started}.new").write_text(str(os.getpid()))
    os.rename(f"{started}.new", started)
    time.sleep(600)


@task()
def plain(*_):
    run = od.current()
    return run and {"operation": run.operation_id, "deadline": str(run.deadline), "enforce": run.enforce}


@task(otel_deadline={"expect": "file"})
def deliver(*_, passed=True):
    verify(passed)


@task(otel_deadline={"expect": "file", "verify_within": 0})
def forget():
    pass


@task()
def report(task_id):
    """With one parameter, an error callback is sent as a task. Celery calls any other in place."""


@task()
def fail(*_):
    raise ValueError("SECRET")


@task(bind=True, max_retries=2, otel_deadline={"expect": "file"})
def flaky(self, failures, **options):
    if self.request.retries < failures:
        return self.retry(**{"countdown": 0, **options})
    return verify()


@task(autoretry_for=[ValueError], max_retries=1, default_retry_delay=0)
def hopeless():
    raise ValueError("SECRET")


@task(bind=True)
def own_run(self, key=None):
    with od.run("own", expect=None, key=key):
        if not self.request.retries:
            raise self.retry(countdown=0)


@task(bind=True)
def parent(self):
    deliver.apply_async(headers=self.request.headers)


@task(bind=True, otel_deadline={"expect": "file"})
def replaced(self, *_):
    return self.replace(deliver.s())


@task(bind=True)
def fans_out(self, *_):
    return self.replace(group(deliver.s(), deliver.s()))


@task()
def takes_nothing():
    pass


@task(bind=True)
def loses_count(self):
    """As when the chord's keys expire, or Redis evicts them."""
    keys = (app.backend.get_key_for_group(self.request.group, suffix) for suffix in (".j", ".t", ".s"))
    time.sleep(1)  # The sender sets the chord's size as it sends the last task.
    app.backend.client.delete(*keys)


@task()
def ignore(*_):
    raise Ignore


@task(acks_late=True)
def refuse(marker):
    if marker is None or not Path(marker).exists():
        if marker:
            Path(marker).touch()
        raise Reject(requeue=marker is not None)


@task()
def stuck(started):
    hang(started)


@task(acks_late=True, reject_on_worker_lost=True, otel_deadline={"expect": "file"})
def stuck_once(started):
    if not Path(started).exists():
        hang(started)
    verify()


@task()
def crash():
    os.kill(os.getpid(), signal.SIGKILL)


@task(otel_deadline={"expect": "file"})
def work(seconds):
    time.sleep(seconds)
    verify()
