// Computes a graph's first output a part at a time, so that a listener can hear the start of the
// audio before the rest exists. Graph::Start sets this up.
#pragma once

#include <memory>
#include <vector>

#include "absl/status/statusor.h"
#include "kernels/base/tensor.h"
#include "kernels/graph/stream.h"

namespace lanewise::graph {

// Where the next part ends, when `given` of `length` rows have been sent and a row has `width`
// values. The first part is small, so that it comes soon. Later parts grow, because each part reads
// all the weights, but slowly enough that a part is ready before those before it have been played.
int64_t EndOfPart(int64_t given, int64_t length, int64_t width);

// A tensor that a region reads as its input `id`. `data` keeps the elements alive.
struct Import {
  std::shared_ptr<char> data;
  int64_t bytes;
  Port port;
  Size size;
  int id;
};

// Runs a region whose inputs are all known. Each part computes only the rows that it needs, and no
// row is computed twice, so the parts join up to the same bits as the whole. The graph must outlive
// this object.
class Parts {
 public:
  // `region` must be planned, with one output, whose rows lie along the last axis of `shape`. The
  // imports are copied.
  static absl::StatusOr<std::unique_ptr<Parts>> Of(Region region, int64_t batch,
                                                   std::vector<Import> imports, Shape shape,
                                                   Workspace& workspace);

  // Takes over the workspace of Graph::Start, because the region's nodes may still refer to its
  // memory.
  void Outlive(std::unique_ptr<Workspace> workspace);

  absl::StatusOr<Tensor> Next(ThreadPool& pool, const Limits& limits);
  bool done() const { return given().length == whole_[output()].length; }
  int64_t bytes() const { return bytes_ + stream_.bytes(); }

 private:
  Parts(Isa isa, Region region, int64_t batch, Progress whole, Shape shape);

  int output() const { return region_.outputs()[0]; }
  Size given() const { return stream_.progress()[output()]; }

  Isa isa_;
  std::unique_ptr<Workspace> first_workspace_;
  Region region_;
  Progress whole_;
  Shape shape_;
  Stream stream_;
  std::vector<Import> imports_;
  int64_t bytes_ = 0;
};

}  // namespace lanewise::graph
