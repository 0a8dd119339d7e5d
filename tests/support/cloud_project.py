"""The services around Vertex AI: images, builds, secrets, quotas, enabled APIs and logs."""

import copy
import hashlib
import io
import re
import tarfile

from cloud_basics import NUMBER, PROJECT, REGION, ApiError, canonical, paged, require
from google.longrunning import operations_pb2

from tpuline.cloud.release import release

REPOSITORY = f"{REGION}-docker.pkg.dev/{PROJECT}/tpuline"

DEFAULT_ACCOUNT = f"{NUMBER}-compute@developer.gserviceaccount.com"
BUILD_ROLES = {"roles/artifactregistry.writer", "roles/logging.logWriter"}


class Project:
    def __init__(self, server):
        self.server = server
        self.repositories = {"tpuline"}
        self.images = {}
        """Digests, by the image's name and tag."""
        for kind in ("steps", "tpu", "gpu", "serving"):
            self.push(f"{REPOSITORY}/{kind}:{release()}")
        self.builds, self.secrets, self.log = {}, {}, []
        self.build_fails = False
        self.disabled = set()
        self.quotas = {"tpu_v5e": 8, "tpu_v3": 8, "cpus": 20, "pd_ssd": 1000, "nvidia_l4_gpus": 0}
        self.quotas["serving_cpus"] = 20
        self.default_build_account = DEFAULT_ACCOUNT
        self.roles = {
            DEFAULT_ACCOUNT: {"roles/editor"},
            f"trainer@{PROJECT}.iam.gserviceaccount.com": {"roles/aiplatform.user", *BUILD_ROLES},
        }
        """Of each service account. In an organisation, the default one has none."""
        self.repository_roles = {}
        self.not_usable = set()
        """The accounts that the caller may not act as."""

    def push(self, image):
        self.images[image] = f"sha256:{hashlib.sha256(image.encode()).hexdigest()}"

    def has_image(self, pinned):
        name, _, digest = pinned.partition("@")
        return any((i.partition(":")[0], d) == (name, digest) for i, d in self.images.items())

    def GetTag(self, request):
        from google.cloud.artifactregistry_v1 import Tag

        _, project, _, region, _, repository, _, package, _, tag = request.name.split("/")
        image = f"{region}-docker.pkg.dev/{project}/{repository}/{package}:{tag}"
        if image not in self.images:
            raise ApiError(404, "Requested entity was not found.")
        version = f"{request.name.partition('/tags/')[0]}/versions/{self.images[image]}"
        return Tag(name=request.name, version=version)

    def GetRepository(self, request):
        from google.cloud.artifactregistry_v1 import Repository

        if request.name.rpartition("/")[2] not in self.repositories:
            raise ApiError(404, "Requested entity was not found.")
        return Repository(name=request.name)

    def CreateRepository(self, request):
        require(request.repository.format_ == request.repository.DOCKER, "format is required")
        self.repositories.add(request.repository_id)
        return operations_pb2.Operation(name=f"{request.parent}/operations/1")

    def CreateBuild(self, request):
        from google.cloud.devtools.cloudbuild_v1 import BuildOperationMetadata

        build, source = copy.deepcopy(request.build), request.build.source.storage_source
        packed = self.server.bucket.read(f"gs://{source.bucket}/{source.object_}")
        with tarfile.open(fileobj=io.BytesIO(packed)) as context:
            names = {name.removeprefix("./") for name in context.getnames()}
            for step in build.steps:
                dockerfile = context.extractfile(f"./{step.args[2]}").read().decode()
                copied = {
                    n
                    for line in re.findall(r"^COPY (?:--\S+ )?(.*) ", dockerfile, re.M)
                    for n in line.split()
                }
                require(copied <= names, f"COPY failed: {copied - names}")
        require(all(re.fullmatch(r"\w[\w.-]{0,127}", tag) for tag in build.tags), "Invalid tag")
        if build.service_account:
            require(
                re.fullmatch(r"projects/[\w-]+/serviceAccounts/.+", build.service_account), "Form"
            )
            require(build.options.logging == build.options.CLOUD_LOGGING_ONLY, "Name a logs bucket")
        email = build.service_account.rpartition("/")[2] or self.default_build_account
        if email not in self.roles or email in self.not_usable:
            raise ApiError(403, f"The caller does not have permission to act as {email}")
        held = self.roles[email] | self.repository_roles.get(email, set())
        self.build_fails |= not ("roles/editor" in held or held >= BUILD_ROLES)
        build.id, build.status = str(len(self.builds)), build.WORKING
        build.log_url = f"https://console.example/builds/{build.id}"
        self.builds[build.id] = build
        operation = operations_pb2.Operation(name=f"operations/build/{build.id}")
        operation.metadata.Pack(BuildOperationMetadata.pb()(build=build))
        return operation

    def ListBuilds(self, request):
        from google.cloud.devtools.cloudbuild_v1 import ListBuildsResponse

        found = [
            b for b in self.builds.values() if request.filter in (f'tags="{t}"' for t in b.tags)
        ]
        return paged(request, found, ListBuildsResponse, "builds")

    def GetBuild(self, request):
        build = self.builds[request.id]
        build.status = build.FAILURE if self.build_fails else build.SUCCESS
        for image in () if self.build_fails else build.images:
            require(image.split("/")[2] in self.repositories, "No such repository")
            self.push(image)
        return build

    def GetDefaultServiceAccount(self, request):
        from google.cloud.devtools.cloudbuild_v1 import DefaultServiceAccount

        email = self.default_build_account
        name = email and f"projects/{PROJECT}/serviceAccounts/{email}"
        return DefaultServiceAccount(name=request.name, service_account_email=name)

    def GetIamPolicy(self, request):
        from google.iam.v1.policy_pb2 import Policy

        of_repository = "/repositories/" in canonical(request.resource)
        if of_repository and request.resource.rpartition("/")[2] not in self.repositories:
            raise ApiError(404, "Requested entity was not found.")
        granted = self.repository_roles if of_repository else self.roles
        return Policy(
            bindings=[
                {"role": role, "members": [f"serviceAccount:{email}"]}
                for email, roles in granted.items()
                for role in roles
            ]
        )

    def TestIamPermissions(self, request):
        from google.iam.v1.iam_policy_pb2 import TestIamPermissionsResponse

        if (email := request.resource.rpartition("/")[2]) not in self.roles:
            raise ApiError(404, "Unknown service account")
        held = [] if email in self.not_usable else request.permissions
        return TestIamPermissionsResponse(permissions=held)

    def _secret(self, name):
        found = re.fullmatch(rf"projects/{NUMBER}/secrets/([\w-]+)/versions/\w+", canonical(name))
        if found[1] not in self.secrets:
            raise ApiError(404, f"Secret [{name}] not found or has no versions.")
        return self.secrets[found[1]]

    def AccessSecretVersion(self, request):
        from google.cloud.secretmanager_v1 import AccessSecretVersionResponse

        return AccessSecretVersionResponse(payload={"data": self._secret(request.name).encode()})

    def GetSecretVersion(self, request):
        from google.cloud.secretmanager_v1 import SecretVersion

        self._secret(request.name)
        return SecretVersion(name=request.name, state="ENABLED")

    def BatchGetServices(self, request):
        from google.cloud.service_usage_v1 import BatchGetServicesResponse

        return BatchGetServicesResponse(
            services=[
                {
                    "name": name,
                    "state": "DISABLED" if name.split("/")[3] in self.disabled else "ENABLED",
                }
                for name in map(canonical, request.names)
            ]
        )

    def ListQuotaInfos(self, request):
        from google.cloud.cloudquotas_v1 import ListQuotaInfosResponse, QuotaInfo

        found = [
            QuotaInfo.pb()(
                quota_id=f"quota-of-{name}",
                metric="aiplatform.googleapis.com/custom_model_"
                + (name if name.startswith("serving") else f"training_{name}"),
                dimensions_infos=[
                    {"applicable_locations": ["europe-west4"], "details": {"value": 64}},
                    {"applicable_locations": ["us-east1", REGION], "details": {"value": limit}},
                ],
            )
            for name, limit in self.quotas.items()
        ]
        return paged(request, found, ListQuotaInfosResponse, "quota_infos")

    def note(self, job_id, text):
        from google.cloud.logging_v2.types import LogEntry

        with self.server.lock:
            entry = LogEntry.pb()(insert_id=str(len(self.log)), text_payload=text)
            entry.log_name = f"projects/{PROJECT}/logs/workerpool0-0"
            entry.resource.type, entry.resource.labels["job_id"] = "ml_job", job_id
            entry.timestamp.GetCurrentTime()
            self.log.append(entry)

    def ListLogEntries(self, request):
        from google.cloud.logging_v2.types import ListLogEntriesResponse

        jobs = re.search(
            r'resource\.type="ml_job" AND resource\.labels\.job_id=\((.*?)\)', request.filter
        )
        found = [e for e in self.log if f'"{e.resource.labels["job_id"]}"' in jobs[1]]
        return ListLogEntriesResponse.pb()(entries=found)
