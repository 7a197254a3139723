import os
import uuid

import pytest
from endpoint import Endpoint
from hypothesis import settings
from postgres import Cluster, find_program

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def isolated(tmp_path, monkeypatch):
    """No test touches the checkout, a developer's database or a paid model."""
    monkeypatch.chdir(tmp_path)
    for name in list(os.environ):
        if name == "TOOLWEAVE_DB" or name.startswith(("OPENAI_", "ANTHROPIC_", "LANGSMITH_", "LANGCHAIN_")):
            monkeypatch.delenv(name)


@pytest.fixture(scope="session")
def cluster():
    find_program("initdb")
    with Cluster() as running:
        yield running


@pytest.fixture
def sqlite_db(tmp_path):
    return f"sqlite:///{tmp_path}/runs.db"


@pytest.fixture
def postgres_db(cluster):
    name = f"test_{uuid.uuid4().hex}"
    yield cluster.create_database(name)
    cluster.drop_database(name)


@pytest.fixture(params=["sqlite", "postgres"])
def db(request):
    """The URL of an empty database of each kind."""
    return request.getfixturevalue(f"{request.param}_db")


@pytest.fixture
def paid():
    """What a test's tools have paid."""
    return []


@pytest.fixture
def endpoint():
    """A scripted model server; set its `script`."""
    with Endpoint() as running:
        yield running
    assert running.complaints == []
