#include "common/loss_curve.h"

#include <reel/ops/arrange/arrange.h>
#include <reel/ops/creation/creation.h>

#include <algorithm>
#include <cerrno>
#include <cmath>
#include <cstdio>
#include <cstring>

namespace example {
namespace {

using Series = LossCurve::Series;

constexpr size_t losses_per_read = 100;
constexpr size_t most_points_drawn = 500;

void read_losses(Series& series) {
  if (series.unread.empty()) return;
  for (const double loss : reel::stack(series.unread).to_vector<double>()) series.losses.push_back(loss);
  series.unread.clear();
}

std::string csv_field(std::string_view text) {
  if (text.find_first_of(",\"\r\n") == std::string_view::npos) return std::string(text);
  std::string field = "\"";
  for (const char c : text) field.append(c == '"' ? 2 : 1, c);
  return field + '"';
}

std::string xml_text(std::string_view text) {
  std::string escaped;
  for (const char c : text) {
    const bool is_control = static_cast<unsigned char>(c) < ' ';
    escaped += c == '&' ? "&amp;" : c == '<' ? "&lt;" : c == '>' ? "&gt;" : std::string(1, is_control ? ' ' : c);
  }
  return escaped;
}

std::string to_csv(const std::vector<Series>& all) {
  std::string text = "series,step,loss\n";
  for (const Series& series : all) {
    const std::string name = csv_field(series.name);
    for (size_t i = 0; i < series.steps.size(); ++i) {
      text += fmt::format("{},{},{:.7g}\n", name, series.steps[i], series.losses[i]);
    }
  }
  return text;
}

struct Point {
  double step;
  double loss;
};

/// The means of runs of neighbours, without what is not finite.
std::vector<Point> points_to_draw(const Series& series) {
  const size_t run = series.steps.size() / most_points_drawn + 1;
  std::vector<Point> points;
  for (size_t first = 0; first < series.steps.size(); first += run) {
    const size_t count = std::min(run, series.steps.size() - first);
    Point mean{0, 0};
    for (size_t i = first; i < first + count; ++i) {
      mean.step += static_cast<double>(series.steps[i]) / static_cast<double>(count);
      mean.loss += series.losses[i] / static_cast<double>(count);
    }
    if (std::isfinite(mean.loss)) points.push_back(mean);
  }
  return points;
}

/// A range that includes 0, and ticks at round numbers.
struct Axis {
  double low = 0;
  double high = 0;

