import pytest

from .shop import (
    Ruled,
    shop,
)


@pytest.fixture
def pool(redis):
    rig = Ruled(redis, shop())
    yield rig
    rig.clear()
