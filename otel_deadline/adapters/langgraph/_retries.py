"""Keeps LangChain and LangGraph from retrying once the budget has ended.

By default they retry any exception that they do not know, with a blocking pause before each try. So a refusal would be
tried again for seconds after the deadline, and the middleware would then turn it into an answer. None of them has a
hook for this, so the functions that decide on a retry are wrapped. A fallback needs nothing: it is refused at once.

`langchain` is optional and must not be imported from here. So each graph call wraps what has been imported by then.
"""

import sys
from collections.abc import Callable
from functools import partial
from typing import Any

from tenacity import retry_if_exception
from wrapt import wrap_function_wrapper

from otel_deadline import BudgetExhausted, current

_Watching = Callable[[], bool]


def _may_retry(watching: _Watching, error: BaseException) -> bool:
    """Besides a refusal, this stops the retry of a client's timeout that was the end of the budget."""
    if not watching():
        return True
    run = current()
    spent = run is not None and run.enforce and (run.cancelled or not run.available)
    return not (spent or isinstance(error, BudgetExhausted))


def _predicate(watching: _Watching, decide: Any, _: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    for given in (*args, *kwargs.values()):
        if isinstance(given, BaseException) and not _may_retry(watching, given):
            raise given  # If it were only told not to retry, older middleware would turn the error into an answer.
    return decide(*args, **kwargs)


def _tenacity(watching: _Watching, make: Any, _: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    retrying = make(*args, **kwargs)
    retrying.retry &= retry_if_exception(partial(_may_retry, watching))
    return retrying


_unwrapped = {
    ("langgraph.pregel._retry", "_should_retry_on"): _predicate,
    ("langchain.agents.middleware.model_retry", "should_retry_exception"): _predicate,
    ("langchain.agents.middleware.tool_retry", "should_retry_exception"): _predicate,
    ("langchain_core.runnables.retry", "RunnableRetry._sync_retrying"): _tenacity,
    ("langchain_core.runnables.retry", "RunnableRetry._async_retrying"): _tenacity,
}


def limit_retries(watching: _Watching) -> None:
    """Wrap each function once, for good. A wrapper acts only while `watching()` says that a graph call is open."""
    for module, name in list(_unwrapped):
        if module in sys.modules and (wrapper := _unwrapped.pop((module, name), None)):
            try:
                wrap_function_wrapper(sys.modules[module], name, partial(wrapper, watching))
            except AttributeError:  # The module is still being imported, or this release has no such function.
                _unwrapped[module, name] = wrapper
