#include "kernels/graph/held_rows.h"

#include <algorithm>

#include "kernels/base/status_macros.h"

namespace lanewise::graph {

void CopyRows(int64_t batch, const Rows& from, const Rows& to) {
  const Range common = from.range.Within(to.range.begin, to.range.end);
  const auto place = [&](const Rows& rows, int64_t item) {
    return rows.data + (item * rows.range.size() + common.begin - rows.range.begin) * rows.width;
  };
  for (int64_t item = 0; common.size() > 0 && item < batch; ++item)
    std::copy_n(place(from, item), common.size() * from.width, place(to, item));
}

void HeldRows::Reset(int64_t batch, int64_t position, int64_t width) {
  *this = {};
  batch_ = batch;
  rows_ = {{position, position}, width};
}

void HeldRows::Borrow(float* memory, int64_t filled) {
  borrowed_ = true;
  rows_.data = memory;
  rows_.range.end += filled;
}

int64_t HeldRows::BytesFor(int64_t rows) const {
  return Bounded({batch_, rows, rows_.width, sizeof(float)});
}

absl::StatusOr<Rows> HeldRows::Append(int64_t count, Workspace& workspace) {
  const Range range = {rows_.range.end, rows_.range.end + count};
  const int64_t held = rows_.range.size();
  if (batch_ > 1 && held > 0) {
    LANEWISE_ASSIGN_OR_RETURN(fresh_, workspace.Take(BytesFor(count)));
    return Rows{range, rows_.width, fresh_.floats()};
  }
  const int64_t room = memory_.data() + memory_.size() - reinterpret_cast<char*>(rows_.data);
  if (!borrowed_ && room < BytesFor(held + count)) {
    // The buffer at least doubles, so that many waiting rows are not copied again for every block.
    LANEWISE_ASSIGN_OR_RETURN(Workspace::Buffer larger,
                              workspace.Take(BytesFor(held + std::max(count, held))));
    std::copy_n(rows_.data, held * rows_.width, larger.floats());
    memory_ = std::move(larger);
    rows_.data = memory_.floats();
  }
  return Rows{range, rows_.width, rows_.data + held * rows_.width};
}

absl::Status HeldRows::Commit(const Rows& fresh, Workspace& workspace) {
  if (fresh_.data() != nullptr) {
    Rows joined = {{rows_.range.begin, fresh.range.end}, rows_.width};
    LANEWISE_ASSIGN_OR_RETURN(Workspace::Buffer larger,
                              workspace.Take(BytesFor(joined.range.size())));
    joined.data = larger.floats();
    CopyRows(batch_, rows_, joined);
    CopyRows(batch_, fresh, joined);
    memory_ = std::move(larger);
    fresh_ = {};
    rows_ = joined;
  }
  rows_.range.end = fresh.range.end;
  return absl::OkStatus();
}

absl::StatusOr<Rows> HeldRows::Read(Range wanted, Workspace& workspace,
                                    Workspace::Buffer& copy) const {
  Rows some = {wanted.Within(rows_.range.begin, rows_.range.end), rows_.width};
  if (batch_ == 1 || some.range.size() == rows_.range.size()) {
    some.data = rows_.data + (some.range.begin - rows_.range.begin) * rows_.width;
    return some;
  }
  LANEWISE_ASSIGN_OR_RETURN(copy, workspace.Take(BytesFor(some.range.size())));
  some.data = copy.floats();
  CopyRows(batch_, rows_, some);
  return some;
}

absl::Status HeldRows::DropBefore(int64_t first, bool shrink, Workspace& workspace) {
  if (borrowed_ || (first <= rows_.range.begin && rows_.range.size() > 0)) return absl::OkStatus();
  Rows kept = {Range{first, rows_.range.end}.Within(rows_.range.begin, rows_.range.end),
               rows_.width};
  const int64_t bytes = BytesFor(kept.range.size());
  if (batch_ == 1 && bytes > 0 && (!shrink || 3 * bytes > memory_.size())) {
    kept.data = rows_.data + (kept.range.begin - rows_.range.begin) * rows_.width;
  } else {
    LANEWISE_ASSIGN_OR_RETURN(Workspace::Buffer smaller, workspace.Take(bytes));
    kept.data = smaller.floats();
    CopyRows(batch_, rows_, kept);
    memory_ = std::move(smaller);
  }
  rows_ = kept;
  return absl::OkStatus();
}

}  // namespace lanewise::graph
