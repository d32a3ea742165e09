#include "reel/capture/arguments.h"

#include <algorithm>

#include "reel/runtime/allocate.h"

namespace reel::detail::capture {

Arguments::Arguments(const std::vector<Tensor>& given) : tensors(given) {
  for (const Tensor& tensor : tensors) {
    span_of.push_back(-1);
    if (!tensor.defined()) continue;
    Storage* storage = tensor.impl().storage.get();
    const int64_t begin = tensor.numel() > 0 ? tensor.storage_offset() * tensor.element_size() : 0;
    const int64_t end = begin + extent(layout_of(tensor)) * tensor.element_size();
    Span* span = std::find_if(spans.begin(), spans.end(), [&](const Span& other) { return other.storage == storage; });
    span_of.back() = static_cast<int>(span - spans.begin());
    if (span == spans.end()) {
      spans.push_back({storage, begin / 16 * 16, end});
    } else {
      *span = {storage, std::min(span->begin, begin / 16 * 16), std::max(span->end, end)};
    }
  }
}

Layout Arguments::layout_in_span(size_t index) const {
  Layout layout = layout_of(tensors[index]);
  layout.offset =
      layout.shape.numel() > 0 ? layout.offset - spans[span_of[index]].begin / element_size(layout.dtype) : 0;
  return layout;
}

void Arguments::describe(Key& key) const {
  for (size_t i = 0; i < tensors.size(); ++i) {
    key << span_of[i];
    if (span_of[i] < 0) continue;
    const Layout layout = layout_in_span(i);
    key << layout.shape << layout.strides << layout.offset << layout.dtype << tensors[i].device().index();
  }
}

}  // namespace reel::detail::capture
