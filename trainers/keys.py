"""Names a training after everything that decides its weights. It imports no TensorFlow."""

from tpuline.cloud import storage
from tpuline.specs.recipe import Recipe
from tpuline.trainers.backbones.origins import Origin

# Raise it when the same recipe would train another model, so that old ones are not reused.
_TRAINING = 1


def model_key(records_key: str, recipe: Recipe, origin: Origin | None) -> str:
    settings = recipe.model_dump(exclude_none=True)
    return storage.key_of("model", _TRAINING, records_key, settings, origin and origin.key)
