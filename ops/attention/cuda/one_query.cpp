#include "reel/ops/attention/cuda/one_query.h"

#include <algorithm>

#include "reel/backend/cuda/function.h"
#include "reel/compiler/select/kernel.h"
#include "reel/ops/attention/cuda/one_query.cuh"
#include "reel/runtime/allocate.h"

namespace reel::detail {
namespace {

/// Without clusters a second kernel joins the parts, so only more keys than this are split.
constexpr int64_t keys_per_block = 1024;

/// Its operands are the query, the key, the value, the lengths and the output.
struct OneQueryAttention final : PrimitiveOf<OneQueryAttention> {
  explicit OneQueryAttention(double factor) : scale(factor) {}
  [[nodiscard]] const char* name() const override { return "attention of one query"; }
  void describe(Key& key) const override { key << scale; }

  double scale;
};

PlanPtr build(const Node& node) {
  const Uses operands = node.operands;
  const auto strided = [&](size_t i) {
    return OneQuery::Strided{nullptr, operands[i].strides()[0], operands[i].strides()[1], operands[i].strides()[2]};
  };
  const Shape& shape = operands[0].shape();
  const int64_t blocks = shape[0] * shape[1];
  const int64_t keys = operands[1].shape()[2];
  constexpr int64_t largest_cluster = 8;
  const bool has_clusters = cuda::properties().architecture >= 90;
  const int64_t keys_at_once = int64_t{OneQuery::threads} * OneQuery::batch * 8 / shape[3];
  const int64_t splits =
      std::min(has_clusters ? std::min(ceil_div(keys, keys_at_once), largest_cluster) : ceil_div(keys, keys_per_block),
               ceil_div(int64_t{2} * cuda::properties().multiprocessors, blocks));
  const bool is_joined_later = splits > 1 && !has_clusters;
  const OneQuery blank{
      .query = strided(0),
      .key = strided(1),
      .value = strided(2),
      .lengths = nullptr,
      .length_stride = operands[3].defined() && operands[3].shape()[0] > 1 ? operands[3].strides()[0] : 0,
      .out = nullptr,
      .parts = nullptr,
      .heads = static_cast<int32_t>(shape[1]),
      .heads_per_key = static_cast<int32_t>(shape[1] / operands[1].shape()[1]),
      .keys = static_cast<int32_t>(keys),
      .splits = static_cast<int32_t>(splits),
      .scale = static_cast<float>(node.core_as<OneQueryAttention>().scale)};
  const auto compile = [&](std::string_view name, std::string_view more = "") {
    return cuda::Function<OneQuery>(
        {"reel/ops/attention/cuda/one_query.cuh",
         fmt::format("{}<{}, {}{}>", name, cuda::type_name(operands[0].dtype()), shape[3], more)});
  };
  const auto attend = splits > 1 && has_clusters ? compile("attend_one_query_in_clusters", fmt::format(", {}", splits))
                                                 : compile("attend_one_query");
  const auto join = is_joined_later ? compile("join_one_query") : cuda::Function<OneQuery>();
  const auto size = static_cast<int>(shape[3]);
  return make_plan(
      "nvrtc", is_joined_later ? blocks * splits * (size + 2) * element_size(float32) : 0, [=](const Run& run) {
        OneQuery problem = blank;
        problem.query.data = run.data[0];
        problem.key.data = run.data[1];
        problem.value.data = run.data[2];
        problem.lengths = run.at<const int64_t>(3);
        problem.out = run.data[4];
        problem.parts = static_cast<float*>(run.workspace);
        attend.launch({.blocks = blocks, .threads = OneQuery::threads, .blocks_y = problem.splits, .overlaps = true},
                      cuda::stream_of(run), problem);
        if (is_joined_later) join.launch({.blocks = blocks, .threads = size}, cuda::stream_of(run), problem);
      });
}

const Register<OneQueryAttention> kernel({.name = "one query", .platform = Platform::cuda, .build = build});

}  // namespace

Tensor attend_one_query(const Tensor& query, const Tensor& key, const Tensor& value, const Tensor& lengths,
                        double scale) {
  // Each head reads its keys itself. Once the GPU is full, cuDNN gains by sharing those of a group.
  constexpr int64_t most_sharing_heads = 512;
  const int64_t size = query.size(3);
  if (size != value.size(3) || !std::has_single_bit(static_cast<uint64_t>(size)) || key.size(1) != value.size(1) ||
      (lengths.defined() && lengths.numel() != lengths.size(0)) ||
      (key.size(1) < query.size(1) && query.size(0) * query.size(1) > most_sharing_heads))
    return {};
  Tensor out = allocate(query.shape(), query.dtype(), query.device());
  launch(OneQueryAttention(scale), {reads(query), reads(key), reads(value), reads(lengths), writes(out)});
  return out;
}

}  // namespace reel::detail
