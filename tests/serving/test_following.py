import json
import subprocess

import requests
from cloud_projects import command, steady_load, until
from pictures import encoded, swatch
from projects import COMMAND, write_spec
from serving_client import image, post

from tpuline.storage.registry import Registry

RED = image(encoded(swatch("red", 1)))


def test_serve_follows_a_promotion_and_a_rollback_with_no_failed_request(rivals, tmp_path):
    spec = write_spec(tmp_path / "spec.yaml", rivals.source, tmp_path / "output")
    registry = Registry(tmp_path / "output")
    registry.register(rivals.exports[0], "first")
    arguments = [*COMMAND, "serve", spec, "--port", "0", "--json"]
    with subprocess.Popen(
        arguments, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True
    ) as server:
        try:
            url = json.loads("".join(server.stdout.readline() for _ in range(4)))["url"]

            def score():
                status, rows = post(f"{url}/predict", [RED])
                assert status == 200
                return round(rows[0]["scores"][0], 5)

            def serves(version):
                until(lambda: requests.get(f"{url}/health").json()["version"] == version)
                count = len(scores)
                until(lambda: len(scores) > count + 5)
                return score()

            with steady_load(score) as scores:
                first = serves(1)
                registry.register(rivals.exports[1], "second")
                second = serves(2)
                assert command("rollback", spec).champion == 1
                assert serves(1) == first != second

                registry.folder(2).joinpath("saved_model/saved_model.pb").unlink()
                registry.reinstate(2, instead_of=1)
                assert any("Version 1 goes on serving" in line for line in server.stderr)
                assert serves(1) == first
        finally:
            server.terminate()
    assert (set(scores), server.returncode) == ({first, second}, 0)
