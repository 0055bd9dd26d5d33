// For check_root.py: ROOT builds classes from streamers, and reads files into them.
//
//   reader build FOLDER FILE...   compiles the files' classes in FOLDER, each as the first file has it
//   reader read FOLDER FILE...    prints every value of every key
//
// The values come in groups, one for each entry or object. A group is the line "FILE\tKEY\tCOLUMNS", and for each
// column the line "PATH\tTYPE\tBYTES" and those bytes. A tree starts with a group that has no columns.
// A table of AO2D is one group, and PATH@bulk has the big-endian bytes that O2's way of reading gives.
#include <TBranchElement.h>
#include <TBufferFile.h>
#include <TClass.h>
#include <TDataType.h>
#include <TFile.h>
#include <TKey.h>
#include <TLeaf.h>
#include <TMap.h>
#include <TROOT.h>
#include <TStreamerElement.h>
#include <TStreamerInfo.h>
#include <TSystem.h>
#include <TTree.h>
#include <TVirtualCollectionProxy.h>

#include <fstream>
#include <iostream>
#include <map>
#include <memory>
#include <set>
#include <stdexcept>

using std::string;

class Group {
 public:
  void add(const string& path, int type, const void* values, size_t count) {
    const TDataType* number = TDataType::GetDataType(EDataType(type));
    columns[path].type = number->GetName();
    columns[path].bytes.append(static_cast<const char*>(values), count * number->Size());
  }

  void add_text(const string& path, const string& text) { add(path, kUChar_t, text.data(), text.size()); }

  // The members of all objects of a collection follow each other. Bases add nothing to a path.
  void add_object(const string& path, TClass* type, char* object) {
    if (!type->IsLoaded() && !type->GetCollectionProxy() && !TString(type->GetName()).BeginsWith("pair<"))
      throw std::runtime_error(string(type->GetName()) + " is not compiled");
    if (type == TClass::GetClass<TString>()) {
      add_text(path, reinterpret_cast<TString*>(object)->Data());
    } else if (type == TClass::GetClass<string>()) {
      add_text(path, *reinterpret_cast<string*>(object));
    } else if (type == TMap::Class()) {
      const auto& map = *reinterpret_cast<TMap*>(object);
      for (TIter keys(&map); const TObject* key = keys();)
        add_text(path + "." + key->GetName(), map.GetValue(key)->GetName());
    } else if (type->GetCollectionProxy()) {
      add_collection(path, *std::unique_ptr<TVirtualCollectionProxy>(type->GetCollectionProxy()->Generate()), object);
    } else if (type != TObject::Class()) {
      for (TObject* member : *type->GetStreamerInfo()->GetElements())
        add_member(path, type, *static_cast<TStreamerElement*>(member), object);
    }
  }

  void print(const TFile& file, const string& key) const {
    std::cout << file.GetName() << '\t' << key << '\t' << columns.size() << '\n';
    for (const auto& [path, column] : columns)
      std::cout << path << '\t' << column.type << '\t' << column.bytes.size() << '\n' << column.bytes;
  }

 private:
  void add_collection(const string& path, TVirtualCollectionProxy& items, char* object) {
    items.PushProxy(object);
    const unsigned size = items.Size();
    add(path + "@size", kUInt_t, &size, 1);
    if (!items.GetValueClass()) return add(path, items.GetType(), size ? items.At(0) : object, size);
    for (unsigned item = 0; item < size; ++item)
      add_object(path, items.GetValueClass(), static_cast<char*>(items.At(item)));
  }

  void add_member(const string& owner_path, TClass* owner, TStreamerElement& member, char* object) {
    using Info = TVirtualStreamerInfo;
    const string path = member.IsBase() ? owner_path : owner_path + "." + member.GetName();
    char* place = object + member.GetOffset();
    const int kind = member.GetType(), length = std::max(member.GetArrayLength(), 1);
    if (TClass* type = member.GetClassPointer()) {
      for (int item = 0; item < length && !member.IsaPointer(); ++item)
        add_object(path, type, place + item * type->Size());
    } else if (kind > Info::kOffsetP) {
      const char* counter = static_cast<TStreamerBasicPointer&>(member).GetCountName();
      const int count = *reinterpret_cast<int*>(object + owner->GetDataMemberOffset(counter));
      add(path, kind - Info::kOffsetP, *reinterpret_cast<char**>(place), count);
    } else {
      add(path, kind == Info::kCounter ? kInt_t : kind % Info::kOffsetL, place, length);
    }
  }

  struct Column {
    string type, bytes;
  };
  std::map<string, Column> columns;
};

void add_leaves(Group& group, TTree& tree) {
  for (TObject* each : *tree.GetListOfLeaves()) {
    auto* leaf = static_cast<TLeaf*>(each);
    if (leaf->GetBranch()->IsA() == TBranch::Class())
      group.add(leaf->GetBranch()->GetName(), gROOT->GetType(leaf->GetTypeName())->GetType(), leaf->GetValuePointer(),
                leaf->GetLen());
  }
}

