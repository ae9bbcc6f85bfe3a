"""When the compiled kernels serve. They give Pillow's bytes, so this is only ever a question of time."""

from typing import Any

from recordio import native

DRIVER = "recordio.images.compiled.driver"
PROGRESSIVE = "recordio.images.compiled.progressive"

# Loading Numba takes about as long as the kernels save on this much work.
_IMAGES_THAT_REPAY = 400
_BYTES_THAT_REPAY = 40 << 20

_images_seen = _progressive_images = _progressive_bytes = 0


def expect(images: int, nbytes: int) -> bool:
    """Declare a job's size. Returns whether the kernels will serve it, having loaded or compiled them."""
    large = images >= _IMAGES_THAT_REPAY or nbytes >= _BYTES_THAT_REPAY
    return (native.load(DRIVER) if large else serving(0)) is not None


def serving(images: int, module_name: str = DRIVER) -> Any:
    """That module of kernels, if it is to serve these images. Many small jobs add up to a large one."""
    global _images_seen
    _images_seen += images
    repays = native.in_use() or native.choice() == "kernels" or _images_seen >= _IMAGES_THAT_REPAY
    return native.load(module_name) if repays else None


def serving_progressive(images: int, nbytes: int) -> Any:
    """The decoder of progressive JPEG, if it is to serve these. It is not compiled for a few stray files."""
    global _progressive_images, _progressive_bytes
    _progressive_images, _progressive_bytes = _progressive_images + images, _progressive_bytes + nbytes
    many = _progressive_images >= _IMAGES_THAT_REPAY or _progressive_bytes >= _BYTES_THAT_REPAY
    return native.load(PROGRESSIVE, compile=many or native.choice() == "kernels")


def release_memory() -> None:
    """Give back the scratch memory that no call is using."""
    if driver := native.loaded(DRIVER):
        driver.release_memory()
