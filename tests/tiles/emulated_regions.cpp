// The tile kernel on the emulator, with the code that is generated for random stores, against float64.
#if REEL_WITH_CUDA
#include <dlfcn.h>

#include "compiler/programs.h"
#include "hosted_epilogue.h"
#include "io/scratch.h"
#include "products.h"
#include "random.h"
#include "reel/backend/cuda/tile/plan.h"
#include "reel/tensor/layout.h"

using namespace reel;
using namespace reel::testing;
using detail::BFloat16;
using detail::StorePorts;
using enum tile::Pairing;

namespace {

HostedEpilogue hosted;

template <class T, int Sums>
struct CallingHosted {
  static constexpr int sums = Sums;
  using Columns = OpaqueRegisters;
  using Sides = OpaqueRegisters;
  using Totals = float[1][tile::chunk_bytes / sizeof(T)];

  static void prepare(Columns& columns, const StorePorts& ports, int column) { hosted.prepare(columns, ports, column); }
  static void prefetch(const StorePorts& /*ports*/, int64_t /*row*/, int /*column*/) {}
  static void load(Sides& sides, const StorePorts& ports, int64_t row, int column) {
    hosted.load(sides, ports, row, column);
  }
  static void store(const tile::Chunk& results, const Columns& columns, const Sides& sides, Totals& totals,
                    const StorePorts& ports, int64_t row, int column) {
    hosted.store(results, columns, sides, totals, ports, row, column);
  }
};

/// As the IR spells it, and its values.
struct Expression {
  std::string text;
  Tensor values;
};

/// A store of one product or convolution, with the tensors of its ports.
class RandomStore {
 public:
  RandomStore(Random& random, const Tensor& result, DType dtype, bool has_sums) : random_(random), result_(result) {
    const Expression first = combined({"mul(result, 0.125:float32)", result / 8}, expression(3, dtype));
    const Expression second = combined(expression(2, dtype), first);
    std::string lines = output(first, dtype);
    lines += output(second, pick(2) == 0 ? dtype : float32);
    if (has_sums) {
      lines += fmt::format("row %sums:float32{{0, 1}} = sum_of({})\n", first.text);
      sums_ = first.values.sum(0);
    }
    std::string text;
    for (size_t i = 0; i < tensors_.size(); ++i) text += fmt::format("%{} = external\n", i);
    text += fmt::format("gemm(internal {0}{1}, read %a:{0}[{2}, 8], read %b:{0}[8, {3}], none, none)\n", dtype,
                        result.shape(), result.size(0), result.size(1));
    text_ = text + fmt::format("store 0 {} {{\n{}}}\nreturn", has_sums ? "reduce [0]" : "", lines);
  }

  /// Compiles it as `hosted`, and returns its ports.
  [[nodiscard]] StorePorts load(const Scratch& scratch) const {
    const detail::NodeLaunch launch(parse_program(text_, test_cores(), Device::cuda()).nodes[0]);
    const auto epilogue = tile::epilogue_of(lower(*launch.primitive, launch.uses, Device::cuda()), 0, 1);
    REQUIRE(epilogue.has_value());
    const std::string source = scratch.write("epilogue.cpp", R"(#include "tiles/hosted_epilogue.h"
#include "warps/device_code.h"
#include "reel/backend/cuda/bits.cuh"
namespace reel::detail {
namespace {
)" + epilogue.value().definition() + R"(}
extern "C" const auto hosted = testing::HostedEpilogue::of<Epilogue>();
})");
    const std::string library = scratch.path(fmt::format("{}.so", scratch.count_files()));
    const std::string command =
        fmt::format("{} -std=c++20 -w -shared -fPIC '{}' -o '{}'", REEL_HOST_COMPILER, source, library);
    REQUIRE(std::system(command.c_str()) == 0);
    void* const handle = dlopen(library.c_str(), RTLD_LAZY);
    REQUIRE(handle != nullptr);
    hosted = *static_cast<const HostedEpilogue*>(dlsym(handle, "hosted"));

    std::vector<void*> data;
    for (const detail::Use& use : launch.uses)
      data.push_back(use.defined() && use.buffer < std::ssize(tensors_) ? address_of(tensors_[use.buffer]) : nullptr);
    return epilogue.value().bind({.data = data.data()});
  }

  void check(const std::vector<float>& parts) const {
    INFO(text_);
    for (const auto& [got, want] : outputs_) {
      const double tolerance = got.dtype() == bfloat16 ? 0x1p-8 : 1e-5;
      CHECK(((got - want).abs() <= want.abs() * tolerance + 1e-4).all().item<bool>());
    }
    if (sums_.defined()) CHECK_CLOSE(tensor(parts).view({2, -1}).sum(0), sums_, 1e-5);
  }

 private:
  int64_t pick(int64_t count) { return random_.between(0, count - 1); }

