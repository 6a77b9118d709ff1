import sqlite3

import pytest

import geostreamz as gs
from tests.connectors.databases.postgres import PASSWORD, postgis


class Postgres:
    def __init__(self, port, tls):
        import psycopg

        self.port, self.tls, self.url = port, tls, f"postgresql://fleet@127.0.0.1:{port}/postgres"
        self.connection = psycopg.connect(self.url, password=PASSWORD, autocommit=True)

    def __call__(self, statement):
        cursor = self.connection.execute(statement)
        return cursor.fetchall() if cursor.description else None

    def output(self, table="work.fixes", **options):
        return gs.outputs.PostGIS(**{"url": self.url, "password": PASSWORD, "table": table} | options)

    def query(self, text, **options):
        return gs.Sql(self.url, text, **{"password": PASSWORD} | options)


class Sqlite:
    def __init__(self, path):
        self.url, self.connection = f"sqlite:///{path}", sqlite3.connect(path, isolation_level=None, timeout=30)
        self.connection.execute("PRAGMA synchronous = OFF")

    def __call__(self, statement):
        return self.connection.execute(statement).fetchall()

    def query(self, text, **options):
        return gs.Sql(self.url, text, **options)


@pytest.fixture(scope="session")
def server():
    pytest.importorskip("psycopg")
    with postgis() as (port, tls):
        database = Postgres(port, tls)
        database("CREATE EXTENSION postgis")
        yield database
        database.connection.close()


@pytest.fixture
def sql(server):
    server("DROP SCHEMA IF EXISTS work CASCADE; CREATE SCHEMA work")
    server("DROP TABLE IF EXISTS public.fixes, public.owners, public.zones")
    return server


@pytest.fixture
def sqlite(folder):
    pytest.importorskip("sqlalchemy")
    database = Sqlite(folder / "fleet.db")
    yield database
    database.connection.close()


@pytest.fixture(params=["sqlite", pytest.param("sql", marks=pytest.mark.server, id="postgis")])
def database(request, folder):
    """Each kind of database in turn."""
    pytest.importorskip("sqlalchemy")
    return request.getfixturevalue(request.param)
