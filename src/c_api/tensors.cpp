// The C API for tensor expressions.
#include <algorithm>

#include "c_api/objects.h"

using namespace kiln;
using namespace kiln::c_api;

namespace {

std::vector<Term> unwrap_terms(kiln_object* const* objects, int count) {
  return unwrap_objects<Term>(objects, count, "a term");
}

Term call_formula(kiln_formula formula, const std::vector<Term>& indices, void* context) {
  if (formula == nullptr) throw_error<LaunchError>({}, "wrong-arguments", "the formula is null");
  std::vector<kiln_object> objects;
  std::vector<kiln_object*> handles;
  objects.reserve(indices.size());
  for (const Term& index : indices) handles.push_back(&objects.emplace_back(kiln_object{index}));
  kiln_object* result = formula(handles.data(), context);
  // The callback may return one of the index handles, which must not be deleted.
  const std::unique_ptr<kiln_object> owner(std::ranges::count(handles, result) == 0 ? result : nullptr);
  return unwrap_object<Term>(result, "a term");
}

}  // namespace

kiln_object* kiln_integer(int64_t value) {
  return create_handle([&] { return Term(value); });
}

kiln_object* kiln_real(double value) {
  return create_handle([&] { return Term(value); });
}

kiln_object* kiln_extent(const char* name) {
  return create_handle([&] { return Term(require_string(name)); });
}

kiln_object* kiln_evaluate(const char* function, kiln_object* const* operands, int count) {
  return create_handle([&] {
    const std::vector<Term> terms = unwrap_terms(operands, count);
    const auto dtype = parse_dtype(require_string(function));
    return dtype && count == 1 ? terms[0].astype(*dtype) : evaluate(function, terms);
  });
}

kiln_object* kiln_reduce_axis(kiln_object* extent, const char* name) {
  return create_handle([&] { return reduce_axis(unwrap_object<Term>(extent, "a term"), require_string(name)); });
}

kiln_object* kiln_reduce(const char* reduction, kiln_object* value, kiln_object* const* axes, int count) {
  return create_handle([&] {
    return reduce(require_string(reduction), unwrap_object<Term>(value, "a term"),
                  unwrap_objects<ReduceAxis>(axes, count, "a reduce axis"));
  });
}

kiln_object* kiln_placeholder(kiln_object* const* shape, int rank, int32_t dtype, const char* name) {
  return create_handle(
      [&] { return placeholder(unwrap_terms(shape, rank), runtime::dtype_from_c(dtype), require_string(name)); });
}

kiln_object* kiln_element(kiln_object* tensor, kiln_object* const* indices, int rank) {
  return create_handle([&] { return unwrap_object<Tensor>(tensor, "a tensor").at(unwrap_terms(indices, rank)); });
}

kiln_object* kiln_compute(kiln_object* const* shape, int rank, kiln_formula formula, void* context, const char* name) {
  return create_handle([&] {
    return compute(
        unwrap_terms(shape, rank),
        [&](const std::vector<Term>& indices) { return call_formula(formula, indices, context); },
        require_string(name));
  });
}

kiln_object* kiln_pad(kiln_object* tensor, const int64_t* before, const int64_t* after, const char* name) {
  return create_handle([&] {
    const auto& source = unwrap_object<Tensor>(tensor, "a tensor");
    const auto to_pad_widths = [&](const int64_t* first_width) {
      const auto widths = make_checked_span(first_width, static_cast<int>(source.shape().size()));
      return std::vector(widths.begin(), widths.end());
    };
    return pad(source, to_pad_widths(before), to_pad_widths(after), 0, require_string(name));
  });
}

kiln_object* kiln_func(kiln_object* const* tensors, int count, const char* name) {
  return create_handle([&] { return func(unwrap_objects<Tensor>(tensors, count, "a tensor"), require_string(name)); });
}
