#include <algorithm>

#include "absl/strings/str_join.h"
#include "kernels/base/quote.h"
#include "kernels/base/status_macros.h"
#include "kernels/ops/chain/steps.h"
#include "server/models/chain/model.h"
#include "server/models/load/references.h"

namespace lanewise {
namespace {

constexpr size_t kMaxNesting = 4;
// A repeat copies its steps, so a small manifest could otherwise ask for a great deal.
constexpr size_t kMaxStepBytes = 8 << 10;

using Steps = google::protobuf::RepeatedPtrField<v1::ChainStep>;

class Expander {
 public:
  absl::Status AddAll(const Steps& steps, const std::string& prefix) {
    for (int i = 0; i < steps.size(); ++i) {
      const v1::ChainStep& step = steps[i];
      const std::string path = absl::StrCat(prefix, "steps[", i, "]");
      LANEWISE_RETURN_IF_ERROR(step.has_repeat() ? AddRepeat(step, path) : Add(step, path));
      if (!step.name().empty()) flat_.back().names.push_back(step.name());
    }
    return absl::OkStatus();
  }

  std::vector<FlatStep> Take() { return std::move(flat_); }

 private:
  std::string LabelOf(const v1::ChainStep& step, const std::string& path) const {
    return absl::StrCat(path, step.name().empty() ? "" : " " + Quote(step.name()),
                        rounds_.empty() ? "" : " in round ", absl::StrJoin(rounds_, "."));
  }

  absl::Status CheckRepeat(const v1::ChainStep& step) const {
    const v1::RepeatStep& repeat = step.repeat();
    if (rounds_.size() == kMaxNesting)
      return Invalid("repeat: nests deeper than ", kMaxNesting, " levels");
    if (repeat.count() < 1 || repeat.count() > ChainOptions::kMaxSteps) {
      return Invalid("repeat.count: got ", repeat.count(), ", expected 1 to ",
                     ChainOptions::kMaxSteps);
    }
    if (repeat.first() < 0)
      return Invalid("repeat.first: got ", repeat.first(), ", expected 0 or more");
    if (repeat.steps().empty()) return Invalid("repeat.steps: got none, expected at least one");
    return CheckBytes(step.name().size() + step.input().size());
  }

  static absl::Status CheckBytes(size_t bytes) {
    if (bytes <= kMaxStepBytes) return absl::OkStatus();
    return Invalid("has ", bytes, " bytes of names and options, expected at most ", kMaxStepBytes);
  }

  absl::Status AddRepeat(const v1::ChainStep& step, const std::string& path) {
    const std::string label = LabelOf(step, path);
    LANEWISE_RETURN_IF_ERROR(InContext(label, CheckRepeat(step)));
    const size_t first = flat_.size();
    for (int64_t round = 0; round < step.repeat().count(); ++round) {
      rounds_.push_back(step.repeat().first() + round);
      LANEWISE_RETURN_IF_ERROR(AddAll(step.repeat().steps(), path + ".repeat."));
      rounds_.pop_back();
    }
    if (step.input().empty()) return absl::OkStatus();
    if (!flat_[first].config.input().empty())
      return Invalid(label, ": input: is given, but the first step has an input of its own");
    flat_[first].config.set_input(step.input());
    return absl::OkStatus();
  }

  absl::Status FillInRounds(const Reference& reference) const {
    std::string name = reference.Get();
    const size_t stars = std::count(name.begin(), name.end(), '*');
    if (stars == 0) return absl::OkStatus();
    if (stars < rounds_.size()) {
      return Invalid(reference.path, ": got ", Quote(name), ", expected a \"*\" for each of the ",
                     rounds_.size(), " repeats around it, or none");
    }
    for (const int64_t round : rounds_) name.replace(name.find('*'), 1, absl::StrCat(round));
    reference.Set(name);
    return absl::OkStatus();
  }

  absl::Status Add(const v1::ChainStep& step, const std::string& path) {
    if (flat_.size() == ChainOptions::kMaxSteps) {
      return Invalid("steps: with the repeats written out, got more than the limit of ",
                     ChainOptions::kMaxSteps);
    }
    const std::string label = LabelOf(step, path);
    LANEWISE_RETURN_IF_ERROR(InContext(label, CheckBytes(step.ByteSizeLong())));
    flat_.push_back({step, {}, label});
    for (const Reference& reference : ReferencesIn(flat_.back().config))
      LANEWISE_RETURN_IF_ERROR(InContext(label, FillInRounds(reference)));
    return absl::OkStatus();
  }

  std::vector<int64_t> rounds_;  // Outermost first.
  std::vector<FlatStep> flat_;
};

}  // namespace

absl::StatusOr<std::vector<FlatStep>> ExpandRepeats(const v1::ChainConfig& config) {
  Expander expander;
  LANEWISE_RETURN_IF_ERROR(expander.AddAll(config.steps(), ""));
  return expander.Take();
}

}  // namespace lanewise
