"""The classes in O2's files of October 2024, for reading and writing.

A checksum is given where the members here do not settle it: the class has no version, or a member's type is a
std::array or deduced.
"""

from o2flow.io.root.layouts import layout

_STATE = "o2::track::TrackParametrizationWithError<float>"
_TIME_STAMP = "o2::dataformats::TimeStamp<int>"
_BRACKET = "o2::math_utils::detail::Bracket<o2::InteractionRecord>"
_CARTESIAN = "ROOT::Math::Cartesian3D<float>"
_POSITION = f"ROOT::Math::PositionVector3D<{_CARTESIAN},ROOT::Math::DefaultCoordinateSystemTag>"
_VERTEX_MEMBERS = "BASE o2::dataformats::VertexBase; float mChi2; unsigned short mNContributors; unsigned short mBits"

_TRACKS = (
    layout(
        "o2::its::TrackITS",
        6,
        f"BASE {_STATE}; {_STATE} mParamOut; o2::dataformats::RangeRefComp<4> mClusRef; float mChi2;"
        "unsigned int mPattern; unsigned int mClusterSizes",
    ),
    layout(_STATE, 2, "BASE o2::track::TrackParametrization<float>; float mC[15]", 0xF956940F),
    layout(
        "o2::track::TrackParametrization<float>",
        3,
        "float mX; float mAlpha; float mP[5]; char mAbsCharge; o2::track::PID mPID; unsigned short mUserField",
    ),
    layout("o2::track::PID", 2, "unsigned char mID", can_split=False),
    layout("o2::dataformats::RangeRefComp<4>", 1, "unsigned int mData"),
    layout(f"o2::dataformats::Vertex<{_TIME_STAMP} >", 3, f"{_VERTEX_MEMBERS}; {_TIME_STAMP} mTimeStamp"),
    layout("o2::dataformats::VertexBase", 1, f"{_POSITION} mPos; float mCov[6]", 0x93C7A057),
    layout(_POSITION, 0, f"{_CARTESIAN} fCoordinates", 0x835A7586),
    layout(_CARTESIAN, 0, "float fX; float fY; float fZ", 0xEAFBA00A),
    layout(_TIME_STAMP, 1, "int mTimeStamp"),
)

_TIME_WITH_ERROR = "o2::dataformats::TimeStampWithError<float,float>"
_TRACK_INDEX = "o2::dataformats::VtxTrackIndex"
_VERTICES = (
    layout(
        "o2::dataformats::PrimaryVertex",
        2,
        f"BASE o2::dataformats::Vertex<{_TIME_WITH_ERROR} >; o2::InteractionRecord mIRMin;"
        "o2::InteractionRecord mIRMax; float mTMAD; float mZMAD",
    ),
    layout(f"o2::dataformats::Vertex<{_TIME_WITH_ERROR} >", 3, f"{_VERTEX_MEMBERS}; {_TIME_WITH_ERROR} mTimeStamp"),
    layout(_TIME_WITH_ERROR, 1, "BASE o2::dataformats::TimeStamp<float>; float mTimeStampError"),
    layout("o2::dataformats::TimeStamp<float>", 1, "float mTimeStamp"),
    layout(
        "o2::dataformats::VtxTrackRef",
        2,
        "BASE o2::dataformats::RangeReference<int,int>; int mVtxID; int mFirstEntrySource[26]",
        0xE5861D9C,
    ),
    layout(_TRACK_INDEX, 2, "BASE o2::dataformats::GlobalTrackID"),
    layout("o2::dataformats::GlobalTrackID", 3, "BASE o2::dataformats::AbstractRef<25,5,2>"),
    layout("o2::dataformats::AbstractRef<25,5,2>", 1, "unsigned int mRef", 0x59E8E34E),
    layout("o2::MCEventLabel", 1, "unsigned int mLabel"),
    layout("o2::dataformats::V0Index", 1, "BASE o2::dataformats::DecayNBodyIndex<2>"),
    layout("o2::dataformats::Decay3BodyIndex", 1, "BASE o2::dataformats::DecayNBodyIndex<3>"),
    *(
        layout(
            f"o2::dataformats::DecayNBodyIndex<{prongs}>",
            2,
            f"int mVertexID; {_TRACK_INDEX} mProngIDs[{prongs}]; unsigned char mBits",
            checksum,
        )
        for prongs, checksum in [(2, 0x16FD7FB4), (3, 0xE5C224FA)]
    ),
    *(
        layout(
            f"o2::dataformats::{name}",
            version,
            f"BASE {_STATE}; {_STATE} mProngs[{prongs}]; float mCosPA; float mDCA",
            checksum,
        )
        for name, version, prongs, checksum in [("V0", 2, 2, 0x41938F03), ("Decay3Body", 1, 3, 0xA1BE8979)]
    ),
    layout("o2::dataformats::CascadeIndex", 1, f"int mVertexID; int mV0ID; {_TRACK_INDEX} mBach"),
    layout("o2::dataformats::Cascade", 2, "BASE o2::dataformats::V0"),
)

