from pathlib import Path

import pytest

from tpuline.cloud import storage
from tpuline.components.journal import Step, recorded
from tpuline.components.report import report
from tpuline.components.wrapping import encode
from tpuline.specs import InvalidInputError, TpulineError
from tpuline.specs.errors import Finding
from tpuline.specs.manifests import ClassScore

MARKUP = "<script>alert(1)</script>"


@pytest.mark.parametrize(
    ("error", "outcome", "reason"),
    [
        (InvalidInputError("bad data"), "invalid", "bad data"),
        (TpulineError("no luck"), "failed", "convert: no luck"),
        (OSError(28, "No space left", "shard"), "failed", "convert: shard: No space left. Free"),
        (KeyError("oops"), "failed", "convert: KeyError: 'oops'"),
    ],
)
def test_a_failed_step_gives_its_own_cause(tmp_path, error, outcome, reason):
    with pytest.raises(type(error)), recorded("convert", encode(tmp_path), "run"):
        raise error
    result = report("pets", tmp_path, "run")
    assert (result.outcome, result.export) == (outcome, None)
    assert result.reason.startswith(reason)
    assert f"pets: {outcome}" in Path(result.report).read_text()


def test_a_step_that_was_killed_or_never_started(tmp_path):
    Step("validate", encode(tmp_path), "run").record("done", "")
    assert report("pets", tmp_path, "run").reason.startswith("convert: It did not start")
    Step("convert", encode(tmp_path), "run").record("running", "")
    assert "lack of memory" in report("pets", tmp_path, "run").reason


@pytest.mark.parametrize(("count", "heading"), [(2, "Confusion matrix"), (40, "Commonest")])
def test_names_stay_text_in_the_page(made, tmp_path, count, heading):
    step = Step("validate", encode(tmp_path), "run")
    step.record("failed", MARKUP, [Finding(kind="k", action="warned", path=MARKUP, detail=MARKUP)])
    names = [f"{MARKUP}{n}" for n in range(count)]
    scores = made.evaluation.validation.model_copy(
        update={
            "per_class": tuple(
                ClassScore(name=n, examples=1, precision=None, recall=0) for n in names
            ),
            "confusion": {name: {names[0]: 1} for name in names},
        }
    )
    storage.write_manifest(
        step.run.evaluation, made.evaluation.model_copy(update={"validation": scores})
    )
    page = Path(report("pets", tmp_path, "run").report).read_text()
    assert "<script" not in page
    assert page.count("&lt;script&gt;") > 2 * count
    assert heading in page
