"""Reads the content of any object for a digest, without changing the object.

Much that looks like reading has effects. Pickling a `requests` response consumes its body, `repr` runs a lazy query,
and even `isinstance` wakes a lazy proxy. So this module looks at `type(value)` and at the attributes that the object
has stored, and runs an object's own code only where that is known to be safe. When what is stored does not tell one
value from another, it raises `Unreadable`.

The shapes that are returned end up in stored digests, so they must not change.
"""

import dataclasses
import enum
import io
import sys
from collections import ChainMap, UserDict, deque
from collections.abc import Callable, Iterator, Mapping, MappingView
from contextlib import suppress
from types import BuiltinFunctionType, FunctionType, MappingProxyType, MemberDescriptorType, ModuleType
from typing import Any


class Unreadable(Exception):
    """The content of a value cannot be seen, or not without changing the value."""


_PICKLE_HOOKS = ("__reduce_ex__", "__reduce__", "__getstate__", "__getnewargs_ex__", "__getnewargs__")
_SAFE_TO_PICKLE = (sys.stdlib_module_names - {"multiprocessing"}) | {"numpy", "pandas", "google"}
"""Packages whose pickling only reads, and gives the whole content. `google` is there for protobuf messages."""

_SET_VIEWS = (type({0: 0}.keys()), type({0: 0}.items()))
_VALUES_VIEW = type({0: 0}.values())


def simplify(value: Any, hash_of: Callable[[object], bytes]) -> object:
    """Return the object's content, one step nearer to plain data. Its members may be any objects.

    `hash_of` hashes bytes and the members of a set, which have no order of their own. Raises `Unreadable`.
    """
    kind = type(value)
    for base, exact in ((str, str.__str__), (int, int.__int__), (float, float.__float__)):
        if issubclass(kind, base):
            return exact(value)
    if issubclass(kind, bytes | bytearray | memoryview):
        return ["bytes", hash_of(bytes(value) if kind is memoryview else value).hex()]
    if issubclass(kind, set | frozenset) or issubclass(kind, _SET_VIEWS):
        members = _stored_members(value) if issubclass(kind, set | frozenset) else value
        return ["set", sorted(hash_of(member).hex() for member in members)]
    if issubclass(kind, dict | list | tuple):
        members = _stored_members(value)
        if not members and isinstance(_method(kind, "__iter__"), FunctionType):
            raise Unreadable  # It may load its members when they are first asked for.
        return members
    if issubclass(kind, _VALUES_VIEW):
        return list(value)
    if issubclass(kind, type | FunctionType | BuiltinFunctionType):
        return _name_of(value)
    if issubclass(kind, enum.Enum):
        return [kind.__qualname__, value.value if value.name is None else value.name]
    for parent in kind.__mro__:
        if reader := _READERS.get((_package(parent), parent.__name__)):
            return reader(value)
    if kind in (MappingProxyType, UserDict, ChainMap) or (issubclass(kind, Mapping) and _is_value_type(kind)):
        return dict(value)
    is_proxy = _owner(kind, "__class__") is not object
    is_stream = any(_owner(kind, name) for name in ("__next__", "__anext__", "__await__"))
    if is_proxy or is_stream or issubclass(kind, ModuleType | MappingView):
        raise Unreadable
    if (fields := _declared_fields(value)) is not None:
        return [kind.__qualname__, fields]
    return [kind.__qualname__, _pickled_state(value) if _is_safe_to_pickle(kind) else _stored_state(value)]


def fields_of(value: Any) -> dict[Any, Any] | None:
    """The stored fields of a dict, a dataclass or a pydantic model, by name. None for any other object."""
    kind = type(value)
    if issubclass(kind, dict):
        return dict(dict.items(value))
    if _owner(kind, "__class__") is not object:
        return None
    if _owner(kind, "__dataclass_fields__"):
        fields: Any = _declared_fields(value)
        names = (field.name for field in dataclasses.fields(kind) if field.compare)
        return None if fields is None else dict(zip(names, fields, strict=True))
    return _declared_fields(value) if _owner(kind, "__pydantic_fields__") else None  # type: ignore[return-value]


def content_of(value: Any) -> object:
    """What `simplify` reads in an object, or the object itself if it is unreadable, or is bytes or a set."""

    def refuse(part: object) -> bytes:
        raise Unreadable

    try:
        return simplify(value, refuse)
    except Exception:
        return value


def _owner(kind: type, name: str) -> type | None:
    """The class that gives `kind` this attribute."""
    return next((base for base in kind.__mro__ if name in vars(base)), None)


def _method(kind: type, name: str) -> object:
    owner = _owner(kind, name)
    return None if owner is None else vars(owner)[name]


def _package(kind: type) -> str:
    return str(kind.__module__).partition(".")[0]


def _is_value_type(kind: type) -> bool:
    """A class with a hash of its own promises that its instances do not change. IDs and URLs are such classes."""
    return _owner(kind, "__hash__") is not object and _method(kind, "__hash__") is not None


def _name_of(definition: Any) -> str:
    """A class or function is known by its name. A closure or a bound method also holds data, which a name lacks."""
    name: str = definition.__qualname__
    if type(definition) is FunctionType and "<" in name:
        raise Unreadable
    if type(definition) is BuiltinFunctionType and not isinstance(definition.__self__, ModuleType | type | None):
        raise Unreadable
    return name


