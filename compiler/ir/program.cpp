#include "reel/compiler/ir/program.h"

#include <algorithm>
#include <mutex>
#include <unordered_map>

#include "reel/runtime/intern.h"
#include "reel/tensor/layout.h"

namespace reel::detail::capture {
namespace {

struct Holds {
  static Holds& all() {
    static auto* holds = new Holds;
    return *holds;
  }

  std::recursive_mutex mutex;
  std::unordered_map<const Storage*, std::weak_ptr<Hold>> by_storage;
};

const char* name_of(const Instruction& instruction) {
  return instruction.primitive ? instruction.primitive->name() : "a CPU scalar";
}

bool same_content(const Buffer& a, const Buffer& b) {
  if (a.kind != b.kind || a.device != b.device || a.bytes != b.bytes) return false;
  if (a.kind == Buffer::Kind::external) return a.hold == b.hold;
  return true;
}

bool same_attributes(const Instruction& a, const Instruction& b) {
  if (!a.primitive || !b.primitive) return a.primitive == b.primitive;
  Key first;
  Key second;
  a.primitive->describe(first);
  b.primitive->describe(second);
  return first.words == second.words;
}

/// A number's type is the kernel's secret, but small integers are no likely doubles.
std::string spelled(int64_t bits) {
  constexpr int64_t small = int64_t{1} << 40;
  return bits > -small && bits < small ? fmt::format("{}", bits) : fmt::format("{}", std::bit_cast<double>(bits));
}

}  // namespace

std::shared_ptr<Hold> Hold::on(Storage& storage) {
  const std::scoped_lock lock(Holds::all().mutex);
  std::weak_ptr<Hold>& known = Holds::all().by_storage[&storage];
  std::shared_ptr<Hold> hold = known.lock();
  if (!hold) known = hold = std::make_shared<Hold>(storage);
  return hold;
}

Hold::~Hold() {
  const std::scoped_lock lock(Holds::all().mutex);
  if (Holds::all().by_storage[storage.get()].expired()) Holds::all().by_storage.erase(storage.get());
}

std::shared_ptr<Mirror> Hold::mirror(int64_t offset, int64_t count, DType dtype) {
  const std::scoped_lock lock(Holds::all().mutex);
  std::weak_ptr<Mirror>& known = mirrors_[{offset, count, dtype}];
  std::shared_ptr<Mirror> found = known.lock();
  if (!found) known = found = std::make_shared<Mirror>();
  return found;
}

bool Program::covers(const Use& use) const {
  return is_dense(use.layout) && use.layout.shape.numel() * element_size(use.layout.dtype) == buffers[use.buffer].bytes;
}

std::vector<bool> Program::written() const {
  std::vector<bool> is_written(buffers.size());
  for (const Instruction& instruction : instructions) {
    for (const Use& use : instruction.uses) {
      if (use.writes()) is_written[use.buffer] = true;
    }
  }
  return is_written;
}

std::vector<bool> Program::visible() const {
  std::vector<bool> is_visible;
  for (const Buffer& buffer : buffers) is_visible.push_back(buffer.kind != Buffer::Kind::temporary);
  for (const Use& result : results) {
    if (result.buffer != none) is_visible[result.buffer] = true;
  }
  return is_visible;
}

const char* joined_name(const std::vector<const char*>& ops) {
  std::string name;
  for (size_t i = 0; i < std::min<size_t>(ops.size(), 4); ++i) name += fmt::format("{}{}", i > 0 ? "+" : "", ops[i]);
  return intern(name);
}

std::string to_string(const Program& program) {
  std::string text;
  for (const Instruction& instruction : program.instructions) {
    std::string ops;
    for (const char* op : instruction.ops) ops += fmt::format("{}{}", ops.empty() ? "" : " + ", op);
    const auto output =
        std::max_element(instruction.uses.begin(), instruction.uses.end(), [](const Use& a, const Use& b) {
          return std::pair(a.writes(), a.layout.shape.numel()) < std::pair(b.writes(), b.layout.shape.numel());
        });
    text += fmt::format("  {} {} {}\n", ops, output->layout.dtype, output->layout.shape);
  }
  return text;
}

std::string first_difference(const Program& recorded, const Program& traced) {
  const auto same_use = [&](const Use& a, const Use& b) {
    if (a.buffer != b.buffer || a.buffer == none) return a.buffer == b.buffer;
    return same_content(recorded.buffers[a.buffer], traced.buffers[b.buffer]) && a.layout.shape == b.layout.shape &&
           a.layout.strides == b.layout.strides && a.layout.offset == b.layout.offset &&
           a.layout.dtype == b.layout.dtype;
  };
  const std::vector<bool> is_written = recorded.written();
  const auto same_constant = [&](const Use& use) {
    if (use.buffer == none || is_written[use.buffer] || recorded.buffers[use.buffer].kind != Buffer::Kind::owned)
      return true;
    const Storage& was = *recorded.buffers[use.buffer].hold->storage;
    return was.device.is_cuda() || was.bytes == 0 ||
           std::memcmp(was.data, traced.buffers[use.buffer].hold->storage->data, was.bytes) == 0;
  };

  for (size_t i = 0; i < std::min(recorded.instructions.size(), traced.instructions.size()); ++i) {
    const Instruction& was = recorded.instructions[i];
    const Instruction& is = traced.instructions[i];
    const std::string where = fmt::format("launch {}, {},", i, name_of(was));
    if (std::string_view(name_of(was)) != name_of(is)) return fmt::format("{} is now {}", where, name_of(is));
    if (!std::equal(was.uses.begin(), was.uses.end(), is.uses.begin(), is.uses.end(), same_use))
      return where + " now works on other tensors";
    if (!std::all_of(was.uses.begin(), was.uses.end(), same_constant))
      return where + " now reads other values from the host";
    if (!same_attributes(was, is) || was.numbers.size() != is.numbers.size()) return where + " now has other options";
    for (size_t n = 0; n < was.numbers.size(); ++n) {
      if (was.numbers[n] != is.numbers[n])
        return fmt::format("{} was given {} and now {}", where, spelled(was.numbers[n].bits),
                           spelled(is.numbers[n].bits));
    }
  }
  if (recorded.instructions.size() != traced.instructions.size()) {
    return fmt::format("there were {} launches and now {}", recorded.instructions.size(), traced.instructions.size());
  }
  const bool same_results = std::equal(recorded.results.begin(), recorded.results.end(), traced.results.begin(),
                                       traced.results.end(), same_use);
  return same_results ? "" : "it now returns other tensors";
}

}  // namespace reel::detail::capture
