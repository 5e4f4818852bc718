// Memory for what grows with a graph and never shrinks. Entries that each come from the heap end up
// all over it, and once freed they scatter what is allocated next. These lie together and go at
// once.
#pragma once

#include <functional>
#include <memory_resource>
#include <unordered_map>
#include <unordered_set>

namespace subito {

/// Its large blocks are in huge pages. It does not serve over-aligned types. Under ASan each entry
/// comes from the heap, so that a stale use is seen; so deallocate every entry.
class HostArena final : public std::pmr::monotonic_buffer_resource {
 public:
  HostArena();

 private:
  void* do_allocate(size_t bytes, size_t alignment) override;
  void do_deallocate(void* entry, size_t bytes, size_t alignment) override;
};

/// A base class, so that it is built before the table and outlives it.
struct TableArena {
  HostArena arena;
};

template <class Table>
class ArenaTable : TableArena, public Table {
 public:
  ArenaTable() : Table(&arena) {}
};

template <class Key, class Mapped, class Hasher = std::hash<Key>>
using ArenaMap = ArenaTable<std::pmr::unordered_map<Key, Mapped, Hasher>>;

template <class Key, class Hasher = std::hash<Key>, class Equal = std::equal_to<Key>>
using ArenaSet = ArenaTable<std::pmr::unordered_set<Key, Hasher, Equal>>;

}  // namespace subito
