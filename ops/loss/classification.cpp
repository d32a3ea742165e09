// nll_loss and cross_entropy.
#include "reel/autograd/apply.h"
#include "reel/autograd/views.h"
#include "reel/ops/loss/loss.h"
#include "reel/ops/loss/product_loss.h"
#include "reel/ops/loss/reduction.h"
#include "reel/ops/operands.h"
#include "reel/runtime/guards.h"

namespace reel {

using namespace detail;

namespace {

/// `plain` is cross-entropy without weights or smoothing, which spares language models some work on each logit.
enum class Kind : uint8_t { log_probabilities, plain, general };

/// The inputs with which every formula over labelled rows starts. The target distribution gives `keep` to the label
/// and `spread` to every class.
struct Row {
  static constexpr size_t inputs = 8;

  explicit Row(const Values& in)
      : x(in[0]),
        label(in[1]),
        weight(in[2]),
        column(in[3]),
        classes(in[4]),
        ignore(in[5]),
        keep(in[6]),
        spread(in[7]) {}

  [[nodiscard]] Value ignored() const { return label == ignore; }
  [[nodiscard]] Value at_label(Value value) const { return where(column == label, value, 0); }

  Value x, label, weight, column, classes, ignore, keep, spread;
};

/// The row's loss; its share of the mean's divisor; and `peak` and `ratio`, with which the gradient of the
/// log-sum-exp is exp(x - peak) * ratio. One float for the log-sum-exp itself would lose that for large logits.
Values row_loss(Kind kind, const Row& row) {
  const Value counted = index_in_range(where(row.ignored(), 0, row.label), row.classes) && !row.ignored();
  const Value share = kind == Kind::plain ? Value(1.0) : sum_of(row.at_label(row.weight));
  const Value picked = sum_of(row.at_label(row.x));
  if (kind == Kind::log_probabilities) return {where(counted, -share * picked, 0), where(counted, share, 0)};

  const Value peak = detach(max_of(row.x));
  const Value total = sum_of(exp(row.x - peak));
  Value loss = log(total) - (picked - peak);
  Value mass = 1.0;
  if (kind == Kind::general) {
    const Value all_weights = sum_of(row.weight);
    const Value even_loss = all_weights * log(total) - sum_of(row.weight * (row.x - peak));
    // Without smoothing, a class that is masked with -inf must not give 0 * inf.
    loss = row.keep * share * loss + where(row.spread == 0, 0, row.spread * even_loss);
    mass = row.keep * share + row.spread * all_weights;
  }
  return {where(counted, loss, 0), where(counted, share, 0), peak, mass / total};
}

Value row_gradient(Kind kind, const Row& row, Value grad, Value divisor, Value peak, Value ratio) {
  const Value scale = where(row.ignored(), 0, grad / divisor);
  if (kind == Kind::log_probabilities) return row.at_label(-scale * row.weight);
  // `ratio` is NaN in a row of -inf, which padding often is.
  const Value predicted = where(scale == 0 && isnan(ratio), 0, exp(row.x - peak) * (ratio * scale));
  if (kind == Kind::plain) return predicted - row.at_label(scale);
  return predicted - scale * row.weight * (row.at_label(row.keep) + row.spread);
}

struct Formulas {
  Formulas(const char* name, const char* backward_name, Kind kind)
      : forward(name, Row::inputs, [kind](const Values& in) { return row_loss(kind, Row(in)); }),
        backward(
            backward_name, Row::inputs + 4,
            [kind](const Values& in) -> Values { return {row_gradient(kind, Row(in), in[8], in[9], in[10], in[11])}; }),
        recorded_backward(backward_name, Row::inputs + 2, [kind](const Values& in) -> Values {
          const Values found = kind == Kind::log_probabilities ? Values(4, 0) : row_loss(kind, Row(in));
          return {row_gradient(kind, Row(in), in[8], in[9], found[2], found[3])};
        }) {}

