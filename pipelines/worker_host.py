"""What each host but host 0 does in a multi-host run: it trains, and runs no pipeline."""

from collections.abc import Callable

from tpuline.components.checks import validate
from tpuline.components.train import assist, job_for
from tpuline.records.conversion import convert
from tpuline.specs.events import Event
from tpuline.specs.run import RunSpec
from tpuline.trainers.engines.hardware import require_hardware


def run_worker_host(spec: RunSpec, on_event: Callable[[Event], None]) -> None:
    """Hosts may share `output`, so this locks and writes nothing in it but the records."""
    require_hardware(spec.train)
    scan = validate(spec, on_event)
    records = convert(scan, spec.data, spec.output, on_event).folder
    assist(job_for(records, spec.model, spec.train, spec.output), on_event, on_event)
