import os
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

# No library may look for a cloud, phone home or reach for a GPU.
os.environ.update(
    AWS_EC2_METADATA_DISABLED="true",
    NO_GCE_CHECK="true",
    GCSFS_NO_TELEMETRY="1",
    FETCH_RAW_TOKEN_EXPIRY="false",  # gcsfs would ask Google about a dummy token.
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


@pytest.fixture(scope="module")
def _mocks(tmp_path_factory):
    from cloud_mocks import AzureServer, GcsServer, HubServer

    root = tmp_path_factory.mktemp
    with GcsServer(root("gcs")) as gcs, AzureServer(root("azure")) as azure, HubServer(root("hub")) as hub:
        yield {"gcsfs": gcs, "adlfs": azure, "huggingface_hub": hub}


def _mock_for(driver, mocks):
    pytest.importorskip(driver)
    mocks[driver].reset()
    mocks[driver].delay = 0
    return mocks[driver]


@pytest.fixture
def gcs(_mocks):
    return _mock_for("gcsfs", _mocks)


@pytest.fixture
def azure(_mocks):
    return _mock_for("adlfs", _mocks)


@pytest.fixture
def hub(_mocks, monkeypatch, tmp_path):
    """Lets the Hub's client go online, with the mock as its only endpoint and a dummy as its only token."""
    server = _mock_for("huggingface_hub", _mocks)
    server.cdn.reset()
    template = server.url + "/{repo_id}/resolve/{revision}/{filename}"
    constants = {"ENDPOINT": server.url, "HUGGINGFACE_CO_URL_TEMPLATE": template, "HF_HUB_OFFLINE": False}
    for name, value in (constants | {"HF_HUB_DISABLE_XET": True}).items():
        monkeypatch.setattr(f"huggingface_hub.constants.{name}", value)
    # A subprocess takes the same from its environment.
    variables = {"HF_ENDPOINT": server.url, "HF_TOKEN": "hf_nobody", "HF_HUB_OFFLINE": "0", "HF_HUB_DISABLE_XET": "1"}
    for name, value in (variables | {"HF_HOME": str(tmp_path / "hf")}).items():
        monkeypatch.setenv(name, value)
    return server
