// Makes mean_vertex.root, with classes that have the names and data members of O2's: root -b -q make_mean_vertex.C+

#include <Math/Point3D.h>
#include <TFile.h>

#include <array>

namespace o2::dataformats {

struct VertexBase {
  ROOT::Math::XYZPointF mPos;
  std::array<float, 6> mCov{};
  ClassDefNV(VertexBase, 1);
};

struct MeanVertexObject : VertexBase {
  float mSlopeX = 0;
  float mSlopeY = 0;
  ClassDefNV(MeanVertexObject, 2);
};

}  // namespace o2::dataformats

void make_mean_vertex() {
  o2::dataformats::MeanVertexObject vertex;
  vertex.mPos.SetXYZ(-0.03f, 0.02f, 0.4f);
  vertex.mCov = {16e-6f, 1e-6f, 25e-6f, 2e-6f, 3e-6f, 36.f};
  vertex.mSlopeX = 1e-4f;
  vertex.mSlopeY = -2e-4f;
  TFile file("mean_vertex.root", "RECREATE", "", 0);  // uncompressed, so that tests can change its values
  file.WriteObject(&vertex, "ccdb_object");
}
