"""Inverts an image in four tiles, until its standard input closes. Usage: python image-worker.py DEPLOYMENT"""

import sys

from taskberth import Worker

TILES = 4
INVERSE = bytes(reversed(range(256)))


def split(image, ctx):
    pixels = image["pixels"]
    size = len(pixels) // TILES
    tiles = [{"activity": "invert", "input": pixels[at : at + size]} for at in range(0, len(pixels), size)]
    return ctx.fork(tiles, join={"activity": "stitch"})


def invert(tile):
    return tile.translate(INVERSE)


def stitch(_, ctx):
    return {"pixels": b"".join(child.result for child in ctx.children())}


activities = {"split": split, "invert": invert, "stitch": stitch}
with Worker(deployment=sys.argv[1], queues=["images"], activities=activities):
    sys.stdin.read()
