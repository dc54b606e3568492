// The calls of a load, and their right answers. Callers go round its steps.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "client/cli/report.h"
#include "client/client.h"
#include "client/load/flags.h"

namespace lanewise {

// Immutable, so thread-safe. Made-up inputs differ from step to step, so that a reply which reaches
// the wrong caller is a wrong answer.
class Script {
 public:
  // Makes the first call, so a mistake shows before the load; and to verify, every call.
  static absl::StatusOr<Script> Prepare(const Client& client, const v1::ModelInfo& model,
                                        const ScriptFlags& flags, const LoadPlan& plan);

  const std::string& model() const { return model_; }
  int64_t steps() const { return steps_; }
  // If so, the steps are one utterance: each but the first takes the state from the one before.
  bool carries_state() const { return carries_state_; }

  RunCall CallAt(int64_t step, absl::string_view state = "") const;
  EncodedRequest Request(int64_t step, absl::string_view state) const;
  static std::string StateIn(const RunResult& result);

  // For a voice's listeners: about how many samples a step makes, on average.
  double usual_samples() const { return usual_samples_; }

  // For a codec's listeners, the steps are the chunks of one utterance.
  Sequence OpenSequence(const Client& client) const;
  TensorView CodesAt(int64_t step) const;

  bool checks() const { return !answers_.empty(); }
  // How the result differs from the right one, if it is checked and does.
  std::optional<std::string> Check(int64_t step, const RunResult& result) const;

  // The model, where each input came from, the parameters, and what answers are compared with.
  const Report& description() const { return description_; }

 private:
  // The digest of each output. An output that was not recorded has none.
  using Answer = std::vector<std::optional<uint64_t>>;

  Script() = default;  // NOLINT(bugprone-exception-escape): a null Report allocates nothing.

  absl::Status AddInputs(const v1::ModelInfo& model, const ScriptFlags& flags,
                         const LoadPlan& plan);
  absl::Status PlanSteps(const v1::ModelInfo& model, const ScriptFlags& flags,
                         const LoadPlan& plan);
  absl::StatusOr<RunResult> FirstCall(const Client& client) const;
  absl::Status ReadAnswer(const RunResult& first, const std::vector<std::string>& files);
  absl::Status RecordAnswers(const Client& client);

  std::string model_;
  CallInput given_;
  std::vector<std::map<std::string, Tensor>> made_;
  std::vector<int32_t> heads_;  // If any, the steps ask for one each, in turn.
  bool carries_state_ = false;
  int64_t utterance_chunks_ = 0;  // If any, the steps go through a sequence.
  double usual_samples_ = 0;
  int64_t call_bytes_ = 1;  // Roughly, in a step's inputs.
  int64_t steps_ = 1;
  std::vector<EncodedRequest> encoded_;  // Unless they depend on a state, or are too large.
  std::vector<Answer> answers_;
  Report description_;
};

}  // namespace lanewise
