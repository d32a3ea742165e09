#pragma once

#include "reel/backend/portable/math.kernel.h"

// The reductions of formulas: each one's identity, and how it combines two values.
namespace reel::detail {

struct SumOf {
  template <class T>
  static T identity() {
    return 0;
  }
  template <class T>
  static T join(T a, T b) {
    return math::add(a, b);
  }
};

struct ProdOf {
  template <class T>
  static T identity() {
    return 1;
  }
  template <class T>
  static T join(T a, T b) {
    return math::mul(a, b);
  }
};

struct MaxOf {
  template <class T>
  static T identity() {
    return math::lowest<T>();
  }
  template <class T>
  static T join(T a, T b) {
    return math::maximum(a, b);
  }
};

struct MinOf {
  template <class T>
  static T identity() {
    return math::highest<T>();
  }
  template <class T>
  static T join(T a, T b) {
    return math::minimum(a, b);
  }
};

}  // namespace reel::detail
