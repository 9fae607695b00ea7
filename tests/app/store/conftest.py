from contextlib import closing

import pytest

from app.store.backends.connect import connect

pytest.register_assert_rewrite("tests.app.store.helpers")


@pytest.fixture
def backend(store_url):
    with closing(connect(store_url, 10)) as connected:
        yield connected


@pytest.fixture
def sqlite(tmp_path):
    """A backend that no other test uses."""
    with closing(connect(f"sqlite:///{tmp_path}/own.db", 10)) as connected:
        yield connected


@pytest.fixture
def session_key(session):
    return f"default/{session}"
