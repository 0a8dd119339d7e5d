import http.server
import os
import subprocess
import sys
import threading

import pytest

SCRIPT = """
from tpuline.cloud.hub import download
try:
    download("timm/absent", "config.json")
except Exception as error:
    print(type(error).__name__, error)
"""


class EmptyHub(http.server.BaseHTTPRequestHandler):
    def do_HEAD(self):
        self.send_response(404)
        self.send_header("X-Error-Code", "RepoNotFound")
        self.send_header("Content-Length", "0")
        self.end_headers()

    do_GET = do_HEAD  # noqa: N815


@pytest.mark.parametrize(
    ("offline", "expected"),
    [
        ("0", "InvalidInputError model.weights: huggingface.co has no config.json in timm/absent"),
        ("1", "TpulineError model.weights: could not download config.json of timm/absent"),
    ],
)
def test_a_wrong_name_is_told_apart_from_no_connection(tmp_path, offline, expected):
    with http.server.HTTPServer(("127.0.0.1", 0), EmptyHub) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        environment = os.environ | {
            "HF_ENDPOINT": f"http://127.0.0.1:{server.server_port}",
            "HF_HUB_CACHE": str(tmp_path),
            "HF_HUB_OFFLINE": offline,
        }
        printed = subprocess.check_output(
            [sys.executable, "-c", SCRIPT], env=environment, text=True
        )
        server.shutdown()
    assert printed.startswith(expected)
