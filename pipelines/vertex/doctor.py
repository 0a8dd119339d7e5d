"""Checks that a project can run a spec. The checks only read, and suggest a fix for a problem."""

import functools
import shlex
from collections.abc import Callable, Iterator, Sequence
from http import HTTPStatus

from tpuline.cloud import account, container_images, secrets
from tpuline.cloud.services import RequestRefusedError
from tpuline.cloud.vertex import models, pipeline_jobs
from tpuline.pipelines.vertex.account_checks import check_build_account, check_run_account
from tpuline.pipelines.vertex.check_result import Check, CheckResult, Status, gcloud, grant
from tpuline.pipelines.vertex.endpoint_checks import check_endpoint
from tpuline.pipelines.vertex.preflight import REGION_CHECK, region_problem
from tpuline.pipelines.vertex.quota_checks import (
    check_endpoint_quota,
    check_job_quota,
    check_step_quota,
)
from tpuline.specs.addresses import in_bucket
from tpuline.specs.data import DATA_KEYS
from tpuline.specs.errors import InvalidInputError, TpulineError, explain
from tpuline.specs.run import RunSpec
from tpuline.specs.serving import is_prebuilt
from tpuline.specs.vertex_context import VertexContext
from tpuline.storage import gcs

_APIS = [f"{name}.googleapis.com" for name in ("aiplatform", "artifactregistry")]
_PERMISSIONS = [f"storage.objects.{verb}" for verb in ("create", "delete", "get", "list")]

_PREBUILT_ENDS = "Google withdraws its last prebuilt TensorFlow image (2.15) after 2027-01-14."


