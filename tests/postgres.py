"""A PostgreSQL cluster of the tests' own, on loopback."""

import glob
import os
import shutil
import socket
import subprocess
import tempfile

import pytest

# PostgreSQL refuses to run as root.
SERVER_USER = "postgres" if os.geteuid() == 0 else None


def find_program(name):
    """CI must have every program; elsewhere the tests that need a missing one are skipped."""
    places = [os.environ["PATH"], *sorted(glob.glob("/usr/lib/postgresql/*/bin"), reverse=True), "/usr/sbin"]
    found = shutil.which(name, path=os.pathsep.join(places))
    if not found:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"{name} is not installed")
    return found


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


class Cluster:
    def __enter__(self):
        self.folder = tempfile.mkdtemp(prefix="toolweave-postgres-")
        self.port = free_port()
        if SERVER_USER:
            shutil.chown(self.folder, SERVER_USER)
        self._run("initdb", "-D", "data", "-U", "postgres", "-A", "trust", "-E", "UTF8", "--no-sync")
        self.start()
        return self

    def __exit__(self, *_):
        self.stop()
        shutil.rmtree(self.folder)

    def _run(self, program, *arguments):
        command = [find_program(program), *arguments]
        subprocess.run(command, cwd=self.folder, user=SERVER_USER, check=True, stdout=subprocess.DEVNULL)

    def start(self):
        options = f"-p {self.port} -c listen_addresses=127.0.0.1 -k {self.folder} -c max_connections=200"
        self._run("pg_ctl", "-D", "data", "-o", options, "-l", "log", "-w", "start")

    def stop(self):
        self._run("pg_ctl", "-D", "data", "-m", "immediate", "-w", "stop")

    def url(self, name="postgres"):
        return f"postgresql://postgres@127.0.0.1:{self.port}/{name}"

    def execute(self, sql):
        import psycopg

        with psycopg.connect(self.url(), autocommit=True) as connection:
            connection.execute(sql)

    def create_database(self, name):
        self.execute(f"CREATE DATABASE {name}")
        return self.url(name)

    def drop_database(self, name):
        self.execute(f"DROP DATABASE {name} WITH (FORCE)")
