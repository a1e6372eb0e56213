#include "lib/Target/CPU/Link.h"

#include "runtime/Support/Error.h"

#include "llvm/ExecutionEngine/RuntimeDyld.h"
#include "llvm/Object/ObjectFile.h"

#include <deque>

using namespace llvm;

namespace rlx::cpu {
namespace {

/// Places sections consecutively, and resolves no external symbol.
struct SectionLayout : RuntimeDyld::MemoryManager, LegacyJITSymbolResolver {
  struct Section {
    size_t offset;
    std::vector<uint8_t> bytes;
  };

  uint8_t *allocateCodeSection(uintptr_t bytes, unsigned alignment, unsigned,
                               StringRef) override {
    size = alignTo(size, std::max(alignment, 1U)) + bytes;
    return sections.emplace_back(size - bytes, std::vector<uint8_t>(bytes))
        .bytes.data();
  }
  uint8_t *allocateDataSection(uintptr_t bytes, unsigned alignment, unsigned id,
                               StringRef name, bool isReadOnly) override {
    hasWritableData |= !isReadOnly;
    return allocateCodeSection(bytes, alignment, id, name);
  }
  void registerEHFrames(uint8_t *, uint64_t, size_t) override {}
  void deregisterEHFrames() override {}
  bool finalizeMemory(std::string *) override { return false; }
  JITSymbol findSymbol(const std::string &) override { return nullptr; }
  JITSymbol findSymbolInLogicalDylib(const std::string &) override {
    return nullptr;
  }

  std::deque<Section> sections;
  size_t size = 0;
  bool hasWritableData = false;
};

} // namespace

Blob linkObject(StringRef object) {
  auto file = cantFail(
      object::ObjectFile::createObjectFile(MemoryBufferRef(object, "kernels")));
  for (const object::SymbolRef &symbol : file->symbols())
    if (cantFail(symbol.getFlags()) & object::SymbolRef::SF_Undefined)
      fail("internal error: CPU code calls {}",
           cantFail(symbol.getName()).str());

  SectionLayout layout;
  RuntimeDyld linker(layout, layout);
  linker.loadObject(*file);
  for (const SectionLayout::Section &section : layout.sections)
    linker.mapSectionAddress(section.bytes.data(), section.offset);
  linker.resolveRelocations();
  if (linker.hasError())
    fail("internal error: linking CPU code: {}", linker.getErrorString().str());
  // Tables of absolute addresses count as writable too.
  if (layout.hasWritableData)
    fail("internal error: CPU code has writable data");

  Blob blob{std::string(layout.size, 0)};
  for (const SectionLayout::Section &section : layout.sections)
    llvm::copy(section.bytes, blob.bytes.begin() + section.offset);
  for (const auto &[name, symbol] : linker.getSymbolTable())
    blob.entries[name] = symbol.getAddress();
  return blob;
}

} // namespace rlx::cpu
