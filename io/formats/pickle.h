#pragma once

#include <cstdint>
#include <deque>
#include <string>
#include <vector>

#include "reel/io/file.h"

namespace reel::detail {

/// A value in a pickle. What Python would get by calling something is only described: nothing is built or run.
struct PyValue {
  enum class Kind : uint8_t {
    none,
    boolean,  ///< `integer`
    integer,  ///< `integer`
    real,     ///< `integer` has the bits of a double
    string,   ///< `text`; also bytes
    opaque,   ///< a number or a string too long to be of use
    tuple,    ///< `items`; so have list and set
    list,
    set,
    dict,        ///< `items` are keys and values in turn
    global,      ///< `text` is "module.name"
    call,        ///< `callee(*arguments)`, then given `items` and `state`
    persistent,  ///< a reference to something outside the pickle, which `arguments` describes
  };

  [[nodiscard]] bool is_sequence() const { return kind == Kind::tuple || kind == Kind::list; }
  /// "module.name" of what a call calls; empty for any other value.
  [[nodiscard]] std::string_view callee_name() const {
    return kind == Kind::call ? std::string_view(callee->text) : "";
  }

  // These refuse a value of another kind.
  [[nodiscard]] const PyValue& at(size_t index) const;
  [[nodiscard]] int64_t as_integer() const;
  [[nodiscard]] const std::string& as_string() const;

  Kind kind = Kind::none;
  uint32_t id = 0;  ///< its place in Pickle::values
  int64_t integer = 0;
  std::string text{};
  std::vector<PyValue*> items{};
  PyValue* callee = nullptr;
  PyValue* arguments = nullptr;
  PyValue* state = nullptr;
};

/// One pickle of protocol 0 to 5. Values may be shared, and may form cycles.
struct Pickle {
  Pickle(Source& source, int64_t offset);
  Pickle(const Pickle&) = delete;
  Pickle& operator=(const Pickle&) = delete;

  std::deque<PyValue> values;
  const PyValue* root = nullptr;
  int64_t end = 0;  ///< the offset after its last byte
};

}  // namespace reel::detail
