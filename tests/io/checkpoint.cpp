#include "reel/io/checkpoint.h"

#include "checkpoint_v1.h"
#include "reel/data/loader.h"
#include "reel/io/io.h"
#include "reel/io/load_into.h"
#include "reel/nn/containers.h"
#include "reel/nn/init.h"
#include "reel/nn/linear.h"
#include "reel/ops/creation/creation.h"
#include "reel/ops/random/random.h"
#include "reel/optim/ema.h"
#include "reel/optim/grad_scaler.h"
#include "reel/optim/optimizers.h"
#include "reel/optim/schedules.h"
#include "reel/tensor/memory.h"
#include "scratch.h"
#include "support/testing.h"

using namespace reel;
using namespace reel::testing;

namespace {

/// A user's own state, without check_state_dict.
struct Tally {
  [[nodiscard]] StateDict state_dict() const { return {{"total", total}}; }
  void load_state_dict(const StateDict& state) const { total.copy_(state.at("total")); }
  Tensor total = zeros({});
};

struct Run {
  explicit Run(const std::string& path, int64_t outputs = 1)
      : model(2, outputs),
        checkpoint(path, {{"tally", tally},
                          {"model", model},
                          {"optimizer", optimizer},
                          {"schedule", schedule},
                          {"scaler", scaler},
                          {"average", average},
                          {"loader", loader}}) {}

  void train(int64_t steps) {
    while (steps > 0) {
      for (const auto& [x] : loader) {
        const Tensor loss = model(x.add(rand({2}))).square().mean();
        optimizer.zero_grad();
        scaler.scale(loss).backward();
        scaler.step(optimizer);
        scaler.update();
        schedule.step();
        average.update();
        tally.total.add_(loss.detach());
        if (--steps == 0) break;
      }
    }
  }

  /// The bytes of a checkpoint: all the state there is.
  [[nodiscard]] std::string saved(const Scratch& scratch, std::string_view name) const {
    checkpoint.save(0);
    return scratch.read(name);
  }

  Tally tally;
  nn::Linear model;
  optim::AdamW optimizer{model.parameters(), {.lr = 0.1}};
  optim::StepLR schedule{optimizer, 3, {.gamma = 0.5}};
  GradScaler scaler{{.growth_interval = 3}};
  optim::EMA average{model};
  data::DataLoader<std::tuple<Tensor>> loader{data::TensorDataset(linspace(0, 1, 12).view({6, 2})),
                                              {.batch_size = 2, .shuffle = true}};
  io::Checkpoint checkpoint;
};

}  // namespace

DEVICE_TEST("a run resumes bit for bit") {
  const Scratch scratch;
  Run straight(scratch.path("straight"));
  CHECK_FALSE(straight.checkpoint.restore().has_value());
  straight.train(8);
  const std::string expected = straight.saved(scratch, "straight");
  for (const int64_t stop : {0, 3, 4}) {
    manual_seed(0);
    Run first(scratch.path("stopped"));
    first.train(stop);
    first.checkpoint.save(stop);
    manual_seed(99);
    Run second(scratch.path("stopped"));
    second.train(1);
    CHECK_EQ(second.checkpoint.restore().value_or(-1), stop);
    second.train(8 - stop);
    CHECK(second.saved(scratch, "stopped") == expected);
  }
}

DEVICE_TEST("a checkpoint that does not fit names every key at fault and changes nothing") {
  const Scratch scratch;
  Run wider(scratch.path("x"), 3);
  wider.train(2);
  wider.checkpoint.save(2);
  StateDict tensors = io::load(scratch.path("x"));
  tensors["stray.value"] = ones({1});
  tensors.erase("loader.epoch");
  const io::Metadata metadata = io::Reader(scratch.path("x")).metadata();

  Run run(scratch.path("x"));
  run.train(1);
  const std::string before = run.saved(scratch, "x");
  io::save(scratch.path("x"), tensors, {.metadata = metadata});
  CHECK_REFUSES(run.checkpoint.restore(), "'stray.value'", "part 'model'", "weight", "bias", "part 'optimizer'",
                "state.1.exp_avg_sq", "part 'average'", "part 'loader'", "'epoch'");
  CHECK(run.saved(scratch, "x") == before);
}

