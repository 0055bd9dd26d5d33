// The K0S peak and dN/deta of an AO2D file, with RDataFrame. docs/tutorial/physics.md runs it.
void k0s_and_dndeta(const char* path = "out/AO2D.root") {
  TChain collisions, tracks, v0s;  // Each timeframe has its tables in a directory of its own.
  TFile file(path);
  for (TObject* key : *file.GetListOfKeys()) {
    const TString folder = key->GetName();
    if (!folder.BeginsWith("DF_")) continue;
    collisions.AddFile(path, TTree::kMaxEntries, folder + "/O2collision_001");
    tracks.AddFile(path, TTree::kMaxEntries, folder + "/O2flowtrack");
    v0s.AddFile(path, TTree::kMaxEntries, folder + "/O2flowv0");
  }
  auto mass = ROOT::RDataFrame(v0s)
                  .Filter("(fHypotheses & 2) != 0 && fV0CosPA > 0.995 && fV0Radius > 0.5")  // 2 is the K0S.
                  .Histo1D<float>({"mass", ";m(#pi^{+}#pi^{-}) (GeV/c^{2});V0s", 20, 0.42, 0.58}, "fMK0Short");
  auto eta = ROOT::RDataFrame(tracks)
                 .Filter("(fAssociation & 1) != 0")  // It is in its vertex's fit.
                 .Histo1D<float>({"eta", ";#eta;dN/d#eta", 20, -2, 2}, "fEta");
  eta->Scale(1. / collisions.GetEntries(), "width");

  TCanvas canvas("canvas", "", 1000, 400);
  canvas.Divide(2);
  canvas.cd(1), mass->Draw();
  canvas.cd(2), eta->Draw();
  canvas.SaveAs("rdataframe.png");
  TFile histograms("rdataframe.root", "recreate");
  mass->Write(), eta->Write();
}
