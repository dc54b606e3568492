// Callers pin fingerprints across releases, so neither the order nor the form of what is hashed may
// change.
#include "server/models/load/fingerprint.h"

#define XXH_INLINE_ALL
#include <xxhash.h>

#include <algorithm>

#include "google/protobuf/descriptor.h"
#include "kernels/base/memory_meter.h"
#include "kernels/base/status_macros.h"
#include "server/models/load/references.h"

namespace lanewise {
namespace {

constexpr int64_t kPieceBytes = 1 << 18;
// The limit on the pieces that have been hashed and wait for the loader. Loading a published codec
// or predictor holds about 6 MiB, since it reads a layer's matrices in its own order.
constexpr int64_t kMostHeldBytes = 16 << 20;

int64_t PieceSize(const StoredTensor& tensor, int64_t start) {
  return std::min(kPieceBytes, tensor.bytes() - start);
}

}  // namespace

void Hash::Add(absl::string_view part) {
  value_ = XXH3_64bits_withSeed(part.data(), part.size(), value_);
}

std::string Hash::Hex() const { return absl::StrCat(absl::Hex(value_, absl::kZeroPad16)); }

void Fingerprinter::Add(const std::string& key, std::vector<StoredTensor>& tensors) {
  // If tensors with later keys have already been hashed, the hash goes back to what it was before
  // them. The loop below then moves `next_` back too, so they will be hashed again.
  const auto later = entries_.lower_bound({key, 0});
  const bool goes_back = later != entries_.end() && HasHashed(later, 0);
  if (goes_back) hash_ = later->second.before;

  for (size_t i = 0; i < tensors.size(); ++i) {
    const auto entry = entries_.insert_or_assign({key, i}, Entry{tensors[i]}).first;
    if (next_ == entries_.end() || entry->first <= next_->first) {
      next_ = entry;
      next_offset_ = 0;
    }
    if (!tensors[i].dtype) continue;
    tensors[i].read = [this, entry](int64_t offset, int64_t size, void* out) {
      for (int64_t done = 0, count = 0; done < size; done += count) {
        count = std::min(size - done, kPieceBytes - (offset + done) % kPieceBytes);
        LANEWISE_RETURN_IF_ERROR(
            ReadInPiece(entry, offset + done, count, static_cast<char*>(out) + done));
      }
      return absl::OkStatus();
    };
  }
}

bool Fingerprinter::HasHashed(Entries::iterator entry, int64_t offset) const {
  if (entry == next_) return offset < next_offset_;
  return next_ == entries_.end() || entry->first < next_->first;
}

absl::Status Fingerprinter::ReadInPiece(Entries::iterator entry, int64_t offset, int64_t size,
                                        char* out) {
  const StoredTensor& tensor = entry->second.tensor;
  const int64_t start = offset - offset % kPieceBytes;
  while (!HasHashed(entry, start)) {
    if (entry == next_ && offset == next_offset_ && size == PieceSize(tensor, start))
      return HashNextPiece(out);
    LANEWISE_RETURN_IF_ERROR(HoldNextPiece());
  }
  const auto held = held_.find({entry->first, start});
  if (held == held_.end()) return tensor.read(offset, size, out);
  std::copy_n(&held->second.bytes[offset - start], size, out);
  held->second.unread -= size;
  if (held->second.unread <= 0) Release(held);
  return absl::OkStatus();
}

absl::Status Fingerprinter::HashNextPiece(char* out) {
  const auto& [key, index] = next_->first;
  const StoredTensor& tensor = next_->second.tensor;
  const int64_t size = PieceSize(tensor, next_offset_);
  if (size > 0) LANEWISE_RETURN_IF_ERROR(tensor.read(next_offset_, size, out));
  if (next_offset_ == 0) {
    next_->second.before = hash_;
    if (index == 0) hash_.Add(key);
    if (tensor.dtype) hash_.Add(absl::StrCat(DTypeName(*tensor.dtype), ShapeString(tensor.shape)));
  }
  if (size > 0) hash_.Add(absl::string_view(out, size));
  next_offset_ += size;
  if (next_offset_ == tensor.bytes()) {
    ++next_;
    next_offset_ = 0;
  }
  return absl::OkStatus();
}

absl::Status Fingerprinter::HoldNextPiece() {
  const PieceId id = {next_->first, next_offset_};
  const int64_t size = PieceSize(next_->second.tensor, next_offset_);
  if (const auto stale = held_.find(id); stale != held_.end()) Release(stale);
  // A piece that is dropped is read again if the loader wants it. Those that have waited longest go
  // first, since they are probably rows that the model does not use.
  while (held_bytes_ + size > kMostHeldBytes) Release(held_.begin());
  if (const int64_t more = held_bytes_ + size - charged_bytes_; more > 0) {
    LANEWISE_RETURN_IF_ERROR(ScopedMemoryMeter::Charge(more));
    charged_bytes_ += more;
  }
  HeldPiece piece = {std::make_unique_for_overwrite<char[]>(size), size, size};
  LANEWISE_RETURN_IF_ERROR(HashNextPiece(piece.bytes.get()));
  held_.emplace(id, std::move(piece));
  held_bytes_ += size;
  return absl::OkStatus();
}

void Fingerprinter::Release(std::map<PieceId, HeldPiece>::iterator piece) {
  held_bytes_ -= piece->second.size;
  held_.erase(piece);
}

absl::StatusOr<std::string> Fingerprinter::Finish(const v1::ModelConfig& config) {
  const auto piece = std::make_unique_for_overwrite<char[]>(kPieceBytes);
  while (next_ != entries_.end()) LANEWISE_RETURN_IF_ERROR(HashNextPiece(piece.get()));

  v1::ModelConfig options = config;
  options.clear_name();
  options.clear_file();
  options.clear_backend();
  google::protobuf::Message& op = OptionsOf(options);
  if (options.has_chain()) {
    for (const Reference& reference : ReferencesIn(op)) reference.Set("");
  }
  for (const auto& [id, entry] : entries_) {
    const std::string& key = id.first;
    const auto* field = op.GetDescriptor()->FindFieldByName(key.substr(key.find('.') + 1));
    if (field != nullptr) op.GetReflection()->ClearField(&op, field);
  }
  // With no maps and no unknown fields, this is the set fields in order of their numbers.
  hash_.Add(options.SerializeAsString());
  return hash_.Hex();
}

}  // namespace lanewise
