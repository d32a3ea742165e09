// The two containers of PyTorch. The zip archive has data.pkl, and each storage as data/KEY; TorchScript and libtorch
// add code/. The stream before 1.6 has five pickles (magic, version, system, object, keys), then the storages.
#include <algorithm>

#include "reel/io/formats/formats.h"
#include "reel/io/formats/torch_tensors.h"
#include "reel/io/formats/zip.h"

namespace reel::detail {
namespace {

class ZipContainer final : public TorchContainer {
 public:
  ZipContainer(Zip& zip, std::string root) : zip_(zip), root_(std::move(root)) {
    const std::string order = text_of("byteorder");
    if (!order.empty() && order != "little" && order != "big") refuse("its record of the byte order is damaged");
    big_endian = order == "big";
    has_script_modules = zip_.find(root_ + "constants.pkl") != nullptr;
  }

  Place locate(const std::string& key) override {
    SourcePtr& source = storages_[key];
    if (!source) source = open("data/" + key);
    if (!source) refuse("its storage data/{} is missing from the archive", key);
    return {source, 0, source->size()};
  }

  const std::set<std::string>* state_names(std::string_view script_class) override {
    const std::string module(script_class.substr(0, script_class.rfind('.')));
    if (scanned_modules_.insert(module).second) scan_declarations(module);
    const auto found = state_names_.find(script_class);
    return found == state_names_.end() ? nullptr : &found->second;
  }

  /// Null if there is no such record. torch.save can be told to leave out checksums.
  SourcePtr open(const std::string& record) {
    const Zip::Member* member = zip_.find(root_ + record);
    return member != nullptr ? zip_.open(*member, true) : nullptr;
  }

 private:
  std::string text_of(const std::string& record) {
    const SourcePtr source = open(record);
    if (!source) return "";
    if (source->size() > max_header_bytes) refuse("{} is too large; the limit is {} bytes", record, max_header_bytes);
    std::string text = source->read(0, source->size());
    source->verify();
    return text;
  }

  /// Takes only the lines `__parameters__ = ["weight", ]` and `__buffers__ = []` that open each class.
  void scan_declarations(const std::string& module) {
    std::string file = module;
    std::replace(file.begin(), file.end(), '.', '/');
    const std::string code = text_of("code/" + file + ".py");
    std::string current;
    std::set<std::string> names;
    for (size_t start = 0, end = 0; start < code.size(); start = end + 1) {
      end = std::min(code.find('\n', start), code.size());
      const std::string_view line = std::string_view(code).substr(start, end - start);
      if (line.starts_with("class ")) {
        current = fmt::format("{}.{}", module, line.substr(6, line.find_first_of("(:") - 6));
        names.clear();
        if (line.find('(') == std::string_view::npos) state_names_[current] = {};  // a plain class, not a module
      }
      const bool lists_buffers = line.starts_with("  __buffers__ = [");
      if (!lists_buffers && !line.starts_with("  __parameters__ = [")) continue;
      for (size_t open = line.find('"'); open != std::string_view::npos;) {
        const size_t close = line.find("\", ", open + 1);
        if (close == std::string_view::npos) break;
        names.emplace(line.substr(open + 1, close - open - 1));
        open = line.find('"', close + 1);
      }
      // Older archives do not list their buffers, and get no entry.
      if (lists_buffers) state_names_[current] = std::exchange(names, {});
    }
  }

  Zip& zip_;
  std::string root_;
  std::map<std::string, SourcePtr> storages_;
  std::set<std::string> scanned_modules_;
  std::map<std::string, std::set<std::string>, std::less<>> state_names_;
};

class StreamContainer final : public TorchContainer {
 public:
  StreamContainer(const SourcePtr& source, const Pickle& object) {
    // Each storage starts with its number of elements, whose size only the object's pickle tells.
    std::map<std::string, int64_t> widths;
    for (const PyValue& value : object.values) {
      if (!StorageReference::describes_one(value)) continue;
      const StorageReference storage(value);
      widths.emplace(storage.key, storage.element_bytes);
    }
    const Pickle keys(*source, object.end);
    int64_t offset = keys.end;
    for (const PyValue* key : keys.root->items) {
      const auto width = widths.find(key->as_string());
      if (width == widths.end()) refuse("it is damaged: no tensor uses storage '{}'", key->text);
      const int64_t bytes = storage_bytes(static_cast<int64_t>(little_endian(source->read(offset, 8))), width->second);
      offset += 8;
      if (bytes > source->size() - offset) refuse("it is truncated in storage '{}', of {} bytes", key->text, bytes);
      places_[key->text] = {source, offset, bytes};
      offset += bytes;
    }
  }

  Place locate(const std::string& key) override {
    const auto found = places_.find(key);
    if (found == places_.end()) refuse("its storage '{}' is missing from the file", key);
    return found->second;
  }

 private:
  std::map<std::string, Place> places_;
};

}  // namespace

std::optional<std::string> find_torch_root(const Zip& zip) {
  std::optional<std::string> root;
  for (const Zip::Member& member : zip.members()) {
    const std::string folder = folder_of(member.name);
    if (member.name == folder + "data.pkl" && (!root || folder.size() < root->size())) root = folder;
  }
  return root;
}

void scan_torch_zip(Zip& zip, const std::string& root, Archive& archive) {
  ZipContainer container(zip, root);
  const SourcePtr source = container.open("data.pkl");
  source->verify();
  add_torch_tensors(Pickle(*source, 0), container, archive);
  const auto is_constant = [prefix = root + "constants/"](const Zip::Member& one) {
    return one.name.starts_with(prefix);
  };
  if (std::ranges::any_of(zip.members(), is_constant)) {
    archive.skip({"constants.pkl",
                  "these tensors are constants of the code and have no names, as all weights of a frozen TorchScript "
                  "module are; save the module before torch.jit.freeze, or save its state_dict()"});
  }
}

bool is_torch_stream(std::string_view head) {
  // The number 0x1950a86a20f9469cfc6c, as pickle's binary protocols write it and as its first two do.
  const bool has_binary_magic =
      head.substr(0, 24).find("\x6c\xfc\x9c\x46\xf9\x20\x6a\xa8\x50\x19") != std::string_view::npos;
  return (head.starts_with('\x80') && has_binary_magic) || head.starts_with("L119547037146038801333356L");
}

void scan_torch_stream(const SourcePtr& source, Archive& archive) {
  const Pickle version(*source, Pickle(*source, 0).end);
  if (version.root->integer != 1001) refuse("version {} of PyTorch's legacy format is unknown", version.root->integer);
  // The next pickle describes the writer's machine, but storages are little-endian whatever it says.
  const Pickle object(*source, Pickle(*source, version.end).end);
  StreamContainer container(source, object);
  add_torch_tensors(object, container, archive);
}

}  // namespace reel::detail