  Formula forward;
  Formula backward;
  /// Finds `peak` and `ratio` again, since second derivatives must see that they depend on the input.
  Formula recorded_backward;
};

/// Where the classes are, and the dtype of the result.
struct ClassLayout {
  int64_t dim;
  int64_t classes;
  Shape rows;    ///< the input's shape with size 1 along the classes
  Shape losses;  ///< the same without that dimension
  Shape weights;
  DType dtype;
};

ClassLayout check_classes(const char* op, const Tensor& input, const Tensor& target, const Tensor& weight) {
  check_floating(op, "input", input);
  check_defined(op, "target", target);
  check_same_device(op, {{"input", input}, {"target", target}, {"weight", weight}});
  if (input.dim() == 0) fail(op, "input must be [classes] or [batch, classes, ...], but has no dimensions");
  const int64_t dim = input.dim() == 1 ? 0 : 1;
  ClassLayout layout{.dim = dim,
                     .classes = input.size(dim),
                     .rows = collapsed(input.shape(), dim),
                     .losses = input.shape(),
                     .weights = Shape(static_cast<size_t>(input.dim() - dim), 1),
                     .dtype = autocast_dtype(Precision::full, input.dtype())};
  layout.losses.erase(layout.losses.begin() + dim);
  layout.weights[0] = layout.classes;
  if (weight.defined()) {
    check_floating(op, "weight", weight);
    if (weight.shape() != Shape{layout.classes}) {
      fail(op, "weight {} must hold one number for each of the {} classes of input {}", weight.shape(), layout.classes,
           input.shape());
    }
  }
  return layout;
}

void check_labels(const char* op, const ClassLayout& layout, const Tensor& input, const Tensor& target,
                  const Tensor& weight) {
  if (target.is_floating_point() || target.dtype() == bool_) {
    fail(op, "target {} must hold class indices, but is {}; convert it with to(int64)", target.shape(), target.dtype());
  }
  if (target.shape() != layout.losses && !(input.dim() == 1 && target.shape() == Shape{1})) {
    fail(op, "input {} has its classes along dimension {}, so target must be {}, but is {}", input.shape(), layout.dim,
         layout.losses, target.shape());
  }
  if (is_recorded({weight})) fail(op, "with class indices, weight has no derivative; pass weight.detach()");
}

/// One call with class indices, less its tensors.
struct LabelLoss {
  [[nodiscard]] Inputs row_inputs(Input x, const Tensor& labels, const Tensor& weights) const {
    return {x,
            Input::exact(labels),
            or_number(weights, 1),
            Input::coordinate(layout.dim),
            Input::exact(layout.classes),
            Input::exact(ignore_index),
            1 - smoothing,
            smoothing == 0 ? 0 : smoothing / static_cast<double>(layout.classes)};
  }

  [[nodiscard]] Tensor gradient(const autograd::Backward& pass) const {
    const Tensor x = pass.saved(0);
    const Tensor labels = pass.saved(1);
    const Tensor weights = pass.saved(2);
    const Tensor divisor = pass.saved(3);
    const Tensor peak = pass.saved(4);
    const Tensor ratio = pass.saved(5);
    const Tensor grad = reduction == LossReduction::none ? viewed(pass.grad(), layout.rows) : pass.grad();
    Inputs inputs = row_inputs(or_number(x, 0), labels, weights);
    inputs.push_back(grad);
    inputs.push_back(or_number(divisor, 1));
    const Evaluation how{.dtype = pass.input_dtype(0), .over = layout.dim, .shape = pass.input_shape(0)};
    if (is_grad_enabled()) return apply(formulas->recorded_backward, inputs, how);
    inputs.push_back(or_number(peak, 0));
    inputs.push_back(or_number(ratio, 0));
    return evaluate(formulas->backward, inputs, how);
  }

  [[nodiscard]] Tensor operator()(const Tensor& input, const Tensor& target, const Tensor& weight) const {
    static const Formula sum("loss_sum", [](Value loss) { return sum_of(loss); });
    static const Formula mean(
        "loss_mean", [](Value loss, Value share) -> Values { return {sum_of(loss) / sum_of(share), sum_of(share)}; });
    static const Formula count("loss_count",
                               [](Value label, Value ignore) { return sum_of(where(label == ignore, 0.0, 1.0)); });
    const char* name = formulas->forward.name();
    check_labels(name, layout, input, target, weight);
    const bool is_mean = reduction == LossReduction::mean;
    const bool keeps_rows = is_recorded({input}) && takes_logits;
    const auto scratch = [&](bool wanted, const Shape& shape) {
      return wanted ? allocate(shape, math_dtype(layout.dtype), input.device()) : Tensor();
    };
    const Tensor result =
        allocate(reduction == LossReduction::none ? layout.losses : Shape{}, layout.dtype, input.device());
    const Tensor divisor = scratch(is_mean, {});
    const Tensor peak = scratch(keeps_rows, layout.rows);
    const Tensor ratio = scratch(keeps_rows, layout.rows);
    const Tensor labels = viewed(target, layout.rows);
    const Tensor weights = weight.defined() ? viewed(weight.detach(), layout.weights) : weight;
    {
      const Tensor losses = reduction == LossReduction::none ? viewed(result, layout.rows) : scratch(true, layout.rows);
      const Tensor shares = scratch(is_mean, layout.rows);
      const Shape single(layout.rows.size(), 1);
      const Evaluation all{.dtype = layout.dtype, .over = dims_between(0, input.dim())};
      // With the divisor known beforehand, a captured step finds the gradient in the same kernel as the loss.
      const bool counts_first = is_mean && keeps_rows && !weight.defined() && is_recording();
      if (counts_first)
        evaluate_into({viewed(divisor, single)}, count, {Input::exact(labels), Input::exact(ignore_index)}, all);
      evaluate_into(takes_logits ? TensorList{losses, shares, peak, ratio} : TensorList{losses, shares},
                    formulas->forward, row_inputs(input, labels, weights), {.dtype = layout.dtype, .over = layout.dim});

      if (is_mean)
        evaluate_into({viewed(result, single), counts_first ? Tensor() : viewed(divisor, single)}, mean,
                      {losses, shares}, all);
      if (reduction == LossReduction::sum) evaluate_into({viewed(result, single)}, sum, {losses}, all);
    }
    return autograd::record({.name = name,
                             .inputs = {input},
                             .saved = {takes_logits ? input : Tensor(), labels, weights, divisor, peak, ratio}},
                            result,
                            [*this](const autograd::Backward& pass) -> autograd::Grads { return {gradient(pass)}; });
  }

