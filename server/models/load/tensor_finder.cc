#include "server/models/load/tensor_finder.h"

#include "absl/strings/match.h"
#include "kernels/base/quote.h"
#include "kernels/base/status_macros.h"

namespace lanewise {

absl::StatusOr<Checkpoint> TensorFinder::Open(const std::string& path) const {
  if (!folder_)
    return Invalid("got the path ", Quote(path), ", but an upload can use only its own tensors");
  return Checkpoint::Open(*folder_ / path);
}

absl::StatusOr<std::vector<StoredTensor>> TensorFinder::Note(
    const std::string& key, absl::StatusOr<std::vector<StoredTensor>> tensors) {
  if (!tensors.ok()) return InContext(key, std::move(tensors));
  for (StoredTensor& tensor : *tensors) tensor.key = scope_ + key;
  found_[scope_ + key] = *tensors;
  if (fingerprinter_ != nullptr) fingerprinter_->Add(scope_ + key, *tensors);
  return tensors;
}

absl::StatusOr<OnnxSource> TensorFinder::onnx() const {
  if (!onnx_) return Invalid("needs an ONNX file as the model's \"file\"");
  return *onnx_;
}

absl::Status TensorFinder::UseFileOf(const v1::ModelConfig& config) {
  const std::string& file = config.file();
  onnx_.reset();
  if (file == file_ && !config.has_graph()) return absl::OkStatus();
  file_.clear();
  checkpoint_.reset();
  if (file.empty()) return absl::OkStatus();
  if (config.has_graph()) {
    LANEWISE_ASSIGN_OR_RETURN(onnx_, OnnxSource::Open(folder_.value() / file));
    return absl::OkStatus();
  }
  LANEWISE_ASSIGN_OR_RETURN(checkpoint_, Open(file));
  file_ = file;
  return absl::OkStatus();
}

absl::StatusOr<std::vector<StoredTensor>> TensorFinder::FindWeight(const std::string& key,
                                                                   const std::string& reference) {
  if (checkpoint_ && checkpoint_->is_npy() && !absl::EndsWith(reference, ".npy")) {
    return Note(key, checkpoint_->Find(reference));
  }
  return Find(key, reference);
}

absl::StatusOr<std::vector<StoredTensor>> TensorFinder::Find(const std::string& key,
                                                             const std::string& reference) {
  return Note(key, Resolve(reference));
}

absl::StatusOr<std::vector<StoredTensor>> TensorFinder::FindFixed(const std::string& op,
                                                                  const std::string& name,
                                                                  const std::string& alias) {
  LANEWISE_ASSIGN_OR_RETURN(
      auto tensors, InContext(op, Resolve(!alias.empty() && FileHas(alias) ? alias : name)));
  return Note(op + "." + name, std::move(tensors));
}

absl::StatusOr<Tensor> TensorFinder::ReadWeight(const std::string& key,
                                                const std::string& reference) {
  LANEWISE_ASSIGN_OR_RETURN(const auto found, FindWeight(key, reference));
  return ReadOne(found, key, reference);
}

absl::StatusOr<std::optional<Tensor>> TensorFinder::Read(const std::string& key,
                                                         const std::string& reference) {
  if (reference.empty()) return std::nullopt;
  LANEWISE_ASSIGN_OR_RETURN(const auto found, Find(key, reference));
  return ReadOne(found, key, reference);
}

absl::StatusOr<Tensor> TensorFinder::ReadOne(const std::vector<StoredTensor>& found,
                                             const std::string& key,
                                             const std::string& reference) const {
  if (found.size() != 1)
    return Invalid(key, ": ", Quote(reference), " matches ", found.size(),
                   " tensors, expected one");
  return InContext(Context(key, reference), found[0].ReadNumbers());
}

absl::StatusOr<std::optional<Json>> TensorFinder::ReadJson(const std::string& key,
                                                           const std::string& reference,
                                                           const std::string& usual) {
  Json json;
  if (absl::StartsWith(absl::StripLeadingAsciiWhitespace(reference), "{")) {
    LANEWISE_ASSIGN_OR_RETURN(json, InContext(key, ParseJson(reference)));
  } else if (!folder_) {
    if (reference.empty()) return std::nullopt;
    return Invalid(key, ": got the path ", Quote(reference), ", but an upload needs the JSON text");
  } else {
    const std::filesystem::path beside = checkpoint_ ? checkpoint_->path().parent_path() : *folder_;
    const std::filesystem::path path = reference.empty() ? beside / usual : *folder_ / reference;
    std::error_code ignored;
    if (reference.empty() && !exists(symlink_status(path, ignored))) return std::nullopt;
    LANEWISE_ASSIGN_OR_RETURN(json, InContext(key + ": " + path.string(), ReadJsonFile(path)));
  }
  return std::optional<Json>(std::in_place, std::move(json));
}

absl::StatusOr<Json> TensorFinder::ReadConfig(const std::string& key,
                                              const std::string& reference) {
  LANEWISE_ASSIGN_OR_RETURN(auto config, ReadJson(key, reference, "config.json"));
  if (config) return absl::StatusOr<Json>(absl::in_place, *std::move(config));
  return Invalid(
      key, ": missing, and there is no config.json beside the weights; an upload needs its text");
}

void TensorFinder::NoteMeaning(const std::string& key, std::string meaning) {
  if (fingerprinter_ == nullptr) return;
  const auto text = File::InMemory(std::move(meaning));
  std::vector<StoredTensor> as_tensors = {
      {.dtype = DType::kU8, .shape = {text->size()}, .read = std::bind_front(&File::Read, text)}};
  fingerprinter_->Add(key, as_tensors);
}

int64_t TensorFinder::TakeStoredBytes() {
  int64_t bytes = onnx_ ? onnx_->file->size() : 0;
  for (const auto& [key, tensors] : TakeFound()) {
    for (const StoredTensor& tensor : tensors) bytes += tensor.bytes();
  }
  return bytes;
}

std::string TensorFinder::Context(const std::string& key, const std::string& reference) const {
  const bool own_file = !checkpoint_ || absl::EndsWith(reference, ".npy");
  const std::string file = own_file ? folder_.value_or("") / reference : checkpoint_->path();
  return absl::StrCat(key, ": ", file,
                      own_file || reference.empty() ? "" : ": " + Quote(reference));
}

absl::StatusOr<std::vector<StoredTensor>> TensorFinder::Resolve(
    const std::string& reference) const {
  if (reference.empty()) return Invalid("missing, expected a tensor's name or an npy file");
  if (absl::EndsWith(reference, ".npy")) {
    LANEWISE_ASSIGN_OR_RETURN(const Checkpoint npy, Open(reference));
    return npy.Find("");
  }
  if (!checkpoint_)
    return Invalid("names tensor ", Quote(reference), ", but the model has no \"file\"");
  if (checkpoint_->is_npy()) {
    return Invalid("got ", Quote(reference),
                   ", expected the path of another npy file: ", checkpoint_->path().string(),
                   " holds only the weight");
  }
  return checkpoint_->Find(reference);
}

}  // namespace lanewise
