from types import SimpleNamespace

import pytest
from cloud_projects import GUARDS, HOME, cloud_spec
from serving_client import serving

from tpuline.cloud.vertex.registry import open_registry
from tpuline.pipelines import memory_fit
from tpuline.pipelines.vertex.cloud_spec import base_context
from tpuline.specs import load_spec
from tpuline.specs.footprints import Footprint
from tpuline.storage.workspace import SCRATCH, Workspace


@pytest.fixture(autouse=True)
def small_steps(monkeypatch):
    """What a step needs has tests of its own, and takes seconds to work out."""
    small = Footprint(hbm_bytes=10**8, largest="training", flops=1e9, traffic_bytes=1e8)
    monkeypatch.setattr(memory_fit, "can_compile", lambda: False)
    monkeypatch.setattr(memory_fit, "_measure", lambda question: small)


@pytest.fixture
def registered(google, rivals, tmp_path, monkeypatch):
    """A spec with `deploy` whose champion is version 1. Its servers run in the test's process."""
    monkeypatch.chdir(tmp_path)
    spec = cloud_spec(tmp_path, "gs://data/photos", cloud=GUARDS, deploy={"canary": 30})
    vertex = base_context(load_spec(spec))
    google.bucket.put_folder(rivals.records.folder, f"{HOME}/records/{rivals.records.manifest.key}")

    def registry():
        return open_registry(Workspace(SCRATCH, vertex))

    def add():
        number = len(registry().versions())
        return registry().register(rivals.exports[number], f"run-{number + 1}").number

    def start_server(version):
        return serving(rivals.exports[int(version.version_id) - 1])

    google.prediction.start_server = start_server
    add()
    return SimpleNamespace(spec=spec, vertex=vertex, registry=registry, add=add)
