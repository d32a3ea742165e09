#pragma once

#include <cstdint>
#include <functional>
#include <initializer_list>
#include <iosfwd>
#include <optional>
#include <string>
#include <tuple>
#include <vector>

#include "reel/tensor/accessor.h"
#include "reel/tensor/impl.h"
#include "reel/tensor/options.h"

namespace reel {

class HookHandle;
class Index;
class TensorOrScalar;
struct BackwardOptions;
struct ValuesAndIndices;

/// A counted reference to an array on one device. Copies share the elements; clone() makes new ones.
/// As with a pointer, `const` applies to the reference. Methods that end in `_` write in place and return the tensor.
/// Most methods are the free function of the same name, and are documented there.
class Tensor {
 public:
  /// An undefined tensor, which stands for "none".
  Tensor() = default;
  Tensor(const Tensor&) = default;
  Tensor(Tensor&&) noexcept = default;
  // `x[mask] = y` could not reach x, so only a named tensor can be assigned to.
  Tensor& operator=(const Tensor& other) & {  // NOLINT(*-unhandled-self-assignment): Ref handles it
    note_assignment();
    impl_ = other.impl_;
    return *this;
  }
  Tensor& operator=(Tensor&& other) & noexcept {
    note_assignment();
    other.note_assignment();
    impl_ = std::move(other.impl_);
    return *this;
  }
  ~Tensor() = default;

  [[nodiscard]] bool defined() const { return static_cast<bool>(impl_); }
  [[nodiscard]] const Shape& shape() const { return impl().layout.shape; }
  [[nodiscard]] const Strides& strides() const { return impl().layout.strides; }
  [[nodiscard]] int64_t size(int64_t dim) const;
  [[nodiscard]] int64_t stride(int64_t dim) const;
  [[nodiscard]] int64_t dim() const { return static_cast<int64_t>(shape().size()); }
  [[nodiscard]] int64_t numel() const { return shape().numel(); }
  [[nodiscard]] int64_t storage_offset() const { return impl().layout.offset; }
  [[nodiscard]] DType dtype() const { return impl().layout.dtype; }
  [[nodiscard]] Device device() const { return impl().storage->device; }
  [[nodiscard]] int64_t element_size() const { return reel::element_size(dtype()); }
  [[nodiscard]] int64_t nbytes() const { return numel() * element_size(); }
  [[nodiscard]] bool is_floating_point() const { return reel::is_floating_point(dtype()); }
  [[nodiscard]] bool is_complex() const { return reel::is_complex(dtype()); }
  [[nodiscard]] bool is_cuda() const { return device().is_cuda(); }
  [[nodiscard]] bool is_contiguous(MemoryFormat format = contiguous_format) const;
  /// The dtype and device, for a new tensor beside this one.
  [[nodiscard]] TensorOptions options() const { return {.dtype = dtype(), .device = device()}; }
  /// Whether both refer to the very same tensor, not merely to the same memory.
  [[nodiscard]] bool is_same(const Tensor& other) const { return impl_ == other.impl_; }

  /// The only element, converted to T. It synchronizes.
  template <class T>
  [[nodiscard]] T item() const {
    return read_item().to<T>();
  }

  /// The elements in row-major order, converted to T. It synchronizes.
  template <class T>
  [[nodiscard]] std::vector<T> to_vector() const {
    try {
      if constexpr (std::is_same_v<T, bool> || !detail::Element<T>) {
        const auto wide =
            to_vector<std::conditional_t<std::is_integral_v<T> && !std::is_same_v<T, bool>, int64_t, double>>();
        return {wide.begin(), wide.end()};
      } else {
        std::vector<T> values(static_cast<size_t>(numel()));
        read_into(values.data(), detail::dtype_of<T>());
        return values;
      }
    } catch (const std::bad_alloc&) {
      fail_vector_too_large();
    } catch (const std::length_error&) {
      fail_vector_too_large();
    }
  }

  /// The address of the first element, on the tensor's device. T must match the dtype, or be void.
  /// It does not synchronize, and the tape does not see writes through it.
  template <class T = void>
  [[nodiscard]] T* data_ptr() const {
    if constexpr (std::is_void_v<T>) {
      return address({});
    } else {
      return static_cast<T*>(address(detail::dtype_of<std::remove_const_t<T>>()));
    }
  }

