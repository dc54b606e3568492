#include <algorithm>
#include <numeric>
#include <vector>

#include "absl/strings/ascii.h"
#include "kernels/base/quote.h"
#include "kernels/base/status_macros.h"
#include "server/models/layers/heads_model.h"

namespace lanewise {
namespace {

// Where each weight lies in its tensor, in elements.
struct Layout {
  HeadShape shape;
  int64_t head_stride = 0;
  int64_t column_stride = 0;
  bool by_rows = false;  // Rows are contiguous. If not, columns are.
};

absl::StatusOr<std::string> AxisOrder(const StoredTensor& tensor, const std::string& layout) {
  const size_t rank = tensor.shape.size();
  if (rank != 2 && rank != 3)
    return Invalid("got tensor ", tensor.Describe(), ", expected 2 or 3 axes");
  std::string order = absl::AsciiStrToUpper(layout);
  if (order.empty()) return rank == 2 ? "VD" : "HVD";
  if (rank == 2 ? order == "VD" || order == "DV"
                : order == "HVD" || order == "HDV" || order == "DHV") {
    return order;
  }
  return Invalid("got layout ", Quote(layout), ", expected ",
                 rank == 2 ? "VD or DV" : "HVD, HDV or DHV", " for tensor ", tensor.Describe());
}

absl::StatusOr<Layout> LayoutOf(absl::Span<const StoredTensor> tensors, const std::string& layout,
                                std::optional<int64_t> count) {
  const StoredTensor& first = tensors[0];
  for (const StoredTensor& other : tensors) {
    if (other.shape != first.shape || other.dtype != first.dtype) {
      return Invalid("got tensors ", first.Describe(), " and ", other.Describe(),
                     ", expected one shape and dtype for all heads");
    }
  }
  if (first.number != 0 && !count) {
    return Invalid("the numbers start at ", Quote(first.name),
                   ", expected 0; if no head is missing, say so by giving \"count\"");
  }
  LANEWISE_ASSIGN_OR_RETURN(const std::string order, AxisOrder(first, layout));
  if (order == "DV") LANEWISE_RETURN_IF_ERROR(first.CheckNotTransposed(layout));
  const auto size_of = [&](char axis) { return first.shape[order.find(axis)]; };
  const auto stride_of = [&](char axis) {
    int64_t stride = 1;
    for (size_t i = order.find(axis) + 1; i < order.size(); ++i) stride *= first.shape[i];
    return stride;
  };
  Layout result = {.shape = {std::ssize(tensors), size_of('V'), size_of('D')},
                   .column_stride = stride_of('D'),
                   .by_rows = order.back() == 'D'};
  HeadShape& shape = result.shape;
  if (order.size() == 3) {
    if (tensors.size() > 1) {
      return Invalid("got tensor ", first.Describe(), ", expected 2 axes in a numbered tensor");
    }
    shape.heads = size_of('H');
    result.head_stride = stride_of('H');
  } else if (tensors.size() == 1 && count) {
    if (*count < 1 || shape.vocab % *count != 0) {
      return Invalid("got count ", *count, ", expected a divisor of the ", shape.vocab,
                     " rows of tensor ", first.Describe());
    }
    shape.heads = *count;
    shape.vocab /= *count;
    result.head_stride = shape.vocab * stride_of('V');
  }
  if (count && *count != shape.heads) {
    return Invalid("got count ", *count, ", but found ", shape.heads, " heads");
  }
  return result;
}

// Reads `heads` heads from `tensor`, from `first_head` on. It takes a batch of lines from each in
// turn. Lines are rows or columns, whichever are contiguous.
absl::Status ReadHeads(const StoredTensor& tensor, const Layout& layout, int64_t first_head,
                       int64_t heads, HeadWeights& weights) {
  const int64_t lines = layout.by_rows ? layout.shape.vocab : layout.shape.width;
  const int64_t length = layout.by_rows ? layout.shape.width : layout.shape.vocab;
  // A batch of columns fills at least a cache line of each row.
  const int64_t batch = std::min(lines, std::max<int64_t>(16, (1 << 16) / length));
  const int64_t line_bytes = length * DTypeSize(weights.dtype());
  std::vector<char> buffer(batch * line_bytes);
  for (int64_t first = 0; first < lines; first += batch) {
    const int64_t count = std::min(batch, lines - first);
    for (int64_t head = first_head; head < first_head + heads; ++head) {
      const int64_t start = head * layout.head_stride;
      if (layout.by_rows) {
        LANEWISE_RETURN_IF_ERROR(
            tensor.ReadFloats(start + first * length, count * length, buffer.data()));
        weights.SetRows(head, first, count, buffer.data());
        continue;
      }
      for (int64_t i = 0; i < count; ++i) {
        LANEWISE_RETURN_IF_ERROR(tensor.ReadFloats(start + (first + i) * layout.column_stride,
                                                   length, &buffer[i * line_bytes]));
      }
      weights.SetColumns(head, first, count, buffer.data());
    }
  }
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<HeadWeights> AllocateHeadWeights(absl::Span<const StoredTensor> tensors,
                                                const std::string& layout,
                                                std::optional<int64_t> count) {
  LANEWISE_ASSIGN_OR_RETURN(const DType dtype, tensors[0].FloatType());
  LANEWISE_ASSIGN_OR_RETURN(const Layout found, LayoutOf(tensors, layout, count));
  return InContext("tensor " + tensors[0].Describe(), HeadWeights::Allocate(found.shape, dtype));
}

// The fingerprint hashes tensors from start to end and in the order of their keys, so this reads
// them in the same way.
absl::Status FillHeadWeights(absl::Span<const StoredTensor> tensors, const std::string& layout,
                             std::optional<int64_t> count, HeadWeights& weights) {
  LANEWISE_ASSIGN_OR_RETURN(const Layout found, LayoutOf(tensors, layout, count));
  const bool heads_alternate = tensors.size() == 1 && found.head_stride < found.column_stride;
  if (heads_alternate) return ReadHeads(tensors[0], found, 0, found.shape.heads, weights);
  const auto tensor_of = [&](int64_t head) -> const StoredTensor& {
    return tensors[tensors.size() > 1 ? head : 0];
  };
  std::vector<int64_t> heads(found.shape.heads);
  std::iota(heads.begin(), heads.end(), 0);
  std::stable_sort(heads.begin(), heads.end(),
                   [&](int64_t a, int64_t b) { return tensor_of(a).key < tensor_of(b).key; });
  for (const int64_t head : heads)
    LANEWISE_RETURN_IF_ERROR(ReadHeads(tensor_of(head), found, head, 1, weights));
  return absl::OkStatus();
}

absl::StatusOr<HeadWeights> ReadHeadWeights(absl::Span<const StoredTensor> tensors,
                                            const std::string& layout,
                                            std::optional<int64_t> count) {
  LANEWISE_ASSIGN_OR_RETURN(HeadWeights weights, AllocateHeadWeights(tensors, layout, count));
  LANEWISE_RETURN_IF_ERROR(FillHeadWeights(tensors, layout, count, weights));
  return weights;
}

absl::StatusOr<HeadWeights> ReadTables(absl::Span<const StoredTensor> tensors,
                                       const HeadShape& heads, std::optional<int64_t> first) {
  const StoredTensor& tensor = tensors[0];
  LANEWISE_RETURN_IF_ERROR(AxisOrder(tensor, "").status());
  const bool numbered = tensors.size() > 1;
  const bool fused = !numbered && tensor.shape.size() == 2;
  // If a fused tensor holds exactly one table for each head, a table may have a few more rows than
  // the vocabulary. They are for codes that a caller can force but no head picks.
  const bool exact = tensor.shape[0] % heads.heads == 0 && !first &&
                     (heads.heads == 1 || tensor.shape[0] < (heads.heads + 1) * heads.vocab);
  const int64_t rows = !fused ? 1 : exact ? tensor.shape[0] / heads.heads : heads.vocab;
  if (rows > 0 && tensor.shape[0] % rows != 0)
    return Invalid("got ", tensor.shape[0], " rows, expected whole tables of ", rows);
  const int64_t tables =
      numbered ? std::ssize(tensors) : tensor.shape[0] / std::max<int64_t>(rows, 1);
  if (first ? *first < 0 || *first > tables - heads.heads : tables != heads.heads) {
    return Invalid("got ", tables, " tables, expected one for each of ", heads.heads, " heads",
                   first                  ? absl::StrCat(" from first_table ", *first, " on")
                   : tables > heads.heads ? ", or first_table to say which is head 0's"
                                          : "");
  }
  if (numbered)
    return ReadHeadWeights(tensors.subspan(first.value_or(0), heads.heads), "", heads.heads);
  return ReadHeadWeights({tensor.Rows(first.value_or(0) * rows, heads.heads * rows)}, "",
                         heads.heads);
}

absl::Status ReadHeadBias(absl::Span<const StoredTensor> tensors, HeadWeights& weights) {
  const auto [heads, vocab, width] = weights.shape();
  if (tensors.size() > 1 && std::ssize(tensors) != heads) {
    return Invalid("got ", tensors.size(), " tensors, expected one for each of ", heads, " heads");
  }
  const int64_t heads_each = heads / std::ssize(tensors);
  const Shape flat = {heads_each * vocab};
  const Shape by_head = {heads_each, vocab};
  for (int64_t i = 0; i < std::ssize(tensors); ++i) {
    if (tensors[i].shape != flat && tensors[i].shape != by_head) {
      return Invalid("got tensor ", tensors[i].Describe(), ", expected shape ", ShapeString(flat),
                     " or ", ShapeString(by_head));
    }
    LANEWISE_RETURN_IF_ERROR(tensors[i].ReadAsF32(weights.mutable_bias(i)));
  }
  return absl::OkStatus();
}

}  // namespace lanewise
