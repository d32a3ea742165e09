#include "reel/io/formats/pickle.h"

#include <charconv>
#include <cstdlib>
#include <map>

#include "reel/io/archive.h"

namespace reel::detail {
namespace {

using Kind = PyValue::Kind;

constexpr size_t buffer_bytes = size_t{1} << 16;
constexpr uint64_t max_kept_string = uint64_t{1} << 16;  // longer ones are no keys, and are skipped unread

[[noreturn]] void malformed(std::string_view what) { refuse("the pickle is malformed: {}", what); }

class Input {
 public:
  Input(Source& source, int64_t offset) : source_(source), next_(offset) {}

  [[nodiscard]] int64_t position() const { return next_ - static_cast<int64_t>(buffer_.size() - used_); }

  char byte() {
    if (used_ == buffer_.size()) {
      buffer_.resize(buffer_bytes);
      buffer_.resize(static_cast<size_t>(source_.read_some(next_, buffer_.data(), buffer_bytes)));
      if (buffer_.empty()) refuse("the pickle is truncated");
      next_ += std::ssize(buffer_);
      used_ = 0;
    }
    return buffer_[used_++];
  }

  std::string bytes(uint64_t count) {
    std::string text;
    while (text.size() < count) text += byte();
    return text;
  }

  uint64_t number(uint64_t width) { return little_endian(bytes(width)); }

  std::string line() {
    std::string text;
    for (char c = byte(); c != '\n'; c = byte()) {
      if (text.size() < max_kept_string) text += c;
    }
    return text;
  }

  void skip(uint64_t count) {
    if (count > static_cast<uint64_t>(source_.size() - position())) refuse("the pickle is truncated");
    if (count <= buffer_.size() - used_) {
      used_ += count;
    } else {
      next_ = position() + static_cast<int64_t>(count);
      used_ = buffer_.size();
    }
  }

 private:
  Source& source_;
  int64_t next_;
  std::string buffer_;
  size_t used_ = 0;
};

/// Pickle's stack machine. The comments give the opcodes' names in Python's pickletools.
class Machine {
 public:
  Machine(Input& input, std::deque<PyValue>& values) : input_(input), values_(values) {}

  const PyValue* run() {
    for (char opcode = input_.byte(); opcode != '.'; opcode = input_.byte()) {
      if (++steps_ > 4 * max_header_values) refuse("the pickle is longer than the limit of {} steps", steps_ - 1);
      if (!plain_value(opcode) && !container(opcode) && !object(opcode) && !bookkeeping(opcode)) {
        malformed(fmt::format("opcode {:#04x} at byte {} is unknown or unsupported", static_cast<uint8_t>(opcode),
                              input_.position() - 1));
      }
    }
    return pop();
  }

 private:
  bool plain_value(char opcode) {
    switch (opcode) {  // clang-format off
      case 'N': push(Kind::none); break;
      case '\x88': push(Kind::boolean).integer = 1; break;                                       // NEWTRUE
      case '\x89': push(Kind::boolean); break;                                                   // NEWFALSE
      case 'K': push(Kind::integer).integer = static_cast<int64_t>(input_.number(1)); break;     // BININT1
      case 'M': push(Kind::integer).integer = static_cast<int64_t>(input_.number(2)); break;     // BININT2
      case 'J': signed_integer(4); break;                                                        // BININT
      case '\x8a': signed_integer(input_.number(1)); break;                                      // LONG1
      case '\x8b': signed_integer(input_.number(4)); break;                                      // LONG4
      case 'I': case 'L': decimal_integer(input_.line()); break;                                 // INT, LONG
      case 'G': push(Kind::real).integer = static_cast<int64_t>(big_endian(input_.bytes(8))); break;  // BINFLOAT
      case 'U': case 'C': case '\x8c': string(input_.number(1)); break;     // SHORT_BIN{STRING,BYTES,UNICODE}
      case 'T': case 'B': case 'X': string(input_.number(4)); break;        // BIN{STRING,BYTES,UNICODE}
      case '\x8e': case '\x8d': case '\x96': string(input_.number(8)); break;  // BIN{BYTES,UNICODE}8, BYTEARRAY8
      case 'F': case 'S': case 'V': input_.line(); push(Kind::opaque); break;  // protocol 0, which has no tensors
      default: return false;
    }  // clang-format on
    return true;
  }

