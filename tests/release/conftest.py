import pytest

from tests.release.released import own_home


@pytest.fixture
def home():
    with own_home() as folder:
        yield folder
