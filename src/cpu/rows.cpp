// The anchors that work along each row of a dense array: Sort, Scan and Nms.
#include <algorithm>
#include <bit>
#include <type_traits>

#include "base/dtype.h"
#include "cpu/compilation.h"
#include "cpu/loops.h"
#include "cpu/register_types.h"

namespace subito::cpu {
namespace {

/// What these anchors have in common: rows along an axis of the result, shared out in runs.
class RowLaunch : public Launch {
 public:
  using Setup = DenseStep;

  void run(const Workspace& workspace) const final {
    const int64_t rows = checked_product(result_.shape) / result_.shape.back();
    const int64_t run = ceil_div(4096, std::max<int64_t>(length_, 1));
    workspace.for_each(ceil_div(rows, run), 8 * static_cast<double>(rows * length_),
                       [&](int64_t task, std::byte* scratch) {
                         for (int64_t row = task * run; row < std::min((task + 1) * run, rows);
                              ++row)
                           run_row(workspace, row, scratch);
                       });
  }

 protected:
  /// The rows of operand `rows_of` have the length.
  RowLaunch(const Setup& plan, Symbols symbols, int rows_of)
      : x_(plan.operand(plan.step.operands[rows_of], symbols)),
        result_(plan.operand(plan.step.result.value(), symbols)),
        length_(x_.shape.back()) {}

  virtual void run_row(const Workspace& workspace, int64_t row, std::byte* scratch) const = 0;

  const std::byte* input_row(const Workspace& workspace, int64_t row) const {
    return x_.data(workspace) + row * length_ * size_of(x_.dtype);
  }
  std::byte* result_row(const Workspace& workspace, int64_t row) const {
    return result_.data(workspace) + row * result_.shape.back() * size_of(result_.dtype);
  }

  Operand x_;
  Operand result_;
  int64_t length_;
};

/// An unsigned number that orders as `x` does, with NaN last and the two zeros equal.
template <class T>
uint64_t rank_of(T x) {
  constexpr uint64_t kSign = uint64_t{1} << 63;
  if constexpr (ir::kIsFloat<T>) {
    if (x != x) return ~uint64_t{0};
    const auto bits = std::bit_cast<uint64_t>(x == 0 ? 0.0 : static_cast<double>(x));
    return (bits & kSign) != 0 ? ~bits : bits | kSign;
  } else {
    return static_cast<uint64_t>(x) ^ (ir::kIsSigned<T> ? kSign : 0);
  }
}

struct Entry {
  uint64_t rank;
  int64_t position;

  bool operator<(const Entry& other) const {
    return rank != other.rank ? rank < other.rank : position < other.position;
  }
};

/// `find_if_not`, in stretches that the compiler can vectorise.
template <class T, class Holds>
const T* skip_while(const T* next, const T* end, Holds holds) {
  constexpr int kStretch = 32;
  for (; end - next >= kStretch; next += kStretch) {
    int failures = 0;
#pragma GCC unroll 1
    for (int i = 0; i < kStretch; ++i) failures += holds(next[i]) ? 0 : 1;
    if (failures != 0) break;
  }
  return std::find_if_not(next, end, holds);
}

class SortLaunch final : public RowLaunch {
 public:
  SortLaunch(const Setup& plan, Symbols symbols, int /*threads*/)
      : RowLaunch(plan, symbols, 0), descending_(std::get<ir::Sort>(plan.step.anchor).descending) {
    worker_.reserve(checked_mul(length_, sizeof(Entry)));
  }

 private:
  template <class T>
  Entry entry_of(const T* x, int64_t position) const {
    return {rank_of(x[position]) ^ (descending_ ? ~uint64_t{0} : 0), position};
  }

  /// Keeps the best `count` in a heap. Nearly every element loses to its top at one comparison.
  template <class T>
  void find_few(const T* x, Entry* best, int64_t count) const {
    for (int64_t i = 0; i < count; ++i) best[i] = entry_of(x, i);
    std::make_heap(best, best + count);
    for (const T *next = x + count, *end = x + length_;; ++next) {
      const T worst = x[best->position];
      next = descending_ ? skip_while(next, end, [=](T value) { return value <= worst; })
                         : skip_while(next, end, [=](T value) { return value >= worst; });
      if (next == end) return;
      const Entry entry = entry_of(x, next - x);
      if (*best < entry) continue;  // One of the two is NaN.
      replace_top(best, count, entry);
    }
  }

