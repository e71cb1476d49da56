"""Each test runs on SQLite and on PostgreSQL."""

from contextlib import ExitStack, closing

import pytest

from adbandit.core.config import make_settings
from tests.support.books import Books
from tests.support.servers import new_database


@pytest.fixture(params=["sqlite", pytest.param("postgresql", marks=pytest.mark.servers)])
def stores(request):
    with ExitStack() as stack:
        yield {} if request.param == "sqlite" else {"database": stack.enter_context(new_database())}


@pytest.fixture
def settings(stores, tmp_path):
    return make_settings({"data_dir": tmp_path / "data"} | stores)


@pytest.fixture
def books(settings):
    with closing(Books(settings)) as made:
        made.put()
        made.start()
        yield made
