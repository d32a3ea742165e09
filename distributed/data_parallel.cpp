#include "reel/distributed/data_parallel.h"

#include <algorithm>

#include "reel/autograd/grad_mode.h"
#include "reel/autograd/listener.h"
#include "reel/compiler/expr/copy.h"
#include "reel/distributed/collective.h"
#include "reel/distributed/session.h"
#include "reel/ops/multi_tensor/multi_tensor.h"
#include "reel/ops/multi_tensor/scaled_copy.kernel.h"
#include "reel/runtime/guards.h"

namespace reel {
namespace detail {
namespace {

constexpr std::string_view op = "DataParallel";

/// Tensors of one dtype and device that are communicated as one flat tensor.
struct Bucket {
  std::vector<Tensor> members;
  std::vector<int64_t> offsets;
  int64_t elements = 0;
  size_t last_position = 0;  ///< of its members, in the list that was bucketed
  int64_t awaited = 0;       ///< members that the backward pass has yet to complete
  Tensor flat;

  /// A member's place, with the member's order of strides, so that both can be walked as flat arrays.
  [[nodiscard]] Tensor slot(size_t index) const {
    const Layout& layout = layout_of(members[index]);
    return alias(flat, {layout.shape, strides_like(layout.shape, layout.strides), offsets[index], layout.dtype});
  }

  /// After the slots comes one number for each member, which is 0 if no rank has a gradient for it.
  [[nodiscard]] Tensor marks() const { return alias(flat, {{std::ssize(members)}, {1}, elements, flat.dtype()}); }

  void allocate_flat() {
    flat = allocate({elements + std::ssize(members)}, members[0].dtype(), members[0].device());
    fill_with(marks(), 1);
  }
};

/// Buckets in the order in which `tensors` fills them.
std::vector<Bucket> make_buckets(const std::vector<Tensor>& tensors, double most_bytes) {
  constexpr int64_t alignment = 8;  // elements, for vector loads
  std::vector<Bucket> buckets;
  for (size_t position = 0; position < tensors.size(); ++position) {
    const Tensor& tensor = tensors[position];
    const auto open = std::find_if(buckets.rbegin(), buckets.rend(), [&](const Bucket& bucket) {
      return bucket.members[0].dtype() == tensor.dtype() && bucket.members[0].device() == tensor.device();
    });
    const bool has_room =
        open != buckets.rend() && static_cast<double>(open->elements * element_size(tensor.dtype())) < most_bytes;
    Bucket& bucket = has_room ? *open : buckets.emplace_back();
    bucket.members.push_back(tensor);
    bucket.offsets.push_back(bucket.elements);
    bucket.elements += round_up(tensor.numel(), alignment);
    bucket.last_position = position;
  }
  std::sort(buckets.begin(), buckets.end(),
            [](const Bucket& a, const Bucket& b) { return a.last_position < b.last_position; });
  return buckets;
}

/// Targets and their sources.
using Copies = std::vector<std::pair<Tensor, Tensor>>;

void copy_all(const Copies& copies, double factor = 1) {
  MultiTensor all("bucket_copy", rule_type<ScaledCopyRule>);
  all.begin_group({HostValue::real(factor)});
  for (const auto& [target, source] : copies) all.add({target, source});
  all.run();
}

/// Gives floating-point tensors the values that they have on rank 0.
void follow_rank_0(const std::vector<Tensor>& tensors, double bucket_bytes) {
  const bool is_source = Session::current().rank == 0;
  for (Bucket& bucket : make_buckets(tensors, bucket_bytes)) {
    bucket.allocate_flat();
    Copies copies;
    for (size_t i = 0; i < bucket.members.size(); ++i) {
      auto& [target, source] = copies.emplace_back(bucket.members[i], bucket.slot(i));
      if (is_source) std::swap(target, source);
    }
    if (is_source) copy_all(copies);
    launch_collective(Collective(Collective::Kind::broadcast), bucket.flat);
    if (!is_source) copy_all(copies);
  }
}

/// One line for each thing on which the ranks' collectives depend.
std::string outline(const nn::Module& model, const distributed::DataParallelOptions& options) {
  std::string text =
      fmt::format("broadcast_buffers = {} and bucket_cap_mb = {}\n", options.broadcast_buffers, options.bucket_cap_mb);
  for (const nn::NamedTensors& tensors : {model.named_parameters(), model.named_buffers()}) {
    for (const auto& [name, tensor] : tensors) {
      text +=
          fmt::format("'{}', {} {} with strides {} on {}{}\n", name, tensor.dtype(), tensor.shape(), tensor.strides(),
                      tensor.is_cuda() ? "a GPU" : "the CPU", tensor.requires_grad() ? ", trained" : "");
    }
  }
  return text + "nothing more\n";
}

/// Throws on every rank if any rank's outline differs from that of rank 0.
void check_same_everywhere(const std::string& mine, const distributed::World& world) {
  std::string first = mine;
  Session::current().share(first);
  const int64_t candidate = mine == first ? world.size() : world.rank();
  const auto culprit = world.all_reduce(from_host(&candidate, {}, int64, Device::cpu()), {.op = "min"}).item<int64_t>();
  if (culprit == world.size()) return;

  std::string theirs = mine;
  Session::current().share(theirs, static_cast<int>(culprit));
  const auto differs = std::mismatch(first.begin(), first.end(), theirs.begin(), theirs.end()).first - first.begin();
  const size_t start = std::string_view(first).substr(0, differs).rfind('\n') + 1;
  const auto line_of = [&](const std::string& text) { return text.substr(start, text.find('\n', start) - start); };
  fail(op, "the models differ: rank 0 has {}, where rank {} has {}", line_of(first), culprit, line_of(theirs));
}

/// The averaging of one backward pass. Buckets are reduced in a fixed order, whichever parameters a rank has used.
class Averaging final : public BackwardListener::Follower {
 public:
  Averaging(const std::vector<Tensor>& trained, std::vector<Tensor> buffers, const BackwardListener::Awaited& leaves,
            double bucket_bytes, bool& is_running)
      : buckets_(make_buckets(trained, bucket_bytes)),
        buffers_(std::move(buffers)),
        bucket_bytes_(bucket_bytes),
        is_running_(is_running) {
    for (Bucket& bucket : buckets_) {
      for (const Tensor& parameter : bucket.members) {
        const TapeNode* leaf = gradient_holder(parameter.impl());
        if (leaves.contains(leaf) && bucket_of_.emplace(leaf, &bucket).second) ++bucket.awaited;
      }
    }
    is_running_ = true;
  }

