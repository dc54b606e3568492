// The kinds of load. Each sends a script's calls at one level, and measures them.
#pragma once

#include <memory>
#include <vector>

#include "client/client.h"
#include "client/load/driver.h"

namespace lanewise {

// Calls with one reply each: at a rate, from callers, or in the frames of speech streams.
std::shared_ptr<LoadDriver> CallGenerator(const std::vector<Client>& clients,
                                          std::shared_ptr<const Script> script,
                                          const LoadPlan& plan);

// Listeners who each hear one sentence after another, in parts.
std::shared_ptr<LoadDriver> VoiceListeners(const std::vector<Client>& clients,
                                           std::shared_ptr<const Script> script,
                                           const LoadPlan& plan);

// Listeners who each feed a codec in real time, through one sequence after another.
std::shared_ptr<LoadDriver> CodecListeners(const std::vector<Client>& clients,
                                           std::shared_ptr<const Script> script,
                                           const LoadPlan& plan);

}  // namespace lanewise
