"""The profile, and how dbt's threads get their sessions."""

from contextlib import suppress
from dataclasses import dataclass
from threading import Thread
from types import SimpleNamespace
from typing import Any, cast
from unittest.mock import patch

import duckdb
from dbt.adapters.contracts.connection import AdapterResponse, Connection
from dbt.adapters.duckdb import environments
from dbt.adapters.duckdb.connections import DuckDBConnectionManager
from dbt.adapters.duckdb.credentials import DuckDBCredentials
from dbt.adapters.duckdb.environments.local import LocalEnvironment
from dbt.adapters.exceptions import FailedToConnectError

import openivm
from openivm._connection import _identifier, open_session

from .python_models import ModelSession
from .session import DbtSession
from .target_type import EitherType

_SETTINGS = {
    # dbt rebuilds a model by renaming and dropping, and its readers must then read the new one.
    "openivm_protect_views": False,
    # One thread's model may take any time.
    "openivm_lock_timeout_ms": 0,
}


@dataclass
class OpenIVMCredentials(DuckDBCredentials):
    @property
    def type(self) -> str:
        return "openivm"


def _is_lake(path: str) -> bool:
    return path.lower().startswith("ducklake:")


def _lake_name(creds: DuckDBCredentials) -> str:
    return _identifier(creds.path_derived_database_name(creds.path))


def _connect(path: str, read_only: bool, config: dict[str, Any]) -> DbtSession:
    # A lake is attached once the profile's extensions and secrets are there.
    return DbtSession(*open_session(":memory:" if _is_lake(path) else path, read_only, _SETTINGS | config))


class OpenIVMEnvironment(LocalEnvironment):
    @classmethod
    def initialize_db(cls, creds: DuckDBCredentials, plugins: Any = None) -> Any:
        if creds.is_motherduck:
            raise FailedToConnectError("openivm cannot use MotherDuck: make the profile's `path` a file or a DuckLake")
        # dbt-duckdb has no other way to change what it connects with, and the rest of its set-up is wanted.
        with patch.object(environments, "duckdb", SimpleNamespace(**vars(duckdb) | {"connect": _connect})):
            session = super().initialize_db(creds, plugins)
        if _is_lake(creds.path):
            path = creds.path.replace("'", "''")
            session.execute(f"ATTACH '{path}' AS {_lake_name(creds)}")
        return session

    @classmethod
    def initialize_cursor(cls, creds: DuckDBCredentials, cursor: Any, *more: Any, **named: Any) -> Any:
        if _is_lake(creds.path):
            cursor.execute(f"USE {_lake_name(creds)}")
        return super().initialize_cursor(creds, cursor, *more, **named)

    def submit_python_job(self, handle: Any, parsed_model: dict[str, Any], compiled_code: str) -> AdapterResponse:
        session = ModelSession(handle.cursor())
        self.run_python_job(session, session.table, parsed_model["alias"], compiled_code, self.creds)
        return AdapterResponse(_message="OK")


class OpenIVMConnectionManager(DuckDBConnectionManager):
    TYPE = EitherType("openivm")
    _reader: Thread | None = None

    @classmethod
    def open(cls, connection: Connection) -> Connection:
        # dbt-duckdb's code finds the environment in its own class.
        with cls._LOCK:
            environment: Any = DuckDBConnectionManager._ENV
            if environment is None or environment.creds != connection.credentials:
                DuckDBConnectionManager.close_all_connections()
                credentials = cast(DuckDBCredentials, connection.credentials)
                DuckDBConnectionManager._ENV = OpenIVMEnvironment(credentials)  # type: ignore[assignment]
            try:
                return super().open(connection)
            except openivm.Error as error:
                raise FailedToConnectError(str(error)) from error

    @property
    def session(self) -> DbtSession:
        """That of this thread."""
        return cast(DbtSession, self.get_thread_connection().handle.cursor())

    def read_ahead(self) -> None:
        """Lists the database's macros while dbt is busy in Python. The first refresh would have to wait for that."""

        def read(session: DbtSession) -> None:
            # The refresh that needs the listing meets the same error, and reports it.
            with session, suppress(openivm.Error), session.native() as native:
                native.list_macros()

        another = self.session.cursor()
        with self._LOCK:
            if self._reader is None:
                self._reader = Thread(target=read, args=[another])
                self._reader.start()
            else:
                another.close()

    def cleanup_all(self) -> None:
        reader, self._reader = self._reader, None
        if reader is not None:
            reader.join()
        super().cleanup_all()

    def add_begin_query(self) -> None:
        self.session.defer_begin()

    def add_commit_query(self) -> None:
        with self.exception_handler("COMMIT"):
            self.session.commit()