_ITS_READOUT = (
    layout(
        "o2::itsmft::ROFRecord",
        3,
        "o2::InteractionRecord mBCData; o2::dataformats::RangeReference<int,int> mROFEntry; unsigned int mROFrame;"
        "unsigned int mBits",
    ),
    layout("o2::InteractionRecord", 3, "unsigned short bc; unsigned int orbit"),
    layout("o2::dataformats::IRFrame", 2, f"BASE {_BRACKET}; unsigned long info"),
    layout(_BRACKET, 2, "o2::InteractionRecord mMin; o2::InteractionRecord mMax"),
    layout("o2::dataformats::RangeReference<int,int>", 1, "int mFirstEntry; int mEntries"),
    layout(
        "o2::itsmft::MC2ROFRecord", 1, "int eventRecordID; int rofRecordID; unsigned int minROF; unsigned int maxROF"
    ),
    layout("o2::itsmft::CompClusterExt", 1, "BASE o2::itsmft::CompCluster; unsigned short mChipID"),
    layout("o2::itsmft::CompCluster", 2, "unsigned int mData"),
    layout(
        "o2::itsmft::Digit",
        2,
        "unsigned short mChipIndex; unsigned short mRow; unsigned short mCol; unsigned short mCharge",
    ),
)

_LABELS = (
    layout("o2::MCCompLabel", 1, "unsigned long mLabel"),
    layout(
        "o2::dataformats::MCTruthContainer<o2::MCCompLabel>",
        2,
        "vector<o2::dataformats::MCTruthHeaderElement> mHeaderArray; vector<o2::MCCompLabel> mTruthArray;"
        "vector<char> mStreamerData",
    ),
    layout("o2::dataformats::MCTruthHeaderElement", 1, "unsigned int index"),
    layout(
        "o2::dataformats::IOMCTruthContainerView",
        1,
        "int N1; int N2;" + "".join(f"const char* part{part}[N1];" for part in range(1, 10)) + "const char* part10[N2]",
    ),
)