  /// The elements of a CPU tensor, as `cells[i][j]`. T and Rank must match. The tape does not see writes through it.
  template <class T, size_t Rank>
  [[nodiscard]] TensorAccessor<T, Rank> accessor() const {
    check_accessor(detail::dtype_of<std::remove_const_t<T>>(), Rank);
    return {data_ptr<T>(), shape().data(), strides().data()};
  }

  // The tape (autograd/).
  [[nodiscard]] bool requires_grad() const;
  /// Makes a leaf collect gradients, or stop collecting them.
  Tensor requires_grad_(bool required = true) const;
  /// Whether no recorded op produced this tensor.
  [[nodiscard]] bool is_leaf() const;
  /// The gradient that backward passes have added up; undefined before the first.
  [[nodiscard]] Tensor grad() const;
  /// Replaces the gradient; `{}` removes it.
  void set_grad(const Tensor& gradient) const;
  /// Adds the gradient of this tensor to every leaf that it depends on, and frees that part of the tape.
  void backward() const;
  void backward(const BackwardOptions& options) const;
  /// The same memory without history.
  [[nodiscard]] Tensor detach() const;
  Tensor detach_() const;
  /// Gives this leaf the memory, shape, dtype and device of `data`, for every handle. A gradient of another shape goes.
  void set_data(const Tensor& data) const;
  /// Gives this contiguous tensor another shape, and keeps its leading elements. New ones are uninitialised.
  Tensor resize_(const Shape& shape) const;
  /// Makes grad() work for a tensor that is not a leaf.
  void retain_grad() const;
  /// Calls `hook` with this tensor's gradient in each backward pass. A defined result replaces the gradient.
  HookHandle register_hook(std::function<Tensor(const Tensor&)> hook) const;

  // Conversions (ops/creation). They return this very tensor when there is nothing to do.
  [[nodiscard]] Tensor to(DType dtype) const;
  [[nodiscard]] Tensor to(Device device) const;
  [[nodiscard]] Tensor to(Device device, DType dtype) const;
  [[nodiscard]] Tensor to(MemoryFormat format) const;
  [[nodiscard]] Tensor cpu() const;
  [[nodiscard]] Tensor cuda() const;
  [[nodiscard]] Tensor type_as(const Tensor& other) const;
  [[nodiscard]] Tensor contiguous(MemoryFormat format = contiguous_format) const;
  [[nodiscard]] Tensor clone() const;
  [[nodiscard]] Tensor new_empty(const Shape& shape, const TensorOptions& options = {}) const;
  [[nodiscard]] Tensor new_zeros(const Shape& shape, const TensorOptions& options = {}) const;
  [[nodiscard]] Tensor new_ones(const Shape& shape, const TensorOptions& options = {}) const;
  [[nodiscard]] Tensor new_full(const Shape& shape, Scalar value, const TensorOptions& options = {}) const;
  // On a temporary that came from indexing with tensors these three throw, since the write would be lost.
  Tensor copy_(const Tensor& source) const&;
  Tensor copy_(const Tensor& source) const&&;
  Tensor fill_(Scalar value) const&;
  Tensor fill_(Scalar value) const&&;
  Tensor zero_() const&;
  Tensor zero_() const&&;

