"""What only a plain HTTP client can do: leave early, and send a proxy's headers."""

import json
import shutil
from contextlib import closing
from http.client import HTTPConnection

import pytest
from conftest import MODELS


def status_of(address, path, body=None, headers=None, timeout=10):
    with closing(HTTPConnection(address.removeprefix("http://"), timeout=timeout)) as connection:
        connection.request(
            "POST" if body else "GET", path, body and json.dumps(body), headers or {}
        )
        return connection.getresponse().status


def test_a_client_that_leaves_within_its_prompt_frees_the_model(serve, tmp_path):
    model = shutil.copytree(MODELS / "llama", tmp_path / "long")
    config = json.loads((model / "config.json").read_text())
    (model / "config.json").write_text(json.dumps(config | {"max_position_embeddings": 1 << 18}))
    address = serve("--model", model)
    # Reading all of this would take minutes.
    with pytest.raises(TimeoutError):
        status_of(address, "/v1/completions", {"prompt": [7] * 250_000}, timeout=1.5)
    assert status_of(address, "/v1/completions", {"prompt": [7], "max_tokens": 1}) == 200


def test_a_proxy_with_tls_may_change_the_host(serve):
    address = serve("--run", "none", "--allow-host", "lab.test")
    for headers, status in [
        ({"Origin": "https://lab.test"}, 200),
        ({"Origin": "https://lab.test:8443", "Host": "lab.test"}, 200),
        ({"Origin": "https://lab.test:8443", "Sec-Fetch-Site": "same-site"}, 403),
        ({"Origin": "http://lab.test:8888", "Host": "lab.test"}, 403),
        ({"Origin": "https://lab.test.other.test"}, 403),
        ({"Origin": "https://localhost:8443"}, 403),
    ]:
        assert status_of(address, "/v1/models", headers=headers) == status, headers
