import pytest

from squares import write_squares


@pytest.fixture(scope="session")
def squares(tmp_path_factory):
    """The folder, and each photo's true class numbers."""
    folder = tmp_path_factory.mktemp("squares")
    return folder, write_squares(folder)


@pytest.fixture
def folder(squares):
    return squares[0]


@pytest.fixture(autouse=True)
def _with_few_bundles(tmp_path):
    """Looking for near-duplicates and tuning a network take most of so small a run."""
    (tmp_path / "registry.yaml").write_text(
        "bundles: {audit: {enabled: false}, speed: {enabled: false}}"
    )
