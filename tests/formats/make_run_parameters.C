// Makes the files of root-6.36/, with classes that have the names and kinds of members of O2's:
// root -b -q make_run_parameters.C+

#include <TFile.h>

#include <bitset>
#include <string>
#include <vector>

namespace o2::conf {

struct ConfigurableParam {
  virtual ~ConfigurableParam() = default;
};

template <typename Parameters>
struct ConfigurableParamHelper : virtual ConfigurableParam {};

}  // namespace o2::conf

namespace o2::itsmft {

template <int Detector>
struct DPLAlpideParam : conf::ConfigurableParamHelper<DPLAlpideParam<Detector>> {
  int roFrameLengthInBC = 594;
  float roFrameLengthTrig = 6000;
  int roFrameBiasInBC = 64;
  int roFrameLayerLengthInBC[7] = {198, 198, 198, 594, 594, 594, 0};
};

}  // namespace o2::itsmft

namespace o2::parameters {

struct BunchFilling {
  std::bitset<3564> mPattern;
  ClassDefNV(BunchFilling, 2);
};

struct GRPLHCIFData {
  std::pair<long, int> mFillNumber{5, 9240};
  std::pair<long, std::string> mInjectionScheme{5, "50ns"};
  std::pair<long, int> mAtomicNumberB1{5, 82};
  std::pair<long, int> mAtomicNumberB2{5, 82};
  std::pair<long, float> mCrossingAngle{5, 0.1f};
  int mBeamAZ[2] = {208 << 16 | 82, 208 << 16 | 82};
  std::pair<long, BunchFilling> mBunchFilling;
  ClassDefNV(GRPLHCIFData, 1);
};

struct GRPECSObject {
  enum RunType : int { kNone, kPhysics };
  uint64_t mTimeStart = 1700000000000;
  uint64_t mTimeEnd = 1700000600000;
  uint32_t mNHBFPerTF = 32;
  std::bitset<32> mDetsReadout = 3;
  bool mIsMC = false;
  int mRun = 544772;
  RunType mRunType = kPhysics;
  std::string mDataPeriod = "LHC23zzo";
  std::vector<unsigned short> mFLPs{1, 2};
  ClassDefNV(GRPECSObject, 6);
};

}  // namespace o2::parameters

#ifdef __ROOTCLING__
#pragma link C++ class o2::conf::ConfigurableParamHelper < o2::itsmft::DPLAlpideParam < 0>> + ;
#pragma link C++ class o2::itsmft::DPLAlpideParam < 0> + ;
#pragma link C++ class std::pair < long, o2::parameters::BunchFilling> + ;
#pragma link C++ class std::bitset < 3564> + ;
#pragma link C++ class std::bitset < 32> + ;
#endif

template <typename Object>
void write(const char* name, Object object) {
  TFile file(name, "RECREATE");
  file.WriteObject(&object, "ccdb_object");
}

void make_run_parameters() {
  write("alpide_param.root", o2::itsmft::DPLAlpideParam<0>());
  write("beams.root", o2::parameters::GRPLHCIFData());
  write("run.root", o2::parameters::GRPECSObject());
  write("orbit_reset.root", std::vector<Long64_t>{1699990000123456});
}