  std::string port_for(const Tensor& tensor, std::string_view strides) {
    tensors_.push_back(tensor);
    return fmt::format("%{}:{}{}", tensors_.size() - 1, tensor.dtype(), strides);
  }

  std::string output(const Expression& value, DType dtype) {
    outputs_.emplace_back(full(result_.shape(), NAN, {.dtype = dtype}), value.values);
    return fmt::format("{} = {}\n", port_for(outputs_.back().first, ""), value.text);
  }

  /// A tensor with a value for each element, column or row.
  Expression input(DType dtype) {
    const int64_t kind = pick(4);
    const Shape shape{kind == 1 ? 1 : result_.size(0), kind == 2 ? 1 : result_.size(1)};
    const Tensor values = randn(shape, {.dtype = pick(3) == 0 ? float32 : dtype});
    return {port_for(values, kind == 1 ? "{0, 1}" : (kind == 2 ? "{1, 0}" : "")), values.to(float64)};
  }

  [[nodiscard]] Expression position() const {
    return {fmt::format("mul(cast:float32(position{{{}, 1}}), 0.0001220703125:float32)", result_.size(1)),
            arange(result_.numel()).to(float64).view(result_.shape()) / 8192};
  }

  Expression combined(const Expression& a, const Expression& b) {
    constexpr const char* names[] = {"add", "sub", "mul"};
    const int64_t op = pick(3);
    return {fmt::format("{}({}, {})", names[op], a.text, b.text),
            op == 0 ? a.values + b.values : (op == 1 ? a.values - b.values : a.values * b.values)};
  }

  Expression expression(int depth, DType dtype) {
    if (depth == 0) return input(dtype);
    const Expression inner = expression(depth - 1, dtype);
    switch (pick(7)) {
      case 0:
        return {"relu(" + inner.text + ")", inner.values.relu()};
      case 1:
        return {"sigmoid(" + inner.text + ")", inner.values.sigmoid()};
      case 2:
        return {"tanh(" + inner.text + ")", inner.values.tanh()};
      case 3:
        return {"where(le(result, 2:float32), 0:float32, " + inner.text + ")", where(result_ <= 2, 0.0, inner.values)};
      case 4:
        return combined(inner, position());
      default:
        return combined(inner, input(dtype));
    }
  }

  Random& random_;
  Tensor result_;
  std::vector<Tensor> tensors_;                     ///< by buffer
  std::vector<std::pair<Tensor, Tensor>> outputs_;  ///< each with what it should be
  Tensor sums_;
  std::string text_;
};

template <class Kernel, int Sums>
void check_random_store(Random& random, const Scratch& scratch) {
  using T = typename Kernel::Element;
  const auto between = [&](int low, int high) { return static_cast<int>(random.between(low, high)); };
  constexpr int tile_rows = Kernel::shape.rows();
  tile::Problem problem{.rows = between(2 * tile_rows + 1, 3 * tile_rows),
                        .columns = 8 * between(2, Kernel::shape.columns / 8),
                        .depth = 8 * between(1, Kernel::is_convolution ? 2 : 9)};
  int size = 1;
  if (Kernel::is_convolution) {
    size = between(5, 9);
    tile::Slide slide{.taps = between(1, 2), .stride = between(1, 2), .padding = between(0, 1)};
    slide.outputs = (size + 2 * slide.padding - slide.taps) / slide.stride + 1;
    problem.down = problem.across = slide;
    problem.rows = static_cast<int>(detail::round_up(problem.rows, int64_t{slide.outputs} * slide.outputs));
  }
  const std::vector<Factors> terms = terms_of<Kernel>(problem, size);
  std::vector<double> exact;
  for (int i = 0; i < problem.rows * problem.columns; ++i)
    exact.push_back(terms[0].result_at(problem, i / problem.columns, i % problem.columns) +
                    bias_at(i % problem.columns));

  const RandomStore store(random, tensor(exact, {.dtype = float64}).view({problem.rows, -1}),
                          sizeof(T) == 4 ? float32 : bfloat16, Sums > 0);
  problem.ports = store.load(scratch);
  store.check(emulate<Kernel, CallingHosted<T, Sums>>(problem, terms));
}

}  // namespace

TEST_CASE("emulated products and convolutions take random stores") {
  const Scratch scratch;
  for (const unsigned seed : {0, 1}) {
    CAPTURE(seed);
    Random random{std::mt19937(seed)};
    check_random_store<Setup<BFloat16, {2, 64, true}, false, false>, 0>(random, scratch);
    check_random_store<Rolled<Setup<BFloat16, {1, 256, false, false, stacked, true}, false, true>, 2>, 1>(random,
                                                                                                          scratch);
    check_random_store<Setup<BFloat16, {2, 96, true}, true, true>, 1>(random, scratch);
    check_random_store<Rolled<Setup<float, {2, 32, true}, true, false>, 2>, 0>(random, scratch);
  }
}
#endif
