#include "ort/c_api/objects.h"
#include "ort/c_api/table.h"

OrtKeyValuePairs::OrtKeyValuePairs(Entries entries) : entries_(std::move(entries)) { list(); }

void OrtKeyValuePairs::set(const char* key, const char* value) {
  if (value) {
    entries_[key] = value;
  } else {
    entries_.erase(key);
  }
  list();
}

void OrtKeyValuePairs::list() {
  keys_.clear();
  values_.clear();
  for (const auto& [key, value] : entries_) {
    keys_.push_back(key.c_str());
    values_.push_back(value.c_str());
  }
}

namespace subito::ort {

void define_key_value_pairs(Table& api) {
  using enum Slot;
  using Self = OrtKeyValuePairs;
  api.define_plain<CreateKeyValuePairs>([](Self** out) { *out = new Self; });
  api.define_release<ReleaseKeyValuePairs, Self>();
  api.define_plain<AddKeyValuePair>([](Self* it, const char* key, const char* value) {
    if (key && *key && value) it->set(key, value);
  });
  api.define_plain<RemoveKeyValuePair>([](Self* it, const char* key) {
    if (key) it->set(key, nullptr);
  });
  api.define_plain<GetKeyValue>([](const Self* it, const char* key) -> const char* {
    const auto found = it->entries().find(key ? key : "");
    return found == it->entries().end() ? nullptr : found->second.c_str();
  });
  api.define_plain<GetKeyValuePairs>(
      [](const Self* it, const char* const** keys, const char* const** values, size_t* count) {
        *keys = it->keys();
        *values = it->values();
        *count = it->entries().size();
      });
}

}  // namespace subito::ort
