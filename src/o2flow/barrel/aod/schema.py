"""The trees of an AO2D directory: O2's, in the versions that O2Physics reads without converters, and three of ours."""

import re

import numpy as np

from o2flow.io.formats import Format
from o2flow.io.root.flat_trees import COUNTER_SUFFIX, FlatColumn, FlatTree

AOD_FORMAT = Format("aod", 1)
META_DATA, FRAME_PREFIX = "metaData", "DF_"

PARAMETERS = {"fX": "x", "fAlpha": "alpha", "fY": "y", "fZ": "z", "fSnp": "snp", "fTgl": "tgl", "fSigned1Pt": "q2pt"}
_AXES = ("Y", "Z", "Snp", "Tgl", "1Pt")
SIGMAS = [f"fSigma{axis}" for axis in _AXES]
CORRELATIONS = [f"fRho{axis}{earlier}" for place, axis in enumerate(_AXES) for earlier in _AXES[:place]]
POSITION_COVARIANCE = [f"fCov{pair}" for pair in ("XX", "XY", "YY", "XZ", "YZ", "ZZ")]
DCA_COVARIANCE = ["fSigmaDcaXY2", "fCovDcaXYZ", "fSigmaDcaZ2"]
COLLISION = {"fPosX": "x", "fPosY": "y", "fPosZ": "z", "fChi2": "chi2", "fNumContrib": "contributors"}
COLLISION |= {"fCollisionTime": "time", "fCollisionTimeRes": "time_error"}
FAKE_BIT = 15  # of fMcMask

# Our branches have the names that O2Physics' derived tables give the same things. The values are members of the rows.
TRACK_AT_VERTEX = {"fPt": "pt", "fEta": "eta", "fPhi": "phi", "fDcaXY": "dca_xy", "fDcaZ": "dca_z"}
V0_FIT = {
    **{"fX": "x", "fY": "y", "fZ": "z"},
    **{f"fP{axis}{side[:3].title()}": f"{side}_p{axis}" for side in ("positive", "negative") for axis in "xyz"},
    **{"fPt": "pt", "fEta": "eta", "fPhi": "phi", "fV0Radius": "radius", "fDecayLength": "decay_length"},
    **{"fMK0Short": "mass_k0s", "fMLambda": "mass_lambda", "fMAntiLambda": "mass_antilambda", "fMGamma": "mass_photon"},
    **{"fAlpha": "armenteros_alpha", "fQtArm": "armenteros_qt", "fV0CosPA": "cos_pointing"},
    **{"fPointingChi2": "pointing_chi2", "fDCAV0Daughters": "daughter_distance", "fChi2": "chi2"},
}
V0_RESULT = V0_FIT | {"fHypotheses": "hypotheses", "fFittedAs": "fitted_as"}


def _tree(name: str, *words: str) -> FlatTree:
    """Of words such as fX (a float), fFlags:u1, fSlice:i4[2], fList[] and fConstant=-999."""
    columns = []
    for word in " ".join(words).split():
        found = re.fullmatch(r"(\w+)(?::(\w+))?(?:\[(\d*)\])?(?:=(.+))?", word)
        assert found
        branch, kind, length, value = found.groups()
        stored = np.dtype(f">{kind or 'f4'}")
        if length == "":
            columns.append(FlatColumn(branch + COUNTER_SUFFIX, np.dtype(">i4")))
        constant = None if value is None else np.array(int(value), stored).tobytes()
        columns.append(FlatColumn(branch, stored, (int(length),) if length else (), length == "", constant))
    return FlatTree(name, columns)


def unversioned(tree_name: str) -> str:
    return re.sub(r"_\d{3}$", "", tree_name)


