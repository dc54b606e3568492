// The calls of a load, and their right answers. A script is a numbered list of calls, which each
// caller goes through again and again.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "client/cli/report.h"
#include "client/client.h"
#include "client/load/command.h"

namespace lanewise {

// Immutable, so thread-safe. Made-up inputs differ from call to call, so that a reply which reaches
// the wrong caller is a wrong answer.
class Script {
 public:
  // Builds the script. It sends the first call, so that a mistake shows before the load starts.
  // With --verify it sends every call, and records the answers.
  static absl::StatusOr<Script> Prepare(const Client& client, const v1::ModelInfo& model,
                                        const ScriptFlags& flags, const LoadPlan& plan);

  const std::string& model() const { return model_; }
  int64_t length() const { return length_; }
  // Whether the calls make one utterance, in which each but the first takes the state from the one
  // before.
  bool carries_state() const { return carries_state_; }

  RunCall CallAt(int64_t position, absl::string_view state = "") const;
  EncodedRequest Request(int64_t position, absl::string_view state) const;
  static std::string StateIn(const RunResult& result);

  // For a voice's listeners: about how many samples a call makes, on average.
  double usual_samples() const { return usual_samples_; }

  // For a codec's listeners, the calls are the chunks of one utterance.
  Sequence OpenSequence(const Client& client) const;
  TensorView CodesAt(int64_t position) const;

  bool checks() const { return !answers_.empty(); }
  // How the result differs from the right one, if it is checked and does.
  std::optional<std::string> Check(int64_t position, const RunResult& result) const;

  // The model, where each input came from, the parameters, and what answers are compared with.
  const Report& description() const { return description_; }

 private:
  // The digest of each output. An output that was not recorded has none.
  using Answer = std::vector<std::optional<uint64_t>>;

  Script() = default;  // NOLINT(bugprone-exception-escape): a null Report allocates nothing.

  absl::Status AddInputs(const v1::ModelInfo& model, const ScriptFlags& flags,
                         const LoadPlan& plan);
  absl::Status PlanCalls(const v1::ModelInfo& model, const ScriptFlags& flags,
                         const LoadPlan& plan);
  absl::StatusOr<RunResult> FirstCall(const Client& client) const;
  absl::Status ReadAnswer(const RunResult& first, const std::vector<std::string>& files);
  absl::Status RecordAnswers(const Client& client);

  std::string model_;
  CallInput given_;
  std::vector<std::map<std::string, Tensor>> made_;
  std::vector<int32_t> heads_;  // With --one-head, the calls ask for these in turn.
  bool carries_state_ = false;
  int64_t utterance_chunks_ = 0;  // Above 0 if the calls are the chunks of a sequence.
  double usual_samples_ = 0;
  int64_t call_bytes_ = 1;  // Roughly the size of one call's inputs.
  int64_t length_ = 1;
  // Empty if the requests depend on a state, or are too large to keep.
  std::vector<EncodedRequest> encoded_;
  std::vector<Answer> answers_;
  Report description_;
};

}  // namespace lanewise
