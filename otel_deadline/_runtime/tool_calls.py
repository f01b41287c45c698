"""Turns a tool call that has ended into progress, for `Run.tool` and for adapters alike."""

from typing import Self

from otel_deadline._guard import contain
from otel_deadline._runtime.base_run import BaseRun
from otel_deadline._runtime.blocks import Step
from otel_deadline._runtime.long_calls import OpenCall
from otel_deadline._runtime.options import Tool
from otel_deadline._runtime.tool_results import arguments_of, result_of
from otel_deadline._runtime.values import label
from otel_deadline.contract.digest import digest
from otel_deadline.loops.results import failure_of

ANY_TOOL = Tool()


def record_call(
    run: BaseRun,
    name: str,
    tool: Tool,
    arguments: object,
    result: object,
    *,
    failed: bool = False,
    call: OpenCall | None = None,
    counted: bool = True,
) -> bool:
    """End `call`, report it, and return whether it brought anything new.

    With `failed`, `result` is the exception or the error's text. With no `call` it is a graph's node, which is judged
    only by time unless it is `counted`.
    """
    kind = type(result)
    is_cancel = issubclass(kind, BaseException) and not issubclass(kind, Exception)
    if call:
        run._calls.end(call, "failed" if failed else "finished", has_result=not is_cancel, arguments=arguments)
    if run._closed or is_cancel:
        return False
    failed = failed or issubclass(kind, Exception)
    try:
        arguments = arguments_of(tool, name, arguments)
        result = failure_of(result) if failed else result_of(tool, result)
    except Exception as error:  # Report it whole: with no report at all, a working agent would seem to hang.
        contain("choose a tool's fields", error)
    fingerprint = digest(run._key, b"progress", (name, arguments, result))
    if not counted:
        return run._record_progress(fingerprint)
    run._stamp_fingerprint(fingerprint)
    is_new = run._progress.report_call(
        fingerprint,
        call.name_to_send() if call else label("name", name),
        failure=digest(run._key, b"failure", (name, result)) if failed else None,
        began_in=call.turn if call else None,
        is_node=call is None,
    )
    if not is_new and run._progress.may_be_polling():
        run._calls.look_for_a_sleep()
    return is_new


class ToolStep(Step):
    """A step whose arguments and result are the run's progress. Made by `Run.tool`."""

    _kind = "tool"
    _arguments: object = None
    result: object = None
    """Set it to what the tool returned."""

    def __enter__(self) -> Self:
        super().__enter__()
        if self._call:
            self._call.is_own_tool = True
        return self

    def _end_call(self, call: OpenCall, error: BaseException | None) -> None:
        result = self.result if error is None else error
        try:
            record_call(
                self._run, self.name or "", ANY_TOOL, self._arguments, result, failed=error is not None, call=call
            )
        except Exception as fault:
            contain("record a tool call", fault)
