// The twin of `reel-bench overhead`: overhead cpu|cuda
#include <torch/torch.h>

#include <algorithm>
#include <array>
#include <chrono>
#include <cstdio>

int main(int argc, char** argv) {
  constexpr int links = 100;
  const torch::Device device(argc > 1 ? argv[1] : "cpu");
  const torch::Tensor x = torch::randn({16}, device);
  torch::Tensor w = torch::randn({16}, device).requires_grad_();
  const auto microseconds = [&](int count) {
    if (device.is_cuda()) torch::cuda::synchronize();
    const auto start = std::chrono::steady_clock::now();
    for (int i = 0; i < count; ++i) {
      torch::Tensor y = x;
      for (int link = 0; link < links; ++link) y = torch::tanh(y * w);
      w.mutable_grad().reset();
      y.sum().backward();
    }
    if (device.is_cuda()) torch::cuda::synchronize();
    return std::chrono::duration<double, std::micro>(std::chrono::steady_clock::now() - start).count() / count;
  };
  microseconds(3);
  const int count = std::max(3, static_cast<int>(150e3 / microseconds(3)));
  std::array<double, 7> times{};
  for (double& time : times) time = microseconds(count);
  std::sort(times.begin(), times.end());
  std::printf("{\"us_per_op\": %.3f}\n", times[3] / (2 * links));
}