  bool container(char opcode) {
    switch (opcode) {  // clang-format off
      case ')': push(Kind::tuple); break;
      case ']': push(Kind::list); break;
      case '}': push(Kind::dict); break;
      case '\x8f': push(Kind::set); break;
      case '\x85': gather(Kind::tuple, pop_last(1)); break;
      case '\x86': gather(Kind::tuple, pop_last(2)); break;
      case '\x87': gather(Kind::tuple, pop_last(3)); break;
      case 't': gather(Kind::tuple, pop_to_mark()); break;
      case 'l': gather(Kind::list, pop_to_mark()); break;
      case 'd': gather(Kind::dict, pop_to_mark()); break;
      case '\x91': gather(Kind::set, pop_to_mark()); break;  // FROZENSET
      case 'a': extend(Kind::list, pop_last(1)); break;      // APPEND
      case 'e': extend(Kind::list, pop_to_mark()); break;    // APPENDS
      case 's': extend(Kind::dict, pop_last(2)); break;      // SETITEM
      case 'u': extend(Kind::dict, pop_to_mark()); break;    // SETITEMS
      case '\x90': extend(Kind::set, pop_to_mark()); break;  // ADDITEMS
      default: return false;
    }  // clang-format on
    return true;
  }

  bool object(char opcode) {
    switch (opcode) {
      case 'c':  // GLOBAL
        named_global();
        break;
      case '\x93': {  // STACK_GLOBAL
        const std::vector<PyValue*> names = pop_last(2);
        global(names[0]->as_string(), names[1]->as_string());
        break;
      }
      case '\x92':  // NEWOBJ_EX: its keywords count as one more argument
        gather(Kind::tuple, pop_last(2));
        [[fallthrough]];
      case 'R':     // REDUCE
      case '\x81':  // NEWOBJ
        call(pop_last(2));
        break;
      case 'i':  // INST
        gather(Kind::tuple, pop_to_mark());
        named_global();
        std::swap(stack_.back(), stack_[stack_.size() - 2]);
        call(pop_last(2));
        break;
      case 'o': {  // OBJ
        std::vector<PyValue*> parts = pop_to_mark();
        if (parts.empty()) malformed("an object has no class");
        gather(Kind::tuple, {parts.begin() + 1, parts.end()});
        call({parts[0], pop()});
        break;
      }
      case 'b': {  // BUILD
        PyValue* state = pop();
        top()->state = state;
        break;
      }
      case 'Q': {  // BINPERSID
        PyValue* description = pop();
        push(Kind::persistent).arguments = description;
        break;
      }
      case '\x82':  // EXT1, EXT2 and EXT4 name a class by a registered number
      case '\x83':
      case '\x84':
        push(Kind::global).text = fmt::format("extension {}", input_.number(1U << (opcode - '\x82')));
        break;
      default:
        return false;
    }
    return true;
  }

  bool bookkeeping(char opcode) {
    switch (opcode) {  // clang-format off
      case '\x80': if (input_.number(1) > 5) refuse("the pickle has a protocol version above 5"); break;
      case '\x95': input_.skip(8); break;                                        // FRAME
      case '(': marks_.push_back(stack_.size()); break;
      case '0': if (stack_.size() > floor()) pop(); else pop_to_mark(); break;   // POP
      case '1': pop_to_mark(); break;                                            // POP_MARK
      case '2': stack_.push_back(top()); break;                                  // DUP
      case 'q': remember(input_.number(1)); break;                               // BINPUT
      case 'r': remember(input_.number(4)); break;                               // LONG_BINPUT
      case 'p': remember(std::strtoull(input_.line().c_str(), nullptr, 10)); break;
      case '\x94': remember(memo_.size()); break;                                // MEMOIZE
      case 'h': recall(input_.number(1)); break;                                 // BINGET
      case 'j': recall(input_.number(4)); break;                                 // LONG_BINGET
      case 'g': recall(std::strtoull(input_.line().c_str(), nullptr, 10)); break;
      default: return false;
    }  // clang-format on
    return true;
  }

