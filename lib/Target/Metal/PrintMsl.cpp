// Prints a subset of MSL 3.1 that clang also reads, with the same meaning, as
// C++ for OpenCL. Integers are unsigned, so that they wrap; an op that takes
// them as signed casts its operands. Names are generated, so none is reserved.
#include "lib/Target/Metal/Msl.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/Dialect/Vector/IR/VectorOps.h"
#include "llvm/ADT/StringExtras.h"
#include "llvm/ADT/StringSet.h"
#include "llvm/ADT/TypeSwitch.h"

#include <charconv>

using namespace mlir;

namespace rlx::metal {
namespace {

/// In a template, $0 is an operand and #0 is that operand as a signed integer.
/// $T is the result's type, #T its signed type, and $R its variable.
const llvm::StringMap<StringRef> kScalarTemplates = {
    {"arith.addi", "$T($0 + $1)"},
    {"arith.subi", "$T($0 - $1)"},
    {"arith.muli", "$T($0 * $1)"},
    {"arith.divui", "$T($0 / $1)"},
    {"arith.divsi", "$T(#0 / #1)"},
    {"arith.remui", "$T($0 % $1)"},
    {"arith.remsi", "$T(#0 % #1)"},
    {"arith.andi", "$T($0 & $1)"},
    {"arith.ori", "$T($0 | $1)"},
    {"arith.xori", "$T($0 ^ $1)"},
    {"arith.shli", "$T($0 << $1)"},
    {"arith.shrui", "$T($0 >> $1)"},
    {"arith.shrsi", "$T(#0 >> $1)"},
    {"arith.minsi", "$T(min(#0, #1))"},
    {"arith.maxsi", "$T(max(#0, #1))"},
    {"arith.minui", "min($0, $1)"},
    {"arith.maxui", "max($0, $1)"},
    {"arith.minnumf", "fmin($0, $1)"},
    {"arith.maxnumf", "fmax($0, $1)"},
    {"arith.extf", "$T($0)"},
    {"arith.truncf", "$T($0)"},
    {"arith.extui", "$T($0)"},
    {"arith.extsi", "$T(#0)"},
    {"arith.trunci", "$T($0)"},
    {"arith.uitofp", "$T($0)"},
    {"arith.sitofp", "$T(#0)"},
    {"arith.fptoui", "$T($0)"},
    {"arith.fptosi", "$T(#T($0))"},
    {"math.absf", "fabs($0)"},
    {"math.ceil", "ceil($0)"},
    {"math.copysign", "copysign($0, $1)"},
    {"math.ctpop", "popcount($0)"},
    {"math.cttz", "ctz($0)"},
    {"math.exp2", "exp2($0)"},
    {"math.floor", "floor($0)"},
    {"math.log", "log($0)"},
    {"math.roundeven", "rint($0)"},
    {"math.rsqrt", "rsqrt($0)"},
    {"math.sqrt", "sqrt($0)"},
    {"kernel.thread_id", "thread_index.x"},
    {"kernel.shared", "memory"},
    {"kernel.offset", "($0 + #1)"},
    {"kernel.ballot", "uint(simd_vote::vote_t(simd_ballot($0)))"},
    {"kernel.warp_sum", "simd_sum($0)"},
    {"kernel.dot4", "dot($0, $1)"},
    {"kernel.matrix_multiply", "simdgroup_multiply_accumulate($R, $0, $1, $2)"},
};

/// These ops may have vector operands too.
const llvm::StringMap<StringRef> kVectorTemplates = {
    {"arith.addf", "($0 + $1)"}, {"arith.subf", "($0 - $1)"},
    {"arith.mulf", "($0 * $1)"}, {"arith.divf", "($0 / $1)"},
    {"arith.negf", "(-$0)"},     {"math.fma", "fma($0, $1, $2)"},
};

/// In the order of arith's predicates.
constexpr std::array kIntComparisons = {
    "($0 == $1)", "($0 != $1)", "(#0 < #1)",  "(#0 <= #1)", "(#0 > #1)",
    "(#0 >= #1)", "($0 < $1)",  "($0 <= $1)", "($0 > $1)",  "($0 >= $1)"};
constexpr std::array kFloatComparisons = {"false",
                                          "($0 == $1)",
                                          "($0 > $1)",
                                          "($0 >= $1)",
                                          "($0 < $1)",
                                          "($0 <= $1)",
                                          "($0 < $1 || $0 > $1)",
                                          "($0 <= $1 || $0 > $1)",
                                          "!($0 < $1 || $0 > $1)",
                                          "!($0 <= $1)",
                                          "!($0 < $1)",
                                          "!($0 >= $1)",
                                          "!($0 > $1)",
                                          "($0 != $1)",
                                          "!($0 <= $1 || $0 > $1)",
                                          "true"};

/// A longer expression gets a variable.
constexpr size_t kMaxInlineLength = 60;

bool isVector(Type type) {
  auto vector = dyn_cast<VectorType>(type);
  return vector && vector.getNumElements() > 1;
}

std::string getAddressSpace(Type buffer) {
  return cast<kernel::BufferType>(buffer).getSpace() == kernel::Space::Shared
             ? "threadgroup "
             : "device ";
}

std::string getMatrixElementName(Value matrix) {
  return getTypeName(cast<kernel::MatrixType>(matrix.getType()).getElement());
}

std::string formatVector(Type type, ArrayRef<std::string> lanes) {
  return isVector(type)
             ? getTypeName(type) + "(" + llvm::join(lanes, ", ") + ")"
             : lanes.front();
}

/// The shortest decimal that round-trips.
std::string formatDecimal(float number) {
  std::array<char, 32> digits{};
  std::string text(digits.begin(),
                   std::to_chars(digits.begin(), digits.end(), number).ptr);
  return text.find_first_of(".e") == std::string::npos ? text + ".0" : text;
}

std::string formatLiteral(Attribute attribute) {
  if (auto dense = dyn_cast<DenseElementsAttr>(attribute))
    return formatVector(
        dense.getType(),
        llvm::map_to_vector(dense.getValues<Attribute>(), formatLiteral));
  Type type = cast<TypedAttr>(attribute).getType();
  auto real = dyn_cast<FloatAttr>(attribute);
  uint64_t bits = (real ? real.getValue().bitcastToAPInt()
                        : cast<IntegerAttr>(attribute).getValue())
                      .getZExtValue();
  if (type.isInteger(1))
    return bits ? "true" : "false";
  if (type.isInteger(64))
    return std::to_string(bits) + "ul";
  std::string text = std::to_string(bits) + "u";
  if (real && !type.isBF16()) {
    auto number = static_cast<float>(real.getValueAsDouble());
    if (!std::isfinite(number))
      text = "as_type<float>(" +
             std::to_string(std::bit_cast<uint32_t>(number)) + "u)";
    else if (std::signbit(number))
      text = "(" + formatDecimal(number) + "f)";
    else
      text = formatDecimal(number) + "f";
  }
  return type.getIntOrFloatBitWidth() == 32
             ? text
             : getTypeName(type) + "(" + text + ")";
}

std::string getTableName(kernel::LookupOp op) {
  ArrayRef<int8_t> table = op.getTable();
  return "table" +
         llvm::toHex(StringRef(reinterpret_cast<const char *>(table.data()),
                               table.size()));
}

std::string getKernelOpTemplate(Operation *op) {
  return llvm::TypeSwitch<Operation *, std::string>(op)
      .Case([](kernel::BlockIdOp op) {
        return std::string("block.") + "xyz"[op.getDimension()];
      })
      .Case([](kernel::LookupOp op) {
        SmallVector<std::string> bytes;
        for (uint32_t bit = op.getShift(); bit < 32; bit += 8)
          bytes.push_back(getTableName(op) + "[($0 >> " + std::to_string(bit) +
                          ") & 15]");
        return "as_type<uint>(uchar4(" + llvm::join(bytes, ", ") + "))";
      })
      .Case([](kernel::LoadOp op) {
        return "*(" + getAddressSpace(op.getBuffer().getType()) +
               "const $T *)$0";
      })
      .Case([](kernel::StoreOp op) {
        return "*(" + getAddressSpace(op.getBuffer().getType()) +
               getTypeName(op.getValue().getType()) + " *)$1 = $0";
      })
      .Case([](kernel::BarrierOp) {
        return "threadgroup_barrier(mem_flags::mem_threadgroup)";
      })
      .Case([](kernel::WarpBarrierOp) {
        return "simdgroup_barrier(mem_flags::mem_threadgroup)";
      })
      .Case([](kernel::ShuffleOp op) {
        return op.getKind() == kernel::Shuffle::Xor
                   ? "simd_shuffle_xor($0, ushort($1))"
                   : "simd_shuffle($0, ushort($1))";
      })
      .Case([](kernel::MatrixZeroOp op) {
        return "make_filled_simdgroup_matrix<" + getMatrixElementName(op) +
               ", 8>(0.0f)";
      })
      .Case([](kernel::MatrixLoadOp op) {
        return "simdgroup_load($R, (" +
               getAddressSpace(op.getBuffer().getType()) + "const " +
               getMatrixElementName(op) + " *)$0, " +
               std::to_string(op.getStride()) +
               (op.getTransposed() ? ", 0, true)" : ", 0, false)");
      })
      .Case([](kernel::MatrixStoreOp op) {
        return "simdgroup_store($0, (" +
               getAddressSpace(op.getBuffer().getType()) +
               getMatrixElementName(op.getValue()) + " *)$1, " +
               std::to_string(op.getStride()) + ", 0, false)";
      })
      .Default([](Operation *) { return ""; });
}

std::string getArithmeticTemplate(Operation *op) {
  SmallVector<Type> types(op->getOperandTypes());
  llvm::append_range(types, op->getResultTypes());
  if (llvm::any_of(types,
                   [](Type t) { return getElementTypeOrSelf(t).isBF16(); }))
    return {};
  StringRef name = op->getName().getStringRef();
  if (auto found = kVectorTemplates.find(name); found != kVectorTemplates.end())
    return found->second.str();
  if (op->hasTrait<OpTrait::Elementwise>() && llvm::any_of(types, isVector))
    return {};
  if (auto compare = dyn_cast<arith::CmpIOp>(op))
    return kIntComparisons[static_cast<int>(compare.getPredicate())];
  if (auto compare = dyn_cast<arith::CmpFOp>(op))
    return kFloatComparisons[static_cast<int>(compare.getPredicate())];
  if (isa<arith::TruncIOp>(op) && types.back().isInteger(1))
    return "bool($0 & 1)";
  return kScalarTemplates.lookup(name).str();
}

/// The op's template; empty if it has none.
std::string getTemplate(Operation *op) {
  return llvm::TypeSwitch<Operation *, std::string>(op)
      .Case([](arith::ConstantOp op) { return formatLiteral(op.getValue()); })
      .Case([](arith::SelectOp op) {
        return isVector(op.getCondition().getType()) ? "" : "($0 ? $1 : $2)";
      })
      .Case<arith::BitcastOp, vector::BitCastOp>(
          [](auto) { return "as_type<$T>($0)"; })
      .Case([](vector::ExtractOp op) -> std::string {
        if (!isVector(op.getSource().getType()))
          return "$0";
        return std::string("$0.") + "xyzw"[op.getStaticPosition().front()];
      })
      .Case([](vector::FromElementsOp op) {
        return formatVector(op.getType(),
                            ArrayRef<std::string>({"$0", "$1", "$2", "$3"})
                                .take_front(op.getNumOperands()));
      })
      .Default([](Operation *op) {
        std::string pattern = getKernelOpTemplate(op);
        return pattern.empty() ? getArithmeticTemplate(op) : pattern;
      });
}

class Printer {
public:
  explicit Printer(std::string &text) : out(text) {}

