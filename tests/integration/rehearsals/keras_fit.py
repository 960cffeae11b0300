"""Keras 3 trains a convolutional network on all the devices."""

import keras
import numpy as np

keras.distribution.set_distribution(keras.distribution.DataParallel())
model = keras.applications.ResNet50(weights=None, input_shape=(224, 224, 3), classes=10)
model.compile("adam", "sparse_categorical_crossentropy", metrics=["accuracy"])
images, labels = np.zeros((256, 224, 224, 3), "float32"), np.zeros(256, "int32")
model.fit(images, labels, batch_size=128, epochs=2, verbose=2)
