// Makes unfinished_tree.root, as a killed writer leaves it: root -b -q make_unfinished_tree.C

void make_unfinished_tree() {
  TFile file("unfinished_tree.root", "recreate");
  TTree tree("tree", "");
  unsigned number;
  std::vector<char> list;
  tree.Branch("number", &number, 1000);
  tree.Branch("list", &list, 1000);
  for (number = 0; number < 300; ++number) {
    list.assign(number % 7, number % 100);
    tree.Fill();
  }
  tree.AutoSave("SaveSelf");
  tree.SetDirectory(nullptr);
}
