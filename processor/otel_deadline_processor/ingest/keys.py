"""The keys that receipts may be signed with, and what each may write."""

import codecs
import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Final, Self

from otel_deadline.contract.signing import KEY_ID, is_signed
from otel_deadline.contract.vocabulary import EVENTS, HEARTBEAT, STAGE_EVENTS
from otel_deadline_processor.errors import SetupError
from otel_deadline_processor.toml import read_toml

_SETTINGS: Final = ("secret_env", "secret_file", "events")


@dataclass(frozen=True, slots=True)
class Key:
    secret: bytes = field(repr=False)
    events: frozenset[str] = frozenset(EVENTS)

    def may_write(self, event: str) -> bool:
        """Whether the key covers this event.

        Any key may write an event that the stage does not know, since such a receipt is evidence of nothing. `progress`
        covers `call`, so that a key file from before that event still covers all that a worker writes. A heartbeat
        needs a key that may begin an execution.
        """
        if event in STAGE_EVENTS:
            return False
        if event == HEARTBEAT:
            return not self.events.isdisjoint(("started", "accepted"))
        return event in self.events or event not in EVENTS or (event == "call" and "progress" in self.events)


@dataclass(frozen=True, slots=True)
class Keys:
    by_id: Mapping[str, Key]

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> Self:
        """Read a TOML file with a `[keys.ID]` table for each key.

        A `SetupError` quotes no value, since a secret may have been pasted where its name should stand.
        """
        path = Path(path)
        document = read_toml(path)
        tables = document.pop("keys", None)
        if document:
            raise SetupError(f"{path}: {next(iter(document))!r} is unknown; each key goes in a table [keys.ID]")
        if not isinstance(tables, dict) or not tables:
            raise SetupError(f"{path}: no keys; each key goes in a table [keys.ID]")
        return cls({name: _read_key(table, path.parent, f"{path}: key {name!r}") for name, table in tables.items()})

    def trust(self, event: str, time: int, attributes: Mapping[str, object]) -> bool:
        """Whether a key that may write this event signed it. The arguments are as sent, without their prefix."""
        key_id = attributes.get(KEY_ID)
        key = self.by_id.get(key_id) if isinstance(key_id, str) else None
        return key is not None and key.may_write(event) and is_signed(key.secret, event, time, attributes)


def _read_key(table: object, folder: Path, place: str) -> Key:
    if not isinstance(table, dict):
        raise SetupError(f"{place} must be a table, with secret_env or secret_file")
    for setting in table:
        if setting not in _SETTINGS:
            raise SetupError(f"{place}: {setting!r} is unknown; the settings are {', '.join(_SETTINGS)}")
    events = table.get("events", list(EVENTS))
    if not isinstance(events, list) or not events:
        raise SetupError(f"{place}: events must be a list of one or more of {', '.join(EVENTS)}")
    for number, event in enumerate(events, 1):
        if not isinstance(event, str) or event not in EVENTS:
            raise SetupError(f"{place}: item {number} of events is not one of {', '.join(EVENTS)}")
    return Key(_read_secret(table, folder, place), frozenset(events))


def _read_secret(table: dict[str, object], folder: Path, place: str) -> bytes:
    match table.get("secret_env"), table.get("secret_file"):
        case str(variable), None:
            secret = os.fsencode(os.environ.get(variable, "")).strip()
            lack = "the variable that secret_env names is not set, or is empty"
        case None, str(file) if "\0" not in file:
            try:
                secret = (folder / file).read_bytes().removeprefix(codecs.BOM_UTF8).strip()
            except OSError as error:
                raise SetupError(f"{place}: cannot read secret_file: {error.strerror}") from None
            lack = "secret_file is empty"
        case _:
            raise SetupError(f"{place} needs either secret_env or secret_file, as a string")
    if not secret:
        raise SetupError(f"{place}: {lack}")
    return secret
