// An output that is given a piece at a time, as soon as each is made.
#pragma once

#include <memory>
#include <vector>

#include "absl/status/statusor.h"
#include "kernels/base/tensor.h"
#include "kernels/graph/stream.h"

namespace lanewise::graph {

// Where the next part ends, of `length` rows of `width` values. The first is small, so that it
// comes soon. Later ones grow, since each reads all the weights, but take less time to make than
// those before them take to play.
int64_t EndOfPart(int64_t given, int64_t length, int64_t width);

// A tensor that a region reads, and what keeps its elements alive.
struct Import {
  std::shared_ptr<char> data;
  int64_t bytes;
  Port port;
  Size size;
  int id;
};

// A region whose inputs are all at hand. Each part computes only the rows that it needs, and none
// is computed twice, so the parts are the bits of the whole. Its graph must outlive it.
class Parts {
 public:
  // `region` is planned, with one output, which is the last axis of `shape`. It copies the imports.
  static absl::StatusOr<std::unique_ptr<Parts>> Of(Region region, int64_t batch,
                                                   std::vector<Import> imports, Shape shape,
                                                   Workspace& workspace);

  // Keeps a workspace for as long as the region's nodes may refer to its memory.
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