  // Views (ops/view). They share this tensor's memory; reshape and flatten copy when they must.
  [[nodiscard]] Tensor view(const Shape& shape) const;
  [[nodiscard]] Tensor view_as(const Tensor& other) const;
  [[nodiscard]] Tensor reshape(const Shape& shape) const;
  [[nodiscard]] Tensor reshape_as(const Tensor& other) const;
  [[nodiscard]] Tensor flatten(int64_t start_dim = 0, int64_t end_dim = -1) const;
  [[nodiscard]] Tensor unflatten(int64_t dim, const Shape& sizes) const;
  [[nodiscard]] Tensor squeeze() const;
  [[nodiscard]] Tensor squeeze(const Dims& dims) const;
  [[nodiscard]] Tensor unsqueeze(int64_t dim) const;
  [[nodiscard]] Tensor permute(const Dims& dims) const;
  [[nodiscard]] Tensor transpose(int64_t dim0, int64_t dim1) const;
  [[nodiscard]] Tensor t() const;
  [[nodiscard]] Tensor mT() const;
  [[nodiscard]] Tensor movedim(int64_t source, int64_t destination) const;
  [[nodiscard]] Tensor expand(const Shape& shape) const;
  [[nodiscard]] Tensor expand_as(const Tensor& other) const;
  [[nodiscard]] Tensor narrow(int64_t dim, int64_t start, int64_t length) const;
  [[nodiscard]] Tensor select(int64_t dim, int64_t index) const;
  [[nodiscard]] Tensor slice(int64_t dim, std::optional<int64_t> start = {}, std::optional<int64_t> end = {},
                             const SliceOptions& options = {}) const;
  [[nodiscard]] Tensor diagonal(const DiagonalOptions& options = {}) const;
  [[nodiscard]] Tensor unfold(int64_t dimension, int64_t size, int64_t step) const;
  [[nodiscard]] Tensor as_strided(const Shape& size, const Strides& stride, const AsStridedOptions& options = {}) const;
  [[nodiscard]] std::vector<Tensor> chunk(int64_t chunks, int64_t dim = 0) const;
  [[nodiscard]] std::vector<Tensor> split(int64_t size, int64_t dim = 0) const;
  [[nodiscard]] std::vector<Tensor> split(std::initializer_list<int64_t> sizes, int64_t dim = 0) const;
  [[nodiscard]] std::vector<Tensor> split(const Shape& sizes, int64_t dim = 0) const;
  [[nodiscard]] std::vector<Tensor> unbind(int64_t dim = 0) const;