  ~Averaging() override {
    is_running_ = false;
    try {
      // After an exception, a bucket's memory must not be reused while its all-reduce is in flight.
      for (size_t i = received_; i < sent_; ++i) await(buckets_[i].flat);
    } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): the first exception is the one to report
    }
  }
  Averaging(const Averaging&) = delete;
  Averaging& operator=(const Averaging&) = delete;

  void on_complete(const TapeNode& leaf) override {
    const auto found = bucket_of_.find(&leaf);
    if (found == bucket_of_.end()) return;
    --found->second->awaited;
    for (; sent_ < buckets_.size() && buckets_[sent_].awaited == 0; ++sent_) send(buckets_[sent_]);
  }

  void finish() override {
    for (; sent_ < buckets_.size(); ++sent_) send(buckets_[sent_]);
    for (; received_ < sent_; ++received_) receive(buckets_[received_]);
    follow_rank_0(buffers_, bucket_bytes_);
  }

 private:
  /// A replay cannot look at the marks, so a captured step claims a gradient for every parameter.
  static bool is_captured() { return is_recording(); }

  static void send(Bucket& bucket) {
    const NoGrad no_grad;
    bucket.allocate_flat();
    Copies copies;
    for (size_t i = 0; i < bucket.members.size(); ++i) {
      if (Tensor gradient = bucket.members[i].grad(); gradient.defined()) {
        copies.emplace_back(bucket.slot(i), std::move(gradient));
        continue;
      }
      fill_with(bucket.slot(i), 0);
      if (!is_captured()) fill_with(bucket.marks().select(0, static_cast<int64_t>(i)), 0);
    }
    copy_all(copies, 1.0 / Session::current().size);
    Collective sum(Collective::Kind::all_reduce);
    sum.overlaps = true;
    launch_collective(sum, bucket.flat);
  }

