// Makes ir_frames_{vector,tree}.root, with classes that have the names and members of O2's:
// root -b -q make_ir_frames.C+

#include <TFile.h>
#include <TTree.h>

#include <cstdint>
#include <vector>

namespace o2 {

struct InteractionRecord {
  uint16_t bc = 0;
  uint32_t orbit = 0;
  ClassDefNV(InteractionRecord, 3);
};

namespace math_utils::detail {

template <typename T>
struct Bracket {
  T mMin, mMax;
  ClassDefNV(Bracket, 2);
};

}  // namespace math_utils::detail

namespace dataformats {

struct IRFrame : math_utils::detail::Bracket<InteractionRecord> {
  uint64_t info = 0;
  ClassDefNV(IRFrame, 2);
};

}  // namespace dataformats
}  // namespace o2

#ifdef __ROOTCLING__
#pragma link C++ class o2::math_utils::detail::Bracket < o2::InteractionRecord> + ;
#pragma link C++ class std::vector < o2::dataformats::IRFrame> + ;
#endif

void make_ir_frames() {
  std::vector<o2::dataformats::IRFrame> frames{{{{5, 1}, {3563, 2}}}, {{{0, 4000000000}, {7, 4000000000}}}};
  TFile("ir_frames_vector.root", "RECREATE").WriteObject(&frames, "frames");

  TFile file("ir_frames_tree.root", "RECREATE");
  TTree tree("o2sim", "");
  std::vector<o2::dataformats::IRFrame> entry;
  tree.Branch("IRFrames", &entry);
  tree.Fill();
  for (const auto& frame : frames) {
    entry = {frame};
    tree.Fill();
  }
  tree.Write();
}
