#include "reel/data/loader.h"

#include <algorithm>
#include <atomic>
#include <functional>
#include <stdexcept>

#include "reel/autograd/autocast.h"
#include "reel/ops/creation/creation.h"
#include "reel/ops/random/random.h"
#include "support/op_table.h"

using namespace reel;
using namespace reel::testing;

namespace {

using Pair = std::tuple<Tensor, Tensor>;
using Numbers = std::vector<double>;

/// A random number and the index.
struct Noise {
  [[nodiscard]] int64_t size() const { return count; }
  [[nodiscard]] std::pair<Tensor, int64_t> get(int64_t index) const {
    if (watch) watch(index);
    return {rand({}), index};
  }

  int64_t count = 10;
  std::function<void(int64_t)> watch{};
};

data::DataLoader<Pair> noise_loader(int64_t workers, uint64_t seed = 1, int64_t batch_size = 3) {
  return data::DataLoader(
      Noise{}, {.batch_size = batch_size, .shuffle = true, .num_workers = workers, .generator = Generator(seed)});
}

/// The next batches, over as many epochs as that takes. Each sample is its index plus its random number.
Numbers take(data::DataLoader<Pair>& loader, int64_t batches) {
  Numbers samples;
  while (batches > 0) {
    for (const auto& [noise, indices] : loader) {
      for (const double sample : noise.to(float64).add(indices).to_vector<double>()) samples.push_back(sample);
      if (--batches == 0) break;
    }
  }
  return samples;
}

Numbers sorted(Numbers numbers) {
  std::sort(numbers.begin(), numbers.end());
  return numbers;
}

}  // namespace

DEVICE_TEST("a TensorDataset's batch is one launch for each tensor") {
  const data::TensorDataset dataset(arange(20).view({10, 2}), arange(10));
  CHECK_VALUES(std::get<0>(dataset.get(3)), {6, 7});
  data::DataLoader loader(dataset, {.batch_size = 4});
  CHECK_EQ(loader.size(), 3);
  auto batch = loader.begin();
  {
    const LaunchLog log;
    ++batch;
    CHECK_EQ(log.entries.size(), 2);
  }
  CHECK_VALUES(std::get<1>(*batch), {4, 5, 6, 7});
  std::get<1>(*batch).zero_();
  CHECK_VALUES(std::get<1>(dataset.get(5)), {5});
  CHECK_VALUES(std::get<0>(*++batch), {16, 17, 18, 19});
  CHECK(++batch == loader.end());
}

DEVICE_TEST("each epoch is another permutation, wherever the data lives") {
  std::vector<Numbers> epochs;
  for (const Device home : {default_device(), Device::cpu()}) {
    for (const bool pin : {true, false}) {
      manual_seed(3);
      const Tensor indices = arange(50, {.device = home});
      data::DataLoader loader(data::TensorDataset(zeros({50}, {.device = home}), indices),
                              {.batch_size = 7, .shuffle = true, .num_workers = pin ? 2 : 0, .pin_memory = pin});
      for (int epoch = 0; epoch < 2; ++epoch) {
        CHECK_EQ(loader.epoch(), epoch);
        epochs.push_back(take(loader, loader.size()));
        CHECK(sorted(epochs.back()) == indices.to_vector<double>());
        CHECK(epochs.back() == epochs[epoch]);
      }
      CHECK(std::get<0>(*loader.begin()).device() == default_device());
    }
  }
  CHECK(epochs[0] != epochs[1]);
}

TEST_CASE("shuffling gives every order the same chance") {
  data::DataLoader loader(data::TensorDataset(arange(3)), {.batch_size = 3, .shuffle = true});
  std::map<Numbers, int> counts;
  for (int epoch = 0; epoch < 1200; ++epoch) ++counts[std::get<0>(*loader.begin()).to_vector<double>()];
  CHECK_EQ(counts.size(), 6);
  for (const auto& [order, count] : counts) CHECK(std::abs(count - 200) < 50);
}

