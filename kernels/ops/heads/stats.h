// How much work the screen saved.
#pragma once

#include <cstdint>

namespace lanewise {

// Totals over a call, in which each pair of a query and a head is one search.
struct HeadStats {
  int64_t searches = 0;
  int64_t survivors = 0;   // Rows that the coarse codes could not rule out, the picks included.
  int64_t rescored = 0;    // Those of them that were then scored from the exact weights.
  int64_t full_scans = 0;  // Searches that scored every row instead.

  HeadStats& operator+=(const HeadStats& other) {
    searches += other.searches;
    survivors += other.survivors;
    rescored += other.rescored;
    full_scans += other.full_scans;
    return *this;
  }
};

}  // namespace lanewise
