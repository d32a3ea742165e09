// One table of pixel positions serves every image and channel: unfold gathers through it, and fold scatters.
#include "reel/ops/patches/patches.h"

#include "reel/compiler/expr/formula.h"
#include "reel/ops/composite.h"
#include "reel/ops/index/selection.h"
#include "reel/ops/window/window.h"

namespace reel {
namespace {

using namespace detail;

class Patches {
 public:
  Patches(const char* op, const Shape& image, const Sizes& kernel_size, const FoldOptions& options)
      : op_(op),
        image_(per_dimension(op, "the image's size", image, 2, 1, 1)),
        kernel_(per_dimension(op, "kernel_size", kernel_size, 2, 1, 1)),
        dilation_(per_dimension(op, "dilation", options.dilation, 2, 1, 1)),
        padding_(per_dimension(op, "padding", options.padding, 2, 0, 0)),
        stride_(per_dimension(op, "stride", options.stride, 2, 1, 1)) {
    for (const size_t d : {1, 2}) {
      const int64_t room = image_[d] + 2 * padding_[d] - dilation_[d] * (kernel_[d] - 1) - 1;
      if (room < 0) fail(op, "a window of kernel_size {} does not fit into the padded image {}", kernel_size, image);
      count_[d] = room / stride_[d] + 1;
    }
    check_shape(op, {kernel_[1], kernel_[2], count_[1], count_[2]});
  }

  [[nodiscard]] int64_t height() const { return image_[1]; }
  [[nodiscard]] int64_t width() const { return image_[2]; }
  [[nodiscard]] int64_t area() const { return kernel_[1] * kernel_[2]; }
  [[nodiscard]] int64_t count() const { return count_[1] * count_[2]; }

  /// Of a table [planes, pixels].
  [[nodiscard]] Selection selection(int64_t planes) const {
    Selection chosen = along(op_, {planes, area() * count()}, 1);
    chosen.skipped = -1;
    return chosen;
  }

  /// -1 stands for the padding.
  [[nodiscard]] Tensor positions(Device device) const {
    static const Formula along_axis(
        "unfold", [](Value tap, Value patch, Value dilation, Value stride, Value padding, Value size) {
          const Value place = tap * dilation + patch * stride - padding;
          return where(place >= 0 && place < size, place, -1);
        });
    static const Formula pixel("unfold",
                               [](Value y, Value x, Value row) { return where(y < 0 || x < 0, -1, y * row + x); });
    const auto axis = [&](int64_t d) {
      Shape shape(4, 1);
      shape[d - 1] = kernel_[d];
      shape[d + 1] = count_[d];
      return evaluate(
          along_axis,
          {Input::coordinate(d - 1), Input::coordinate(d + 1), dilation_[d], stride_[d], padding_[d], image_[d]},
          {.dtype = int64, .shape = shape, .device = device});
    };
    return evaluate(pixel, {axis(1), axis(2), width()}).reshape({1, -1});
  }

 private:
  const char* op_;
  Triple image_;
  Triple kernel_;
  Triple dilation_;
  Triple padding_;
  Triple stride_;
  Triple count_{};
};

}  // namespace

Tensor unfold(const Tensor& input, const Sizes& kernel_size, const FoldOptions& options) {
  constexpr const char* op = "unfold";
  check_rank(op, "input", input, 3, 4);
  const Patches patches(op, {input.size(-2), input.size(-1)}, kernel_size, options);
  Shape shape(input.shape().begin(), input.shape().end() - 2);
  const int64_t planes = shape.numel();
  shape.back() *= patches.area();
  shape.push_back(patches.count());
  const Tensor table = input.reshape({planes, patches.height() * patches.width()});
  return take(table, patches.positions(input.device()), patches.selection(planes)).view(shape);
}

Tensor fold(const Tensor& input, const Sizes& output_size, const Sizes& kernel_size, const FoldOptions& options) {
  constexpr const char* op = "fold";
  check_rank(op, "input", input, 2, 3);
  const Patches patches(op, output_size, kernel_size, options);
  if (input.size(-2) % patches.area() != 0 || input.size(-1) != patches.count()) {
    fail(op, "input {} must end in a multiple of {}, the kernel's area, and then {}, the number of patches",
         input.shape(), patches.area(), patches.count());
  }
  Shape shape(input.shape().begin(), input.shape().end() - 1);
  shape.back() /= patches.area();
  const Selection selection = patches.selection(shape.numel());
  const Shape table{shape.numel(), patches.height() * patches.width()};
  shape.push_back(patches.height());
  shape.push_back(patches.width());
  return spread(table, patches.positions(input.device()), selection, input.reshape(selection.shape)).view(shape);
}

}  // namespace reel
