// A demo of the client library: a speech model's code predictor, with seeded weights.
//   lanewise-demo write FOLDER          writes the weights and a manifest
//   lanewise-demo run FOLDER TARGET     calls the server, and checks its picks against a plain scan
#include <algorithm>
#include <chrono>
#include <filesystem>
#include <fstream>
#include <iostream>
#include <random>
#include <vector>

#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "client/client.h"
#include "kernels/base/status_macros.h"
#include "server/weights/npy.h"

namespace lanewise {
namespace {

constexpr int64_t kHeads = 15;
constexpr int64_t kVocab = 2048;
constexpr int64_t kWidth = 1024;
constexpr int kCalls = 200;
constexpr int kCheckedCalls = 20;

std::vector<float> Gaussian(int64_t count, float deviation, unsigned seed) {
  std::mt19937 generator(seed);
  std::normal_distribution<float> normal(0, deviation);
  std::vector<float> values(count);
  for (float& value : values) value = normal(generator);
  return values;
}

absl::Status Write(const std::filesystem::path& folder) {
  const std::vector<float> weights = Gaussian(kHeads * kVocab * kWidth, 0.02F, 0);
  std::ofstream(folder / "models.json")
      << R"({"models": [{"name": "codes", "file": "heads.npy", "heads": {}}]})"
      << "\n";
  return WriteNpy(folder / "heads.npy", TensorView::Of<float>(weights, {kHeads, kVocab, kWidth}));
}

// Shares no code with the kernels.
std::vector<int32_t> PlainScan(absl::Span<const float> weights, const std::vector<float>& x) {
  std::vector<int32_t> picks;
  for (int64_t head = 0; head < kHeads; ++head) {
    std::vector<double> scores(kVocab);
    for (int64_t row = 0; row < kVocab; ++row) {
      const float* w = &weights[(head * kVocab + row) * kWidth];
      for (int64_t k = 0; k < kWidth; ++k) scores[row] += double{w[k]} * x[head * kWidth + k];
    }
    picks.push_back(static_cast<int32_t>(std::ranges::max_element(scores) - scores.begin()));
  }
  return picks;
}

double Median(std::vector<double> values) {
  std::ranges::sort(values);
  return values[values.size() / 2];
}

absl::Status Run(const std::filesystem::path& folder, const std::string& target) {
  using Clock = std::chrono::steady_clock;
  const Client client(target);
  LANEWISE_ASSIGN_OR_RETURN(const v1::ListModelsResponse server, client.ListModels());
  std::vector<std::vector<float>> queries(kCalls);
  for (int i = 0; i < kCalls; ++i) queries[i] = Gaussian(kHeads * kWidth, 1, i + 1);

  std::vector<Tensor> picks;
  std::vector<double> call_ms;
  std::vector<double> compute_ms;
  for (const std::vector<float>& x : queries) {
    const Clock::time_point start = Clock::now();
    LANEWISE_ASSIGN_OR_RETURN(
        HeadArgmaxResult result,
        client.HeadArgmax("codes", {.x = TensorView::Of<float>(x, {1, kHeads, kWidth})}));
    call_ms.push_back(std::chrono::duration<double, std::milli>(Clock::now() - start).count());
    compute_ms.push_back(static_cast<double>(result.timing.compute_us) / 1e3);
    picks.push_back(std::move(result.index));
  }

  LANEWISE_ASSIGN_OR_RETURN(const Tensor weights, ReadNpy(folder / "heads.npy"));
  for (int i = 0; i < kCheckedCalls; ++i) {
    if (picks[i].values<int32_t>() !=
        absl::MakeConstSpan(PlainScan(weights.values<float>(), queries[i]))) {
      return absl::InternalError(absl::StrCat("call ", i, " disagrees with the plain scan"));
    }
  }
  absl::PrintF("Model:           %d heads of %d x %d, f32, one query\n", kHeads, kVocab, kWidth);
  absl::PrintF("Instruction set: %s (threads: %d)\n", server.isa(), server.threads());
  absl::PrintF("First picks:     %s\n", absl::StrJoin(picks[0].values<int32_t>(), " "));
  absl::PrintF("Check:           all %d picks of the first %d calls match a plain scan\n",
               kCheckedCalls * kHeads, kCheckedCalls);
  absl::PrintF("Time:            %.2f ms a remote call, %.2f ms of it computing (medians of %d)\n",
               Median(call_ms), Median(compute_ms), kCalls);
  return absl::OkStatus();
}

}  // namespace
}  // namespace lanewise

int main(int argc, char** argv) {
  const std::vector<std::string> words(argv + 1, argv + argc);
  absl::Status status = lanewise::Invalid("usage: write FOLDER | run FOLDER TARGET");
  if (words.size() == 2 && words[0] == "write") status = lanewise::Write(words[1]);
  if (words.size() == 3 && words[0] == "run") status = lanewise::Run(words[1], words[2]);
  if (!status.ok()) std::cerr << "lanewise-demo: " << status.message() << "\n";
  return status.ok() ? 0 : 1;
}
