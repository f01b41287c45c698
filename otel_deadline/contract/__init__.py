"""The formats that the SDK, the stage and SDKs in other languages share.

| Module | Holds | Specified in |
|---|---|---|
| `vocabulary` | The names of events, attributes and stop causes | docs/receipts.md |
| `receipt` | `Receipt`, one fact about a run | docs/receipts.md |
| `reading` | Checks a span's attributes and turns them into a `Receipt` | docs/receipts.md |
| `signing` | The signature of a receipt | docs/receipts.md |
| `ticket` | The ticket, which carries a run or handoff to another process | docs/receipts.md |
| `digest` | The keyed digest that stands for a user's value in a receipt | docs/receipts.md |
"""

from otel_deadline.contract import digest, reading, receipt, signing, ticket, vocabulary
from otel_deadline.contract.receipt import Receipt
from otel_deadline.contract.ticket import Ticket, UnitContext

__all__ = ["Receipt", "Ticket", "UnitContext", "digest", "reading", "receipt", "signing", "ticket", "vocabulary"]
