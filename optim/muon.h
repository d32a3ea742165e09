#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "reel/optim/optimizer.h"

namespace reel::optim {

/// An option that is left out has the default in its comment; in add_param_group it has the optimizer's value.
struct MuonOptions {
  std::optional<double> lr{};                              ///< 1e-3
  std::optional<double> weight_decay{};                    ///< 0.1
  std::optional<double> momentum{};                        ///< 0.95
  std::optional<bool> nesterov{};                          ///< true
  std::optional<std::array<double, 3>> ns_coefficients{};  ///< {3.4445, -4.775, 2.0315}
  std::optional<double> eps{};                             ///< 1e-7
  std::optional<int64_t> ns_steps{};                       ///< 5
  std::string adjust_lr_fn{};                              ///< "original", or "match_rms_adamw"
};

/// Momentum whose singular values are brought near 1 by Newton-Schulz steps in bfloat16 (Jordan et al., 2024).
/// It takes only matrices; give the other parameters to AdamW.
class Muon : public Optimizer {
 public:
  explicit Muon(const std::vector<Tensor>& params, const MuonOptions& options = {});
  ParamGroup& add_param_group(const std::vector<Tensor>& params, const MuonOptions& options = {});
  void step() override;

 private:
  [[nodiscard]] StateNames state_names() const override;
};

}  // namespace reel::optim
