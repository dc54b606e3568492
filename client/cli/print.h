// Results as people read them.
#pragma once

#include <ostream>

#include "kernels/base/tensor.h"
#include "lanewise/v1/service.pb.h"

namespace lanewise {

// A heading, then a line for each run of the last axis. A large tensor is cut short.
void PrintTensor(const NamedTensor& named, std::ostream& out);

void PrintModels(const v1::ListModelsResponse& listing, std::ostream& out);

}  // namespace lanewise
