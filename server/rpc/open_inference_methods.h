// The RPCs of Open Inference that run models.
#pragma once

#include <vector>

#include "server/rpc/exchange.h"

namespace lanewise {

std::vector<RunMethod> OpenInferenceMethods();

}  // namespace lanewise
