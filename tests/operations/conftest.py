import pytest

from services import Service


@pytest.fixture
def service(tmp_path, key):
    """Version 1, running detached."""
    made = Service(tmp_path / "my app 应用", key)
    made.release("1")
    made.install()
    made.operate("start", "--detach")
    yield made
    made.operate("stop", code=None)