  void include(double value) {
    low = std::min(low, value);
    high = std::max(high, value);
  }
  [[nodiscard]] double span() const { return high > low ? high - low : 1; }
  [[nodiscard]] double share(double value) const { return (value - low) / span(); }
  [[nodiscard]] std::vector<double> ticks() const {
    double spacing = std::pow(10, std::floor(std::log10(span())) - 1);
    for (const double factor : {2.0, 2.5, 2.0, 2.0}) spacing *= span() / spacing > 8 ? factor : 1;
    std::vector<double> values;
    for (double n = std::ceil(low / spacing); n * spacing <= low + span(); ++n) values.push_back(n * spacing + 0.0);
    return values;
  }
};

std::string to_svg(const std::vector<Series>& all) {
  std::vector<std::vector<Point>> lines;
  Axis steps;
  Axis losses;
  for (const Series& series : all) {
    for (const Point& point : lines.emplace_back(points_to_draw(series))) {
      steps.include(point.step);
      losses.include(point.loss);
    }
  }
  const auto x = [&](double step) { return 70 + 620 * steps.share(step); };
  const auto y = [&](double loss) { return 370 - 350 * losses.share(loss); };

  std::string svg =
      R"(<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 720 420" font-family="sans-serif" font-size="13">
<rect width="720" height="420" fill="white"/>
<text x="380" y="410" text-anchor="middle">step</text>
<text transform="translate(18 195) rotate(-90) " text-anchor="middle">loss</text>
)";
  for (const double step : steps.ticks()) {
    svg += fmt::format(R"(<path d="M{0:.1f} 20V370" stroke="#ddd"/><text x="{0:.1f}" y="388" text-anchor="middle">)"
                       "{1:.10g}</text>\n",
                       x(step), step);
  }
  for (const double loss : losses.ticks()) {
    svg += fmt::format(R"(<path d="M70 {0:.1f}H690" stroke="#ddd"/><text x="62" y="{0:.1f}" dy="4" text-anchor="end">)"
                       "{1:g}</text>\n",
                       y(loss), loss);
  }
  constexpr const char* colours[] = {"#0072b2", "#d55e00", "#009e73", "#cc79a7"};
  for (size_t i = 0; i < all.size(); ++i) {
    std::string points;
    for (const Point& point : lines[i]) points += fmt::format("{:.1f},{:.1f} ", x(point.step), y(point.loss));
    if (lines[i].size() == 1) points += points;  // a line of no length shows as a dot
    svg += fmt::format(R"(<polyline points="{0}" fill="none" stroke="{1}" stroke-width="{2}" stroke-linecap="round"/>)"
                       R"(<text x="680" y="{3}" text-anchor="end" fill="{1}">{4}</text>)"
                       "\n",
                       points, colours[i % std::size(colours)], lines[i].size() == 1 ? 6 : 2, 40 + 18 * i,
                       xml_text(all[i].name));
  }
  return svg + "</svg>\n";
}

void write_file(const std::string& path, const std::string& text) {
  std::FILE* file = std::fopen(path.c_str(), "wb");
  const bool written = file != nullptr && std::fwrite(text.data(), 1, text.size(), file) == text.size();
  if (file == nullptr || std::fclose(file) != 0 || !written) {
    throw reel::Error(fmt::format("cannot write {}: {}", path, std::strerror(errno)));
  }
}

}  // namespace

Series& LossCurve::find(std::string_view name) {
  for (Series& series : series_) {
    if (series.name == name) return series;
  }
  return series_.emplace_back(Series{std::string(name)});
}

void LossCurve::add(std::string_view series, int64_t step, double loss) {
  Series& found = find(series);
  read_losses(found);
  found.steps.push_back(step);
  found.losses.push_back(loss);
}

void LossCurve::add(std::string_view series, int64_t step, const reel::Tensor& loss) {
  Series& found = find(series);
  found.unread.push_back(loss.detach().reshape({}));
  found.steps.push_back(step);
  if (found.unread.size() == losses_per_read) read_losses(found);
}

std::vector<Series> LossCurve::read() const {
  std::vector<Series> all = series_;
  for (Series& series : all) read_losses(series);
  return all;
}

void LossCurve::write(const std::string& folder) const {
  const std::vector<Series> all = read();
  write_file(folder + "/loss.csv", to_csv(all));
  write_file(folder + "/loss.svg", to_svg(all));
}

// Each series is one tensor with a row of steps and a row of losses.
reel::StateDict LossCurve::state_dict() const {
  reel::StateDict state;
  for (const Series& series : read()) {
    std::vector<double> values(series.steps.begin(), series.steps.end());
    values.insert(values.end(), series.losses.begin(), series.losses.end());
    state[series.name] = reel::tensor(values, {.device = "cpu"}).view({2, -1});
  }
  return state;
}

void LossCurve::load_state_dict(const reel::StateDict& state) {
  std::vector<Series> all;
  for (const auto& [name, rows] : state) {
    if (rows.dim() != 2 || rows.size(0) != 2) {
      throw reel::Error(fmt::format("the loss curve \"{}\" has shape {}, not [2, steps]", name, rows.shape()));
    }
    all.push_back({name, rows.select(0, 0).to_vector<int64_t>(), rows.select(0, 1).to_vector<double>()});
  }
  series_ = std::move(all);
}

}  // namespace example