  void print(func::FuncOp kernel) {
    out << "\nkernel void " << kernel.getName() << "(\n";
    for (BlockArgument argument : kernel.getArguments())
      out << (isa<IntegerType>(argument.getType()) ? "    constant uint &"
                                                   : "    device uchar *")
          << assignName(argument) << " [[buffer(" << argument.getArgNumber()
          << ")]],\n";
    if (kernel::getIntAttribute(kernel, kernel::kSharedBytes))
      out << "    threadgroup uchar *memory [[threadgroup(0)]],\n";
    out << "    uint3 block [[threadgroup_position_in_grid]],\n"
           "    uint3 thread_index [[thread_position_in_threadgroup]]) {\n";
    printBody(kernel.front(), {});
    out << "}\n";
  }

private:
  llvm::raw_ostream &startLine() { return out.indent(2 * depth); }
  std::string createName() { return "v" + std::to_string(variableCount++); }
  std::string assignName(Value value) { return texts[value] = createName(); }

  void declare(Type type, const std::string &variable, StringRef first = "") {
    std::string typeName = getTypeName(type);
    startLine() << typeName << (typeName.back() == '*' ? "" : " ") << variable
                << (first.empty() ? "" : " = ") << first << ";\n";
  }

  static std::string castToSigned(Type type, const std::string &text) {
    std::string name = getTypeName(type);
    return name == "bool" ? "(-int(" + text + "))"
                          : name.substr(1) + "(" + text + ")";
  }

