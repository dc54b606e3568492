// A load's report. Findings turns a tally into JSON (findings.cc), and from that JSON come the
// terminal's summary (summary.cc) and the HTML page (page.cc).
#pragma once

#include <string>
#include <vector>

#include "client/cli/report.h"
#include "client/load/command.h"
#include "client/load/tally.h"

namespace lanewise {

// Makes the JSON report, whose keys docs/load.md lists. Its "failures" are the thresholds that were
// missed, any wrong answers, and having no answer at all.
Report Findings(const Tally& tally, const LoadPlan& plan, const Thresholds& thresholds);

// Returns the failure for a missed --min-rate, which is the only one that more load can cure.
std::optional<std::string> RateFailure(const Report& report, const Thresholds& thresholds);

// Rows of cells, in plain text that still needs escaping.
using Table = std::vector<std::vector<std::string>>;

std::string Headline(const Report& report);
// A label and a sentence in each row.
Table Facts(const Report& report);
// These two start with a row of headings.
Table TimeTable(const Report& report);
Table SweepTable(const Report& report);

// One row of that table, with its headings if it is the first.
std::string SweepTrialText(const Report& trial, bool first);
std::string SummaryText(const Report& report);

// Returns the report as one HTML file, with no script and nothing to fetch.
std::string ReportPage(const Report& report);

}  // namespace lanewise
