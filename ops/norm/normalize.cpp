#include "reel/ops/norm/normalize.h"

#include "reel/autograd/apply.h"
#include "reel/autograd/views.h"
#include "reel/compiler/expr/graph.h"
#include "reel/ops/operands.h"
#include "reel/ops/reduce/moments.h"

namespace reel::detail {
namespace {

Value origin_hint(Value origin) { return add_term({Op::origin_hint, {origin.node(), no_term, no_term}}); }

Moments mean_square(Value x, Value count) { return {{0.0, 0.0}, sum_of(square(x)) / count}; }

/// Whether the mean is computed from the input, and so has a residual.
bool finds_mean(Statistics statistics) {
  return statistics == Statistics::two_pass || statistics == Statistics::one_pass;
}

Value deviation(Statistics statistics, Value x, const Mean& mean) {
  return finds_mean(statistics) ? mean.deviation(x) : x - mean.rounded;
}

Formula forward_formula(const char* name, Statistics statistics, bool parameters_per_row) {
  return {name, [=](Value x, Value weight, Value bias, Value eps, Value count, Value old_mean, Value old_variance,
                    Value momentum, Value batches, Value a, Value b, Value c) {
            Moments found{{old_mean, 0.0}, old_variance};
            if (statistics == Statistics::two_pass) found = two_pass_moments(x, count);
            if (statistics == Statistics::one_pass)
              found = moments_about(origin_hint(median_of_three(a, b, c)), x, count);
            if (statistics == Statistics::mean_square) found = mean_square(x, count);
            const Mean& mean = found.mean;
            const Value scale = rsqrt(found.variance + eps);
            const Value slope = scale * weight;
            const Value share = momentum / (batches + 1);
            // A bias that is per row takes in the residual, which then costs the elements nothing.
            return Values{parameters_per_row && finds_mean(statistics)
                              ? (x - mean.rounded) * slope + (bias - mean.residual * slope)
                              : deviation(statistics, x, mean) * slope + bias,
                          mean.rounded,
                          scale,
                          mean.residual,
                          (1 - share) * old_mean + share * mean.rounded,
                          (1 - share) * old_variance + share * found.variance * (count / (count - 1))};
          }};
}

/// The sum of grad * (x - mean) over a row.
Value covariation(Statistics statistics, Value x, const Mean& mean, Value grad) {
  const Value sum = sum_of(grad * (x - mean.rounded));
  return finds_mean(statistics) ? sum - mean.residual * sum_of(grad) : sum;
}

/// The gradient of x, given that of (x - mean) * scale * factor, where `factor` is the same along a row. All that is
/// per row is multiplied out first, which leaves each element few values to load.
Value input_gradient(Statistics statistics, Value x, const Mean& mean, Value grad, Value scale, Value count,
                     Value factor = 1) {
  const Value slope = scale * factor;
  if (statistics == Statistics::running) return grad * slope;
  const Value projection = slope * scale * (scale * covariation(statistics, x, mean, grad) / count);
  // Named, since compilers differ in which operand they trace first, and the CPU's idioms expect this one.
  const Value along = (x - mean.rounded) * projection;
  const Value projected = grad * slope - along;
  if (statistics == Statistics::mean_square) return projected;
  return projected - (slope * sum_of(grad) / count - mean.residual * projection);
}

Formula backward_formula(const char* name, Statistics statistics, bool parameters_per_row) {
  return {name,
          [=](Value x, Value grad, Value weight, Value rounded, Value residual, Value scale, Value count) -> Values {
            const Mean mean{rounded, residual};
            if (!parameters_per_row) return {input_gradient(statistics, x, mean, grad * weight, scale, count)};
            // The weight comes out of the sums, which are then the parameters' gradients too.
            return {input_gradient(statistics, x, mean, grad, scale, count, weight),
                    covariation(statistics, x, mean, grad) * scale, sum_of(grad)};
          }};
}

Formula parameter_backward_formula(const char* name, Statistics statistics) {
  return {name, [statistics](Value x, Value grad, Value rounded, Value residual, Value scale) {
            return Values{sum_of(grad * (deviation(statistics, x, {rounded, residual}) * scale)), sum_of(grad)};
          }};
}

Formula recorded_backward_formula(const char* name, Statistics statistics) {
  return {name, [statistics](Value x, Value grad, Value weight, Value rounded, Value residual, Value scale, Value count,
                             Value eps) {
            Mean mean{rounded, residual};
            if (statistics != Statistics::running) {
              const Moments found = finds_mean(statistics) ? two_pass_moments(x, count) : mean_square(x, count);
              mean = found.mean;
              scale = rsqrt(found.variance + eps);
            }
            return Values{input_gradient(statistics, x, mean, grad * weight, scale, count),
                          grad * deviation(statistics, x, mean) * scale};
          }};
}

double row_length(const Normalization& norm) {
  int64_t length = 1;
  for (const int64_t dim : norm.over) length *= norm.shape[static_cast<size_t>(dim)];
  return static_cast<double>(length);
}

/// Computes those of the output, the mean, the scale and the mean's residual that are defined, and updates the running
/// statistics.
void run_forward(const Normalization& norm, const Tensor& input, const Tensor& weight, const Tensor& bias,
                 const RunningStatistics& running, TensorList results) {
  const Statistics statistics = norm.formulas->statistics;
  const Shape rows = collapsed(norm.shape, norm.over);
  const Tensor x = viewed(input, norm.shape);
  const Tensor mean = viewed(running.mean, rows);
  const Tensor variance = viewed(running.variance, rows);
  const auto sample = [&](int64_t quarters) {
    return statistics == Statistics::one_pass ? sample_of_rows(x, norm.over, quarters) : Tensor();
  };
  results[0] = viewed(results[0], norm.shape);
  results.push_back(statistics == Statistics::running ? Tensor() : mean);
  results.push_back(statistics == Statistics::running ? Tensor() : variance);
  evaluate_into(
      results, norm.formulas->forward,
      {x, or_number(viewed(weight, norm.parameters), 1), or_number(viewed(bias, norm.parameters), 0), norm.eps,
       row_length(norm), or_number(mean, 0), or_number(variance, 0), running.momentum, or_number(running.batches, 0),
       or_number(sample(1), 0), or_number(sample(2), 0), or_number(sample(3), 0)},
      {.dtype = norm.dtype, .over = norm.over});
}

autograd::Grads backward(const Normalization& norm, const autograd::Backward& pass) {
  const NormFormulas& formulas = *norm.formulas;
  const Tensor input = pass.saved(0);
  const Tensor x = viewed(input, norm.shape);
  const Tensor grad = viewed(pass.grad(), norm.shape);
  const Tensor weight = viewed(pass.saved(1), norm.parameters);
  const Tensor mean = pass.saved(2);
  const Tensor scale = pass.saved(3);
  const Tensor residual = pass.saved(4);
  Inputs inputs{x, grad, or_number(weight, 1), or_number(mean, 0), or_number(residual, 0), scale, row_length(norm)};
  Evaluation how{.dtype = norm.dtype, .over = norm.over};
  autograd::Grads grads(3, Tensor());

  if (is_grad_enabled()) {
    inputs.push_back(norm.eps);
    how.dtype = math_dtype(norm.dtype);
    const TensorList terms = apply_all(formulas.recorded_backward, inputs, how);
    grads[0] = terms[0].reshape(input.shape());
    if (pass.needs_grad(1)) grads[1] = sum_to(terms[1], norm.parameters).reshape(pass.input_shape(1));
    if (pass.needs_grad(2)) grads[2] = sum_to(grad, norm.parameters, how.dtype).reshape(pass.input_shape(2));
    return grads;
  }

  if (norm.kernels != nullptr && formulas.statistics != Statistics::running) {
    grads = norm.kernels->backward(norm, x, grad, weight, mean, scale);
    for (const size_t i : {1, 2}) grads[i] = pass.needs_grad(i) ? viewed(grads[i], pass.input_shape(i)) : Tensor();
    return grads;
  }

  if (pass.needs_grad(0)) grads[0] = allocate_like(input);
  for (const size_t i : {1, 2}) {
    if (pass.needs_grad(i)) grads[i] = allocate(pass.input_shape(i), pass.input_dtype(i), input.device());
  }
  const Tensor x_grad = viewed(grads[0], norm.shape);
  const Tensor weight_grad = viewed(grads[1], norm.parameters);
  const Tensor bias_grad = viewed(grads[2], norm.parameters);
  if (formulas.fuses_parameters) {
    // Rows that share a parameter, as in instance_norm, each give a part of its gradient.
    const Shape rows = collapsed(norm.shape, norm.over);
    const auto parts_of = [&](const Tensor& total) {
      return !total.defined() || rows == norm.parameters ? total
                                                         : allocate(rows, math_dtype(norm.dtype), input.device());
    };
    const TensorList results{x_grad, parts_of(weight_grad), parts_of(bias_grad)};
    evaluate_into(results, formulas.backward, inputs, how);
    for (const size_t i : {1, 2}) {
      if (results[i].defined() && rows != norm.parameters)
        grads[i] = viewed(sum_to(results[i], norm.parameters, pass.input_dtype(i)), pass.input_shape(i));
    }
    return grads;
  }
  if (x_grad.defined()) evaluate_into({x_grad}, formulas.backward, inputs, how);
  if (weight_grad.defined() || bias_grad.defined()) {
    how.over.clear();
    for (size_t dim = 0; dim < norm.parameters.size(); ++dim) {
      if (norm.parameters[dim] == 1) how.over.push_back(static_cast<int64_t>(dim));
    }
    evaluate_into({weight_grad, bias_grad}, formulas.parameter_backward,
                  {x, grad, or_number(mean, 0), or_number(residual, 0), scale}, how);
  }
  return grads;
}

/// An empty input has no statistics, so the running ones stay, and every gradient is zero.
Tensor record_empty(const char* name, const TensorList& inputs, const Tensor& output) {
  return autograd::record({.name = name, .inputs = inputs}, output, [](const autograd::Backward& pass) {
    autograd::Grads grads(3, Tensor());
    for (size_t i = 0; i < grads.size(); ++i) {
      if (pass.needs_grad(i)) grads[i] = pass.grad().new_zeros(pass.input_shape(i));
    }
    return grads;
  });
}

}  // namespace

Tensor sample_of_rows(const Tensor& x, const Dims& over, int64_t quarters) {
  Layout layout = layout_of(x);
  for (const int64_t dim : over) layout.offset += x.size(dim) * quarters / 4 * x.stride(dim);
  layout.shape = collapsed(layout.shape, over);
  return alias(x, std::move(layout));
}

NormFormulas::NormFormulas(const char* name, const char* backward_name, Statistics source, bool parameters_per_row)
    : statistics(source),
      fuses_parameters(parameters_per_row),
      forward(forward_formula(name, source, parameters_per_row)),
      backward(backward_formula(backward_name, source, parameters_per_row)),
      parameter_backward(parameter_backward_formula(backward_name, source)),
      recorded_backward(recorded_backward_formula(backward_name, source)) {}

Tensor normalize_rows(const Normalization& norm, const Tensor& input, const Tensor& weight, const Tensor& bias,
                      const RunningStatistics& running, TensorList* used) {
  const char* name = norm.formulas->forward.name();
  const Statistics statistics = norm.formulas->statistics;
  const Tensor output = allocate_like(input, norm.dtype);
  if (input.numel() == 0) return record_empty(name, {input, weight, bias}, output);

  // Running statistics are saved as copies too, so that a later update of them cannot spoil this backward pass.
  const bool recorded = is_recorded({input, weight, bias});
  const auto per_row = [&](bool wanted) {
    return wanted ? allocate(collapsed(norm.shape, norm.over), math_dtype(norm.dtype), input.device()) : Tensor();
  };
  const bool keeps_statistics = recorded || used != nullptr;
  const Tensor mean = per_row(keeps_statistics && statistics != Statistics::mean_square);
  const Tensor scale = per_row(keeps_statistics);
  if (used != nullptr) *used = {mean, scale};
  const Tensor residual = per_row(recorded && finds_mean(statistics) && norm.kernels == nullptr);
  {
    const NoGrad no_grad;
    // With given statistics the work is plain elementwise. A per-row output would force it into a loop over each row.
    const bool is_given = statistics == Statistics::running;
    if (is_given && keeps_statistics) run_forward(norm, input, {}, {}, running, {{}, mean, scale, {}});
    const TensorList results = is_given ? TensorList{output, {}, {}, {}} : TensorList{output, mean, scale, residual};
    if (norm.kernels == nullptr || norm.kernels->forward == nullptr) {
      run_forward(norm, input, weight, bias, running, results);
    } else {
      norm.kernels->forward(norm, input, weight, bias, running, results);
    }
  }
  if (!recorded) return output;
  return autograd::record(
      {.name = name, .inputs = {input, weight, bias}, .saved = {input, weight, mean, scale, residual}}, output,
      [norm](const autograd::Backward& pass) { return backward(norm, pass); });
}

}  // namespace reel::detail
