import os
import shutil
import threading
from pathlib import Path
from types import SimpleNamespace

import pytest
from bucket_server import BucketServer
from cloud_server import CloudServer
from mailbox_server import Mailbox
from pictures import write_colours
from projects import make_spec, own
from timm_files import write_random_weights

from tpuline.trainers.process import reduce_gc_work

# Google's libraries look for a metadata server unless they are told not to.
os.environ.update(NO_GCE_CHECK="true", JAX_PLATFORMS="cpu", TPU_SKIP_MDS_QUERY="1")
reduce_gc_work()
_LONGEST = (
    *("test_whole_way", "test_served_answer", "test_weeks", "test_outputs", "test_fifth_task"),
    *("test_contract", "test_mlperf", "test_local", "test_engines", "test_commands"),
)


def pytest_collection_modifyitems(items):
    """The longest files go first, so that no worker is left alone with one at the end."""
    items.sort(key=lambda item: (*_LONGEST, item.path.stem).index(item.path.stem))


@pytest.fixture
def bucket(monkeypatch):
    with BucketServer() as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        monkeypatch.setenv("STORAGE_EMULATOR_HOST", f"http://127.0.0.1:{server.server_port}")
        yield server
        server.shutdown()


@pytest.fixture
def google(bucket, monkeypatch, tmp_path_factory):
    """Vertex AI and the services around it. It runs nothing until `execute` is set."""
    with CloudServer(bucket, tmp_path_factory.mktemp("cloud")) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        monkeypatch.setenv("TPULINE_EMULATOR_HOST", server.address)
        yield server
        server.shutdown()
        server.machines.end_all()
        server.prediction.stop_all()
    assert server.errors == []


@pytest.fixture
def mailbox():
    with Mailbox() as box:
        yield box


@pytest.fixture(scope="session")
def real_data():
    folder = os.environ.get("TPULINE_TEST_DATA")
    if not folder:
        pytest.skip("TPULINE_TEST_DATA is not set")
    return Path(folder)


@pytest.fixture(scope="session")
def real_images(real_data):
    """Every sample of a format, but for one that ends where its picture should begin."""
    folders = ("exif_orientation", "pngsuite", "jpeg_variants")
    paths = [path for folder in folders for path in (real_data / "formats" / folder).glob("*.*")]
    assert len(paths) > 180
    return [path for path in paths if path.name != "ultrahdr.jpg"]


@pytest.fixture(scope="session")
def weights(tmp_path_factory):
    """Random ResNet-18 weights in timm's layout. Frozen, they tell colours apart in a few steps."""
    return write_random_weights(tmp_path_factory.mktemp("weights") / "resnet18.safetensors")


@pytest.fixture(scope="session")
def rivals(tmp_path_factory):
    """Two tiny models of the same records, whose scores differ. Tests must not change the files."""
    from tpuline.components.convert import convert
    from tpuline.components.evaluate import evaluate
    from tpuline.components.export import export
    from tpuline.components.train import train
    from tpuline.components.validate import validate

    root, exports = tmp_path_factory.mktemp("rivals"), []
    source, settings = write_colours(root / "colours"), {"learning_rate": 0.05}
    spec = make_spec(source, root / "output", model=own("steady"), train=settings)
    records = convert(validate(spec), spec.data, spec.output)
    for steps in (60, 90):
        training = spec.train.model_copy(update={"steps": steps})
        model = train(records.folder, spec.model, training, spec.output).folder
        evaluate(model, records.folder, evaluation := root / f"evaluation-{steps}")
        exports.append(root / f"export-{steps}")
        export(model, records.folder, evaluation, exports[-1])
    yield SimpleNamespace(
        spec=spec,
        source=source,
        records=records,
        model=model,
        evaluation=evaluation,
        exports=exports,
    )
    shutil.rmtree(root)


@pytest.fixture(scope="session")
def made(tmp_path_factory, weights):
    """One model, taken through the steps' plain functions. Tests must not change its files."""
    from tpuline.components.convert import convert
    from tpuline.components.evaluate import evaluate
    from tpuline.components.export import export
    from tpuline.components.train import train
    from tpuline.components.validate import validate

    root = tmp_path_factory.mktemp("made")
    spec = make_spec(write_colours(root / "colours"), root / "output", weights)
    records = convert(validate(spec), spec.data, spec.output)
    model = train(records.folder, spec.model, spec.train, spec.output)
    evaluation = evaluate(model.folder, records.folder, root / "evaluation")
    export(model.folder, records.folder, root / "evaluation", root / "export")
    yield SimpleNamespace(
        spec=spec,
        source=root / "colours",
        records=records,
        model=model,
        evaluation=evaluation,
        evaluation_folder=root / "evaluation",
        export=root / "export",
    )
    shutil.rmtree(root)
