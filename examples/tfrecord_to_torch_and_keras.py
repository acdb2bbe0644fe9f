"""One folder of TFRecords with serialized tensors trains a PyTorch classifier, and then a Keras one."""

import tempfile

import numpy as np
import torch

import feedline as fl

with tempfile.TemporaryDirectory() as folder:
    labels = np.arange(600) % 3
    images = np.random.default_rng(0).normal(size=(600, 28, 28)).astype("float32")
    images[np.arange(600), labels * 9] += 2  # each class has a bright line of its own
    fl.from_items([{"x": x, "y": y} for x, y in zip(images, labels)]).write_tfrecord(f"{folder}/records")
    dataset = fl.read_tfrecord(f"{folder}/records").shuffle(seed=0)

    network = torch.nn.Sequential(torch.nn.Flatten(), torch.nn.Linear(28 * 28, 3))
    optimizer = torch.optim.SGD(network.parameters(), lr=0.05)
    loader = dataset.to_torch(batch_size=32)
    for _ in range(3):
        for batch in loader:
            optimizer.zero_grad()
            loss = torch.nn.functional.cross_entropy(network(batch["x"]), batch["y"])
            loss.backward()
            optimizer.step()
    print(f"PyTorch: loss {loss.item():.3f}")

    import keras  # nothing above needed TensorFlow

    model = keras.Sequential([keras.Input((28, 28)), keras.layers.Flatten(), keras.layers.Dense(3, "softmax")])
    model.compile(keras.optimizers.SGD(0.05), "sparse_categorical_crossentropy")
    history = model.fit(dataset.to_tf(batch_size=32, inputs="x", labels="y"), epochs=3, shuffle=False, verbose=0)
    print(f"Keras: loss {history.history['loss'][-1]:.3f}")
