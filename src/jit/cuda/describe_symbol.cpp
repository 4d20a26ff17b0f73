#include "jit/cuda/describe_symbol.h"

#include <clang/AST/ASTContext.h>
#include <clang/AST/Attr.h>
#include <clang/AST/DeclCXX.h>
#include <clang/AST/RecordLayout.h>

#include "support/text.h"

namespace kiln::jit {
namespace {

using clang::QualType;
using runtime::NativeType;

constexpr std::size_t max_fields = 4096;

std::optional<DType> to_dtype(QualType type, const clang::ASTContext& context) {
  if (const auto* record = type->getAsCXXRecordDecl()) {
    if (record->getName() == "__half") return DType::Float16;
    return record->getName() == "__nv_bfloat16" ? std::optional(DType::BFloat16) : std::nullopt;
  }
  if (type->isBooleanType()) return DType::Bool;
  if (!type->isIntegralOrEnumerationType() && !type->isRealFloatingType()) return std::nullopt;
  const auto bytes = static_cast<int>(context.getTypeSizeInChars(type).getQuantity());
  if (bytes > 8) return std::nullopt;
  if (!type->isRealFloatingType()) return get_integer_dtype(bytes, type->isSignedIntegerOrEnumerationType());
  if (bytes == 2) return type->isBFloat16Type() ? DType::BFloat16 : DType::Float16;
  return bytes == 4 ? DType::Float32 : DType::Float64;
}

/// Appends the scalars of `type`, located at `offset`, to `aggregate.fields`. A long array is cut off past
/// `max_fields`.
void add_fields(QualType type, std::int64_t offset, const clang::ASTContext& context, NativeType& aggregate) {
  const auto* record = type->getAsCXXRecordDecl();
  if (const auto* array = context.getAsConstantArrayType(type)) {
    const std::int64_t element_bytes = context.getTypeSizeInChars(array->getElementType()).getQuantity();
    for (std::int64_t i = 0; i < array->getSExtSize() && (i == 0 || aggregate.fields.size() <= max_fields); ++i)
      add_fields(array->getElementType(), offset + (i * element_bytes), context, aggregate);
  } else if (record != nullptr && record->hasDefinition() && !to_dtype(type, context)) {
    const clang::ASTRecordLayout& layout = context.getASTRecordLayout(record);
    for (const clang::CXXBaseSpecifier& base : record->bases()) {
      if (base.isVirtual()) continue;
      const auto base_offset = layout.getBaseClassOffset(base.getType()->getAsCXXRecordDecl());
      add_fields(base.getType(), offset + base_offset.getQuantity(), context, aggregate);
    }
    for (const clang::FieldDecl* field : record->fields()) {
      const auto field_offset = static_cast<std::int64_t>(layout.getFieldOffset(field->getFieldIndex()) / 8);
      add_fields(field->isBitField() ? context.VoidTy : field->getType(), offset + field_offset, context, aggregate);
    }
  } else {
    aggregate.has_pointers |= type->isPointerType();
    aggregate.is_char |= type->isSpecificBuiltinType(clang::BuiltinType::Char_S);
    aggregate.fields.push_back({offset, to_dtype(type, context)});
  }
}

NativeType describe_type(QualType type, const clang::ASTContext& context) {
  NativeType native_type{.spelling = type.getAsString(context.getPrintingPolicy())};
  type = type.getCanonicalType();
  if (type->isObjectType() && !type->isIncompleteType()) {
    native_type.bytes = context.getTypeSizeInChars(type).getQuantity();
    native_type.alignment = context.getTypeAlignInChars(type).getQuantity();
  }
  const bool is_pointer = type->isPointerType() || type->isReferenceType();
  add_fields(is_pointer ? type->getPointeeType() : type, 0, context, native_type);
  const auto& fields = native_type.fields;
  if (!fields.empty() && std::ranges::count(fields, fields[0].dtype, &NativeType::Field::dtype) == std::ssize(fields))
    native_type.dtype = fields[0].dtype;
  if (is_pointer) {
    native_type.kind = NativeType::Kind::Pointer;
    native_type.is_const = type->getPointeeType().isConstQualified();
    native_type.bytes = native_type.alignment = sizeof(void*);
  } else if (!to_dtype(type, context)) {
    native_type.kind = NativeType::Kind::Struct;
  }
  if (is_pointer || fields.size() > max_fields) native_type.fields.clear();
  return native_type;
}

std::string format_abi_type(const NativeType& type) {
  const std::string dtype(type.dtype ? get_dtype_name(*type.dtype) : "void");
  if (type.kind == NativeType::Kind::Struct) return fmt::format("{}[{} bytes]", dtype, type.bytes);
  return type.kind == NativeType::Kind::Pointer ? dtype + "*" : dtype;
}

}  // namespace

UnitSymbol describe_symbol(const clang::ValueDecl& declaration,
                           const std::function<SourceLoc(clang::SourceLocation)>& to_source_loc) {
  const clang::ASTContext& context = declaration.getASTContext();
  UnitSymbol symbol{.loc = to_source_loc(declaration.getLocation())};
  llvm::raw_string_ostream name_stream(symbol.name);
  declaration.getNameForDiagnostic(name_stream, context.getPrintingPolicy(), true);
  const auto* function = llvm::dyn_cast<clang::FunctionDecl>(&declaration);
  if (function == nullptr) {
    symbol.kind = UnitSymbol::Kind::Variable;
    symbol.is_managed = llvm::any_of(declaration.specific_attrs<clang::AnnotateAttr>(),
                                     [](const auto* attribute) { return attribute->getAnnotation() == "managed"; });
    symbol.type = describe_type(declaration.getType(), context);
    symbol.type.is_const = context.getBaseElementType(declaration.getType()).isConstQualified();
    llvm::raw_string_ostream declaration_stream(symbol.declaration_text);
    declaration.getType().print(declaration_stream, context.getPrintingPolicy(), symbol.name);
    // Compare only the element type, since a declaration in another unit may omit the array's length.
    symbol.abi_type = format_abi_type(describe_type(context.getBaseElementType(declaration.getType()), context));
    return symbol;
  }
  if (function->isDefined()) function = function->getDefinition();
  if (symbol.name.starts_with(any_linkage_prefix)) symbol.name.erase(0, any_linkage_prefix.size());
  if (function->hasAttr<clang::CUDAGlobalAttr>()) symbol.kind = UnitSymbol::Kind::Kernel;
  if (const auto* bounds = function->getAttr<clang::CUDALaunchBoundsAttr>())
    symbol.max_threads = bounds->getMaxThreads()->EvaluateKnownConstInt(context).getExtValue();
  std::int64_t offset = 0;
  for (const clang::ParmVarDecl* parameter : function->parameters()) {
    NativeType type = describe_type(parameter->getType(), context);
    if (type.kind == NativeType::Kind::Struct) type.is_const = parameter->getType().isConstQualified();
    offset = (offset + type.alignment - 1) / type.alignment * type.alignment;
    const std::string parameter_name =
        parameter->getName().empty() ? fmt::format("#{}", symbol.parameters.size() + 1) : parameter->getName().str();
    symbol.parameters.push_back({parameter_name, type, to_source_loc(parameter->getLocation()), offset});
    offset += type.bytes;
  }
  const NativeType& result = symbol.type = describe_type(function->getReturnType(), context);
  symbol.declaration_text =
      fmt::format("{} {}({})", result.spelling, symbol.name,
                  join(symbol.parameters, [](const auto& parameter) { return parameter.type.spelling; }));
  symbol.abi_type =
      fmt::format("{}({})", format_abi_type(result),
                  join(symbol.parameters, [](const auto& parameter) { return format_abi_type(parameter.type); }));
  return symbol;
}

}  // namespace kiln::jit
