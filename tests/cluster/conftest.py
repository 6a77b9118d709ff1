import dask
import pytest

from geostreamz.cluster.driver.assignment import Assignment
from geostreamz.cluster.worker_pool import WorkerPool
from tests.cluster.clusters import local_cluster


@pytest.fixture(scope="package")
def dask_cluster():
    """Three workers in processes of their own, which are started again if they die."""
    # Dask gives a worker up for good if it is down 15 s after it died, as when a later test has just killed it again.
    with dask.config.set({"distributed.deploy.lost-worker-timeout": "1d"}), local_cluster(3) as cluster:
        yield cluster


@pytest.fixture(scope="package")
def _client(dask_cluster):
    with dask_cluster.get_client() as client:
        yield client


@pytest.fixture
def client(_client):
    _client.wait_for_workers(3)
    return _client


@pytest.fixture
def pools(monkeypatch):
    """The worker pools that runs have made."""
    made, make = [], WorkerPool.__init__
    monkeypatch.setattr(WorkerPool, "__init__", lambda pool, *given: made.append(pool) or make(pool, *given))
    return made


@pytest.fixture
def assignments(monkeypatch):
    """The workers of each assignment of partitions that runs have made."""
    made, make = [], Assignment.__init__
    monkeypatch.setattr(Assignment, "__init__", lambda own, *given: made.append(given[1]) or make(own, *given))
    return made