TEST_CASE("only a whole checkpoint of a known version is restored") {
  const Scratch scratch;
  Tally tally;
  const io::Checkpoint checkpoint(scratch.path("x"), {{"tally", tally}});
  checkpoint.save(1);
  const std::string whole = scratch.read("x");
  scratch.write("x", whole.substr(0, whole.size() - 1));
  CHECK_REFUSES(checkpoint.restore(), "truncated");
  io::save(scratch.path("x"), {});
  CHECK_REFUSES(checkpoint.restore(), "not a checkpoint");
  io::save(scratch.path("x"), {}, {.metadata = {{"reel.checkpoint", "2"}}});
  CHECK_REFUSES(checkpoint.restore(), "version is 2");
  CHECK_REFUSES(io::Checkpoint("x", {{"a", tally}, {"a", tally}}), "two parts");
  CHECK_REFUSES(io::Checkpoint("x", {{"a.b", tally}}), "'a.b'");
}

TEST_CASE("a full disk leaves the last checkpoint whole") {
  const Scratch scratch;
  Run run(scratch.path("x"));
  run.checkpoint.save(1);
  run.train(1);
  CHECK_REFUSES(with_file_size_limit(1000, [&] { run.checkpoint.save(2); }), "Checkpoint::save", "cannot write");
  CHECK_EQ(run.checkpoint.restore().value_or(-1), 1);
  CHECK_EQ(scratch.count_files(), 1);
}

DEVICE_TEST("a checkpoint of format version 1 opens, and its run goes on as it did") {
  const Scratch scratch;
  std::string bytes = bytes_of<uint64_t>({checkpoint_v1_header.size()}) + std::string(checkpoint_v1_header);
  for (size_t i = 0; i < checkpoint_v1_data_in_hex.size(); i += 2) {
    bytes += static_cast<char>(std::stoi(std::string(checkpoint_v1_data_in_hex.substr(i, 2)), nullptr, 16));
  }
  manual_seed(99);
  Run run(scratch.write("x", bytes));
  CHECK_EQ(run.checkpoint.restore().value_or(-1), 4);
  run.train(4);  // the values are those of eight steps without a stop
  CHECK_VALUES(run.model.weight, {-0.5505590, 0.1231898});
  CHECK_VALUES(run.tally.total, {1.8629414});
  CHECK_VALUES(run.average.averaged_state_dict().at("weight"), {-0.2443097, 0.4358972});
}

DEVICE_TEST("load_into streams a file into a model of another dtype") {
  const Scratch scratch;
  const auto make = [] { return nn::Sequential{nn::Linear(256, 256), nn::Linear(256, 256), nn::Linear(256, 256)}; };
  nn::Sequential source = make();
  io::Checkpoint(scratch.path("checkpoint"), {{"model", source}}).save(0);
  io::save(scratch.path("x.npz"), source.state_dict());

  for (const bool from_checkpoint : {false, true}) {
    const nn::DefaultDType in_bfloat16(bfloat16);
    const nn::SkipInit skip_init;
    nn::Sequential model = make();
    reset_peak_memory_stats("cpu");
    io::load_into(scratch.path(from_checkpoint ? "checkpoint" : "x.npz"), model,
                  {.prefix = from_checkpoint ? "model." : ""});
    CHECK_LT(memory_stats("cpu").peak_allocated - memory_stats("cpu").allocated, 2 * 256 * 256 * 4);
    for (const auto& [name, value] : model.state_dict()) {
      CHECK(value.dtype() == bfloat16);
      CHECK_CLOSE(value, source.state_dict().at(name).to(bfloat16), 0);
    }
  }
}

TEST_CASE("load_into checks keys and shapes first") {
  const Scratch scratch;
  nn::Linear model(2, 1);
  const Tensor before = model.weight.clone();
  io::save(scratch.path("x.npz"), {{"weight", ones({1, 2})}, {"gain", ones({1})}});
  CHECK_REFUSES(io::load_into(scratch.path("x.npz"), model), "x.npz", "bias", "gain");
  CHECK_CLOSE(model.weight, before, 0);
  const nn::IncompatibleKeys left = io::load_into(scratch.path("x.npz"), model, {.strict = false});
  CHECK((left.missing_keys.at(0) == "bias" && left.unexpected_keys.at(0) == "gain"));
  CHECK_VALUES(model.weight, {1, 1});
}
