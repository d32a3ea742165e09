// Shares the heads of a BlockedAttention among the threads.
#include "reel/compiler/select/kernel.h"

#include <algorithm>

#include "reel/backend/cpu/parallel.h"
#include "reel/backend/cpu/scratch.h"
#include "reel/ops/attention/cpu/heads.h"
#include "reel/ops/attention/cpu/primitive.h"
#include "reel/tensor/layout.h"

namespace reel::detail {
namespace {

using enum BlockedAttention::Slot;
using cpu::Head;
using cpu::HeadRows;
using cpu::queries_per_block;

/// One head's keys and values without the other heads' between them, which would leave most cache sets unused.
class DenseKeys {
 public:
  /// For so many blocks of queries.
  DenseKeys(const Head& head, int64_t blocks)
      : key_(head.key),
        value_(head.value),
        rows_(pays(head, blocks) ? head.filled_keys * (head.size + head.value_size) : 0, false) {
    if (!pays(head, blocks)) return;
    gather(key_, rows_.data(), head.filled_keys, head.size);
    gather(value_, rows_.data() + head.filled_keys * head.size, head.filled_keys, head.value_size);
  }

  /// Any head that shares these keys, reading them from here.
  [[nodiscard]] Head serve(Head head) const {
    head.key = key_;
    head.value = value_;
    return head;
  }

 private:
  static bool pays(const Head& head, int64_t blocks) {
    const bool sees_all = head.first_seen <= 0 && head.filled_queries + head.last_seen >= head.filled_keys;
    return blocks >= 4 && sees_all && head.key.stride > head.size * int64_t{sizeof(float)};
  }

  static void gather(HeadRows<const std::byte>& rows, float* target, int64_t count, int64_t size) {
    const HeadRows<std::byte> dense{reinterpret_cast<std::byte*>(target), size * int64_t{sizeof(float)}};
    cpu::copy_rows(rows, dense, count, dense.stride);
    rows = {dense.data, dense.stride};
  }

  HeadRows<const std::byte> key_;
  HeadRows<const std::byte> value_;
  cpu::Scratch<float> rows_;
};

class Heads {
 public:
  explicit Heads(const Node& node) : attention_(node.core_as<BlockedAttention>()), operands_(node.operands) {}

  void operator()(const Run& run) const {
    if (attention_.is_backward) return backward(run);
    queries_ <= BlockedAttention::few_queries ? decode(run) : forward(run);
  }

 private:
  template <class T>
  [[nodiscard]] HeadRows<T> rows(const Run& run, size_t slot, int64_t item, int64_t head) const {
    if (!operands_[slot].defined()) return {};
    const Strides& strides = operands_[slot].strides();
    const int64_t unit = element_size(operands_[slot].dtype()) / static_cast<int64_t>(sizeof(T));
    return {run.at<T>(slot) + (item * strides[0] + head * strides[1]) * unit, strides[2] * unit};
  }

  [[nodiscard]] Head head_at(const Run& run, int64_t item, int64_t head) const {
    const auto length = [&](size_t slot, int64_t whole) {
      const int64_t* given = rows<const int64_t>(run, slot, item, 0).data;
      return given != nullptr ? *given : whole;
    };
    const int64_t filled_queries = length(query_lengths, queries_);
    const int64_t filled_keys = length(key_lengths, keys_);
    const int64_t shift = attention_.align_last ? filled_keys - filled_queries : 0;
    return {.queries = queries_,
            .filled_queries = filled_queries,
            .filled_keys = filled_keys,
            .size = operands_[query].shape()[3],
            .value_size = operands_[value].shape()[3],
            .first_seen = shift - attention_.keys_before,
            .last_seen = shift + attention_.keys_after,
            .scale = static_cast<float>(attention_.scale),
            .query = rows<const float>(run, query, item, head),
            .key_dtype = operands_[key].dtype(),
            .key = rows<const std::byte>(run, key, item, head / group_),
            .value = rows<const std::byte>(run, value, item, head / group_),
            .bias = rows<const float>(run, bias, item, head),
            .out = rows<float>(run, out, item, head),
            .statistics = rows<float>(run, statistics, item, head)};
  }

