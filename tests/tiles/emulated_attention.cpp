// The tile kernels for attention on the emulator, against attention in float64.
#include "emulator.h"
#include "random.h"
#include "reel/ops/attention/cuda/tile_backward.kernel.h"
#include "reel/ops/attention/cuda/tile_forward.kernel.h"
#if REEL_WITH_CUDA
#include "reel/ops/attention/cuda/primitive.h"
#endif

using namespace reel;
using namespace reel::testing;
using detail::BFloat16;
namespace tile = detail::tile;

namespace {

template <tile::Bias Kind, bool Drops>
struct Setup {
  using Element = BFloat16;
  static constexpr tile::Bias bias = Kind;
  static constexpr bool drops = Drops;

  template <bool Adds, bool IsTransposed, int Count>
  static void multiply(float (&sums)[Count], const uint32_t* a, uint64_t b) {
    Emulator::multiply(sums, 2 * Count, a, b, Adds, IsTransposed);
  }
};

/// Of a contiguous tensor, which must outlive it.
EmulatedMap map_of(const Tensor& heads, int box_rows = 64) {
  const auto find = [sizes = heads.shape(), first = address_of<BFloat16>(heads)](const auto& box, int line,
                                                                                 int element) {
    const int64_t row = box[0] + line;
    const bool exists = row < sizes[2] && element < sizes[3];
    return exists ? first + ((box[2] * sizes[1] + box[1]) * sizes[2] + row) * sizes[3] + element : nullptr;
  };
  return {box_rows,
          [find](const auto& box, int line, int element) {
            const BFloat16* found = find(box, line, element);
            return found != nullptr ? float{*found} : 0.0F;
          },
          [find](const auto& box, int line, int element, float value) {
            if (BFloat16* found = find(box, line, element)) *found = BFloat16(value);
          }};
}

/// bool [batch, 1, queries, keys]
Tensor visible_keys(const tile::Attention& problem, const Tensor& key_lengths) {
  const Tensor keys = key_lengths.defined() ? key_lengths.view({-1, 1, 1, 1}) : full({1, 1, 1, 1}, problem.keys);
  const Tensor own = arange(problem.queries).unsqueeze(1) + (keys - problem.queries) * problem.align_last;
  const Tensor key = arange(problem.keys);
  return key.ge(own - problem.keys_before).logical_and(key.le(own + problem.keys_after)).logical_and(key.lt(keys));
}

/// What dropout multiplies each weight by, [batch, heads, queries, keys].
Tensor dropout_factors(const tile::Attention& problem) {
  std::vector<double> factors;
  for (int head = 0; head < problem.batch * problem.heads; ++head) {
    for (uint64_t query = 0; query < static_cast<uint64_t>(problem.queries); ++query) {
      for (uint64_t key = 0; key < static_cast<uint64_t>(problem.keys); ++key) {
        const uint64_t counter = (query / 16 << 32) + key / 16 * 32 + query % 8 * 4 + key % 8 / 2;
        const auto matrix = static_cast<int64_t>(key % 16 / 8 * 2 + query % 16 / 8);
        const uint32_t word = detail::philox_of_counter<7>(0, counter, *problem.seed + head)[matrix];
        factors.push_back((word >> (key % 2 * 16) & 0xffff) >= problem.least_kept ? problem.kept_scale : 0);
      }
    }
  }
  return tensor(factors, {.dtype = float64}).view({problem.batch, problem.heads, problem.queries, problem.keys});
}

template <template <class, class> class Pass, class Setup>
void emulate(const tile::Attention& problem, tile::AttentionStages stages, std::vector<EmulatedMap> maps,
             const Results& results) {
  for (const Tensor& result : results) maps.push_back(map_of(result, 16));
  maps.resize(tile::Attention::operands);
  Emulator::launch(2, stages.shared_bytes(), [&] { Pass<Emulator, Setup>(problem).run(maps.data()); });
  REQUIRE(!Emulator::has_failed());
}

template <tile::Bias Kind = tile::Bias::none, bool Drops = false>
void check(tile::Attention problem, int64_t width, const Tensor& key_lengths = {}, const Tensor& bias = {}) {
  const Shape of_keys{problem.batch, problem.heads / problem.group, problem.keys, width};
  const Results inputs{randn({problem.batch, problem.heads, problem.queries, width}).to(bfloat16),
                       randn(of_keys).to(bfloat16), randn(of_keys).to(bfloat16)};
  const Tensor out_grad = randn_like(inputs[0]);
  Results exact;
  for (const Tensor& input : inputs) exact.push_back(input.to(float64).requires_grad_());
  const Shape scores{problem.batch, problem.heads, problem.queries, problem.keys};
  const Tensor mask = where(visible_keys(problem, key_lengths), bias.defined() ? bias : zeros({}), -INFINITY)
                          .expand(scores)
                          .to(float64)
                          .requires_grad_();
  const auto attend = [&] {
    const AttentionOptions options{.attn_mask = mask, .scale = problem.scale, .enable_gqa = true};
    const Tensor weights = scaled_dot_product_attention(
        exact[0], exact[1], eye(problem.keys, {.dtype = float64}).expand({1, 1, -1, -1}), options);
    return matmul(Drops ? weights * dropout_factors(problem) : weights,
                  exact[2].repeat_interleave(problem.group, {.dim = 1}));
  };
  const Results want = with_gradients(attend(), exact, out_grad.to(float64));

  Results got;
  for (const Tensor& result : want) got.push_back(full(result.shape(), NAN, {.dtype = bfloat16}));
  const Tensor statistics = full({problem.batch, problem.heads, problem.queries}, NAN);
  const Tensor terms = full({problem.batch, problem.heads, (problem.queries + 127) / 128 * 128, 2}, NAN);
  const Tensor query_lengths = key_lengths.defined() ? full_like(key_lengths, problem.queries) : Tensor();
  problem.query_lengths = address_of<int32_t>(query_lengths);
  problem.key_lengths = address_of<int32_t>(key_lengths);
  problem.statistics = address_of<float>(statistics);
  problem.terms = address_of<tile::QueryTerms>(terms);
  const Tensor bias_grad = full({scores[0], scores[1], scores[2], tile::Attention::bias_grad_stride(problem.keys)}, NAN,
                                {.dtype = bfloat16});
  problem.bias = address_of(bias);
  problem.bias_grad = Kind == tile::Bias::for_each_score ? address_of(bias_grad) : nullptr;
  const std::vector maps{map_of(inputs[0]), map_of(inputs[1]), map_of(inputs[2]), map_of(got[3]), map_of(out_grad)};

  Emulator::element_bytes = 2;
  emulate<tile::AttentionForward, Setup<Kind, Drops>>(problem, tile::forward_stages, maps, {got[3]});
  emulate<tile::QueryGradient, Setup<Kind, Drops>>(problem, tile::backward_stages, maps, {got[0]});
  emulate<tile::KeyValueGradients, Setup<Kind, Drops>>(problem, tile::backward_stages, maps, {got[1], got[2]});

  // The op clears the gradients of keys beyond their length.
  for (const size_t i : {1, 2}) {
    if (key_lengths.defined())
      got[i] = where(arange(problem.keys).unsqueeze(1).lt(key_lengths.view({-1, 1, 1, 1})), got[i], 0);
  }
  for (size_t i = 0; i < want.size(); ++i) {
    INFO("result ", i);
    CHECK_CLOSE(got[i], want[i], 1e-2);
  }
  if (problem.bias_grad == nullptr) return;
  CHECK_CLOSE(bias_grad.narrow(3, 0, problem.keys), with_gradients(attend(), {mask}, out_grad.to(float64))[0], 1e-2);
  CHECK(isnan(bias_grad.slice(3, problem.keys)).all().item<bool>());  // The last row's padding is not allocated.
}

}  // namespace