  static void receive(const Bucket& bucket) {
    const NoGrad no_grad;
    await(bucket.flat);
    Tensor marks;  // Only a rank that lacks a gradient has to synchronize to read them.
    Copies copies;
    for (size_t i = 0; i < bucket.members.size(); ++i) {
      const Tensor& parameter = bucket.members[i];
      if (!parameter.grad().defined()) {
        if (!is_captured()) {
          if (!marks.defined()) marks = bucket.marks().to(Device::cpu());
          if (marks.select(0, static_cast<int64_t>(i)).item<double>() == 0) continue;
        }
        parameter.set_grad(allocate_like(parameter));
      }
      copies.emplace_back(parameter.grad(), bucket.slot(i));
    }
    copy_all(copies);
  }

  std::vector<Bucket> buckets_;
  std::vector<Tensor> buffers_;
  double bucket_bytes_;
  bool& is_running_;
  std::unordered_map<const TapeNode*, Bucket*> bucket_of_;
  size_t sent_ = 0;
  size_t received_ = 0;
};

/// The latest first, since a model that is made later tends to come later in the forward pass.
std::vector<BackwardListener*>& averagers() {
  static auto* all = new std::vector<BackwardListener*>;
  return *all;
}

}  // namespace
}  // namespace detail

namespace distributed {

class DataParallel::Averager final : public detail::BackwardListener {
 public:
  Averager(const nn::Module& model, const World& world, const DataParallelOptions& options)
      : parameters_(model.parameters()), bucket_bytes_(options.bucket_cap_mb * (1 << 20)) {
    detail::check_same_everywhere(detail::outline(model, options), world);
    for (const Tensor& parameter : parameters_) detail::copy_into(parameter, world.broadcast(parameter));
    for (const Tensor& buffer : model.buffers()) {
      if (detail::may_overlap_itself(detail::layout_of(buffer))) continue;  // an expanded constant
      detail::copy_into(buffer, world.broadcast(buffer));
      if (options.broadcast_buffers && buffer.is_floating_point()) buffers_.push_back(buffer);
    }
    // Gradients tend to be complete in the reverse order of registration.
    std::reverse(parameters_.begin(), parameters_.end());

    detail::averagers().insert(detail::averagers().begin(), this);
    detail::backward_listeners = &detail::averagers();
    detail::draw_as_rank(generator_, world.rank());
    detail::invalidate_recordings();
  }

  ~Averager() override {
    detail::invalidate_recordings();
    std::erase(detail::averagers(), this);
    if (!detail::averagers().empty()) return;
    detail::backward_listeners = nullptr;
    detail::draw_as_rank(generator_, 0);
  }
  Averager(const Averager&) = delete;
  Averager& operator=(const Averager&) = delete;

  std::unique_ptr<Follower> follow(const Awaited& leaves, bool retains_graph) override {
    const auto is_reached = [&](const Tensor& parameter) {
      return leaves.contains(detail::gradient_holder(parameter.impl()));
    };
    if (std::none_of(parameters_.begin(), parameters_.end(), is_reached) || !is_syncing->get()) return nullptr;
    if (is_running_)
      detail::fail(detail::op,
                   "a backward pass inside another reaches the model; use autograd::grad for the inner one");
    std::vector<Tensor> trained = parameters_;
    std::erase_if(trained, [](const Tensor& parameter) { return !parameter.requires_grad(); });
    // A tape that is kept may have saved a buffer.
    return std::make_unique<detail::Averaging>(trained, retains_graph ? std::vector<Tensor>() : buffers_, leaves,
                                               bucket_bytes_, is_running_);
  }

  const detail::Ref<detail::Switch> is_syncing = detail::make_ref<detail::Switch>(true);

 private:
  std::vector<Tensor> parameters_;
  std::vector<Tensor> buffers_;
  double bucket_bytes_;
  Generator generator_ = default_generator();
  bool is_running_ = false;
};

DataParallel::DataParallel(nn::Module& model, const World& world, const DataParallelOptions& options) {
  if (!(options.bucket_cap_mb > 0))
    detail::fail(detail::op, "bucket_cap_mb must be above 0, not {}", options.bucket_cap_mb);
  if (world.size() > 1) averager_ = std::make_unique<Averager>(model, world, options);
}

DataParallel::~DataParallel() = default;

DataParallel::NoSync::NoSync(const DataParallel& parallel)
    : parallel_(parallel), was_syncing_(parallel.averager_ && parallel.averager_->is_syncing->get()) {
  if (was_syncing_) parallel_.averager_->is_syncing->set(false);
}

DataParallel::NoSync::~NoSync() {
  if (was_syncing_) parallel_.averager_->is_syncing->set(true);
}

}  // namespace distributed
}  // namespace reel
