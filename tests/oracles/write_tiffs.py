"""write_tiffs.py FOLDER: TIFFs by another writer, and cases.json with the RGB that each should give."""

import itertools
import json
import sys
from pathlib import Path

import numpy as np
import tifffile

HEIGHT, WIDTH = 37, 45
LAYOUTS = {"strips": {"rowsperstrip": 8}, "tiles": {"tile": (16, 32)}}
folder, cases, random = Path(sys.argv[1]), [], np.random.default_rng(0)


def stretched(rgb, nodata=0):
    """The rule of docs/data.md, for samples deeper than 8 bits."""
    samples = rgb.astype(np.float32)
    valid = np.isfinite(samples).all(2) & (samples != nodata).any(2)
    ordered = np.sort(samples[valid][(samples[valid] != nodata) | (nodata == 0)])
    low, high = ordered[(ordered.size - 1) // 200], ordered[-1 - (ordered.size - 1) // 200]
    span = max(high - low, abs(high) / 4, np.float32(0 if rgb.dtype.kind == "f" else 64))
    scaled = np.where(valid[..., None], samples - low, 0) * (np.float32(255) / span)
    return np.rint(np.clip(scaled, 0, 255))


def write(name, samples, readings, tolerance=0, **options):
    """`readings` are pairs of the bands to ask for and the RGB, or None where it must be refused."""
    tifffile.imwrite(folder / f"{name}.tif", samples, metadata=None, **options)
    for index, (bands, rgb) in enumerate(readings):
        if rgb is not None:
            (folder / f"{name}.{index}").write_bytes(np.asarray(rgb).astype(np.uint8).tobytes())
        expected = None if rgb is None else f"{name}.{index}"
        cases.append({"file": f"{name}.tif", "bands": bands, "expected": expected, "tolerance": tolerance})


def noise(dtype, bands):
    if dtype.kind == "f":
        return random.normal(0, 50, (HEIGHT, WIDTH, bands)).astype(dtype)
    # Half are near together, so that their low bytes show after the stretch.
    limits = np.iinfo(dtype)
    low, high = (limits.min, limits.max) if random.random() < 0.5 else (max(limits.min, -90), min(limits.max, 300))
    return random.integers(low, high, (HEIGHT, WIDTH, bands), dtype, endpoint=True)


for layout, planar, compression, predictor, kind, bands in itertools.product(
    LAYOUTS,
    (False, True),
    (None, "lzw", "zlib", "zstd", "packbits"),
    (False, True),
    ("u1", "i1", "u2", "i2", "u4", "i4", "f2", "f4", "f8"),
    (1, 2, 3, 4, 8),
):
    if (planar and bands == 1) or (predictor and compression in (None, "packbits")):
        continue
    samples = noise(np.dtype(kind), bands)
    asked = [None] if bands in (1, 3) else [[(first + c) % bands + 1 for c in range(3)] for first in range(0, bands, 3)]
    chosen = [samples[..., [band - 1 for band in three] if three else [0, bands // 2, bands - 1]] for three in asked]
    readings = [(three, rgb if kind == "u1" else stretched(rgb)) for three, rgb in zip(asked, chosen, strict=True)]
    write(
        f"{layout}-{planar}-{compression}-{predictor}-{kind}-{bands}",
        np.moveaxis(samples, 2, 0) if planar else samples.squeeze(),
        readings + [(None, None)] * (bands not in (1, 3)),
        photometric="minisblack",
        planarconfig=None if bands == 1 else "separate" if planar else "contig",
        extrasamples=["unspecified"] * (bands - 1),
        compression=compression,
        predictor=predictor,
        byteorder=random.choice(["<", ">"]),
        bigtiff=random.random() < 0.3,
        **LAYOUTS[layout],
    )

y, x = np.mgrid[:HEIGHT, :WIDTH]
smooth = np.stack([5 * x, 6 * y, 200 - 2 * (x + y)], 2).astype(np.uint8)
grey, bytes4, deep = smooth[..., :1], noise(np.dtype("u1"), 4), noise(np.dtype("u2"), 4) | 1
for layout, options in {"strips": {"rowsperstrip": 16}, "tiles": LAYOUTS["tiles"]}.items():
    jpeg = {"tolerance": 12, "compression": "jpeg"}

    def case(name, samples, rgb, layout=layout, options=options, **more):
        write(f"{name}-{layout}", samples, [(None, rgb)], **options, **more)

    # The writer smears a tile's black padding into the colour of the last pixels, so these tiles are whole.
    whole = smooth if layout == "strips" else smooth[:32, :32]
    case("jpeg-ycbcr", whole, whole, photometric="rgb", compressionargs={"level": 98}, **jpeg)
    case(
        "jpeg-full-chroma", smooth, smooth, photometric="rgb", subsampling=(1, 1), compressionargs={"level": 98}, **jpeg
    )
    case("jpeg-grey", grey[..., 0], grey.repeat(3, 2), compressionargs={"level": 98}, **jpeg)
    colours = random.integers(0, 256, (3, 256), np.uint16)
    case("palette", bytes4[..., 0], colours.T[bytes4[..., 0]], photometric="palette", colormap=257 * colours)
    case("white-is-zero", grey[..., 0], 255 - grey.repeat(3, 2), photometric="miniswhite")
    case("one-bit", grey[..., 0] > 99, 255 * (grey > 99).repeat(3, 2), photometric="minisblack")
    case("bytes-in-16-bits", 257 * smooth.astype(np.uint16), smooth, photometric="rgb")
    rgb = {"photometric": "rgb", "compression": "lzw", "predictor": True}
    case("infrared", bytes4, bytes4[..., :3], extrasamples=["unspecified"], **rgb)
    case("deep-infrared", deep, stretched(deep[..., :3]), extrasamples=["unspecified"], **rgb)
    covered = bytes4[..., :3] * (bytes4[..., 3:] > 0)
    case("alpha", bytes4, covered, extrasamples=["unassalpha"], **rgb)
    case("premultiplied", bytes4, covered, extrasamples=["assocalpha"], **rgb)
    names = "".join(
        f'<Item name="COLORINTERP" sample="{band}" role="colorinterp">{name}</Item>'
        for band, name in enumerate(["Blue", "Green", "Red"])
    )
    tags = [(42112, "s", 0, f"<GDALMetadata>{names}</GDALMetadata>")]
    unlabelled = {"photometric": "minisblack", "planarconfig": "contig", "extrasamples": ["unspecified"] * 3}
    case("named-bands", deep, stretched(deep[..., 2::-1]), extratags=tags, **unlabelled)
    holes = noise(np.dtype("f4"), 3)
    holes[:9], holes[9:12, :, 1], holes[20, :, 0] = -9999, np.nan, -9999
    case("no-data", holes, stretched(holes, -9999), photometric="rgb", extratags=[(42113, "s", 0, "-9999")])
    case("all-no-data", np.zeros((HEIGHT, WIDTH), np.uint16), None)
    case("turned", smooth, np.rot90(smooth, -1), photometric="rgb", extratags=[(274, "H", 1, 6)])

# Strips that are too large to decode whole, which are read through a stream.
large = (np.add.outer(np.arange(1500) // 3, np.arange(3100) // 7)[..., None] * [1, 2, 3]).astype(np.uint8)
large[::9, ::5] = random.integers(0, 256, large[::9, ::5].shape)
for compression, planar in itertools.product((None, "lzw", "zlib", "zstd", "packbits"), (False, True)):
    samples = 257 * large.astype(np.uint16) if compression == "zlib" else large
    write(
        f"tall-{compression}-{planar}",
        np.moveaxis(samples, 2, 0) if planar else samples,
        [(None, large)],
        photometric="rgb",
        planarconfig="separate" if planar else "contig",
        rowsperstrip=1500 if planar else 1100,
        compression=compression,
        predictor=compression in ("lzw", "zlib"),
        byteorder=">" if planar else "<",
    )
write("tall-palette", large[..., 0], [(None, colours.T[large[..., 0]])], colormap=257 * colours, rowsperstrip=1500)
bits = np.tile(large[:90, :, 0] > 99, (1, 2))
write("wide-one-bit", bits, [(None, 255 * bits[..., None].repeat(3, 2))], photometric="minisblack")
# 1.2 GB in one strip, of which the disk holds only the corner.
scene = tifffile.memmap(folder / "one-strip.tif", shape=(20_000, 20_000, 3), dtype="u1", photometric="rgb")
scene[-HEIGHT:, -WIDTH:] = smooth
scene.flush()

for name, keys in {
    "utm": [1024, 0, 1, 1, 3072, 0, 1, 32631],
    "degrees": [1024, 0, 1, 2, 1025, 0, 1, 2, 2048, 0, 1, 4326],
}.items():
    directory = [1, 1, 0, len(keys) // 4, *keys]
    tags = [
        (33550, "d", 3, (0.5, 0.25, 0)),
        (33922, "d", 6, (0, 0, 0, 100, 50, 0)),
        (34735, "H", len(directory), directory),
    ]
    write(name, smooth, [], photometric="rgb", extratags=tags)
# 900 megapixels, of which only the first tile is there.
tiles = itertools.chain([np.resize(deep, (1024, 1024))], itertools.repeat(None, 30 * 30 - 1))
write("vast", tiles, [], shape=(30_000, 30_000), dtype="u2", tile=(1024, 1024), compression="zlib")
(folder / "cases.json").write_text(json.dumps(cases))