  // Elementwise (ops/elementwise). A TensorOrScalar is a tensor or a plain number.
  [[nodiscard]] Tensor abs() const;
  Tensor abs_() const;
  [[nodiscard]] Tensor neg() const;
  Tensor neg_() const;
  [[nodiscard]] Tensor sign() const;
  Tensor sign_() const;
  [[nodiscard]] Tensor reciprocal() const;
  Tensor reciprocal_() const;
  [[nodiscard]] Tensor square() const;
  Tensor square_() const;
  [[nodiscard]] Tensor sqrt() const;
  Tensor sqrt_() const;
  [[nodiscard]] Tensor rsqrt() const;
  Tensor rsqrt_() const;
  [[nodiscard]] Tensor exp() const;
  Tensor exp_() const;
  [[nodiscard]] Tensor expm1() const;
  Tensor expm1_() const;
  [[nodiscard]] Tensor log() const;
  Tensor log_() const;
  [[nodiscard]] Tensor log2() const;
  Tensor log2_() const;
  [[nodiscard]] Tensor log10() const;
  Tensor log10_() const;
  [[nodiscard]] Tensor log1p() const;
  Tensor log1p_() const;
  [[nodiscard]] Tensor sin() const;
  Tensor sin_() const;
  [[nodiscard]] Tensor cos() const;
  Tensor cos_() const;
  [[nodiscard]] Tensor tan() const;
  Tensor tan_() const;
  [[nodiscard]] Tensor asin() const;
  Tensor asin_() const;
  [[nodiscard]] Tensor acos() const;
  Tensor acos_() const;
  [[nodiscard]] Tensor atan() const;
  Tensor atan_() const;
  [[nodiscard]] Tensor sinh() const;
  Tensor sinh_() const;
  [[nodiscard]] Tensor cosh() const;
  Tensor cosh_() const;
  [[nodiscard]] Tensor tanh() const;
  Tensor tanh_() const;
  [[nodiscard]] Tensor sigmoid() const;
  Tensor sigmoid_() const;
  [[nodiscard]] Tensor relu() const;
  Tensor relu_() const;
  [[nodiscard]] Tensor erf() const;
  Tensor erf_() const;
  [[nodiscard]] Tensor erfc() const;
  Tensor erfc_() const;
  [[nodiscard]] Tensor erfinv() const;
  Tensor erfinv_() const;
  [[nodiscard]] Tensor lgamma() const;
  Tensor lgamma_() const;
  [[nodiscard]] Tensor digamma() const;
  Tensor digamma_() const;
  [[nodiscard]] Tensor floor() const;
  Tensor floor_() const;
  [[nodiscard]] Tensor ceil() const;
  Tensor ceil_() const;
  [[nodiscard]] Tensor round() const;
  Tensor round_() const;
  [[nodiscard]] Tensor trunc() const;
  Tensor trunc_() const;
  [[nodiscard]] Tensor add(const TensorOrScalar& other, const AlphaOptions& options = {}) const;
  Tensor add_(const TensorOrScalar& other, const AlphaOptions& options = {}) const;
  [[nodiscard]] Tensor sub(const TensorOrScalar& other, const AlphaOptions& options = {}) const;
  Tensor sub_(const TensorOrScalar& other, const AlphaOptions& options = {}) const;
  [[nodiscard]] Tensor mul(const TensorOrScalar& other) const;
  Tensor mul_(const TensorOrScalar& other) const;
  [[nodiscard]] Tensor div(const TensorOrScalar& other, const DivOptions& options = {}) const;
  Tensor div_(const TensorOrScalar& other, const DivOptions& options = {}) const;
  [[nodiscard]] Tensor pow(const TensorOrScalar& exponent) const;
  Tensor pow_(const TensorOrScalar& exponent) const;
  [[nodiscard]] Tensor remainder(const TensorOrScalar& other) const;
  Tensor remainder_(const TensorOrScalar& other) const;
  [[nodiscard]] Tensor fmod(const TensorOrScalar& other) const;
  Tensor fmod_(const TensorOrScalar& other) const;
  [[nodiscard]] Tensor atan2(const Tensor& other) const;
  Tensor atan2_(const Tensor& other) const;
  [[nodiscard]] Tensor lerp(const Tensor& end, const TensorOrScalar& weight) const;
  Tensor lerp_(const Tensor& end, const TensorOrScalar& weight) const;
  [[nodiscard]] Tensor addcmul(const Tensor& tensor1, const Tensor& tensor2, const ValueOptions& options = {}) const;
  Tensor addcmul_(const Tensor& tensor1, const Tensor& tensor2, const ValueOptions& options = {}) const;
  [[nodiscard]] Tensor addcdiv(const Tensor& tensor1, const Tensor& tensor2, const ValueOptions& options = {}) const;
  Tensor addcdiv_(const Tensor& tensor1, const Tensor& tensor2, const ValueOptions& options = {}) const;
  [[nodiscard]] Tensor clamp(std::optional<Scalar> min, std::optional<Scalar> max = {}) const;
  Tensor clamp_(std::optional<Scalar> min, std::optional<Scalar> max = {}) const;
  [[nodiscard]] Tensor clamp(const Tensor& min, const Tensor& max) const;
  [[nodiscard]] Tensor clamp_min(const TensorOrScalar& min) const;
  Tensor clamp_min_(const TensorOrScalar& min) const;
  [[nodiscard]] Tensor clamp_max(const TensorOrScalar& max) const;
  Tensor clamp_max_(const TensorOrScalar& max) const;
  [[nodiscard]] Tensor masked_fill(const Tensor& mask, const TensorOrScalar& value) const;
  Tensor masked_fill_(const Tensor& mask, const TensorOrScalar& value) const;
  [[nodiscard]] Tensor nan_to_num(const NanToNumOptions& options = {}) const;
  Tensor nan_to_num_(const NanToNumOptions& options = {}) const;
  [[nodiscard]] Tensor maximum(const Tensor& other) const;
  [[nodiscard]] Tensor minimum(const Tensor& other) const;
  [[nodiscard]] Tensor logical_and(const Tensor& other) const;
  [[nodiscard]] Tensor logical_or(const Tensor& other) const;
  [[nodiscard]] Tensor logical_xor(const Tensor& other) const;
  [[nodiscard]] Tensor eq(const TensorOrScalar& other) const;
  [[nodiscard]] Tensor ne(const TensorOrScalar& other) const;
  [[nodiscard]] Tensor lt(const TensorOrScalar& other) const;
  [[nodiscard]] Tensor le(const TensorOrScalar& other) const;
  [[nodiscard]] Tensor gt(const TensorOrScalar& other) const;
  [[nodiscard]] Tensor ge(const TensorOrScalar& other) const;
  [[nodiscard]] Tensor logical_not() const;
  [[nodiscard]] Tensor isnan() const;
  [[nodiscard]] Tensor isinf() const;
  [[nodiscard]] Tensor isfinite() const;
  Tensor& operator+=(const TensorOrScalar& other) &;
  Tensor& operator-=(const TensorOrScalar& other) &;
  Tensor& operator*=(const TensorOrScalar& other) &;
  Tensor& operator/=(const TensorOrScalar& other) &;

