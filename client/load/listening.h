// Decides whether a load has listeners, which it has if --streams meets a voice or a codec, and
// fills in what their flags leave to the model.
#pragma once

#include "absl/status/status.h"
#include "client/load/flags.h"
#include "client/load/script.h"
#include "lanewise/v1/service.pb.h"

namespace lanewise {

// Before the script is made. It adds the properties of any --voice-config to the model's own, and
// refuses the flags that mean nothing for this model.
absl::Status ChooseListeners(v1::ModelInfo& model, LoadFlags& flags);

// After it. The script knows how much audio a call makes.
absl::Status TimeListeners(const Script& script, LoadPlan& plan);

}  // namespace lanewise
