"""The kinds of domain that a run can keep. Each is told by its fields, so the plain grid comes last."""

from typing import Annotated

from pydantic import Field

from hsidsl.runtime.domains.grid import Grid
from hsidsl.runtime.domains.meshes.mesh import Mesh
from hsidsl.runtime.domains.spheres.sphere import Sphere

StoredGrid = Annotated[Mesh | Sphere | Grid, Field(union_mode="left_to_right")]
