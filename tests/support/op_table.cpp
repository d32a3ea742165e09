#include "support/op_table.h"

#include <algorithm>
#include <cmath>
#include <random>

#include "reel/autograd/backward.h"
#include "reel/autograd/gradcheck.h"
#include "reel/tensor/half.kernel.h"
#include "reel/tensor/memory.h"
#include "reel/tensor/settings.h"
#include "support/launch_checks.h"
#include "support/strided.h"

namespace reel::testing {
namespace {

/// The most that ‖got − want‖ / ‖want‖ may be against float64.
double tolerance_for(DType dtype) {
  return dtype == float64 ? 1e-9 : dtype == float32 ? 1e-4 : dtype == float16 ? 6e-3 : 4e-2;
}

/// On the CPU. Each value comes from its own slice of the range, which keeps them apart.
Tensor draw(const Sample& sample, std::mt19937& random) {
  std::vector<double> values(sample.shape.numel());
  const bool is_real = is_floating_point(sample.dtype);
  for (size_t i = 0; i < values.size(); ++i) {
    const double unit = static_cast<double>(random()) / 0x1p32;
    const double share =
        is_real ? (static_cast<double>(i) + 0.2 + 0.6 * unit) / static_cast<double>(values.size()) : unit;
    const double value = sample.low + share * (sample.high - sample.low);
    values[i] =
        is_real ? static_cast<float>(detail::BFloat16(detail::Float16(static_cast<float>(value)))) : std::floor(value);
  }
  std::shuffle(values.begin(), values.end(), random);
  return detail::from_host(values.data(), sample.shape, float64, "cpu");
}

Tensor copy_as(const Tensor& values, DType dtype, MemoryFormat format = contiguous_format) {
  Tensor copy = detail::allocate(values.shape(), dtype, default_device(), format);
  detail::copy_into(copy, values);
  return copy;
}

class RowCheck {
 public:
  explicit RowCheck(const OpRow& row) : row_(row) {
    std::mt19937 random(1);
    for (const Sample& sample : row.inputs) values_.push_back(draw(sample, random));
    const DefaultDevice on_cpu("cpu");
    expected_ = results(float64);
  }

  void run() const {
    for (const DType dtype : {float64, float32, bfloat16, float16}) compare(dtype, results(dtype), "");
    compare(float32, results(float32, true), " with gaps");
    check_launches();
    const bool has_variable = std::any_of(row_.inputs.begin(), row_.inputs.end(), is_variable);
    if (has_variable && !row_.options.large) check_derivatives();
  }

 private:
  static bool is_variable(const Sample& sample) { return sample.differentiable && is_floating_point(sample.dtype); }

  [[nodiscard]] TensorList inputs(DType dtype, bool has_gaps = false) const {
    TensorList tensors;
    for (size_t i = 0; i < values_.size(); ++i) {
      const Sample& sample = row_.inputs[i];
      const Tensor tensor = copy_as(values_[i], sample.dtype == float64 ? dtype : sample.dtype, sample.format);
      tensors.push_back((has_gaps ? with_gaps(tensor) : tensor).requires_grad_(is_variable(sample)));
    }
    return tensors;
  }

  /// The outputs, and then the inputs' gradients.
  [[nodiscard]] TensorList results(DType dtype, bool has_gaps = false) const {
    const TensorList given = inputs(dtype, has_gaps);
    manual_seed(0);
    TensorList all = row_.call(given);
    TensorList outputs;
    TensorList gradients;
    std::mt19937 random(2);
    for (Tensor& output : all) {
      if (!output.defined() || !output.requires_grad()) continue;
      outputs.push_back(std::exchange(output, output.detach()));
      const Tensor gradient =
          copy_as(draw(real(output.shape()), random), output.dtype(), detail::suggested_format(output.impl().layout));
      gradients.push_back(has_gaps ? with_gaps(gradient) : gradient);
    }
    if (!outputs.empty()) autograd::backward(outputs, {.grad_outputs = gradients});
    for (const Tensor& input : given) all.push_back(input.grad());
    return all;
  }

  void compare(DType dtype, const TensorList& got, std::string_view variant) const {
    REQUIRE_EQ(got.size(), expected_.size());
    const size_t outputs = got.size() - values_.size();
    for (size_t i = 0; i < got.size(); ++i) {
      INFO(fmt::format("{}{}: {} {}", dtype, variant, i < outputs ? "output" : "the gradient of input",
                       i < outputs ? i : i - outputs));
      CHECK_CLOSE(got[i], expected_[i], tolerance_for(dtype));
    }
  }

  void check_launches() const {
    const int64_t allocated = memory_stats().allocated;
    {
      const LaunchLog log;
      (void)results(float32);
      if (gpu::kernels() == "vendor" && !row_.options.route.empty())
        CHECK_MESSAGE(log.took(row_.options.route), "no launch took the route ", row_.options.route);
    }
    CHECK_MESSAGE(memory_stats().allocated == allocated, "the op leaks");

    for (const DType dtype : {float32, bfloat16}) {
      const OverrunCheck check;
      compare(dtype, results(dtype), " between guards");
      for (const std::string& fault : check.faults) FAIL_CHECK(fault);
    }
    if (!gpu::is_available()) {
      const CompileCheck check;
      (void)results(float32);
    }
  }

  void check_derivatives() const {
    // Fresh copies of what is not differentiated, which the op may update.
    const autograd::TensorFunction function = [&](In given) {
      TensorList tensors = given;
      for (Tensor& tensor : tensors) {
        if (!tensor.requires_grad())
          tensor = copy_as(tensor, tensor.dtype(), detail::suggested_format(tensor.impl().layout));
      }
      return row_.call(tensors);
    };
    const TensorList given = inputs(float64);
    const TensorList outputs = function(given);
    if (std::none_of(outputs.begin(), outputs.end(),
                     [](const Tensor& output) { return output.defined() && output.is_floating_point(); }))
      return;
    CHECK_NOTHROW(autograd::gradcheck(function, given));
    if (std::none_of(outputs.begin(), outputs.end(),
                     [](const Tensor& output) { return output.defined() && output.requires_grad(); }))
      return;
    if (row_.options.once_differentiable) {
      CHECK_REFUSES(autograd::gradgradcheck(function, given), "no second derivative");
    } else {
      CHECK_NOTHROW(autograd::gradgradcheck(function, given));
    }
  }

  const OpRow& row_;
  TensorList values_;
  TensorList expected_;
};

}  // namespace

void check_rows(const std::vector<OpRow>& rows) {
  for (const OpRow& row : rows) {
    if (!is_mine(&row - rows.data())) continue;
    for (const std::string kernels : {"auto", "vendor"}) {
      if (kernels == "vendor" && !default_device().is_cuda()) continue;
      INFO(row.name, " with ", kernels, " kernels");
      gpu::set_kernels(kernels);
      CHECK_NOTHROW(RowCheck(row).run());
    }
  }
}

}  // namespace reel::testing
