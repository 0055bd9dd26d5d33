"""The track model, without a workflow."""

from numpy.typing import ArrayLike

from o2flow.api.arguments import check_device
from o2flow.compute.backends import open_backend
from o2flow.track import propagator
from o2flow.track.field import Field


class Propagator(propagator.Propagator):
    """Carries tracks and their errors through a field and material, and fits them. Units are cm, GeV/c, kG and rad.

    particle: electron, muon, pion, kaon, proton, deuteron, triton, helium3 or alpha. Only material tells them apart.
    material: tubes about the z axis, as rows of (r_min, r_max, x/X0, g/cm²) at normal incidence.
    device: "cpu", "cuda" or "hip". All give the same bits.

    States are anything that gives O2's x, alpha, y, z, snp, tgl, q2pt and cov (15 numbers) by name, such as a dict of
    arrays. One value may stand for a whole column or target. A call returns `values`, which are states again,
    `failures`, a TrackFailure for each track, and their `counts`. A bad argument raises UserError.
    """

    def __init__(self, field: Field, *, particle: str = "pion", material: ArrayLike = (), device: str = "cpu") -> None:
        check_device(device)
        super().__init__(open_backend(device), field, particle, material)
