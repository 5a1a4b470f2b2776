import pytest

from agents import Backend, Site, new_database, postgres


@pytest.fixture(scope="session")
def server():
    with postgres() as address:
        yield address


@pytest.fixture
def site(request, tmp_path):
    """On SQLite, unless the test is marked `on_both` or `on_postgres`."""
    is_shared = getattr(request, "param", None) == "postgres"
    made = Site(tmp_path / "代理 one", new_database(request.getfixturevalue("server")) if is_shared else None)
    yield made
    made.stop()


@pytest.fixture
def another_host(site, tmp_path):
    made = []
    yield lambda: made.append(site.on_another_host(tmp_path / f"host {len(made)}")) or made[-1]
    for each in made:
        each.stop()


@pytest.fixture
def backend():
    made = Backend()
    yield made
    made.close()
