"""The FTP inbox: a real server, read-only, that offers samples/."""

import logging
from pathlib import Path

from pyftpdlib.authorizers import DummyAuthorizer
from pyftpdlib.handlers import FTPHandler
from pyftpdlib.servers import FTPServer

logging.basicConfig(level=logging.WARNING)
FTPHandler.authorizer = DummyAuthorizer()
FTPHandler.authorizer.add_user("agent", Path("stand_ins/secrets/ftp").read_text().strip(), "samples", perm="elr")
FTPServer(("127.0.0.1", 9221), FTPHandler).serve_forever()
