#pragma once

#include <concepts>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "reel/io/path.h"
#include "reel/tensor/state_dict.h"

namespace reel {
namespace nn {
class Module;
}

namespace detail {

template <class Method>
void declared_by_module(Method nn::Module::*);
template <class Class, class First, class Second>
void declared_together(First Class::*, Second Class::*);

}  // namespace detail

namespace io {

/// Modules, optimizers, schedules, GradScaler, EMA, DataLoader, and any type of yours with these two methods.
/// A `check_state_dict(state) const` that throws what loading would throw spares restore() a copy of the old state.
template <class T>
concept Stateful = requires(T& object, const T& constant, const StateDict& state) {
  { constant.state_dict() } -> std::convertible_to<StateDict>;
  object.load_state_dict(state);
};

/// The state of a training run, and that of the default generator, in one safetensors file.
///
///     io::Checkpoint checkpoint("run.safetensors", {{"model", model}, {"optimizer", optimizer}});
///     for (int64_t step = checkpoint.restore().value_or(0); step < steps; ++step) ...
class Checkpoint {
 public:
  /// An object, which must outlive the checkpoint, and the name that leads its keys in the file.
  class Part {
   public:
    template <Stateful T>
    Part(std::string name, T& object)
        : name_(std::move(name)),
          object_(&object),
          get_([](const void* self) -> StateDict { return static_cast<const T*>(self)->state_dict(); }),
          set_([](void* self, const StateDict& state) { (void)static_cast<T*>(self)->load_state_dict(state); }),
          is_module_(requires {
            detail::declared_by_module(&T::state_dict);
            detail::declared_by_module(&T::load_state_dict);
          }) {
      if constexpr (requires { detail::declared_together(&T::check_state_dict, &T::load_state_dict); }) {
        check_ = [](const void* self, const StateDict& state) {
          (void)static_cast<const T*>(self)->check_state_dict(state);
        };
      }
    }

   private:
    friend class Checkpoint;
    std::string name_;
    void* object_;
    StateDict (*get_)(const void*);
    void (*set_)(void*, const StateDict&);
    void (*check_)(const void*, const StateDict&) = nullptr;
    bool is_module_;  ///< its state_dict shares its memory, so the file can stream into that
  };

  Checkpoint(Path path, std::vector<Part> parts);

  /// Replaces the file atomically: a kill or a full disk leaves the last checkpoint whole.
  void save(int64_t step) const;

  /// Loads every part and returns the saved step, or nothing if there is no file. If the file does not fit, the error
  /// names every key at fault, and no part has changed.
  std::optional<int64_t> restore() const;

  [[nodiscard]] const std::string& path() const { return path_.string(); }

 private:
  Path path_;
  std::vector<Part> parts_;
};

}  // namespace io
}  // namespace reel
