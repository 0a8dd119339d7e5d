"""Where a Beam job's workers and this machine meet."""

from collections.abc import Iterable
from typing import NamedTuple

from tpuline.cloud.places import Place
from tpuline.records.cache import scratch_folder
from tpuline.specs.addresses import in_bucket
from tpuline.specs.data import BeamSpec
from tpuline.specs.errors import InvalidInputError


class Staging(NamedTuple):
    uri: str

    def converted(self, local: str | None) -> str | None:
        """Where workers can leave converted JPEGs, if this run keeps any in `local`."""
        return f"{self.uri}/converted" if local and in_bucket(self.uri) else local


def staging_folder(beam: BeamSpec, files: Iterable[Place]) -> Staging:
    """Raises unless the workers can reach all of `files`."""
    if beam.runner == "DataflowRunner":
        for place in files:
            if not in_bucket(place.uri):
                raise InvalidInputError(
                    f"data.beam: Dataflow's workers cannot read {place.uri}, which is on this "
                    "machine. Put the images in a bucket, unpacked, or remove data.beam."
                )
    return Staging((beam.staging or str(scratch_folder() / "beam")).rstrip("/"))