TEST_CASE("emulated attention: causal, in pairs of tiles, with shared keys") {
  check({.batch = 1,
         .heads = 2,
         .group = 2,
         .queries = 270,
         .keys = 270,
         .keys_after = 0,
         .pairs_tiles = 1,
         .scale = 0.125},
        64);
}

TEST_CASE("emulated attention: all keys, with a narrow head") {
  check({.batch = 1, .heads = 1, .queries = 70, .keys = 141, .scale = 0.3F}, 24);
}

TEST_CASE("emulated attention: a bias for each head, which hides all keys from one query") {
  const Tensor bias = where(rand({2, 49, 71}) < 0.2, -INFINITY, randn({2, 49, 71})).to(bfloat16);
  bias.select(1, 7).fill_(-INFINITY);
  check<tile::Bias::for_each_score>(
      {.batch = 2, .heads = 2, .group = 2, .queries = 49, .keys = 71, .scale = 0.2F, .bias_head_stride = 49 * 71}, 32,
      {}, bias);
}

TEST_CASE("emulated attention: causal with dropout, and a bias for each key that hides the first ones") {
  const Tensor hidden = arange(141).lt(tensor({0, 30}).view({2, 1, 1, 1}));
  const uint64_t seed = 0x123456789abcdef;
  check<tile::Bias::for_each_key, true>({.batch = 2,
                                         .heads = 2,
                                         .group = 2,
                                         .queries = 141,
                                         .keys = 141,
                                         .keys_after = 0,
                                         .scale = 0.2F,
                                         .bias_item_stride = 141,
                                         .seed = &seed,
                                         .least_kept = 1 << 14,
                                         .kept_scale = 1 / 0.75F},
                                        32, {}, where(hidden, -INFINITY, randn({2, 1, 1, 141})).to(bfloat16));
}

TEST_CASE("emulated attention: a window at the end of each item's keys") {
  check({.batch = 2,
         .heads = 1,
         .queries = 100,
         .keys = 300,
         .keys_before = 40,
         .keys_after = 3,
         .align_last = 1,
         .scale = 0.2F},
        32, tensor({300, 77}, {.dtype = int32}));
}

#if REEL_WITH_CUDA
TEST_CASE("attention with dropout and either bias compiles") {
  if (gpu::is_available() && gpu::properties().major != 9) return;
  using namespace detail::cuda;
  AttentionProblem problem{.is_bfloat16 = true, .dropout = 0.1F, .is_for_tiles = true};
  problem.tensors.fill({{2, 3, 64, 64}, {12288, 4096, 64, 1}});
  for (const int64_t rows : {64, 1}) {
    problem.tensors[AttentionProblem::bias].sizes[2] = rows;
    if (rows == 1) problem.tensors[AttentionProblem::bias_grad] = {};
    for (const AttentionPass pass : {AttentionPass::forward, AttentionPass::backward})
      CHECK_EQ(compile_for_gpu(detail::FusedAttention(problem, pass, Device::cuda()), {}), 1);
  }
}
#endif
