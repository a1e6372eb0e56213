#pragma once

#include <cstddef>
#include <span>

namespace rlx {

/// Keeps the truncation of a mapped file from killing the process. While the
/// guard lives, a SIGBUS inside `mapping` replaces the whole mapping with zero
/// pages and sets a flag, which the owner must check before it uses a result.
/// Any other SIGBUS goes to the handler that was installed before.
class TruncationGuard {
public:
  explicit TruncationGuard(std::span<const std::byte> mapping);
  TruncationGuard(const TruncationGuard &) = delete;
  TruncationGuard &operator=(const TruncationGuard &) = delete;
  ~TruncationGuard();

  bool hasFaulted() const;

  struct Entry;

private:
  Entry &entry;
};

} // namespace rlx
