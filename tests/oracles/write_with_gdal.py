"""write_with_gdal.py FOLDER: files by GDAL, and cases.json with what GDAL itself makes of them."""

import json
import sys
import warnings
from pathlib import Path

import numpy as np
import rasterio
import tifffile
from rasterio.transform import Affine
from rasterio.warp import transform

warnings.filterwarnings("ignore")
SIDE = 40
folder, masks, places = Path(sys.argv[1]), [], []
colours = np.random.default_rng(0).integers(100, 200, (3, SIDE, SIDE), np.uint8)
valid = np.add.outer(np.arange(SIDE), 2 * np.arange(SIDE)) > 30


def write(name, bands, mask=None, driver="GTiff", **options):
    with rasterio.open(folder / name, "w", driver, SIDE, SIDE, len(bands), dtype=bands.dtype, **options) as file:
        file.write(bands)
        if mask is not None:
            file.write_mask(mask)
    return name


def add_mask(name):
    with rasterio.open(folder / name) as file:
        holds_data = file.dataset_mask() > 0
        masks.append({"file": name, "holds_data": holds_data.ravel().tolist(), "is_whole": bool(holds_data.all())})


for internal in True, False:
    with rasterio.Env(GDAL_TIFF_INTERNAL_MASK=internal):
        add_mask(write(f"mask-{internal}.tif", colours, valid))
        add_mask(write(f"mask-{internal}-tiles.tif", colours, valid, tiled=True, blockxsize=16, blockysize=16))
        add_mask(write(f"mask-{internal}-infrared.tif", np.concatenate([colours, 0 * colours[:1]]), valid))
add_mask(write("mask.png", colours, valid, "PNG"))
add_mask(write("infrared.tif", np.concatenate([colours, 3 * valid[None].astype("u1")])))
deep = np.concatenate([7 * colours.astype("u2"), 255 * valid[None].astype("u2")])
add_mask(write("deep-alpha.tif", deep, photometric="RGB", alpha="YES"))
write("auxiliary.tif", np.where(valid, colours, 255).astype("u1"))
bands = "".join(f'<PAMRasterBand band="{band}"><NoDataValue>2.55E+02</NoDataValue></PAMRasterBand>' for band in "123")
(folder / "auxiliary.tif.aux.xml").write_text(f"<PAMDataset>{bands}</PAMDataset>")
add_mask("auxiliary.tif")

for kind, value, tag in [
    ("f4", np.finfo("f4").min, "-3.40282e+38"),
    ("f4", np.finfo("f4").max, "3.4e38"),
    ("f4", 9999.9, "9999.901"),
    ("f4", 9999.9, "9999.95"),
    ("f4", np.nan, "nan"),
    ("f8", np.finfo("f8").min, "-1.79769313486231571e+308"),
    ("f8", 1234.1, "1234.09997558594"),
    ("i2", 32767, "32767"),
    ("u1", 255, "-9999"),
    ("u2", 65535, "65534"),
]:
    name = f"nodata-{kind}-{tag}.tif"
    tifffile.imwrite(
        folder / name, np.where(valid, colours[0], np.array(value, kind)), extratags=[(42113, "s", 0, tag)]
    )
    add_mask(name)

