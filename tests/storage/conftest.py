from contextlib import closing

import pytest

from adbandit.core.config import make_settings
from adbandit.storage import open_log, open_registry
from tests.support.servers import BACK_ENDS, back_end


@pytest.fixture(params=BACK_ENDS)
def settings(request, tmp_path):
    with back_end(request.param) as stores:
        yield make_settings({"data_dir": tmp_path, "storage": {"versions": 3}, **stores})


@pytest.fixture
def log(settings):
    with closing(open_log(settings)) as log:
        yield log


@pytest.fixture
def registry(settings):
    with closing(open_registry(settings)) as registry:
        yield registry