  std::string expandTemplate(StringRef pattern, Operation *op) {
    std::string text;
    for (size_t position = 0; position < pattern.size(); ++position) {
      bool isSigned = pattern[position] == '#';
      if (!isSigned && pattern[position] != '$') {
        text += pattern[position];
      } else if (char placeholder = pattern[++position]; placeholder == 'T') {
        text += getTypeName(op->getResult(0).getType()).substr(isSigned);
      } else {
        Value value = placeholder == 'R' ? op->getResult(0)
                                         : op->getOperand(placeholder - '0');
        text += isSigned ? castToSigned(value.getType(), texts.at(value))
                         : texts.at(value);
      }
    }
    return text;
  }

  void printSimple(Operation *op) {
    std::string pattern = getTemplate(op);
    if (StringRef(pattern).contains("$R"))
      declare(op->getResult(0).getType(), assignName(op->getResult(0)));
    std::string text = expandTemplate(pattern, op);
    if (op->getNumResults() == 0 || texts.contains(op->getResult(0))) {
      startLine() << text << ";\n";
      return;
    }
    Value result = op->getResult(0);
    bool isUsedOnceHere =
        result.hasOneUse() && op->user_begin()->getBlock() == op->getBlock();
    if (isPure(op) && !isa<kernel::MatrixType>(result.getType()) &&
        (op->getNumOperands() == 0 || isa<vector::ExtractOp>(op) ||
         (isUsedOnceHere && text.size() <= kMaxInlineLength)))
      texts[result] = text;
    else
      declare(result.getType(), assignName(result), text);
  }

