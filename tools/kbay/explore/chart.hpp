// Pieces of an SVG chart.
#pragma once

#include <cmath>

#include "base/message.hpp"
#include "print.hpp"

namespace kbay::cli {

/// A logarithmic axis that spans whole powers of ten.
struct Axis {
  int first;
  int last;
  double start;  ///< pixels
  double end;

  Axis(const std::vector<double>& values, double from, double to)
      : first(static_cast<int>(std::floor(std::log10(std::ranges::min(values))))),
        last(static_cast<int>(std::floor(std::log10(std::ranges::max(values)))) + 1),
        start(from),
        end(to) {}
  [[nodiscard]] std::string at(double value, double shift = 0) const {
    return formatted("%.1f",
                     start + (end - start) * (std::log10(value) - first) / (last - first) + shift);
  }
};

inline std::string svg_text(const std::string& left, const std::string& top, const char* anchor,
                            const std::string& words) {
  return detail::cat("<text x='", left, "' y='", top, "' text-anchor='", anchor, "'>",
                     as_markup(words), "</text>\n");
}

/// Two logarithmic axes with their grid, and room on the right for a legend.
struct Chart {
  Axis x;
  Axis y;

  Chart(const std::vector<double>& across, const std::vector<double>& up)
      : x(across, 70, 620), y(up, 410, 50) {}

  /// The start of the document, which the caller closes.
  [[nodiscard]] std::string frame(const std::string& title, const std::string& x_label,
                                  const std::string& y_label, std::size_t legend_rows) const {
    using detail::cat;
    std::string svg =
        cat("<svg xmlns='http://www.w3.org/2000/svg' viewBox='0 0 860 ",
            std::max<std::size_t>(470, 80 + 22 * legend_rows),
            "' font-family='sans-serif' font-size='13'>\n",
            "<rect width='100%' height='100%' fill='white'/>\n",
            svg_text("70", "28", "start", title), svg_text("345", "455", "middle", x_label),
            "<g transform='rotate(-90)'>", svg_text("-230", "20", "middle", y_label), "</g>\n");
    for (int power = x.first; power <= x.last; ++power) {
      const double value = std::pow(10, power);
      svg += cat("<path d='M", x.at(value), " 50V410' stroke='#ddd'/>",
                 svg_text(x.at(value), "430", "middle", formatted("%g", value)));
    }
    for (int power = y.first; power <= y.last; ++power) {
      const double value = std::pow(10, power);
      svg += cat("<path d='M70 ", y.at(value), "H620' stroke='#ddd'/>",
                 svg_text("62", y.at(value, 4), "end", formatted("%g", value)));
    }
    return svg;
  }
};

}  // namespace kbay::cli
