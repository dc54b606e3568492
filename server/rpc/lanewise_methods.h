// The RPCs of lanewise.v1.Lanewise that run models.
#pragma once

#include <vector>

#include "server/rpc/exchange.h"

namespace lanewise {

std::vector<RunMethod> LanewiseMethods();

}  // namespace lanewise
