"""A small convolutional classifier in NumPy, so that the demo needs no framework."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

# Each convolution's kernel size, stride and output channels.
_CONVOLUTIONS = ((5, 2, 16), (3, 2, 32), (3, 1, 48))
_BETAS = 0.9, 0.99


class Network:
    """Three convolutions with ReLU, each channel's largest value, and a linear layer. Images are NHWC."""

    def __init__(self, classes: int, seed: int = 0) -> None:
        rng, channels, shapes = np.random.default_rng(seed), 3, []
        for size, _, outputs in _CONVOLUTIONS:
            shapes.append((size * size * channels, channels := outputs))
        shapes.append((channels, classes))
        # Each layer's weights, and then each layer's biases.
        self.parameters = [rng.standard_normal(shape, np.float32) * (2 / shape[0]) ** 0.5 for shape in shapes]
        self.parameters += [np.zeros(shape[1], np.float32) for shape in shapes]
        # So that it begins by guessing, and not confidently wrong.
        self.parameters[len(_CONVOLUTIONS)] *= 0.1
        self._moments = [np.zeros((2, *each.shape), np.float32) for each in self.parameters]
        self._steps = 0

    def predict(self, images: np.ndarray) -> np.ndarray:
        return self._forward(images)[0].argmax(axis=1)

    def learn(self, images: np.ndarray, labels: np.ndarray, rate: float) -> float:
        """Take one step of Adam, and return the loss before it."""
        loss, gradients = self.loss_and_gradients(images, labels)
        self._steps += 1
        for parameter, gradient, (mean, square) in zip(
            self.parameters, gradients, self._moments, strict=True
        ):
            mean += (1 - _BETAS[0]) * (gradient - mean)
            square += (1 - _BETAS[1]) * (gradient**2 - square)
            seen, seen_squared = (1 - beta**self._steps for beta in _BETAS)
            parameter -= rate * (mean / seen) / (np.sqrt(square / seen_squared) + 1e-8)
        return loss

    def loss_and_gradients(self, images: np.ndarray, labels: np.ndarray) -> tuple[float, list[np.ndarray]]:
        """The mean cross-entropy, and its gradient for each of `parameters`."""
        scores, inputs, outputs = self._forward(images)
        scores -= scores.max(axis=1, keepdims=True)
        logs = scores - np.log(np.exp(scores).sum(axis=1, keepdims=True))
        wanted = np.eye(scores.shape[1], dtype=scores.dtype)[labels]
        # The gradient of each layer's output before its ReLU, from the last layer back.
        errors = [(np.exp(logs) - wanted) / len(labels)]
        is_largest = outputs[-1] == inputs[-1][:, None, None]
        error = (errors[0] @ self.parameters[len(outputs)].T)[:, None, None] * is_largest
        for layer in reversed(range(len(outputs))):
            error = error * (outputs[layer] > 0)
            errors.insert(0, error.reshape(-1, error.shape[3]))
            if layer:
                size, stride, _ = _CONVOLUTIONS[layer]
                patches = (errors[0] @ self.parameters[layer].T).reshape(*error.shape[:3], size, size, -1)
                error = _summed_back(patches, stride, outputs[layer - 1].shape)
        weights = [given.T @ own for given, own in zip(inputs, errors, strict=True)]
        return -float((logs * wanted).sum()) / len(labels), weights + [own.sum(axis=0) for own in errors]

    def _forward(self, images: np.ndarray) -> tuple[np.ndarray, list[np.ndarray], list[np.ndarray]]:
        """The classes' scores, each layer's input as a matrix, and each convolution's output."""
        weights, biases = self.parameters[: len(_CONVOLUTIONS) + 1], self.parameters[len(_CONVOLUTIONS) + 1 :]
        values = images.astype(np.float32)
        values -= values.mean(axis=(1, 2), keepdims=True)
        values /= values.std(axis=(1, 2, 3), keepdims=True) + 1
        inputs, outputs = [], []
        for layer, (size, stride, _) in enumerate(_CONVOLUTIONS):
            patches = sliding_window_view(values, (size, size), axis=(1, 2))[:, ::stride, ::stride]
            inputs.append(patches.transpose(0, 1, 2, 4, 5, 3).reshape(-1, len(weights[layer])))
            values = np.maximum(inputs[-1] @ weights[layer] + biases[layer], 0).reshape(
                *patches.shape[:3], -1
            )
            outputs.append(values)
        inputs.append(values.max(axis=(1, 2)))
        return inputs[-1] @ weights[-1] + biases[-1], inputs, outputs


def _summed_back(patches: np.ndarray, stride: int, shape: tuple[int, ...]) -> np.ndarray:
    """Images in which each patch, of [n, down, across, size, size, channels], is added where it was cut."""
    images, (down, across, size) = np.zeros(shape, patches.dtype), patches.shape[1:4]
    for y, x in np.ndindex(size, size):
        images[:, y::stride, x::stride][:, :down, :across] += patches[:, :, :, y, x]
    return images
