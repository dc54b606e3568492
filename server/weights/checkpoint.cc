#include "server/weights/checkpoint.h"

#include <algorithm>
#include <set>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "kernels/base/quote.h"
#include "kernels/base/status_macros.h"
#include "server/weights/json.h"
#include "server/weights/npy.h"
#include "server/weights/safetensors.h"
#include "server/weights/torch_names.h"

namespace lanewise {
namespace {

namespace fs = std::filesystem;

fs::path FileWithin(const fs::path& path) {
  std::error_code ignored;
  if (!fs::is_directory(path, ignored)) return path;
  for (const char* name : {"model.safetensors.index.json", "model.safetensors",
                           "transformers.safetensors.index.json"}) {
    // A dangling link counts as present, so that the error names it.
    if (fs::exists(fs::symlink_status(path / name, ignored))) return path / name;
  }
  return path / "model.safetensors";
}

std::set<absl::string_view> LetterPairs(absl::string_view name) {
  name = name.substr(0, 256);
  std::set<absl::string_view> pairs;
  for (size_t i = 0; i + 2 <= name.size(); ++i) pairs.insert(name.substr(i, 2));
  return pairs;
}

// Scores how alike two names are, from 0 to 1, by the pairs of adjacent letters that they share.
double Likeness(const std::set<absl::string_view>& wanted, absl::string_view name) {
  const std::set<absl::string_view> pairs = LetterPairs(name);
  const auto common = std::count_if(pairs.begin(), pairs.end(),
                                    [&](absl::string_view pair) { return wanted.contains(pair); });
  return 2.0 * static_cast<double>(common) / static_cast<double>(wanted.size() + pairs.size() + 1);
}

}  // namespace

absl::StatusOr<Checkpoint> Checkpoint::Open(const fs::path& path) {
  Checkpoint checkpoint;
  checkpoint.path_ = FileWithin(path);
  const bool sharded = checkpoint.path_.extension() == ".json";
  LANEWISE_RETURN_IF_ERROR(InContext(checkpoint.path_.string(),
                                     sharded ? checkpoint.ReadIndex() : checkpoint.ReadFile()));
  checkpoint.DropWrappers();
  return checkpoint;
}

absl::Status Checkpoint::ReadFile() {
  LANEWISE_ASSIGN_OR_RETURN(const auto file, File::Open(path_));
  return Read(file);
}

absl::StatusOr<Checkpoint> Checkpoint::Of(const std::string& label,
                                          const std::shared_ptr<const File>& file) {
  Checkpoint checkpoint;
  checkpoint.path_ = label;
  LANEWISE_RETURN_IF_ERROR(InContext(label, checkpoint.Read(file)));
  checkpoint.DropWrappers();
  return checkpoint;
}

absl::Status Checkpoint::Read(const std::shared_ptr<const File>& file) {
  LANEWISE_ASSIGN_OR_RETURN(const std::string start, file->ReadStart(kNpzStartBytes));
  const bool npz = StartsAsNpz(start);
  if (!npz) LANEWISE_RETURN_IF_ERROR(file->CheckNotImpostor());
  is_npy_ = absl::StartsWith(start, kNpyMagic);
  if (is_npy_) {
    LANEWISE_ASSIGN_OR_RETURN(StoredTensor tensor, OpenNpy(file));
    tensor.name = path_.filename();
    tensors_.emplace(path_.filename(), std::move(tensor));
    return absl::OkStatus();
  }
  LANEWISE_ASSIGN_OR_RETURN(const std::vector<StoredTensor> tensors,
                            npz ? OpenNpz(file) : OpenSafetensors(file));
  for (const StoredTensor& tensor : tensors) tensors_.emplace(tensor.name, tensor);
  return absl::OkStatus();
}

// The index alone decides which file a tensor comes from.
absl::Status Checkpoint::ReadIndex() {
  LANEWISE_ASSIGN_OR_RETURN(const Json index, ReadJsonFile(path_));
  const auto weight_map = index.find("weight_map");
  if (weight_map == index.end() || !weight_map->is_object()) {
    return Invalid("expected a safetensors index, which has a \"weight_map\" object");
  }
  std::map<std::string, Checkpoint> shards;
  for (const auto& [name, value] : weight_map->items()) {
    if (!value.is_string()) return Invalid("weight_map: expected a file name for ", Quote(name));
    const auto file = value.get<std::string>();
    auto shard = shards.find(file);
    if (shard == shards.end()) {
      shard = shards.emplace(file, Checkpoint()).first;
      shard->second.path_ = path_.parent_path() / file;
      LANEWISE_RETURN_IF_ERROR(InContext("shard " + Quote(file), shard->second.ReadFile()));
    }
    const auto tensor = shard->second.tensors_.find(name);
    if (tensor == shard->second.tensors_.end()) {
      return Invalid("shard ", Quote(file), " lacks tensor ", Quote(name),
                     ", which the index puts there");
    }
    tensors_.insert(*tensor);
  }
  return absl::OkStatus();
}

void Checkpoint::DropWrappers() {
  if (is_npy_) return;
  std::map<std::string, StoredTensor> renamed;
  for (const auto& [name, tensor] : tensors_) {
    const auto [entry, is_new] = renamed.emplace(WithoutWrappers(name), tensor);
    if (!is_new) return;
    entry->second.name = entry->first;
  }
  tensors_ = std::move(renamed);
  drops_wrappers_ = true;
}

absl::StatusOr<std::vector<StoredTensor>> Checkpoint::Find(const std::string& name) const {
  if (is_npy_ && !absl::StrContains(name, '*')) return std::vector{tensors_.begin()->second};
  const std::string plain = drops_wrappers_ ? WithoutWrappers(name) : name;
  LANEWISE_ASSIGN_OR_RETURN(
      std::vector<StoredTensor> found,
      InContext(path_.string(),
                absl::StrContains(name, '*') ? FindNumbered(plain) : FindOne(plain)));
  for (const StoredTensor& tensor : found) {
    if (const auto whole = WeightWithPart(tensors_, tensor.name))
      return Invalid(path_.string(), ": ", whole->problem);
  }
  return found;
}

absl::StatusOr<std::vector<StoredTensor>> Checkpoint::FindOne(const std::string& name) const {
  const auto found = tensors_.find(name);
  if (found == tensors_.end()) return Missing(name);
  return std::vector{found->second};
}

absl::StatusOr<std::vector<StoredTensor>> Checkpoint::FindNumbered(
    const std::string& pattern) const {
  const std::vector<std::string> ends = absl::StrSplit(pattern, '*');
  if (ends.size() != 2) return Invalid("got ", Quote(pattern), ", expected at most one \"*\"");
  std::map<int64_t, const StoredTensor*> numbered;
  for (const auto& [name, tensor] : tensors_) {
    absl::string_view digits = name;
    int32_t number = 0;
    if (!absl::ConsumePrefix(&digits, ends[0]) || !absl::ConsumeSuffix(&digits, ends[1]) ||
        !std::all_of(digits.begin(), digits.end(), absl::ascii_isdigit) ||
        !absl::SimpleAtoi(digits, &number)) {
      continue;
    }
    if (!numbered.emplace(number, &tensor).second) {
      return Invalid(Quote(name), " and ", Quote(numbered[number]->name), " have the same number");
    }
  }
  if (numbered.empty()) return Missing(pattern);
  std::vector<StoredTensor> tensors;
  int64_t expected = numbered.begin()->first;
  for (const auto& [number, tensor] : numbered) {
    if (number != expected) {
      return Invalid("has ", Quote(tensor->name), " but not ",
                     Quote(absl::StrCat(ends[0], expected, ends[1])),
                     "; expected consecutive numbers");
    }
    tensors.push_back(*tensor);
    tensors.back().number = expected++;
  }
  return tensors;
}

absl::Status Checkpoint::Missing(const std::string& name) const {
  std::string message = absl::StrCat("no tensor matches ", Quote(name));
  if (tensors_.empty()) return absl::NotFoundError(message + "; the file holds no tensors");
  const std::string first = absl::StrReplaceAll(name, {{"*", "0"}});
  for (const auto& [other, tensor] : tensors_) {
    const std::optional<Reparametrised> whole = WeightWithPart(tensors_, other);
    if (whole && whole->weight == first) return Invalid(whole->problem);
  }

  const std::set<absl::string_view> wanted = LetterPairs(name);
  std::multimap<double, const StoredTensor*, std::greater<>> nearest;
  const StoredTensor* largest = nullptr;
  for (const auto& [other, tensor] : tensors_) {
    nearest.emplace(Likeness(wanted, other), &tensor);
    if (nearest.size() > 5) nearest.erase(std::prev(nearest.end()));
    if (tensor.dtype && tensor.shape.size() == 2 &&
        (largest == nullptr || tensor.elements() > largest->elements())) {
      largest = &tensor;
    }
  }
  const char* separator = "; the nearest names are ";
  for (const auto& [likeness, tensor] : nearest) {
    absl::StrAppend(&message, std::exchange(separator, ", "), tensor->Describe());
  }
  if (largest != nullptr && absl::StrContains(name, "head")) {
    absl::StrAppend(&message,
                    ". A head that is tied to an embedding is saved under that name alone;",
                    " the largest matrix is ", largest->Describe());
  }
  return absl::NotFoundError(message);
}

}  // namespace lanewise