  PyValue& push(Kind kind) {
    if (values_.size() == max_header_values)
      refuse("the pickle has more values than the limit of {}", max_header_values);
    values_.push_back({kind, static_cast<uint32_t>(values_.size())});
    stack_.push_back(&values_.back());
    return values_.back();
  }

  [[nodiscard]] size_t floor() const { return marks_.empty() ? 0 : marks_.back(); }

  PyValue* top() {
    if (stack_.size() <= floor()) malformed("its stack runs out");
    return stack_.back();
  }

  PyValue* pop() { return pop_last(1)[0]; }

  std::vector<PyValue*> pop_last(size_t count) {
    if (stack_.size() - floor() < count) malformed("its stack runs out");
    std::vector<PyValue*> last(stack_.end() - static_cast<ptrdiff_t>(count), stack_.end());
    stack_.resize(stack_.size() - count);
    return last;
  }

  std::vector<PyValue*> pop_to_mark() {
    if (marks_.empty()) malformed("a mark is missing");
    std::vector<PyValue*> last = pop_last(stack_.size() - floor());
    marks_.pop_back();
    return last;
  }

  void gather(Kind kind, const std::vector<PyValue*>& items) {
    push(kind);
    extend(kind, items);
  }

  void extend(Kind kind, const std::vector<PyValue*>& items) {
    PyValue& target = *top();
    if (target.kind != kind && target.kind != Kind::call) malformed("items are added to something that has none");
    if (kind == Kind::dict && items.size() % 2 != 0) malformed("a key has no value");
    target.items.insert(target.items.end(), items.begin(), items.end());
  }

  void call(const std::vector<PyValue*>& callee_and_arguments) {
    PyValue& value = push(Kind::call);
    value.callee = callee_and_arguments[0];
    value.arguments = callee_and_arguments[1];
  }

  void named_global() {
    const std::string module = input_.line();
    global(module, input_.line());
  }

  void global(const std::string& module, const std::string& name) {
    if (module.size() + name.size() > 1000) malformed("the name of a class is too long");
    push(Kind::global).text = module + "." + name;
  }

  void string(uint64_t bytes) {
    if (bytes <= max_kept_string) {
      push(Kind::string).text = input_.bytes(bytes);
    } else {
      input_.skip(bytes);
      push(Kind::opaque);
    }
  }

  void signed_integer(uint64_t width) {
    if (width > 8) {
      input_.skip(width);
      push(Kind::opaque);
      return;
    }
    const uint64_t unused_bits = (64 - 8 * width) % 64;
    push(Kind::integer).integer = static_cast<int64_t>(input_.number(width) << unused_bits) >> unused_bits;
  }

  void decimal_integer(const std::string& digits) {
    int64_t value = 0;
    const bool fits = std::from_chars(digits.data(), digits.data() + digits.size(), value).ec == std::errc();
    push(digits == "00" || digits == "01" ? Kind::boolean : fits ? Kind::integer : Kind::opaque).integer = value;
  }

  void remember(uint64_t slot) {
    if (memo_.size() == max_header_values) malformed("its memo is larger than its values can be");
    memo_[slot] = top();
  }

  void recall(uint64_t slot) {
    const auto found = memo_.find(slot);
    if (found == memo_.end()) malformed("it refers to a value that it never stored");
    stack_.push_back(found->second);
  }

  Input& input_;
  std::deque<PyValue>& values_;
  std::vector<PyValue*> stack_;
  std::vector<size_t> marks_;
  std::map<uint64_t, PyValue*> memo_;
  size_t steps_ = 0;
};

}  // namespace

const PyValue& PyValue::at(size_t index) const {
  if (!is_sequence() || index >= items.size()) malformed("a tuple is missing or too short");
  return *items[index];
}

int64_t PyValue::as_integer() const {
  if (kind != Kind::integer) malformed("a size or an offset is no 64-bit integer");
  return integer;
}

const std::string& PyValue::as_string() const {
  if (kind != Kind::string) malformed("a name is no string");
  return text;
}

Pickle::Pickle(Source& source, int64_t offset) {
  Input input(source, offset);
  root = Machine(input, values).run();
  end = input.position();
}

}  // namespace reel::detail
