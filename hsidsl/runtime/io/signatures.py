"""Naming what a file is by its first bytes, where its suffix promises something else."""

import re
from pathlib import Path

from hsidsl.runtime.errors import UserError

CLASSIC_NETCDF = (b"CDF\x01", b"CDF\x02")
XML = (".vtu", ".xdmf", ".xmf")
UNREADABLE = {
    rb"\Z": "is empty",
    rb"\x0e\x03\x13\x01": "is HDF4, which is another format than HDF5. Convert it with h4toh5 or h4tonccf",
    rb"CDF\x05": "is netCDF's 64-bit data format, CDF-5. Convert it: nccopy -k nc4 OLD.nc NEW.nc",
    rb"\xcd\xf3\x00\x01|\xcd\xf2\x60\x02": "is NASA's CDF, which is not netCDF. Convert it with cdflib",
    rb"GRIB...[\x01\x02]": "is GRIB. Convert it to netCDF, with ecCodes' grib_to_netcdf or with cfgrib",
    rb"\x1f\x8b\x08|BZh\d1AY|\xfd7zXZ\x00|\x28\xb5\x2f\xfd": "is compressed as a whole. Unpack it first",
    rb"version https://git-lfs": "is a Git LFS pointer, and not the data. Fetch that with `git lfs pull`",
    rb"/annex/objects/": "is a git-annex pointer, and not the data. Fetch that with `git annex get`",
    rb"(?i)\s*<(!doctype html|html|\?xml)": "is a web page, as a failed download leaves. Download it again",
    rb"# Created by Octave|Octave-1-[LB]": "is in Octave's own format. Save it with `save -v7`",
}


def signature(path: Path) -> bytes:
    """Raises if it shows a format that cannot be read."""
    with path.open("rb") as file:
        start = file.read(64)
    for pattern, cause in UNREADABLE.items():
        xml = start.lstrip().startswith(b"<?xml") and path.suffix.lower() in XML
        if re.match(pattern, start, re.DOTALL) and not xml:
            raise UserError(f"{path} {cause}")
    return start
