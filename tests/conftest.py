import os
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

# No library may look for a cloud, phone home or reach for a GPU.
os.environ.update(
    AWS_EC2_METADATA_DISABLED="true",
    NO_GCE_CHECK="true",
    HF_HUB_DISABLE_TELEMETRY="1",
    HF_HUB_OFFLINE="1",
    NO_ALBUMENTATIONS_UPDATE="1",
    CUDA_VISIBLE_DEVICES="",
    JAX_PLATFORMS="cpu",
    TF_CPP_MIN_LOG_LEVEL="2",
)

settings.register_profile(
    "seeded", derandomize=True, database=None, deadline=None, max_examples=60, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def samples():
    """The folder of public sample files."""
    if "SHARDREC_SAMPLES" not in os.environ:
        pytest.skip("SHARDREC_SAMPLES is not set")
    return Path(os.environ["SHARDREC_SAMPLES"])


@pytest.fixture(scope="module")
def s3_server():
    from servers import S3Server

    with S3Server() as server:
        yield server


@pytest.fixture
def bucket(s3_server):
    s3_server.reset()
    s3_server.delay = 0
    return s3_server
