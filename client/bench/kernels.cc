// Each kernel beside its roofline, with one thread and with all.
#include <algorithm>
#include <cstdio>
#include <deque>

#include "client/bench/cases.h"
#include "client/bench/command.h"
#include "kernels/base/status_macros.h"
#include "kernels/roofline/roofline.h"

namespace lanewise {

absl::Status BenchKernels(const BenchFlags& flags, Isa isa, bool json, Report& report) {
  std::deque<ThreadPool> pools;
  pools.emplace_back(1);
  if (flags.threads > 1) pools.emplace_back(flags.threads);
  if (!json) {
    absl::PrintF(
        "The roofline is the longer of reading a call's bytes and doing its multiplies, "
        "each at this machine's peak.\n\n%-42s %7s %10s %8s %8s %9s  %s\n",
        "kernel", "threads", "us", "GB/s", "GMAC/s", "roofline", "bound by");
  }
  Report& rows = report["kernels"] = Report::array();
  for (const KernelCase& each : KernelCases()) {
    if (each.name.find(flags.only) == std::string::npos) continue;
    LANEWISE_ASSIGN_OR_RETURN(const Workload workload, each.prepare(isa, pools.back()));
    LANEWISE_ASSIGN_OR_RETURN(const AlignedBuffer buffer, BufferToRead(workload.bytes));
    for (ThreadPool& pool : pools) {
      const Timed run = [&](int64_t number) { return workload.run(number, pool); };
      const Timed read = [&](int64_t) {
        for (int i = 0; i < workload.reads; ++i) ReadAtPeak(buffer, isa, pool);
        return absl::OkStatus();
      };
      const Timed multiply = [&](int64_t) {
        MultiplyAtPeak(workload.multiply_adds, workload.in_bytes, isa, pool);
        return absl::OkStatus();
      };
      LANEWISE_ASSIGN_OR_RETURN(const auto us, MediansOf({run, read, multiply}, flags.seconds));
      const double limit = std::max(us[1], us[2]);
      const char* bound = us[1] > us[2] ? "memory" : "arithmetic";
      rows.push_back({{"case", each.name},
                      {"threads", pool.threads()},
                      {"us", us[0]},
                      {"limit_us", limit},
                      {"roofline_share", limit / us[0]},
                      {"bound_by", bound},
                      {"bytes", workload.bytes * workload.reads},
                      {"multiply_adds", workload.multiply_adds}});
      if (json) continue;
      absl::PrintF("%-42s %7d %10.1f %8.1f %8.1f %8.0f%%  %s\n", each.name, pool.threads(), us[0],
                   static_cast<double>(workload.bytes * workload.reads) / us[0] / 1e3,
                   static_cast<double>(workload.multiply_adds) / us[0] / 1e3, 100 * limit / us[0],
                   bound);
      std::fflush(stdout);
    }
  }
  return rows.empty() ? Invalid("--only: no kernel's name holds ", flags.only) : absl::OkStatus();
}

}  // namespace lanewise