  const Formulas* formulas;
  bool takes_logits;
  ClassLayout layout;
  LossReduction reduction;
  int64_t ignore_index;
  double smoothing;
};

Tensor cross_entropy_of_probabilities(const Tensor& input, const Tensor& target, const ClassLayout& layout,
                                      LossReduction reduction, const CrossEntropyOptions& options) {
  static const Formula formula(
      "cross_entropy",
      [](Value x, Value share, Value weight, Value keep, Value spread) {
        const Value shifted = x - detach(max_of(x));
        return sum_of(weight * (keep * share + spread) * (log(sum_of(exp(shifted))) - shifted));
      },
      [](Value x, Value share, Value weight, Value keep, Value spread, Value /*y*/, Value grad) {
        const Value peak = detach(max_of(x));
        const Value total = sum_of(exp(x - peak));
        const Value surprise = log(total) - (x - peak);
        const Value wanted = keep * share + spread;
        Values grads{exp(x - peak) * (sum_of(weight * wanted) / total) - weight * wanted, weight * keep * surprise,
                     wanted * surprise};
        for (Value& one : grads) one = where(grad == 0 && isinf(peak), 0, grad * one);
        return grads;
      });
  if (options.ignore_index >= 0) {
    fail("cross_entropy", "ignore_index = {} applies to class indices, but target {} holds probabilities",
         options.ignore_index, target.shape());
  }
  const DType dtype = promote_types(layout.dtype, target.dtype());
  const Tensor weights = viewed(options.weight, layout.weights);
  const double smoothing = options.label_smoothing;
  const Output per_row{Per::row, reduction == LossReduction::none ? dtype : math_dtype(dtype)};
  const Tensor losses = apply(
      formula, {input, target, or_number(weights, 1), 1 - smoothing, smoothing / static_cast<double>(layout.classes)},
      {.dtype = dtype, .over = layout.dim, .outputs = {per_row}});
  if (reduction == LossReduction::none) return losses.squeeze(layout.dim);
  return (reduction == LossReduction::mean ? losses.mean() : losses.sum()).to(dtype);
}

}  // namespace

Tensor nll_loss(const Tensor& input, const Tensor& target, const NllLossOptions& options) {
  static const Formulas formulas("nll_loss", "nll_loss_backward", Kind::log_probabilities);
  const LabelLoss loss{.formulas = &formulas,
                       .takes_logits = false,
                       .layout = check_classes("nll_loss", input, target, options.weight),
                       .reduction = loss_reduction("nll_loss", options.reduction),
                       .ignore_index = options.ignore_index,
                       .smoothing = 0};
  return loss(input, target, options.weight);
}

Tensor cross_entropy(const Tensor& input, const Tensor& target, const CrossEntropyOptions& options) {
  constexpr const char* op = "cross_entropy";
  static const Formulas plain(plain_loss_name, plain_gradient_name, Kind::plain);
  static const Formulas general(op, "cross_entropy_backward", Kind::general);
  const double smoothing = options.label_smoothing;
  if (!(smoothing >= 0 && smoothing <= 1)) fail(op, "label_smoothing must lie in [0, 1], but is {}", smoothing);
  const LabelLoss loss{.formulas = options.weight.defined() || smoothing > 0 ? &general : &plain,
                       .takes_logits = true,
                       .layout = check_classes(op, input, target, options.weight),
                       .reduction = loss_reduction(op, options.reduction),
                       .ignore_index = options.ignore_index,
                       .smoothing = smoothing};
  if (target.shape() != input.shape() || (input.shape() == Shape{1} && !target.is_floating_point())) {
    return loss(input, target, options.weight);
  }
  if (!target.is_floating_point()) {
    fail(op, "target {} has the shape of probabilities, but is {}; class indices would have the shape {}",
         target.shape(), target.dtype(), loss.layout.losses);
  }
  return cross_entropy_of_probabilities(input, target, loss.layout, loss.reduction, options);
}

}  // namespace reel
