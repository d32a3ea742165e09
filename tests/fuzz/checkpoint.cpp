// Restores a checkpoint into every kind of part. What was accepted must then be fit to train with.
#include <reel/reel.h>

#include "input.h"

namespace reel::fuzz {
namespace {

struct Run {
  void train() {
    for (const auto& [x] : loader) {
      scaler.scale(model(x).sum()).backward();
      scaler.step(optimizer);
      scaler.update();
      schedule.step();
      plateau.step(1);
      average.update();
      break;
    }
  }

  nn::Linear model{1, 1};
  optim::Adam optimizer{model.parameters()};
  optim::CosineAnnealingLR schedule{optimizer, 3};
  optim::ReduceLROnPlateau plateau{optimizer};
  GradScaler scaler;
  optim::EMA average{model};
  data::DataLoader<std::tuple<Tensor>> loader{data::TensorDataset(ones({3, 1})), {.shuffle = true}};
  io::Checkpoint checkpoint{folder().path("input"),
                            {{"model", model},
                             {"optimizer", optimizer},
                             {"schedule", schedule},
                             {"plateau", plateau},
                             {"scaler", scaler},
                             {"average", average},
                             {"loader", loader}}};
};

}  // namespace

void make_seeds() {
  Run run;
  run.train();
  run.checkpoint.save(1);
  keep_seed(folder().read("input"));
}

void test(std::string_view bytes) {
  // Most inputs are no safetensors, and need no model to say so.
  (void)io::Reader(folder().write("input", bytes));
  Run run;
  run.checkpoint.restore();
  run.train();
}

}  // namespace reel::fuzz
