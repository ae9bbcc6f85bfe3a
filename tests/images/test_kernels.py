"""When the kernels start, and that threads and forks may share them."""

import multiprocessing
import os
import subprocess
import sys

import numpy as np
import pytest

from recordio import native
from recordio.images import kernels
from recordio.jit import MachineCode
from recordio.workers import ordered_map
from tests.images.support import pictures_of, random_geometry, ranges_of
from tests.support import ROOT, encoded, picture

FILES = [encoded(picture(seed, 60 + seed, 90), optimize=True) for seed in range(12)]

DECODE = """
import hashlib, sys
from recordio.images import kernels
from recordio.images.pictures import decode_one
data = sys.stdin.buffer.read()
{}
print(hashlib.sha256(decode_one(data)).hexdigest(), "numba" in sys.modules)
"""


def run(setup="", **variables):
    """A fresh process's hash of one image, whether it loaded Numba, and its stderr."""
    environment = os.environ | {"RECORDIO_DECODER": "auto"} | variables
    command = [sys.executable, "-c", DECODE.format(setup)]
    done = subprocess.run(command, input=FILES[0], cwd=ROOT, env=environment, capture_output=True, check=True)
    digest, loaded = done.stdout.decode().split()
    return digest, loaded == "True", done.stderr.decode()


def render(seed):
    pictures = pictures_of(FILES)
    rendered = pictures.render(random_geometry(pictures, seed))
    return np.concatenate(rendered, axis=None).tobytes(), pictures.left_to_pillow


def test_only_work_that_repays_them_loads_the_kernels():
    runs = [
        run("assert not kernels.expect(50, 5 << 20)"),
        run("assert not kernels.expect(10**6, 10**11)", RECORDIO_DECODER="pillow"),
        run("assert kernels.expect(10**6, 10**11)"),
        run("for _ in range(500): decode_one(data)"),
    ]
    assert [loaded for _, loaded, _ in runs] == [False, False, True, True]
    assert len({digest for digest, _, _ in runs}) == 1


def test_progressive_jpeg_is_compiled_only_for_many_files(monkeypatch):
    monkeypatch.setenv("RECORDIO_DECODER", "auto")
    driver, files = native.load(kernels.DRIVER), [encoded(picture(0), progressive=True)] * 100
    module, read_cached = native.load(kernels.PROGRESSIVE), native._read_cached
    code = next(filter(None, map(read_cached, MachineCode(kernels.PROGRESSIVE).paths())))

    def declined_in_a_new_process(runs, cached):
        monkeypatch.setattr(native, "_read_cached", read_cached if cached else lambda path: None)
        monkeypatch.setattr(native, "_compile", lambda *_: code)
        monkeypatch.setattr(native, "_modules", {kernels.DRIVER: driver})
        monkeypatch.setattr(native, "_uncached", set())
        monkeypatch.setattr(driver, "_progressive", 0)
        monkeypatch.setattr(kernels, "_progressive_images", 0)
        monkeypatch.setattr(kernels, "_progressive_bytes", 0)
        return [len(driver.probe(*ranges_of(files), True)[3]) for _ in range(runs)]

    assert declined_in_a_new_process(5, cached=False) == [100, 100, 100, 0, 0]
    assert declined_in_a_new_process(1, cached=True) == [0]
    assert native.loaded(kernels.PROGRESSIVE) is module


def test_a_misspelt_choice_is_refused(monkeypatch):
    monkeypatch.setenv("RECORDIO_DECODER", "numba")
    with pytest.raises(ValueError, match="'auto', 'pillow' or 'kernels'"):
        kernels.expect(1, 1)


def test_threads_share_the_kernels(with_kernels):
    assert list(ordered_map(render, range(60), 6)) == [render(seed) for seed in range(60)]


@pytest.mark.skipif(not hasattr(os, "fork"), reason="no fork here")
@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_forked_child_uses_the_kernels(with_kernels):
    here = render(0)
    assert len(here[1]) < len(FILES)
    with multiprocessing.get_context("fork").Pool(1) as pool:
        assert pool.apply_async(render, [0]).get(60) == here


def test_idle_scratch_is_given_back(with_kernels):
    before, driver = render(0), kernels.serving(0)
    assert driver._idle
    kernels.release_memory()
    assert not driver._idle and render(0) == before
