"""The requests that the page makes, timed over loopback."""

import io
import json
import re
import struct
import subprocess
import sys
import time
from http.client import HTTPConnection
from pathlib import Path
from urllib.parse import urlencode

import numpy as np
from PIL import Image

import recordio


def face_set(out: str, count: int) -> None:
    Image.new("L", (8, 8)).save(image := io.BytesIO(), "PNG")
    people, pixels = count * 3 // 50, image.getvalue()
    ends = (1 + np.arange(people + 1) * count // people).tolist()
    one, two = struct.Struct("<IfQQ").pack, struct.Struct("<IfQQff").pack
    with recordio.Writer(out) as writer:
        writer.write(two(2, 0, 0, 0, count + 1, count + 1 + people))
        for person in range(people):
            for key in range(ends[person], ends[person + 1]):
                writer.write(one(0, person, key, 0) + pixels)
        for person in range(people):
            writer.write(two(2, 0, count + 1 + person, 0, ends[person], ends[person + 1]))
    Path(out).with_suffix(".manifest").unlink()


def answers(path):
    file = Path(path)
    command = [sys.executable, "-m", "recordio", "serve", file.parent, "--port=0"]
    server = subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
    port, replies = int(re.search(r"127\.0\.0\.1:(\d+)", server.stdout.readline())[1]), []

    def seconds(what, listed, **query):
        began, connection = time.perf_counter(), HTTPConnection("127.0.0.1", port)
        connection.request("GET", f"/browse/{what}?{urlencode(query | {'dataset': file.name})}")
        replies.append(json.load(connection.getresponse()))
        if not replies[-1].get(listed):
            raise RuntimeError(f"{what} {query} gave {replies[-1]}")
        return time.perf_counter() - began

    figures = {"opening": seconds("samples", "cards"), "counting": seconds("classes", "rows")}
    samples, people = replies[0]["total"], replies[1]["classes"]
    pages = [{"page": 2}, {"page": samples // 48}, {"page": samples}, {"label": 7}, {"label": people - 1}]
    lists = [{"search": 1}, {"search": people - 1}, {"sort": "smallest"}, {"sort": "largest"}, {"from": 200}]
    return figures | {
        "page": max(seconds("samples", "cards", **query) for query in pages),
        "classes": max(seconds("classes", "rows", **query) for query in lists),
        "key": max(seconds("find", "cards", find=samples // part) for part in range(1, 6)),
    }