  // Reductions (ops/reduce), over all dimensions or the given ones. The third form of each is a template so that
  // GCC 12, which can read `{.keepdim = true}` as the list {1}, prefers the first.
  [[nodiscard]] Tensor sum(const SumOptions& options = {}) const;
  [[nodiscard]] Tensor sum(const Dims& dims, const SumOptions& options) const;
  template <class = void>
  [[nodiscard]] Tensor sum(const Dims& dims) const {
    return sum(dims, {});
  }
  [[nodiscard]] Tensor mean(const SumOptions& options = {}) const;
  [[nodiscard]] Tensor mean(const Dims& dims, const SumOptions& options) const;
  template <class = void>
  [[nodiscard]] Tensor mean(const Dims& dims) const {
    return mean(dims, {});
  }
  [[nodiscard]] Tensor prod(const SumOptions& options = {}) const;
  [[nodiscard]] Tensor prod(const Dims& dims, const SumOptions& options) const;
  template <class = void>
  [[nodiscard]] Tensor prod(const Dims& dims) const {
    return prod(dims, {});
  }
  [[nodiscard]] Tensor amax(const KeepdimOptions& options = {}) const;
  [[nodiscard]] Tensor amax(const Dims& dims, const KeepdimOptions& options) const;
  template <class = void>
  [[nodiscard]] Tensor amax(const Dims& dims) const {
    return amax(dims, {});
  }
  [[nodiscard]] Tensor amin(const KeepdimOptions& options = {}) const;
  [[nodiscard]] Tensor amin(const Dims& dims, const KeepdimOptions& options) const;
  template <class = void>
  [[nodiscard]] Tensor amin(const Dims& dims) const {
    return amin(dims, {});
  }
  [[nodiscard]] Tensor argmax(const KeepdimOptions& options = {}) const;
  [[nodiscard]] Tensor argmax(const Dims& dims, const KeepdimOptions& options) const;
  template <class = void>
  [[nodiscard]] Tensor argmax(const Dims& dims) const {
    return argmax(dims, {});
  }
  [[nodiscard]] Tensor argmin(const KeepdimOptions& options = {}) const;
  [[nodiscard]] Tensor argmin(const Dims& dims, const KeepdimOptions& options) const;
  template <class = void>
  [[nodiscard]] Tensor argmin(const Dims& dims) const {
    return argmin(dims, {});
  }
  [[nodiscard]] Tensor all(const KeepdimOptions& options = {}) const;
  [[nodiscard]] Tensor all(const Dims& dims, const KeepdimOptions& options) const;
  template <class = void>
  [[nodiscard]] Tensor all(const Dims& dims) const {
    return all(dims, {});
  }
  [[nodiscard]] Tensor any(const KeepdimOptions& options = {}) const;
  [[nodiscard]] Tensor any(const Dims& dims, const KeepdimOptions& options) const;
  template <class = void>
  [[nodiscard]] Tensor any(const Dims& dims) const {
    return any(dims, {});
  }
  [[nodiscard]] Tensor logsumexp(const KeepdimOptions& options = {}) const;
  [[nodiscard]] Tensor logsumexp(const Dims& dims, const KeepdimOptions& options) const;
  template <class = void>
  [[nodiscard]] Tensor logsumexp(const Dims& dims) const {
    return logsumexp(dims, {});
  }
  [[nodiscard]] Tensor var(const VarianceOptions& options = {}) const;
  [[nodiscard]] Tensor var(const Dims& dims, const VarianceOptions& options) const;
  template <class = void>
  [[nodiscard]] Tensor var(const Dims& dims) const {
    return var(dims, {});
  }
  [[nodiscard]] Tensor std(const VarianceOptions& options = {}) const;
  [[nodiscard]] Tensor std(const Dims& dims, const VarianceOptions& options) const;
  template <class = void>
  [[nodiscard]] Tensor std(const Dims& dims) const {
    return std(dims, {});
  }
  [[nodiscard]] Tensor max() const;
  [[nodiscard]] ValuesAndIndices max(int64_t dim, const KeepdimOptions& options = {}) const;
  [[nodiscard]] Tensor min() const;
  [[nodiscard]] ValuesAndIndices min(int64_t dim, const KeepdimOptions& options = {}) const;
  [[nodiscard]] Tensor cumsum(int64_t dim, const DTypeOptions& options = {}) const;
  [[nodiscard]] Tensor cumprod(int64_t dim, const DTypeOptions& options = {}) const;
  [[nodiscard]] ValuesAndIndices cummax(int64_t dim) const;
  [[nodiscard]] ValuesAndIndices cummin(int64_t dim) const;
  [[nodiscard]] Tensor softmax(int64_t dim, const DTypeOptions& options = {}) const;
  [[nodiscard]] Tensor log_softmax(int64_t dim, const DTypeOptions& options = {}) const;

