"""The list of tasks, and how their rooms are found.

A task has a room in each of `specs`, `records` and `trainers`: a module whose `TASK` implements
that layer's protocol. Another package adds a task through the entry point group `tpuline.tasks`.
See "Adding a task" in docs/architecture.md.
"""

import functools
import importlib
from importlib.metadata import entry_points
from typing import TYPE_CHECKING, Any, Literal

from tpuline.specs.errors import InvalidInputError
from tpuline.specs.fields import suggest

if TYPE_CHECKING:
    from tpuline.specs.task_spec import TaskSpec

BUILT_IN_TASKS = ("classification", "multilabel", "detection", "translation", "recommendation")


@functools.cache
def _installed_tasks() -> dict[str, str]:
    """The package of each task that is not built in, by the task's name."""
    return {entry.name: entry.module for entry in entry_points(group="tpuline.tasks")}


def task_names() -> list[str]:
    return list(dict.fromkeys((*BUILT_IN_TASKS, *sorted(_installed_tasks()))))


def load_room(task: str, layer: Literal["specs", "records", "trainers"]) -> Any:
    """Import one room of a task, and return its `TASK`."""
    if task in BUILT_IN_TASKS:
        module = f"tpuline.{layer}.tasks.{task}" + ("" if layer == "specs" else ".task")
    elif task in _installed_tasks():
        module = f"{_installed_tasks()[task]}.{layer}"
    else:
        raise InvalidInputError(
            f"The task '{task}' is not installed. {suggest(task, task_names())}"
        )
    return importlib.import_module(module).TASK


def task_spec(task: str) -> "TaskSpec":
    room: TaskSpec = load_room(task, "specs")
    return room
