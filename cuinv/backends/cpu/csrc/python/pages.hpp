// A large result is often fresh from the operating system. Its first write to each page would trap,
// which can take longer than the arithmetic. Asking for many pages at once costs about half as
// much.
#pragma once

#include <sys/mman.h>
#include <unistd.h>

#include <cstdint>
#include <cstdlib>

namespace cuinv {

// Memory that is about to be written.
class Pages {
 public:
  Pages(std::uintptr_t start, std::size_t bytes)
      : first_((start + size() - 1) & -size()), end_((start + bytes) & -size()) {}

  // Whether the pages are still unmapped. It asks only about the last, since a heap grows at its
  // end.
  bool are_fresh([[maybe_unused]] std::size_t least_bytes) const {
#ifdef __linux__
    unsigned char state;
    return end_ >= first_ + least_bytes + size() &&
           mincore(reinterpret_cast<void*>(end_ - size()), size(), &state) == 0 && !(state & 1);
#else
    return false;
#endif
  }

  // Maps the pages ahead of the writes. This changes no byte, and a refusal does no harm.
  void map() const {
    constexpr int PopulateWrite = 23;  // Linux's MADV_POPULATE_WRITE, which older headers lack
    madvise(reinterpret_cast<void*>(first_), end_ - first_, PopulateWrite);
  }

  // Asks for huge pages, as NumPy does for its own arrays. torch does not, and its large results
  // took twice as long to fill. NumPy's switch turns this off too.
  void prefer_huge() const {
#ifdef MADV_HUGEPAGE
    constexpr std::uintptr_t Huge = 2 << 20;
    static const char* const choice = std::getenv("NUMPY_MADVISE_HUGEPAGE");
    const std::uintptr_t first = (first_ + Huge - 1) & -Huge, end = end_ & -Huge;
    if (first < end && (!choice || std::atoi(choice))) {
      madvise(reinterpret_cast<void*>(first), end - first, MADV_HUGEPAGE);
    }
#endif
  }

 private:
  static std::uintptr_t size() {
    static const std::uintptr_t bytes = sysconf(_SC_PAGESIZE);
    return bytes;
  }

  const std::uintptr_t first_, end_;
};

}  // namespace cuinv
