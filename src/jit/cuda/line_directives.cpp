#include "jit/cuda/line_directives.h"

#include <optional>

#include "jit/split_text.h"

namespace kiln::jit {

int find_physical_line(llvm::StringRef text, int line, int column) {
  if (!text.contains("#line")) return line;
  std::optional<int> match;
  int physical_line = 0;
  int numbered_line = 0;
  for (const llvm::StringRef line_text : split_text(text, '\n')) {
    ++physical_line;
    ++numbered_line;
    llvm::StringRef directive = line_text.ltrim();
    int next_line = 0;
    if (directive.consume_front("#line") && !directive.ltrim().take_while(llvm::isDigit).getAsInteger(10, next_line)) {
      numbered_line = next_line - 1;
    } else if (numbered_line == line && (!match || !line_text.substr(column - 1).trim().empty())) {
      match = physical_line;
    }
  }
  return match.value_or(line);
}

}  // namespace kiln::jit
