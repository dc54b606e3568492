#include <algorithm>
#include <chrono>

#include "client/bench/command.h"
#include "kernels/base/status_macros.h"

namespace lanewise {

absl::StatusOr<std::vector<double>> MediansOf(const std::vector<Timed>& contenders,
                                              double seconds) {
  using Clock = std::chrono::steady_clock;
  using Microseconds = std::chrono::duration<double, std::micro>;
  constexpr int kRounds = 3;
  constexpr size_t kMostCalls = 100'000;
  const Microseconds turn(1e6 * seconds / kRounds / static_cast<double>(contenders.size()));
  std::vector<std::vector<double>> samples(contenders.size());
  int64_t number = 0;
  for (int round = 0; round < kRounds; ++round) {
    for (size_t i = 0; i < contenders.size(); ++i) {
      std::vector<double> times;
      const Clock::time_point start = Clock::now();
      for (auto now = start; times.empty() || (now - start < turn && times.size() < kMostCalls);) {
        LANEWISE_RETURN_IF_ERROR(contenders[i](number++));
        const Clock::time_point before = std::exchange(now, Clock::now());
        times.push_back(Microseconds(now - before).count());
      }
      // The first third of a turn's calls refill the caches, and are left out.
      samples[i].insert(samples[i].end(), times.begin() + std::ssize(times) / 3, times.end());
    }
  }
  std::vector<double> medians;
  for (std::vector<double>& times : samples) {
    std::sort(times.begin(), times.end());
    medians.push_back(times[times.size() / 2]);
  }
  return medians;
}

}  // namespace lanewise
