"""Vertex ML Metadata, as far as Experiments use it."""

import copy
import re

from cloud_basics import ApiError, canonical, lookup, require
from google.protobuf import json_format


class Metadata:
    def __init__(self):
        self.contexts = {}

    def CreateContext(self, request):
        require(re.fullmatch(r"[a-z0-9-]{4,128}", request.context_id), "Invalid context_id")
        require(request.parent.endswith("/metadataStores/default"), "No such store")
        context = copy.deepcopy(request.context)
        context.name = f"{canonical(request.parent)}/contexts/{request.context_id}"
        if context.name in self.contexts:
            raise ApiError(409, f"{context.name} already exists.")
        self.contexts[context.name] = context
        return context

    def UpdateContext(self, request):
        context = lookup(self.contexts, request.context.name)
        context.metadata.CopyFrom(request.context.metadata)
        return context

    def AddContextChildren(self, request):
        parent = lookup(self.contexts, request.context)
        for child in (lookup(self.contexts, name) for name in request.child_contexts):
            if parent.name not in child.parent_contexts:
                child.parent_contexts.append(parent.name)

    def experiment_runs(self):
        """Each run's metadata by its name, found in the way that Google's SDK finds it."""
        from google.cloud.aiplatform.metadata import constants

        [experiment] = self._of_schema(constants.SYSTEM_EXPERIMENT)
        assert json_format.MessageToDict(experiment.metadata) == constants.EXPERIMENT_METADATA
        runs = {}
        for run in self._of_schema(constants.SYSTEM_EXPERIMENT_RUN):
            assert run.name == f"{experiment.name}-{run.display_name}"
            assert list(run.parent_contexts) == [experiment.name]
            assert run.schema_version == constants.SCHEMA_VERSIONS[run.schema_title]
            values = json_format.MessageToDict(run.metadata)
            assert all(type(value) in (str, int, float) for value in values["_params"].values())
            keys = constants._PARAM_KEY, constants._METRIC_KEY, constants._STATE_KEY
            runs[run.display_name] = tuple(values[key] for key in keys)
        return runs

    def _of_schema(self, title):
        return [context for context in self.contexts.values() if context.schema_title == title]
