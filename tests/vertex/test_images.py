import json
import re
import subprocess
import sys
from importlib import metadata
from importlib.util import find_spec

import pytest
from clean_installs import install
from cloud_project import DEFAULT_ACCOUNT
from cloud_projects import GUARDS, cloud_spec, command, small_net
from pictures import encoded, swatch
from projects import ROOT, tpuline
from serving_client import image, post

from tpuline.cloud.release import release
from tpuline.specs.serving import CONTAINER_COMMAND

KINDS = ("steps", "tpu", "gpu")


@pytest.fixture(scope="module")
def context(tmp_path_factory):
    folder = tmp_path_factory.mktemp("context")
    assert command("build-images", "--context", folder).tag == release()
    return folder


@pytest.mark.parametrize("faults", [[], [429], ["lost"]])
def test_one_command_builds_what_the_spec_needs_once(google, tmp_path, faults):
    google.project.images, google.project.repositories = {}, set()
    google.faults["CreateBuild"] = faults
    spec = cloud_spec(tmp_path, cloud={"accelerator": "v6e-8"})
    built = command("build-images", spec).images
    assert list(built) == ["steps", "tpu", "serving"]
    assert all(map(google.project.has_image, built.values()))
    assert command("build-images", spec).images == built
    command("build-images", spec, "cloud.accelerator=l4")
    assert [len(build.images) for build in google.project.builds.values()] == [3, 1]


def test_in_an_organisation_it_builds_as_the_specs_account(google, tmp_path):
    google.project.images, google.project.not_usable = {}, {DEFAULT_ACCOUNT}
    spec, account = cloud_spec(tmp_path), GUARDS["service_account"]
    assert "permission to act as" in command("build-images", spec).reason
    assert command("build-images", spec, f"cloud.service_account={account}").status == 0
    [build] = google.project.builds.values()
    assert build.service_account == f"projects/my-project/serviceAccounts/{account}"


def test_the_serving_image_stays_in_the_models_region(google, tmp_path):
    elsewhere = "cloud.repository=us-docker.pkg.dev/my-project/shared"
    built = command("build-images", cloud_spec(tmp_path), elsewhere).images
    assert built["steps"].startswith("us-docker.pkg.dev/my-project/shared/steps@")
    assert built["serving"].startswith("us-central1-docker.pkg.dev/my-project/tpuline/serving@")


def test_a_failed_build_gives_its_log(google, tmp_path):
    google.project.images, google.project.build_fails = {}, True
    done = command("build-images", cloud_spec(tmp_path))
    assert (done.status, done.reason[-32:]) == (1, "https://console.example/builds/0")


def test_an_image_of_ones_own_needs_a_digest_unless_it_can_be_looked_up(google, tmp_path):
    words = ("run", cloud_spec(tmp_path), "--on", "vertex", "--yes")
    assert "NAME@sha256:DIGEST" in command(*words, "cloud.images.steps=example.com/mine:1").reason
    assert command(*words, f"cloud.images.steps=example.com/mine@sha256:{'a' * 64}").status == 0


def test_the_context_is_this_release_and_every_need_is_pinned(context):
    code = "import tpuline.cloud.release as r; print(r.release(), r.tpuline.__file__)"
    shown = subprocess.check_output([sys.executable, "-c", code], cwd=context, text=True)
    assert shown.split() == [release(), str(context / "tpuline/__init__.py")]
    pins = (context / "requirements.txt").read_text()
    assert pins == (ROOT / "requirements.txt").read_text()
    for kind in KINDS:
        needs = [
            re.match(r"[\w.-]+", line)[0]
            for line in (context / f"{kind}.in").read_text().splitlines()
        ]
        assert "tensorflow" in needs
        assert ("jax" in needs, "apache-beam" in needs, "pytest" in needs) == (
            kind == "tpu",
            kind == "steps",
            False,
        )
        for name in needs:
            assert re.search(rf"(?im)^{re.sub('[-_.]', '[-_.]', name)}==", pins), name


def test_the_serving_image_is_lean_and_has_all_that_the_server_imports(context, made):
    needs = {re.match(r"[\w.-]+", line)[0] for line in (context / "serving.in").read_text().split()}
    assert not needs & {"kfp", "jax", "apache-beam", "google-cloud-aiplatform", "tensorflow"}
    dockerfile = (context / "serving.Dockerfile").read_text()
    assert f"ENTRYPOINT {json.dumps(CONTAINER_COMMAND)}" in dockerfile
    # Every other dependency of tpuline's is hidden, but for those that the image's needs bring.
    brought = {"tensorflow", "absl-py", "requests"}
    others = {re.match(r"[\w.-]+", n)[0] for n in metadata.requires("tpuline")} - needs - brought
    owners = metadata.packages_distributions().items()
    hidden = [
        m for m, names in owners if m != "google" and {n.replace("_", "-") for n in names} & others
    ]
    assert {"kfp", "jax", "pyarrow", "scipy"} <= set(hidden)
    code = (
        f"import sys; sys.modules.update(dict.fromkeys({hidden})); "
        "from tpuline.cli.app import main; from tpuline.serving.server import Server; "
        "Server.wait = lambda self, notify: None; main()"
    )
    done = tpuline("serve", made.export, "--port", 0, command=[sys.executable, "-c", code])
    assert (done.returncode, "Serving classification" in done.stdout) == (0, True), done.stderr


@pytest.mark.slow
def test_clean_installs_of_the_images_run_the_pipeline(google, context, tmp_path):
    google.machines.execute = True
    trainers = {"gpu": "t4-1", **({"tpu": "v5e-4"} if find_spec("libtpu") else {})}
    kinds = ("steps", "serving", *trainers)
    google.machines.images = {kind: install(context, kind, tmp_path / kind) for kind in kinds}
    for seed, accelerator in enumerate(trainers.values()):
        spec = cloud_spec(
            tmp_path,
            **small_net(seed=seed),
            cloud={"accelerator": accelerator},
            gate={"max_drop": 1},
        )
        assert command("run", spec, "--on", "vertex", "--yes", "--wait").outcome == "promoted"
    assert google.machines.started.count("job") == len(trainers)
    with google.machines.deployed(google.vertex.versions()[-1]) as url:
        status, [row] = post(url, [image(encoded(swatch("blue", 1), "WEBP"))])
    assert (status, sorted(row["labels"])) == (200, ["blue", "green", "red"])
