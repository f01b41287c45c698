import pytest

from .wire import through_json, through_protobuf


@pytest.fixture(params=[through_protobuf, through_json], ids=["protobuf", "json"])
def decode(request):
    return request.param