  static void replace_top(Entry* heap, int64_t count, const Entry& entry) {
    std::pop_heap(heap, heap + count);
    heap[count - 1] = entry;
    std::push_heap(heap, heap + count);
  }

  void run_row(const Workspace& workspace, int64_t row, std::byte* scratch) const override {
    auto* entries = reinterpret_cast<Entry*>(scratch);
    const int64_t count = result_.shape.back();
    const bool wants_few = count <= length_ / 32;
    visit_register_type(register_type(x_.dtype), [&]<class T>(T) {
      const auto* x = reinterpret_cast<const T*>(input_row(workspace, row));
      if (wants_few) return find_few(x, entries, count);
      for (int64_t i = 0; i < length_; ++i) entries[i] = entry_of(x, i);
    });
    if (!wants_few) std::nth_element(entries, entries + count, entries + length_);
    std::sort(entries, entries + count);
    auto* positions = reinterpret_cast<int64_t*>(result_row(workspace, row));
    for (int64_t i = 0; i < count; ++i) positions[i] = entries[i].position;
  }

  bool descending_;
};

class ScanLaunch final : public RowLaunch {
 public:
  ScanLaunch(const Setup& plan, Symbols symbols, int /*threads*/)
      : RowLaunch(plan, symbols, 0), adds_(std::get<ir::Scan>(plan.step.anchor).fn == ir::Fn::Add) {
    if (float_format(result_.dtype)) {
      encode_ = encode_loop(result_.dtype, false);
      worker_.reserve(checked_mul(length_, sizeof(float)));
    }
  }

 private:
  void run_row(const Workspace& workspace, int64_t row, std::byte* scratch) const override {
    std::byte* result = result_row(workspace, row);
    visit_register_type(register_type(x_.dtype), [&]<class T>(T) {
      // A long float32 sum would drift, and then stall.
      using Total = std::conditional_t<ir::kIsFloat<T>, double, T>;
      const auto* x = reinterpret_cast<const T*>(input_row(workspace, row));
      auto* out = reinterpret_cast<T*>(encode_ != nullptr ? scratch : result);
      Total total = out[0] = x[0];
      for (int64_t i = 1; i < length_; ++i) {
        total = adds_ ? ir::apply<ir::Fn::Add, Total>(total, x[i])
                      : ir::apply<ir::Fn::Mul, Total>(total, x[i]);
        out[i] = static_cast<T>(total);
      }
    });
    if (encode_ != nullptr) {
      encode_({1,
               length_,
               {result, 0, size_of(result_.dtype)},
               {Tile{scratch, 0, sizeof(float)}},
               result_.dtype});
    }
  }

  bool adds_;
  Loop encode_ = nullptr;
};

/// A task has a band of columns, whose totals it carries down.
class ColumnScanLaunch final : public Launch {
 public:
  using Setup = DenseStep;

  ColumnScanLaunch(const Setup& plan, Symbols symbols, int /*threads*/)
      : x_(plan.operand(plan.step.operands[0], symbols)),
        result_(plan.operand(plan.step.result.value(), symbols)),
        adds_(std::get<ir::Scan>(plan.step.anchor).fn == ir::Fn::Add) {}

  void run(const Workspace& workspace) const override {
    const int64_t columns = x_.shape.back();
    const int64_t rows = x_.shape.end()[-2];
    const int64_t elements = checked_product(x_.shape);
    const int64_t bands = ceil_div(columns, kBand);
    workspace.for_each(elements / rows / columns * bands, static_cast<double>(elements),
                       [&](int64_t task, std::byte*) {
                         const int64_t column = task % bands * kBand;
                         visit_register_type(register_type(x_.dtype), [&]<class T>(T) {
                           scan_band<T>(workspace, task / bands * rows * columns + column, rows,
                                        std::min(kBand, columns - column));
                         });
                       });
  }

 private:
  static constexpr int64_t kBand = 512;

