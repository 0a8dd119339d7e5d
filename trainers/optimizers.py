"""The optimizer and the learning-rate schedule of a recipe."""

import keras

from tpuline.specs.recipe import Recipe

_WARMUP_SHARE = 0.1


def schedule(recipe: Recipe) -> keras.optimizers.schedules.LearningRateSchedule:
    """A linear rise that starts above zero, so that every step learns; then a cosine to zero."""
    warmup = int(recipe.steps * _WARMUP_SHARE)
    return keras.optimizers.schedules.CosineDecay(
        initial_learning_rate=recipe.learning_rate / (warmup + 1),
        warmup_target=recipe.learning_rate if warmup else None,
        warmup_steps=warmup,
        decay_steps=recipe.steps - warmup,
    )


def build_optimizer(recipe: Recipe, model: keras.Model) -> keras.optimizers.Optimizer:
    if recipe.optimizer == "sgd":
        optimizer = keras.optimizers.SGD(
            schedule(recipe), momentum=0.9, nesterov=True, weight_decay=recipe.weight_decay
        )
    else:
        optimizer = keras.optimizers.AdamW(schedule(recipe), weight_decay=recipe.weight_decay)
    biases_and_norms = [v for v in model.trainable_variables if len(v.shape) == 1]
    optimizer.exclude_from_weight_decay(var_list=biases_and_norms)
    optimizer.build(model.trainable_variables)
    return optimizer