_RECONSTRUCTED = (
    _tree("O2bc_001", "fRunNumber:i4 fGlobalBC:u8 fTriggerMask:u8=0 fInputMask:u8=0"),
    _tree("O2bcflag", "fFlags:u1"),
    _tree(
        "O2collision_001",
        "fIndexBCs:i4 fPosX fPosY fPosZ",
        *POSITION_COVARIANCE,
        "fFlags:u2 fChi2 fNumContrib:u2 fCollisionTime fCollisionTimeRes",
    ),
    _tree("O2track_iu", "fIndexCollisions:i4 fTrackType:u1=0", *PARAMETERS),
    _tree("O2trackcov_iu", *SIGMAS, *(f"{name}:i1" for name in CORRELATIONS)),
    _tree(
        "O2trackextra_002",
        "fTPCInnerParam=0 fFlags:u4 fITSClusterSizes:u4 fTPCNClsFindable:u1=0 fTPCNClsFindableMinusFound:i1=0",
        "fTPCNClsFindableMinusPID:i1=0 fTPCNClsFindableMinusCrossedRows:i1=0 fTPCNClsShared:u1=0 fTRDPattern:u1=0",
        "fITSChi2NCl fTPCChi2NCl=-999 fTRDChi2=-999 fTOFChi2=-999 fTPCSignal=-999 fTRDSignal=-999 fLength=-999",
        "fTOFExpMom=-999 fTrackEtaEMCAL=-999 fTrackPhiEMCAL=-999 fTrackTime fTrackTimeRes",
    ),
    _tree("O2ambiguoustrack", "fIndexTracks:i4 fIndexSliceBCs:i4[2]"),
    _tree("O2v0_002", "fIndexCollisions:i4 fIndexTracks_Pos:i4 fIndexTracks_Neg:i4 fV0Type:u1"),
    _tree("O2origin", "fDataframeID:u8"),
    # O2's merger takes a tree's name up to its first underscore, and shifts every branch that begins with fIndex.
    _tree("O2flowtimeframe", "fIndexBCs:i4 fTFCounter:u4 fFirstTForbit:u4 fBz"),
    _tree("O2flowtrack", *TRACK_AT_VERTEX, *DCA_COVARIANCE, "fAssociation:u1 fTrackRow:i4"),
    _tree("O2flowv0", *V0_FIT, *POSITION_COVARIANCE, "fHypotheses:u1 fFittedAs:u1"),
)

# O2Physics' event selection and V0 builders open these, also where they have no rows.
_EMPTY = (
    _tree(
        "O2ft0", "fIndexBCs:i4 fAmplitudeA[] fChannelA:u1[] fAmplitudeC[] fChannelC:u1[] fTimeA fTimeC fTriggerMask:u1"
    ),
    _tree("O2fv0a", "fIndexBCs:i4 fAmplitude[] fChannel:u1[] fTime fTriggerMask:u1"),
    _tree("O2fdd_001", "fIndexBCs:i4 fChargeA:i2[8] fChargeC:i2[8] fTimeA fTimeC fTriggerMask:u1"),
    _tree("O2zdc_001", "fIndexBCs:i4 fEnergy[] fChannelE:u1[] fAmplitude[] fTime[] fChannelT:u1[]"),
    _tree("O2cascade_001", "fIndexCollisions:i4 fIndexV0s:i4 fIndexTracks:i4"),
    _tree(
        "O2trackedcascade",
        "fIndexTracks:i4 fIndexTracks_ITS:i4 fIndexCascades:i4 fDecayX fDecayY fDecayZ",
        "fXiMass fOmegaMass fMatchingChi2 fTopologyChi2 fITSclsSize",
    ),
)

_SIMULATED = (
    _tree(
        "O2mccollision_001",
        "fIndexBCs:i4 fGeneratorsID:i2 fPosX fPosY fPosZ fT fWeight fImpactParameter fEventPlaneAngle",
    ),
    _tree(
        "O2mcparticle_001",
        "fIndexMcCollisions:i4 fPdgCode:i4 fStatusCode:i4 fFlags:u1 fIndexArray_Mothers:i4[]",
        "fIndexSlice_Daughters:i4[2] fWeight fPx fPy fPz fE fVx fVy fVz fVt",
    ),
    _tree("O2mctracklabel", "fIndexMcParticles:i4 fMcMask:u2"),
    _tree("O2mccollisionlabel", "fIndexMcCollisions:i4 fMcMask:u2"),
)

# By their names without the version.
TABLES = {unversioned(tree.name): tree for tree in (*_RECONSTRUCTED, *_EMPTY, *_SIMULATED)}
EMPTY_TABLES = [unversioned(tree.name) for tree in _EMPTY]
