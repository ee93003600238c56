"""Trains a small convolutional classifier of 8x8 digits, and writes digits.tflite and samples/ beside this file.

Needs scikit-learn, which supplies the data: the UCI set Optical Recognition of Handwritten Digits, by E. Alpaydin
and C. Kaynak.
"""

from pathlib import Path

import numpy as np
from export import Layer, int8_tflite
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split

HERE = Path(__file__).parent
FILTERS = [(16, 3, 3, 1), (24, 3, 3, 16), (10, 4, 4, 24)]
"""Outputs, height, width, inputs. The last covers its whole input, which makes it a fully connected layer."""

EPOCHS = 30
BATCH = 32
LEARNING_RATE = 0.03
MOMENTUM = 0.9
SAMPLE_DIGITS = (0, 3, 7)


def windows(images: NDArray, layer: Layer) -> NDArray:
    return sliding_window_view(images, layer.weights.shape[1:], (1, 2, 3)).squeeze(3)


def forward(layers: list[Layer], images: NDArray) -> list[NDArray]:
    """The images, then each layer's output. All but the last have a ReLU."""
    values = [images]
    for layer in layers:
        sums = np.tensordot(windows(values[-1], layer), layer.weights, [(3, 4, 5), (1, 2, 3)]) + layer.bias
        values.append(sums if layer is layers[-1] else np.maximum(sums, 0))
    return values


def gradients(layers: list[Layer], images: NDArray, labels: NDArray) -> list[NDArray]:
    """Of the mean cross entropy, for each layer's weights and then its bias."""
    *inputs, logits = forward(layers, images)
    odds = np.exp(logits - logits.max(-1, keepdims=True))
    slope = (odds / odds.sum(-1, keepdims=True) - np.eye(10)[labels, None, None]) / len(labels)
    found: list[NDArray] = []
    for layer, x in zip(layers[::-1], inputs[::-1], strict=True):
        found[:0] = np.tensordot(slope, windows(x, layer), [(0, 1, 2), (0, 1, 2)]), slope.sum((0, 1, 2))
        before = np.zeros_like(x)
        for row, column in np.ndindex(layer.weights.shape[1:3]):
            before[:, row:, column:][:, : slope.shape[1], : slope.shape[2]] += slope @ layer.weights[:, row, column]
        slope = before * (x > 0)
    return found


def train(images: NDArray, labels: NDArray) -> list[Layer]:
    random = np.random.default_rng(0)
    layers = [Layer(random.normal(0, np.sqrt(2 / np.prod(shape[1:])), shape), np.zeros(shape[0])) for shape in FILTERS]
    parameters = [parameter for layer in layers for parameter in layer]
    velocities = [np.zeros_like(parameter) for parameter in parameters]
    for _ in range(EPOCHS):
        for batch in np.array_split(random.permutation(len(images)), len(images) // BATCH):
            slopes = gradients(layers, images[batch], labels[batch])
            for parameter, velocity, slope in zip(parameters, velocities, slopes, strict=True):
                velocity[...] = MOMENTUM * velocity - LEARNING_RATE * slope
                parameter += velocity
    return layers


def main() -> None:
    digits = load_digits()
    all_images = (digits.images[..., None] / 16).astype(np.float32)
    images, held_out, labels, answers = train_test_split(all_images, digits.target, test_size=0.2, random_state=0)
    layers = train(images, labels)
    guesses = forward(layers, held_out)[-1].argmax(-1).ravel()
    print(f"{np.sum(guesses == answers)} of {len(answers)} held-out digits are right in float")

    (HERE / "digits.tflite").write_bytes(int8_tflite(layers, forward(layers, images)))
    (HERE / "samples").mkdir(exist_ok=True)
    for digit in SAMPLE_DIGITS:
        np.savez(HERE / f"samples/{digit}.npz", image=held_out[answers == digit][:1])


if __name__ == "__main__":
    main()
