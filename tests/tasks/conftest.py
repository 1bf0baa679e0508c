import pytest

from economies import *  # noqa: F403
from squares import write_squares


@pytest.fixture(scope="session")
def squares(tmp_path_factory):
    """The folder, and each photo's true class numbers."""
    folder = tmp_path_factory.mktemp("squares")
    return folder, write_squares(folder)


@pytest.fixture
def folder(squares):
    return squares[0]
