// Times float8 and quantized weights beside bfloat16.
#include <reel/reel.h>

#include <CLI/CLI.hpp>
#include <algorithm>
#include <array>
#include <cstdio>

#include "../step.h"

namespace {

using namespace reel;
using namespace reel::bench;

struct Settings {
  bool is_small = false;
  bool profiles = false;
};

/// The median of five rounds of about 100 ms, as a frozen step.
double time_of(const Workload& work, const Settings& settings) {
  Step step(work, Mode::frozen);
  const Batch batch = work.draw_batch();
  const auto once = [&] { (void)step(batch); };
  (void)milliseconds(once, 6);
  const int count = std::max(3, static_cast<int>(100 / milliseconds(once, 2)));
  std::array<double, 5> times{};
  for (double& time : times) time = milliseconds(once, count);
  std::ranges::sort(times);
  if (settings.profiles) {
    const Profiler profiler;
    once();
    fmt::print("{}", profiler.table());
  }
  return times[2];
}

void report(const std::string& name, double usual, double narrow) {
  fmt::print("{:<28} {:>10.4f} {:>10.4f} {:>8.2f}\n", name, usual, narrow, usual / narrow);
  (void)std::fflush(stdout);
}

/// Both start from the same weights and batch, since gradients that need no clipping take less time.
void time_float8(const std::string& name, const std::function<Workload()>& make, const Settings& settings) {
  manual_seed(0);
  const double usual = time_of(make(), settings);
  manual_seed(0);
  Workload work = make();
  work.loss = [loss = work.loss](const Batch& batch) {
    const Autocast autocast(bfloat16, {.float8 = true, .float8_min_width = 0});
    return loss(batch);
  };
  report(name + " in float8", usual, time_of(work, settings));
}

void time_quantized(const Settings& settings) {
  const double usual = time_of(decode(settings.is_small), settings);
  for (const int64_t bits : {4, 8}) {
    const Workload work = decode(settings.is_small);
    nn::quantize(*work.model, {.bits = bits});
    report(fmt::format("decode with {} bits", bits), usual, time_of(work, settings));
  }
}

/// Two of a transformer's feed-forward blocks, without their residual paths.
Workload feed_forward(int64_t width, int64_t rows) {
  const auto model = std::make_shared<nn::Sequential>();
  for (int block = 0; block < 2; ++block) {
    model->append(nn::RMSNorm(width));
    model->append(nn::Linear(width, 4 * width, {.bias = false}));
    model->append(nn::GELU());
    model->append(nn::Linear(4 * width, width, {.bias = false}));
  }
  return {.model = model,
          .draw_batch = [=] { return Batch{randn({rows, width})}; },
          .loss = [model](const Batch& batch) { return model->forward(batch[0]).square().mean(); },
          .optimizer = Rule::adamw,
          .autocast = true};
}

}  // namespace

int main(int argc, char** argv) try {
  Settings settings;
  std::vector<std::string> parts{"llama", "decode", "widths"};
  CLI::App app{"Times float8 and quantized weights beside bfloat16."};
  app.add_option("PART", parts, "by default all")->check(CLI::IsMember(std::vector(parts)));
  app.add_flag("--small", settings.is_small, "tiny sizes; REEL_DEVICE picks the device");
  app.add_flag("--profile", settings.profiles, "also prints the profiler's table for each step");
  CLI11_PARSE(app, argc, argv);

  fmt::print("{:<28} {:>10} {:>10} {:>8}\n", fmt::format("ms for a step on {}", default_device()), "bfloat16", "narrow",
             "speed-up");
  for (const std::string& part : parts) {
    if (part == "llama") time_float8(part, [&] { return llama(settings.is_small); }, settings);
    if (part == "decode") time_quantized(settings);
    if (part != "widths") continue;
    for (const int64_t width : settings.is_small ? std::vector<int64_t>{32} : std::vector<int64_t>{256, 512, 1024})
      time_float8(
          fmt::format("width {}", width), [&] { return feed_forward(width, settings.is_small ? 64 : 8192); }, settings);
  }
  return 0;
} catch (const Error& error) {
  fmt::print(stderr, "{}\n", error.what());
  return 1;
}
