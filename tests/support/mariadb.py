"""A private MariaDB server, with a data folder of its own, on loopback."""

import getpass
import os
import shutil
import subprocess
import tempfile
import uuid

import mysql.connector

from support import free_port, is_listening, unavailable, wait_until


class MariaDB:
    def __init__(self, *options):
        search = f"{os.environ['PATH']}:/usr/sbin"
        self._server = shutil.which("mariadbd", path=search)
        if not self._server:
            unavailable("mariadbd is not installed (Debian: mariadb-server)")
        # Not below pytest's folder, whose path is too long for a socket.
        self._folder = tempfile.TemporaryDirectory(prefix="mariadb-")
        self.port = free_port()
        folder = self._folder.name
        self._options = ["--no-defaults", f"--datadir={folder}/data", f"--user={getpass.getuser()}"]
        self._options += [f"--tmpdir={folder}", *options]
        install = ["mariadb-install-db", *self._options, "--auth-root-authentication-method=normal"]
        subprocess.run([*install, "--skip-test-db"], check=True, capture_output=True)
        self.start()

    def start(self):
        address = ["--bind-address=127.0.0.1", f"--port={self.port}"]
        command = [self._server, *self._options, *address, f"--socket={self._folder.name}/socket"]
        self._process = subprocess.Popen(command, stderr=subprocess.DEVNULL)
        wait_until(lambda: is_listening(self.port))

    def send_signal(self, number):
        self._process.send_signal(number)

    def stop(self):
        self._process.terminate()
        self._process.wait()

    def close(self):
        self.stop()
        self._folder.cleanup()

    def new_database(self):
        """The core's settings for an empty database."""
        account = {"host": "127.0.0.1", "port": self.port, "user": "root", "password": ""}
        name = f"h2h_{uuid.uuid4().hex}"
        with mysql.connector.connect(**account) as connection:
            connection.cursor().execute(
                f"CREATE DATABASE {name} CHARACTER SET utf8mb4 COLLATE utf8mb4_bin"
            )
        return {"sql_type": "mariadb", "database": name, **account}
