// A physics-informed network (Raissi, Perdikaris and Karniadakis, 2019) solves Burgers' equation,
//
//   u_t + u u_x = ν u_xx   for x in [-1, 1] and t in [0, 1],   u(x, 0) = -sin(πx),   u(±1, t) = 0,
//
// from the equation alone. A shock forms at x = 0.
#include <reel/reel.h>

#include <numbers>

#include "common/command_line.h"

using namespace reel;
using std::numbers::pi;

namespace {

constexpr double viscosity = 0.01 / pi;

/// It meets the initial and boundary conditions by its form, so that the loss has only the equation.
struct Solution : nn::Module {
  nn::Sequential& layers = child("layers", nn::Sequential());

  Solution(int64_t width, int64_t depth) {
    for (int64_t i = 0; i < depth; ++i) {
      nn::init::xavier_normal_(layers.append(nn::Linear(i == 0 ? 3 : width, width)).weight, {.gain = 5.0 / 3});
      layers.append(nn::Tanh());
    }
    layers.append(nn::Linear(width, 1));
  }

  [[nodiscard]] Tensor forward(const Tensor& x, const Tensor& t) const {
    // The second input stretches the middle, so that a small network can resolve the shock.
    const Tensor inputs = stack({x, asinh(50 * x) / 2, 2 * t - 1}, -1);
    return t * (1 - x.square()) * layers(inputs).squeeze(-1) - sin(pi * x);
  }
};

/// The mean square of what is left of the equation at these points.
Tensor residual_loss(const Solution& solution, const Tensor& x, const Tensor& t) {
  const Tensor u = solution.forward(x, t);
  const std::vector<Tensor> slopes = autograd::grad({u.sum()}, {x, t}, {.create_graph = true});
  const Tensor u_xx = autograd::grad({slopes[0].sum()}, {x}, {.create_graph = true})[0];
  return (slopes[1] + u * slopes[0] - viscosity * u_xx).square().mean();
}

/// By the Cole-Hopf transformation, u is a weighted mean of the initial values around x.
Tensor exact_solution(const Tensor& x, const Tensor& t) {
  const Tensor z = linspace(-11, 11, 111, x.options());
  const Tensor angles = pi * (x.unsqueeze(-1) - sqrt(4 * viscosity * t).unsqueeze(-1) * z);
  return -(sin(angles) * softmax(-cos(angles) / (2 * pi * viscosity) - z.square(), -1)).sum(-1);
}

/// Red for 1, white for 0 and blue for -1.
Tensor coloured(const Tensor& u) { return stack({1 - relu(-u), 1 - u.abs(), 1 - relu(u)}); }

void solve(const example::CommandLine& command_line) {
  int64_t points = 2000;
  int64_t width = 20;
  int64_t depth = 3;
  int64_t adam_steps = 200;
  int64_t lbfgs_steps = 1200;
  std::string picture = "burgers.png";
  command_line.parse("Solves Burgers' equation with a physics-informed network, and draws the solution.",
                     {{"--points", &points, "at which the equation must hold", 1},
                      {"--width", &width, "of each hidden layer", 1},
                      {"--depth", &depth, "the number of hidden layers", 1},
                      {"--adam-steps", &adam_steps, "before L-BFGS"},
                      {"--lbfgs-steps", &lbfgs_steps, "iterations of L-BFGS"},
                      {"--out", &picture, "the picture to write"}});

  manual_seed(0);
  Solution solution(width, depth);
  solution.to(float64);  // L-BFGS compares losses that differ in late digits.
  // The points crowd towards the shock.
  const Tensor spread = 2 * rand({points}, {.dtype = float64}) - 1;
  const Tensor x = (0.1 * spread + 0.9 * spread.pow(3)).requires_grad_();
  const Tensor t = rand({points}, {.dtype = float64, .requires_grad = true});
  auto loss_and_gradients = capture([&] {
    solution.zero_grad();
    x.set_grad({});
    t.set_grad({});
    const Tensor loss = residual_loss(solution, x, t);
    loss.backward();
    return loss.detach();
  });

  const std::vector<Tensor> grid = meshgrid({linspace(1, -1, 256, x.options()), linspace(0, 1, 101, x.options())});
  const Tensor exact = exact_solution(grid[0], grid[1]);
  const auto predict = [&] {
    const NoGrad no_grad;
    return solution.forward(grid[0], grid[1]);
  };
  const auto report = [&](const char* method, int64_t steps) {
    fmt::print("{:6} {:5}  loss {:.2e}  relative error {:.2f}%\n", method, steps, loss_and_gradients().item<double>(),
               100 * (dist(predict(), exact) / vector_norm(exact)).item<double>());
    std::fflush(stdout);
  };

  optim::Adam adam(solution.parameters(), {.lr = 5e-3});
  for (int64_t step = 0; step < adam_steps; ++step) {
    loss_and_gradients();
    adam.step();
  }
  report("Adam", adam_steps);

  constexpr int64_t between_reports = 100;
  optim::LBFGS lbfgs(solution.parameters(),
                     {.max_eval = 2 * between_reports, .history_size = 50, .line_search_fn = "strong_wolfe"});
  for (int64_t done = 0; done < lbfgs_steps;) {
    const int64_t steps = std::min(between_reports, lbfgs_steps - done);
    lbfgs.param_groups()[0].set("max_iter", static_cast<double>(steps));
    lbfgs.step([&] { return loss_and_gradients(); });
    report("L-BFGS", done += steps);
  }

  const Tensor found = predict();
  const Tensor panels = stack({coloured(found), coloured(exact), coloured(10 * (found - exact))});
  io::write_png(picture, vision::make_grid(panels.repeat_interleave(3, {.dim = 3})));
  fmt::print(
      "wrote {}: the network's solution, the exact one, and ten times their difference; time runs to the right\n",
      picture);
}

}  // namespace

int main(int argc, char** argv) { return example::run(argc, argv, solve); }
