#include <set>

#include "arguments/arguments.h"
#include "reel/autograd/backward.h"
#include "reel/tensor/layout.h"
#include "reel/tensor/memory.h"

namespace reel::testing {
namespace {

/// `sum` will do for `sum_`, `view` for `view_as`, and `Normal` for `Normal::sample`.
bool names(const BadArgumentRow& row, std::string_view message) {
  std::string_view name = row.name;
  if (name.starts_with("vision::")) name.remove_prefix(8);
  name = name.substr(0, name.find("::"));
  for (const std::string_view suffix : {"_", "_as", "_all", "_with_indices"}) {
    if (name.ends_with(suffix)) name.remove_suffix(suffix.size());
  }
  const std::string_view op = message.substr(0, message.find(": "));
  if (op.find(name) != std::string_view::npos) return true;
  return row.built_on != nullptr &&
         fmt::format(" {} ", row.built_on).find(fmt::format(" {} ", op)) != std::string::npos;
}

void check_results(const TensorList& results) {
  for (const Tensor& result : results) {
    REQUIRE(result.defined());
    detail::check_shape("the result", result.shape());
    const int64_t end = result.storage_offset() + detail::extent(result.impl().layout);
    CHECK((result.numel() == 0 || end * result.element_size() <= result.impl().storage->bytes));
    // A view may be far larger than its memory.
    if (result.requires_grad() && result.numel() < 1 << 20)
      (result.is_complex() ? result.abs() : result).sum().backward({.retain_graph = true});
  }
  synchronize();
}

/// What is wrong with the op's response, if anything.
std::string response(const BadArgumentRow& row, Arguments& arguments, int tensors) {
  const Arguments::Fault& fault = arguments.fault();
  TensorList results;
  try {
    results = row.call(arguments);
    synchronize();
  } catch (const Error& error) {
    // The refusal of a complex tensor may come from a formula or a kernel within the op.
    const bool is_named = names(row, error.what()) || fault.description == "is complex";
    // Neither a lack of memory nor the lack of a GPU is the op's own refusal.
    const bool is_excused = dynamic_cast<const OutOfMemory*>(&error) != nullptr || fault.is_misplaced;
    if (fault.description.empty()) return fmt::format("is refused: {}", error.what());
    return is_named || is_excused ? "" : fmt::format("gets an error without the op's name: {}", error.what());
  } catch (const std::exception& error) {
    return fmt::format("throws what is no reel::Error: {}", error.what());
  }
  if (fault.is_misplaced) return fault.must_refuse && tensors > 1 ? "is accepted" : "";
  if (fault.must_refuse) return "is accepted";
  try {
    check_results(results);
  } catch (const OutOfMemory&) {
  } catch (const std::exception& error) {
    return fmt::format("is accepted, but then: {}", error.what());
  }
  return {};
}

void check_row(const BadArgumentRow& row) {
  INFO(std::string(row.name));
  Arguments good(Arguments::none, 0);
  if (const std::string wrong = response(row, good, 0); !wrong.empty()) {
    FAIL_CHECK(fmt::format("{}: the good call {}", row.name, wrong));
    return;
  }
  const int64_t allocated = memory_stats().allocated;
  for (int slot = good.tensors() > 1 ? Arguments::all_tensors : 0; slot < good.slots(); ++slot) {
    for (int way = 0;; ++way) {
      INFO("argument ", slot, ", way ", way);
      Arguments bad(slot, way);
      const std::string wrong = response(row, bad, good.tensors());
      if (bad.fault().description.empty()) break;
      CHECK_MESSAGE(wrong.empty(), fmt::format("{}: an argument that {} {}", row.name, bad.fault().description, wrong));
    }
  }
  CHECK_MESSAGE(memory_stats().allocated == allocated, "a refusal leaks");
}

void check_rows(const BadArgumentRows& rows) {
  // So that an absurd size is refused at once, whatever the system would promise. cuDNN's dropout keeps 6 MiB.
  set_memory_limit(memory_stats().allocated + (default_device().is_cuda() ? 32 << 20 : 4 << 20));
  for (size_t i = 0; i < rows.size(); ++i) {
    if (is_mine(i)) check_row(rows[i]);
  }
  set_memory_limit({});
}

}  // namespace

DEVICE_TEST("bad arguments: elementwise ops") { check_rows(elementwise_rows()); }
DEVICE_TEST("bad arguments: tensor ops") { check_rows(tensor_rows()); }
DEVICE_TEST("bad arguments: layers") { check_rows(layer_rows()); }
DEVICE_TEST("bad arguments: composite ops") { check_rows(composite_rows()); }
DEVICE_TEST("bad arguments: modules, optimizers and loaders") { check_rows(module_rows()); }

TEST_CASE("every public op has a row in the table of bad arguments") {
  std::set<std::string_view> covered;
  for (const auto rows : {elementwise_rows, tensor_rows, layer_rows, composite_rows}) {
    for (const BadArgumentRow& row : rows()) {
      const std::string_view name = row.name;
      covered.insert(name.substr(name.rfind(':') + 1));
    }
  }
  const std::vector<std::string> declared{
#include "public_ops.inc"
  };
  CHECK(declared.size() > 300);
  for (const std::string& name : declared) CHECK_MESSAGE(covered.contains(name), name);
}

}  // namespace reel::testing
