"""A payment times out after it left the host. The retry asks the destination first, so the customer pays once.

Start `otel-deadline serve`, then run this file. The run ends `complete`, with no `unsafe_retry`.
"""

from opentelemetry import trace
from opentelemetry.sdk.trace import TracerProvider

import otel_deadline as od


class Bank:
    """Stands in for a payment provider whose first answer is lost on the way back."""

    def __init__(self) -> None:
        self.charges: list[str] = []

    def charge(self, reference: str, timeout: float | None) -> None:
        self.charges.append(reference)
        if len(self.charges) == 1:
            raise TimeoutError

    def has(self, reference: str) -> bool:
        return reference in self.charges


def pay(run: od.Run, bank: Bank, reference: str) -> None:
    for _ in range(3):
        try:
            with run.step("charge", timeout=10) as step, run.effect(reference):
                bank.charge(reference, timeout=step.timeout)
            return
        except TimeoutError:
            charged = bank.has(reference)  # The exception left the effect unsettled, and only the bank knows.
            od.reconcile(run.ticket, reference, committed=charged)
            if charged:
                return
    run.stop("tool_error", condition="charge")


def main() -> None:
    bank = Bank()
    with od.run("checkout", timeout=60, estimate=5, expect="charge") as run:
        pay(run, bank, "order-1042")
        run.verify(lambda: bank.has("order-1042"), source="destination")
    print(f"Operation {run.operation_id}: charged {len(bank.charges)} time(s)")


if __name__ == "__main__":
    provider = TracerProvider()
    provider.add_span_processor(od.DeadlineSpanProcessor())
    trace.set_tracer_provider(provider)
    main()