  // Complex numbers (ops/complex).
  [[nodiscard]] Tensor conj() const;
  [[nodiscard]] Tensor angle() const;
  /// The conjugate of mT().
  [[nodiscard]] Tensor mH() const;

  // Matrix products (ops/linear).
  [[nodiscard]] Tensor matmul(const Tensor& other) const;
  [[nodiscard]] Tensor mm(const Tensor& mat2) const;
  [[nodiscard]] Tensor bmm(const Tensor& mat2) const;
  [[nodiscard]] Tensor mv(const Tensor& vec) const;
  [[nodiscard]] Tensor dot(const Tensor& other) const;

  // Rearranging (ops/arrange).
  [[nodiscard]] Tensor repeat(const Shape& repeats) const;
  [[nodiscard]] Tensor repeat_interleave(const TensorOrScalar& repeats,
                                         const RepeatInterleaveOptions& options = {}) const;
  [[nodiscard]] Tensor flip(const Dims& dims) const;
  [[nodiscard]] Tensor roll(const Dims& shifts, const RollOptions& options = {}) const;
  [[nodiscard]] Tensor diag(const TriangleOptions& options = {}) const;
  [[nodiscard]] Tensor trace() const;
  [[nodiscard]] Tensor tril(const TriangleOptions& options = {}) const;
  Tensor tril_(const TriangleOptions& options = {}) const;
  [[nodiscard]] Tensor triu(const TriangleOptions& options = {}) const;
  Tensor triu_(const TriangleOptions& options = {}) const;

  // Indexing (ops/index), with NumPy's rules. Integers and slices give a view, tensors and masks a copy.
  [[nodiscard]] Tensor operator[](int64_t index) const;
  [[nodiscard]] Tensor operator[](const Index& index) const;
  [[nodiscard]] Tensor operator[](std::initializer_list<Index> indices) const;
  [[nodiscard]] Tensor index(const std::vector<Index>& indices) const;
  [[nodiscard]] Tensor index_put(const std::vector<Index>& indices, const TensorOrScalar& values,
                                 const IndexPutOptions& options = {}) const;
  Tensor index_put_(const std::vector<Index>& indices, const TensorOrScalar& values,
                    const IndexPutOptions& options = {}) const;
  [[nodiscard]] Tensor gather(int64_t dim, const Tensor& index) const;
  [[nodiscard]] Tensor index_select(int64_t dim, const Tensor& index) const;
  [[nodiscard]] Tensor masked_select(const Tensor& mask) const;
  [[nodiscard]] Tensor nonzero() const;
  [[nodiscard]] Tensor scatter(int64_t dim, const Tensor& index, const TensorOrScalar& src) const;
  Tensor scatter_(int64_t dim, const Tensor& index, const TensorOrScalar& src) const;
  [[nodiscard]] Tensor scatter_add(int64_t dim, const Tensor& index, const Tensor& src) const;
  Tensor scatter_add_(int64_t dim, const Tensor& index, const Tensor& src) const;
  [[nodiscard]] Tensor index_add(int64_t dim, const Tensor& index, const Tensor& source,
                                 const AlphaOptions& options = {}) const;
  Tensor index_add_(int64_t dim, const Tensor& index, const Tensor& source, const AlphaOptions& options = {}) const;
  [[nodiscard]] Tensor index_copy(int64_t dim, const Tensor& index, const Tensor& source) const;
  Tensor index_copy_(int64_t dim, const Tensor& index, const Tensor& source) const;
  [[nodiscard]] Tensor index_fill(int64_t dim, const Tensor& index, Scalar value) const;
  Tensor index_fill_(int64_t dim, const Tensor& index, Scalar value) const;
  [[nodiscard]] Tensor masked_scatter(const Tensor& mask, const Tensor& source) const;
  Tensor masked_scatter_(const Tensor& mask, const Tensor& source) const;
  [[nodiscard]] Tensor scatter_reduce(int64_t dim, const Tensor& index, const Tensor& src, std::string_view reduce,
                                      const ScatterReduceOptions& options = {}) const;
  Tensor scatter_reduce_(int64_t dim, const Tensor& index, const Tensor& src, std::string_view reduce,
                         const ScatterReduceOptions& options = {}) const;

