"""Domains: their points and weights, their bases, and Gaussian noise on them."""

from hsidsl.runtime.domains.axis import Axis, nearest
from hsidsl.runtime.domains.basis import Basis, power_spectrum, radial_spectrum, wave_numbers
from hsidsl.runtime.domains.domain import WHITE_NOISE, Covariance, Domain, Noise, weighed
from hsidsl.runtime.domains.grid import NO_SPACE, Grid
from hsidsl.runtime.domains.kinds import StoredGrid
from hsidsl.runtime.domains.meshes.mesh import Mesh, mesh
from hsidsl.runtime.domains.placement import Placement, place_spaces
from hsidsl.runtime.domains.spheres.sphere import sphere
from hsidsl.runtime.domains.values import Values

__all__ = [
    "NO_SPACE",
    "WHITE_NOISE",
    "Axis",
    "Basis",
    "Covariance",
    "Domain",
    "Grid",
    "Mesh",
    "Noise",
    "Placement",
    "StoredGrid",
    "Values",
    "mesh",
    "nearest",
    "place_spaces",
    "power_spectrum",
    "radial_spectrum",
    "sphere",
    "wave_numbers",
    "weighed",
]
