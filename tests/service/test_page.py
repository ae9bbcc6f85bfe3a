"""The browsing page, in Chromium. RECORDIO_SCREENSHOTS names a folder for a picture of each test's end."""

import os
import shutil
from pathlib import Path

import numpy as np
import pytest

from recordio import Boxes, Keypoints, Mask, Reader, Writer
from tests.service.support import commands, fetch, serving
from tests.sources.every import SOURCES
from tests.support import GOLDEN, encoded, numbered, picture

webdriver = pytest.importorskip("selenium.webdriver")
CHROMIUM, DRIVER = shutil.which("chromium"), shutil.which("chromedriver")
pytestmark = pytest.mark.skipif(not (CHROMIUM and DRIVER), reason="needs chromium and chromedriver on PATH")

_FLAGS = """--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking
--disable-component-update --disable-sync --no-proxy-server --window-size=1300,950"""
MARKUP = "<img src=x onerror=document.title=1>"


class Page:
    def __init__(self, driver):
        self.driver = driver

    def open(self, url):
        self.driver.get("about:blank")
        self.driver.get(url)

    def all(self, selector):
        return self.driver.find_elements("css selector", selector)

    def click(self, selector, nth=0):
        self.all(selector)[nth].click()

    def read(self, selector, what="textContent"):
        script = "return [...document.querySelectorAll(arguments[0])].map(each => each[arguments[1]])"
        return self.driver.execute_script(script, selector, what)

    def until(self, selector, test, what="textContent"):
        from selenium.webdriver.support.wait import WebDriverWait

        WebDriverWait(self.driver, 30, 0.02).until(lambda _: test(self.read(selector, what)), selector)
        return self.read(selector, what)

    def shows(self, keys):
        self.until(".key", lambda found: found == list(map(str, keys)))

    def says(self, selector, text):
        return self.until(selector, lambda texts: any(text in each for each in texts))

    def type(self, selector, text):
        (box := self.all(selector)[0]).clear()
        box.send_keys(text)

    def press(self, key):
        self.driver.switch_to.active_element.send_keys(getattr(webdriver.Keys, key))

    def classes(self, count):
        names = self.until("#classes .name", lambda names: len(names) == count + 1)[1:]
        return list(zip(names, self.read("#classes .count"), strict=True))