  template <class T>
  void scan_band(const Workspace& workspace, int64_t at, int64_t rows, int64_t width) const {
    using Total = std::conditional_t<ir::kIsFloat<T>, double, T>;
    std::array<Total, kBand> totals;
    std::array<T, kBand> wide;
    const bool is_narrow = float_format(result_.dtype).has_value();
    for (int64_t row = 0; row < rows; ++row, at += x_.shape.back()) {
      const T* x = reinterpret_cast<const T*>(x_.data(workspace)) + at;
      std::byte* const result = result_.data(workspace) + at * size_of(result_.dtype);
      T* const out = is_narrow ? wide.data() : reinterpret_cast<T*>(result);
      const auto carry = [&](auto combine) {
#pragma GCC ivdep
        for (int64_t c = 0; c < width; ++c)
          out[c] = static_cast<T>(totals[c] = combine(totals[c], x[c]));
      };
      if (row == 0)
        std::copy_n(x, width, totals.begin()), std::copy_n(x, width, out);
      else if (adds_)
        carry([](Total a, Total b) { return ir::apply<ir::Fn::Add>(a, b); });
      else
        carry([](Total a, Total b) { return ir::apply<ir::Fn::Mul>(a, b); });
      if (is_narrow)
        encode_loop(result_.dtype, false)(
            {1, width, {result, 0, size_of(result_.dtype)}, {tile_of(out, 0)}, result_.dtype});
    }
  }

  Operand x_;
  Operand result_;
  bool adds_;
};

class NmsLaunch final : public RowLaunch {
 public:
  NmsLaunch(const Setup& plan, Symbols symbols, int /*threads*/)
      : RowLaunch(plan, symbols, 1), centered_(std::get<ir::Nms>(plan.step.anchor).centered) {
    for (const ir::Strided& operand : plan.step.operands)
      operands_.push_back(plan.operand(operand, symbols));
    worker_.reserve(checked_mul(length_, sizeof(Entry)));
    kept_ = worker_.reserve(checked_mul(result_.shape.back(), sizeof(ir::Box)));
  }

 private:
  template <class T>
  const T* operand(const Workspace& workspace, size_t index) const {
    return reinterpret_cast<const T*>(operands_[index].data(workspace));
  }

  Entry* list_candidates(const Workspace& workspace, int64_t row, Entry* next) const {
    const auto* scores = reinterpret_cast<const float*>(input_row(workspace, row));
    const bool has_floor = operands_.size() > 4;
    const float floor = has_floor ? *operand<float>(workspace, 4) : 0;
    for (int64_t i = 0; i < length_; ++i) {
      if (!has_floor || scores[i] > floor) *next++ = {~rank_of(scores[i]), i};
    }
    return next;
  }

  void run_row(const Workspace& workspace, int64_t row, std::byte* scratch) const override {
    const float* boxes = operand<float>(workspace, 0) + row / x_.shape[1] * length_ * 4;
    const float threshold = *operand<float>(workspace, 2);
    const int64_t limit = std::min(*operand<int64_t>(workspace, 3), result_.shape.back());
    auto* const chosen = reinterpret_cast<int64_t*>(result_row(workspace, row));
    auto* const kept = reinterpret_cast<ir::Box*>(scratch + kept_);
    auto* const candidates = reinterpret_cast<Entry*>(scratch);
    Entry* const end = list_candidates(workspace, row, candidates);
    int64_t count = 0;
    for (Entry *next = candidates, *sorted = candidates; next != end && count < limit; ++next) {
      // The limit is often reached long before the last candidate.
      if (next == sorted) {
        sorted += std::min(end - next, 2 * (limit + (next - candidates)));
        std::nth_element(next, sorted, end);
        std::sort(next, sorted);
      }
      const ir::Box box = ir::Box::read(boxes + next->position * 4, centered_);
      if (std::any_of(kept, kept + count,
                      [&](const ir::Box& better) { return better.overlaps(box, threshold); }))
        continue;
      kept[count] = box;
      chosen[count++] = next->position;
    }
    std::fill(chosen + count, chosen + result_.shape.back(), -1);
  }

  bool centered_;
  std::vector<Operand> operands_;
  int64_t kept_ = 0;
};

}  // namespace

std::unique_ptr<Kernel> compile_sort(const ir::Step& step, Compilation& compilation) {
  return std::make_unique<KernelOf<SortLaunch>>(step, compilation);
}

std::unique_ptr<Kernel> compile_scan(const ir::Step& step, Compilation& compilation) {
  if (std::get<ir::Scan>(step.anchor).down_columns)
    return std::make_unique<KernelOf<ColumnScanLaunch>>(step, compilation);
  return std::make_unique<KernelOf<ScanLaunch>>(step, compilation);
}

std::unique_ptr<Kernel> compile_nms(const ir::Step& step, Compilation& compilation) {
  return std::make_unique<KernelOf<NmsLaunch>>(step, compilation);
}

}  // namespace subito::cpu
