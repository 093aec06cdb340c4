import pytest


@pytest.fixture
def write(tmp_path):
    """Save text or bytes, exactly as given, and return the path."""

    def write(content, name="events.csv"):
        path = tmp_path / name
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    return write


@pytest.fixture
def rows():
    """An `Interactions` as tuples in the caller's ids."""
    return lambda events: list(events.to_pandas().itertuples(index=False, name=None))
