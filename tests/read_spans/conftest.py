from tests.notify.conftest import notifying  # noqa: F401
from tests.spans.test_frameworks import mode, plays, source  # noqa: F401
from tests.stage.conftest import location, postgres, start, time  # noqa: F401
