import pytest

from agents import Backend, Site


@pytest.fixture
def site(tmp_path):
    made = Site(tmp_path / "代理 one")
    yield made
    made.stop()


@pytest.fixture
def backend():
    made = Backend()
    yield made
    made.close()
