"""What the tests of stores share. Their fixtures are in tests/storage/conftest.py."""

import os
import random
import subprocess
import sys

import pytest

DATA = random.Random(0).randbytes(1_000_000)
FILES = {"data": DATA, "empty": b"", "sub/a b+%41é.txt": b"abc"}
CLOUDS = ["s3", "gcs", "azure", "hub"]
SERVED = ["http", "s3-botocore", *CLOUDS]
forks = pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")


def put(store, name, data):
    with store.create(name) as file:
        file.write(data)


def python(code, *arguments, **options):
    return subprocess.Popen([sys.executable, "-c", code, *arguments], text=True, stdout=subprocess.PIPE, **options)


def server_of(kind, request):
    """The server behind a kind of store."""
    fixtures = {"http": "web", "s3": "bucket", "s3-botocore": "bucket", "cached": "bucket"}
    return request.getfixturevalue(fixtures.get(kind, kind))