  // Ordering (ops/sort).
  [[nodiscard]] ValuesAndIndices sort(const SortOptions& options = {}) const;
  [[nodiscard]] Tensor argsort(const SortOptions& options = {}) const;
  [[nodiscard]] ValuesAndIndices topk(int64_t k, const TopkOptions& options = {}) const;

  // Sampling (ops/random).
  Tensor uniform_(const UniformOptions& options = {}) const;
  Tensor normal_(const NormalOptions& options = {}) const;
  Tensor bernoulli_(const BernoulliOptions& options = {}) const;
  [[nodiscard]] Tensor multinomial(int64_t num_samples, const MultinomialOptions& options = {}) const;

  /// \cond
  explicit Tensor(detail::Ref<detail::TensorImpl> impl) : impl_(std::move(impl)) {}
  /// The library's own access. What it returns is no part of the interface.
  [[nodiscard]] detail::TensorImpl& impl() const {
    if (!impl_) fail_undefined();
    return *impl_;
  }
  /// \endcond

 private:
  [[noreturn]] static void fail_undefined();
  [[noreturn]] void fail_vector_too_large() const;
  [[nodiscard]] Scalar read_item() const;
  void read_into(void* host, DType dtype) const;
  [[nodiscard]] void* address(std::optional<DType> dtype) const;
  void check_accessor(DType element, int64_t rank) const;

  /// A frozen step that closed over this handle must not go on with the old tensor.
  void note_assignment() const {
    if (impl_) impl_->storage->note_change();
  }

  detail::Ref<detail::TensorImpl> impl_;
};

/// A short list of tensors: `{a, b}` or a std::vector.
using TensorList = detail::SmallVector<Tensor, 4>;

/// A parameter that takes a tensor or a plain number. It refers to the tensor, so it is for parameters only.
class TensorOrScalar {
 public:
  TensorOrScalar(const Tensor& tensor) : tensor_(&tensor) {}
  TensorOrScalar(Scalar scalar) : scalar_(scalar) {}
  template <class T>
    requires std::is_arithmetic_v<T>
  TensorOrScalar(T number) : scalar_(number) {}

  [[nodiscard]] bool is_tensor() const { return tensor_ != nullptr; }
  [[nodiscard]] const Tensor& tensor() const { return *tensor_; }
  [[nodiscard]] Scalar scalar() const { return scalar_; }

 private:
  const Tensor* tensor_ = nullptr;
  Scalar scalar_ = 0;
};

/// What max, min, sort, topk and the like return.
struct ValuesAndIndices {
  Tensor values;
  Tensor indices;

  operator std::tuple<Tensor&, Tensor&>() { return {values, indices}; }
};

struct BackwardOptions {
  Tensor gradient{};                   ///< of the tensor itself; needed unless that has one element
  std::optional<bool> retain_graph{};  ///< keeps the tape for another pass; by default as `create_graph`
  bool create_graph = false;           ///< records the backward pass, for higher derivatives
};

/// Takes a hook off its tensor. Dropping the handle leaves the hook in place.
class HookHandle {
 public:
  HookHandle() = default;
  explicit HookHandle(std::function<void()> remover) : remover_(std::move(remover)) {}

  void remove() {
    if (remover_) std::exchange(remover_, nullptr)();
  }

 private:
  std::function<void()> remover_;
};

/// The values as PyTorch prints them, shortened past 1,000 elements.
[[nodiscard]] std::string to_string(const Tensor& tensor);
std::ostream& operator<<(std::ostream& stream, const Tensor& tensor);

}  // namespace reel

template <>
struct fmt::formatter<reel::Tensor> : reel::detail::TextFormatter<reel::Tensor> {};