def _stored_members(value: Any) -> Any:
    """The members of a subclass of a built-in container, read without the methods that it overrides."""
    if issubclass(type(value), dict):
        return dict(dict.items(value))
    base: Any = next(base for base in (list, tuple, set, frozenset) if issubclass(type(value), base))
    return list(base.__iter__(value))


def _dict_of(value: object) -> dict[str, Any]:
    try:
        stored = dict(object.__getattribute__(value, "__dict__"))
    except AttributeError:
        return {}
    stored.pop("_sa_instance_state", None)  # SQLAlchemy's link from a mapped object to its session.
    return stored


def _slots_of(value: object) -> dict[str, Any]:
    slots = {}
    for base in type(value).__mro__:
        if "__slots__" in vars(base):
            for name, slot in vars(base).items():
                if type(slot) is MemberDescriptorType:
                    with suppress(AttributeError):  # The slot is empty.
                        slots[name] = slot.__get__(value)
    return slots


def _declared_fields(value: Any) -> object:
    """The fields that equality uses in a dataclass, or a pydantic or attrs model. None for any other object."""
    kind = type(value)
    if _owner(kind, "__dataclass_fields__"):
        stored = _dict_of(value) | _slots_of(value)
        names = [field.name for field in dataclasses.fields(kind) if field.compare]
        if any(name not in stored and hasattr(_method(kind, name), "__get__") for name in names):
            return None  # A descriptor keeps the field under another name, or would load it from a database.
        return [stored.get(name, _method(kind, name)) for name in names]
    if _owner(kind, "__pydantic_fields__"):
        public = {name: field for name, field in _dict_of(value).items() if not name.startswith("_")}
        return public | (_slots_of(value).get("__pydantic_extra__") or {})
    if _owner(kind, "__attrs_attrs__") and not issubclass(kind, BaseException):
        stored = _dict_of(value) | _slots_of(value)
        return [[kind], {field.name: stored[field.name] for field in kind.__attrs_attrs__ if field.eq}, None, None]
    return None


def _is_safe_to_pickle(kind: type) -> bool:
    """Whether the class has its own way to be pickled, and that way can be trusted to change nothing."""
    hooks = {name: owner for name in _PICKLE_HOOKS if (owner := _owner(kind, name)) and owner is not object}
    if not hooks or any(_package(owner) == "multiprocessing" for owner in hooks.values()):
        return False
    if _is_value_type(kind) and not _owner(kind, "__iter__"):
        return True
    written_in_python = [owner for name, owner in hooks.items() if isinstance(vars(owner)[name], FunctionType)]
    return all(_package(owner) in _SAFE_TO_PICKLE for owner in written_in_python)


def _pickled_state(value: object) -> list[object]:
    """What `pickle` would keep. Unlike a `repr`, it is never cut short and holds no addresses."""
    return [list(part) if issubclass(type(part), Iterator) else part for part in value.__reduce_ex__(4)[1:]]


def _stored_state(value: Any) -> list[object]:
    """The object's attributes, in the shape that `_pickled_state` gives for a class with no pickling of its own."""
    kind = type(value)
    attributes, slots = _dict_of(value), _slots_of(value)
    if issubclass(kind, BaseException):
        return [value.args, attributes | slots]
    if any(isinstance(vars(base).get("__new__"), BuiltinFunctionType) for base in kind.__mro__[:-1]):
        raise Unreadable  # A base class that is written in C keeps state that is no attribute.
    stored = [*attributes.values(), *slots.values()]
    if not stored:
        raise Unreadable  # Only its address tells it from another.
    is_iterable = _owner(kind, "__iter__") or _owner(kind, "__aiter__")
    if is_iterable and not (_is_value_type(kind) or any(map(_holds_members, stored))):
        raise Unreadable  # Its members are somewhere else, as with a query that has not run yet.
    return [[kind], (attributes or None, slots) if slots else attributes or None, None, None]


def _holds_members(stored: Any) -> bool:
    return any(issubclass(type(stored), base) and base.__len__(stored) for base in (list, tuple, dict, set, deque))


def _http_response(response: Any) -> object:
    """The status, URL and body. Headers hold dates and request IDs, so they count only if there is no body."""
    stored = _dict_of(response)
    body = stored.get("_content")  # Both libraries keep the body here once it is read. Neither has a public test.
    if not isinstance(body, bytes):
        raise Unreadable
    url = stored.get("url") or getattr(stored.get("_request"), "url", None)
    headers = {name.lower(): text for name, text in response.headers.items() if name.lower() != "date"}
    return ["Response", response.status_code, str(url), body or headers]


def _httpx_request(request: Any) -> object:
    return ["Request", request.method, str(request.url), request.content]  # It raises if the body is a stream.


_READERS: dict[tuple[str, str], Callable[[Any], object]] = {
    ("sqlite3", "Row"): lambda row: ["Row", row.keys(), list(row)],
    ("sqlalchemy", "Row"): lambda row: ["Row", row._fields, list(row)],
    ("sqlalchemy", "RowMapping"): dict,
    ("requests", "Response"): _http_response,
    ("requests", "PreparedRequest"): lambda request: ["Request", request.method, request.url, request.body],
    ("httpx", "Response"): _http_response,
    ("httpx2", "Response"): _http_response,
    ("httpx", "Request"): _httpx_request,
    ("httpx2", "Request"): _httpx_request,
    ("_io", "BytesIO"): io.BytesIO.getvalue,
    ("_io", "StringIO"): io.StringIO.getvalue,
}
"""Classes that need a reader of their own, by package and name, so that none of the packages has to be imported."""
