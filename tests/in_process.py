"""The library under the commands, for tests that try thousands of inputs."""

import os
import tempfile

from sealift.pack import writer
from sealift.pack.payload import Payload
from sealift.signing import keys
from sealift_runtime.bundle import Bundle
from sealift_runtime.format.documents import HostRequirements, Release
from sealift_runtime.media.source import Source, Stream
from sealift_runtime.trust_store import read_trust


def pack(folder, key, needs=None):
    payload = Payload()
    payload.add_tree(".", folder, "the test")
    return pack_payload(payload, key, needs)


def pack_payload(payload, key, needs=None, **options):
    def release(*table):
        return Release("app", "1.0", ["/bin/true"], {}, 1, needs or HostRequirements(), None, {}, *table)

    with tempfile.TemporaryFile() as file:
        writer.write(file.fileno(), payload, writer.PackOptions(release, keys.load(key.private, None), **options))
        return file.read()


def read(data, key, *, deep=False, stream=False):
    with open(os.memfd_create("bundle"), "r+b", buffering=0) as file:
        file.write(data)
        file.seek(0)
        source = (Stream if stream else Source)(file.fileno(), "the bundle")
        bundle = Bundle(source, read_trust(key.public), defer_table=not deep)
        bundle.unpack() if deep else bundle.verify()
        return bundle
