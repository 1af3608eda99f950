import pytest

from support import showcase
from support.web import Web


@pytest.fixture
def web(library):
    """On a published library, with the service down."""
    showcase.fill(library).sync()
    return Web(library)
