"""Model functions, as a user would write them, small enough to compile in an instant."""

import keras
import numpy as np
from keras import layers


def steady(classes, image_size):
    """The same first weights on every engine, and nothing random."""
    pixels = keras.Input((image_size, image_size, 3))
    x = layers.Rescaling(1 / 255)(pixels)
    x = layers.Conv2D(6, 3, strides=2, use_bias=False)(x)
    x = layers.Activation("tanh")(layers.BatchNormalization(momentum=0.9)(x))
    x = layers.GlobalAveragePooling2D()(x)
    model = keras.Model(pixels, layers.Dense(classes, kernel_regularizer="l2")(x))
    random = np.random.default_rng(0)
    for variable in model.trainable_variables:
        if len(variable.shape) > 1:
            variable.assign(random.normal(0, 0.3, variable.shape).astype("float32"))
    return model


def exotic(classes, image_size):
    """Neither ONNX nor LiteRT has one of its ops."""
    import tensorflow as tf

    rare = layers.Activation(tf.math.erfinv)
    pooling, pixels = layers.GlobalAveragePooling2D(), keras.Input((image_size, image_size, 3))
    return keras.Sequential([pixels, pooling, rare, layers.Dense(classes)])


def noisy(classes, image_size):
    """It has every kind of state: weights, statistics and a random generator."""
    return keras.Sequential(
        [
            keras.Input((image_size, image_size, 3)),
            layers.BatchNormalization(momentum=0.999),
            layers.Conv2D(4, 3, strides=2, use_bias=False),
            layers.GlobalAveragePooling2D(),
            layers.Dropout(0.2),
            layers.Dense(classes),
        ]
    )


class Means(keras.Model):
    """A subclass that Keras's own loader would not find."""

    def __init__(self, classes, **options):
        super().__init__(**options)
        self.drop, self.last = layers.Dropout(0.1), layers.Dense(classes)

    def call(self, pixels):
        return self.last(self.drop(keras.ops.mean(pixels, axis=(1, 2)) / 255))


class SavedMeans(Means):
    def get_config(self):
        return {"classes": self.last.units}


def subclassed(classes, image_size):
    return SavedMeans(classes)


def without_a_config(classes, image_size):
    return Means(classes)


class Norms(layers.Layer):
    """Holds one norm still, as Keras's guide to fine-tuning does, and uses another twice."""

    def __init__(self, **options):
        super().__init__(**options)
        self.still, self.twice = layers.BatchNormalization(), layers.BatchNormalization()

    def call(self, x, training=False):
        x = self.still(x, training=False)
        return self.twice(x, training=training) + self.twice(x, training=training)


def with_odd_norms(classes, image_size):
    return keras.Sequential([Norms(), layers.GlobalAveragePooling2D(), layers.Dense(classes)])


def wide(classes, image_size):
    """Takes some 30 MB of a device for each image of 64 pixels."""
    stack = [layers.Conv2D(2048, 1, activation="tanh"), layers.Conv2D(2048, 1, activation="tanh")]
    return keras.Sequential([*stack, layers.GlobalAveragePooling2D(), layers.Dense(classes)])


class TensorFlowMeans(layers.Layer):
    def call(self, pixels):
        import tensorflow as tf

        return tf.reduce_mean(pixels, (1, 2))


def tensorflow_only(classes, image_size):
    return keras.Sequential([TensorFlowMeans(), layers.Dense(classes)])


def with_softmax(classes, image_size):
    return keras.Sequential([steady(classes, image_size), layers.Softmax()])


def with_ten_classes(classes, image_size):
    return steady(10, image_size)


def with_nothing(classes, image_size):
    pass


def with_a_slip(classes, image_size):
    return steady(classes)


def with_sigmoid(classes, image_size):
    return keras.Sequential([steady(classes, image_size), layers.Activation("sigmoid")])