class Doctor:
    def __init__(self, spec: RunSpec, vertex: VertexContext, spec_args: Sequence[str]) -> None:
        """`spec_args` are the command line's spec and overrides, for the suggested commands."""
        self._spec, self._vertex, self._spec_args = spec, vertex, list(spec_args)
        self._bucket = vertex.bucket

    def checks(self) -> dict[str, Callable[[], CheckResult]]:
        return {
            "credentials": self._credentials,
            "apis": self._apis,
            "vertex": self._vertex_access,
            "bucket": self._bucket_access,
            "bucket-region": self._bucket_region,
            "data": self._data,
            REGION_CHECK: self._accelerator,
            "quota": lambda: check_job_quota(self._vertex, self.quotas),
            "step-quota": lambda: check_step_quota(self._vertex, self.quotas),
            "images": self._images,
            "build-account": self._build_account,
            "secrets": self._secrets,
            "service-account": lambda: check_run_account(self._vertex),
            "serving-image": self._serving_image,
            "endpoint": lambda: check_endpoint(self._vertex, self._spec.deploy, self._tpuline),
            "endpoint-quota": self._endpoint_quota,
        }

    def run_checks(self) -> Iterator[Check]:
        signed_in = True
        for name, check in self.checks().items():
            result: CheckResult = ("not checked", "It needs credentials.")
            try:
                if signed_in or name == REGION_CHECK:
                    result = check()
            except TpulineError as error:
                result = ("not checked", explain(error))
            signed_in = signed_in and (name != "credentials" or result[0] != "failed")
            yield Check(name, *result)

    def _credentials(self) -> CheckResult:
        try:
            who = account.signed_in_account()
        except TpulineError as error:
            return "failed", explain(error), "gcloud auth application-default login"
        return ("ok", f"Signed in as {who}.") if who else ("not checked", "An emulator needs none.")

    def _apis(self) -> CheckResult:
        needed = [*_APIS, "secretmanager.googleapis.com"] if self._secret_names() else _APIS
        if disabled := account.disabled_apis(self._vertex, needed):
            status: Status = "failed" if set(disabled) & set(_APIS) else "warning"
            fix = gcloud(self._vertex, "services enable", *disabled)
            return status, f"Not enabled: {', '.join(disabled)}.", fix
        return "ok", f"Enabled: {', '.join(needed)}."

    def _vertex_access(self) -> CheckResult:
        try:
            pipeline_jobs.list_all(self._vertex)
        except RequestRefusedError as error:
            fix = gcloud(self._vertex, "services enable", _APIS[0])
            if "billing" in error.cause.lower():
                fix = f"gcloud billing projects link {self._vertex.project} --billing-account=ID"
            elif error.status in (HTTPStatus.BAD_REQUEST, HTTPStatus.NOT_FOUND):
                detail = f"Vertex AI does not know {self._vertex.parent}. Check cloud.region."
                return "failed", detail, gcloud(self._vertex, "compute regions list")
            elif not error.is_disabled:
                fix = grant(self._vertex.project, "user:YOU", "roles/aiplatform.user")
            return "failed", error.cause or explain(error), fix
        return "ok", f"Your account can read the runs in {self._vertex.parent}."

    def _bucket_access(self) -> CheckResult:
        try:
            lacking = gcs.missing_permissions(self._bucket, _PERMISSIONS)
        except TpulineError as error:
            if "does not exist" not in str(error):
                raise
            return "failed", f"{self._bucket} does not exist.", self._new_bucket(self._bucket)
        if lacking:
            role = "--member=user:YOU --role=roles/storage.objectUser"
            fix = f"gcloud storage buckets add-iam-policy-binding {self._bucket} {role}"
            return "failed", f"Your account lacks {', '.join(lacking)} on {self._bucket}.", fix
        return "ok", f"Your account can read and write {self._bucket}."

    def _bucket_region(self) -> CheckResult:
        region, uris = self._vertex.region, {"cloud.bucket": self._bucket}
        if in_bucket(checkpoints := self._spec.train.checkpoints or ""):
            uris["train.checkpoints"] = checkpoints
        for key, uri in uris.items():
            if region not in (bucket := gcs.describe_bucket(uri)).regions:
                detail = (
                    f"{key} is in {bucket.location} and the job in {region}, so every record and "
                    "checkpoint would cross regions, slowly and at a price for each GB."
                )
                return "failed", detail, self._new_bucket(f"{self._bucket}-{region}")
        return "ok", f"{self._bucket} is in {region}."

    def _data(self) -> CheckResult:
        uris = {key: getattr(self._spec.data, key) for key in DATA_KEYS}
        remote = {key: uri.rstrip("/") for key, uri in uris.items() if in_bucket(str(uri))}
        if not remote:
            return "not checked", "The data is not in a bucket. `tpuline check` checks it."
        for key, uri in remote.items():
            if not _source_exists(uri):
                fix = f"gcloud storage ls {shlex.quote(uri)}"
                return "failed", f"data.{key}: {uri} does not exist.", fix
        for key, uri in remote.items():
            if self._vertex.region not in (bucket := gcs.describe_bucket(uri)).regions:
                return "warning", f"data.{key} is in {bucket.location}. Reading it may cost money."
        return "ok", f"The data exists, in {self._vertex.region}."

    def _accelerator(self) -> CheckResult:
        machine, region = self._vertex.machine, self._vertex.region
        if machine.family == "cpu":
            return "ok", f"{machine.name} needs no accelerator."
        if not machine.regions:
            fix = gcloud(self._vertex, "compute accelerator-types list", f"--filter=zone:{region}")
            return "not checked", f"tpuline has no list of the regions with {machine.name}.", fix
        if problem := region_problem(machine, region):
            return "failed", problem, self._tpuline("doctor", f"cloud.region={machine.regions[0]}")
        return "ok", f"{machine.name} is offered in {region}, by Google's documentation."

    @functools.cached_property
    def quotas(self) -> dict[str, account.Quota]:
        return account.quotas(self._vertex)

    def _images(self) -> CheckResult:
        distinct = dict.fromkeys(self._vertex.cloud.images.model_dump().values())
        images = [image for image in distinct if not is_prebuilt(image)]
        for image in images:
            try:
                pinned = container_images.pinned(image)
            except RequestRefusedError:
                raise
            except InvalidInputError as error:
                return "failed", explain(error), f"docker manifest inspect -v {shlex.quote(image)}"
            if pinned is None:
                built_by_tpuline = image.endswith(f":{self._vertex.release}")
                fix = self._tpuline("build-images") if built_by_tpuline else f"docker push {image}"
                return "failed", f"{image} does not exist.", fix
        if trusted := [image for image in images if "@" in image]:
            return "not checked", f"{trusted[0]} is given by its digest, so it is not looked up."
        return "ok", f"Present: {', '.join(images)}."

    def _secrets(self) -> CheckResult:
        for name in (names := self._secret_names()):
            if not secrets.exists(name, self._vertex.project):
                detail = f"Secret Manager has no {name}, so that notification will not be sent."
                return "warning", detail, secrets.how_to_add(name, self._vertex.project)
        return "ok", f"Present: {', '.join(names)}." if names else "The spec needs none."

    def _build_account(self) -> CheckResult:
        _, status, detail, fix = Check("", *check_build_account(self._vertex))
        if status == "failed" and self._images()[0] != "failed":  # Then a run can go ahead.
            return "warning", f"{detail} No image needs building now.", fix
        return status, detail, fix

    def _serving_image(self) -> CheckResult:
        image = container_images.for_serving(self._vertex)
        if is_prebuilt(image):
            return "warning", f"cloud.images.serving: {_PREBUILT_ENDS} Remove the key."
        champion = next((v for v in models.versions(self._vertex).values() if v.is_default), None)
        if champion and champion.export and is_prebuilt(champion.image):
            detail = f"{_PREBUILT_ENDS} The champion, version {champion.number}, uses one."
            spec, *overrides = self._spec_args
            words = [spec, str(champion.number), *overrides, "--on", "vertex", "--register-again"]
            return "warning", detail, shlex.join(["tpuline", "promote", *words])
        return "ok", f"New versions are registered with {image}."

    def _endpoint_quota(self) -> CheckResult:
        if deploy := self._spec.deploy:
            return check_endpoint_quota(self._vertex, self.quotas, deploy)
        return "ok", "The spec has no `deploy` section."

    def _secret_names(self) -> list[str]:
        notify = self._spec.notify
        names = (notify.email and notify.smtp, notify.webhook) if notify else ()
        return [name for name in names if name]

    def _new_bucket(self, uri: str) -> str:
        location = f"--location={self._vertex.region}"
        return gcloud(self._vertex, "storage buckets create", uri, location)

    def _tpuline(self, command: str, *words: str) -> str:
        return shlex.join(["tpuline", command, *self._spec_args, *words])


def _source_exists(uri: str) -> bool:
    """True for an object, a folder, a path into an archive, or a prefix of several files."""
    parts = uri.split("/")
    if any(gcs.list_folder(uri)):
        return True
    siblings = gcs.list_folder("/".join(parts[:-1]))[1] if len(parts) > 3 else []
    if sum(file.name.startswith(parts[-1]) for file in siblings) > 1:
        return True
    return any(gcs.find("/".join(parts[:end])) for end in range(len(parts), 3, -1))
