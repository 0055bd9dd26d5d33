"""ROOT's own classes that a file of trees needs, in the versions of ROOT 6.24 to 6.32."""

from o2flow.io.root.layouts import layout

# ROOT streams these by code of its own, so no file describes them, and their members are left out here.
HAND_STREAMED = (
    layout("TString", 2, "", 0x17419),
    layout("TArrayI", 1, "", 0xD9D571C7),
    layout("TArrayD", 1, "", 0x7139EF34),
    layout("TObjArray", 3, "BASE TObject", 0xA99E6552),
    layout("TList", 5, "BASE TObject", 0x69C5C3BB),
    layout("TMap", 3, "BASE TObject"),
)

# By NumPy's type: the leaf's letter, and the type of its limits.
LEAVES = {
    "b1": ("O", "bool"),
    "i1": ("B", "char"),
    "i2": ("S", "short"),
    "i4": ("I", "int"),
    "i8": ("L", "Long64_t"),
    "f4": ("F", "float"),
    "f8": ("D", "double"),
}

ROOT_CLASSES = (
    *HAND_STREAMED,
    layout("TObject", 1, "unsigned int fUniqueID; unsigned int fBits"),
    layout("TNamed", 1, "BASE TObject; TString fName; TString fTitle"),
    layout("TObjString", 1, "BASE TObject; TString fString"),
    layout("TAttLine", 2, "short fLineColor; short fLineStyle; short fLineWidth"),
    layout("TAttFill", 2, "short fFillColor; short fFillStyle"),
    layout("TAttMarker", 2, "short fMarkerColor; short fMarkerStyle; float fMarkerSize"),
    layout("ROOT::TIOFeatures", 0, "unsigned char fIOBits"),
    layout(
        "TTree",
        20,
        "BASE TNamed; BASE TAttLine; BASE TAttFill; BASE TAttMarker; Long64_t fEntries; Long64_t fTotBytes;"
        "Long64_t fZipBytes; Long64_t fSavedBytes; Long64_t fFlushedBytes; double fWeight; int fTimerInterval;"
        "int fScanField; int fUpdate; int fDefaultEntryOffsetLen; int fNClusterRange; Long64_t fMaxEntries;"
        "Long64_t fMaxEntryLoop; Long64_t fMaxVirtualSize; Long64_t fAutoSave; Long64_t fAutoFlush;"
        "Long64_t fEstimate; Long64_t* fClusterRangeEnd[fNClusterRange]; Long64_t* fClusterSize[fNClusterRange];"
        "ROOT::TIOFeatures fIOFeatures; TObjArray fBranches; TObjArray fLeaves; TList* fAliases;"
        "TArrayD fIndexValues; TArrayI fIndex; TVirtualIndex* fTreeIndex; TList* fFriends; TList* fUserInfo;"
        "TBranchRef* fBranchRef",
    ),
    layout(
        "TBranch",
        13,
        "BASE TNamed; BASE TAttFill; int fCompress; int fBasketSize; int fEntryOffsetLen; int fWriteBasket;"
        "Long64_t fEntryNumber; ROOT::TIOFeatures fIOFeatures; int fOffset; int fMaxBaskets; int fSplitLevel;"
        "Long64_t fEntries; Long64_t fFirstEntry; Long64_t fTotBytes; Long64_t fZipBytes; TObjArray fBranches;"
        "TObjArray fLeaves; TObjArray fBaskets; int* fBasketBytes[fMaxBaskets]; Long64_t* fBasketEntry[fMaxBaskets];"
        "Long64_t* fBasketSeek[fMaxBaskets]; TString fFileName",
    ),
    layout(
        "TBranchElement",
        10,
        "BASE TBranch; TString fClassName; TString fParentName; TString fClonesName; unsigned int fCheckSum;"
        "short fClassVersion; int fID; int fType; int fStreamerType; int fMaximum; TBranchElement* fBranchCount;"
        "TBranchElement* fBranchCount2",
    ),
    layout(
        "TLeaf",
        2,
        "BASE TNamed; int fLen; int fLenType; int fOffset; bool fIsRange; bool fIsUnsigned; TLeaf* fLeafCount",
    ),
    layout("TLeafElement", 1, "BASE TLeaf; int fID; int fType"),
    *(layout(f"TLeaf{letter}", 1, f"BASE TLeaf; {kind} fMinimum; {kind} fMaximum") for letter, kind in LEAVES.values()),
    layout("TStreamerInfo", 9, "BASE TNamed; unsigned int fCheckSum; int fClassVersion; TObjArray* fElements"),
    layout(
        "TStreamerElement",
        4,
        "BASE TNamed; int fType; int fSize; int fArrayLength; int fArrayDim; unsigned int fMaxIndex[5];"
        "TString fTypeName",
    ),
    layout("TStreamerBase", 3, "BASE TStreamerElement; int fBaseVersion"),
    layout("TStreamerSTL", 3, "BASE TStreamerElement; int fSTLtype; int fCtype"),
    layout("TStreamerSTLstring", 2, "BASE TStreamerSTL"),
    layout(
        "TStreamerBasicPointer", 2, "BASE TStreamerElement; int fCountVersion; TString fCountName; TString fCountClass"
    ),
    *(
        layout(f"TStreamer{kind}", 2, "BASE TStreamerElement")
        for kind in ("BasicType", "String", "Object", "ObjectAny", "ObjectPointer")
    ),
)
