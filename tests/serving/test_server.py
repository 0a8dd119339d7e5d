import base64
import http.client
import json
import os
import select
import signal
import socket
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import urlsplit

import numpy as np
import pytest
import requests
import tensorflow as tf
from cloud_projects import command, until
from mailbox_server import free_port
from pictures import encoded, swatch, turned_by_exif
from PIL import Image
from projects import COMMAND
from serving_client import image, post, serving

from tpuline.pipelines.prediction import predict
from tpuline.serving import app, row_format
from tpuline.serving.batching import MAX_BATCH, Batcher
from tpuline.specs import TpulineError
from tpuline.specs.manifests import ServingInfo
from tpuline.storage.manifests import write_manifest

RED, BLUE = (encoded(swatch(colour, 1)) for colour in ("red", "blue"))


@pytest.fixture(scope="module")
def url(made):
    with serving(made.export) as address:
        yield address


def text_export(folder, answer, task="translation"):
    """A SavedModel whose one signature is `answer`."""
    module = tf.Module()
    module.answer = tf.function(answer, [tf.TensorSpec((None,), tf.string, "text")])
    tf.saved_model.save(module, folder, module.answer)
    write_manifest(folder, ServingInfo(task=task), "assets.extra/tpuline.json")
    return folder


def test_every_format_is_answered_as_predict_answers_it(url, made, tmp_path):
    files = {kind: encoded(swatch("green", 2), kind) for kind in ("JPEG", "WEBP", "TIFF", "AVIF")}
    files["turned"] = turned_by_exif("WEBP")
    for name, content in files.items():
        (tmp_path / name).write_bytes(content)
    expected = predict(made.export, [tmp_path / name for name in files])
    status, rows = post(url, [image(content) for content in files.values()])
    outputs = {"labels", "scores", "probabilities", "distance", "unfamiliar"}
    assert (status, set(rows[0])) == (200, outputs)
    for row, prediction in zip(rows, expected, strict=True):
        assert row["labels"] == [guess.label for guess in prediction.top]
        assert row["unfamiliar"] is prediction.unfamiliar
        assert row["scores"] == pytest.approx([guess.score for guess in prediction.top], abs=1e-4)


def test_an_instance_may_be_bare_and_in_any_dialect_of_base64(url):
    spellings = base64.urlsafe_b64encode(RED).rstrip(b"="), base64.encodebytes(RED)
    status, rows = post(url, [{"b64": text.decode()} for text in spellings], parameters={})
    assert (status, [row["labels"][0] for row in rows]) == (200, ["red", "red"])


BAD_INSTANCES = {
    "not an image": (image(b"hello"), 400, "not an image"),
    "empty": (image(b""), 400, "the file is empty"),
    "cut": (image(RED[:-200]), 400, "truncated"),
    "data url": ({"b64": "data:image/jpeg;base64,AAAA"}, 400, "not base64"),
    "number": ({"b64": 5}, 400, "not base64"),
    "plain string": ({"image_bytes": "AAAA"}, 400, 'must be {"b64"'),
    "pixels": ([[1, 2], [3, 4]], 400, 'must be {"b64"'),
    "null": (None, 400, 'must be {"b64"'),
    "other key": ({"content": "AAAA"}, 400, "takes the keys image_bytes, and this has content"),
    "bomb": (image(encoded(Image.new("1", (9000, 9000)), "PNG")), 413, "9,000 by 9,000 pixels"),
}


@pytest.mark.parametrize("name", BAD_INSTANCES)
def test_a_bad_instance_is_named(url, name):
    instance, expected, cause = BAD_INSTANCES[name]
    status, error = post(url, [image(RED), instance])
    assert (status, error[:13]) == (expected, "instances[1]:")
    assert cause in error


@pytest.mark.parametrize(
    ("body", "status", "cause"),
    [
        (b"", 400, "not JSON"),
        (b'{"instances": [NaN]}', 400, "not JSON"),
        (b"[" * 100_000, 400, "not JSON"),
        (b"[1]", 400, "no list of instances"),
        (b'{"instances": []}', 400, "no list of instances"),
        (b'{"inputs": [1]}', 400, "no list of instances"),
        (b'{"instances": [1], "signature_name": ["x"]}', 400, "only serving_default"),
        (json.dumps({"instances": [1] * 257}), 413, "257 instances"),
    ],
    ids=range(8),
)
def test_a_bad_body_is_explained(url, body, status, cause):
    reply = requests.post(url, body)
    assert (reply.status_code, cause in reply.json()["error"]) == (status, True)


def test_a_request_has_a_limit_on_its_pixels_in_all(url):
    large = image(encoded(Image.new("1", (8000, 8000)), "PNG"))
    status, error = post(url, [large] * 17)
    assert (status, "1,088,000,000 pixels in all" in error) == (413, True)


def test_a_large_body_is_refused_before_it_is_sent(url):
    connection = http.client.HTTPConnection(urlsplit(url).netloc, timeout=10)
    connection.request("POST", "/predict", headers={"Content-Length": str(1 << 40)})
    assert connection.getresponse().status == 413
    connection.close()


def test_bodies_are_limited_however_they_arrive(url, monkeypatch):
    monkeypatch.setattr(app, "MAX_BODY_BYTES", 5000)
    assert requests.post(url, iter([b" " * 4000] * 2)).status_code == 413
    monkeypatch.setattr(app, "MAX_PENDING_BYTES", 4000)
    monkeypatch.setattr(app, "BODY_SECONDS", 2)
    stalled = http.client.HTTPConnection(urlsplit(url).netloc, timeout=10)
    stalled.request("POST", "/predict", b" " * 3900, {"Content-Length": "4000"})
    until(lambda: post(url, [image(RED)])[0] == 429, 2)
    assert stalled.getresponse().status == 408
    stalled.close()
    assert post(url, [image(RED)])[0] == 200


