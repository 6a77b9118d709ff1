"""A PostgreSQL server with PostGIS, in a temporary folder, on the loopback address."""

import contextlib
import os
import shutil
import subprocess
import tempfile
from pathlib import Path

from tests.servers import certificates, free_port, need

PASSWORD = "open sesame"


@contextlib.contextmanager
def postgis():
    """Yield the server's port, and the `tls` of its clients."""
    with_postgis = sorted(Path("/usr/share/postgresql").glob("*/extension/postgis.control"))
    programs = Path("/usr/lib/postgresql", need(with_postgis, "PostGIS")[-1].parts[-3], "bin")
    user = "nobody" if os.geteuid() == 0 else None  # it refuses to run as root
    # Not under pytest's own folder, which no other user may enter.
    with tempfile.TemporaryDirectory() as name:
        folder, port = Path(name), free_port()
        server, tls = certificates(folder)
        (folder / "password").write_text(PASSWORD)
        Path(server["key"]).chmod(0o600)
        for path in (folder, *folder.iterdir()) if user else ():
            shutil.chown(path, user)

        def run(program, *arguments):
            command = [programs / program, "-D", folder / "data", *arguments]
            subprocess.run(command, user=user, cwd=folder, check=True, stdout=subprocess.DEVNULL)

        run("initdb", "-U", "fleet", "--pwfile=password", "-A", "scram-sha-256", "-E", "UTF8", "--no-locale", "-N")
        settings = {"port": port, "listen_addresses": "127.0.0.1", "unix_socket_directories": "", "fsync": "off"}
        settings |= {
            "ssl": "on",
            "ssl_cert_file": server["cert"],
            "ssl_key_file": server["key"],
            "timezone": "Asia/Tokyo",
        }
        with (folder / "data" / "postgresql.conf").open("a") as file:
            file.writelines(f"{key} = '{value}'\n" for key, value in settings.items())
        run("pg_ctl", "-l", "log", "start")
        try:
            yield port, tls
        finally:
            run("pg_ctl", "-m", "immediate", "stop")