  using Names = SmallVector<std::string>;

  /// Declares variables for values that control flow assigns.
  Names declareAll(ValueRange values, ValueRange initialValues = {}) {
    Names names;
    for (auto [index, value] : llvm::enumerate(values)) {
      names.push_back(assignName(value));
      declare(value.getType(), names.back(),
              initialValues.empty() ? "" : texts.at(initialValues[index]));
    }
    return names;
  }

  void alias(ValueRange values, const Names &names) {
    for (auto [value, name] : llvm::zip_equal(values, names))
      texts[value] = name;
  }

  /// A parallel assignment, since a value may be an expression of the
  /// variables.
  void assign(const Names &variables, ValueRange values) {
    Names temporaries;
    for (Value value : values) {
      temporaries.push_back(createName());
      declare(value.getType(), temporaries.back(), texts.at(value));
    }
    for (auto [variable, text] : llvm::zip_equal(variables, temporaries))
      startLine() << variable << " = " << text << ";\n";
  }

  /// The terminator's last operands go to `variables`.
  void printBody(Block &block, const Names &variables) {
    ++depth;
    for (Operation &op : block.without_terminator())
      llvm::TypeSwitch<Operation *>(&op)
          .Case<scf::ForOp, scf::IfOp, scf::WhileOp>(
              [&](auto op) { printControl(op); })
          .Default([&](Operation *op) { printSimple(op); });
    Operation *last = block.getTerminator();
    assign(variables, last->getOperands().take_back(variables.size()));
    if (auto condition = dyn_cast<scf::ConditionOp>(last))
      startLine() << "if (!" << texts.at(condition.getCondition())
                  << ") break;\n";
    --depth;
  }

