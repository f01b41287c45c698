from collections.abc import Iterable, Iterator

from otel_deadline.contract.vocabulary import ATTRIBUTES, EVENTS, LABEL_LIMIT, TERMS
from otel_deadline_processor.ingest.batch import MAX_ATTRIBUTES, MAX_FIELDS, MAX_READINGS, MAX_RECEIPTS

_TYPES = {
    "id32": "32 hex digits",
    "id16": "16 hex digits",
    "count": "count",
    "flag": "boolean",
    "instant": "instant",
    "seconds": "seconds",
    "label": "label",
    "digest": "digest",
}


def _names(names: Iterable[str]) -> str:
    return ", ".join(f"`{name}`" for name in names)


def events() -> Iterator[tuple[str, ...]]:
    yield "Event", "Written by", "Required", "Optional"
    for name, event in EVENTS.items():
        optional = _names(event.optional).replace(_names(TERMS), "the terms")
        yield f"`{name}`", event.writer, _names(event.required), optional


def attributes() -> str:
    lines = []
    for name, (kind, meaning, choices) in ATTRIBUTES.items():
        term = " A term." if name in TERMS else ""
        lines.append(f"- `{name}` ({_names(choices) or _TYPES[kind]}): {meaning}.{term}\n")
    return "".join(lines)


def limits() -> Iterator[tuple[str, ...]]:
    yield "What", "Limit", "Past it"
    yield "A label or digest", f"{LABEL_LIMIT} characters", "The receipt is refused"
    yield "`service.name`", f"{LABEL_LIMIT} characters", "It is cut"
    yield "Attributes on a receipt", f"{MAX_ATTRIBUTES}", "The receipt is refused"
    yield "Receipts, resources or scopes in a request", f"{MAX_RECEIPTS:,} of each", "The request is refused"
    yield (
        "Fields in a request, counted as JSON's commas or as bytes that could be protobuf tags",
        f"{MAX_FIELDS:,}, in a body of over {2 * MAX_FIELDS // 10**6} MB",
        "The request is refused",
    )
    yield "Attributes on a request's receipts, less repeats", f"About {MAX_READINGS:,}", "The request is refused"
    yield "JSON nesting", "As deep as Python can recurse: over 900 levels", "The request is refused"
