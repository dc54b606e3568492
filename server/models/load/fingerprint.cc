#include "server/models/load/fingerprint.h"

#define XXH_INLINE_ALL
#include <xxhash.h>

#include <algorithm>

#include "google/protobuf/descriptor.h"
#include "kernels/base/status_macros.h"
#include "server/models/load/references.h"

namespace lanewise {
namespace {

absl::Status AddStored(const StoredTensor& tensor, Hash& hash) {
  constexpr int64_t kPiece = 1 << 18;
  if (!tensor.dtype) return absl::OkStatus();
  hash.Add(absl::StrCat(DTypeName(*tensor.dtype), ShapeString(tensor.shape)));
  const int64_t size = tensor.elements() * DTypeSize(*tensor.dtype);
  std::string piece;
  for (int64_t at = 0; at < size; at += kPiece) {
    piece.resize(std::min(kPiece, size - at));
    LANEWISE_RETURN_IF_ERROR(tensor.read(at, std::ssize(piece), piece.data()));
    hash.Add(piece);
  }
  return absl::OkStatus();
}

}  // namespace

void Hash::Add(absl::string_view part) {
  value_ = XXH3_64bits_withSeed(part.data(), part.size(), value_);
}

std::string Hash::Hex() const { return absl::StrCat(absl::Hex(value_, absl::kZeroPad16)); }

// Callers pin fingerprints across releases, so neither the order nor the form of the parts may
// change.
absl::StatusOr<std::string> FingerprintOf(const v1::ModelConfig& config,
                                          const TensorFinder::Found& found) {
  v1::ModelConfig options = config;
  options.clear_name();
  options.clear_file();
  options.clear_backend();
  google::protobuf::Message& op = OptionsOf(options);
  if (options.has_chain()) {
    for (const Reference& reference : ReferencesIn(op)) reference.Set("");
  }
  Hash hash;
  for (const auto& [key, tensors] : found) {
    const auto* field = op.GetDescriptor()->FindFieldByName(key.substr(key.find('.') + 1));
    if (field != nullptr) op.GetReflection()->ClearField(&op, field);
    hash.Add(key);
    for (const StoredTensor& tensor : tensors) LANEWISE_RETURN_IF_ERROR(AddStored(tensor, hash));
  }
  // With no maps and no unknown fields, this is the set fields in order of their numbers.
  hash.Add(options.SerializeAsString());
  return hash.Hex();
}

}  // namespace lanewise
