"""PyTorch's face of the loader: `for images, labels in recordio.torch.Loader("train.rec", 64)`."""

from recordio.torch.loader import Loader

__all__ = ["Loader"]
