#include "client/load/chart.h"

#include <algorithm>
#include <cmath>

#include "absl/strings/str_format.h"

namespace lanewise {
namespace {

constexpr double kWidth = 880;
constexpr double kHeight = 300;
constexpr double kLeft = 72;
constexpr double kRight = kWidth - 28;
constexpr double kTop = 36;
constexpr double kBottom = kHeight - 48;
constexpr size_t kMostMarkedPoints = 30;

// Multiples of 1, 2 or 5 times a power of ten, up to the first that covers `most`.
std::vector<Chart::Tick> RoundTicks(double most, int about) {
  if (most <= 0) most = 1;
  const double power = std::pow(10, std::floor(std::log10(most / about)));
  const double ratio = most / about / power;
  const double spacing = power * (ratio <= 1 ? 1 : ratio <= 2 ? 2 : ratio <= 5 ? 5 : 10);
  std::vector<Chart::Tick> ticks;
  for (int i = 0; ticks.empty() || ticks.back().at < most * (1 - 1e-9); ++i)
    ticks.push_back({i * spacing, absl::StrFormat("%.8g", i * spacing)});
  return ticks;
}

}  // namespace

std::string Chart::Svg() const {
  double most_x = 0;
  double most_y = 0;
  for (const Line& line : lines) {
    for (const Point& point : line.points) {
      most_x = std::max(most_x, point.x);
      most_y = std::max(most_y, point.y.value_or(0));
    }
  }
  const std::vector<Tick> across = x_ticks.empty() ? RoundTicks(most_x, 10) : x_ticks;
  const std::vector<Tick> up = RoundTicks(most_y, 6);
  const auto x_of = [&](double x) { return kLeft + (kRight - kLeft) * x / across.back().at; };
  const auto y_of = [&](double y) { return kBottom + (kTop - kBottom) * y / up.back().at; };

  std::string svg = absl::StrFormat(R"(<svg viewBox="0 0 %g %g" role="img" aria-label="%s by %s">)",
                                    kWidth, kHeight, y_title, x_title);
  const auto text = [&](double x, double y, const char* anchor, const std::string& words) {
    absl::StrAppendFormat(&svg, R"(<text x="%.1f" y="%.1f" text-anchor="%s">%s</text>)", x, y,
                          anchor, words);
  };
  for (const Tick& tick : up) {
    absl::StrAppendFormat(&svg, R"(<path class="grid" d="M%g %.1fH%g"/>)", kLeft, y_of(tick.at),
                          kRight);
    text(kLeft - 8, y_of(tick.at) + 4, "end", tick.label);
  }
  for (const Tick& tick : across) {
    absl::StrAppendFormat(&svg, R"(<path class="grid" d="M%.1f %gv5"/>)", x_of(tick.at), kBottom);
    text(x_of(tick.at), kBottom + 20, "middle", tick.label);
  }
  text((kLeft + kRight) / 2, kHeight - 6, "middle", x_title);
  text(kLeft, 16, "start", y_title);

  double legend = kRight - 96 * static_cast<double>(lines.size());
  for (const Line& line : lines) {
    std::string path = absl::StrFormat("M%g 12h20", legend);
    text(legend + 26, 16, "start", line.name);
    legend += 96;
    std::string dots;
    for (size_t i = 0; i < line.points.size(); ++i) {
      const Point& point = line.points[i];
      if (!point.y) continue;
      const bool joined = i > 0 && line.points[i - 1].y;
      const bool alone = !joined && (i + 1 == line.points.size() || !line.points[i + 1].y);
      const double x = x_of(point.x);
      const double y = y_of(*point.y);
      absl::StrAppendFormat(&path, "%c%.1f %.1f", joined ? 'L' : 'M', x, y);
      if (point.label.empty()) continue;
      absl::StrAppendFormat(
          &dots, R"(<circle%s cx="%.1f" cy="%.1f" r="3.5"><title>%s</title></circle>)",
          alone || line.points.size() <= kMostMarkedPoints ? "" : R"( class="faint")", x, y,
          point.label);
    }
    absl::StrAppendFormat(&svg, "\n<g class=\"%s\"><path d=\"%s\"/>%s</g>", line.style, path, dots);
  }
  return svg + "</svg>\n";
}

}  // namespace lanewise
