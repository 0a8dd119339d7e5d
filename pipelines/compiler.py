"""Compiles the pipeline to YAML, offline. The same spec always gives the same bytes."""

import tempfile
from collections.abc import Callable
from pathlib import Path

from kfp.compiler import Compiler

from tpuline.pipelines.dag import build_pipeline
from tpuline.specs.errors import TpulineError
from tpuline.specs.run import RunSpec
from tpuline.specs.search_space import SearchSpace
from tpuline.specs.vertex_context import VertexContext
from tpuline.storage.atomic import write_text

Compile = Callable[[RunSpec], str]


def compile_pipeline(
    spec: RunSpec,
    vertex: VertexContext | None = None,
    *,
    smoke: bool = False,
    promote: bool = True,
    search: SearchSpace | None = None,
) -> str:
    """The pipeline's YAML. Relative paths stay relative, so it works in any checkout."""
    with tempfile.TemporaryDirectory() as scratch:
        path = Path(scratch, "pipeline.yaml")
        pipeline = build_pipeline(spec, smoke=smoke, vertex=vertex, promote=promote, search=search)
        Compiler().compile(pipeline, str(path))
        return path.read_text("utf-8")


def write_pipeline(spec: RunSpec, path: Path, compiler: Compile = compile_pipeline) -> None:
    write_text(path, compiler(spec))


def check_pipeline(spec: RunSpec, path: Path, compiler: Compile = compile_pipeline) -> None:
    """Raise unless `path` holds what `spec` compiles to. Git's CRLF line ends do not count."""
    advice = "Run the same command without --check, and commit the file."
    if not path.is_file():
        raise TpulineError(f"{path} does not exist. {advice}")
    if path.read_text("utf-8", "replace") != compiler(spec):
        raise TpulineError(f"{path} is stale: the spec, tpuline or kfp has changed. {advice}")