for index, (system, longitude, latitude, is_refused) in enumerate(
    [
        ("EPSG:32633", 14, 45, False),
        ("EPSG:32760", 180, -17, False),
        ("EPSG:4326", 180, 52, False),
        ("EPSG:3857", 103.8, 1.2, False),
        ("EPSG:27700", -1.1, 50.8, False),
        ("EPSG:2263", -74, 40.7, False),
        ("EPSG:3035", 10, 54, False),
        ("EPSG:3413", -50, 70, False),
        ("+proj=utm +zone=56 +south +ellps=GRS80", 151, -33, False),
        ("+proj=tmerc +datum=WGS84 +lon_0=13 +lat_0=4 +k=0.999 +x_0=5000 +y_0=-70 +units=us-ft", 14, 45, False),
        ("+proj=laea +datum=WGS84 +lat_0=55 +lon_0=12", 14, 50, False),
        ("+proj=merc +datum=WGS84 +lat_ts=30 +lon_0=100", 121, 31, False),
        ("+proj=lcc +datum=NAD83 +lat_1=33 +lat_2=45 +lat_0=39 +lon_0=-96", -76, 37, False),
        ("+proj=lcc +datum=WGS84 +lat_1=40 +lat_0=40 +lon_0=9 +k_0=0.99", 14, 45, False),
        ("+proj=aea +datum=WGS84 +lat_1=20 +lat_2=50 +lat_0=30 +lon_0=110", 121, 31, False),
        ("+proj=aeqd +datum=WGS84 +lat_0=30 +lon_0=110", 121, 31, False),
        ("+proj=stere +datum=WGS84 +lat_0=-90 +lat_ts=-65 +lon_0=20", -60, -63, False),
        ("+proj=sterea +datum=WGS84 +lat_0=52 +lon_0=5 +k=0.9999", 4, 52, False),
        ("+proj=cass +datum=WGS84 +lat_0=52 +lon_0=5", 4, 52, False),
        ("+proj=poly +datum=WGS84 +lat_0=0 +lon_0=-54", -43, -23, False),
        ("+proj=robin +datum=WGS84", 4, 52, True),
        ("+proj=merc +a=6378137 +b=6378137 +lon_0=3", 4, 52, True),
        ("+proj=tmerc +ellps=bessel +lon_0=9 +towgs84=598,73,418", 9, 53, True),
        ("+proj=tmerc +ellps=WGS84 +pm=paris", 4, 52, True),
        ("EPSG:3413", 0, 90, True),
        ("EPSG:4087", 4, 52, True),
        ("EPSG:21781", 8, 47, True),
        ("EPSG:4549", 121, 31, False),
        ("EPSG:23030", -5.5, 36.5, False),
    ]
):
    (x,), (y,) = transform("EPSG:4326", system, [longitude], [latitude])
    step = 1e-4 if system == "EPSG:4326" else 10
    affine = Affine.translation(x, y) * Affine.rotation(20) * Affine.scale(step, -step) * Affine.translation(-20, -20)
    name = write(f"place-{index}.tif", colours, crs=system, transform=affine)
    corners = [affine * corner for corner in [(0, 0), (SIDE, 0), (SIDE, SIDE), (0, SIDE)]]
    corners = np.transpose(transform(system, "EPSG:4326", *zip(*corners, strict=True))).tolist()
    places.append({"file": name, "system": system, "corners": None if is_refused else corners})

# An oriented box on a rotated scene, placed in each of the ways that GDAL and ArcGIS have.
ships, outline = [], [(6, 14), (30, 4), (35, 16), (11, 26)]
for index, (system, longitude, latitude) in enumerate(
    [
        ("EPSG:32633", 14, 45),
        ("EPSG:32756", 151, -33),
        ("EPSG:3857", 10, 60),
        ("EPSG:3413", -50, 70),
        ("EPSG:3031", -60, -63),
        ("EPSG:27700", -1.1, 50.8),
    ]
):
    (x,), (y,) = transform("EPSG:4326", system, [longitude], [latitude])
    affine = Affine.translation(x, y) * Affine.rotation(20) * Affine.scale(5, -5)
    on_map = list(zip(*(affine * point for point in [*outline, (20.5, 15)]), strict=True))
    *corners, centre = np.transpose(transform(system, "EPSG:4326", *on_map)).tolist()
    local = f"+proj=aeqd +datum=WGS84 +lon_0={centre[0]} +lat_0={centre[1]}"
    metres = np.transpose(transform("EPSG:4326", local, *np.transpose(corners)))
    sides = [np.linalg.norm(metres[1] - metres[0]), np.linalg.norm(metres[2] - metres[1])]
    files = [
        write(f"ship-{index}.tif", colours, crs=system, transform=affine),
        write(f"ship-{index}-aux.png", colours, driver="PNG", crs=system, transform=affine),
        write(f"ship-{index}-world.png", colours, driver="PNG", transform=affine, WORLDFILE="YES"),
    ]
    (folder / f"{files[2]}.aux.xml").unlink(missing_ok=True)
    # ArcGIS's text names no code, without which the polar grids and the old datum are refused.
    dialect = "WKT1_ESRI" if index < 3 else "WKT1_GDAL"
    (folder / files[2]).with_suffix(".prj").write_text(rasterio.CRS.from_string(system).to_wkt(version=dialect))
    source = np.transpose(on_map)[:4].tolist()
    ships.append(
        {"files": files, "system": system, "corners": corners, "centre": centre, "sides": sides, "source": source}
    )
(folder / "cases.json").write_text(json.dumps({"masks": masks, "places": places, "ships": ships}))
