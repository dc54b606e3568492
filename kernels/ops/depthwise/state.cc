#include "kernels/ops/depthwise/state.h"

#include <cstddef>
#include <cstring>
#include <limits>

#include "kernels/base/status_macros.h"

namespace lanewise {
namespace {

constexpr uint32_t kMagic = 0x5344574C;  // "LWDS"
constexpr uint32_t kVersion = 1;

struct Header {
  uint32_t magic;
  uint32_t version;
  uint64_t checksum;
  uint64_t fingerprint;
  int64_t batch;
  int64_t channels;
  int64_t consumed;
};
static_assert(sizeof(Header) == 48);

uint64_t Checksum(const StreamShape& shape, absl::string_view state) {
  state.remove_prefix(offsetof(Header, fingerprint));
  return shape.kernels.hash(state.data(), std::ssize(state), 0);
}

absl::Status Impossible() { return Invalid("is damaged: its size or position is impossible"); }

}  // namespace

// Stored states depend on this, so it hashes only what the caller chose, never a packing detail.
uint64_t Fingerprint(const DepthwiseKernels& kernels, const Filter& filter) {
  const Axis& axis = filter.width;
  const int64_t options[] = {axis.taps,
                             axis.stride,
                             axis.dilation,
                             axis.pad_start,
                             axis.pad_end,
                             axis.output_padding,
                             axis.transposed ? 1 : 0,
                             filter.channels,
                             filter.channels_last ? 1 : 0,
                             static_cast<int>(filter.activation),
                             static_cast<int>(filter.dtype)};
  uint64_t hash = kernels.hash(options, sizeof(options), 0);
  const int64_t size = DTypeSize(filter.dtype);
  for (int64_t tap = 0; tap < filter.taps(); ++tap) {
    hash = kernels.hash(filter.weights.as<char>() + tap * filter.weights_stride * size,
                        filter.channels * size, hash);
  }
  return kernels.hash(filter.bias.data(), filter.channels * sizeof(float), hash);
}

int64_t StateBytesFor(int64_t floats) {
  const int64_t bytes = SaturatingProduct({floats, sizeof(float)});
  return std::min(bytes, std::numeric_limits<int64_t>::max() / 4) + sizeof(Header);
}

int64_t StreamShape::StateBytes() const {
  return StateBytesFor(SaturatingProduct({batch, history, channels}));
}

absl::Status CheckStateSize(absl::string_view state, int64_t floats) {
  return std::ssize(state) == StateBytesFor(floats) ? absl::OkStatus() : Impossible();
}

absl::StatusOr<StreamPosition> ReadState(absl::string_view state, const StreamShape& shape) {
  LANEWISE_ASSIGN_OR_RETURN(const StreamPosition position, OpenState(state, shape));
  if (std::ssize(state) != shape.StateBytes()) return Impossible();
  return position;
}

absl::StatusOr<StreamPosition> OpenState(absl::string_view state, const StreamShape& shape) {
  Header header = {};
  state.copy(reinterpret_cast<char*>(&header), sizeof(header));
  if (state.size() < sizeof(header) || header.magic != kMagic) {
    return Invalid("is damaged, or is not a state that a ", shape.op, " call returned");
  }
  if (header.version != kVersion)
    return Invalid("got version ", header.version, ", expected ", kVersion);
  if (header.checksum != Checksum(shape, state))
    return Invalid("is damaged: its checksum does not match");
  if (header.fingerprint != shape.fingerprint) {
    return Invalid("belongs to another model, or to other weights or options of this one");
  }
  if (header.batch != shape.batch || header.channels != shape.channels) {
    return Invalid("is for a batch of ", header.batch, " with ", header.channels,
                   " channels, but x has a batch of ", shape.batch, " with ", shape.channels);
  }
  if (header.consumed < 0 || header.consumed > Axis::kMaxLength) return Impossible();
  if (reinterpret_cast<uintptr_t>(state.data()) % alignof(float) != 0)
    return Invalid("is not aligned to four bytes");
  return StreamPosition{header.consumed,
                        reinterpret_cast<const float*>(state.data() + sizeof(header))};
}

float* HistoryOf(Tensor& state) {
  return reinterpret_cast<float*>(state.bytes.data() + sizeof(Header));
}

void SealState(const StreamShape& shape, int64_t consumed, Tensor& state) {
  Header header = {kMagic, kVersion, 0, shape.fingerprint, shape.batch, shape.channels, consumed};
  std::memcpy(state.bytes.data(), &header, sizeof(header));
  header.checksum = Checksum(shape, state.bytes);
  std::memcpy(state.bytes.data(), &header, sizeof(header));
}

}  // namespace lanewise