def test_other_routes_say_which_there_are(url):
    assert requests.get(url).status_code == 405
    assert "POST /predict" in requests.get(url.replace("predict", "nothing")).json()["error"]


def test_concurrent_requests_each_get_their_own_answer(url):
    sent = [RED, BLUE, b"broken"] * 12
    with ThreadPoolExecutor(16) as pool:
        replies = list(pool.map(lambda content: post(url, [image(content)]), sent))
    labels = [value[0]["labels"][0] if status == 200 else status for status, value in replies]
    assert labels == ["red", "blue", 400] * 12


def test_waiting_instances_share_a_batch_and_a_failing_one_harms_no_other():
    sizes, started, go = [], threading.Event(), threading.Event()

    def model(signature, text):
        sizes.append(len(text))
        started.set()
        go.wait()
        return {"number": np.array([int(value) for value in text])}

    batcher = Batcher(model)
    batcher.submit("s", [{"text": b"0"}])
    started.wait()
    texts = [*(b"%d" % n for n in range(MAX_BATCH + 2)), b"bad"]
    *rows, bad = (batcher.submit("s", [{"text": text}])[0] for text in texts)
    go.set()
    assert [row.result()["number"] for row in rows] == list(range(MAX_BATCH + 2))
    assert isinstance(bad.exception(), ValueError)
    assert sizes == [1, MAX_BATCH, 3, 1, 1, 1]
    batcher.close()


def test_nan_is_written_as_null_and_what_the_model_refuses_is_named(tmp_path):
    def answer(text):
        numbers = tf.strings.to_number(tf.strings.regex_replace(text, "^a$", "1"))
        return {"score": numbers, "both": tf.stack([numbers, numbers], 1), "text": text}

    with serving(text_export(tmp_path, answer)) as address:
        _, rows = post(address, ["nan", {"text": "inf"}, "0.1"])
        assert [(row["score"], row["both"][1]) for row in rows] == [(None, None)] * 2 + [(0.1, 0.1)]
        status, error = post(address, ["1", "two"])
        assert (status, error[:34]) == (400, "instances[1]: the model refuses it")
        assert "two" in error
        assert post(address, [42]) == (
            400,
            "instances[0]: text must be a string. Put it in quotes.",
        )
        assert post(address, [{"b64": "/w=="}])[1].startswith("instances[0]: text is not UTF-8")
        assert post(address, ["1" * (row_format.MAX_TEXT_BYTES + 1)])[0] == 413


def test_any_task_whose_export_takes_one_string_is_served(tmp_path):
    def answer(row):  # It refuses the made-up text with which the server tries a model out.
        width, height = tf.io.decode_csv(row, [[0.0], [0.0]])
        return {"area": width * height}

    with serving(text_export(tmp_path, answer, task="regression")) as address:
        assert post(address, ["2,3", {"text": "4,0.5"}]) == (200, [6, 2])
        assert requests.get(address.replace("predict", "health")).json()["task"] == "regression"


def test_a_model_that_loads_and_cannot_answer_is_never_healthy(tmp_path):
    export = text_export(tmp_path, lambda text: {"score": tf.io.read_file(text[0] + "/none")})
    with pytest.raises(TpulineError, match="loads but does not answer"), serving(export):
        pass


def test_mistakes_at_the_start_are_explained(made, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        done = command("serve", made.export, "--port", taken.getsockname()[1])
    assert (done.status, "Change --host or --port" in done.reason) == (2, True)
    assert "is not a tpuline export" in command("serve", tmp_path, "--port", 0).reason
    assert "--host is empty" in command("serve", made.export, "--host", "").reason


def test_the_command_keeps_vertex_ais_contract_and_drains_on_sigterm(made, bucket):
    port, route = free_port(), "/v1/endpoints/1/deployedModels/2"
    variables = {
        "AIP_HTTP_PORT": str(port),
        "AIP_HEALTH_ROUTE": route,
        "AIP_PREDICT_ROUTE": f"{route}:predict",
        "AIP_STORAGE_URI": bucket.put_folder(made.export / "saved_model", "copy/of/it"),
    }
    statuses = []

    def healthy():
        try:
            statuses.append(requests.get(f"http://127.0.0.1:{port}{route}").status_code)
        except requests.ConnectionError:
            return False
        return statuses[-1] == 200

    def closed():
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", port)) != 0

    with subprocess.Popen(
        [*COMMAND, "serve", "--json"], env={**os.environ, **variables}, stdout=subprocess.PIPE
    ) as server:
        try:
            until(healthy, 120)
            assert statuses[0] == 503
            # It prints its address just after it becomes healthy, unless it is stopped first.
            assert select.select([server.stdout], [], [], 30)[0]
            with socket.socket() as probe:  # Another address of this machine.
                assert probe.connect_ex(("127.0.0.2", port)) != 0

            body = json.dumps({"instances": [image(BLUE)]}).encode()
            begun = http.client.HTTPConnection("127.0.0.1", port, timeout=30)
            begun.request("POST", f"{route}:predict", body[:9], {"Content-Length": str(len(body))})
            assert post(f"http://127.0.0.1:{port}/predict", [image(RED)])[0] == 200
            server.send_signal(signal.SIGTERM)
            until(closed, 10)
            begun.send(body[9:])
            assert json.load(begun.getresponse())["predictions"][0]["labels"][0] == "blue"
            assert server.wait(30) == 0
        finally:
            server.kill()
        assert json.load(server.stdout)["url"] == f"http://127.0.0.1:{port}"