  void forward(const Run& run) const {
    const int64_t blocks = ceil_div(queries_, queries_per_block);
    cpu::parallel_for(batch_ * heads_ * blocks, queries_per_block * query_cost_, [&](int64_t begin, int64_t end) {
      const auto head_of = [&](int64_t i) { return head_at(run, i / blocks / heads_, i / blocks % heads_); };
      for (int64_t i = begin; i < end;) {
        const int64_t end_of_group = std::min(end, round_up(i + 1, group_ * blocks));
        const DenseKeys keys(head_of(i), end_of_group - i);
        for (; i < end_of_group; ++i) {
          // Blocks from both ends in turn, so that under a causal mask all threads have as much to do.
          const int64_t turn = i % blocks;
          const int64_t block = turn % 2 == 0 ? turn / 2 : blocks - 1 - turn / 2;
          REEL_FOR_THIS_CPU(cpu::attend_block)(keys.serve(head_of(i)), block * queries_per_block);
        }
      }
    });
  }

  /// The heads that share a key are the rows of one product, so the cache is read once.
  void decode(const Run& run) const {
    cpu::parallel_for(batch_ * key_heads_ * queries_, group_ * query_cost_, [&](int64_t begin, int64_t end) {
      for (int64_t i = begin; i < end; ++i) {
        const int64_t position = i % queries_;
        Head head = head_at(run, i / queries_ / key_heads_, i / queries_ % key_heads_ * group_);
        const auto across_heads = [&](auto& rows, size_t slot) {
          if (rows.data != nullptr) rows = {rows[position], operands_[slot].strides()[1]};
        };
        head.queries = group_;
        across_heads(head.query, query);
        across_heads(head.bias, bias);
        across_heads(head.out, out);
        across_heads(head.statistics, statistics);
        REEL_FOR_THIS_CPU(cpu::attend_as_one)(head, position);
      }
    });
  }

  /// One thread sums all that a key's gradient gets, so the result repeats.
  void backward(const Run& run) const {
    cpu::parallel_for(batch_ * key_heads_, 2 * group_ * queries_ * query_cost_, [&](int64_t begin, int64_t end) {
      for (int64_t i = begin; i < end; ++i) {
        const int64_t item = i / key_heads_;
        const int64_t key_head = i % key_heads_;
        const Head leader = head_at(run, item, key_head * group_);
        const DenseKeys keys(leader, group_ * ceil_div(queries_, queries_per_block));
        const cpu::Scratch<float> key_sums(keys_ * leader.size);
        const cpu::Scratch<float> value_sums(keys_ * leader.value_size);
        for (int64_t h = key_head * group_; h < (key_head + 1) * group_; ++h) {
          const Head head = keys.serve(head_at(run, item, h));
          const cpu::HeadGradients gradients{.out = rows<const float>(run, out_grad, item, h),
                                             .query = rows<float>(run, query_grad, item, h),
                                             .key = {key_sums.data(), head.size},
                                             .value = {value_sums.data(), head.value_size}};
          for (int64_t first = 0; first < queries_; first += queries_per_block)
            REEL_FOR_THIS_CPU(cpu::attend_block_backward)(head, gradients, first);
        }
        const auto deliver = [&](const float* sums, size_t slot, int64_t size) {
          cpu::copy_rows<float>({sums, size}, rows<float>(run, slot, item, key_head), keys_, size);
        };
        deliver(key_sums.data(), key_grad, leader.size);
        deliver(value_sums.data(), value_grad, leader.value_size);
      }
    });
  }

  BlockedAttention attention_;
  std::vector<Use> operands_;
  int64_t batch_ = operands_[query].shape()[0];
  int64_t heads_ = operands_[query].shape()[1];
  int64_t queries_ = operands_[query].shape()[2];
  int64_t key_heads_ = operands_[key].shape()[1];
  int64_t keys_ = operands_[key].shape()[2];
  int64_t group_ = heads_ / key_heads_;
  int64_t query_cost_ = keys_ * (operands_[query].shape()[3] / 4 + 2);
};

PlanPtr build(const Node& node) { return make_plan("cpu", 0, Heads(node)); }

const Register<BlockedAttention> kernel({.name = "blocks", .platform = Platform::cpu, .build = build});

}  // namespace
}  // namespace reel::detail
