"""Google's REST APIs on loopback. Routes and message types come from the clients' own packages."""

import contextlib
import functools
import importlib
import json
import re
import threading
import traceback
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, unquote, urlsplit

from cloud_basics import ApiError, as_pb
from cloud_machines import Machines
from cloud_metadata import Metadata
from cloud_prediction import Prediction
from cloud_project import Project
from cloud_vertex import Vertex
from google.api_core import path_template
from google.protobuf import json_format

_SERVICES = {
    "aiplatform_v1": (
        "pipeline_service",
        "job_service",
        "model_service",
        "schedule_service",
        "metadata_service",
        "endpoint_service",
        "prediction_service",
    ),
    "artifactregistry_v1": ("artifact_registry",),
    "cloudquotas_v1": ("cloud_quotas",),
    "devtools.cloudbuild_v1": ("cloud_build",),
    "secretmanager_v1": ("secret_manager_service",),
    "service_usage_v1": ("service_usage",),
}


@functools.cache
def _routes():
    from google.cloud.logging_v2.types import ListLogEntriesRequest
    from google.iam.v1.iam_policy_pb2 import GetIamPolicyRequest, TestIamPermissionsRequest
    from google.longrunning.operations_pb2 import GetOperationRequest, ListOperationsRequest

    found = [
        *(
            ("ListOperations", ListOperationsRequest, {"method": "get", "uri": uri})
            for uri in ("/v1/{name=**}/operations", "/ui/{name=**}/operations")
        ),
        (
            "GetOperation",
            GetOperationRequest,
            {"method": "get", "uri": "/v1/{name=**/operations/*}"},
        ),
        (
            "GetOperation",
            GetOperationRequest,
            {"method": "get", "uri": "/ui/{name=**/operations/*}"},
        ),
        (
            "GetIamPolicy",
            GetIamPolicyRequest,
            {"method": "post", "uri": "/v3/{resource=projects/*}:getIamPolicy", "body": "*"},
        ),
        (
            "GetIamPolicy",
            GetIamPolicyRequest,
            {
                "method": "get",
                "uri": "/v1/{resource=projects/*/locations/*/repositories/*}:getIamPolicy",
            },
        ),
        (
            "TestIamPermissions",
            TestIamPermissionsRequest,
            {
                "method": "post",
                "uri": "/v1/{resource=projects/*/serviceAccounts/*}:testIamPermissions",
                "body": "*",
            },
        ),
        (
            "ListLogEntries",
            ListLogEntriesRequest.pb(),
            {"method": "post", "uri": "/v2/entries:list", "body": "*"},
        ),
    ]
    for package, services in _SERVICES.items():
        types = importlib.import_module(f"google.cloud.{package}.types")
        for service in services:
            name = f"google.cloud.{package}.services.{service}.transports.rest_base"
            [transport] = (
                value
                for key, value in vars(importlib.import_module(name)).items()
                if key.endswith("RestTransport")
            )
            for key, value in vars(transport).items():
                method = key.removeprefix("_Base")
                if hasattr(value, "_get_http_options") and hasattr(types, f"{method}Request"):
                    kind = getattr(types, f"{method}Request").pb()
                    found += [(method, kind, option) for option in value._get_http_options()]
    return [(method, kind, option, *_pattern(option["uri"])) for method, kind, option in found]


def _pattern(template):
    names = re.findall(r"{([\w.]+)", template)

    def group(found):
        inner = (found[1] or "=*")[1:].replace("**", ".+").replace("*", "[^/:]+")
        return f"({inner})"

    return names, re.compile(re.sub(r"{[\w.]+(=[^}]*)?}", group, template))


def _parse(verb, path, query, body):
    for method, kind, option, names, pattern in _routes():
        if option["method"] == verb and (found := pattern.fullmatch(path)):
            assert path_template.validate(option["uri"], path) or "**" in option["uri"]
            request, given = kind(), json.loads(body) if body else {}
            if option.get("body", "*") != "*":
                given = {option["body"]: given}
            json_format.ParseDict(given, request)  # Which refuses a field that it does not know.
            for key, value in (*zip(names, found.groups(), strict=True), *query):
                if not key.startswith("$") and key != "prettyPrint":
                    _set(request, key, value)
            return method, request
    raise ApiError(404, f"No method for {verb} {path}")


def _set(message, key, value):
    *outer, last = key.split(".")
    for part in outer:
        message = getattr(message, part)
    descriptor = message.DESCRIPTOR
    field = descriptor.fields_by_name.get(last) or descriptor.fields_by_camelcase_name[last]
    if field.is_repeated:
        getattr(message, field.name).append(value)
    else:
        json_format.ParseDict({last: value}, message)


class CloudServer(ThreadingHTTPServer):
    daemon_threads = True
    request_queue_size = 64

    def __init__(self, bucket, folder):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.address = f"http://127.0.0.1:{self.server_port}"
        self.bucket = bucket
        self.lock = threading.RLock()
        self.requests = []
        self.faults = {}
        """By method: a status, (status, message), "lost", or a function to call first."""
        self.errors = []
        """The server's own, which fail the test."""
        self.project = Project(self)
        self.vertex = Vertex(self)
        self.metadata = Metadata()
        self.prediction = Prediction(self)
        self.machines = Machines(self, folder)

    def asked(self, method):
        return [request for name, request in self.requests if name == method]

    def serve(self, method, request):
        faults = self.faults.get(method)
        fault = faults.pop(0) if faults else None
        self.requests.append((method, request))
        if callable(fault):
            fault()
        elif fault and fault != "lost":
            raise ApiError(*((fault, "As ordered") if isinstance(fault, int) else fault))
        services = self.vertex, self.metadata, self.prediction, self.project
        [handler] = (getattr(one, method) for one in services if hasattr(one, method))
        with contextlib.nullcontext() if method == "Predict" else self.lock:
            answer = handler(request)
            text = "{}" if answer is None else json_format.MessageToJson(as_pb(answer))
        return None if fault == "lost" else text


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *arguments):
        pass

    def handle_any(self):
        url, body = urlsplit(self.path), self.rfile.read(int(self.headers["Content-Length"] or 0))
        try:
            if url.path == "/computeMetadata/v1/instance/attributes/tpu-env":  # JAX asks on a pod.
                status, text = 200, "ACCELERATOR_TYPE: 'stand-in'"
            else:
                parsed = _parse(self.command.lower(), unquote(url.path), parse_qsl(url.query), body)
                status, text = 200, self.server.serve(*parsed)
        except Exception as error:
            if not isinstance(error, ApiError):
                self.server.errors.append(traceback.format_exc())
                error = ApiError(400, repr(error))
            status = error.status
            text = json.dumps({"error": {"code": status, "message": str(error)}})
        if text is None:
            self.close_connection = True
            return
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(text.encode())))
        self.end_headers()
        self.wfile.write(text.encode())

    do_GET = do_POST = do_PATCH = do_DELETE = handle_any  # noqa: N815