// First basket by basket through a cache, and then entry by entry.
void print_table(TDirectory& directory, const string& name, const string& key) {
  Group group;
  std::unique_ptr<TTree> tree(directory.Get<TTree>(name.c_str()));
  tree->SetCacheSize(1'000'000), tree->AddBranchToCache("*"), tree->StopCacheLearningPhase();
  TBufferFile buffer(TBuffer::kWrite, 4 << 20);
  std::vector<unsigned> earlier;  // A list follows its counter.
  for (TObject* each : *tree->GetListOfLeaves()) {
    auto* leaf = static_cast<TLeaf*>(each);
    std::vector<unsigned> words;
    for (Long64_t entry = 0, count; entry < tree->GetEntries(); entry += count) {
      count = leaf->GetBranch()->GetBulkRead().GetEntriesSerialized(entry, buffer);
      if (count <= 0) throw std::runtime_error("cannot read " + key + " in bulk");
      size_t values = leaf->GetLeafCount() ? 0 : count * leaf->GetLenStatic();
      for (int row = 0; row < count && leaf->GetLeafCount(); ++row) values += __builtin_bswap32(earlier[entry + row]);
      group.add(string(leaf->GetName()) + "@bulk", kUChar_t, buffer.GetCurrent(), values * leaf->GetLenType());
      const auto* first = reinterpret_cast<unsigned*>(buffer.GetCurrent());
      if (leaf->IsRange()) words.insert(words.end(), first, first + count);
    }
    earlier = words;
  }
  tree.reset(), tree.reset(directory.Get<TTree>(name.c_str()));
  for (Long64_t entry = 0; entry < tree->GetEntries(); ++entry) {
    if (tree->GetEntry(entry) < 0) throw std::runtime_error("cannot read " + key);
    add_leaves(group, *tree);
  }
  group.print(*directory.GetFile(), key);
}

// As O2's readers do, it binds each top branch to one object for all entries.
void print_tree(TTree& tree, const string& key) {
  std::map<TBranch*, void*> objects;
  for (TObject* branch : *tree.GetListOfBranches()) {
    if (auto* element = dynamic_cast<TBranchElement*>(branch)) {
      TClass* type = TClass::GetClass(element->GetClassName());
      tree.SetBranchAddress(element->GetName(), &(objects[element] = type->New()), type, kOther_t, true);
    }
  }
  Group().print(*tree.GetCurrentFile(), key);
  for (Long64_t entry = 0; entry < tree.GetEntries(); ++entry) {
    if (tree.GetEntry(entry) < 0) throw std::runtime_error("cannot read " + key);
    Group group;
    for (auto [branch, object] : objects) {
      const string name = branch->GetName();
      group.add_object(name.substr(0, name.find_last_not_of('.') + 1), TClass::GetClass(branch->GetClassName()),
                       static_cast<char*>(object));
    }
    add_leaves(group, tree);
    group.print(*tree.GetCurrentFile(), key);
  }
  tree.ResetBranchAddresses();
}

void print_directory(TDirectory& directory, const string& prefix) {
  std::set<string> names;
  for (TObject* each : *directory.GetListOfKeys()) {
    if (!names.insert(each->GetName()).second) continue;  // an older cycle
    const string key = prefix + each->GetName();
    TClass* type = TClass::GetClass(static_cast<TKey*>(each)->GetClassName());
    void* object = directory.GetObjectChecked(each->GetName(), type);
    if (!object) throw std::runtime_error("cannot read " + key);
    if (type == TTree::Class() && TString(directory.GetFile()->GetName()).EndsWith("AO2D.root")) {
      print_table(directory, each->GetName(), key);
    } else if (type == TTree::Class()) {
      print_tree(*static_cast<TTree*>(object), key);
    } else if (type == TDirectoryFile::Class()) {
      print_directory(*static_cast<TDirectoryFile*>(object), key + "/");
    } else {
      Group group;
      group.add_object("", type, static_cast<char*>(object));
      group.print(*directory.GetFile(), key);
    }
  }
}

// MakeProject takes the streamers of one file, so this one shows it those of several.
class Gathered : public TFile {
 public:
  explicit Gathered(const std::vector<string>& paths) : TFile(paths[0].c_str()) {
    for (const string& path : paths) {
      TFile file(path.c_str());
      for (TObject* each : *file.GetStreamerInfoList())
        if (!streamers.FindObject(each->GetName())) streamers.Add(each);
      for (const TObject* key : *file.GetListOfKeys())
        if (auto* tree = file.Get<TTree>(key->GetName()))
          for (TObject* branch : *tree->GetListOfBranches())
            if (const string name = static_cast<TBranch*>(branch)->GetClassName(); name.starts_with("vector<o2::"))
              forgotten.insert(name);
    }
    cd();  // MakeProject crashes without a current file
  }

  int compile(const string& folder) {
    MakeProject(folder.c_str(), "*", "recreate+nocompilation");
    std::ofstream requests(folder + "/classesLinkDef.h", std::ios::app);
    for (const string& name : forgotten) requests << "#pragma link C++ class " << name << "+;\n";
    requests.close();
    return gSystem->Exec(("cd '" + folder + "' && sh -e MAKEP").c_str()) != 0;
  }

 private:
  InfoListRet GetStreamerInfoListImpl(bool) override { return {static_cast<TList*>(streamers.Clone()), 0, {}}; }

  TList streamers;
  // MakeProject asks for no dictionary of a branch's vector, and misspells this class.
  std::set<string> forgotten{"o2::gpu::gpustd::bitset<32>"};
};

int main(int count, char** arguments) {
  const string action = arguments[1], folder = string(arguments[2]) + "/classes";
  const std::vector<string> paths(arguments + 3, arguments + count);
  if (action == "build") return Gathered(paths).compile(folder);
  if (gSystem->Load((folder + "/classes").c_str()) < 0) return 1;
  for (const string& path : paths) {
    TFile file(path.c_str());
    print_directory(file, "");
  }
}