TEST_CASE("drop_last, empty datasets, and loops that are left early") {
  data::DataLoader dropping(Noise{}, {.batch_size = 4, .drop_last = true});
  CHECK_EQ(take(dropping, dropping.size()).size(), 8);
  data::DataLoader empty(Noise{.count = 0}, {.num_workers = 1});
  CHECK((empty.size() == 0 && empty.begin() == empty.end() && empty.epoch() == 1));

  data::DataLoader loader(Noise{}, {.batch_size = 2, .num_workers = 2});
  auto first = loader.begin();
  CHECK_VALUES(std::get<1>(*++first), {2, 3});
  CHECK_VALUES(std::get<1>(*loader.begin()), {0, 1});
  CHECK_EQ(loader.epoch(), 1);
  CHECK_REFUSES(++first, "another loop");
}

DEVICE_TEST("a seed fixes order and augmentation for any number of workers") {
  auto reference = noise_loader(0);
  const Generator::State before = default_generator().get_state();
  const Numbers expected = take(reference, 8);
  CHECK(default_generator().get_state() == before);
  for (const int64_t workers : {1, 4}) {
    auto loader = noise_loader(workers);
    CHECK(take(loader, 8) == expected);
  }
  auto one_by_one = noise_loader(2, 1, 1);
  CHECK(take(one_by_one, 20) == expected);
  auto other = noise_loader(0, 2);
  CHECK(take(other, 8) != expected);

  Numbers noise;
  for (const double sample : expected) noise.push_back(sample - static_cast<double>(static_cast<int>(sample)));
  noise = sorted(noise);
  CHECK(std::adjacent_find(noise.begin(), noise.end()) == noise.end());
}

DEVICE_TEST("resuming gives the same batches, in mid-epoch and after the last batch") {
  auto straight = noise_loader(4);
  const Numbers expected = take(straight, 10);
  for (int64_t stop = 0; stop <= 9; ++stop) {
    CAPTURE(stop);
    auto before = noise_loader(4);
    Numbers samples = take(before, stop);
    auto after = noise_loader(stop % 2 * 4, 99);
    after.load_state_dict(before.state_dict());
    CHECK((after.epoch() == stop / 4 && after.position() == stop % 4));
    for (const double sample : take(after, 10 - stop)) samples.push_back(sample);
    CHECK(samples == expected);
  }
}

TEST_CASE("a loader refuses another's state") {
  auto loader = noise_loader(0);
  StateDict state = noise_loader(0, 2, 5).state_dict();
  state["position"] = tensor(4);
  state["extra"] = tensor(0);
  state.erase("epoch");
  CHECK_REFUSES(loader.load_state_dict(state), "'batch_size' is 5", "'position'", "'extra'", "'epoch'");
  auto untouched = noise_loader(0);
  CHECK(take(loader, 2) == take(untouched, 2));
}

DEVICE_TEST("get() has the same settings on any thread") {
  for (const int64_t workers : {0, 2}) {
    std::atomic<int> as_promised = 0;
    const Noise dataset{
        .watch = [&](int64_t) { as_promised += default_device().is_cpu() && !autocast_dtype() ? 1 : 0; }};
    data::DataLoader loader(std::cref(dataset), {.batch_size = 5, .num_workers = workers});
    const Autocast autocast(bfloat16);
    (void)take(loader, 2);
    CHECK_EQ(as_promised.load(), 10);
  }
}

DEVICE_TEST("an exception in a worker reaches the loop when its batch is due") {
  for (const int64_t workers : {0, 3}) {
    std::atomic<bool> broken = true;
    const auto watch = [&](int64_t index) {
      if (index == 5 && broken) throw std::out_of_range("sample 5");
    };
    data::DataLoader loader(Noise{.watch = watch}, {.batch_size = 2, .num_workers = workers});
    auto batch = loader.begin();
    CHECK_VALUES(std::get<1>(*++batch), {2, 3});
    CHECK_THROWS_WITH_AS(++batch, "sample 5", std::out_of_range);
    CHECK_EQ(loader.position(), 2);
    broken = false;
    CHECK_VALUES(std::get<1>(*++batch), {4, 5});
  }
}

