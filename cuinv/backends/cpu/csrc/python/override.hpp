// Replaces one of ATen's CPU kernels. It checks nothing itself: Python takes each call that has new
// layouts, and says whether later ones follow a Recipe or go to torch.
#pragma once

#include <pthread.h>

#include <memory>
#include <mutex>
#include <optional>
#include <utility>
#include <vector>

#include "python/aten_kernel.hpp"
#include "python/key.hpp"
#include "python/recipe.hpp"

namespace cuinv {

// A Recipe holds Python's objects, so only `keep` and `clear`, which have the GIL, ever free one.
class Cookbook {
 public:
  using Entry = std::shared_ptr<const Recipe>;  // null if the call is torch's

  // Other threads may use it while the process exits, so it is never destroyed.
  static Cookbook& instance() {
    static Cookbook& cookbook = *new Cookbook;
    return cookbook;
  }

  std::optional<Entry> find(const Key& key) {
    const std::lock_guard lock(mutex_);
    const auto found = table_.find(key.bytes());
    return found == table_.end() ? std::nullopt : std::optional(found->second);
  }

  void keep(const Key& key, Entry entry) {
    const std::lock_guard lock(mutex_);
    if (table_.size() >= MostEntries) retire_all();
    table_.emplace(key.bytes(), std::move(entry));
  }

  void clear() {
    const std::lock_guard lock(mutex_);
    retire_all();
  }

 private:
  static constexpr size_t MostEntries = 4096;

  Cookbook() {
    const auto unlock = [] { instance().mutex_.unlock(); };
    pthread_atfork([] { instance().mutex_.lock(); }, unlock, unlock);
  }

  // A recipe that another thread is running waits here, so that that thread does not free it.
  void retire_all() {
    for (auto& [key, entry] : table_) retired_.push_back(std::move(entry));
    table_.clear();
    std::erase_if(retired_, [](const Entry& entry) { return entry.use_count() <= 1; });
  }

  std::mutex mutex_;
  KeyTable<Entry> table_;
  std::vector<Entry> retired_;
};

class Override : public AtenKernel {
 public:
  // It counts the calls that it takes in the tally's cell `index`, and in the next those it leaves.
  Override(const Libtorch& torch, const Signature& signature, Exits exits, size_t index)
      : AtenKernel(torch, signature, exits), index_(index) {}

  // The memory must last for ever.
  static void count_in(std::uintptr_t tally) { tally_ = reinterpret_cast<std::uint64_t*>(tally); }

  // Keeps the recipe for later calls like the one that this thread has left to Python. A null
  // recipe sends those calls to torch.
  static void keep(const Recipe* recipe) {
    if (!unknown_) return;  // the call has too many axes for a key
    Cookbook::instance().keep(*unknown_, recipe ? std::make_shared<Recipe>(*recipe) : nullptr);
  }

 private:
  struct Asking {
    explicit Asking(const Key* key) : outer(std::exchange(unknown_, key)) {}
    ~Asking() { unknown_ = outer; }
    const Key* const outer;
  };

  void run(const Arguments& arguments, Word* results) const override {
    if (is_dormant_) return leave_to_torch(arguments, results);
    Key key;
    std::uintptr_t addresses[Recipe::MostPlaces];
    key.add_identity(this);
    bool has_memory = true;
    for (size_t i = 0; i < tensors_; i++) has_memory &= describe(arguments[i], key, addresses[i]);
    for (size_t i = tensors_; i < arguments.size(); i++) {
      key.add(arguments.is_given(i));
      if (!arguments.is_text(i)) {
        key.add(arguments[i]);
      } else {
        const auto text = arguments.as<std::string_view>(i);
        key.add_run(text.data(), text.size());
      }
    }

    std::optional<Cookbook::Entry> entry;
    if (!has_memory) {
      entry = nullptr;
    } else if (key.fits()) {
      entry = Cookbook::instance().find(key);
    }
    if (entry && !*entry) {
      count(index_ + 1);
      leave_to_torch(arguments, results);
    } else if (entry && (*entry)->run(torch_, addresses, results)) {
      count(index_);
    } else {
      const Asking asking(key.fits() ? &key : nullptr);
      leave_to_python(arguments, results);
    }
  }

  // Adds the tensor's layout to the key. Returns false if the tensor has elements but no memory.
  bool describe(Word tensor, Key& key, std::uintptr_t& address) const {
    std::int32_t dtype;
    std::int64_t rank;
    const std::int64_t *shape, *strides;
    if (torch_.dtype(tensor, &dtype) || torch_.rank(tensor, &rank) ||
        torch_.shape(tensor, &shape) || torch_.strides(tensor, &strides) ||
        torch_.address(tensor, &address)) {
      return false;
    }
    key.add(dtype << 2 | torch_.is_conj(tensor) << 1 | torch_.is_neg(tensor));
    key.add_run(shape, rank);
    key.add_run(strides, rank);
    return address || std::count(shape, shape + rank, 0);
  }

  static void count(size_t cell) { __atomic_fetch_add(tally_ + cell, 1, __ATOMIC_RELAXED); }

  static inline std::uint64_t* tally_ = nullptr;
  static inline thread_local const Key* unknown_ = nullptr;
  const size_t index_;
};

}  // namespace cuinv