_POINTERS = "o2::tpc::CompressedClustersPtrs_x<unsigned char*,unsigned short*,unsigned int*>"
_CLUSTER_RANGE = "o2::dataformats::RangeReference<unsigned int,unsigned short>"
TPC_CHAMBERS = ("IROC", "OROC1", "OROC2", "OROC3")
_TPC = (
    layout(
        "o2::tpc::TrackTPC",
        4,
        f"BASE {_STATE}; float mTime0; float mDeltaTFwd; float mDeltaTBwd; short mFlags; float mChi2;"
        f"{_STATE} mOuterParam; o2::tpc::dEdxInfo mdEdx; {_CLUSTER_RANGE} mClustersReference",
    ),
    layout(
        "o2::tpc::dEdxInfo",
        1,
        "".join(f"float dEdx{charge}{part};" for charge in ("Tot", "Max") for part in (*TPC_CHAMBERS, "TPC"))
        + "".join(f"unsigned char NHits{kind}{part};" for part in TPC_CHAMBERS for kind in ("", "SubThreshold")),
    ),
    layout(_CLUSTER_RANGE, 1, "unsigned int mFirstEntry; unsigned short mEntries"),
    layout(
        "o2::tpc::CompressedClustersROOT",
        3,
        "BASE o2::tpc::CompressedClusters; int flatdataSize; char* flatdata[flatdataSize]",
    ),
    layout(
        "o2::tpc::CompressedClusters",
        3,
        "BASE o2::tpc::CompressedClustersCounters; BASE o2::tpc::CompressedClustersPtrs",
    ),
    layout(
        "o2::tpc::CompressedClustersCounters",
        3,
        "unsigned int nTracks; unsigned int nAttachedClusters; unsigned int nUnattachedClusters;"
        "unsigned int nAttachedClustersReduced; unsigned int nSliceRows; unsigned char nComppressionModes;"
        "float solenoidBz; int maxTimeBin",
    ),
    layout("o2::tpc::CompressedClustersPtrs", 0, f"BASE {_POINTERS}", 0xBD16E62B),
    layout(_POINTERS, 3, ""),
    layout("o2::tpc::TriggerWordDLBZS", 1, "unsigned short triggerEntries[8]"),
    layout("o2::tpc::TriggerInfoDLBZS", 1, "o2::tpc::TriggerWordDLBZS triggerWord; unsigned int orbit"),
)

_CTF = (
    layout(
        "o2::ctf::CTFHeader",
        4,
        "unsigned long run; unsigned long creationTime; unsigned int firstTForbit; unsigned int tfCounter;"
        "o2::gpu::gpustd::bitset<32> detectors",
    ),
    layout("o2::gpu::gpustd::bitset<32>", 1, "unsigned int v"),
    *(
        layout(
            f"o2::ctf::EncodedBlocks<{header},{slots},unsigned int>",
            3,
            f"o2::ctf::Registry mRegistry; o2::ctf::ANSHeader mANSHeader; {header} mHeader;"
            f"o2::ctf::Metadata mMetadata[{slots}]",
            checksum,
        )
        for header, slots, checksum in [
            ("o2::itsmft::CTFHeader", 10, 0xA2C09B06),
            ("o2::tpc::CTFHeader", 26, 0x8A2C959E),
        ]
    ),
    layout("o2::ctf::Registry", 1, "int nFilledBlocks; unsigned long size"),
    layout("o2::ctf::ANSHeader", 2, "unsigned char majorVersion; unsigned char minorVersion"),
    layout(
        "o2::ctf::CTFDictHeader",
        2,
        "o2::detectors::DetID det; unsigned int dictTimeStamp; unsigned char majorVersion; unsigned char minorVersion",
    ),
    layout("o2::detectors::DetID", 4, "int mID"),
    layout(
        "o2::itsmft::CTFHeader",
        2,
        "BASE o2::ctf::CTFDictHeader; unsigned int nROFs; unsigned int nClusters; unsigned int nChips;"
        "unsigned int nPatternBytes; unsigned int firstOrbit; unsigned short firstBC",
    ),
    layout(
        "o2::tpc::CTFHeader",
        3,
        "BASE o2::ctf::CTFDictHeader; BASE o2::tpc::CompressedClustersCounters; unsigned int flags;"
        "unsigned int firstOrbitTrig; unsigned short nTriggers",
    ),
    layout(
        "o2::ctf::Metadata",
        3,
        "unsigned char nStreams; unsigned long messageLength; unsigned long nLiterals; unsigned char messageWordSize;"
        "unsigned char coderType; unsigned char streamSize; unsigned char probabilityBits;"
        "enum o2::ctf::Metadata::OptStore opt; int min; int max; int literalsPackingOffset;"
        "unsigned char literalsPackingWidth; int nDictWords; int nDataWords; int nLiteralWords",
    ),
    layout(
        "o2::ctf::Block<unsigned int>",
        1,
        "int nDict; int nData; int nLiterals; int nStored; unsigned int* payload[nStored]",
    ),
)

O2_CLASSES = (*_TRACKS, *_VERTICES, *_ITS_READOUT, *_LABELS, *_TPC, *_CTF)
