#pragma once

#include <initializer_list>
#include <string_view>
#include <utility>

#include "reel/autograd/record.h"

// How the tape follows views and writes in place.
namespace reel::detail {

/// Whether an op on these inputs would be recorded. Undefined ones are passed over.
bool is_recorded(std::initializer_list<std::reference_wrapper<const Tensor>> inputs);

/// Other elements of `source`'s storage, as a view that knows its base. It has no history until it is recorded.
Tensor make_view(const Tensor& source, Layout layout);

/// The recorded view that takes the elements `layout` out of `source`. It works for any layout within the source.
Tensor strided_view(std::string_view name, const Tensor& source, Layout layout);

/// A tensor and a view of it, as layouts over a buffer that starts at the tensor's first element.
struct Placement {
  Placement(Layout outer, Layout inner) : whole(std::move(outer)), part(std::move(inner)) {
    part.offset -= std::exchange(whole.offset, 0);
  }

  Layout whole;
  Layout part;
};

/// The backward closure of any view.
struct ViewBackward {
  autograd::Grads operator()(const autograd::Backward& step) const;

  Placement placement;
};

/// The backward closure of a view that takes a part of its input.
struct PartBackward {
  autograd::Grads operator()(const autograd::Backward& step) const;

  /// Adds the view's gradient to `total`, the input's gradient so far, at the cost of the part and not of the whole.
  /// This keeps a loop over `x[t]` linear. If the input is the view `through`, `total` is the gradient of its base.
  /// False if it does not apply, and nothing was done.
  [[nodiscard]] bool add_to(Tensor& total, const Tensor& gradient, const ViewBackward* through) const;

  Layout place;  ///< the layout that the view would have if the input were contiguous, with offset 0
  Placement actual;
};

/// Call before writing to `target`: refuses a leaf that requires a gradient, and elements that share an address.
void check_writable(std::string_view op, const Tensor& target, bool sources_require_grad);

/// Call after writing to `target`: gives it, and its base if it is a view, a new history. List `target` among the
/// inputs if the old values matter; saving it saves the new values.
void record_in_place(const autograd::Op& op, const Tensor& target, autograd::BackwardFunction backward);

/// Gives `tensor` the storage and layout of `data`, so that every handle sees them. Its gradient is converted to match.
/// For Module::to; the tensor must be a leaf.
void replace_data(const Tensor& tensor, const Tensor& data);

}  // namespace reel::detail
