import re
import tomllib

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from otel_deadline.contract.vocabulary import SECOND
from otel_deadline_processor.engine.policy.file import SETTINGS, PolicyFile, write_task
from otel_deadline_processor.errors import SetupError
from tests.servers import ROOT


@pytest.fixture
def load(tmp_path):
    def load(content):
        (tmp_path / "policy.toml").write_bytes(content if isinstance(content, bytes) else content.encode())
        return PolicyFile.load(tmp_path / "policy.toml")

    return load


def test_the_example_in_the_docs_reads_the_same_when_saved_on_windows(load):
    example = re.search(r"```toml\n(.*?)```", (ROOT / "docs/policy.md").read_text(encoding="utf-8"), re.DOTALL)[1]
    assert load(example).tasks["export"]["timeout"] == 300 * SECOND
    assert load("\ufeff\r\n" + example.replace("\n", "\r\n")) == load(example)


@pytest.mark.parametrize(
    ("text", "fault"),
    [
        ("", "version: missing"),
        ("version = true", "version: must be text"),
        ("version = 1\nstall_after = 5", "stall_after: unknown"),
        ("version = 1\nlearn = 'no'", "learn: must be true or false"),
        ("version = 1\n[tasks.export]\nstall_afer = 5", "tasks.export.stall_afer: unknown"),
        ("version = 1\n[tasks.app.send]\nestimate = 5", "tasks.app.send: unknown.*in quotes"),
        ("version = 1\n[tasks.'a b']\nestimate = -5", 'tasks."a b".estimate: -5 is not a duration'),
        ("version = 1\n[defaults]\nmargin = nan", "defaults.margin: nan is not a duration"),
        ("version = 1\n[defaults]\nmargin = '5 minutes'", "defaults.margin: '5 minutes' is not a duration"),
        ("version = 1\n[defaults]\nstall_after = 0", "defaults.stall_after: must be above 0"),
        ("version = 1\ndefaults.tool_timeouts = 5", "defaults.tool_timeouts: must be a table"),
        ("version = 1\n[defaults.tool_timeouts]\nsearch = 0", "defaults.tool_timeouts.search: must be above 0"),
        ("version = 1\n[tasks.a.tool_timeouts]\ndb.query = 5", "tasks.a.tool_timeouts.db: .*in quotes"),
        ("version = 1\n[defaults.tool_timeouts]\n" + "".join(f"t{n} = 1\n" for n in range(201)), "limit is 200"),
        ("version = 1\n[[tasks]]\nname = 'a'", "tasks: must be a table"),
        ("version = 1\n[defaults]\nmargin = 5m", "not valid TOML.*line 3"),
        ("version = 1".encode("utf-16"), "not a TOML file in UTF-8"),
        ("version = " + "[" * 100_000, "TOML"),
    ],
    ids=lambda value: str(value)[-30:],
)
def test_a_fault_is_named_with_its_place(load, text, fault):
    with pytest.raises(SetupError, match=rf"policy\.toml: .*{fault}"):
        load(text)


names = st.sampled_from(["version", "learn", "defaults", "tasks", *SETTINGS]) | st.text(max_size=3)
values = st.recursive(
    st.booleans() | st.integers() | st.floats() | st.dates() | st.text("0123456789.smhd ٣", max_size=400),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(names, inner, max_size=3),
)


@settings(derandomize=True, deadline=None, max_examples=300)
@given(st.dictionaries(names, values, max_size=2), st.dictionaries(names, values, max_size=2))
def test_any_document_is_read_or_refused_in_one_line(top, task):
    try:
        read = PolicyFile.read({"version": "1", "tasks": {"t": task}} | top)
    except ValueError as error:
        assert str(error).isprintable()
    else:
        assert all(isinstance(value, str) or 0 <= value < 2**62 for value in read.tasks.get("t", {}).values())


@settings(derandomize=True, deadline=None)
@given(st.text(min_size=1, max_size=128))
def test_any_task_name_is_written_so_that_it_reads_back(task):
    written = write_task(task, {"estimate": 1_500_000_000})
    assert PolicyFile.read(tomllib.loads(f"version = 1\n{written}")).tasks == {task: {"estimate": 1_500_000_000}}
