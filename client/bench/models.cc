// A manifest's models, over thread counts and batch sizes.
#include <algorithm>
#include <cmath>
#include <cstdio>
#include <deque>
#include <set>

#include "client/bench/command.h"
#include "client/cli/local_models.h"
#include "client/load/made_inputs.h"
#include "kernels/base/status_macros.h"

namespace lanewise {
namespace {

constexpr int64_t kBatches[] = {1, 4, 16, 64};  // The scheduler joins up to 64 rows.
constexpr int kInputs = 4;
// More threads must be this much faster, or their cores are better used by another replica.
constexpr double kWorthwhile = 1.1;

// Microseconds for a call, with each pool.
absl::StatusOr<std::vector<double>> TimeBatch(const Model& model, int64_t batch, Isa isa,
                                              std::deque<ThreadPool>& pools, double seconds) {
  std::mt19937_64 random(0);
  std::deque<Tensor> tensors;
  Call calls[kInputs];
  for (Call& call : calls) {
    for (const TensorSpec& spec : model.description().inputs) {
      if (spec.optional) continue;
      tensors.push_back(RandomTensor(spec.dtype, FillShape(spec.shape, batch), random));
      call.inputs.emplace_back(spec.name, tensors.back().view());
    }
  }
  std::vector<Timed> contenders;
  contenders.reserve(pools.size());
  for (ThreadPool& pool : pools) {
    contenders.emplace_back([&](int64_t number) {
      return RunAlone(model, calls[number % kInputs], {isa, pool}).status();
    });
  }
  return MediansOf(contenders, seconds * static_cast<double>(pools.size()));
}

}  // namespace

absl::Status BenchModels(const BenchFlags& flags, Isa isa, bool json, Report& report) {
  std::deque<ThreadPool> pools;
  for (int threads = 1; threads < flags.threads; threads *= 2) pools.emplace_back(threads);
  pools.emplace_back(flags.threads);
  const auto print = [&](const std::string& text) {
    if (!json) absl::PrintF("%s", text);
    std::fflush(stdout);
  };

  Report& rows = report["models"] = Report::array();
  // For each pool: the time for one row, summed over models and batches.
  std::vector<double> totals(pools.size());
  std::map<std::string, std::vector<double>> measured;  // By op and shape.
  const auto measure = [&](const std::string& name, const Model& model, int64_t /*load_bytes*/) {
    if (name.find(flags.only) == std::string::npos) return absl::OkStatus();
    const ModelDescription& description = model.description();
    const auto [alike, is_new] = measured.try_emplace(
        Report({description.op, description.properties, description.weight_bytes}).dump(),
        std::vector<double>(pools.size()));
    if (is_new) {
      print(absl::StrFormat("\n%s (%s): microseconds for a call\n%8s", Printable(name),
                            description.op, "threads"));
      for (const ThreadPool& pool : pools) print(absl::StrFormat(" %10d", pool.threads()));
      for (const int64_t batch : kBatches) {
        const auto us = TimeBatch(model, batch, isa, pools, flags.seconds);
        print(absl::StrFormat("\nbatch %2d", batch));
        if (!us.ok()) {
          // A made-up input may be too short for a kernel, or a batch too large.
          print(" not measured: " + Printable(us.status().message()));
          rows.push_back({{"model", name}, {"batch", batch}, {"error", us.status().ToString()}});
          continue;
        }
        for (size_t i = 0; i < pools.size(); ++i) {
          print(absl::StrFormat(" %10.1f", (*us)[i]));
          rows.push_back({{"model", name},
                          {"batch", batch},
                          {"threads", pools[i].threads()},
                          {"us", (*us)[i]}});
          alike->second[i] += (*us)[i] / static_cast<double>(batch);
        }
      }
      print("\n");
    }
    for (size_t i = 0; i < pools.size(); ++i) totals[i] += alike->second[i];
    return absl::OkStatus();
  };
  LANEWISE_RETURN_IF_ERROR(ForEachModel(flags.manifest, {isa, pools.back()}, measure));

  const double least = *std::min_element(totals.begin(), totals.end());
  if (least == 0) return Invalid(flags.manifest, ": no model could be measured");
  size_t chosen = 0;
  while (totals[chosen] > kWorthwhile * least) ++chosen;
  const int threads = pools[chosen].threads();
  report["recommended_threads"] = threads;
  print(
      absl::StrFormat("\nRecommended: --threads %d, the fewest within 10%% of the best, and %.1fx "
                      "as fast as one.\n",
                      threads, totals[0] / totals[chosen]));
  if (flags.threads >= 2 * threads)
    print(absl::StrFormat("These %d cores hold %d such replicas.\n", flags.threads,
                          flags.threads / threads));
  return absl::OkStatus();
}

}  // namespace lanewise
