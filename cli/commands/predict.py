from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from tpuline.cli.arguments import EXPORT_HELP
from tpuline.cli.terminal import Terminal


def predict(
    terminal: Terminal,
    export: Annotated[str, Argument(metavar="EXPORT", help=EXPORT_HELP)],
    inputs: Annotated[
        list[str],
        Argument(metavar="INPUT...", help="Images or folders. For a text model: strings or files."),
    ],
    draw: Annotated[
        Path | None, Option(metavar="DIR", help="Save each image here with its boxes drawn on it.")
    ] = None,
    min_score: Annotated[
        float | None,
        Option(
            min=0,
            max=1,
            help="Hide classes and boxes below this score. Default: 0; for printed boxes, 0.3.",
        ),
    ] = None,
    top: Annotated[
        int | None, Option(min=1, max=100, help="How many classes or items to give. Default: 10.")
    ] = None,
) -> int:
    """Run an exported model on new inputs."""
    from tpuline.cli.tf_logs import redirect_tf_logs
    from tpuline.pipelines.prediction import find_export, predict
    from tpuline.specs.predictions import DEFAULT_MIN_SCORE
    from tpuline.specs.results import EXIT_CODES
    from tpuline.specs.tasks import task_spec

    with redirect_tf_logs(terminal):
        results = predict(
            export, inputs, terminal.progress, min_score=min_score, draw=draw, top=top
        )
    task = task_spec(find_export(export)[1].task)
    threshold = DEFAULT_MIN_SCORE if min_score is None else min_score
    for result in results:
        if result.error:
            terminal.error(f"{result.input}: {result.error}. Fix this input, or leave it out.")
        elif not terminal.as_json:
            remark = "; unlike the training images" if result.unfamiliar else ""
            terminal.say(task.format_prediction(result, threshold) + remark)
            if result.truncated:
                terminal.note(f"{result.input[:40]}... is too long, so only its start was used.")
    terminal.emit({"predictions": [result.model_dump(mode="json") for result in results]})
    return EXIT_CODES["invalid"] if any(result.error for result in results) else 0
