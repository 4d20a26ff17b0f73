// The buffer through which GPU kernels report errors and printed output to the host. Kernels include this header too.
#pragma once

namespace kiln::abi {

/// The word offsets of a record's header. The site's values follow it.
enum RecordWord : int {
  RecordModule,
  RecordSite,
  RecordBlock,
  RecordThread = RecordBlock + 3,
  RecordCount = RecordThread + 3,
  RecordValues
};

/// Allocated in host memory, and mapped into the GPU's address space at the same address.
struct Reports {
  static constexpr int max_error_words = 4096;
  static constexpr int log_words = 1 << 20;

  unsigned has_error;
  unsigned long long used;  ///< The number of log words requested, which exceeds `log_words` after an overflow.
  long error[max_error_words];
  /// The handshake before a trap: one thread claims `trap` and records its error there, then the host prints it.
  long trap_claimed, trap_recorded, trap_printed;
  long trap[max_error_words];
  long log[log_words];  ///< A record whose module is zero only holds data that a later record points to.
};

/// The value of `kiln_reporter`, which the host sets in each module that can report.
struct Reporter {
  Reports* reports;
  long module;
  long traps;  ///< Nonzero if a failed check must trap.
};

}  // namespace kiln::abi
