import pytest

from relay import config


@pytest.fixture
def load(tmp_path):
    def load(text):
        (tmp_path / "relay.yaml").write_bytes(text if isinstance(text, bytes) else text.encode())
        return config.load(tmp_path / "relay.yaml")

    return load