DEVICE_TEST("a collate function makes batches of any type") {
  struct Words {
    [[nodiscard]] static size_t size() { return 3; }
    [[nodiscard]] static Tensor get(int64_t index) { return arange(1, index + 2); }
  };
  struct Batch {
    Tensor padded;
    Tensor lengths;
    std::vector<Tensor> each;
    auto tensors() { return std::tie(padded, each); }
  };
  const auto collate = [](const std::vector<Tensor>& words) {
    return Batch{data::pad_sequence(words, {.batch_first = true}), data::sequence_lengths(words), words};
  };
  data::DataLoader loader(Words{}, collate, {.batch_size = 3, .num_workers = 1});
  const Batch batch = *loader.begin();
  CHECK_VALUES(batch.padded, {1, 0, 0, 1, 2, 0, 1, 2, 3});
  CHECK_VALUES(batch.lengths, {1, 2, 3});
  CHECK((batch.padded.device() == default_device() && batch.each[2].device() == default_device()));
  CHECK(batch.lengths.device().is_cpu());
  CHECK_REFUSES(data::DataLoader(Words{}, {.batch_size = 2}).begin(), "[1]", "[2]", "pad_sequence");
}

TEST_CASE("the default collation goes field by field") {
  const auto [flags, reals, names] = data::default_collate(
      std::vector<std::tuple<bool, double, std::string>>{{true, 0.5, "first"}, {false, 2.0, "second"}});
  CHECK((flags.dtype() == bool_ && reals.dtype() == float32 && names[1] == "second"));
  CHECK_VALUES(reals, {0.5, 2});
}

DEVICE_TEST("pad_sequence") {
  const std::vector<Tensor> sequences{tensor({1, 2}), zeros({0}, {.dtype = int64}), tensor({3})};
  CHECK_CLOSE(data::pad_sequence(sequences, {.padding_value = -1}), tensor({{1, -1, 3}, {2, -1, -1}}));
  CHECK_CLOSE(data::pad_sequence(sequences, {.batch_first = true, .padding_side = "left"}),
              tensor({{1, 2}, {0, 0}, {0, 3}}));
  CHECK_REFUSES(data::pad_sequence({}), "no sequences");
  CHECK_REFUSES(data::pad_sequence({ones({2, 3}), ones({2, 4})}), "[2, 3]", "[2, 4]");
  CHECK_REFUSES(data::pad_sequence({ones({2}), tensor({1})}), "int64");
  CHECK_REFUSES(data::pad_sequence({tensor(1)}), "scalar");
}

OP_TABLE("data") {
  return {{"pad_sequence", [](In x) { return data::pad_sequence({x[0], x[1]}); }, {real({2, 3}), real({4, 3})}}};
}

TEST_CASE("bad datasets and options are refused") {
  CHECK_REFUSES(data::TensorDataset(ones({3, 2}), ones({4})), "[3, 2]", "[4]");
  CHECK_REFUSES(data::TensorDataset(tensor(1)), "scalar");
  CHECK_REFUSES(data::DataLoader(Noise{}, {.batch_size = 0}), "batch_size");
  CHECK_REFUSES(data::DataLoader(Noise{}, {.num_workers = -1}), "num_workers");
  CHECK_REFUSES(data::DataLoader(Noise{.count = -1}).begin(), "size()");
}

TEST_CASE("stepping a loader is a host effect") {
  struct Effects : LaunchLog {
    void on_host_effect(std::string_view what, std::string_view /*remedy*/) override { seen += what; }
    std::string seen;
  };
  data::DataLoader loader(data::TensorDataset(arange(4)));
  auto batch = loader.begin();
  Effects effects;
  ++batch;
  CHECK_EQ(effects.seen, "DataLoader");
}

GPU_TEST("a slow kernel sees its batch, though that was dropped and later ones are on their way") {
  struct Constants {
    [[nodiscard]] static int64_t size() { return 24; }
    [[nodiscard]] static Tensor get(int64_t index) { return full({1 << 18}, static_cast<double>(index)); }
  };
  const Tensor ballast = ones({1 << 28});
  for (const int64_t workers : {0, 3}) {
    data::DataLoader loader(Constants{}, {.num_workers = workers});
    for (const size_t batches : {5, 24}) {  // the first loop is left while a copy is under way
      std::vector<Pair> ranges;
      for (const Tensor& batch : loader) {
        for (int i = 0; i < 8; ++i) ballast.mul_(1.0);
        ranges.emplace_back(batch.min(), batch.max());
        if (ranges.size() == batches) break;
      }
      for (size_t i = 0; i < batches; ++i) {
        CHECK_EQ(std::get<0>(ranges[i]).item<size_t>(), i);
        CHECK_EQ(std::get<1>(ranges[i]).item<size_t>(), i);
      }
    }
  }
}