@pytest.fixture(scope="module")
def driver(tmp_path_factory):
    options = webdriver.ChromeOptions()
    options.binary_location, options.accept_insecure_certs = CHROMIUM, True
    options.set_capability("goog:loggingPrefs", {"browser": "ALL"})
    own = [f"--user-data-dir={tmp_path_factory.mktemp('profile')}", *["--no-sandbox"] * (os.geteuid() == 0)]
    for flag in [*_FLAGS.split(), *own, "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]:
        options.add_argument(flag)
    with webdriver.Chrome(options, webdriver.ChromeService(DRIVER)) as driver:
        yield driver


@pytest.fixture
def page(driver, request):
    yield Page(driver)
    if folder := os.environ.get("RECORDIO_SCREENSHOTS"):
        driver.save_screenshot(Path(folder) / f"{request.node.name}.png")
    # A script's error would be here, and so would anything that the content policy blocked.
    assert [entry for entry in driver.get_log("browser") if entry["source"] != "network"] == []


@pytest.fixture
def own(tmp_path):
    """The URL of a server of `tmp_path`."""
    with serving(tmp_path) as url:
        yield url


def labelled(path, labels, keys=None, **options):
    with Writer(path, **options) as out:
        for at, label in enumerate(labels):
            out.write_image(encoded(picture(at % 5, 16, 16)), label, key=keys and keys[at])
    return path


def test_pages_classes_and_extras(page, url):
    page.open(f"{url}/#dataset=photos.rec")
    page.shows(range(24))
    assert page.classes(3) == [("cat", "18"), ("dog", "18"), ("fox", "17")]
    assert page.read(".label")[:2] == ["cat", "dog"] and page.read("dd")[0] == "1.jpg"
    page.says("#facts", "width 60 to 112 (median 86) · height 44 to 70 (median 57) · JPEG 53")
    page.until("img", lambda widths: widths == list(range(60, 84)), "naturalWidth")
    page.driver.execute_script("for (const _ of 'abc') document.querySelector('.next').click()")
    page.shows(range(48, 53))
    assert page.read(".next", "ariaDisabled") == ["true", "true"]
    page.click("#classes button", 3)
    page.shows(range(2, 53, 3))
    assert page.read("#filter") == ["Class fox: 17 samples"]
    page.driver.back()
    page.shows(range(48, 53))


def test_the_bottom_pager_the_arrow_keys_and_the_focus(page, url):
    page.open(f"{url}/#dataset=photos.rec")
    page.shows(range(24))
    page.click("#bottom .next")
    page.shows(range(24, 48))
    assert page.driver.execute_script("return scrollY") == 0
    page.press("ARROW_RIGHT")
    page.shows(range(48, 53))
    assert page.driver.switch_to.active_element == page.all("#bottom .next")[0]
    page.click(".card", 1)
    page.says("#detail-title", "dog · 49")
    page.press("ARROW_LEFT")
    page.says("#detail-title", "cat · 48")
    page.press("ESCAPE")
    page.until("#detail", lambda is_open: is_open == [False], "open")
    assert page.driver.switch_to.active_element == page.all(".card")[1]


def test_cards_have_keys_and_links_name_their_dataset(page, own, tmp_path):
    labelled(tmp_path / "m.rec", [0, 0, 2], keys=[7, 0, 3], classes=["b", "unused", "a"])
    page.open(own)
    page.shows([7, 0, 3])
    assert page.classes(3) == [("a", "1"), ("b", "2"), ("unused", "0")]
    link = page.driver.current_url
    labelled(tmp_path / "a.rec", [0])
    page.open(link)
    page.shows([7, 0, 3])
    page.type("#find", "3\n")
    page.shows([3])


def test_a_face_set_has_its_keys(page):
    with serving(GOLDEN / "face/array_labels") as url:
        page.open(f"{url}/#dataset=train.rec")
        assert page.until(".key", len)[:2] == ["1", "2"]
        page.type("#find", "2\n")
        page.shows([2])


def test_every_class_can_be_found(page, own, tmp_path):
    names = [f"person {n}" for n in range(2500)]
    with Writer(tmp_path / "a.rec", classes=names) as out:
        image = encoded(picture(0, 8, 8))
        for label in [*range(2500), *range(2499)]:
            out.write_image(image, label)
    page.open(own)
    page.classes(200)
    page.click("#more-classes")
    page.classes(400)
    page.click("#sort option", 1)
    assert page.classes(200)[0] == ("person 2499", "1")
    page.type("#search", "SON 2498")
    assert page.classes(1) == [("person 2498", "2")]
    page.click("#classes button", 1)
    page.shows([2498, 4998])


def test_samples_are_found_by_name(page, url):
    page.open(f"{url}/#dataset=photos.rec&find=1.JPG")
    page.shows([1, 11, 21, 31, 41, 51])
    page.type("#find", "jpg\n")
    page.shows(range(1, 49, 2))
    page.click("#more-found")
    page.shows(range(1, 53, 2))


def test_boxes_lie_where_their_objects_are(page, url):
    page.open(f"{url}/#dataset=boxes.rec&label=2")
    page.shows([3, 7])
    assert page.read(".tag") == ["cat", "dog", "fox"] * 2
    image, box = page.all("img")[0].rect, page.all(".box")[2].rect
    assert (box["x"] - image["x"]) / image["width"] == pytest.approx(0.2, abs=0.01)
    assert (box["y"] - image["y"]) / image["height"] == pytest.approx(0.4, abs=0.01)
    assert box["width"] / image["width"] == pytest.approx(0.5, abs=0.01)


def test_tags_stay_in_the_picture_and_off_small_boxes_in_pixels(page, own, tmp_path):
    corners = [[0, 0, 8, 8], [92, 0, 100, 8], [0, 92, 8, 100], [92, 92, 100, 100]]
    with Writer(tmp_path / "a.rec", classes=["a class with a very long name indeed"]) as out:
        out.write_image(encoded(picture(0, 100, 100)), [2, 5, *np.insert(corners, 0, 0, axis=1).ravel()])
    page.open(own)
    page.shows([0])
    image = page.all("img")[0].rect
    assert page.all(".box")[3].rect["x"] - image["x"] == pytest.approx(0.92 * image["width"], abs=1)
    for box, tag in zip(*([each.rect for each in page.all(kind)] for kind in (".box", ".tag")), strict=True):
        for start, length in (("x", "width"), ("y", "height")):
            assert image[start] - 1 <= tag[start] <= image[start] + image[length] - tag[length] + 1
        assert tag["y"] + tag["height"] <= box["y"] + 1 or tag["y"] >= box["y"] + box["height"] - 1


def test_nothing_is_left_out_in_silence(page, own, tmp_path):
    extra = {f"name {n}": n for n in range(14)} | {"story": "line\n" * 500}
    with Writer(tmp_path / "a.rec") as out:
        out.write_image(encoded(picture(0)), [2, 5, *[0, 0.1, 0.1, 0.9, 0.9] * 300], extra=extra)
    page.open(own)
    page.shows([0])
    assert len(page.all(".box")) == 300 and page.read(".more") == ["and 9 more fields"]
    page.open(page.read(".card", "href")[0])
    assert page.until("dialog dt", len) == ["boxes", "classes", *extra]
    assert page.read("dialog dd", "innerText")[-1] == extra["story"]


def test_every_type_of_field_is_drawn(page, own, tmp_path):
    with Writer(tmp_path / "a.rec") as out:
        for labels in (["tall", "red"], ["red"]):
            sample = {"image": picture(0, 600, 400).astype(np.uint16) * 16, "label": labels}
            sample |= {
                "seg": Mask(np.eye(400, 600, dtype=np.uint8)),
                "boxes": Boxes([[60, 40, 60, 40]], "xywh"),
            }
            out.write_sample(
                sample | {"points": Keypoints([[299.5, 99.5, 2], [5, 5, 0]]), "tokens": np.arange(3000)}
            )
    page.open(own)
    page.shows([0, 1])
    assert page.classes(2) == [("red", "2"), ("tall", "1")] and page.read(".label") == ["tall, red", "red"]
    assert [len(page.all(kind)) for kind in (".pixels", ".tint", ".box", ".point")] == [2] * 4
    image, point, box = (page.all(kind)[0].rect for kind in (".pixels", ".point", ".box"))
    assert point["x"] + point["width"] / 2 == pytest.approx(image["x"] + image["width"] / 2, abs=1)
    assert box["width"] == pytest.approx(image["width"] / 10, abs=1)
    page.click(".card")
    page.until("dialog .pixels", lambda widths: widths == [600], "naturalWidth")
    assert page.read("dialog dd")[-1].count(",") == 2999
    page.click("#actual")
    page.click("#detail-marks")
    assert (
        page.all("dialog .pixels")[0].rect["width"] == 600 and not page.all("dialog .box")[0].is_displayed()
    )


@pytest.mark.parametrize("name", SOURCES)
def test_every_source_is_shown(page, own, tmp_path, name):
    source = Path(SOURCES[name](tmp_path / "data")[0]).relative_to(tmp_path)
    page.open(f"{own}/#dataset={source}")
    page.says("#facts", "JPEG")
    page.until("#class-note", lambda notes: "Counting" not in notes[0])
    keys = page.until(".key", len)
    assert len(page.all(".pixels")) == len(keys) > 3 and page.read("#trouble", "hidden") == [True]
    page.type("#find", f"{keys[2]}\n")
    page.until(".key", lambda found: set(found) == {keys[2]})


def test_shards_are_one_dataset(page, own, tmp_path):
    for number in range(2):
        labelled(tmp_path / f"train-{number:05}-of-00002.rec", [number] * 2)
    page.open(own)
    page.shows([0, 1, 0, 1])
    assert page.classes(2) == [("0", "2"), ("1", "2")] and len(page.all("#dataset option")) == 3


def test_a_typed_recipe_keeps_the_class(page, url):
    page.open(f"{url}/#dataset=photos.rec&label=2")
    page.shows(range(2, 53, 3))
    page.type("#recipe", "T.RandomResizedCrop(40), RandAugment()\n")
    page.until("img", lambda widths: widths == [40] * 17, "naturalWidth")
    page.shows(range(2, 53, 3))
    first = page.read("img", "src")
    page.click("#augment")
    page.until("img", lambda sources: not set(sources) & set(first), "src")
    for recipe, message in (
        ("Resise(9)", "did you mean Resize?"),
        ("Resize(__import__('os'))", "__import__ is no transform"),
        ("Resize(100000)", "over this server's limit"),
    ):
        page.type("#recipe", f"{recipe}\n")
        page.says("#message", message)
        assert len(page.all("img")) == 17


def test_samples_without_images(page, url):
    page.open(url)
    page.says("#facts", "detection")
    page.click("#dataset option", page.read("#dataset option").index("fields.rec"))
    page.until("dd", lambda texts: "int32[2]\n[1, 2]" in texts and "é1" in texts)
    page.until("#augmenting", lambda hidden: hidden == [True], "hidden")


def test_text_stays_text(page, own, tmp_path):
    with Writer(tmp_path / f"{MARKUP}&#.rec", classes=[MARKUP]) as out:
        out.write_image(encoded(picture(0)), [2, 5, 0, 0.1, 0.1, 0.9, 0.9], extra={MARKUP: MARKUP * 50})
    page.open(own)
    page.shows([0])
    assert page.read(".tag") == page.read("dt") == [page.classes(1)[0][0]] == [MARKUP]
    page.type("#find", f"{MARKUP}\n")
    page.says("#filter", MARKUP)
    page.click(".card")
    page.says("dialog dd", MARKUP * 50)
    assert (len(page.all("img")), page.driver.title) == (2, "recordio")
    assert "default-src 'none'" in fetch(own, "/")[2]["content-security-policy"]


def test_damage_costs_only_its_own_samples(page, own, tmp_path):
    page.open(own)
    page.says("#message", "holds no dataset")
    path = labelled(tmp_path / "a.rec", [0, 1, 1, float("nan"), 1])
    with Reader(path) as records, open(path, "r+b") as file:
        file.seek(int(records.offsets[2]) + 8)
        file.write(b"damage")
    page.click("#retry")
    page.shows(range(5))
    assert len(page.all("img")) == 4 and page.read(".error")[0].startswith("a.rec, key 2")
    assert page.classes(4) == [("(unreadable)", "1"), ("0", "1"), ("1", "2"), ("nan", "1")]
    page.click("#classes button", 4)
    page.shows([3])


@pytest.mark.parametrize("removed", [[], ["manifest"], ["manifest", "idx"]])
def test_a_cut_file_shows_what_is_left(page, own, tmp_path, removed):
    path = numbered(tmp_path / "a.rec", 9)
    with Reader(path) as records:
        os.truncate(path, int(records.offsets[6]) + 20)
    for suffix in removed:
        path.with_suffix(f".{suffix}").unlink()
    page.open(own)
    page.shows(range(6))
    assert str(tmp_path) not in page.says("#notes", "Its first 6 records are shown.")[0]


def test_a_bad_address_or_a_lost_server_leaves_a_way_on(page, folder):
    with serving(folder) as url:
        for bad, message in (
            ("page=x", "page=x, where a whole number is needed"),
            ("label=wolf", "no class 'wolf'"),
            ("sample=53", "none at 53"),
        ):
            page.open(f"{url}/#dataset=photos.rec&{bad}")
            page.says("#message", message)
            page.click("#start-over")
            page.shows(range(24))
            page.until("#trouble", lambda hidden: hidden == [True], "hidden")
        page.open(f"{url}/#dataset=../outside.rec")
        page.says("#message", "is refused")
        page.click("#dataset option", page.read("#dataset option").index("photos.rec"))
        page.shows(range(24))
    page.click(".next")
    page.says("#message", "The server cannot be reached.")
    assert len(page.all(".card")) == 24 and page.all("#retry")[0].is_displayed()


def test_over_https(page, folder, tmp_path):
    certificate = pytest.importorskip("trustme").CA().issue_cert("127.0.0.1")
    certificate.private_key_and_cert_chain_pem.write_to_path(pem := tmp_path / "server.pem")
    with commands(1, folder, "--tls-cert", pem, "--tls-key", pem) as (server,):
        assert server.url.startswith("https://")
        page.open(f"{server.url}/#dataset=masks.rec")
        page.shows(range(9))
        assert len(page.all(".tint")) == 9


def test_it_asks_for_the_token(page, folder):
    with serving(folder, token="sesame") as url:
        page.open(f"{url}/#dataset=masks.rec")
        page.until("#login", lambda hidden: hidden == [False], "hidden")
        page.all("#token")[0].send_keys("guess\n")
        page.until("#message", lambda texts: texts == ["That token is wrong."])
        page.all("#token")[0].send_keys("sesame\n")
        page.shows(range(9))
        asked = page.driver.execute_script("return performance.getEntriesByType('resource').map(e => e.name)")
        assert all(address.startswith(url) for address in asked)
        assert "sesame" not in str([asked, page.driver.current_url, page.driver.page_source])
