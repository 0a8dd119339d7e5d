from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from tpuline.cli.arguments import EXPORT_HELP, On, Runner, Yes
from tpuline.cli.terminal import Terminal

_INPUTS_HELP = "Images, folders, tables or TFRecords. For a text model: strings, files or tables."


def predict(
    terminal: Terminal,
    export: Annotated[str, Argument(metavar="EXPORT", help=EXPORT_HELP)],
    inputs: Annotated[list[str], Argument(metavar="INPUT...", help=_INPUTS_HELP)],
    output: Annotated[
        str | None,
        Option("--output", "-o", metavar="FILE", help="Write a .csv or .jsonl, here or in gs://."),
    ] = None,
    force: Annotated[bool, Option("--force", help="Replace the output file if it exists.")] = False,
    columns: Annotated[
        str | None,
        Option(metavar="LIST", help="What to write, such as id,label or ImageId=id,Label=label."),
    ] = None,
    column: Annotated[
        str | None, Option(metavar="NAME", help="The table's column that holds the inputs.")
    ] = None,
    id_column: Annotated[
        str | None, Option(metavar="NAME", help="The table's column that holds the ids.")
    ] = None,
    images: Annotated[
        str | None, Option(metavar="DIR", help="The folder of the images that a table names.")
    ] = None,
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
    on: On = Runner.local,
    yes: Yes = False,
) -> int:
    """Run an exported model on new inputs."""
    from tpuline.cli import prediction_view
    from tpuline.cli.tf_logs import redirect_tf_logs
    from tpuline.pipelines.prediction.job import PredictionJob
    from tpuline.pipelines.prediction.output import OutputFile
    from tpuline.pipelines.prediction.tables import TableOptions
    from tpuline.records.cache import Cache, scratch_folder
    from tpuline.serving.exports import find_saved_model
    from tpuline.specs import InvalidInputError

    if output is None and (columns or on == Runner.vertex):
        option = "--columns" if columns else "--on vertex"
        raise InvalidInputError(f"{option} needs a file. Add --output predictions.csv.")
    if draw and on == Runner.vertex:
        raise InvalidInputError("--draw works on this machine alone. Remove it, or --on vertex.")
    with Cache() as cache, redirect_tf_logs(terminal):
        cloud = prediction_view.cloud_champion(export) if on == Runner.vertex else None
        folder = find_saved_model(cloud.export if cloud else export, scratch_folder())
        tables = TableOptions(column, id_column, images)
        job = PredictionJob(
            folder, inputs, cache, min_score=min_score, draw=draw, top=top, tables=tables
        )
        if output is None:
            results = list(job.run(terminal.progress))
            return prediction_view.show(terminal, results, job.info.name, min_score)
        file = OutputFile(output, job, inputs, columns, force)
        if cloud:
            predictions = prediction_view.predict_on_vertex(terminal, job, cloud, yes)
        else:
            predictions = job.run(terminal.progress)
        return prediction_view.write(terminal, predictions, file, output)
