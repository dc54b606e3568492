// A fingerprint names a model's weights and options in 16 hex digits. It is the same on every
// machine, and does not depend on the model's name, its tensors' names or its file's format. It
// guards against mistakes, not against an adversary.
#pragma once

#include <map>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "lanewise/v1/manifest.pb.h"
#include "server/weights/stored_tensor.h"

namespace lanewise {

// A hash of a list of byte strings. Cutting the same bytes in other places gives another hash.
class Hash {
 public:
  void Add(absl::string_view part);
  std::string Hex() const;

 private:
  uint64_t value_ = 0;
};

// Hashes a model's tensors while its loader reads them.
//
// The tensors are hashed in the alphabetical order of their keys, in pieces of 256 KiB, and each
// piece's hash is the seed of the next. When the loader skips ahead, the pieces in between are
// hashed first, and up to 16 MiB of them are held until it asks for them. So the file is read once
// if the loader keeps roughly to the order of the keys. Any other order gives the same fingerprint,
// but reads some pieces twice.
class Fingerprinter {
 public:
  Fingerprinter() = default;
  Fingerprinter(const Fingerprinter&) = delete;
  Fingerprinter& operator=(const Fingerprinter&) = delete;

  // Makes `tensors` part of the fingerprint. From now on they are read through this object, so they
  // must not outlive it.
  void Add(const std::string& key, std::vector<StoredTensor>& tensors);

  // Hashes whatever the loader has not read, and then the options in `config`.
  absl::StatusOr<std::string> Finish(const v1::ModelConfig& config);

 private:
  using TensorId = std::pair<std::string, size_t>;  // A key, and an index among its tensors.
  using PieceId = std::pair<TensorId, int64_t>;     // A tensor, and the offset of a piece's start.
  struct Entry {
    StoredTensor tensor;
    Hash before = {};  // The hash of all earlier tensors, once hashing has reached this one.
  };
  using Entries = std::map<TensorId, Entry>;
  struct HeldPiece {
    std::unique_ptr<char[]> bytes;
    int64_t size;
    int64_t unread;
  };

  bool HasHashed(Entries::iterator entry, int64_t offset) const;
  // Reads a range that lies within one piece.
  absl::Status ReadInPiece(Entries::iterator entry, int64_t offset, int64_t size, char* out);
  // These two read and hash the next piece. One leaves it in `out`, and the other holds it.
  absl::Status HashNextPiece(char* out);
  absl::Status HoldNextPiece();
  void Release(std::map<PieceId, HeldPiece>::iterator piece);

  Entries entries_;
  Hash hash_;
  // The first piece that has not been hashed.
  Entries::iterator next_ = entries_.end();
  int64_t next_offset_ = 0;
  std::map<PieceId, HeldPiece> held_;
  int64_t held_bytes_ = 0;
  int64_t charged_bytes_ = 0;  // The most that has been held at once.
};

}  // namespace lanewise
