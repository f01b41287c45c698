"""A report for the terminal. It is plain text, so that nothing in a name can be taken for markup."""

from collections.abc import Iterator, Sequence

from rich.cells import cell_len

from otel_deadline_processor.outputs import report_wording as words
from otel_deadline_processor.outputs.report import Json
from otel_deadline_processor.outputs.wording import counted, hold_notice, printable


def report_text(report: Json) -> str:
    """Lay out the answer of `/api/report`."""
    tasks = report["tasks"]
    if not tasks:
        body = [words.nothing_found(report)]
    else:
        body = list(_one_task(tasks[0]) if "periods" in tasks[0] else _tasks(tasks, report["more_tasks"]))
    notices = filter(None, (words.covered(report), words.expiry_notice(report), hold_notice(report)))
    return "\n".join(map(printable, (*notices, "", *body)))


def _name(task: Json) -> str:
    return f"{task['task'] or 'unknown'} in {task['service'] or 'unknown'}"


def _tasks(tasks: Sequence[Json], more: int) -> Iterator[str]:
    rows = [
        [
            _name(task),
            f"{task['runs']:,}",
            words.percent(task["share_verified"]),
            words.percent(task["share_undelivered"]),
            words.undelivered_tokens(task),
        ]
        for task in tasks
    ]
    yield from _aligned([["TASK", "RUNS", "VERIFIED", "DID NOT DELIVER", "TOKENS ON THOSE"], *rows])
    if more:
        yield f"and {counted(more, 'more task')}: raise --limit"
    yield ""
    yield from (f"{_name(task)}: {sentence}" for task in tasks for sentence in words.comparisons(task))
    yield "For one task's versions, stop causes, durations and tools, give --task and, if need be, --service."


def _one_task(task: Json) -> Iterator[str]:
    yield _name(task)
    yield from words.comparisons(task)
    yield ""
    columns = words.columns_of(task)
    rows = [["", *("all" if each is task else words.version_name(each) for each in columns)]]
    if len(columns) > 1 and any(standings := list(map(words.standing, columns[1:]))):
        rows.append(["", "", *standings])
    for heading, section in words.sections(task).items():
        rows.append([heading if section else f"{heading}: none seen"])
        rows += [[f"  {row.name} {row.remark}".rstrip(), *row.cells] for row in section]
    yield from _aligned(rows)


def _aligned(rows: Sequence[Sequence[str]]) -> Iterator[str]:
    """The first column to the left, and the others to the right. A row of one cell is a heading."""
    rows = [list(map(printable, row)) for row in rows]
    widths = [max(map(cell_len, column)) for column in zip(*(row for row in rows if len(row) > 1), strict=True)]
    for row in rows:
        gaps = [" " * (width - cell_len(cell)) for width, cell in zip(widths, row, strict=False)]
        yield "  ".join([row[0] + gaps[0], *map(str.__add__, gaps[1:], row[1:])]).rstrip()
