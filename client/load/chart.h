// Line charts in SVG, styled by the page.
#pragma once

#include <optional>
#include <string>
#include <vector>

namespace lanewise {

// A chart's text is not escaped, so it must come from the program and not from a server or a file.
struct Chart {
  struct Point {
    double x;
    std::optional<double> y;  // A point without a y leaves a gap in the line.
    std::string label;        // Shown on hovering.
  };
  struct Line {
    std::string name;
    std::string style;  // A CSS class that the page defines.
    std::vector<Point> points = {};
  };
  struct Tick {
    double at;
    std::string label;
  };

  // Both axes start at 0.
  std::string Svg() const;

  std::string x_title;
  std::string y_title;
  std::vector<Line> lines = {};
  std::vector<Tick> x_ticks = {};  // By default, round numbers. The last ends the axis.
};

}  // namespace lanewise