  void printControl(scf::ForOp op) {
    Names iterArgs = declareAll(op.getResults(), op.getInitArgs());
    alias(op.getRegionIterArgs(), iterArgs);
    Type type = op.getInductionVar().getType();
    std::string index = assignName(op.getInductionVar());
    startLine() << "for (" << getTypeName(type) << " " << index << " = "
                << texts.at(op.getLowerBound()) << "; "
                << castToSigned(type, index) << " < "
                << castToSigned(type, texts.at(op.getUpperBound())) << "; "
                << index << " += " << texts.at(op.getStep()) << ") {\n";
    printBody(*op.getBody(), iterArgs);
    startLine() << "}\n";
  }

  void printControl(scf::IfOp op) {
    Names results = declareAll(op.getResults());
    // Doubled parentheses draw a warning.
    const std::string &condition = texts.at(op.getCondition());
    startLine() << "if "
                << (condition[0] == '(' ? condition : "(" + condition + ")")
                << " {\n";
    printBody(*op.thenBlock(), results);
    if (Block *other = op.elseBlock();
        other && (!results.empty() || !other->without_terminator().empty())) {
      startLine() << "} else {\n";
      printBody(*other, results);
    }
    startLine() << "}\n";
  }

  void printControl(scf::WhileOp op) {
    Names before = declareAll(op.getBeforeArguments(), op.getInits());
    Names after = declareAll(op.getResults());
    alias(op.getAfterArguments(), after);
    startLine() << "for (;;) {\n";
    printBody(*op.getBeforeBody(), after);
    printBody(*op.getAfterBody(), before);
    startLine() << "}\n";
  }

  llvm::raw_string_ostream out;
  llvm::DenseMap<Value, std::string> texts;
  int variableCount = 0;
  int depth = 0;
};

} // namespace

std::string getTypeName(Type type) {
  if (isa<kernel::BufferType>(type))
    return getAddressSpace(type) + "uchar *";
  if (auto matrix = dyn_cast<kernel::MatrixType>(type))
    return matrix.getElement().isF32() || matrix.getElement().isF16()
               ? "simdgroup_" + getTypeName(matrix.getElement()) + "8x8"
               : "";
  if (auto vector = dyn_cast<VectorType>(type)) {
    std::string element = getTypeName(vector.getElementType());
    int64_t width = vector.getRank() == 1 ? vector.getNumElements() : 0;
    if (width == 1)
      return element;
    return element.empty() || element == "bool" || (width != 2 && width != 4)
               ? ""
               : element + std::to_string(width);
  }
  return type.isF32()                          ? "float"
         : type.isF16()                        ? "half"
         : type.isInteger(1)                   ? "bool"
         : type.isInteger(8)                   ? "uchar"
         : type.isInteger(16) || type.isBF16() ? "ushort"
         : type.isInteger(32)                  ? "uint"
         : type.isInteger(64)                  ? "ulong"
                                               : "";
}

bool canPrint(Operation *op) {
  auto isIllegal = [](Type type) { return getTypeName(type).empty(); };
  return llvm::none_of(op->getOperandTypes(), isIllegal) &&
         llvm::none_of(op->getResultTypes(), isIllegal) &&
         (isa<scf::ForOp, scf::IfOp, scf::WhileOp, scf::YieldOp,
              scf::ConditionOp, func::ReturnOp>(op) ||
          !getTemplate(op).empty());
}

std::string printMsl(ModuleOp kernels) {
  std::string text = "#include <metal_stdlib>\n\nusing namespace metal;\n";
  llvm::StringSet<> tables;
  kernels.walk([&](kernel::LookupOp op) {
    auto entries = llvm::map_range(
        op.getTable(), [](uint8_t entry) { return std::to_string(entry); });
    if (tables.insert(getTableName(op)).second)
      text += "\nconstant uchar " + getTableName(op) + "[] = {" +
              llvm::join(llvm::to_vector(entries), ", ") + "};\n";
  });
  for (auto kernel : kernels.getOps<func::FuncOp>())
    Printer(text).print(kernel);
  return text;
}

} // namespace rlx::metal
